"""The native verifier: compiled polynomial enclosures and branch and bound."""
