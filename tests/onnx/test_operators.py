"""Operators and spellings that the exported files lack, against onnxruntime."""

from fractions import Fraction

import numpy as np
import pytest
from onnx import ModelProto, TensorProto, helper, numpy_helper

from certkit import graph
from certkit.errors import InputError
from certkit.onnx.weights import Weights
from tests.support.onnx_files import read_output, run_onnxruntime, saved

POINTS = np.array([[0, 0], [1, 1], [0.5, -1], *np.random.default_rng(0).uniform(-2, 2, (20, 2))], "float32")


def floats(name, shape, *values):
    values = values or np.random.default_rng(len(name)).uniform(-1, 1, shape).round(3).ravel()
    kind = f"float{list(shape)}" if shape else "float"
    return f"{name} = Constant <value = {kind} {{{', '.join(map(str, values))}}}> ()\n"


def ints(name, *values):
    return f"{name} = Constant <value_ints = {list(values)}> ()\n"


ZERO, HALF, ONE = floats("zero", (), 0), floats("half", (), 0.5), floats("one", (), 1)
UNARY = ["Selu", "LeakyRelu", "Elu <alpha = 0.3>", "Celu <alpha = 2.0>", "HardSigmoid", "HardSwish", "Mish"]
UNARY += ["Softsign", "Sinh", "Cosh", "Asinh", "Softmax", "Sign", "Abs", "Atan", "Identity", "Dropout"]
REDUCTIONS = ["Sum", "Prod", "Max", "Min", "Mean", "SumSquare", "L1", "L2", "LogSumExp"]
COMPARISONS = ["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"]
BODIES = [
    *(f"y = {name} (x)" for name in UNARY),
    *(
        f"{ints('a', 1)} n = Sin(x) z = Concat <axis = 1> (x, n, x) y = Reduce{name} (z, a)"
        for name in REDUCTIONS
    ),
    *(f"{ONE} {HALF} c = {name} (x, one) y = Where(c, x, half)" for name in COMPARISONS),
    *(
        f"{ONE} {ZERO} a = Less(x, one) b = GreaterOrEqual(x, zero) c = {name}(a, b) y = Cast <to = 1> (c)"
        for name in ("And", "Or")
    ),
    f"{floats('s', (2,))} y = PRelu(x, s)",
    f"{floats('p', (2,), 2, 3)} y = Pow(x, p)",
    f"{HALF} y = Pow(half, x)",
    f"{HALF} n = Neg(x) a = Mean(x, n, half) b = Max(x, n, half) c = Min(x, n, half) y = Sum(a, b, c)",
    f'{HALF} y = Clip(x, "", half)',
    f"{HALF} {ONE} y = Clip(x, one, half)",
    f"{HALF} {floats('top', (), 'inf')} y = Clip(x, half, top)",
    "a, b = Split <axis = 1, num_outputs = 2> (x) y = Concat <axis = -1> (b, a, b)",
    f"{ints('s', -1)} {ints('e', -99)} {ints('a', 1)} y = Slice(x, s, e, a, s)",
    f"{ints('s', -1)} {ints('e', -99)} {ints('a', 1)} y = Slice(x, e, e, a, s)",
    f"{ints('r', 1, 3)} {ints('i', -1, 2, 2)} t = Tile(x, r) y = Gather <axis = 1> (t, i)",
    f"{floats('w', (3, 2))} t = Transpose(x) p = MatMul(w, t) h = Tanh(p) y = Transpose(h)",
    f"{floats('w', (3, 2))} t = Transpose(w) p = MatMul(t, w) y = MatMul(x, p)",
    f"{floats('w', (2, 3))} t = Transpose(x) y = Gemm <transA = 1, alpha = 0.3> (t, w)",
    f'{floats("w", (3, 2, 2))} y = Einsum <equation = "...i,kij,...j->...k"> (x, w, x)',
    f"{floats('w', (3, 1, 1, 2))} {floats('b', (3,))} {ints('s', -1, 1, 1, 2)} r = Reshape(x, s)"
    f"c = Conv(r, w, b) {floats('ww', (2, 3, 1, 1))} d = Conv(c, ww) y = Flatten(d)",
    f"{floats('w', (2, 1, 2))} {ints('s', 0, 1, 2)} r = Reshape(x, s)"
    "c = Conv <pads = [2, 1], strides = [2]> (r, w) y = Flatten(c)",
]
CONTINUOUS = [
    f"{ZERO} {HALF} c = Greater(x, zero) a = Mul(half, x) y = Where(c, x, a)",
    f"{ZERO} {HALF} c = LessOrEqual(x, zero) a = Mul(x, half) y = Where(c, a, x)",
    f"{ZERO} c = Less(x, zero) a = Neg(x) y = Where(c, a, x)",
    f"{ZERO} c = GreaterOrEqual(x, zero) y = Where(c, x, zero)",
    f"{ONE} c = Greater(x, one) y = Where(c, one, x)",
    f"{ONE} c = Greater(x, one) a = Mul(x, x) y = Where(c, x, a)",
    f"{ZERO} {ONE} c = Greater(x, zero) e = Exp(x) a = Sub(e, one) y = Where(c, x, a)",
]
JUMPING = [
    f"{ONE} {HALF} c = Greater(x, one) a = Mul(half, x) y = Where(c, x, a)",
    f"{ZERO} {floats('e', (), 1e-30)} c = Greater(x, zero) a = Add(x, e) y = Where(c, x, a)",
    f"{ZERO} c = GreaterOrEqual(x, zero) a = Div(x, x) y = Where(c, x, a)",
]


