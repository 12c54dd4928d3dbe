"""Time encoding and a training pass on the CPU, through the public interface, beside PyTorch.

Our pass is the difference between a long fit and a short one, so it has all that a pass does.
PyTorch's batches are cut and laid out beforehand.
"""

import argparse
from functools import partial
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
import torch_peer
from timing import best_times

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder
from learnpool.datasets import fetch_cifar10
from learnpool.training import SGD
from learnpool.tuning import RANK

N_IMAGES, BATCH_SIZE, FEW_PASSES = 4096, 128, 9


def time_encoding(encoder, X, y):
    X, peer = X[: N_IMAGES // 4], torch_peer.Encoder(encoder, "cpu")
    pixels, expected = torch.as_tensor(X), torch.from_numpy(encoder.transform(X))

    @torch.no_grad()
    def theirs(function, size, n=None):
        out = torch.empty_like(expected[:n])
        for block, target in zip(pixels[:n].split(size), out.split(size), strict=True):
            target.copy_(function(block))
        return out

    forms = [peer.unfold, peer.convolution]
    forms += [torch.compile(form, dynamic=False) for form in forms]
    trials = [partial(theirs, form, size) for form in forms for size in (2, 8, 32)]
    times = best_times({trial: partial(trial, 128) for trial in trials}, repeats=2)
    best = min(times, key=times.get)
    assert (best() - expected).norm() < 0.01 * expected.norm(), "Both must give the same codes"
    return best_times({"`transform`": partial(encoder.transform, X), "PyTorch": best})


def classifier(n_passes, **settings):
    settings |= {"early_stopping": False, "calibrate": False, "share_maps": False, "alpha": 0.1}
    return LearnedPoolingClassifier(
        max_iter=n_passes, solver=SGD(batch_size=BATCH_SIZE), device="cpu", **settings
    )


def passes(fits, n_passes, peers):
    """Return the time of a pass for each of ``fits``, which take their passes, and each peer's."""
    lengths = (FEW_PASSES, FEW_PASSES + n_passes)
    ours = {(name, n): partial(fit, n) for name, fit in fits.items() for n in lengths}
    times = best_times(ours | peers, repeats=2)
    each = {name: (times[name, lengths[1]] - times[name, lengths[0]]) / n_passes for name in fits}
    return each | {name: times[name] for name in peers}


def as_bytes(maps):
    return torch.from_numpy(255 * np.sqrt(maps / maps.max())).byte()


def plain_pytorch(maps, y, fitted):
    """Return a pass of ``bmm`` and fused Adam, once its pooling is seen to be ours."""
    codes = torch.from_numpy(maps).flatten(1, 2).split(BATCH_SIZE)
    batches = [block.permute(2, 0, 1).contiguous() for block in codes]
    weights = torch.tensor(fitted.pooling_weights_).flatten(1, 2).permute(2, 1, 0).contiguous()
    pooled = torch.bmm(batches[0], weights).permute(1, 2, 0).flatten(1)
    assert np.allclose(pooled, fitted.transform(maps[:BATCH_SIZE]), rtol=1e-3, atol=1e-2)
    head = [torch.zeros(pooled.shape[1], 10), torch.zeros(10)]
    optimiser = torch.optim.Adam([p.requires_grad_() for p in (weights, *head)], 1e-3, fused=True)

    def run_pass():
        for block, labels in zip(batches, torch.from_numpy(y).split(BATCH_SIZE), strict=True):
            optimiser.zero_grad()
            scores = torch_peer.scores(torch.bmm(block, weights).transpose(0, 1).flatten(1), *head)
            F.cross_entropy(scores, labels, label_smoothing=0.1).backward()
            optimiser.step()
            with torch.no_grad():
                weights.clamp_(0, 1)

    return run_pass


def time_training(encoder, X, y):
    maps = encoder.transform(X)
    fits = {
        "On float32 maps": lambda n: classifier(n).fit(maps, y),
        "`ImageClassifier`": lambda n: ImageClassifier(encoder, classifier(n)).fit(X, y),
    }
    peers = {"PyTorch, plain": plain_pytorch(maps, y, classifier(1).fit(maps, y))}
    codes, forms = as_bytes(maps), [torch_peer.bmm_loss, torch_peer.blocked_bmm_loss]
    for loss, compiled in [*product(forms, (False, True)), (torch_peer.broadcast_loss, True)]:
        trainer = torch_peer.Trainer(codes, torch.from_numpy(y), loss, compiled, BATCH_SIZE, RANK)
        peers[f"PyTorch, {loss.__name__}{', compiled' * compiled}"] = trainer.run_pass
    return passes(fits, max(20, 20_000 // encoder.n_components), peers)


def time_smooth_maximum(encoder, X, y):
    def fit(pooling, n):
        return ImageClassifier(encoder, classifier(n, pooling=pooling)).fit(X, y)

    return passes({name: partial(fit, name) for name in ("sum", "smooth_max")}, 40, {})


def time_mixing(encoder, X, y):
    width, codes, peers = encoder.n_components, as_bytes(encoder.transform(X)), {}
    # Without instructions for it, bfloat16 takes minutes.
    for dtype in [torch.float32] + [torch.bfloat16] * torch.cpu._is_avx512_bf16_supported():
        for compiled in (False, True):
            settings = (torch.from_numpy(y), compiled, BATCH_SIZE, RANK, width, dtype)
            trainer = torch_peer.MixingTrainer(codes, *settings)
            peers[f"PyTorch, {dtype}{', compiled' * compiled}"] = trainer.run_pass

    def fit(n):
        return ImageClassifier(encoder, classifier(n, n_mixed_channels=width)).fit(X, y)

    return passes({"`ImageClassifier`": fit}, 10, peers)


def main():
    cases = {"encoding": time_encoding, "training": time_training, "mixing": time_mixing}
    cases["smooth"] = time_smooth_maximum
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--atoms", type=int, nargs="+", help="by default 200 and 1600, or 256 to mix"
    )
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--data", help="the folder of CIFAR-10")
    args = parser.parse_args()
    X, y = fetch_cifar10(subset="test", data_home=args.data, return_X_y=True)
    X, y = X[:N_IMAGES], y[:N_IMAGES].astype(np.int64)
    print(f"{torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    for case in args.only:
        for n_atoms in args.atoms or {"mixing": [256], "smooth": [200]}.get(case, [200, 1600]):
            torch.compiler.reset()
            times = cases[case](PatchEncoder(n_atoms, n_patches=20_000, device="cpu").fit(X), X, y)
            peers = [seconds for name, seconds in times.items() if name.startswith("PyTorch")]
            print(f"\n{case.capitalize()}, {n_atoms:,} atoms")
            for name, seconds in times.items():
                ratios = ", ".join(f"{peer / seconds:.2f}x" for peer in peers)
                print(f"  {name:40}{1e3 * seconds:8.0f} ms", "" if "PyTorch" in name else ratios)


if __name__ == "__main__":
    main()
