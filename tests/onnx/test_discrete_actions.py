"""Networks that end in ArgMax or ArgMin, in ONNX files."""

import itertools

import numpy as np
import pytest

from certkit import graph
from certkit.errors import InputError
from certkit.graph.jumps import cases_of
from certkit.onnx import argmax
from certkit.onnx.arithmetic import unary
from certkit.onnx.table import READERS
from tests.support.onnx_files import read_output, run_onnxruntime, saved

INTEGERS, REALS = "(float[N,4] x) => (int64[] y)", "(float[N,4] x) => (float[] y)"
# Every order of four scores, with every kind of tie.
ORDERS = np.array(list(itertools.product([-0.7, 0.1, 0.3, 1.9], repeat=4)), np.float32).astype(float)
INDEX = "i = ArgMax <axis = 1, keepdims = 0> (x)"


def constant(name, kind, values):
    return f"{name} = Constant <value = {kind} {{{values}}}> ()"


def read(folder, body, signature=INTEGERS):
    return read_output(saved(folder, body, signature.replace("[] y", "[?] y")), 4)


def assert_agrees(folder, x, node):
    (expected,) = run_onnxruntime(folder / "model.onnx", ORDERS)
    np.testing.assert_array_equal(graph.evaluate([node], {x: ORDERS})[0], expected.reshape(len(ORDERS), -1))


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_each_option_is_one_case_and_a_tie_has_every_tied_one(tmp_path, operator, last):
    x, node = read(tmp_path, f"y = {operator} <axis = -1, select_last_index = {last}> (x)")
    assert_agrees(tmp_path, x, node)
    cases = cases_of([node])
    assert len(cases) == 4
    best = ORDERS.max(axis=1) if operator == "ArgMax" else ORDERS.min(axis=1)
    for case in cases:
        (index,) = graph.exact_values(case.choices[node])
        holds = (graph.evaluate([graph.concat(case.guards)], {x: ORDERS})[0] <= 0).all(axis=1)
        np.testing.assert_array_equal(holds, ORDERS[:, int(index)] == best)


NORMALISED = f"{constant('a', 'int64[1]', -1)} t = ReduceLogSumExp (x, a) n = Sub (x, t)"


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(
    "scores",
    [
        "s = Softmax (x)",
        "s = LogSoftmax (x)",
        "p = Softmax (x) s = Log (p)",
        f"{NORMALISED} s = Identity (n)",
        f"{NORMALISED} s = Softmax (n)",
    ],
)
def test_a_softmax_before_it_is_left_out(tmp_path, scores, size):
    signature = f"(float[N,{size}] x) => (int64[N,1] y)"
    plain = read_output(saved(tmp_path, "y = ArgMax <axis = 1> (x)", signature), size)[1]
    assert read_output(saved(tmp_path, f"{scores} y = ArgMax <axis = 1> (s)", signature), size)[1] is plain


@pytest.mark.parametrize(
    "scores",
    [
        f"{constant('d', 'int64[3]', '-1, 2, 2')} m = Reshape (x, d) p = Softmax <axis = 1> (m) s = "
        "Flatten (p)",
        f"{constant('c', 'float[4]', '0, 1, 0.5, -1')} s = Sub (x, c)",
        f"{constant('a', 'int64[1]', -1)} t = ReduceSum (x, a) l = Log (t) s = Sub (x, l)",
    ],
)
def test_other_scores_are_kept(tmp_path, scores):
    plain = read(tmp_path, "y = ArgMax <axis = 1> (x)")[1]
    assert read(tmp_path, f"{scores} y = ArgMax <axis = 1> (s)")[1] is not plain


TWO, AXIS = constant("k", "int64", 2), constant("a", "int64[1]", 1)