def checked(tmp_path, body, **options):
    path = saved(tmp_path, body, **options)
    x, node = read_output(path)
    expected = run_onnxruntime(path, POINTS)[0]
    np.testing.assert_allclose(graph.evaluate([node], {x: POINTS})[0], expected, atol=1e-5, rtol=1e-5)
    return {part.op for part in graph.topological([node])}


@pytest.mark.parametrize("body", BODIES)
def test_matches_onnxruntime(tmp_path, body):
    assert "variable" in checked(tmp_path, body)


@pytest.mark.parametrize("body", CONTINUOUS)
def test_a_continuous_choice_has_no_jump(tmp_path, body):
    assert "where" not in checked(tmp_path, body)


@pytest.mark.parametrize("body", JUMPING)
def test_a_jump_is_kept(tmp_path, body):
    assert "where" in checked(tmp_path, body)


def test_a_power_of_an_absolute_value_is_one_operator(tmp_path):
    x, node = read_output(saved(tmp_path, f"{floats('p', (), 1.5)} a = Abs(x) y = Pow(a, p)"))
    assert node is graph.abs_power(x, 1.5)


def test_attributes_have_their_stored_value(tmp_path):
    for body in ("y = LeakyRelu(x)", "y = LeakyRelu <alpha = 0.01> (x)"):
        x, node = read_output(saved(tmp_path, body))
        values = graph.exact_values(graph.substitute([node], {x: [-1, 3]})[0])
        assert values == [-Fraction(0.009999999776482582), 3]


def test_constants_are_not_folded(tmp_path):
    body = f"{floats('tiny', (), 2**-70)} {ONE} a = Add(one, tiny) y = Mul(x, a)"
    x, node = read_output(saved(tmp_path, body))
    assert graph.exact_values(graph.substitute([node], {x: [1, 1]})[0]) == [1 + Fraction(1, 2**70)] * 2


def test_matlab_gemm_on_four_axes_keeps_its_leading_sub(tmp_path):
    body = f"{floats('m', (1, 1, 1, 2), 1, 1)} {floats('w', (1, 2), 2, 3)} {floats('b', (1,), 4)}"
    body += "s = Sub <broadcast = 1> (x, m) y = Gemm <broadcast = 1, transB = 1> (s, w, b)"
    x, node = read_output(saved(tmp_path, body, "(float[1,1,1,2] x) => (float[1,1,1,1] y)", opset=6))
    assert node is graph.matmul([2, 3], x - [1, 1]) + 4


