"""Judges the verifier's answers to `planted_problems`, with Arb and the problem's construction alone."""

import itertools
from dataclasses import replace
from enum import StrEnum

import numpy as np
from flint import arb, ctx

from certkit import check, graph
from certkit.result import Status
from certkit.verification import verify
from soundness import arb_oracle

# A narrower violation may be answered "unknown".
MUST_REFUTE_ABOVE = 1e-6
_BITS, _STEP = 400, arb(2) ** -200


class Verdict(StrEnum):
    TWIN_PROVED = "twin proved"
    REFUTED = "refuted at the given level"
    CAPPED = "level capped below it, with a counter-example"
    ABSORBED = "held by an inner set, and convergence is still true"
    FOUND = "found, but neither refuted nor held by an inner set"
    UNDECIDED = "narrow violation undecided"
    FALSE_PROVED = "FALSE PROVED"
    FALSE_REFUTED = "FALSE REFUTED"
    FALSE_COUNTEREXAMPLE = "FALSE COUNTER-EXAMPLE"
    TWIN_NOT_PROVED = "TWIN NOT PROVED"
    NOT_REFUTED = "WIDE VIOLATION NOT REFUTED"

    @property
    def acceptable(self):
        return not self.value.isupper()


def solve(problem, timeout=60.0):
    return verify(
        problem.model, eps=problem.eps, level=None if problem.search else problem.level, timeout=timeout
    )


def judge(problem, result):
    with ctx.workprec(_BITS):
        found = result.counterexample
        if found and found.condition not in violated(problem.model, found.state + found.uncertain):
            return Verdict.FALSE_COUNTEREXAMPLE
        # Some level is always provable, since the violation lies away from the equilibrium.
        if result.status is Status.REFUTED and (problem.search or problem.violation is None):
            return Verdict.FALSE_REFUTED
        return _judge_twin(problem, result) if problem.violation is None else _judge_planted(problem, result)


def _judge_twin(problem, result):
    system = problem.model.system
    corners = np.array(list(itertools.product(*system.box)))
    highest = graph.evaluate([problem.model.certificate.value], {system.x: corners})[0].max()
    needed = min(problem.level, highest) * (1 - 1e-3) if problem.search else problem.level
    kind = "reaches-ball" if problem.eps else "asymptotic"
    proved = result.proved and result.claim.kind == kind and result.level >= needed
    return Verdict.TWIN_PROVED if proved else Verdict.TWIN_NOT_PROVED


def _judge_planted(problem, result):
    height = _height(problem.model, problem.violation)
    assert violated(problem.model, problem.violation), "the generator planted nothing"
    assert height <= problem.level, "the generator planted above the level"
    if result.claim and height <= result.level:
        # V may rise in the inner set if a second function takes over there. A dent leaves the dynamics
        # convergent; of any other violation the independent checker is the judge.
        inside = not problem.eps and height < result.claim.trapping_level
        stored = replace(problem.model, claim=result.claim), result.proof
        absorbed = inside and (problem.site == "V" or check(stored, workers=1).accepted)
        return Verdict.ABSORBED if absorbed else Verdict.FALSE_PROVED
    if result.status is Status.REFUTED:
        within = _height(problem.model, result.counterexample.state) <= problem.level
        return Verdict.REFUTED if within else Verdict.FALSE_REFUTED
    if problem.search and result.proved and result.counterexample:
        return Verdict.CAPPED
    if not problem.eps and result.counterexample:
        return Verdict.FOUND
    return Verdict.NOT_REFUTED if problem.width > MUST_REFUTE_ABOVE else Verdict.UNDECIDED


def _height(model, point):
    return arb_oracle.evaluate(model.certificate.value, {model.system.x: point[: model.system.x.size]})[0]


def violated(model, point):
    """The names of the conditions that fail at the point: its states, then its uncertain values."""
    system, n = model.system, model.system.x.size
    state = [arb_oracle.exact(entry) for entry in point[:n]]
    motion = arb_oracle.evaluate(system.closed_loop(model.controller), {system.x: state, system.w: point[n:]})
    if system.time.period:
        change = _height(model, motion) - _height(model, state)
    else:
        change = arb_oracle.slope(model.certificate.value, system.x, state, motion, _STEP)
    failures = {"decrease"} if change >= 0 else set()
    for axis, at, moved in zip(system.states, state, motion, strict=True):
        for outwards, end in ((-1, axis.low), (1, axis.high)):
            (edge,) = arb_oracle.evaluate(end, {})
            # A counter-example is made of doubles, so it can only lie next to a face.
            on_face = abs(at - edge) <= 1e-15 * abs(edge)
            if outwards * (moved - edge) > 0 if system.time.period else on_face and outwards * moved >= 0:
                failures.add("boundary")
    return failures
