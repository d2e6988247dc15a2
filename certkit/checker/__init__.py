"""Replays a proof in Arb's ball arithmetic. With the prover it shares only the file readers and `Node`.

Read in this order: conditions, cover, primitives, functions, balls, taylor, zeros, replay, workers, check.
"""
