"""Ways to break the verifier and the checker, each with the tests that have to notice."""

from soundness.mutants import boxes, lifted
from soundness.mutants.mutant import Mutant as Mutant

MUTANTS = [*boxes.MUTANTS, *lifted.MUTANTS]
