"""What the trainers of this package are built from."""
