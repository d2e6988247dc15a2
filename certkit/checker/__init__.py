"""Replays a proof. With the verifier it shares only the file readers and `Node`.

docs/certificates.md says in which order to read it, and which files no acceptance relies on.
"""
