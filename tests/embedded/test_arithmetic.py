"""Compiled instructions keep to both analyses' bounds at every point, and those bounds agree."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import InputError, graph
from certkit.checker import balls
from certkit.checker.functions import UndefinedError
from certkit.checker.rounding import FloatRun
from certkit.checker.routines import table_error
from certkit.embedded import float32
from certkit.embedded.error_analysis import TABLE_ERRORS, ErrorAnalysis
from certkit.embedded.program import FloatProgram
from certkit.embedded.routines import routines_for
from certkit.embedded.statements import Element, Statements
from certkit.embedded.tables import TABLES
from soundness.compiled_c import BUILDS, FLUSH_HEADER, STRICT, compile_c

X = graph.variable("x", 3)
A, B, C = X[0], X[1], X[2]
WEIGHTS = np.random.default_rng(0).normal(size=(300, 3))
FORMS = {
    **{
        name: lambda *args, name=name, count=operator.arity: graph.apply(name, *args[:count])
        for name, operator in graph.OPERATORS.items()
        if not (operator.internal or name.endswith("power") or name == "clip")
    },
    **{f"power {p:.2g}": lambda a, b, c, p=p: a**p for p in (-3, -0.5, 0, 1 / 3, 1, 2, 2.5, 7)},
    **{f"abs_power {p}": lambda a, b, c, p=p: graph.abs_power(a, p) for p in (1.5, 4.1)},
    "clip": lambda a, b, c: graph.clip(a, -b * b - 0.1, c * c),
    "constants": lambda a, b, c: graph.clip(graph.rational("0.1") * a, -graph.PI, graph.rational("0.7")),
    "nothing": lambda a, b, c: 0 - 1 * (0 + (a * 1 - 0) + 0),
    "weights": lambda a, b, c: graph.matmul([[1 + 2.0**-24 - 2.0**-40]], a),
    "row": lambda a, b, c: graph.matmul(WEIGHTS[:1], graph.concat([a, b, c])),
    "transposed": lambda a, b, c: graph.matmul(WEIGHTS[:3, :2], graph.concat([a, b, c]), transposed=True)[1],
    "long sum": lambda a, b, c: graph.total(graph.concat([a, graph.take(a * 2.0**-25, [0] * 300)])),
    "layers": lambda a, b, c: graph.total(graph.tanh(graph.matmul(WEIGHTS, graph.concat([a, b, c])) + 0.1)),
}
# Operands that are far from their real values try each rule's slope.
GRAPHS = {name: form(A, B, C) for name, form in FORMS.items()}
GRAPHS |= {f"{name}, coarse": form(*(x + 2**20 - 2**20 for x in (A, B, C))) for name, form in FORMS.items()}


def library_of(outputs, folder, build):
    """The function `f{k}` evaluates the k-th graph on rows."""
    code = ""
    for k, output in enumerate(outputs):
        body = Statements(FloatProgram([output]), {X: [Element("x", i) for i in range(3)]})
        lines = "\n".join([*body.lines, f"*y++ = {body.results[0]};"])
        code += f"void f{k}(long n, const float *x, float *y)"
        code += f"{{ ENTER; for (; n--; x += 3) {{ {lines} }} LEAVE; }}\n"
    (folder / "all.c").write_text("\n".join([FLUSH_HEADER, *routines_for(code), code]))
    compile_c(*BUILDS[build], *STRICT, "-shared", "-fPIC", folder / "all.c", "-o", folder / f"{build}.so")
    return ctypes.CDLL(str(folder / f"{build}.so"))


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return [library_of(GRAPHS.values(), tmp_path_factory.mktemp("c"), build) for build in BUILDS]


def rows_of(count):
    """Of every size that float32 has, and beyond; and half of them exactly float32 numbers."""
    rng, shape = np.random.default_rng(1), (count, 3)
    sizes = [rng.uniform(0, 1, shape), rng.uniform(0, 20, shape), np.exp2(rng.uniform(-20, 16, shape))]
    sizes += [
        np.exp2(rng.uniform(-155, 130, shape)),
        rng.integers(0, 200, shape) / 2 + rng.normal(0, 1e-6, shape),
    ]
    rows = np.vstack(sizes) * rng.choice([-1, 1], (5 * count, 3))
    with np.errstate(over="ignore"):
        rows[::2] = rows[::2].astype(np.float32)
    return rows[np.isfinite(rows).all(axis=1)]


def hold_to_bounds(output, functions, rows):
    """Returns the greatest share of the bound that an error took."""
    program = FloatProgram([output])
    analysis, run = ErrorAnalysis(program, {}), FloatRun(program, {})
    exact, bound, excess = (
        v[:, 0] for v in graph.evaluate([output, analysis.errors, analysis.excess], {X: rows})
    )
    covered = excess < 0
    errors = np.zeros(covered.sum())
    with np.errstate(over="ignore"):
        given = rows.astype(np.float32)
    for function in functions:
        found = np.empty(len(rows), np.float32)
        function(ctypes.c_long(len(rows)), given.ctypes, found.ctypes)
        errors = np.maximum(errors, np.abs(found[covered] - exact[covered]))
    shares = errors / bound[covered]
    assert (shares <= 1).all(), rows[covered][np.argmax(~(shares <= 1))]
    with balls.precision(256):
        for k in [*np.argsort(-shares)[:3], *range(0, len(errors), len(errors) // 5 + 1)]:
            point = {X: balls.vector(map(arb, rows[covered][k]))}
            assert balls.evaluate(run.hazard, point)[0] < 0
            other = float(balls.evaluate(run.errors, point)[0])
            assert max(errors[k], 0.45 * bound[covered][k]) <= other <= 1.001 * bound[covered][k]
    return shares.max(initial=0)


@pytest.mark.parametrize("name", GRAPHS)
def test_each_operator_keeps_to_its_bound(name, libraries):
    functions = [getattr(library, f"f{list(GRAPHS).index(name)}") for library in libraries]
    share = hold_to_bounds(GRAPHS[name], functions, rows_of(200 if GRAPHS[name].op == "matmul" else 10_000))
    is_flat = name.partition(",")[0] in ("sign", "power 0", "layers")
    assert share > 0.05 or is_flat, "the bound is too loose for this test to notice a fault"


_COMPOSED = st.recursive(
    st.sampled_from([A, B, C, A * 0.3, B + 1e3, C * graph.PI]),
    lambda inner: st.builds(
        lambda name, *args: FORMS[name](*args), st.sampled_from(list(FORMS)), *[inner] * 3
    ),
    max_leaves=9,
)


@given(st.lists(_COMPOSED, min_size=8, max_size=8), st.sampled_from(list(BUILDS)))
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
def test_compositions_keep_to_their_bounds(outputs, build):
    with tempfile.TemporaryDirectory() as folder:
        library = library_of(outputs, Path(folder), build)
        for k, output in enumerate(outputs):
            hold_to_bounds(output, [getattr(library, f"f{k}")], rows_of(200))


@pytest.mark.parametrize("name", TABLES)
def test_arb_proves_each_tables_stated_error(name):
    assert 0.75 * TABLE_ERRORS[name] < table_error(name) <= TABLE_ERRORS[name]


@pytest.mark.parametrize(
    ("output", "value"),
    [
        (A * A * 1e-30, 1e20),
        (graph.exp(A) * 1e-30, 81),
        (graph.sin(A), 26_000),
        (1 / (A + 4096 - 4096), 1e-5),
        (graph.log(A), 1e-39),
        (graph.sqrt(A), 1e-39),
        (graph.sign(A + 4096 - 4096), 1e-5),
    ],
)
def test_nothing_is_claimed_where_the_code_may_fail(output, value):
    program = FloatProgram([output])
    assert graph.evaluate([ErrorAnalysis(program, {}).excess], {X: [1, 1, 1]})[0] < 0
    assert not graph.evaluate([ErrorAnalysis(program, {}).excess], {X: [value, 1, 1]})[0] < 0
    try:
        assert (
            not balls.evaluate(FloatRun(program, {}).hazard, {X: balls.vector(map(arb, [value, 1, 1]))})[0]
            < 0
        )
    except UndefinedError:
        return


@given(
    st.fractions(-1e30, 1e30) | st.floats(-1e38, 1e38) | st.floats(-1e-37, 1e-37), st.sampled_from([-1, 1])
)
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
def test_directed_rounding_gives_the_next_normal_number(value, side):
    found = side * float32.directed(value, side)
    before = float(np.nextafter(np.float32(found), np.float32(-np.inf)))
    before = {0: -float32.LEAST_NORMAL, float32.LEAST_NORMAL: 0}.get(found, before)
    assert found == np.float32(found)
    assert found == 0 or abs(found) >= float32.LEAST_NORMAL
    assert before < side * value <= found


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (A * 1e39, "too large for float32"),
        (A**2000.5, "power of 2000.5"),
        (graph.clip(A, 1 + 1e-9, 1 + 2e-9), "holds no float32"),
    ],
)
def test_what_float32_cannot_hold_is_refused(output, cause):
    with pytest.raises(InputError, match=cause):
        FloatProgram([output])
