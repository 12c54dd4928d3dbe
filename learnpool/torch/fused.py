"""learnpool's own CPU kernels as a step of autograd. Uncompiled, a formula is dozens of passes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from learnpool.backends import open_backend
from learnpool.pooling import PoolingFunction
from learnpool.pooling.windows import Pool, Windows


def suits(*tensors: torch.Tensor) -> bool:
    """Tell whether these are plain float32 tensors on the CPU, which nothing traces or maps."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return all(
        type(t) in (torch.Tensor, torch.nn.Parameter)
        and (t.device.type, t.dtype) == ("cpu", torch.float32)
        and t.numel()
        and torch.func.debug_unwrap(t) is t
        and torch.autograd.forward_ad.unpack_dual(t).tangent is None
        for t in tensors
    )


class Fused(torch.autograd.Function):
    """Pools maps (n, rows, cols, channels) as ``on_tensors`` does, which takes the same tensors."""

    @staticmethod
    def forward(
        ctx: Any,
        on_tensors: Callable[..., torch.Tensor],
        function: PoolingFunction,
        windows: Windows,
        *tensors: torch.Tensor,
    ) -> torch.Tensor:
        maps, *arrays = (tensor.detach().contiguous().numpy() for tensor in tensors)
        named = dict(zip(function.parameters, arrays, strict=True))
        function = replace(function, **named) if named else function  # type: ignore[type-var]
        n_jobs = torch.get_num_threads()
        with open_backend("cpu", n_jobs) as backend:
            codes = backend.plain(maps.reshape(len(maps), -1, maps.shape[3]))
            pooled, ctx.step_back = Pool(backend, function, windows)(codes)
        ctx.backend, ctx.on_tensors, ctx.names = backend, on_tensors, ("x", *named)
        ctx.joins_channels = function.joins_channels
        ctx.save_for_backward(*tensors)
        return torch.from_numpy(pooled.reshape(len(maps), *windows.grid, -1))

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        wanted = [name for name, on in zip(tensors, ctx.needs_input_grad[3:], strict=True) if on]
        if torch.is_grad_enabled():  # The gradient is to be differentiated again.
            pooled, inputs = ctx.on_tensors(*tensors.values()), [tensors[n] for n in wanted]
            slopes = torch.autograd.grad(pooled, inputs, upstream, create_graph=True)
            found = dict(zip(wanted, slopes, strict=True))
        else:
            # A branch's gradients come through that of its tau.
            names = ctx.names if ctx.joins_channels else wanted
            with ctx.backend.resumed():
                arrays = ctx.step_back(upstream.contiguous().numpy(), names)
            found = {n: torch.from_numpy(arrays[n].reshape(tensors[n].shape)) for n in wanted}
        return None, None, None, *map(found.get, tensors)
