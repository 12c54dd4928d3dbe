"""Operations on the vectors of ``simd`` whose lanes hold the bits of int32, or four bytes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from learnpool.backends.cpu.simd import FEATURES, LANES

_FUSED = "+avx512vnni" in FEATURES or (LANES == 8 and "+avxvnni" in FEATURES)
QUICK = _FUSED or ("+avx512bw" if LANES == 16 else "+avx2") in FEATURES
"""Whether the processor has instructions for ``dot_bytes``. Without them floats are faster."""
LARGEST = 127 if _FUSED else 63
"""The largest signed byte. Without VNNI, two products must add up within 16 bits."""
STRIP = 64 if LANES == 16 else 16
"""The width of the vectors."""

_INT = ir.IntType(32)
# Adding this leaves a float's nearest integer in its last bits.
_ROUNDER = 1.5 * 2**23


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(_INT, vector.type.count))


def _all(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def _lanes(builder: Any, a: Any, b: Any, chosen: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(chosen)), list(chosen)))


@intrinsic
def at_least(_: Any, vector: Any, floor: Any) -> Any:
    """Raise a vector's lanes to a number. NaN stays."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        one = builder.insert_element(args[0], args[1], _INT(0))
        floors = _lanes(builder, one, one, [0] * vector.width)
        return builder.select(builder.fcmp_ordered(">", floors, args[0]), floors, args[0])

    return vector(vector, types.float32), emit


@intrinsic
def rounded(_: Any, vector: Any) -> Any:
    """Return the nearest whole numbers."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _call(builder, f"llvm.rint.v{vector.width}f32", args[0].type, args[0])

    return vector(vector), emit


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


def _dot(builder: Any, sums: Any, four: Any, signed: Any) -> Any:
    """Write ``dot_bytes`` for one register."""
    if _FUSED:
        return _call(
            builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", sums.type, sums, four, signed
        )
    if QUICK:
        names = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        first, second = names if LANES == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        factors = (
            builder.bitcast(v, ir.VectorType(ir.IntType(8), 4 * LANES)) for v in (four, signed)
        )
        pairs = _call(
            builder, f"llvm.x86.{first}", ir.VectorType(ir.IntType(16), 2 * LANES), *factors
        )
        return builder.add(
            sums, _call(builder, f"llvm.x86.{second}", sums.type, pairs, _all(pairs, 1))
        )
    for place in range(0, 32, 8):
        a, b = (builder.shl(v, _all(v, place)) for v in (four, signed))
        product = builder.mul(builder.lshr(a, _all(a, 24)), builder.ashr(b, _all(b, 24)))
        sums = builder.add(sums, product)
    return sums


@intrinsic
def dot_bytes(_: Any, sums: Any, array: Any, offset: Any, signed: Any) -> Any:
    """Add to each int32 lane the product of ``array[offset:][:4]`` with its signed bytes."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, args[1]).data, [args[2]])
        word = builder.load(builder.bitcast(address, ir.VectorType(_INT, 1).as_pointer()), align=1)
        four, parts = _lanes(builder, word, word, [0] * LANES), []
        whole = _bits(builder, args[0]), _bits(builder, args[3])
        for first in range(0, STRIP, LANES):
            old, factors = (_lanes(builder, v, v, range(first, first + LANES)) for v in whole)
            parts.append(_dot(builder, old, four, factors))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_lanes(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return builder.bitcast(parts[0], args[0].type)

    return sums(sums, array, types.intp, signed), emit