def test_only_the_chosen_output_must_be_supported(tmp_path):
    body = "r = RandomNormalLike(x) noisy = Add(x, r) y = Tanh(x)"
    path = saved(tmp_path, body, "(float[N,2] x) => (float[N,2] noisy, float[N,2] y)")
    x, node = read_output(path, output="y")
    assert node is graph.tanh(x)
    with pytest.raises(InputError, match="'noisy' random"):
        read_output(path)


MIXING = [
    f"{ints('a', 0)} m = ReduceMean(x, a) y = Sub(x, m)",
    f"{ints('a', 0)} y = ReduceSum(x, a)",
    "y = Softmax <axis = 0> (x)",
    f"{ints('s', -1)} {ints('e', -99)} {ints('a', 0)} y = Slice(x, s, e, a, s)",
    "s = Shape <end = 1> (x) n = Cast <to = 1> (s) y = Div(x, n)",
]


@pytest.mark.parametrize("body", MIXING)
def test_rows_must_not_mix(tmp_path, body):
    with pytest.raises(InputError, match="mixes the rows"):
        read_output(saved(tmp_path, body))


@pytest.mark.parametrize("body", [*MIXING[:4], f"{floats('b', (4, 2))} y = Add(x, b)"])
def test_rows_of_a_fixed_batch_must_not_mix(tmp_path, body):
    with pytest.raises(InputError, match="mixes the rows"):
        read_output(saved(tmp_path, body, "(float[4,2] x) => (float[M,K] y)"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[squash] y = Floor(x)", "operator 'Floor' of node 'squash' is not supported"),
        ("y = custom.Tanh(x)", "'custom.Tanh'"),
        ("y = Tanh <gain = 2.0> (x)", "attribute 'gain'"),
        ("i = Cast <to = 7> (x) y = Cast <to = 1> (i)", "rounds a computed value"),
        (f"{floats('w', (2,), 1, 'nan')} y = Mul(x, w)", "NaN or infinite"),
        (f"{floats('w', (2, 1), 1, 'inf')} y = MatMul(x, w)", "NaN or infinite"),
        (f"{floats('w', (), 'nan')} y = Clip(x, w)", "NaN or infinite"),
        (f"{floats('w', (3, 1))} y = MatMul(x, w)", r"shapes \[1, 2\] and \[3, 1\]"),
        (f"{ints('b', 2)} p = Pow(b, x) y = Cast <to = 1> (p)", "not supported on integers"),
        (f"{floats('p', (), 1e30)} y = Pow(x, p)", "exponent is above"),
        (f"{ints('s', 10**9, 10**9, 2)} y = Expand(x, s)", "malformed|above the limit"),
        (f"{ints('s', 10**5, 10**5)} y = ConstantOfShape(s)", "above the limit"),
        (f"{floats('w', (2,))} y = BatchNormalization <training_mode = 1> (x, w, w, w, w)", "training mode"),
        ("y = Tanh(x) y = Relu(x)", "same name"),
        ("y = Tanh(z) z = Tanh(y)", "needs 'z'"),
    ],
)
def test_refusals_name_the_cause(tmp_path, body, cause):
    with pytest.raises(InputError, match=cause):
        read_output(saved(tmp_path, body))


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT64", "INT32", "BOOL"])
def test_tensors_are_decoded_as_onnx_does(tmp_path, kind):
    code = getattr(TensorProto, kind)
    array = np.array([[0, -1.3, 6e-6], [300.7, 1, -2]]).astype(helper.tensor_dtype_to_np_dtype(code))
    for stored in (helper.make_tensor("w", code, array.shape, array.ravel()), numpy_helper.from_array(array)):
        value = Weights(ModelProto(), tmp_path).numbers(stored)
        expected = numpy_helper.to_array(stored).astype(float)
        np.testing.assert_array_equal(value, expected)
