"""Finds and proves the region of attraction of a policy that came without a certificate."""
