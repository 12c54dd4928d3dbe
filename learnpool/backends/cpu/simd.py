"""Vectors of float32 for Numba kernels, with ``+``, ``-`` and ``*``.

LLVM does not keep accumulators in registers across a strided loop by itself. These few portable
operations let a kernel do so, and LLVM lowers them to the processor's own width. Arrays are
one-dimensional and contiguous, widths are constants, and offsets are not checked.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from learnpool.backends.cpu.jit import inlined

FEATURES = frozenset(
    (config.CPU_FEATURES if config.CPU_FEATURES is not None else get_host_cpu_features()).split(",")
)
"""What the processor that Numba compiles for can do, as in ``"+avx2"``."""
LANES = 16 if "+avx512f" in FEATURES else 8

_INT = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"learnpool.Vector{width}")


def _floats(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, _floats(vector.width))


def _address(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    """Point at ``args[0][args[1]]``."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), to.as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Read ``array[offset:][:width]``, of bytes or of float32."""
    n = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), n)
        values = builder.load(_address(context, builder, signature, args, stored), align=1)
        if array.dtype == types.uint8:
            return builder.sitofp(builder.zext(values, ir.VectorType(_INT, n)), _floats(n))
        return values

    supported = array.dtype in (types.uint8, types.float32)
    return (_Vector(n)(array, types.intp, width), emit) if supported else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector to ``array[offset:]``, of float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[2]
        builder.store(values, _address(context, builder, signature, args, values.type), align=1)
        return context.get_dummy_value()

    supported = array.dtype == types.float32
    return (types.void(array, types.intp, vector), emit) if supported else None


def emit_prefetch(builder: Any, address: Any, level: int) -> None:
    """Write the instruction that starts moving a byte's line into the cache of that ``level``."""
    prototype = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    read, locality, data = _INT(0), _INT(4 - level), _INT(1)
    builder.call(function, [address, read, locality, data])


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start moving ``array[offset]`` into the second-level cache. Any offset is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_prefetch(builder, _address(context, builder, signature, args, ir.IntType(8)), level=2)
        return context.get_dummy_value()

    return types.void(array, types.intp), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        prototype = ir.FunctionType(ir.FloatType(), [ir.FloatType(), args[0].type])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        function = cgutils.get_or_insert_function(builder.module, prototype, name)
        return builder.call(function, [ir.FloatType()(0), args[0]], fastmath=["reassoc"])

    return types.float32(vector), emit


@inlined
def aligned(padded: Any) -> Any:
    """Skip to the first cache line of an array with 64 spare bytes, so no vector straddles two."""
    return padded[-np.int64(padded.ctypes.data) % 64 // padded.itemsize :]


def _widen(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    """Repeat a number, or a narrower vector, to ``width``."""
    if not isinstance(kind, _Vector):
        number = context.cast(builder, value, kind, types.float32)
        value = builder.insert_element(ir.Constant(_floats(1), ir.Undefined), number, _INT(0))
    lanes = [lane % value.type.count for lane in range(width)]
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, width), lanes))


def _define(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        width = max(getattr(a, "width", 1), getattr(b, "width", 1))

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            pairs = zip(args, (a, b), strict=True)
            operands = [_widen(context, builder, value, kind, width) for value, kind in pairs]
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return _Vector(width)(a, b), emit

    @overload(function)
    def select(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, _Vector) or isinstance(b, _Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
