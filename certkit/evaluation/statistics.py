"""Significance tests on the means of runs. A test that the data cannot support gives None."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from certkit.graph import Array

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Pair:
    """p-values for equal means, raw and after Holm's correction over all the pairs of one metric.

    `difference` is first less second, over the runs where both have a value, and `interval` is its 95%
    confidence interval, uncorrected. Runs share their initial states, so the paired test is the sharper one.
    """

    first: str
    second: str
    difference: float | None
    interval: tuple[float, float] | None
    welch: float | None
    paired: float | None
    welch_holm: float | None
    paired_holm: float | None


@dataclass(frozen=True)
class Statistics:
    """The p-values of Shapiro-Wilk's test of normality by name, and of Levene's test of equal variances."""

    shapiro: dict[str, float | None]
    levene: float | None
    pairs: tuple[Pair, ...]

    @property
    def least_shapiro(self) -> float | None:
        return min((p for p in self.shapiro.values() if p is not None), default=None)


def compare(samples: Mapping[str, Sequence[float]]) -> Statistics:
    """`samples` has a value for each run, by name. Runs with NaN are left out; an infinity voids a sample."""
    runs = {name: np.array(values, dtype=np.float64) for name, values in samples.items()}
    runs = {name: np.full(len(v), np.nan) if np.isinf(v).any() else v for name, v in runs.items()}
    known = {name: values[~np.isnan(values)] for name, values in runs.items()}
    usable = [values for values in known.values() if len(values) > 2]
    names = list(itertools.combinations(runs, 2))
    gaps = [gap[~np.isnan(gap)] for gap in (runs[first] - runs[second] for first, second in names)]
    welch = [_welch(known[first], known[second]) for first, second in names]
    paired = [_p_value(stats.ttest_1samp, gap, 0.0) if len(gap) > 1 else None for gap in gaps]
    tests = zip(welch, paired, holm(welch), holm(paired), strict=True)
    return Statistics(
        shapiro={
            name: _p_value(stats.shapiro, values) if len(values) > 2 and np.ptp(values) > 0 else None
            for name, values in known.items()
        },
        levene=_p_value(stats.levene, *usable) if len(usable) > 1 else None,
        pairs=tuple(
            Pair(*pair, float(gap.mean()) if len(gap) else None, confidence_interval(gap), *p_values)
            for pair, gap, p_values in zip(names, gaps, tests, strict=True)
        ),
    )


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down adjustment, which scipy lacks. Missing tests do not count towards the family."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, index) in enumerate(ranked):
        adjusted[index] = floor = min(1.0, max(floor, (len(ranked) - rank) * p))
    return adjusted


def confidence_interval(values: Array) -> tuple[float, float] | None:
    """Student's, for the mean."""
    if len(values) < 2:
        return None
    margin = stats.t.isf(SIGNIFICANCE / 2, len(values) - 1) * values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean() - margin), float(values.mean() + margin)


def _welch(first: Array, second: Array) -> float | None:
    if min(len(first), len(second)) < 2:
        return None
    return _p_value(stats.ttest_ind, first, second, equal_var=False)


def _p_value(test: Callable[..., Any], *samples: Any, **options: Any) -> float | None:
    with warnings.catch_warnings(action="ignore"):  # scipy warns of samples without spread, and gives NaN.
        p = float(test(*samples, **options).pvalue)
    return None if math.isnan(p) else p
