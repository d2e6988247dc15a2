"""Stored trees and frames are hints: whatever they say, the checker's boxes cover the condition's box."""

import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.certificate import Certificate
from certkit.checker import guesses, trees
from certkit.checker.check import check
from certkit.checker.discharge import examine
from certkit.checker.doubles import Doubles
from certkit.checker.replay import Agenda, Replay
from certkit.checker.schedule import Schedule
from certkit.checker.taylor import Enclosure
from certkit.checker.theorem import Condition
from certkit.claims.proof import Proof
from certkit.claims.reaches_ball import ReachesBall
from certkit.graph.node import free
from certkit.model import Model
from certkit.query import LEAF, SPLIT, Frame, Subdivision
from certkit.store import subdivision_record
from certkit.system.load import parse_system

X, NOISE = graph.variable("x", 1), 0.2 * free("noise", 1)
ONE_BOX = bytes([LEAF])
TURNED = Frame((0, 1), (0.0, 1.0), ((2.0, 2.0), (-4.0, 4.0)))


def model_with(spot=(0.5, 0.5), height=0.0):
    """V does not decrease at `spot` if `height` is above 1. The region is the whole box."""
    gain = f"(1 - {height}*max(0, 1 - 1000*(abs(a - {spot[0]}) + abs(b - {spot[1]}))))"
    text = f'[states]\na = [-1, 1]\nb = [-1, 3]\n[dynamics]\na = "-a*{gain}"\nb = "-b*{gain}"'
    system = parse_system(text, "a test")
    claim = ReachesBall(20.0, 0.02, (0.0, 0.0), eps=(0.1, 0.1))
    return Model(system, None, Certificate(graph.dot(system.x, system.x)), claim)


def proof_with(decrease):
    names = [cover.condition.name for cover in Replay(model_with(), Proof("none", {})).covers]
    return Proof("none", dict.fromkeys(names, Subdivision.of([ONE_BOX])) | {"decrease": decrease})


def verdict_with(tree=ONE_BOX, frame=None, model=None, **changes):
    decrease = replace(Subdivision.of([tree], frame), **changes)
    return check((model or model_with(), proof_with(decrease)), workers=1, timeout=60)


def random_tree(rng, box, depth):
    """Its bytes, and its leaves as pairs of corners."""
    if depth > 9 or (depth > 2 and rng.random() < 0.3):
        return ONE_BOX, [box.tolist()]
    axis, lower, upper = rng.integers(2), box.copy(), box.copy()
    lower[1, axis] = upper[0, axis] = box[:, axis].mean()
    (first, some), (second, others) = (random_tree(rng, half, depth + 1) for half in (lower, upper))
    return bytes([SPLIT + axis]) + first + second, some + others


ROOT = np.array([[-1.0, -1.0], [1.0, 3.0]])
TREE = random_tree(np.random.default_rng(0), ROOT, 0)[0]


@pytest.mark.parametrize("piece", [1, 7, 64, 1 << 16])
def test_a_tree_is_read_into_its_leaves_in_pieces_of_any_size(piece, monkeypatch):
    monkeypatch.setattr(subdivision_record, "_PIECE", piece)
    tree, expected = random_tree(np.random.default_rng(piece), ROOT, 0)
    found = np.concatenate([*trees.leaves(Subdivision.of([tree]), ROOT[..., None], "it")], axis=-1)
    assert sorted(np.moveaxis(found, -1, 0).tolist()) == sorted(expected)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        (TREE[:-1], "has a hole"),
        (bytes([SPLIT]) + TREE, "has a hole"),
        (TREE + ONE_BOX, "goes on"),
        (TREE + bytes([SPLIT]), "goes on"),
        (bytes([SPLIT + 2]) + TREE + TREE, "unknown variable"),
        (bytes([SPLIT]) * 5000 + ONE_BOX * 5001, "too deep"),
        (bytes([SPLIT, LEAF]) * 5000 + ONE_BOX, "too deep"),
    ],
    ids=range(7),
)
def test_a_damaged_tree_is_rejected(tree, cause):
    verdict = verdict_with(tree)
    assert verdict.status == "rejected"
    assert "subdivision for decrease" in verdict.reason
    assert cause in verdict.reason


