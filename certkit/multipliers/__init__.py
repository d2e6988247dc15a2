"""Guesses for matrix inequalities, which the verifier and the checker share. Nothing rests on them."""
