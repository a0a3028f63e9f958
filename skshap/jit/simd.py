"""An explicit vector type for Numba, which LLVM maps to AVX-512, AVX2 or NEON registers.

An array from `allocate_vectors` carries its lane count in its dtype, so one kernel source serves every
lane count. Inside a kernel, `get_vector_pointer(array)` is a pointer with indexing and `+`; vectors have `+ - * / |`
with each other and with scalars; and a set of lanes is a uint64 with one bit per lane.
"""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from skshap.jit.numba_internals import cgutils
from skshap.jit.target import get_register_bytes
from skshap.utils.arrays import Array

_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_CACHE_LINE_BYTES = 64


@functools.cache
def _get_vector_dtype(dtype: Any, lane_count: int) -> np.dtype[Any]:
    return np.dtype([("lanes", dtype, (lane_count,))], align=True)


def allocate_vectors(shape: tuple[int, ...], dtype: Any, lane_count: int, *, zeroed: bool = True) -> Array:
    """Return an array of vectors that starts on a cache line. `array["lanes"]` views it as scalars."""
    vector = _get_vector_dtype(dtype, lane_count)
    if lane_count == 1:  # A scalar never spans two cache lines.
        return (np.zeros if zeroed else np.empty)(shape, vector)
    raw = (np.zeros if zeroed else np.empty)(math.prod(shape) * vector.itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, vector, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw)) % _CACHE_LINE_BYTES)


def view_vectors(array: Array, lane_count: int) -> Array:
    """Return a view of a contiguous array in which each `lane_count` scalars of the last axis are one vector."""
    return array.view(_get_vector_dtype(array.dtype, lane_count))


class Vector(types.Type):
    def __init__(self, element: types.Number, lane_count: int) -> None:
        self.element, self.lane_count = element, lane_count
        super().__init__(f"Vector({element}, {lane_count})")


class VectorPointer(types.Type):
    def __init__(self, vector: Vector, stride: int) -> None:
        self.vector, self.stride = vector, stride
        super().__init__(f"{vector}* by {stride}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(
            manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), vector.lane_count)
        )


@register_model(VectorPointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: VectorPointer) -> None:
        super().__init__(manager, pointer, manager.lookup(pointer.vector.element).get_value_type().as_pointer())


def _emit_constant(values: Any, element: ir.Type = _I32) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(element, len(values)), values)


def _emit_broadcast(builder: Any, scalar: Any, lane_count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lane_count), None), scalar, _I32(0))
    return builder.shuffle_vector(single, single, _emit_constant([0] * lane_count))


def _emit_vector_operands(context: Any, builder: Any, vector: Vector, operand_types: Any, values: Any) -> list[Any]:
    return [
        value
        if operand_type == vector
        else _emit_broadcast(builder, context.cast(builder, value, operand_type, vector.element), vector.lane_count)
        for operand_type, value in zip(operand_types, values, strict=True)
    ]


def _find_vector_type(*operand_types: Any) -> Vector | None:
    return next((operand_type for operand_type in operand_types if isinstance(operand_type, Vector)), None)


def _emit_vector_address(builder: Any, start: Any, lane_count: int) -> Any:
    return builder.bitcast(start, ir.VectorType(start.type.pointee, lane_count).as_pointer())


def _emit_pointer_offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    count = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(args[0], [builder.mul(count, _I64(signature.args[0].stride))], inbounds=True)


def _emit_lane_mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _I64)


def _emit_lane_flags(builder: Any, bits: Any, lane_count: int) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(lane_count)), ir.VectorType(_I1, lane_count))


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda pointer, index: pointer.vector if isinstance(pointer, VectorPointer) else None


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda pointer, index, value: types.none if isinstance(pointer, VectorPointer) else None


@type_callable(operator.add)
def _type_pointer_offset(context: Any) -> Any:
    return lambda pointer, count: pointer if isinstance(pointer, VectorPointer | types.CPointer) else None


@lower_builtin(operator.getitem, VectorPointer, types.Integer)
def _emit_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    start = _emit_pointer_offset(context, builder, signature, args)
    return builder.load(_emit_vector_address(builder, start, signature.return_type.lane_count), align=1)


@lower_builtin(operator.setitem, VectorPointer, types.Integer, types.Any)
def _emit_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = signature.args[0].vector
    (value,) = _emit_vector_operands(context, builder, vector, signature.args[2:], args[2:])
    builder.store(
        value,
        _emit_vector_address(builder, _emit_pointer_offset(context, builder, signature, args), vector.lane_count),
        align=1,
    )
    return context.get_dummy_value()


lower_builtin(operator.add, VectorPointer, types.Integer)(_emit_pointer_offset)


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _emit_scalar_pointer_offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.int64)], inbounds=True)


def _define_operator(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: _find_vector_type(a, b))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(
            *_emit_vector_operands(context, builder, signature.return_type, signature.args, args)
        )

    for operand_types in ((Vector, Vector), (Vector, types.Number)):
        lower_builtin(operation, *operand_types)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
