"""Compiling a window program for the CPU, with a vector of channels in each value."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import generated
from learnpool.backends.cpu.simd import emit_prefetch
from learnpool.backends.formulas.window_program import SIZES, Program, Writer, write_program

_TASK = ("chunk", "first_image", "last_image", "first_channel", "last_channel")
_INDEX, _INT, _FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
_ELEMENTS = {"uint8": ir.IntType(8), "int64": _INDEX, "float32": _FLOAT}
_INSTRUCTIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
# Adding this leaves a float's nearest integer in its last bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
_STREAMED, _AHEAD = ("codes", "pooled", "for_x"), 4096
_UNDERFLOW = -87.0
_BITS_OF_ROOT_HALF = 0x3F3504F3


def _index(value: Any) -> Any:
    return _INDEX(value) if isinstance(value, int) else value


class _LlvmWriter(Writer):
    def __init__(
        self, builder: Any, program: Program, arguments: dict[str, Any], lanes: int, narrow: bool
    ) -> None:
        self._narrow = narrow
        self._builder, self._arguments, self._lanes = builder, arguments, lanes
        self._floats, self._ints = ir.VectorType(_FLOAT, lanes), ir.VectorType(_INT, lanes)
        self._elements = {name: _ELEMENTS[kind] for name, kind in program.arrays.items()}

    def _int(self, value: int) -> Any:
        return ir.Constant(self._ints, [value] * self._lanes)

    def size(self, name: str) -> Any:
        return self._arguments[name]

    def offset(self, a: Any, b: Any, c: Any) -> Any:
        return self._builder.add(self._builder.mul(_index(a), _index(b)), _index(c))

    def _element(self, array: str, index: Any) -> Any:
        start = self._builder.inttoptr(self._arguments[array], self._elements[array].as_pointer())
        return self._builder.gep(start, [index])

    def look_up(self, array: str, index: Any) -> Any:
        value = self._builder.load(self._element(array, index))
        # LLVM would otherwise read it again after every store.
        value.set_metadata("invariant.load", self._builder.module.add_metadata([]))
        return value

    def branches(self, risk: Any) -> Iterator[bool]:
        builder = self._builder
        risky = builder.fcmp_unordered(">", risk, self.number(0.0))
        bits = builder.bitcast(risky, ir.IntType(self._lanes))
        with builder.if_else(builder.icmp_unsigned("!=", bits, bits.type(0))) as blocks:
            for careful, block in zip((True, False), blocks, strict=True):
                with block:
                    yield careful

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self._builder, *map(_index, (start, stop, step))) as (i, _):
            yield i

    @contextmanager
    def channels(self) -> Iterator[None]:
        builder, last = self._builder, self.size("last_channel")
        with self.loop(self.size("first_channel"), last, self._lanes) as first:
            left = builder.sub(last, first)
            self._whole = builder.icmp_signed(">=", left, _INDEX(self._lanes))
            lanes = ir.Constant(self._ints, list(range(self._lanes)))
            if self._narrow:
                self._channel, before = first, "<"
            else:  # The last vector steps back, so that only its stores need a mask.
                back = builder.sub(last, _INDEX(self._lanes))
                self._channel, before = builder.select(self._whole, first, back), ">="
                left = builder.sub(first, self._channel)
            self._mask = builder.icmp_signed(before, lanes, self._repeat(builder.trunc(left, _INT)))
            yield

    def _repeat(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, self._lanes), ir.Undefined)
        first = self._builder.insert_element(empty, scalar, _INT(0))
        return self._builder.shuffle_vector(first, empty, self._int(0))

    def _vector(self, array: str, row: Any) -> Any:
        element = self._element(array, self.offset(row, self.size("n_channels"), self._channel))
        vector = ir.VectorType(self._elements[array], self._lanes)
        if array in _STREAMED:
            self._prefetch(element, self._lanes * (4 if vector.element == _FLOAT else 1))
        return self._builder.bitcast(element, vector.as_pointer())

    def _prefetch(self, start: Any, n_bytes: int) -> None:
        """A long formula keeps the processor from looking as far ahead by itself."""
        start = self._builder.bitcast(start, cgutils.voidptr_t)
        for distance in range(_AHEAD, _AHEAD + n_bytes, 64):
            emit_prefetch(self._builder, self._builder.gep(start, [_INDEX(distance)]), level=1)

    def _call(self, name: str, result: Any, *args: Any) -> Any:
        prototype = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self._builder.module, prototype, name)
        return self._builder.call(function, args)

    def load(self, array: str, row: Any) -> Any:
        builder, address = self._builder, self._vector(array, row)
        floats = self._elements[array] == _FLOAT
        vector = ir.VectorType(self._elements[array], self._lanes)
        name = f"llvm.masked.load.v{self._lanes}{'f32' if floats else 'i8'}.p0"
        if self._narrow:
            loaded = self._call(name, vector, address, _INT(1), self._mask, vector(None))
        else:
            loaded = builder.load(address, align=1)
        return loaded if floats else builder.sitofp(builder.zext(loaded, self._ints), self._floats)

    def store(self, array: str, row: Any, value: Any) -> None:
        address, name = self._vector(array, row), f"llvm.masked.store.v{self._lanes}f32.p0"
        # Masked stores are slow on AMD processors.
        with self._builder.if_else(self._whole, likely=True) as (whole, part):
            with whole:
                self._builder.store(value, address, align=1)
            with part:
                self._call(name, ir.VoidType(), value, address, _INT(1), self._mask)

    def variables(self, count: int) -> Any:
        with self._builder.goto_entry_block():
            return self._builder.alloca(ir.ArrayType(self._floats, count))

    def get(self, variables: Any, index: Any) -> Any:
        return self._builder.load(self._builder.gep(variables, [_INDEX(0), _index(index)]))

    def set(self, variables: Any, index: Any, value: Any) -> None:
        self._builder.store(value, self._builder.gep(variables, [_INDEX(0), _index(index)]))

    def number(self, number: Any) -> Any:
        if isinstance(number, int | float):
            return ir.Constant(self._floats, [float(number)] * self._lanes)
        return self._repeat(self._builder.sitofp(number, _FLOAT))

    def apply(self, operation: str, *values: Any) -> Any:
        values = tuple(self.number(v) if isinstance(v, int | float) else v for v in values)
        if operation in _INSTRUCTIONS:
            return getattr(self._builder, _INSTRUCTIONS[operation])(
                *values, flags=["contract", "nsz"]
            )
        if operation in (">", "=="):
            holds = self._builder.fcmp_ordered(operation, *values[:2])
            return self._builder.select(holds, *values[2:])
        return self._exp(*values) if operation == "exp" else self._log(*values)

    def _polynomial(self, x: Any, coefficients: list[float]) -> Any:
        total: Any = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            total = self.apply("+", self.apply("*", total, x), coefficient)
        return total

    def _exp(self, x: Any) -> Any:
        """LLVM's own would call the C library lane by lane. ``e^x = 2^n e^r``, with a small r."""
        builder = self._builder
        rounded = self._polynomial(x, [_ROUNDER + _EXPONENT_BIAS, 1 / math.log(2)])
        n = self.apply("-", rounded, _ROUNDER + _EXPONENT_BIAS)
        rest = self.apply("-", x, self.apply("*", n, math.log(2)))
        series = self._polynomial(rest, [1 / math.factorial(k) for k in range(7)])
        power = builder.shl(builder.bitcast(rounded, self._ints), self._int(_MANTISSA_BITS))
        result = self.apply("*", series, builder.bitcast(power, self._floats))
        return self.apply(">", _UNDERFLOW, x, 0.0, result)

    def _log(self, x: Any) -> Any:
        """``log(2^n m) = n log 2 + 2 artanh((m - 1) / (m + 1))``, with m near 1."""
        builder, bits = self._builder, self._builder.bitcast(x, self._ints)
        n = builder.ashr(
            builder.sub(bits, self._int(_BITS_OF_ROOT_HALF)), self._int(_MANTISSA_BITS)
        )
        m = builder.bitcast(
            builder.sub(bits, builder.shl(n, self._int(_MANTISSA_BITS))), self._floats
        )
        ratio = self.apply("/", self.apply("-", m, 1.0), self.apply("+", m, 1.0))
        series = self._polynomial(self.apply("*", ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7])
        whole = self.apply("*", builder.sitofp(n, self._floats), math.log(2))
        return self.apply("+", whole, self.apply("*", ratio, series))


@cache
def compile_program(program: Program, lanes: int, narrow: bool) -> Callable[..., None]:
    """Return a kernel. It takes the arrays' addresses and ``SIZES`` as int64, and then its task.

    ``narrow`` says that there are fewer channels than ``lanes``.
    """
    names = (*program.arrays, *SIZES)

    @intrinsic
    def body(_: Any, shared: Any, task: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            data = context.make_array(shared)(context, builder, args[0]).data
            values = [builder.load(builder.gep(data, [_INDEX(i)])) for i in range(len(names))]
            values += cgutils.unpack_tuple(builder, args[1])
            arguments = dict(zip((*names, *_TASK), values, strict=True))
            write_program(_LlvmWriter(builder, program, arguments, lanes, narrow), program)
            return context.get_dummy_value()

        return types.void(shared, task), emit

    def run(shared: Array, task: tuple[int, ...]) -> None:
        body(shared, task)

    return generated(run)
