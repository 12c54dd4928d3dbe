"""Writing a window program as CUDA. A thread takes one channel of a chunk of images.

Where windows are apart, it takes only one of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any

from learnpool.backends.formulas.window_program import SIZES, Program, Writer, write_program

_TYPES = {"uint8": "unsigned char", "int64": "Index", "float32": "float"}


class _CudaWriter(Writer):
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names = (f"v{number}" for number in count())

    def _define(self, kind: str, expression: str) -> str:
        name = next(self._names)
        self.lines.append(f"const {kind} {name} = {expression};")
        return name

    def size(self, name: str) -> str:
        return name

    def offset(self, a: Any, b: Any, c: Any) -> str:
        return self._define("Index", f"{a} * {b} + {c}")

    def look_up(self, array: str, index: Any) -> str:
        return self._define("Index", f"{array}[{index}]")

    @contextmanager
    def loop(self, start: Any, stop: Any) -> Iterator[str]:
        index = next(self._names)
        self.lines.append(f"for (Index {index} = {start}; {index} < {stop}; ++{index}) {{")
        yield index
        self.lines.append("}")

    def windows(self, apart: bool) -> Any:
        return nullcontext("own_window") if apart else super().windows(apart)

    def channels(self) -> Any:
        return nullcontext()

    def load(self, array: str, row: Any) -> str:
        return self._define("float", f"{array}[{row} * n_channels + channel]")

    def store(self, array: str, row: Any, value: Any) -> None:
        self.lines.append(f"{array}[{row} * n_channels + channel] = {value};")

    def variables(self, count: int) -> str:
        name = next(self._names)
        self.lines.append(f"[[maybe_unused]] float {name}[{count}];")
        return name

    def get(self, variables: Any, index: Any) -> str:
        return self._define("float", f"{variables}[{index}]")

    def set(self, variables: Any, index: Any, value: Any) -> None:
        self.lines.append(f"{variables}[{index}] = {value};")

    def number(self, number: Any) -> str:
        return f"((float){number})"

    def apply(self, operation: str, *values: Any) -> str:
        if operation in ("exp", "log"):
            return self._define("float", f"{operation}f({values[0]})")
        choice = f" ? {values[2]} : {values[3]}" if len(values) == 4 else ""
        return self._define("float", f"{values[0]} {operation} {values[1]}{choice}")


def program_source(program: Program) -> str:
    """Return the source of the kernel ``windows``, which takes the arrays and then ``SIZES``."""
    writer = _CudaWriter()
    write_program(writer, program)
    arrays = [f"{_TYPES[kind]}* __restrict__ {name}" for name, kind in program.arrays.items()]
    arguments = ", ".join(["Index n_threads", *arrays, *(f"Index {name}" for name in SIZES)])
    task = (
        "own_window = task % n_windows, chunk = task / n_windows"
        if program.apart
        else "chunk = task"
    )
    body = "\n".join(writer.lines)
    return f"""typedef long long Index;
extern "C" __global__ void windows({arguments}) {{
const Index thread = (Index)blockIdx.x * blockDim.x + threadIdx.x;
if (thread >= n_threads) return;
const Index channel = thread % n_channels, task = thread / n_channels;
const Index {task};
const Index first_image = chunk * chunk_size, end = first_image + chunk_size;
const Index last_image = end < n_images ? end : n_images;
{body}
}}
"""
