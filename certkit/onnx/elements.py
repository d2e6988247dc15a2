"""Element types, and casts between them. A stored number is rounded as the cast says, and no other is."""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from certkit.graph import Array
from certkit.onnx import predicates
from certkit.onnx.predicates import Predicate
from certkit.onnx.tensor import Refusal, Tensor, from_numbers, real


class Format(NamedTuple):
    """The significant bits, and the range of the exponent as `frexp` counts it."""

    bits: int
    lowest: int
    highest: int


REALS: dict[int, Format] = {
    TensorProto.DOUBLE: Format(53, -1021, 1024),
    TensorProto.FLOAT: Format(24, -125, 128),
    TensorProto.FLOAT16: Format(11, -13, 16),
    TensorProto.BFLOAT16: Format(8, -125, 128),
}
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_INTEGER_BITS: dict[int, int] = {TensorProto.INT64: 64, TensorProto.INT32: 32}
TYPES = (*REALS, *_INTEGER_BITS, TensorProto.BOOL)


def rounded(values: Any, kind: int) -> Array:
    """The nearest numbers of a type, with ties to even and overflow to infinity."""
    bits, lowest, highest = REALS[kind]
    with np.errstate(all="ignore"):
        last = np.maximum(np.frexp(values)[1], lowest) - bits
        result = np.ldexp(np.rint(np.ldexp(values, -last)), last)
        return np.where(np.frexp(result)[1] > highest, result * np.inf, result)


def narrows(source: int, to: int) -> bool:
    """Whether a cast from one floating-point type to another can round."""
    return REALS[to].bits < REALS[source].bits or REALS[to].highest < REALS[source].highest


def check_range(numbers: Any, kind: int) -> None:
    if (bits := _INTEGER_BITS.get(kind)) and numbers.size:
        low, high = numbers.min().item(), numbers.max().item()
        if not -(2 ** (bits - 1)) <= low <= high < 2 ** (bits - 1):
            raise Refusal(f"its result overflows {bits}-bit integers; compute it in floating point")


def cast(x: Any, *, types: tuple[int, ...], to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    """`saturate` and `round_mode` only concern 8-bit types, which are refused."""
    if to in REALS:
        return predicates.indicator(x) if isinstance(x, Predicate) else _to_real(x, types[0], to)
    if isinstance(x, Predicate) and to == TensorProto.BOOL:
        return x
    numbers = x.stored if isinstance(x, Tensor) else None if isinstance(x, Predicate) else x
    if to == TensorProto.BOOL:
        return predicates.negation(predicates.equal(x, 0.0)) if numbers is None else np.asarray(numbers != 0)
    if numbers is None:
        raise Refusal("it rounds a computed value to an integer; choose a discrete action with ArgMax")
    check_range(numbers, to)
    return numbers.astype(np.int64)


def cast_like(x: Any, _: Any, *, types: tuple[int, ...], saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(x, types=types, to=types[1])


def _to_real(x: Any, source: int, to: int) -> Tensor:
    if source in REALS and (not narrows(source, to) or not x.is_constant):
        return x
    if source in REALS:
        if x.stored is None:
            raise Refusal(
                "it rounds a constant that the file computes, so the result depends on the runtime; "
                "store the constant itself"
            )
        numbers = x.stored
    else:
        if ((x > 2**53) | (x < -(2**53))).any():
            raise Refusal("it computes with integers above 2^53; store them as floats")
        numbers = x.astype(np.float64)
    result = rounded(numbers, to)
    twice = rounded(rounded(numbers, TensorProto.FLOAT), to) if to in HALVES else result
    if not np.array_equal(result, twice, equal_nan=True):
        raise Refusal("runtimes round this constant in different ways; store it in the type that it needs")
    return real(x) if np.array_equal(result, numbers) else from_numbers(result)
