"""The kernel that evaluates a formula, or its gradients, on every window.

It is laid out once here, through a ``Writer`` that each device supplies. A task of the kernel takes
a chunk of images and some channels, and no other task writes where it does.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from learnpool.backends.formulas.terms import LOWEST, Term, gradients, in_order

SIZES = ("n_images", "chunk_size", "n_positions", "n_windows", "n_channels")
"""The kernel's integer arguments. A writer adds ``chunk``, ``first_image`` and ``last_image``."""
LONGEST_SORT = 1024

_LONGEST_UNROLLED = 9
# Past this length, computing a costly term again is better than keeping it on the stack.
_LONGEST_KEPT = 256
_PERMUTATIONS = ("rank", "to_rank", "from_rank")


class Program(NamedTuple):
    """All that is compiled into a kernel."""

    formula: Term
    length: int
    """The members of a window."""
    rounded: bool
    axes: tuple[tuple[str, tuple[bool, ...]], ...]
    """For each input but ``x``: whether it differs by image, by member and by window."""
    wanted: tuple[str, ...] = ()
    """The inputs whose gradients are computed. Without any, the formula's value is."""
    disjoint: bool = False
    """Whether each position is in exactly one window."""

    @property
    def apart(self) -> bool:
        """Whether no two windows write to one place."""
        own = {name: axes[2] for name, axes in self.axes} | {"x": self.disjoint}
        return all(own[name] for name in self.wanted)

    @property
    def arrays(self) -> dict[str, str]:
        """The kernel's array arguments in order, each with its type."""
        floats = ["floor", "gain", "pooled", *(f"of_{name}" for name, _ in self.axes)]
        floats += [f"for_{name}" for name in self.wanted]
        codes = "uint8" if self.rounded else "float32"
        indices = {"rows": "int64", "members": "int64"}
        return {"codes": codes} | indices | dict.fromkeys(floats, "float32")


class Writer(ABC):
    """Writes code in which a value is a float for each of the channels that run together."""

    @abstractmethod
    def size(self, name: str) -> Any:
        """Return an integer argument."""

    @abstractmethod
    def offset(self, a: Any, b: Any, c: Any) -> Any:
        """Return the integer ``a * b + c``."""

    @abstractmethod
    def look_up(self, array: str, index: Any) -> Any:
        """Return an integer from an array."""

    @abstractmethod
    def loop(self, start: Any, stop: Any) -> AbstractContextManager[Any]:
        """Repeat what is written inside, and yield the index."""

    def windows(self, apart: bool) -> AbstractContextManager[Any]:
        """Repeat what is written inside for the task's windows: all, unless they are ``apart``."""
        return self.loop(0, self.size("n_windows"))

    @abstractmethod
    def channels(self) -> AbstractContextManager[None]:
        """Repeat what is written inside for all of the task's channels."""

    @abstractmethod
    def load(self, array: str, row: Any) -> Any:
        """Read from an array (rows, channels)."""

    @abstractmethod
    def store(self, array: str, row: Any, value: Any) -> None:
        """Write to an array (rows, channels)."""

    @abstractmethod
    def variables(self, count: int) -> Any:
        """Return room for some values."""

    @abstractmethod
    def get(self, variables: Any, index: Any) -> Any:
        """Read one of them."""

    @abstractmethod
    def set(self, variables: Any, index: Any, value: Any) -> None:
        """Write one of them."""

    @abstractmethod
    def number(self, number: Any) -> Any:
        """Return a Python number, or an index, as a value."""

    @abstractmethod
    def apply(self, operation: str, *values: Any) -> Any:
        """Apply ``+ - * /``, ``exp`` or ``log``. ``>`` and ``==`` compare two and pick from two."""


