"""Operations on the vectors of ``simd`` whose lanes hold the bits of int32, or four bytes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INT = ir.IntType(32)
# Adding this leaves a float's nearest integer in its last bits.
_ROUNDER = 1.5 * 2**23


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(_INT, vector.type.count))


def _all(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


@intrinsic
def where_positive(_: Any, condition: Any, vector: Any) -> Any:
    """Return the vector, with zeros where the condition is zero or less. NaN is neither."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        zeros = _all(args[0], 0.0)
        return builder.select(builder.fcmp_ordered("<=", args[0], zeros), zeros, args[1])

    return vector(condition, vector), emit


@intrinsic
def from_integers(_: Any, vector: Any) -> Any:
    """Return the values of int32 lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.sitofp(_bits(builder, args[0]), args[0].type)

    return vector(vector), emit


@intrinsic
def pack_bytes(_: Any, word: Any, vector: Any) -> Any:
    """Drop each lane's first byte, and append the vector's value as a rounded, signed one."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        old = _bits(builder, args[0])
        new = _bits(builder, builder.fadd(args[1], _all(args[1], _ROUNDER)))
        packed = builder.or_(builder.lshr(old, _all(old, 8)), builder.shl(new, _all(new, 24)))
        return builder.bitcast(packed, args[0].type)

    return word(word, vector), emit


@intrinsic
def dot_bytes(_: Any, sums: Any, array: Any, offset: Any, signed: Any) -> Any:
    """Add to each int32 lane the product of ``array[offset:][:4]`` with that lane's signed bytes.

    This one is not portable: it needs AVX-512 VNNI, and vectors of 64 lanes.
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def lanes(a: Any, b: Any, chosen: Any) -> Any:
            mask = ir.Constant(ir.VectorType(_INT, len(chosen)), list(chosen))
            return builder.shuffle_vector(a, b, mask)

        address = builder.gep(context.make_array(array)(context, builder, args[1]).data, [args[2]])
        word = builder.load(builder.bitcast(address, ir.VectorType(_INT, 1).as_pointer()), align=1)
        four = lanes(word, word, [0] * 16)
        prototype = ir.FunctionType(four.type, [four.type] * 3)
        name = "llvm.x86.avx512.vpdpbusd.512"
        function = cgutils.get_or_insert_function(builder.module, prototype, name)
        old, factors = _bits(builder, args[0]), _bits(builder, args[3])
        a, b, c, d = (
            builder.call(function, [lanes(old, old, part), four, lanes(factors, factors, part)])
            for part in (range(first, first + 16) for first in range(0, 64, 16))
        )
        joined = lanes(lanes(a, b, range(32)), lanes(c, d, range(32)), range(64))
        return builder.bitcast(joined, args[0].type)

    return sums(sums, array, types.intp, signed), emit
