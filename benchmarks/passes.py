"""Time a training pass on the CPU through ``fit``, beside PyTorch on ready batches.

Ours is the difference between a long fit and a short one, so it has all that a pass does.
"""

import argparse
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
import torch_peer
from timing import best_times

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder
from learnpool.datasets import fetch_cifar10
from learnpool.training import SGD

N_IMAGES, BATCH_SIZE, FEW_PASSES = 4096, 128, 9


def classifier(n_passes):
    settings = {"early_stopping": False, "calibrate": False, "share_maps": False, "alpha": 0.1}
    return LearnedPoolingClassifier(
        max_iter=n_passes, solver=SGD(batch_size=BATCH_SIZE), device="cpu", **settings
    )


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", default=[200, 1600])
    parser.add_argument("--data", help="the folder of CIFAR-10")
    args = parser.parse_args()
    X, y = (
        a[:N_IMAGES] for a in fetch_cifar10(subset="test", data_home=args.data, return_X_y=True)
    )
    print("| Atoms | PyTorch | On float32 maps | Through `ImageClassifier` |\n|---|---|---|---|")
    for n_atoms in args.atoms:
        encoder = PatchEncoder(n_atoms, n_patches=20_000, device="cpu").fit(X)
        maps, more = encoder.transform(X), max(20, 20_000 // n_atoms)
        fits = {"theirs": plain_pytorch(maps, y.astype(np.int64), classifier(1).fit(maps, y))}
        for n in (FEW_PASSES, FEW_PASSES + more):
            fits["maps", n] = partial(classifier(n).fit, maps, y)
            fits["images", n] = partial(ImageClassifier(encoder, classifier(n)).fit, X, y)
        theirs, *times = best_times(fits, repeats=2).values()
        ours = np.subtract(times[2:], times[:2]) / more
        cells = (f"{1e3 * seconds:.0f} ms, {theirs / seconds:.2f}x" for seconds in ours)
        print(f"| {n_atoms:,} | {1e3 * theirs:.0f} ms |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
