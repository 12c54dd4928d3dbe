"""The GPU back end: CuPy, and the kernels of ``kernels.cu``."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from learnpool._utils.arrays import first_line, import_cupy, on_current_device
from learnpool.backends.base import (
    LEAST_PIVOT,
    ROOT_OFFSET,
    VARIANCE_OFFSET,
    Array,
    Backend,
    Codes,
    Pair,
    Pairing,
    Result,
    Task,
    spans,
)
from learnpool.backends.cuda.writer import program_source
from learnpool.backends.formulas.window_program import Program
from learnpool.backends.threads import open_team
from learnpool.errors import GpuUnavailableError

COMPILE_OPTIONS = ("--std=c++17",)
_THREADS_PER_BLOCK = 128
_LANES = 32
_REGION_TILE = 4


def kernel_source() -> str:
    """Return the kernels' source, with the constants that it shares with Python."""
    constants = (
        f"#define LANES {_LANES}\n#define REGION_TILE {_REGION_TILE}\n"
        f"#define ROOT_OFFSET {ROOT_OFFSET}f\n#define VARIANCE_OFFSET {VARIANCE_OFFSET}f\n"
        f"#define LEAST_PIVOT {LEAST_PIVOT}f\n"
    )
    return constants + files(__package__).joinpath("kernels.cu").read_text("utf-8")


@cache
def _module() -> Any:
    return import_cupy().RawModule(code=kernel_source(), options=COMPILE_OPTIONS)


@cache
def _kernel(name: str | Program, device: int) -> Any:
    """CuPy loads a module once for each device, and a function belongs to the current one."""
    if isinstance(name, str):
        return _module().get_function(name)
    module = import_cupy().RawModule(code=program_source(name), options=COMPILE_OPTIONS)
    return module.get_function("windows")


@cache
def usable_gpu() -> str:
    """Return the current GPU's name, once the kernels compile and cuBLAS and cuSOLVER run."""
    cupy = import_cupy()
    # Before 14, a Python number's value can widen a float32 array, and kernels convert no types.
    if int(cupy.__version__.split(".")[0]) < 14:
        raise GpuUnavailableError(f"A GPU needs CuPy 14 or later, got {cupy.__version__}.")
    try:
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"]
        _module().compile()
        square = cupy.ones((2, 2), np.float32)
        cupy.linalg.eigh(cupy.matmul(square, square))
    except Exception as error:  # The runtime, the driver and NVRTC share no class of error.
        raise GpuUnavailableError(
            f"CuPy is installed but cannot use a GPU: {first_line(error)}"
        ) from error
    return str(name.decode())


