"""Files that are easily read as another function: opsets, casts, integers, constants and large logits."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import certkit
from certkit import graph
from certkit.errors import InputError
from certkit.model import Model
from certkit.onnx.elements import REALS, rounded
from certkit.onnx.model_file import read_model, write_model
from certkit.system.load import parse_system
from tests.support.onnx_files import parsed, plant, read_output, saved

INTEGRATOR = 'name = "integrator"\n[states]\nx = [-1, 1]\n[inputs]\nu = [-5, 5]\n[dynamics]\nx = "u"'
NUMBERS = {"float": 1, "int32": 6, "int64": 7, "float16": 10, "double": 11, "bfloat16": 16}


def stored(name, kind, *values, shape=None):
    shape = "" if shape is None and len(values) == 1 else str(shape or [len(values)])
    return f"{name} = Constant <value = {kind}{shape} {{{', '.join(map(str, values))}}}> () "


def casts(name, *kinds):
    """`k`, from `name` through each type in turn."""
    names = [name, *(f"{name}{place}" for place in range(len(kinds) - 1)), "k"]
    steps = zip(names, names[1:], kinds, strict=False)
    return "".join(f"{new} = Cast <to = {NUMBERS[kind]}> ({old}) " for old, new, kind in steps)


def at_ones(tmp_path, body, *args, **options):
    x, node = read_output(saved(tmp_path, body, *args, **options))
    return graph.exact_values(graph.substitute([node], {x: [1, 1]})[0])


def test_gemm_keeps_its_leading_axes_from_opset_29(tmp_path):
    body = stored("s", "int64", -1, 1, 2) + stored("w", "float", 1, 2, 3, 4, shape=[2, 2])
    body += stored("i", "int64", 0) + "t = Reshape(x, s) g = Gemm(t, w) y = Gather <axis = 1> (g, i)"
    assert at_ones(tmp_path, body, opset=29) == [4, 6]
    with pytest.raises(InputError, match="export it with MatMul"):
        at_ones(tmp_path, body.replace("-1, 1, 2", "-1, 2, 1"), opset=28)


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (30, "y = Tanh(x)", "opset 30, and certkit knows 6 to 29"),
        (5, "y = Tanh(x)", "opset 5"),
        (19, "y = Gelu(x)", "opset 19 has no such operator"),
        (20, "y = ai.onnx.ml.Scaler(x)", "no such operator"),
        (13, "y = ReduceSum <axes = [1]> (x)", "attribute 'axes'"),
        (13, stored("a", "int64", 1, shape=[1]) + "y = ReduceMax(x, a)", "2 input"),
        (11, "y = Clip <max = 0.5> (x)", "attribute 'max'"),
        (7, "y = Add <axis = 0, broadcast = 1> (x, x)", "attribute 'axis'"),
        (6, stored("b", "float", 1, 2) + "y = Add <axis = 1> (x, b)", "axis does not fit"),
        (20, "y = LeakyRelu <alpha = 2> (x)", "attribute 'alpha'"),
        (20, "y = HardSigmoid <alpha = inf> (x)", "NaN or infinite"),
        (12, "y = ReduceSum <axes = [1], keepdims = 2> (x)", "attribute 'keepdims'"),
        (20, stored("w", "double", 2) + "y = Mul(x, w)", "of type double"),
        (20, "w = Constant <value_float = 1.0, value_floats = [2.0]> () y = Mul(x, w)", "one value"),
        (20, "y = Flatten <axis = 3> (x)", "out of range"),
        (20, stored("s", "int64", -2, 2) + "y = Reshape(x, s)", "below -1"),
        (20, stored("a", "int64", 1, -1) + stored("s", "int64", 0, 1) + "y = Slice(x, s, s, a)", "twice"),
        (13, "a, y, b = Split <axis = 1> (x)", "do not add up"),
        (20, 'y = Einsum <equation = "iij->ij"> (x)', "repeats an index"),
        (20, stored("w", "float", 1, 2) + "y = LayerNormalization <stash_type = 16> (x, w)", "stash_type"),
    ],
)
def test_what_an_opset_does_not_define_is_refused(tmp_path, opset, body, cause):
    with pytest.raises(InputError, match=cause):
        read_output(saved(tmp_path, body, opset=opset))


def test_a_newer_format_is_refused(tmp_path):
    message = parsed("y = Tanh(x)")
    message.ir_version = 99
    (tmp_path / "model.onnx").write_bytes(message.SerializeToString())
    with pytest.raises(InputError, match="IR version 99"):
        read_output(tmp_path / "model.onnx")


def test_an_old_clip_of_doubles_stops_at_the_largest_float(tmp_path):
    body = stored("w", "double", 1e40) + "h = Mul(x, w) y = Clip(h)"
    values = at_ones(tmp_path, body, "(double[N,2] x) => (double[N,2] y)", opset=9)
    assert values == [float(np.finfo(np.float32).max)] * 2


@pytest.mark.parametrize("kind", sorted(REALS))
@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.floats(width=32, allow_nan=False) | st.integers(-70000, 70000).map(float))
def test_rounding_is_that_of_the_type(kind, value):
    with np.errstate(over="ignore"):
        assert rounded(value, kind) == np.float32(value).astype(helper.tensor_dtype_to_np_dtype(kind))


@pytest.mark.parametrize(
    ("source", "value", "through", "expected"),
    [
        ("float", 1.001, "bfloat16", 1),
        ("float", 1.001, "float16", 1 + Fraction(1, 1024)),
        ("float", 2049, "float16", 2048),
        ("float", 1e-7, "float16", Fraction(2, 2**24)),
        ("double", 0.1, "float", Fraction(13421773, 2**27)),
        ("int64", 2**24 + 1, "float", 2**24),
        ("int32", 259, "bfloat16", 260),
        ("float", -2.9, "int32", -2),
    ],
)
def test_a_cast_rounds_a_constant(tmp_path, source, value, through, expected):
    body = stored("a", source, value) + casts("a", through, "float") + "y = Mul(x, k)"
    assert at_ones(tmp_path, body) == [expected] * 2
    like = (
        stored("like", "float", 0) + f"other = Cast <to = {NUMBERS[through]}> (like) a0 = CastLike(a, other)"
    )
    assert at_ones(tmp_path, body.replace(f"a0 = Cast <to = {NUMBERS[through]}> (a)", like)) == [expected] * 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (stored("a", "float", 7e4) + casts("a", "float16", "float"), "infinite"),
        (stored("a", "double", 1 + 2**-8 + 2**-40) + casts("a", "bfloat16", "float"), "different ways"),
        (stored("b", "float", 2) + "a = Sqrt(b) " + casts("a", "float16", "float"), "store the constant"),
        (stored("a", "float", 2) + "b = Cast <to = 17> (a) " + casts("b", "float"), "unsupported type"),
        (casts("x", "float16", "float"), "staircase"),
        ("h = Cast <to = 16> (x) a = Flatten(h) " + casts("a", "float"), "staircase"),
        (casts("x", "int32", "float"), "rounds a computed value"),
        (stored("a", "float", 3e9) + casts("a", "int32", "float"), "overflows 32-bit"),
        (stored("a", "int64", 2**31) + casts("a", "int32", "float"), "overflows 32-bit"),
        (stored("a", "int32", 50000) + "b = Mul(a, a) " + casts("b", "float"), "overflows 32-bit"),
        (stored("a", "int32", -(2**31)) + "b = Abs(a) " + casts("b", "float"), "overflows 32-bit"),
        (stored("a", "int32", 2**30, 2**30) + "b = ReduceSum(a) " + casts("b", "float"), "overflows 32-bit"),
        (stored("a", "int64", 2**32) + "b = Mul(a, a) " + casts("b", "float"), "overflows 64-bit"),
        (stored("a", "int64", 2**32, 2**32) + "b = ReduceProd(a) " + casts("b", "float"), "overflows 64-bit"),
    ],
)
def test_casts_and_integers_that_have_no_reading(tmp_path, body, cause):
    with pytest.raises(InputError, match=cause):
        read_output(saved(tmp_path, body + "y = Mul(x, k)"))


@pytest.mark.parametrize(
    ("kind", "one", "tiny", "arithmetic"),
    [
        ("float", 1, 1e-8, "s = Add(a, b) d = Sub(s, a)"),
        ("float", 1, 1e-4, "s = Add(a, b) d = Sub(s, a)"),
        ("float", 1, 1e-30, "s = Add(a, b) d = Sub(s, a)"),
        ("double", 1, 1e-20, "s = Exp(b) d = Sub(s, a)"),
        ("float16", 1, 4e-4, "d = Add(a, b)"),
        ("bfloat16", 1, 3e-3, "d = Add(a, b)"),
        ("float16", 1e-4, 1e-4, "d = Mul(a, b)"),
        ("float16", 300, 300, "s = Mul(a, b) d = Div(s, a)"),
        ("double", 1e-200, 1e-200, "s = Mul(a, b) d = Div(s, a)"),
    ],
)
def test_arithmetic_on_constants_must_survive_its_rounding(tmp_path, kind, one, tiny, arithmetic):
    body = stored("aa", "double", one) + stored("bb", "double", tiny)
    body += f"a = Cast <to = {NUMBERS[kind]}> (aa) b = Cast <to = {NUMBERS[kind]}> (bb) {arithmetic} "
    with pytest.raises(InputError, match=r"arithmetic on constants|infinite constant"):
        at_ones(tmp_path, body + casts("d", "double") + "y = Mul(x, k)", "(double[N,2] x) => (double[N,2] y)")


def test_a_half_precision_network_is_read_unless_rounding_erases_it(tmp_path):
    body = "h = Cast <to = 10> (x) w = Cast <to = 10> (a) s = Add(h, w) d = Sub(s, w) y = Cast <to = 1> (d)"
    assert at_ones(tmp_path, stored("a", "float", 2) + body) == [1, 1]
    with pytest.raises(InputError, match="lost to rounding"):
        at_ones(tmp_path, stored("a", "float", 30000) + body)


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        (stored("y", "float", -0.25), "() => (float y)"),
        (stored("y", "float", -0.25), "(float[N,2] x) => (float y)"),
        ("s = Shape(x) y = ConstantOfShape(s)", "(float[N,2] x) => (float[N,2] y)"),
    ],
)
def test_a_constant_export_is_named(tmp_path, body, signature):
    with pytest.raises(InputError, match=r"exported as a constant.*\.item\(\)"):
        read_model(saved(tmp_path, body, signature), plant())


def test_our_own_file_may_hold_a_constant_controller(tmp_path):
    controller = graph.atan(graph.constant(0.1)) / graph.PI
    write_model(Model(plant(), controller, None), tmp_path / "model.onnx")
    assert read_model(tmp_path / "model.onnx").controller is plant().clip(controller)


@pytest.mark.parametrize(
    "factor", [graph.erf(1e-120), graph.rational(Fraction(1, 3)) / Fraction(1, 7), graph.log(0.0)]
)
def test_our_own_constants_are_read_back_exactly(tmp_path, factor):
    write_model(Model(plant(), factor * plant().x[0], None), tmp_path / "model.onnx")
    assert read_model(tmp_path / "model.onnx").controller is plant().clip(factor * plant().x[0])


def test_our_own_file_rounds_a_cast_that_someone_added(tmp_path):
    message = parsed(stored("a", "double", 0.1) + casts("a", "float") + "y = Mul(x, k)")
    message.producer_name = "certkit"
    (tmp_path / "model.onnx").write_bytes(message.SerializeToString())
    x, node = read_output(tmp_path / "model.onnx")
    assert node is x * ([np.float32(0.1)] * 2)


@pytest.mark.parametrize(("gain", "shift"), [(1, 800), (800, 0), (1, -800)])
@pytest.mark.parametrize(
    ("count", "layer"),
    [
        *((count, "Softmax(b)") for count in (2, 3, 5)),
        (3, "LogSoftmax(b)"),
        (3, "ReduceLogSumExp <axes = [1]> (b)"),
    ],
)
def test_large_logits_do_not_overflow(tmp_path, count, layer, gain, shift):
    slopes = np.linspace(1, -1, count)
    body = stored("w", "float", *gain * slopes, shape=[1, count]) + stored("c", "float", shift)
    body += (
        stored("v", "float", *-slopes / gain, shape=[count, 1])
        + f"a = MatMul(x, w) b = Add(a, c) s = {layer} "
    )
    body += "t = Sub(c, s) u = Mul(t, x)" if "Reduce" in layer else "u = MatMul(s, v)"
    path = saved(
        tmp_path, body + " V = Mul(x, x)", "(float[N,1] x) => (float[N,1] u, float[N,1] V)", opset=17
    )
    result = certkit.verify(read_model(path, parse_system(INTEGRATOR)))
    assert result.status == "proved"
    assert result.claim.level >= 1
