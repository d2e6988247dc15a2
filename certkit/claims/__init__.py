"""What a proof rests on: a module for each claim, which yields its queries and states itself in words.

docs/theorem.md shows why those queries are enough. Nothing here samples, fits or guesses.
"""

from certkit.claims.claim import Claim
from certkit.kinds import Kinds

CLAIMS = Kinds[Claim](__name__, Claim, "claim")