class CudaBackend(Backend):
    """The current CUDA device. No operation waits for it, except ``synchronize``."""

    name = "cuda"

    def __init__(self) -> None:
        usable_gpu()
        self.xp = import_cupy()
        self._device = self.xp.cuda.Device()
        self.block_bytes = min(1 << 30, self._device.mem_info[1] // 32)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Make the card current. Afterwards, let other libraries have what CuPy would keep."""
        with self._device:
            try:
                yield
            finally:
                self.xp.get_default_memory_pool().free_all_blocks()

    def _launch(self, name: str | Program, n_threads: int, *args: Any) -> None:
        """CuPy passes bare pointers and bytes, so layout and widths are settled here."""
        converted = []
        for arg in (n_threads, *args):
            if isinstance(arg, int | np.integer):
                arg = np.int64(int(arg))
            elif isinstance(arg, float):
                arg = np.float32(arg)
            elif not arg.flags.c_contiguous:
                raise ValueError(f"The kernel {name} needs contiguous arrays.")
            converted.append(arg)
        n_blocks = -(-n_threads // _THREADS_PER_BLOCK)
        _kernel(name, self._device.id)((n_blocks,), (_THREADS_PER_BLOCK,), tuple(converted))

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        return on_current_device(array, dtype, "C")

    def holds(self, array: Array) -> bool:
        return isinstance(array, self.xp.ndarray) and array.device.id == self._device.id

    def device_memory(self) -> int:
        pool = self.xp.get_default_memory_pool()
        free = self._device.mem_info[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def synchronize(self) -> None:
        self._device.synchronize()

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        return [function(task) for task in tasks]

    def map_on_host(
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        with open_team(None) as team:
            return team.map(function, tasks)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.shape[:-2] == b.shape[:-2] == (1,):
            # CuPy copies transposed stacks, but hands a transposed matrix to cuBLAS as it is.
            return self.xp.matmul(a[0], b[0])[None]
        return self.xp.matmul(a, b)

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        if len(matrices) > 1:
            return super().eigh(matrices)
        # CuPy gives every stack to the Jacobi solver, which is meant for small matrices.
        values, vectors = super().eigh(matrices[0])
        return values[None], vectors[None]

    def normalised_patches(
        self, images: Array, size: Pair, stride: int, regulariser: float, centre: Array
    ) -> Array:
        n, height, width, bands = images.shape
        rows, cols = (height - size[0]) // stride + 1, (width - size[1]) // stride + 1
        out = self.empty(n, rows, cols, size[0] * size[1] * bands)
        means, gains = self.empty(2, n * rows * cols)
        geometry = (images, height, width, bands, *size, stride)
        centre = centre.reshape(out.shape[3])
        self._launch("patch_moments", means.size, *geometry, float(regulariser), means, gains)
        self._launch("normalised_patches", out.size, *geometry, means, gains, centre, out)
        return out

    def _prepool(
        self, name: str, inputs: tuple[Array, ...], first_row: int, n_rows: int, out: Array
    ) -> None:
        rows, n_cols = inputs[0].shape[1:3]
        self._launch(name, out.size, *inputs, first_row, rows, n_rows, n_cols, *out.shape[1:], out)

    def prepool(self, codes: Array, first_row: int, n_rows: int, out: Array) -> None:
        self._prepool("prepool", (codes,), first_row, n_rows, out)

    def prepool_triangle(
        self,
        products: Array,
        patches: Array,
        atom_norms: Array,
        first_row: int,
        n_rows: int,
        out: Array,
    ) -> None:
        n_atoms = products.shape[3]
        lanes = self.empty(products.size // n_atoms, _LANES)
        self._launch("lane_squares", lanes.size, patches, patches.shape[3], lanes)
        terms = (products, lanes.sum(axis=1), atom_norms)
        self._launch("lane_distances", lanes.size, *terms, n_atoms, lanes)
        self._prepool("prepool_triangle", (*terms, lanes.sum(axis=1)), first_row, n_rows, out)

    def prepool_rectified(
        self, codes: Array, threshold: float, power: int, first_row: int, n_rows: int, out: Array
    ) -> None:
        inputs = (codes, codes.shape[3], threshold, power)
        self._prepool("prepool_rectified", inputs, first_row, n_rows, out)

    def prepool_labels(self, labels: Array, first_row: int, n_rows: int, out: Array) -> None:
        self._prepool("prepool_labels", (labels,), first_row, n_rows, out)

    def lasso(
        self, products: Array, gram: Array, threshold: float, tolerance: float, max_sweeps: int
    ) -> Array:
        # A thread solves a patch, so patches go innermost.
        residuals = products.T.copy(order="C")
        codes = self.xp.zeros(residuals.shape, np.float32)
        self._launch(
            "lasso",
            len(products),
            residuals,
            gram,
            len(gram),
            threshold,
            tolerance,
            max_sweeps,
            codes,
        )
        return self.asarray(codes.T)

    def matching_pursuit(self, products: Array, gram: Array, n_nonzero: int) -> Array:
        out = self.xp.zeros(products.shape, np.float32)
        for block in spans(len(out), self.block_bytes // (4 * len(gram) * (n_nonzero + 1))):
            residuals = products[block].T.copy(order="C")
            n = residuals.shape[1]
            basis, steps = self.empty(n_nonzero, len(gram), n), self.empty(n_nonzero, n)
            work = (basis, steps, self.xp.empty(steps.shape, np.int32))
            self._launch(
                "matching_pursuit", n, residuals, gram, len(gram), n_nonzero, *work, out[block]
            )
        return out

    def sum_by_label(self, rows: Array, labels: Array, weights: Array, n_labels: int) -> Array:
        # A product with indicators repeats exactly, which atomic additions do not.
        out = self.xp.zeros((n_labels, rows.shape[1]), np.float32)
        every_label = self.xp.arange(n_labels)[:, None]
        for block in spans(len(rows), self.block_bytes // (4 * n_labels)):
            out += self.matmul((labels[block] == every_label) * weights[block], rows[block])
        return out

    def bin_maxima(self, maps: Array, row_bins: Array, col_bins: Array) -> Array:
        out = self.empty(len(maps), row_bins.shape[1], col_bins.shape[1])
        inputs = (maps, *maps.shape[1:], row_bins, col_bins)
        self._launch("bin_maxima", out.size, *inputs, *out.shape[1:], out)
        return out

    def round_codes(self, maps: Array, floor: Array, gain: Array) -> Array:
        out, n_channels = self.xp.empty(maps.shape, np.uint8), maps.shape[-1]
        floor, gain = floor.reshape(n_channels), gain.reshape(n_channels)
        self._launch("round_codes", out.size, maps, floor, gain, n_channels, out)
        return out

    def _contract(self, codes: Codes, factor: Array, keep_images: bool) -> Array:
        (_, n_regions, n_channels), n_positions = factor.shape, codes.data.shape[1]
        n_kept = len(codes.rows) if keep_images else n_positions
        out = self.empty(n_kept, n_regions, n_channels)
        n_threads = -(-n_regions // _REGION_TILE) * n_kept * n_channels
        arrays = (codes.data, codes.data.dtype == np.uint8, codes.rows, codes.floor, codes.gain)
        sizes = (len(codes.rows), n_positions, n_regions, n_channels)
        self._launch("contract", n_threads, *arrays, *sizes, keep_images, factor, out)
        return out

    def chunk_size(self, n_images: int, work: int, partial_bytes: int) -> int:
        return max(1, -(-n_images * partial_bytes // self.block_bytes))

    def run_program(self, program: Program, arrays: list[Array], sizes: tuple[int, ...]) -> None:
        n_images, chunk_size, *_, n_channels = sizes
        n_threads = -(-n_images // chunk_size) * n_channels
        self._launch(program, n_threads, *arrays, *sizes)

    def rearrange(
        self, codes: Codes, grid: tuple[int, ...], moves: Array, pairing: Pairing, blank: Array
    ) -> Array:
        out = self.xp.empty((len(codes.rows), *codes.data.shape[1:]), codes.data.dtype)
        source = (codes.data, codes.data.dtype == np.uint8, codes.rows, *grid, out.shape[2])
        self._launch("rearrange", out.size, *source, moves, *pairing, blank, out)
        return out

    def standardise(
        self, values: Array, root: int, mean: Array, scale: Array, measure: bool
    ) -> None:
        n, width = values.shape
        mean, scale = mean.reshape(width), scale.reshape(width)
        if measure:
            self._launch("feature_moments", width, values, n, root, mean, scale)
        self._launch("standardise", values.size, values, width, root, mean, scale)

    def standardise_gradient(
        self, features: Array, gradient: Array, root: int, mean: Array, scale: Array, measure: bool
    ) -> None:
        n, width = features.shape
        through = self.xp.zeros((2, width), np.float32)
        if measure:
            self._launch("moment_gradients", width, features, gradient, n, *through)
        args = (features, gradient, width, root, mean, scale, *through)
        self._launch("standardise_gradient", features.size, *args)

    def momentum_step(
        self,
        value: Array,
        velocity: Array,
        direction: Array,
        momentum: float,
        rates: Array,
        bounds: tuple[float, float],
    ) -> None:
        args = (value, velocity, direction, momentum, rates, *value.shape[1:], *bounds)
        self._launch("momentum_step", value.size, *args)
