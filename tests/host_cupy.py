"""A stand-in for CuPy, which runs the GPU back end and its kernels on the host.

Like CuPy's, its arrays refuse to mix with NumPy's, or to be computed on from another card. It also
counts the calls that would wait for a card, and checks each kernel argument against the C++
signature, which CuPy does not. A captured graph repeats its operations on the same memory, without
the Python that queued them.
"""

import ctypes
import importlib.machinery
import re
import subprocess
import tempfile
import threading
import types
from collections import Counter
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

FUNCTIONS = """abs arange argmax clip concatenate diff einsum empty exp eye log matmul maximum
minimum ones sign sort sqrt stack subtract where zeros zeros_like""".split()  # noqa: SIM905
LINALG = "cholesky eigh inv qr slogdet solve".split()  # noqa: SIM905
METHODS = "argmax argsort astype copy max mean min sum take".split()  # noqa: SIM905
VIEWS = "diagonal ravel reshape swapaxes transpose".split()  # noqa: SIM905
ATTRIBUTES = "dtype flags nbytes ndim shape size strides".split()  # noqa: SIM905

events = Counter()
_entered = [0]
largest_idle_block = Counter()
"""The bytes of the largest freed array that each card's pool still holds."""


class _Thread(threading.local):
    graph = None


_thread = _Thread()


def queue(operation):
    """Run an operation of the card, and record it if a graph is being captured."""
    events["launches"] += 1
    if _thread.graph is not None:
        _thread.graph.operations.append(operation)
    return operation()


def _count(event, n=1):
    assert not n or _thread.graph is None, f"A capture allows no {event}."
    events[event] += n


def _computed(function):
    """Queue a function whose result is a new array. A replay writes to that array."""
    results = []

    def operation():
        result = function()
        if results:
            results[0][...] = result
        else:
            results.append(result if isinstance(result, tuple) else np.asarray(result))

    queue(operation)
    return results[0]


class _Graph:
    def __init__(self):
        self.operations, self.arrays, self._has_run = [], [], True

    def launch(self):
        events["graph launches"] += 1
        # The operations ran while they were recorded, which stands for the first launch.
        for operation in () if self._has_run else self.operations:
            queue(operation)
        self._has_run = False


class Stream(nullcontext):
    ptr = 0

    def __init__(self, non_blocking=False):
        super().__init__(self)

    def begin_capture(self):
        _thread.graph = _Graph()

    def end_capture(self):
        graph, _thread.graph = _thread.graph, None
        events["captured launches"] += len(graph.operations)
        events["graphs"] += 1
        return graph

    def record(self):
        return object()

    def wait_event(self, event):
        pass

    def synchronize(self):
        _count("waits")


class _Memory:
    def __init__(self, host):
        self.ptr = host.ctypes.data

    def copy_from_device_async(self, source, n_bytes):
        ctypes.memmove(self.ptr, source.ptr, n_bytes)


class Device:
    mem_info = (1 << 30, 1 << 30)
    attributes = {"MultiProcessorCount": 2}  # noqa: RUF012

    def __init__(self, device=None):
        self.id = _entered[-1] if device is None else device

    def __enter__(self):
        _entered.append(self.id)

    def __exit__(self, *_):
        _entered.pop()

    def synchronize(self):
        _count("waits")


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with device arrays.")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    if not isinstance(value, DeviceArray):
        return value
    if value.device.id != Device().id:
        raise ValueError(f"An array on card {value.device.id} was used from card {Device().id}.")
    return value.host


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return DeviceArray(np.asarray(value))


def _lift(function):
    def lifted(*args, **kwargs):
        call = partial(function, *_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()})
        if function is np.empty or (kwargs.get("copy") is False and call() is function.__self__):
            return _wrap(call())
        return _wrap(_computed(call))

    return lifted


def _index(key):
    """CuPy uploads NumPy indices by itself."""
    parts = key if isinstance(key, tuple) else (key,)
    _count("uploads", any(isinstance(part, np.ndarray) for part in parts))
    parts = tuple(_unwrap(part) if isinstance(part, DeviceArray) else part for part in parts)
    _count("waits", any(getattr(part, "dtype", None) == np.bool_ for part in parts))
    return parts


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, host, device=None):
        self.host, self.device = host, device or Device()
        if _thread.graph is not None:
            _thread.graph.arrays.append(host)

    def __del__(self):
        card, n_bytes = self.device.id, self.nbytes * self.flags.owndata
        largest_idle_block[card] = max(largest_idle_block[card], n_bytes)

    def _derived(self, function):
        """A view can be taken from any card. A copy cannot."""
        if not np.may_share_memory(host := function(), self.host):
            _unwrap(self)
            host = _computed(function)
        return DeviceArray(np.asarray(host), self.device)

    def __getattr__(self, name):
        if name in VIEWS:
            return lambda *args: self._derived(partial(getattr(self.host, name), *args))
        if name in METHODS:
            return _lift(getattr(_unwrap(self), name))
        if name in ATTRIBUTES:
            return getattr(self.host, name)
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _lift(getattr(ufunc, method))(*inputs, **kwargs)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return map(_wrap, _unwrap(self))

    def __getitem__(self, key):
        return self._derived(partial(self.host.__getitem__, _index(key)))

    def __setitem__(self, key, value):
        queue(partial(_unwrap(self).__setitem__, _index(key), _unwrap(value)))

    @property
    def T(self):
        return self._derived(self.host.transpose)

    @property
    def data(self):
        return _Memory(self.host)

    def get(self):
        _count("waits")
        events["downloaded bytes"] += self.host.nbytes
        return self.host.copy()

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())