class _Window:
    """Writes the statements for one window of one image."""

    def __init__(self, writer: Writer, program: Program, image: Any, window: Any) -> None:
        self._to, self._program, self._image, self._window = writer, program, image, window
        self._row = writer.offset(image, writer.size("n_windows"), window)
        self._values: dict[Term, Any] = {}
        self._kept: dict[Term, Any] = {}

    def _members(self, stop: Any = None) -> Iterator[Any]:
        stop = self._program.length if stop is None else stop
        if self._program.length <= _LONGEST_UNROLLED:
            yield from range(stop)
        else:
            with self._to.loop(0, stop) as member:
                yield member

    def _cell(self, image: Any, member: Any) -> Any:
        to = self._to
        position = to.look_up("members", to.offset(self._window, self._program.length, member))
        return to.offset(image, to.size("n_positions"), position)

    def _place(self, name: str, member: Any, shared: Any) -> Any:
        by_image, by_member, by_window = dict(self._program.axes)[name]
        to, row = self._to, self._image if by_image else shared
        row = to.offset(row, self._program.length, member) if by_member else row
        return to.offset(row, to.size("n_windows"), self._window) if by_window else row

    def _input(self, name: str, member: Any) -> Any:
        to = self._to
        if name == "upstream":
            return to.load("pooled", self._row)
        if name != "x":
            return to.load(f"of_{name}", self._place(name, member, 0))
        code = to.load("codes", self._cell(to.look_up("rows", self._image), member))
        decode = ("*", code, code) if self._program.rounded else ("-", code, to.load("floor", 0))
        return to.apply("*", to.apply(*decode), to.load("gain", 0))

    def _value(self, term: Term, member: Any, known: dict[Term, Any]) -> Any:
        if term in self._values:
            return self._values[term]
        if term in self._kept:
            return self._to.get(self._kept[term], member)
        if term not in known:
            operands = [self._value(operand, member, known) for operand in term.operands]
            if term.operation == "constant":
                known[term] = self._to.number(term.label)
            elif term.operation == "index":
                known[term] = self._to.number(member)
            elif term.operation == "input":
                known[term] = self._input(term.label, member)
            elif term.operation == "held":
                known[term] = operands[0]
            else:
                known[term] = self._to.apply(term.operation, *operands)
        return known[term]

    def _keep(self, term: Term) -> Any:
        if term not in self._kept:
            kept = self._to.variables(self._program.length)
            for member in self._members():
                self._to.set(kept, member, self._value(term, member, {}))
            self._kept[term] = kept
        return self._kept[term]

    def _reduce(self, term: Term) -> Any:
        to, summing = self._to, term.operation == "sum"
        total = to.variables(1)
        to.set(total, 0, to.number(0.0 if summing else LOWEST))
        for member in self._members():
            pair = self._value(term.operands[0], member, {}), to.get(total, 0)
            to.set(total, 0, to.apply("+", *pair) if summing else to.apply(">", *pair, *pair))
        return to.get(total, 0)

    def _rank(self, values: Any) -> Any:
        """Compare all pairs, which needs no branch. Ties keep their order."""
        to, one = self._to, self._to.number(1.0)
        ranks, rank = to.variables(self._program.length), to.variables(1)
        for later in self._members():
            to.set(rank, 0, to.number(later))
            for earlier in self._members(later):
                pair = to.get(values, earlier), to.get(values, later)
                swapped = to.apply(">", *pair, one, to.number(0.0))
                to.set(ranks, earlier, to.apply("+", to.get(ranks, earlier), swapped))
                to.set(rank, 0, to.apply("-", to.get(rank, 0), swapped))
            to.set(ranks, later, to.get(rank, 0))
        return ranks

    def _permute(self, values: Any, ranks: Any, to_rank: bool) -> Any:
        to = self._to
        out, found = to.variables(self._program.length), to.variables(1)
        for target in self._members():
            to.set(found, 0, to.number(0.0))
            for source in self._members():
                member, place = (source, target) if to_rank else (target, source)
                pair = to.get(ranks, member), to.number(place)
                to.set(found, 0, to.apply("==", *pair, to.get(values, source), to.get(found, 0)))
            to.set(out, target, to.get(found, 0))
        return out

    def _prepare(self, results: list[Term]) -> None:
        """Compute what is the same for all members, and keep what is costly for each."""
        for term in in_order(results):
            costly = term.operation in ("exp", "log") or term.label == "x"
            if term.operation in ("sum", "max"):
                self._values[term] = self._reduce(term)
            elif term.operation == "rank":
                self._kept[term] = self._rank(self._keep(term.operands[0]))
            elif term.operation in _PERMUTATIONS:
                values, ranks = map(self._keep, term.operands)
                self._kept[term] = self._permute(values, ranks, term.operation == "to_rank")
            elif not term.varies:
                self._values[term] = self._value(term, 0, {})
            elif costly and self._program.length <= _LONGEST_KEPT:
                self._keep(term)

    def write_value(self) -> None:
        self._prepare([self._program.formula])
        self._to.store("pooled", self._row, self._values[self._program.formula])

    def write_gradients(self) -> None:
        to, program = self._to, self._program
        slopes = gradients(program.formula, Term("input", label="upstream"), program.wanted)
        inputs = [term for term in in_order([program.formula]) if term.operation == "input"]
        varying = {term.label for term in inputs if term.varies}
        self._prepare(list(slopes.values()))

        def add(name: str, member: Any, known: dict[Term, Any]) -> None:
            value = self._value(slopes[name], member, known)
            if name == "x":
                row = self._cell(self._image, member)
            else:
                row = self._place(name, member, to.size("chunk"))
            if name != "x" or not program.disjoint:
                value = to.apply("+", value, to.load(f"for_{name}", row))
            to.store(f"for_{name}", row, value)

        for name in sorted(slopes.keys() - varying):
            add(name, 0, {})
        for member in self._members():
            known: dict[Term, Any] = {}
            for name in sorted(slopes.keys() & varying):
                add(name, member, known)


def write_program(to: Writer, program: Program) -> None:
    """Write the body of the kernel."""
    with to.loop(to.size("first_image"), to.size("last_image")) as image:
        if "x" in program.wanted and not program.disjoint:
            with to.loop(0, to.size("n_positions")) as position, to.channels():
                cell = to.offset(image, to.size("n_positions"), position)
                to.store("for_x", cell, to.number(0.0))
        with to.windows(program.apart) as window, to.channels():
            statements = _Window(to, program, image, window)
            if program.wanted:
                statements.write_gradients()
            else:
                statements.write_value()
