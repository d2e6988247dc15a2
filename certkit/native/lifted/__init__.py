"""The bound for many states: each nonlinear node gets a variable, and a cell is one matrix inequality."""
