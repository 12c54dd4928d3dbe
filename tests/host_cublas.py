"""The functions of cuBLAS that the back end calls, with the checks that its manual lists."""

import ctypes

import numpy as np
from host_cupy import queue
from numpy.lib.stride_tricks import as_strided

TYPES = {0: ctypes.c_float, 1: ctypes.c_double}
INVALID_VALUE = 7


def succeed(*_):
    return 0


cublasCreate_v2 = cublasDestroy_v2 = cublasSetStream_v2 = cublasSetWorkspace_v2 = succeed


def stack(address, kind, leading, between, shape, transposed=False):
    """Return the matrices at an address, whose columns are contiguous."""
    first = np.ctypeslib.as_array((TYPES[kind] * 1).from_address(address))
    steps = (between, leading, 1) if transposed else (between, 1, leading)
    return as_strided(first, shape, [step * first.itemsize for step in steps])


def cublasGemmStridedBatchedEx(_, flip_a, flip_b, m, n, k, alpha, *rest):
    a, b, beta, c, count = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13]
    if a[2] < (k if flip_a else m) or b[2] < (n if flip_b else k) or c[2] < m:
        return INVALID_VALUE
    assert [TYPES[c[1]].from_address(scalar).value for scalar in (alpha, beta)] == [1, 0]
    a, b = stack(*a, (count, m, k), flip_a), stack(*b, (count, k, n), flip_b)
    out = stack(*c, (count, m, n))
    queue(lambda: np.copyto(out, a @ b))
    return 0
