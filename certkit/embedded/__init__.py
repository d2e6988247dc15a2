"""A controller in float32: the one `program` that both its C text and the bounds on its error come from."""