_define_operator(operator.or_, "or_")
_define_operator(operator.and_, "and_")
_define_operator(operator.xor, "xor")


@intrinsic
def get_vector_pointer(typing_context: Any, array: Any) -> Any:
    """Return a pointer to the vectors of an array from `allocate_vectors`."""
    nested = array.dtype.typeof("lanes")
    pointer = VectorPointer(Vector(nested.dtype, nested.shape[0]), nested.shape[0])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(
            context.make_array(array)(context, builder, args[0]).data, context.get_value_type(pointer)
        )

    return pointer(array), generate


@intrinsic
def get_lane_group_pointer(typing_context: Any, pointer: Any, lane: Any, use_wide_groups: Any) -> Any:
    """Return a pointer to a group of lanes of each vector, from `lane` on. It fills an eighth of the registers.

    Without AVX-512 it fills a quarter, unless `use_wide_groups` is None.
    """
    element = pointer.vector.element
    max_bytes = 256 if get_register_bytes() == 64 else 64 if use_wide_groups == types.none else 128
    result = VectorPointer(Vector(element, min(pointer.stride, 8 * max_bytes // element.bitwidth)), pointer.stride)
    return result(pointer, types.int64, use_wide_groups), lambda context, builder, signature, args: builder.gep(
        args[0], [args[1]]
    )


@intrinsic
def shift_pointer(typing_context: Any, pointer: Any, scalar_count: Any) -> Any:
    """Return a pointer to the vectors that start `scalar_count` scalars later."""
    return pointer(pointer, types.int64), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def get_lane_pointer(typing_context: Any, pointer: Any, lane: Any) -> Any:
    """Return a pointer to a single lane of each vector."""
    result = VectorPointer(Vector(pointer.vector.element, 1), pointer.stride)
    return result(pointer, types.int64), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def get_scalar_pointer(typing_context: Any, source: Any) -> Any:
    """Return a pointer to the scalars of a vector pointer or an array. Indices do not wrap around."""
    if isinstance(source, VectorPointer):
        return types.CPointer(source.vector.element)(source), lambda context, builder, signature, args: args[0]
    return (
        types.CPointer(source.dtype)(source),
        lambda context, builder, signature, args: context.make_array(source)(context, builder, args[0]).data,
    )


@intrinsic(prefer_literal=True)
def allocate_stack_vectors(typing_context: Any, count: Any, element: Any, like: Any) -> Any:
    """Return a pointer to a constant `count` of vectors on the stack, with the lane count of `like`.

    Their scalars have the dtype of `element`, which is an array or a scalar pointer.
    """
    lane_count = like.vector.lane_count
    pointer = VectorPointer(Vector(element.dtype, lane_count), lane_count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = cgutils.alloca_once(builder, context.get_value_type(element.dtype), count.literal_value * lane_count)
        start.align = _CACHE_LINE_BYTES
        return start

    return pointer(count, element, like), generate


@intrinsic
def get_lane_count(typing_context: Any, pointer: Any) -> Any:
    """Return the lane count of the vectors that `pointer` points to, as a compile-time constant."""
    return types.int64(pointer), lambda context, builder, signature, args: _I64(pointer.vector.lane_count)


@intrinsic
def make_zero_vector(typing_context: Any, pointer: Any) -> Any:
    """Return a zero vector of the type that `pointer` points to."""
    return pointer.vector(pointer), lambda context, builder, signature, args: context.get_constant_null(pointer.vector)


@intrinsic
def broadcast(typing_context: Any, scalar: Any, pointer: Any) -> Any:
    """Return `scalar` in every lane of a vector of the type that `pointer` points to."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_vector_operands(context, builder, pointer.vector, [scalar], args[:1])[0]

    return pointer.vector(scalar, pointer), generate


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c. Fusing only these operations gives the same bits at every lane count."""
    vector: Any = _find_vector_type(a, b, c)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _emit_vector_operands(context, builder, vector, signature.args, args)
        function_type = ir.FunctionType(operands[0].type, [operands[0].type] * 3)
        name = f"llvm.fmuladd.v{vector.lane_count}f{vector.element.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)

    return vector(a, b, c), generate


@intrinsic
def select(typing_context: Any, bits: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `chosen` in the lanes whose bit is set, and `otherwise` in the rest."""
    vector: Any = _find_vector_type(chosen, otherwise)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = _emit_lane_flags(builder, args[0], vector.lane_count)
        return builder.select(flags, *_emit_vector_operands(context, builder, vector, signature.args[1:], args[1:]))

    return vector(types.uint64, chosen, otherwise), generate


@intrinsic
def select_from_bit(typing_context: Any, bits: Any, first_bit: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `select` of the bits from `first_bit` on."""
    vector: Any = _find_vector_type(chosen, otherwise)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane_count = vector.lane_count
        if get_register_bytes() == 64 or vector.element.bitwidth < 64:
            flags = _emit_lane_flags(builder, builder.lshr(args[0], args[1]), lane_count)
        else:  # Without mask registers, a blend reads each lane's sign.
            shifts = builder.sub(
                _emit_constant(range(63, 63 - lane_count, -1), _I64), _emit_broadcast(builder, args[1], lane_count)
            )
            signs = builder.shl(_emit_broadcast(builder, args[0], lane_count), shifts)
            flags = builder.icmp_signed("<", signs, _emit_constant([0] * lane_count, _I64))
        return builder.select(flags, *_emit_vector_operands(context, builder, vector, signature.args[2:], args[2:]))

    return vector(types.uint64, types.int64, chosen, otherwise), generate


@intrinsic
def compare_less_equal(typing_context: Any, values: Any, bound: Any) -> Any:
    """Return the mask of the lanes of an integer vector where `values <= bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_lane_mask(
            builder, builder.icmp_signed("<=", *_emit_vector_operands(context, builder, values, signature.args, args))
        )

    return types.uint64(values, bound), generate


@intrinsic
def compare_nonzero(typing_context: Any, values: Any) -> Any:
    """Return the mask of the lanes of an integer vector that are not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_lane_mask(builder, builder.icmp_unsigned("!=", args[0], context.get_constant_null(values)))

    return types.uint64(values), generate


@intrinsic
def sum_lanes(typing_context: Any, values: Any) -> Any:
    """Return the sum of a float vector, adding its halves repeatedly."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        while half := total.type.count // 2:
            halves = (
                builder.shuffle_vector(total, total, _emit_constant(range(start, start + half))) for start in (0, half)
            )
            total = builder.fadd(*halves)
        return builder.extract_element(total, _I32(0))

    return values.element(values), generate


@intrinsic
def match_word_bits(typing_context: Any, codes: Any, word: Any, first_code: Any) -> Any:
    """Return the mask of the lanes whose code is a set bit of the uint32 `word`, whose bit 0 is `first_code`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane_count = codes.lane_count
        word, first = (_emit_broadcast(builder, builder.trunc(arg, _I32), lane_count) for arg in args[1:])
        bit = builder.sub(builder.sext(args[0], first.type), first)
        found = builder.trunc(
            builder.lshr(word, builder.and_(bit, _emit_constant([31] * lane_count))), ir.VectorType(_I1, lane_count)
        )
        return _emit_lane_mask(
            builder, builder.and_(found, builder.icmp_unsigned("<", bit, _emit_constant([32] * lane_count)))
        )

    return types.uint64(codes, types.uint32, types.int64), generate


@intrinsic
def gather_eight_entries(typing_context: Any, table: Any, indices: Any) -> Any:
    """Return the runs of 8 scalars that start at the uint16 `indices[0:8]`, joined into one vector of 64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = []
        # Loads are the bottleneck, so four indices share one.
        for first in (0, 4):
            word = builder.load(builder.bitcast(builder.gep(args[1], [_I64(first)]), _I64.as_pointer()), align=2)
            for shift in range(0, 64, 16):
                index = builder.and_(builder.lshr(word, _I64(shift)), _I64(0xFFFF))
                parts.append(builder.load(_emit_vector_address(builder, builder.gep(args[0], [index]), 8), align=1))
        while len(parts) > 1:
            joined = _emit_constant(range(2 * parts[0].type.count))
            parts = [builder.shuffle_vector(a, b, joined) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    return Vector(table.dtype, 64)(table, indices), generate


@intrinsic
def add_transposed(typing_context: Any, square: Any, target: Any, target_indices: Any, stride: Any) -> Any:
    """Add column j of an 8 x 8 `square` to the 8 scalars at `target + target_indices[j] * stride`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.shuffle_vector(args[0], args[0], _emit_constant(range(8 * i, 8 * i + 8))) for i in range(8)]
        for distance in (1, 2, 4):
            low = _emit_constant(8 + j - distance if j & distance else j for j in range(8))
            high = _emit_constant(8 + j if j & distance else j + distance for j in range(8))
            rows = [
                builder.shuffle_vector(rows[i & ~distance], rows[i | distance], high if i & distance else low)
                for i in range(8)
            ]
        for j, column in enumerate(rows):
            target_index = builder.zext(builder.load(builder.gep(args[2], [_I64(j)])), _I64)
            address = _emit_vector_address(builder, builder.gep(args[1], [builder.mul(target_index, args[3])]), 8)
            builder.store(builder.fadd(builder.load(address, align=1), column), address, align=1)

    return types.none(square, target, target_indices, types.int64), generate


@intrinsic
def count_bits(typing_context: Any, word: Any) -> Any:
    """Return the number of set bits of a 64-bit word."""
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def find_lowest_bit(typing_context: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a word that is not zero."""
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)