@pytest.mark.parametrize(("change", "cause"), [(-1, "goes on past"), (1, "has a hole")])
def test_a_tree_has_the_boxes_that_it_counts(change, cause):
    assert cause in verdict_with(TREE, boxes=len(TREE) + change).reason


@pytest.mark.parametrize("frame", [None, TURNED, Frame((1,), (1.0,), ((-2.5,),))])
@pytest.mark.parametrize("spot", [(-0.9995, -0.9995), (0.9995, 2.9995), (-0.9995, 2.9995), (0.31, 1.27)])
def test_no_tree_and_no_frame_hides_a_violation(frame, spot):
    assert verdict_with(TREE, frame, model_with(spot, 0.9)).accepted
    reason = verdict_with(TREE, frame, model_with(spot, 1.5)).reason
    assert "decrease is violated" in reason
    assert [float(part.split("=")[1]) for part in reason.split(",")] == pytest.approx(spot, abs=1e-3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, len(TREE)),
    st.integers(0, 3),
    st.lists(st.sampled_from([0, 7, 8, 9, 255]), max_size=3),
    st.booleans(),
)
def test_no_fuzzed_tree_gets_a_false_claim_accepted(start, length, insert, is_packed):
    data = zlib.compress(TREE) if is_packed else TREE
    data = data[: (start := start % len(data))] + bytes(insert) + data[start + length :]
    tree, changes = (TREE, {"packed": (data,)}) if is_packed else (data, {})
    assert verdict_with(tree, model=model_with(height=1.5), **changes).status == "rejected"


def test_what_lies_in_a_frame_but_outside_the_box_does_not_count():
    assert verdict_with(TREE, TURNED, model_with((1.01, 1), 1.5)).accepted


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"matrix": ((0.999, 0.999), (-2.0, 2.0))}, "does not cover"),
        ({"matrix": ((1.0, 0.0), (0.0, 2 - 1e-15))}, "does not cover"),
        ({"matrix": ((9.0, 9.0), (9.0, 9.0))}, "does not cover"),
        ({"origin": (0.0, 9.0)}, "does not cover"),
        ({"axes": (1, 0), "matrix": ((1.0, 0.0), (0.0, 2.0))}, "does not cover"),
        ({"axes": (0, 0)}, "dimension"),
        ({"axes": (0, 2)}, "dimension"),
        ({"origin": (0.0,)}, "dimension"),
        ({"axes": (), "origin": (), "matrix": ()}, "dimension"),
    ],
)
def test_a_wrong_frame_is_rejected(change, cause):
    verdict = verdict_with(TREE, replace(TURNED, **change))
    assert verdict.status == "rejected"
    assert cause in verdict.reason


@pytest.mark.parametrize(
    ("limit", "goal", "multiplier", "shown"),
    [
        (X, X - 0.1, 1.0, True),
        (X, X - 0.1 + NOISE, 1.0, False),
        (X + NOISE, X - 0.1, 1.0, False),
        (X, 0 - X - 0.1, -1.0, False),
        (X + 1.1, X, 0.0, True),
        (X + 1.1 + NOISE, X, 0.0, False),
        (X + 18 + 87.5 * NOISE, 1e307 * X + 1.5e308, 1e307, False),
        (1e300 * X, 1e307 * X - 1e306, 1e7, True),
    ],
    ids=range(8),
)
def test_a_limit_helps_only_as_far_as_it_is_certain(limit, goal, multiplier, shown, monkeypatch):
    monkeypatch.setattr(guesses, "multipliers", lambda *_: multiplier)
    enclosure = Enclosure(Schedule(Doubles(), (X,), [limit, goal]), -np.ones((1, 1)), np.ones((1, 1)))
    with np.errstate(all="ignore"):
        assert examine(Condition("", (X,), None, None, (limit,), goal), enclosure).shown == [shown]


def test_a_large_tree_is_read_in_little_memory():
    tree = ONE_BOX
    for depth in range(20):
        tree = bytes([SPLIT + depth % 2]) + tree + tree
    agenda, count = Agenda(Replay(model_with(), proof_with(Subdivision.of([tree]))).covers[-1:]), 0
    tracemalloc.start()
    try:
        while agenda.has_more():
            count += agenda.take().boxes.shape[2]
        assert tracemalloc.get_traced_memory()[1] < 12_000_000  # The leaves would take 32 MiB.
    finally:
        tracemalloc.stop()
    assert count == 1 << 20
