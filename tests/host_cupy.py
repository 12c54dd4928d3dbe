"""A stand-in for CuPy, which runs the GPU back end and its kernels on the host.

Like CuPy's, its arrays refuse to mix with NumPy's, or to be computed on from another card. It also
counts the calls that would wait for a card, and checks each kernel argument against the C++
signature, which CuPy does not.
"""

import ctypes
import importlib.machinery
import re
import subprocess
import tempfile
import types
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

FUNCTIONS = """abs arange argmax clip concatenate diff einsum empty exp eye log matmul maximum
minimum ones sign sort sqrt stack subtract where zeros zeros_like""".split()  # noqa: SIM905
LINALG = "cholesky eigh inv qr slogdet solve".split()  # noqa: SIM905
METHODS = "argmax astype copy max mean min sum take".split()  # noqa: SIM905
VIEWS = "ravel reshape swapaxes transpose".split()  # noqa: SIM905
ATTRIBUTES = "dtype flags nbytes ndim shape size".split()  # noqa: SIM905

events = Counter()
_entered = [0]
largest_idle_block = Counter()
"""The bytes of the largest freed array that each card's pool still holds."""


class Device:
    mem_info = (1 << 30, 1 << 30)

    def __init__(self, device=None):
        self.id = _entered[-1] if device is None else device

    def __enter__(self):
        _entered.append(self.id)

    def __exit__(self, *_):
        _entered.pop()

    def synchronize(self):
        events["waits"] += 1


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
        return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return lifted


def _index(key):
    """CuPy uploads NumPy indices by itself."""
    parts = key if isinstance(key, tuple) else (key,)
    events["uploads"] += any(isinstance(part, np.ndarray) for part in parts)
    parts = tuple(_unwrap(part) if isinstance(part, DeviceArray) else part for part in parts)
    events["waits"] += any(getattr(part, "dtype", None) == np.bool_ for part in parts)
    return parts


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, host, device=None):
        self.host, self.device = host, device or Device()

    def __del__(self):
        card, n_bytes = self.device.id, self.nbytes * self.flags.owndata
        largest_idle_block[card] = max(largest_idle_block[card], n_bytes)

    def _derived(self, host):
        """A view can be taken from any card. A copy cannot."""
        if not np.may_share_memory(host, self.host):
            _unwrap(self)
        return DeviceArray(np.asarray(host), self.device)

    def __getattr__(self, name):
        if name in VIEWS:
            return lambda *args: self._derived(getattr(self.host, name)(*args))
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
        return self._derived(self.host[_index(key)])

    def __setitem__(self, key, value):
        _unwrap(self)[_index(key)] = _unwrap(value)

    @property
    def T(self):
        return self._derived(self.host.T)

    def get(self):
        events["waits"] += 1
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
        host = np.asarray(array.host, dtype, order)
        return array if host is array.host else DeviceArray(host)
    events["uploads"] += 1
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
        events["launches"] += 1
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
        pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        self._launch(ctypes.c_uint(grid[0]), ctypes.c_uint(block[0]), pointers)


@cache
def compile_for_host(source, parent):
    folder = Path(tempfile.mkdtemp(dir=parent))
    names = re.findall(r'^(?:KERNEL|extern "C" __global__ void) (\w+)', source, re.MULTILINE)
    prelude = Path(__file__).with_name("host_cuda.hpp").read_text()
    (folder / "kernels.cpp").write_text(prelude + source + "".join(f"EXPORT({n})\n" for n in names))
    command = "c++ -std=c++17 -O1 -shared -fPIC kernels.cpp -o kernels.so"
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
    cupy.cuda = space(Device=Device, runtime=runtime)
    pool = space(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
    pool.free_all_blocks = lambda: largest_idle_block.pop(Device().id, None)
    cupy.get_default_memory_pool = lambda: pool
    cupy.RawModule = lambda *, code, options: space(
        compile=lambda: None,
        get_function=lambda name: _Kernel(compile_for_host(code, folder), name),
    )
    return cupy