@pytest.mark.parametrize(
    ("rest", "signature"),
    [
        ("y = Cast <to = 1> (i)", REALS),
        ("j = Cast <to = 6> (i) y = CastLike (j, x)", REALS),
        (f"{AXIS} j = Unsqueeze (i, a) y = Squeeze (j, a)", INTEGERS),
        ("s = Shape (i) y = Reshape (i, s)", INTEGERS),
        (f"{TWO} j = Mul (i, i) m = Sub (k, j) y = Neg (m)", INTEGERS),
        (f"{TWO} j = Sub (k, i) y = Div (j, k)", INTEGERS),
        (
            f"{TWO} {AXIS} j = Unsqueeze (i, a) q = Div (j, k) r = Mod (j, k) y = Concat <axis = 1> (q, r)",
            INTEGERS,
        ),
        (f"{TWO} y = Clip (i, , k)", INTEGERS),
        (f"{constant('t', 'float[4]', '-2, 0.1, 0.1, 7')} y = Gather (t, i)", REALS),
        (f"{constant('t', 'float[4]', '-2, 0.1, 0.3, 7')} {TWO} j = Sub (i, k) y = Gather (t, j)", REALS),
        (f"{constant('t', 'float[4]', '-2, 0.1, 0.3, 7')} n = Neg (t) y = Gather (n, i)", REALS),
        (f"{constant('t', 'float[4,2]', '1, 2, 3, 4, 5, 6, 7, 9')} y = Gather (t, i)", REALS),
        (
            f"{constant('t', 'int64[2,4]', '1, 2, 3, 4, 5, 6, 7, 9')} g = Gather <axis = 1> (t, i) "
            "y = Transpose (g)",
            INTEGERS,
        ),
    ],
)
def test_what_follows_the_index_is_exact_and_adds_no_case(tmp_path, rest, signature):
    x, node = read(tmp_path, f"{INDEX} {rest}", signature)
    assert_agrees(tmp_path, x, node)
    assert len(cases_of([node])) == 4


def test_several_decisions_of_different_sizes(tmp_path):
    body = f"{constant('s', 'int64[2]', '1, 3')} u, v = Split <axis = 1> (x, s) i = ArgMax <axis = 1> (x) "
    x, node = read(tmp_path, body + "j = ArgMin <axis = 1> (v) y = Concat <axis = -1> (j, i)")
    assert_agrees(tmp_path, x, node)
    assert len(cases_of([node])) == 12


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (f"{TWO} y = Equal (i, k)", "not supported on the index"),
        ("y = Cast <to = 9> (i)", "not supported on the index"),
        ("y = ReduceSum (i)", "not supported on the index"),
        (f"{AXIS} j = Unsqueeze (i, a) y = GatherElements <axis = 1> (x, j)", "not supported on the index"),
        ("y = Gather <axis = 1> (x, i)", "depend on the state"),
        (f"{constant('t', 'float[3]', '1, 2, 3')} y = Gather (t, i)", "outside its table"),
        ("j = ArgMin <axis = 1, keepdims = 0> (x) y = Add (i, j)", "two decisions"),
        (f"{constant('k', 'int64', 2**62)} y = Mul (i, k)", "overflows"),
        (f"{constant('k', 'int64', 2**30)} j = Mul (i, k) y = Cast <to = 6> (j)", "overflows"),
        (f"{constant('k', 'int64', 2**24)} j = Add (i, k) y = Cast <to = 1> (j)", "rounds an integer"),
        (f"{TWO} y = Div (k, i)", "Div"),
        ("y = ArgMax (x)", "axis of the actions"),
    ],
)
def test_refusals(tmp_path, rest, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"{INDEX} {rest}")


def test_a_choice_among_the_rows_of_a_batch_is_refused(tmp_path):
    with pytest.raises(InputError, match="mixes the rows"):
        read(tmp_path, "y = ArgMax (x)", "(float[2,4] x) => (int64[1,4] y)")


TABLE = f"{constant('t', 'float[4]', '1000, 0, 0.1, 0.2')} i = ArgMax <axis = 1> (s) y = Gather (t, i)"


@pytest.mark.parametrize(
    "scores",
    [
        f"{constant('c', 'float', '1e-30')} z = Mul (x, c) s = Softmax (z)",
        f"{constant('c', 'float', '1e-30')} z = Mul (x, c) s = LogSoftmax (z)",
        "u = Sin (x) v = Cos (x) p = Mul (u, u) q = Mul (v, v) s = Add (p, q)",
        "s = Sigmoid (x)",
        "s = Sqrt (x)",
    ],
)
def test_the_check_lets_rounding_decide_a_tie(tmp_path, scores):
    read(tmp_path, f"{scores} {TABLE}", REALS)


@pytest.mark.parametrize("scores", ["s = Identity (x)", "s = Softmax (x)"])
def test_the_check_catches_a_wrong_index(tmp_path, monkeypatch, scores):
    right = argmax._index
    for wrong in (
        lambda row, largest, last: right(row, not largest, last),
        lambda row, largest, last: right(row[:3], largest, last),
    ):
        monkeypatch.setattr(argmax, "_index", wrong)
        with pytest.raises(InputError, match="away from that"):
            read(tmp_path, f"{scores} y = ArgMax <axis = 1> (s)")


def test_the_check_catches_wrong_scores_that_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, "Tanh", unary(graph.atan))
    with pytest.raises(InputError, match="away from that"):
        read(tmp_path, "s = Tanh (x) y = ArgMax <axis = 1> (s)")
