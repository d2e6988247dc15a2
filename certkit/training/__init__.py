"""Training: the interface of trainers, the CEGAR loop around them, and the parts that they share."""
