"""The checker's own account of each claim."""

from certkit.checker.theorem import Theorem
from certkit.kinds import Kinds

THEOREMS = Kinds[Theorem](__name__, Theorem, "claim in the checker called")
