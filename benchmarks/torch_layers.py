"""Time ``Pool2d``, forward and backward, beside the ``unfold`` form and a member-by-member peer."""

import argparse
from functools import partial

import torch
import torch.nn.functional as F
from pooling_functions import PEERS, SHAPES
from timing import best_times

from learnpool.torch import Pool2d


def unfolded(x):
    """Return (n, channels, members, windows)."""
    return F.unfold(x, 2, stride=2).unflatten(1, (x.shape[1], 4))


def gated(x, weights):
    u = unfolded(x)
    gate = (u * weights.T[..., None]).sum(2).sigmoid()
    return gate * u.mean(2) + (1 - gate) * u.amax(2)


def ordinal(x, weights):
    return (unfolded(x).sort(2).values * (weights / weights.sum(0)).T[..., None]).sum(2)


def learned_norm(x, p):
    return (unfolded(x).abs() + 1e-30).pow(p[:, None, None]).mean(2).pow(1 / p[:, None])


def smooth_max(x, tau):
    u = unfolded(x)
    return (u * (tau[..., None, None] * u).softmax(2)).sum(2)


def excited_smooth_max(x, tau, squeeze, excite):
    return smooth_max(x, tau + (x.mean((2, 3)) @ squeeze.T).relu() @ excite)


UNFOLDED = {f.__name__: f for f in (gated, ordinal, learned_norm, smooth_max, excited_smooth_max)}


def compare(name, shape, compiled, layout, device):
    """Return the time of each peer over ours."""
    layer = Pool2d(name, shape[3]).to(device)
    x = torch.randn(shape, device=device).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    slopes = torch.randn_like(layer(x.requires_grad_()))
    named = {key.removeprefix("raw_"): value for key, value in layer.named_parameters()}
    forms = {
        "ours": layer,
        "unfold": lambda x: UNFOLDED[name](x, **named).view(slopes.shape),
        "members": lambda x: PEERS[name](x.permute(0, 2, 3, 1), **named).permute(0, 3, 1, 2),
    }
    torch.compiler.reset()
    forms = {key: torch.compile(f, dynamic=False) if compiled else f for key, f in forms.items()}

    def run(form, calls):
        for _ in range(calls):
            gradients = torch.autograd.grad(form(x), [x, *named.values()], slopes)
        return gradients

    ours, *theirs = (run(form, 1)[0] for form in forms.values())
    assert all((ours - slope).abs().mean() < 1e-4 for slope in theirs), "Gradients must agree"
    contenders = {
        key: partial(run, form, max(1, 5_000_000 // x.numel())) for key, form in forms.items()
    }
    ours, *theirs = best_times(contenders, torch.get_device_module(device).synchronize).values()
    return " and ".join(f"{seconds / ours:.1f}x" for seconds in theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--channels-first", action="store_true", help="the other memory format")
    parser.add_argument("--functions", nargs="+", choices=list(UNFOLDED), default=list(UNFOLDED))
    args = parser.parse_args()
    layout = torch.contiguous_format if args.channels_first else torch.channels_last
    cases = [(mode, size) for mode in ("Eager", "Compiled") for size in SHAPES]
    print(f"PyTorch {torch.__version__}. Our speed over that of unfold, and of member by member.\n")
    print("| Function |", " | ".join(map(", ".join, cases)), "|\n" + "|---" * 5 + "|")
    for name in args.functions:
        ratios = (compare(name, SHAPES[s], m == "Compiled", layout, args.device) for m, s in cases)
        print(f"| `{name}` |", " | ".join(ratios), "|", flush=True)


if __name__ == "__main__":
    main()
