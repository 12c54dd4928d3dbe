"""Time each pooling function, forward and backward, beside PyTorch, eager and compiled."""

import argparse
from functools import partial, reduce

import numpy as np
import torch
import torch.nn.functional as F
from timing import best_times

from learnpool.backends import open_backend, to_numpy
from learnpool.pooling import pool2d_with_gradients
from learnpool.pooling.trainable import POOLING_FUNCTIONS

SHAPES = {"small": (64, 8, 8, 200), "large": (32, 56, 56, 128)}


def members(maps):
    """The members of 2x2 windows. They compile to much faster code apart than stacked."""
    n, rows, cols, channels = maps.shape
    windows = maps.view(n, rows // 2, 2, cols // 2, 2, channels)
    return [member for row in windows.unbind(2) for member in row.unbind(3)]


def total(terms):
    return reduce(torch.add, terms)


def gated(maps, weights):
    x = members(maps)
    gate = total(map(torch.mul, x, weights)).sigmoid()
    return torch.lerp(reduce(torch.maximum, x), total(x) / 4, gate)


def ordinal(maps, weights):
    """A sorting network, which is several times as fast as ``torch.sort``."""
    x = members(maps)
    for i, j in [(0, 1), (2, 3), (0, 2), (1, 3), (1, 2)]:
        x[i], x[j] = torch.minimum(x[i], x[j]), torch.maximum(x[i], x[j])
    return total(map(torch.mul, x, weights / weights.sum(0)))


def learned_norm(maps, p):
    """Without learnpool's guards against overflow, and by exp and log, which beat ``pow``."""
    powers = ((maps.abs() + 1e-30).log() * p).exp().permute(0, 3, 1, 2)
    return (F.avg_pool2d(powers, 2).permute(0, 2, 3, 1).log() / p).exp()


def smooth_max(maps, tau):
    x = members(maps)
    top = reduce(torch.maximum, [tau * member for member in x]).detach()
    odds = [(tau * member - top).exp() for member in x]
    return total(map(torch.mul, x, odds)) / total(odds)


def excited_smooth_max(maps, tau, squeeze, excite):
    return smooth_max(maps, (tau + (maps.mean((1, 2)) @ squeeze.T).relu() @ excite)[:, None, None])


PEERS = {
    "gated": gated,
    "ordinal": ordinal,
    "learned_norm": learned_norm,
    "fixed_smooth_max": smooth_max,
    "smooth_max": smooth_max,
    "excited_smooth_max": excited_smooth_max,
}


def compare(name, shape, device):
    rng = np.random.default_rng(0)
    maps = rng.standard_normal(shape, np.float32)
    upstream = rng.standard_normal(maps[:, ::2, ::2].shape, np.float32)
    function = POOLING_FUNCTIONS[name]().filled(4, shape[3])
    tensor = partial(torch.tensor, device=device)
    parameters = {
        key: tensor(getattr(function, key), requires_grad=key in function.trained)
        for key in function.parameters
    }
    x, slopes = tensor(maps, requires_grad=True), tensor(upstream)
    with open_backend(device, None) as backend:
        maps, upstream = backend.asarray(maps), backend.asarray(upstream)
    calls = max(1, 50_000_000 // maps.size)

    def ours():
        return pool2d_with_gradients(maps, function, device=device)[1](upstream)["maps"]

    def theirs(peer):
        trained = [parameters[key] for key in function.trained]
        return torch.autograd.grad(peer(x, **parameters), [x, *trained], slopes)[0]

    def repeated(run):
        for _ in range(calls):
            run()

    torch.compiler.reset()
    peers = {"eager": PEERS[name], "compiled": torch.compile(PEERS[name], dynamic=False)}
    contenders = {"learnpool": ours} | {mode: partial(theirs, p) for mode, p in peers.items()}
    difference = to_numpy(ours()) - contenders["compiled"]().cpu().numpy()
    assert np.abs(difference).mean() < 1e-4, "PyTorch and learnpool must give the same gradients"
    runs = {mode: partial(repeated, run) for mode, run in contenders.items()}
    return {mode: 1e3 * t / calls for mode, t in best_times(runs, backend.synchronize, 5).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    print(f"PyTorch {torch.__version__}; 2x2 windows; milliseconds")
    for name in PEERS:
        for size, shape in SHAPES.items():
            times = compare(name, shape, args.device)
            ratio = min(times["eager"], times["compiled"]) / times["learnpool"]
            cells = "".join(f"{mode} {t:7.2f}   " for mode, t in times.items())
            print(f"{name:20}{size:7}{cells}{ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
