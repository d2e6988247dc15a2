"""Conditions of many states, shown by a matrix inequality on each cell."""
