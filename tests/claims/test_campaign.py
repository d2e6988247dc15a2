"""The first problems of benchmarks/campaign.py, and checks that its judge can fail."""

from dataclasses import replace

import pytest

from certkit.result import Status
from soundness.planted_problems import planted_pair
from soundness.planted_verdicts import Verdict, judge, solve

SEEDS = [*range(100), 3696]  # The last asks for a level above all of V, through a rounded last layer.


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_violation_and_its_twin(seed):
    for problem in planted_pair(seed):
        result = solve(problem)
        verdict = judge(problem, result)
        assert verdict.acceptable, f"{verdict}: {result.reason}"


def test_the_judge_rejects_wrong_answers():
    planted, twin = (replace(problem, search=False, width=1e-5) for problem in planted_pair(0))
    refutation, proof = solve(planted), solve(twin)
    unknown = replace(refutation, status=Status.UNKNOWN, counterexample=None)
    assert judge(planted, proof) is Verdict.FALSE_PROVED
    assert judge(twin, refutation) is Verdict.FALSE_COUNTEREXAMPLE
    assert judge(twin, replace(unknown, status=Status.REFUTED)) is Verdict.FALSE_REFUTED
    assert judge(twin, unknown) is Verdict.TWIN_NOT_PROVED
    assert judge(planted, unknown) is Verdict.NOT_REFUTED
