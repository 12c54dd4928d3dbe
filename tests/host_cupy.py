"""A stand-in for CuPy, which runs the GPU back end and its kernels on the host.

Like CuPy's, its arrays refuse to mix with NumPy's. It also counts the calls that would wait for a
card, and checks each kernel argument against the C++ signature, which CuPy does not.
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
minimum ones sign sort sqrt stack where zeros zeros_like""".split()  # noqa: SIM905
METHODS = "argmax astype copy max mean min ravel reshape sum swapaxes take transpose".split()  # noqa: SIM905
ATTRIBUTES = "dtype flags nbytes ndim shape size".split()  # noqa: SIM905

events = Counter()


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with device arrays.")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value.host if isinstance(value, DeviceArray) else value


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
    parts = tuple(part.host if isinstance(part, DeviceArray) else part for part in parts)
    events["waits"] += any(getattr(part, "dtype", None) == np.bool_ for part in parts)
    return parts


class DeviceArray(NDArrayOperatorsMixin):
    device = types.SimpleNamespace(id=0)

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        if name in METHODS:
            return _lift(getattr(self.host, name))
        if name in ATTRIBUTES:
            return getattr(self.host, name)
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _lift(getattr(ufunc, method))(*inputs, **kwargs)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, 0

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return map(_wrap, self.host)

    def __getitem__(self, key):
        return _wrap(self.host[_index(key)])

    def __setitem__(self, key, value):
        self.host[_index(key)] = _unwrap(value)

    @property
    def T(self):
        return _wrap(self.host.T)

    def get(self):
        events["waits"] += 1
        events["downloaded bytes"] += self.host.nbytes
        return self.host.copy()

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())


def _asarray(array, dtype=None, order=None):
    if isinstance(array, DeviceArray):
        host = np.asarray(array.host, dtype, order)
        return array if host is array.host else DeviceArray(host)
    events["uploads"] += 1
    return DeviceArray(np.array(array, dtype, order=order or "K"))


class _Kernel:
    def __init__(self, library, name):
        self._launch = getattr(library, f"launch_{name}")
        describe = getattr(library, f"signature_{name}")
        describe.restype = ctypes.c_char_p
        self._signature = describe().decode().split()

    def __call__(self, grid, block, args):
        events["launches"] += 1
        assert 0 < grid[0] < 2**31
        cells = []
        for arg, expected in zip(args, self._signature, strict=True):
            if isinstance(arg, DeviceArray):
                assert expected in (f"{arg.dtype.name}*", "void*"), (expected, arg.dtype)
                cells.append(np.array(arg.host.ctypes.data, np.uint64))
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


def make_module(folder, memory=1 << 30):
    """Return a module to put in ``sys.modules["cupy"]``."""
    space = types.SimpleNamespace
    cupy = types.ModuleType("cupy")
    cupy.__spec__ = importlib.machinery.ModuleSpec("cupy", None)
    vars(cupy).update({name: _lift(getattr(np, name)) for name in FUNCTIONS})
    cupy.linalg = space(
        eigh=_lift(np.linalg.eigh), qr=_lift(np.linalg.qr), solve=_lift(np.linalg.solve)
    )
    cupy.ndarray, cupy.asarray = DeviceArray, _asarray
    cupy.from_dlpack = lambda tensor: tensor.__dlpack__()
    device = space(id=0, mem_info=(memory, memory), synchronize=lambda: events.update(["waits"]))
    runtime = space(getDevice=lambda: 0, getDeviceProperties=lambda _: {"name": b"Host stand-in"})
    cupy.cuda = space(Device=lambda: device, runtime=runtime)
    pool = space(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
    cupy.get_default_memory_pool = lambda: pool
    cupy.RawModule = lambda *, code, options: space(
        compile=lambda: None,
        get_function=lambda name: _Kernel(compile_for_host(code, folder), name),
    )
    return cupy
