import gzip
import subprocess
import sys
from fractions import Fraction

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.certificate import Certificate, quadratic
from certkit.claims.proof import Proof
from certkit.claims.reaches_ball import ReachesBall
from certkit.errors import InputError
from certkit.load import load_model
from certkit.model import Model
from certkit.onnx.model_file import read_model, read_proof, write_model
from certkit.query import Subdivision
from tests.support.onnx_files import parsed, plant, run_onnxruntime, saved

X = plant().x
PUBLIC = sorted(name for name, entry in graph.OPERATORS.items() if not entry.internal)
CLAIM = ReachesBall(0.7, 0.1, (0.0, 0.0), (0.25, 0.25))
SUM = "a = Constant <value_ints = [1]> () "
BOTH = SUM + "u = ReduceSum(x, a) s = ReduceSumSquare(x, a) V = Sigmoid(s)"
POLICY = 'observation = ["cos(x0)", "sin(x0)", "x1"]\naction = ["2*y[0] - x1"]'


def example(system=None):
    return Model(system or plant(), graph.matmul([-1, -2], X), quadratic(X, np.eye(2), [0, 0]), CLAIM)


def applied(op, args):
    data = {"power": Fraction(5, 3), "abs_power": Fraction(3, 2)}.get(op)
    return graph.apply(op, *args[: graph.OPERATORS[op].arity], data=data)


def value_at(node, point):
    return graph.evaluate([node], {X: point})[0].item()


@pytest.mark.parametrize("op", PUBLIC)
def test_every_operator_runs_in_onnxruntime_and_reads_back(tmp_path, op):
    system, path = plant(inputs=2, limit="10*pi/3"), tmp_path / "model.onnx"
    node = applied(op, [X, graph.take(X, [1, 0]), graph.constant([0.6, 0.7])])
    write_model(Model(system, node, None), path)
    points = np.float32([[0, 0], [0, -0.5], [0, 0.5], *np.random.default_rng(0).uniform(-1, 1, (40, 2))])
    (expected,) = graph.evaluate([system.clip(node)], {X: points})
    defined = ~np.isnan(expected)
    np.testing.assert_allclose(run_onnxruntime(path, points)[0][defined], expected[defined], 1e-6, 1e-6)
    assert read_model(path).controller is system.clip(node)
    onnx.checker.check_model(path, full_check=True)


@st.composite
def graphs(draw):
    numbers = st.floats(-3, 3)
    fractions = st.builds(Fraction, st.integers(-(10**40), 10**40), st.integers(10**39, 10**40))
    pool = [X, graph.PI, graph.rational(draw(fractions)), graph.constant(draw(numbers))]

    def sized(size):
        node = draw(st.sampled_from(pool[::-1]))
        places = st.lists(st.integers(0, node.size - 1), min_size=size, max_size=size)
        return node if node.size == size else graph.take(node, draw(places))

    for _ in range(draw(st.integers(1, 10))):
        size, kind = draw(st.integers(1, 4)), draw(st.sampled_from(["matmul", "concat", "op", "op"]))
        if kind == "matmul":
            vector = sized(draw(st.integers(1, 3)))
            weights = draw(st.lists(numbers, min_size=size * vector.size, max_size=size * vector.size))
            pool.append(graph.matmul(weights, vector, transposed=draw(st.booleans())))
        elif kind == "concat":
            pool.append(graph.concat([sized(size), sized(1), sized(1)]))
        else:
            pool.append(applied(draw(st.sampled_from(PUBLIC)), [sized(size) for _ in range(3)]))
    return graph.total(pool[-1])


@settings(max_examples=200, deadline=None, derandomize=True)
@given(graphs())
def test_random_graphs_survive_the_round_trip(tmp_path_factory, node):
    path = tmp_path_factory.getbasetemp() / "random.onnx"
    write_model(Model(plant(inputs=0), None, Certificate(node)), path, overwrite=True)
    back = read_model(path).certificate.value
    points = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    assert run_onnxruntime(path, points)[0].shape == (5, 1)
    if back is not node:  # Only a `where` without a jump is rewritten.
        assert any(part.op == "where" for part in graph.topological([node]))
        np.testing.assert_allclose(*graph.evaluate([back, node], {X: points}), rtol=1e-9, atol=1e-12)


def test_a_written_file_needs_nothing_else(tmp_path):
    model, path = example(), tmp_path / "model.onnx"
    proof = Proof("native", {"decrease": Subdivision.of([bytes([8, 0, 3])])})
    write_model(model, path, proof=proof)
    back = read_model(path)
    assert (back.system.text, back.certificate, back.claim) == (model.system.text, model.certificate, CLAIM)
    assert read_proof(path) == proof
    write_model(back, tmp_path / "again.onnx", proof=proof)
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        write_model(model, path)


