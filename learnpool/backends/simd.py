"""A register tile for Numba kernels: four regions by eight channels of float32.

LLVM does not keep accumulators in registers across a strided loop by itself. These few portable
vector operations let the pooling kernel do so; LLVM lowers them to the processor's own width.
Arrays are one-dimensional and contiguous, and offsets are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
REGIONS = 4
TILE = LANES * REGIONS

_INT = ir.IntType(32)
_LANES = ir.VectorType(ir.FloatType(), LANES)
_TILE = ir.VectorType(ir.FloatType(), TILE)


class _TileType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="learnpool.Tile")


_tile = _TileType()


@register_model(_TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile_type: Any) -> None:
        super().__init__(manager, tile_type, _TILE)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, to: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Read a tile from ``array[offset:]``."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], _TILE), align=4)

    return _tile(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, tile: Any) -> Any:
    """Write a tile to ``array[offset:]``."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], _TILE), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _tile), emit


@intrinsic
def decode(_: Any, codes: Any, offset: Any, floor: Any, channel: Any) -> Any:
    """Read eight codes, repeated for each region: bytes are squared, floats lose their floor."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def read(array_type: Any, array: Any, at: Any, vector: Any) -> Any:
            return builder.load(_address(context, builder, array_type, array, at, vector), align=1)

        if codes.dtype == types.uint8:
            levels = read(codes, args[0], args[1], ir.VectorType(ir.IntType(8), LANES))
            roots = builder.sitofp(builder.zext(levels, ir.VectorType(_INT, LANES)), _LANES)
            values = builder.fmul(roots, roots)
        else:
            values = builder.fsub(
                read(codes, args[0], args[1], _LANES), read(floor, args[2], args[3], _LANES)
            )
        repeat = ir.Constant(ir.VectorType(_INT, TILE), list(range(LANES)) * REGIONS)
        return builder.shuffle_vector(values, values, repeat)

    return _tile(codes, types.intp, floor, types.intp), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return _tile(_tile, _tile, _tile), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start moving ``array[offset]`` into the second-level cache. Any offset is safe."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], ir.IntType(8))
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        read, second_level, data = _INT(0), _INT(2), _INT(1)
        builder.call(function, [address, read, second_level, data])
        return context.get_dummy_value()

    return types.void(array, types.intp), emit


@intrinsic
def copy_scaled(
    _: Any, target: Any, to: Any, source: Any, offset: Any, gain: Any, channel: Any
) -> Any:
    """Do ``target[to:][:8] = source[offset:][:8] * gain[channel:][:8]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        destination, values, gains = (
            _address(context, builder, signature.args[i], args[i], args[i + 1], _LANES)
            for i in (0, 2, 4)
        )
        product = builder.fmul(builder.load(values, align=4), builder.load(gains, align=4))
        builder.store(product, destination, align=4)
        return context.get_dummy_value()

    return types.void(target, types.intp, source, types.intp, gain, types.intp), emit
