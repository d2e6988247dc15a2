"""benchmarks/mutations.py is too slow for every run, so this keeps its mutants from going stale."""

from pathlib import Path

from soundness.mutants import MUTANTS

ROOT = Path(__file__).parents[1]


def test_each_mutant_edits_one_place_and_names_its_tests():
    stale = [
        mutant.name
        for mutant in MUTANTS
        if (ROOT / "certkit" / mutant.path).read_text().count(mutant.old) != 1
        or not (ROOT / "tests" / mutant.tests).exists()
    ]
    assert stale == []
