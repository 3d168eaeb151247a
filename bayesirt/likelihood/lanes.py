"""Eight doubles as one Numba value. LLVM lowers them to the vector registers of whatever processor it runs on.

Numba's own vectoriser re-checks aliasing and trip counts in every short loop over nodes; these stay in registers.
Indices are flat and unchecked, so arrays must be C-contiguous.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_FUSABLE = ("contract",)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _DOUBLES.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), order))


def _widen(builder: Any, value: Any) -> Any:
    if value.type == _DOUBLES:
        return value
    return _shuffle(builder, builder.insert_element(_DOUBLES(None), value, ir.IntType(32)(0)), [0] * WIDTH)


def _is_flat(array: Any) -> bool:
    return array.layout == "C" and array.dtype == types.float64


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=8)

    return (_lanes(array, types.intp), emit) if _is_flat(array) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1]), align=8)

    return (types.void(array, types.intp, _lanes), emit) if _is_flat(array) else None


@intrinsic
def fill(typing: Any, value: Any) -> Any:
    return _lanes(types.float64), lambda context, builder, signature, args: _widen(builder, args[0])


@intrinsic
def total(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        for shift in (4, 2, 1):
            vector = builder.fadd(vector, _shuffle(builder, vector, [lane ^ shift for lane in range(WIDTH)]))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_lanes), emit


def _binary(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return instruction(builder, _widen(builder, args[0]), _widen(builder, args[1]))

        return _lanes(*(kind if kind == _lanes else types.float64 for kind in (left, right))), emit

    return apply


def _define(operation: Any, name: str) -> None:
    apply = _binary(lambda builder, left, right: getattr(builder, name)(left, right, flags=_FUSABLE))

    @overload(operation)
    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 - Numba compares signatures
        return (lambda left, right: apply(left, right)) if _lanes in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
maximum = _binary(lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), right, left))


@intrinsic
def _low_bits_as_exponent(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(args[0], _INTEGERS), _INTEGERS([52] * WIDTH)), _DOUBLES)

    return _lanes(_lanes), emit


# Adding this rounds to a whole number, and leaves that number plus the exponent bias in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@njit(inline="always")
def exp(x: Any) -> Any:
    """e^x to 1e-14, for x within ±700."""
    rounded = x * (1 / math.log(2.0)) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * math.log(2.0)
    series = fill(0.0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * _low_bits_as_exponent(rounded)


@intrinsic
def _exponent_as_low_bits(typing: Any, value: Any) -> Any:
    """2^52 plus the biased exponent."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        exponent = builder.lshr(builder.bitcast(args[0], _INTEGERS), _INTEGERS([52] * WIDTH))
        return builder.bitcast(builder.or_(exponent, _INTEGERS([(1023 + 52) << 52] * WIDTH)), _DOUBLES)

    return _lanes(_lanes), emit


_ARTANH = tuple(2 / power for power in range(19, 0, -2))


@njit(inline="always")
def log(x: Any) -> Any:
    """ln x to 1e-16, for x from 1e-300 to 1e300."""
    power = _exponent_as_low_bits(x * math.sqrt(2.0)) - (2.0**52 + 1023)
    rest = x * _low_bits_as_exponent(_ROUNDER - power)
    ratio, series = (rest - 1.0) / (rest + 1.0), fill(0.0)
    for coefficient in _ARTANH:
        series = series * (ratio * ratio) + coefficient
    return series * ratio + power * math.log(2.0)