def _asarray(array, dtype=None, order=None):
    if isinstance(array, DeviceArray) and array.device.id != Device().id:
        if not array.flags.forc:
            raise NotImplementedError("Only contiguous arrays can be copied between cards.")
        return DeviceArray(np.array(array.host, dtype, order=order or "K"))
    if isinstance(array, DeviceArray):
        convert = partial(np.asarray, array.host, dtype, order)
        return array if convert() is array.host else DeviceArray(_computed(convert))
    _count("uploads")
    return DeviceArray(np.array(array, dtype, order=order or "K"))


def _from_dlpack(tensor):
    if tensor.__dlpack_device__()[0] != 2:
        raise TypeError("DLPack does not bring host arrays to a card.")
    return tensor.__dlpack__()


class _Kernel:
    def __init__(self, library, name):
        self._device = Device()
        self._launch = getattr(library, f"launch_{name}")
        describe = getattr(library, f"signature_{name}")
        describe.restype = ctypes.c_char_p
        self._signature = describe().decode().split()

    def __call__(self, grid, block, args):
        events["kernels"] += 1
        assert self._device.id == Device().id, "A function belongs to the card that loaded it."
        assert 0 < grid[0] < 2**31
        cells = []
        for arg, expected in zip(args, self._signature, strict=True):
            if isinstance(arg, DeviceArray):
                assert expected in (f"{arg.dtype.name}*", "void*"), (expected, arg.dtype)
                cells.append(np.array(_unwrap(arg).ctypes.data, np.uint64))
            else:
                assert isinstance(arg, np.generic), "Kernels take device arrays and NumPy scalars."
                assert expected == arg.dtype.name
                cells.append(np.array(arg))

        def run():
            pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
            self._launch(ctypes.c_uint(grid[0]), ctypes.c_uint(block[0]), pointers)

        queue(run)


@cache
def compile_for_host(source, parent):
    folder = Path(tempfile.mkdtemp(dir=parent))
    names = re.findall(
        r'^(?:KERNEL|extern "C" __global__ void) (?:__l\S+ \S+ )?(\w+)', source, re.M
    )
    prelude = Path(__file__).with_name("host_cuda.hpp").read_text()
    (folder / "kernels.cpp").write_text(prelude + source + "".join(f"EXPORT({n})\n" for n in names))
    command = "c++ -std=c++17 -O1 -U_FORTIFY_SOURCE -shared -fPIC kernels.cpp -o kernels.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "kernels.so"))


def make_module(folder):
    """Return a module to put in ``sys.modules["cupy"]``."""
    space = types.SimpleNamespace
    cupy = types.ModuleType("cupy")
    cupy.__version__ = "14.0.0"
    cupy.__spec__ = importlib.machinery.ModuleSpec("cupy", None)
    vars(cupy).update({name: _lift(getattr(np, name)) for name in FUNCTIONS})
    cupy.linalg = space(**{name: _lift(getattr(np.linalg, name)) for name in LINALG})
    cupy.ndarray, cupy.asarray, cupy.from_dlpack = DeviceArray, _asarray, _from_dlpack
    runtime = space(
        getDevice=lambda: Device().id, getDeviceProperties=lambda _: {"name": b"Host stand-in"}
    )
    cupy.cuda = space(Device=Device, runtime=runtime, Stream=Stream, get_current_stream=Stream)
    cupy.cuda.MemoryPool = lambda allocator: space(malloc=allocator)
    cupy.cuda.using_allocator, cupy.cuda.alloc = nullcontext, lambda _: space(ptr=0)
    pool = space(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
    pool.free_all_blocks = lambda: largest_idle_block.pop(Device().id, None)
    cupy.get_default_memory_pool = lambda: pool
    cupy.RawModule = lambda *, code, options: space(
        compile=lambda: None,
        get_function=lambda name: _Kernel(compile_for_host(code, folder), name),
    )
    return cupy
