"""Proves where a neural controller is stable."""
