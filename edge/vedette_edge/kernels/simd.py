"""Explicit SIMD vectors for kernels whose loops LLVM does not vectorise by itself.

A vector supports +, -, * and / with another vector, or with a scalar on the right. LLVM maps it to
AVX, NEON or scalar registers. Arrays must be contiguous and 1-D.

Each operation is a Python function plus a numba intrinsic. The intrinsics do not check bounds.
Under NUMBA_DISABLE_JIT=1 the Python functions run: a vector is then a NumPy array, and an access
past the end of an array raises `IndexError`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from vedette_edge.kernels.arguments import Floats

LANES = 8


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(name=f"Vector({dtype}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lane_count))


def _compile_as[**P, R](
    define_intrinsic: Callable[..., Any],
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Replace the decorated Python function by an intrinsic, unless the JIT is disabled."""
    return lambda function: function if numba.config.DISABLE_JIT else intrinsic(define_intrinsic)


def _emit_pointer(context: Any, builder: Any, array: Any, value: Any, index: Any, kind: Any) -> Any:
    element = builder.gep(context.make_array(array)(context, builder, value).data, [index])
    return builder.bitcast(element, context.get_value_type(kind).as_pointer())


def _emit_broadcast(builder: Any, value: Any, like: Any) -> Any:
    """Copy a scalar `value` to every lane, if `like` is a vector."""
    if value.type == like.type:
        return value
    first_lane = builder.insert_element(like, value, ir.IntType(32)(0))
    zero_mask = ir.VectorType(ir.IntType(32), like.type.count)(None)
    return builder.shuffle_vector(first_lane, first_lane, zero_mask)


def _create_loader(lane_count: int) -> Callable[[Floats, int], Any]:
    def define_load(_: Any, array: Any, index: Any) -> Any:
        vector = VectorType(array.dtype, lane_count)

        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = _emit_pointer(context, builder, array, values[0], values[1], vector)
            return builder.load(pointer, align=1)

        return vector(array, types.intp), generate_code

    @_compile_as(define_load)
    def load_vector(array: Floats, index: int) -> Any:
        return array[np.arange(index, index + lane_count)]

    return load_vector


# Four or two lanes are for loops that would run out of registers, or of channels, with eight.
load, load_four, load_two = map(_create_loader, (LANES, 4, 2))


def _define_load_like(_: Any, like: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_pointer(context, builder, array, values[1], values[2], like)
        return builder.load(pointer, align=1)

    return like(like, array, types.intp), generate_code


@_compile_as(_define_load_like)
def load_like(like: Any, array: Floats, index: int) -> Any:
    """Load a scalar or a vector, of the same type as `like`."""
    return array[np.arange(index, index + len(like)) if isinstance(like, np.ndarray) else index]


def _define_store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_pointer(context, builder, array, values[0], values[1], value)
        builder.store(values[2], pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), generate_code


@_compile_as(_define_store)
def store_value(array: Floats, index: int, value: Any) -> None:
    """Store a scalar or a vector, starting at `index`."""
    array[np.arange(index, index + len(value)) if isinstance(value, np.ndarray) else index] = value


def _define_sum_lanes(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = values[0].type
        reduction = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(llvm_type.element, [llvm_type.element, llvm_type]),
            f"llvm.vector.reduce.fadd.v{vector.lane_count}f{vector.dtype.bitwidth}",
        )
        return builder.call(reduction, [llvm_type.element(-0.0), values[0]], fastmath=("reassoc",))

    return vector.dtype(vector), generate_code


@_compile_as(_define_sum_lanes)
def sum_lanes(vector: Any) -> float:
    return float(vector.sum())


def _define_negative_mask(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_negative = builder.fcmp_ordered("<", values[0], values[0].type(None))
        mask = builder.bitcast(is_negative, ir.IntType(vector.lane_count))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(vector), generate_code


@_compile_as(_define_negative_mask)
def get_negative_mask(vector: Any) -> Any:
    """Return an int64 whose bit n is set if lane n is below zero."""
    return np.int64(np.packbits(vector < 0, bitorder="little")[0])


def _define_count_bits(_: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), generate_code


@_compile_as(_define_count_bits)
def count_bits(word: int) -> int:
    """Return the population count of an int64, in two's complement."""
    return (int(word) % 2**64).bit_count()


def _define_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    is_vector = isinstance(b, VectorType)
    result, suffix = (b, f"v{b.lane_count}f64") if is_vector else (types.float64, "f64")

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = ir.FunctionType(values[1].type, [values[1].type] * 3)
        fused = cgutils.get_or_insert_function(builder.module, llvm_type, f"llvm.fmuladd.{suffix}")
        return builder.call(fused, [_emit_broadcast(builder, value, values[1]) for value in values])

    addend = c if isinstance(c, VectorType) else types.float64
    return result(types.float64, result, addend), generate_code


@_compile_as(_define_multiply_add)
def multiply_add(a: float, b: Any, c: Any) -> Any:
    """Return a * b + c in float64, fused if the CPU can. `c` may be a vector only if `b` is."""
    return a * b + c


def _register_operator(operation: Any, instruction: str) -> None:
    def define_operator(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first, second = values[0], _emit_broadcast(builder, values[1], values[0])
            return getattr(builder, instruction)(first, second, flags=("contract",))

        return left(left, left if isinstance(right, VectorType) else left.dtype), generate_code

    apply = intrinsic(define_operator)

    def select_overload(left, right):  # type: ignore[no-untyped-def]  # must match the lambda
        return (lambda left, right: apply(left, right)) if isinstance(left, VectorType) else None

    overload(operation)(select_overload)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")
