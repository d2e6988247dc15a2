"""For each operator that is read, a way to draw a node that uses it, with its inputs."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from certkit.onnx.elements import REALS, TYPES

CASES = {}


class Draw:
    """The choices for one node. Its numbers are eighths, which every floating-point type holds."""

    def __init__(self, random, operator, opset, kind):
        self.random, self.operator, self.opset, self.kind = random, operator, opset, kind
        self.pick, self.between, self.outputs = random.choice, random.randint, 1

    def coin(self):
        return self.random.random() < 0.5

    def shape(self, least=0, most=4):
        return [self.between(1, 3) for _ in range(self.between(least, most))]

    def part_of(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick([side, side, 1]) for side in shape[self.between(0, len(shape)) :]]

    def data(self, shape, low=-3, high=3, kind=None):
        kind, unit = kind or self.kind, 8 if (kind or self.kind) in REALS else 1
        low, high = (0, 1) if kind == TensorProto.BOOL else (math.ceil(low * unit), math.floor(high * unit))
        entries = np.array([self.between(low, high) / unit for _ in range(math.prod(shape))])
        return entries.reshape(shape).astype(helper.tensor_dtype_to_np_dtype(kind))

    def signed(self, index, count):
        return index - count if self.opset >= 11 and self.coin() else index

    def axis(self, rank):
        return self.signed(self.random.randrange(rank), rank)

    def axes(self, rank, least=0):
        return [self.signed(a, rank) for a in self.random.sample(range(rank), self.between(least, rank))]

    def some(self, **attributes):
        """Each attribute may be left to its default."""
        return {name: value for name, value in attributes.items() if self.coin()}

    def factors(self, *names):
        return self.some(**{name: self.pick([0.25, 0.3, 1.0, 1.7, -0.5]) for name in names})

    def listed(self, since, x, name, values, **attributes):
        """An argument that became an input at opset `since`."""
        if values is None or (not values and self.opset < since):
            return [x], attributes
        return ([x, ints(values)], attributes) if self.opset >= since else ([x], attributes | {name: values})


def ints(values):
    return np.array(values, dtype=np.int64)


def case(names):
    return lambda function: CASES.update(dict.fromkeys(names.split(), function))


@case("Neg Abs Sign Exp Sin Cos Atan Tanh Sigmoid Erf Softplus Relu Softsign HardSwish Mish Sinh Cosh Asinh")
def _(d):
    return [d.data(d.shape())], {}


@case("Identity Not Size")
def _(d):
    return [d.data(d.shape())], {}


@case("Sqrt Log Reciprocal")
def _(d):
    return [d.data(d.shape(), 0.1, 9)], {}


@case("Tan Asin Acos Atanh")
def _(d):
    return [d.data(d.shape(), -0.9, 0.9)], {}


@case("Elu LeakyRelu Celu Swish Selu HardSigmoid")
def _(d):
    more = {"Selu": ["gamma"], "HardSigmoid": ["beta"]}.get(d.operator, [])
    return [d.data(d.shape())], d.factors("alpha", *more)


@case("Gelu")
def _(d):
    return [d.data(d.shape())], d.some(approximate=d.pick(["none", "tanh"]))


@case("Add Sub Mul Div Mod Greater GreaterOrEqual Less LessOrEqual Equal And Or")
def _(d):
    shape, attributes = d.shape(), d.some(fmod=d.between(0, 1)) if d.operator == "Mod" else {}
    left, right = d.pick([(shape, d.part_of(shape)), (d.part_of(shape), shape)])
    if d.opset < 7:
        left, right = shape, shape
        if shape and d.operator in ("Add", "Sub", "Mul", "Div") and d.coin():
            axis = d.random.randrange(len(shape))
            right, attributes = shape[axis : axis + 1], {"broadcast": 1, "axis": axis}
    divisor = d.data(right, *d.pick([(1, 3), (-3, -1)]))
    return [d.data(left, -7, 7), divisor if d.operator in ("Div", "Mod") else d.data(right)], attributes


@case("Pow")
def _(d):
    shape = d.shape(most=3)
    kind = d.pick([d.kind, TensorProto.FLOAT, TensorProto.INT64]) if d.opset >= 12 else d.kind
    return [d.data(shape, 0.5, 2), d.data(d.part_of(shape) if d.opset > 6 else shape, kind=kind)], {}


@case("Max Min Sum Mean")
def _(d):
    shape = d.shape()
    others = [d.part_of(shape) if d.opset >= 8 else shape for _ in range(d.between(0, 2))]
    return [d.data(side) for side in (shape, *others)], {}


@case("Clip")
def _(d):
    if d.opset < 11:
        return [d.data(d.shape())], d.factors("min", "max")
    return [d.data(d.shape()), *(d.pick([None, d.data([])]) for _ in range(d.between(0, 2)))], {}


@case("PRelu")
def _(d):
    shape = d.shape(2)
    return [d.data(shape), d.data(d.part_of(shape) if d.opset > 6 else d.pick([shape[1:2], [1]]))], {}


@case("Where")
def _(d):
    shape = d.shape()
    return [d.data(d.part_of(shape), kind=TensorProto.BOOL), d.data(shape), d.data(d.part_of(shape))], {}


@case("MatMul")
def _(d):
    batch, (m, k, n) = d.shape(most=2), d.shape(3, 3)
    left, right = d.pick([[k], [*batch, m, k]]), d.pick([[k], [k, n], [*d.part_of(batch), k, n]])
    return [d.data(left), d.data(right)], {}


@case("Gemm")
def _(d):
    attributes = d.factors("alpha", "beta") | d.some(transA=d.between(0, 1), transB=d.between(0, 1))
    rows, (k, n) = d.shape(0, 3) if d.opset >= 29 else d.shape(1, 1), d.shape(2, 2)
    a = d.data([*rows, k])
    a = a.swapaxes(-1, -2) if attributes.get("transA") and rows else a
    b = d.data([n, k] if attributes.get("transB") else [k, n])
    c = [d.data(d.part_of([*rows, n]))] * (d.opset < 11 or d.coin())
    return [a, b, *c], attributes | ({"broadcast": 1} if d.opset < 7 else {})


@case("Conv")
def _(d):
    kernel, (batch, channels, filters) = d.shape(1, 2), d.shape(3, 3)
    attributes = d.some(strides=[d.between(1, 2) for _ in kernel], kernel_shape=kernel, group=1)
    padding = [{"pads": [d.between(0, 2) for _ in kernel * 2]}, {"auto_pad": "VALID"}, {}] * 2
    attributes |= d.pick(
        [*padding, {"auto_pad": "SAME_LOWER"}, {"dilations": [d.between(1, 2) for _ in kernel]}]
    )
    x = d.data([batch, channels, *(side + d.between(0, 2) for side in kernel)], -1, 1)
    return [x, d.data([filters, channels, *kernel], -1, 1), *[d.data([filters])] * d.coin()], attributes


@case("Einsum")
def _(d):
    sides, batch = dict(zip("ijKl", d.shape(4, 4), strict=True)), d.shape(0, 2) * d.coin()
    terms = ["".join(d.random.sample(list(sides), d.between(1, 3))) for _ in range(d.between(1, 3))]
    labels, dots = sorted(set("".join(terms))), "..." * bool(batch)
    output = "->" + dots + "".join(d.random.sample(labels, d.between(0, len(labels))))
    operands = [d.data([*batch, *map(sides.get, term)], -1, 1) for term in terms]
    return operands, {"equation": ",".join(dots + term for term in terms) + output * d.coin()}


@case("ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSumExp")
def _(d):
    x, since = d.data(d.shape(most=3), -1.5, 1.5), 13 if d.operator == "ReduceSum" else 18
    attributes = d.some(keepdims=d.between(0, 1))
    attributes |= d.some(noop_with_empty_axes=d.between(0, 1)) if d.opset >= since else {}
    return d.listed(since, x, "axes", d.pick([None, d.axes(x.ndim), d.axes(x.ndim)]), **attributes)


@case("ArgMax ArgMin")
def _(d):
    shape, reach = d.shape(1), d.pick([0.125, 3])  # The short reach gives many ties.
    attributes = d.some(axis=d.axis(len(shape)), keepdims=d.between(0, 1))
    attributes |= d.some(select_last_index=d.between(0, 1)) if d.opset >= 12 else {}
    shape[attributes.get("axis", 0)] = d.between(1, 6)
    return [d.data(shape, -reach, reach)], attributes


@case("BatchNormalization")
def _(d):
    shape = d.shape(2)
    parts = [*(d.data(shape[1:2]) for _ in range(3)), d.data(shape[1:2], 0.5, 3)]
    attributes = d.some(epsilon=0.25, momentum=0.5) | ({"is_test": 1} if d.opset < 7 else {})
    return [d.data(shape), *parts], attributes


@case("LayerNormalization")
def _(d):
    shape = d.shape(1)
    attributes = d.some(axis=d.axis(len(shape)), stash_type=1) | {"epsilon": d.pick([0.25, 1.0])}
    tail = shape[attributes.get("axis", -1) :]
    return [d.data(shape), d.data(tail), *[d.data(d.part_of(tail))] * d.coin()], attributes


@case("Softmax LogSoftmax")
def _(d):
    shape = d.shape(2)
    return [d.data(shape)], d.some(axis=d.axis(len(shape)))


@case("ai.onnx.ml.Scaler")
def _(d):
    shape = d.shape(1, 2)
    count = d.pick([1, shape[-1]])
    parts = {name: d.data([count], kind=TensorProto.FLOAT).tolist() for name in ("offset", "scale")}
    return [d.data(shape)], parts


@case("Dropout")
def _(d):
    if d.opset < 12:
        return [d.data(d.shape())], d.some(ratio=0.3) | ({"is_test": 1} if d.opset < 7 else {})
    ratio, training = d.pick([(0.5, False), (0.0, True)])
    more = [np.array(ratio, np.float32), np.array(training)]
    return [d.data(d.shape()), *more[: d.between(0, 2)]], d.some(seed=3)


@case("Cast CastLike")
def _(d):
    x, to = (
        d.data(d.shape()),
        d.pick([kind for kind in (*TYPES, *REALS, *REALS) if d.opset >= 13 or kind != TensorProto.BFLOAT16]),
    )
    if d.kind != TensorProto.BOOL:
        x = np.asarray(x.astype(float) * d.pick([1, 1.001, 777.7])).astype(x.dtype)
    return ([x], {"to": to}) if d.operator == "Cast" else ([x, d.data([1], kind=to)], {})


@case("Constant")
def _(d):
    plain = [{"value_float": 0.3}, {"value_floats": [0.1, 2.0]}, {"value_int": -3}, {"value_ints": [1, 2]}]
    return [], d.pick([{"value": numpy_helper.from_array(d.data(d.shape()))}] * 4 + plain * (d.opset >= 12))


@case("ConstantOfShape")
def _(d):
    return [ints(d.shape())], d.some(value=numpy_helper.from_array(d.data([1])))


@case("Range")
def _(d):
    sign = d.pick([1, -1])
    return [np.asarray(sign * d.data([], *ends)) for ends in ((-3, 0), (1, 7), (1, 3))], {}


@case("Shape")
def _(d):
    ends = d.some(start=d.between(-6, 1), end=d.between(-1, 6)) if d.opset >= 15 else {}
    return [d.data(d.shape(2))], ends


@case("Reshape")
def _(d):
    shape = d.shape(1)
    sides = d.pick([d.random.sample(shape, len(shape)), [-1], [0, -1], [1, -1, shape[0]]])
    return [d.data(shape), ints(sides)], d.some(allowzero=int(0 not in sides)) if d.opset >= 14 else {}


@case("Flatten")
def _(d):
    shape = d.shape(1)
    return [d.data(shape)], d.some(axis=d.pick([d.axis(len(shape)), len(shape)]))


@case("Squeeze")
def _(d):
    shape = d.shape()
    axes = [axis for axis in d.axes(len(shape)) if shape[axis] == 1]
    return d.listed(13, d.data(shape), "axes", d.pick([None, axes]))


@case("Unsqueeze")
def _(d):
    shape, count = d.shape(most=3), d.between(1, 2)
    rank = len(shape) + count
    return d.listed(
        13, d.data(shape), "axes", [d.signed(a, rank) for a in d.random.sample(range(rank), count)]
    )


@case("Transpose")
def _(d):
    shape = d.shape(1)
    return [d.data(shape)], d.some(perm=d.random.sample(range(len(shape)), len(shape)))


@case("Expand")
def _(d):
    shape = d.shape()
    return [d.data(d.part_of(shape)), ints(d.part_of(shape))], {}


@case("Tile")
def _(d):
    shape = d.shape(1, 3)
    return [d.data(shape), ints([d.between(1, 2) for _ in shape])], {}


@case("Slice")
def _(d):
    shape = d.shape(1, 3)
    axes = d.axes(len(shape), 1)
    steps = [d.pick([1, 2, -1, -2]) if d.opset >= 10 else 1 for _ in axes]
    starts = [d.pick([0, 0, 1, -9] if step > 0 else [-1, 1, 9, -9]) for step in steps]
    ends = [d.pick([2, 3, -1, 2**63 - 1] if step > 0 else [0, -9, -9, -(2**63)]) for step in steps]
    if d.opset < 10:
        return [d.data(shape)], {"starts": starts, "ends": ends} | d.some(axes=axes)
    rest = d.pick([[ints(axes), ints(steps)], [None, ints(steps)], [ints(axes)] * (max(steps) > 0)])
    return [d.data(shape), ints(starts), ints(ends), *rest], {}


@case("Split")
def _(d):
    shape, sizes, even = d.shape(1, 3), d.shape(1, 3), d.coin()
    axis, d.outputs = d.axis(len(shape)), len(sizes)
    shape[axis] = 2 * len(sizes) - (d.opset >= 18 and d.coin()) if even else sum(sizes)
    count = {"num_outputs": len(sizes)} if even and d.opset >= 18 else {}
    return d.listed(13, d.data(shape), "split", None if even else sizes, axis=axis, **count)


@case("Concat")
def _(d):
    shape, parts = d.shape(1), []
    axis = d.axis(len(shape))
    for shape[axis] in d.shape(1, 3):
        parts.append(d.data(shape))
    return parts, {"axis": axis}


@case("Gather")
def _(d):
    shape = d.shape(1, 3)
    attributes = d.some(axis=d.axis(len(shape)))
    side, kind = shape[attributes.get("axis", 0)], d.pick([TensorProto.INT32, TensorProto.INT64])
    return [d.data(shape), d.data(d.shape(0, 2), -side * (d.opset >= 11), side - 1, kind)], attributes


@case("GatherElements ScatterElements")
def _(d):
    shape = d.shape(1, 3)
    attributes = d.some(axis=d.axis(len(shape)))
    axis, sides = attributes.get("axis", 0), [d.between(1, side) for side in shape]
    indices = (np.indices(sides)[axis] + d.between(0, 2)) % shape[axis] - shape[axis] * d.coin()
    if d.operator == "GatherElements":
        return [d.data(shape), indices], attributes
    attributes |= d.some(reduction=d.pick(["none", "none", "add"])) if d.opset >= 16 else {}
    return [d.data(shape), indices, d.data(sides)], attributes


@case("ScatterND")
def _(d):
    shape = d.shape(1, 3)
    depth = d.between(1, len(shape))
    places = list(np.ndindex(*shape[:depth]))
    indices = ints(d.random.sample(places, d.between(1, len(places)))) - ints(shape[:depth]) * d.coin()
    attributes = d.some(reduction=d.pick(["none", "none", "mul"])) if d.opset >= 16 else {}
    return [d.data(shape), indices, d.data([len(indices), *shape[depth:]])], attributes
