"""Symbolic export, and the backends that ask dReal and z3."""
