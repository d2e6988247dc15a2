"""Reproduces the tables and figures of the thesis "Lyapunov Dual-Policy Control"."""
