"""SIMD vectors for numba. Kernels read like scalar code and work on LANES boxes or points at once.

Every operation is plain IEEE arithmetic in each lane. Nothing is reordered or flushed, and a comparison
with NaN is false.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

from certkit.graph import Array

# The dense kernels keep 16 vectors at hand. Those of eight lanes fit only in the registers of AVX-512.
# numba's cache tells processors apart by these same features.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore[attr-defined]
LANES = 8 if "+avx512f" in _FEATURES else 4

# For annotations only: numba infers the real types.
type Vec = Any
type Mask = Any
type Vecs = Any
type Pointer = Any

# Callers leave out an intrinsic's first argument, which numba's own annotations do not say.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_INDEX = ir.IntType(32)


def _declare(name: str, layout: ir.Type) -> types.Type:
    kind = type(name, (types.Type,), {"__module__": __name__})
    globals()[name] = kind  # numba's cache finds types by name.
    register_model(kind)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, layout))
    return kind(name)


_vec = _declare("CertkitVec", _DOUBLES)
_mask = _declare("CertkitMask", ir.VectorType(ir.IntType(1), LANES))
_vecs = _declare("CertkitVecs", _DOUBLES.as_pointer())


def _is_operand(kind: types.Type) -> bool:
    return kind == _vec or isinstance(kind, (types.Float, types.Integer))


def _widen(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The values as vectors, with scalars repeated in every lane."""
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if kind != _vec:
            scalar = context.cast(builder, value, kind, types.float64)
            first = builder.insert_element(_DOUBLES(ir.Undefined), scalar, _INDEX(0))
            value = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))
        vectors.append(value)
    return vectors


def _call(builder: Any, name: str, *args: Any) -> Any:
    signature = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, args)


def _binary(function: Any, result: types.Type, emit: Callable[..., Any]) -> None:
    def typer(left: types.Type, right: types.Type) -> types.Type | None:
        return result if _vec in (left, right) and _is_operand(left) and _is_operand(right) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_widen(context, builder, signature.args, args))

    type_callable(function)(lambda context: typer)
    for pair in ((_vec, _vec), (_vec, types.Number), (types.Number, _vec)):
        lower_builtin(function, *pair)(lower)


def _exactly(function: Any, kinds: tuple[Any, ...], result: types.Type, emit: Callable[..., Any]) -> None:
    def typer(first: Any, second: Any = None, third: Any = None) -> types.Type | None:
        given = [kind for kind in (first, second, third) if kind is not None]
        matches = (
            k == g or (k is types.Integer and isinstance(g, k)) for k, g in zip(kinds, given, strict=False)
        )
        return result if len(given) == len(kinds) and all(matches) else None

    type_callable(function)(lambda context: typer)
    lower_builtin(function, *kinds)(lambda context, builder, signature, args: emit(builder, *args))


for _functions, _emit in (
    ((operator.add, operator.iadd), ir.IRBuilder.fadd),
    ((operator.sub, operator.isub), ir.IRBuilder.fsub),
    ((operator.mul, operator.imul), ir.IRBuilder.fmul),
    ((operator.truediv,), ir.IRBuilder.fdiv),
):
    for _function in _functions:
        _binary(_function, _vec, _emit)
_binary(operator.lt, _mask, lambda b, x, y: b.fcmp_ordered("<", x, y))
_binary(operator.le, _mask, lambda b, x, y: b.fcmp_ordered("<=", x, y))
_binary(operator.gt, _mask, lambda b, x, y: b.fcmp_ordered(">", x, y))
_binary(operator.ge, _mask, lambda b, x, y: b.fcmp_ordered(">=", x, y))
# Like Python's, these give the first argument when either is NaN.
_binary(max, _vec, lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x))
_binary(min, _vec, lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x))
_exactly(operator.neg, (_vec,), _vec, ir.IRBuilder.fneg)
_exactly(abs, (_vec,), _vec, lambda b, x: _call(b, "fabs", x))
_exactly(operator.and_, (_mask, _mask), _mask, ir.IRBuilder.and_)
_exactly(operator.or_, (_mask, _mask), _mask, ir.IRBuilder.or_)
_exactly(operator.add, (_vecs, types.Integer), _vecs, lambda b, p, i: b.gep(p, [i]))
_exactly(operator.getitem, (_vecs, types.Integer), _vec, lambda b, p, i: b.load(b.gep(p, [i]), align=8))
_exactly(
    operator.setitem, (_vecs, types.Integer, _vec), types.none, lambda b, p, i, x: _store(b, b.gep(p, [i]), x)
)


def _store(builder: Any, address: Any, value: Any) -> Any:
    builder.store(value, address, align=8)
    return cgutils.voidptr_t(None)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _vec(value), lambda context, builder, sig, args: _widen(context, builder, sig.args, args)[0]


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, with one rounding or two."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _call(builder, "fmuladd", *_widen(context, builder, sig.args, args))

    return _vec(a, b, c), lower


@intrinsic
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.select(args[0], *_widen(context, builder, sig.args[1:], args[1:]))

    return _vec(mask, chosen, otherwise), lower


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _vec(_vec), lambda context, builder, sig, args: _call(builder, "sqrt", *args)


@intrinsic
def shift_to_exponent(_: Any, value: Any) -> Any:
    """The double whose exponent field is the lowest bits of `value`."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.bitcast(
            builder.shl(builder.bitcast(args[0], _INTEGERS), _INTEGERS([52] * LANES)), _DOUBLES
        )

    return _vec(_vec), lower


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    return types.float64(_vec, types.intp), lambda context, builder, sig, args: builder.extract_element(*args)


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The first entry of a contiguous array. It counts no reference: keep the array alive."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return (types.CPointer(array.dtype)(array), lower) if array.layout == "C" else None


@intrinsic
def offset(_: Any, start: Any, count: Any) -> Any:
    return start(start, types.intp), lambda context, builder, sig, args: builder.gep(args[0], [args[1]])


@intrinsic
def as_vecs(_: Any, doubles: Any) -> Any:
    return _vecs(doubles), lambda context, builder, sig, args: builder.bitcast(args[0], _DOUBLES.as_pointer())


@intrinsic
def as_doubles(_: Any, vecs: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(_vecs), lower


def allocate(vectors: int) -> Array:
    """Zeroed room for that many vectors, none of which straddles a cache line."""
    room = np.zeros((vectors + 1) * LANES)
    start = -room.ctypes.data // 8 % LANES
    return room[start : start + vectors * LANES]
