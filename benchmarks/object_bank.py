"""Time Object Bank on photographs, and its filters beside PyTorch's ``conv2d``."""

import argparse
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from timing import best_times

from learnpool import ObjectBank
from learnpool.backends import open_backend, to_numpy
from learnpool.datasets.image_files import read_image
from learnpool.encoding.object_bank.hog import N_FEATURES, hog_pyramid
from learnpool.encoding.object_bank.responses import FilterBank, grid_bins

N_COPIES, GRID = 16, 8


def torch_filters(detectors, device, layout, multiple):
    """Group the filters by shape. Rounding shapes up to a ``multiple`` makes the groups larger."""
    sizes = N_FEATURES * detectors.shapes.prod(axis=1)
    filters = np.split(detectors.weights, np.cumsum(sizes)[:-1])
    groups = {}
    for weights, (rows, cols) in zip(filters, detectors.shapes, strict=True):
        spare = ((0, -rows % multiple), (0, -cols % multiple), (0, 0))
        weights = np.pad(weights.reshape(rows, cols, -1), spare).transpose(2, 0, 1)
        groups.setdefault(weights.shape, []).append(weights)
    return [
        torch.tensor(np.stack(group), device=device).contiguous(memory_format=layout)
        for group in groups.values()
    ]


@torch.no_grad()
def torch_responses(levels, groups):
    """Only the convolutions, on a batch of photographs: no offsets and no pooling."""
    for level in levels:
        for weights in groups:
            padding = int(np.ceil(weights.shape[2] / 2 + 1)), int(np.ceil(weights.shape[3] / 2 + 1))
            F.conv2d(level, weights, padding=padding)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detectors", help="the release's folder")
    parser.add_argument("photograph")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    bank = ObjectBank(args.detectors, device=args.device).fit()
    pyramid = hog_pyramid(read_image(args.photograph) / 255)
    with open_backend(args.device, None) as backend:
        filters = FilterBank(backend, bank.detectors_)

    def pooled(_):
        return to_numpy(filters.maxima(pyramid, lambda sides, _: grid_bins(sides, GRID)))

    def ours():
        with backend.resumed():
            backend.map(pooled, range(N_COPIES))

    contenders = {
        "learnpool, from the file": partial(bank.transform, [args.photograph] * N_COPIES),
        "learnpool, filters and pooling": ours,
    }
    batches = [torch.tensor(np.stack([level] * N_COPIES), device=args.device) for level in pyramid]
    for layout in (torch.contiguous_format, torch.channels_last):
        levels = [b.permute(0, 3, 1, 2).contiguous(memory_format=layout) for b in batches]
        for multiple in (1, 2):
            groups = torch_filters(bank.detectors_, args.device, layout, multiple)
            name = f"conv2d, {len(groups)} shapes, {layout}"
            contenders[name] = partial(torch_responses, levels, groups)
    times = best_times(contenders, backend.synchronize, repeats=2)
    for name, seconds in times.items():
        print(f"{name:50}{N_COPIES / seconds:7.1f} photographs a second")
    best = min(seconds for name, seconds in times.items() if "conv2d" in name)
    print(f"Filters: {best / times['learnpool, filters and pooling']:.2f}x the best PyTorch")


if __name__ == "__main__":
    main()
