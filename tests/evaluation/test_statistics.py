import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from certkit.evaluation.statistics import compare, holm


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, None, 0.03, 0.005]) == pytest.approx([0.03, 0.06, None, 0.06, 0.02])


@settings(derandomize=True)
@given(st.lists(st.floats(0, 1), max_size=8), st.floats(0.001, 0.999))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values, alpha):
    rejected = 0
    while rejected < len(p_values) and sorted(p_values)[rejected] * (len(p_values) - rejected) <= alpha:
        rejected += 1
    assert sum(p <= alpha for p in holm(p_values)) == rejected


def test_pairing_finds_a_difference_that_shared_noise_hides():
    rng = np.random.default_rng(0)
    first = rng.normal(800, 30, 50)
    second, third = first + rng.normal(2, 1, 50), rng.normal(800, 90, 50)
    found = compare({"a": first, "b": second, "c": third})
    pair = found.pairs[0]
    assert pair.welch > 0.5 > 1e-6 > pair.paired_holm == pytest.approx(3 * pair.paired, abs=0)
    assert pair.interval == pytest.approx(tuple(stats.ttest_rel(first, second).confidence_interval()))
    assert found.pairs[1].welch == pytest.approx(stats.ttest_ind(first, third, equal_var=False).pvalue)
    assert found.levene < 0.001 < found.least_shapiro


def test_data_that_support_no_test_give_none():
    found = compare(
        {"same": [1.0] * 4, "too": [1.0] * 4, "never": [math.nan] * 4, "wild": [1, 2, 3, math.inf]}
    )
    assert found.least_shapiro is found.levene is None
    assert {(pair.welch_holm, pair.paired_holm) for pair in found.pairs} == {(None, None)}