def test_a_written_file_is_not_wired_twice(tmp_path):
    system = plant(policy=POLICY + '\noutput = "y"')
    model = read_model(
        saved(tmp_path, SUM + "y = ReduceSum(x, a)", "(float[N,3] x) => (float[N,1] y)"), system
    )
    assert model.certificate is None
    assert value_at(model.controller, [0.5, 1]) == pytest.approx(2 * (np.cos(0.5) + np.sin(0.5) + 1) - 1)
    write_model(model, tmp_path / "wired.onnx")
    for replacement in (None, system):
        assert read_model(tmp_path / "wired.onnx", replacement).controller is system.clip(model.controller)


def test_another_system_must_have_the_same_names(tmp_path):
    write_model(example(), path := tmp_path / "model.onnx")
    assert read_model(path, plant(limit="3")).system is plant(limit="3")
    with pytest.raises(InputError, match=r"is for the states \['x0', 'x1'\]"):
        read_model(path, plant(prefix="z"))
    with pytest.raises(InputError, match="give 'u1' the same name"):
        read_model(path, plant(inputs=2))


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("format", "3", "upgrade certkit"),
        ("states", '["x1", "x0"]', "same order"),
        ("claim", "{", "not valid JSON"),
        ("system", "name =", "embedded system"),
        ("system", None, "missing or damaged"),
    ],
)
def test_damaged_metadata_is_refused(tmp_path, key, text, cause):
    write_model(example(), path := tmp_path / "model.onnx")
    message = onnx.load(path)
    fields = {entry.key: entry.value for entry in message.metadata_props} | {f"certkit.{key}": text}
    onnx.helper.set_model_props(message, {name: value for name, value in fields.items() if value})
    onnx.save(message, path)
    with pytest.raises(InputError, match=cause):
        read_model(path)


def test_v_reads_the_observation_only_through_the_policys_input(tmp_path):
    system = plant(policy=POLICY)
    shared = saved(tmp_path, BOTH, "(float[N,3] x) => (float[N,1] u, float[N,1] V)")
    value = read_model(shared, system).certificate.value
    assert value is graph.sigmoid(graph.total(system.policy.observation**2))
    body = SUM + "u = ReduceSum(seen, a) V = ReduceSumSquare(x, a)"
    apart = saved(tmp_path, body, "(float[N,3] seen, float[N,2] x) => (float[N,1] u, float[N,1] V)")
    assert read_model(apart, system).certificate.value is graph.total(X**2)


def test_a_lyapunov_file_replaces_v_and_the_claim(tmp_path):
    write_model(example(plant(policy=POLICY)), path := tmp_path / "policy.onnx")
    model = load_model(path, lyapunov=saved(tmp_path, SUM + "y = ReduceSumSquare(x, a)"))
    assert (model.certificate.value, model.claim) == (graph.total(X**2), None)
    with pytest.raises(InputError, match="gives 2 numbers as V"):
        load_model(path, lyapunov=saved(tmp_path, "y = Tanh(x)"))


def test_without_inputs_the_only_output_is_v(tmp_path):
    model = read_model(saved(tmp_path, SUM + "y = ReduceSumSquare(x, a)"), plant(inputs=0))
    assert (model.controller, model.certificate.value) == (None, graph.total(X**2))


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (None, "--system"),
        (plant(3), r"reads 'x' \['N', 2\], which does not fit the 3 state"),
        (plant(policy=POLICY), "the 3 observation"),
        (plant(inputs=2), "gives 1 number.* has 2 input"),
        (plant(inputs=0), "has no inputs"),
        (plant(policy='action = ["y[1]"]'), r"reads y\[1\]"),
    ],
)
def test_wrong_dimensions_are_explained(tmp_path, system, cause):
    with pytest.raises(InputError, match=cause):
        read_model(saved(tmp_path, BOTH, "(float[N,2] x) => (float[N,1] u, float[N,1] V)"), system)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"model", mtime=0), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\x03\x04", "zip archive"),
        (b"", "empty"),
        (parsed("y = Tanh(x)").SerializeToString()[:30], "corrupt"),
    ],
)
def test_other_files_are_named(tmp_path, data, cause):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path / "model.onnx", plant())


def test_reading_loads_no_heavy_library(tmp_path):
    model = Model(plant(), graph.erf(X[0]), Certificate(graph.sigmoid(graph.total(X))))
    write_model(model, path := tmp_path / "model.onnx")
    script = "import sys, certkit.onnx.model_file as m; m.read_model(sys.argv[1]); print(*sys.modules);"
    loaded = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert not {"torch", "sympy", "scipy.special", "onnxruntime"} & set(loaded.stdout.split())


def test_a_wide_network_is_within_the_limits(tmp_path):
    random, value = np.random.default_rng(0), X
    for width in (1024, 1024, 1):
        value = graph.tanh(graph.matmul(random.normal(size=(width, value.size)), value) + np.ones(width))
    write_model(Model(plant(inputs=0), None, Certificate(value)), tmp_path / "wide.onnx")
    assert read_model(tmp_path / "wide.onnx").certificate.value is value
