"""The part of a proof that follows sets through the loop. Reading a claim does not load it, nor numba."""
