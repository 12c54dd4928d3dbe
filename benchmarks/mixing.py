"""Time a training pass with mixing beside PyTorch, in float32 and in bfloat16."""

import argparse

import torch
import torch_peer
from against_pytorch import BATCH_SIZE, matrix_product_rate, passes_on, report
from timing import best_times

from learnpool import ImageClassifier, PatchEncoder
from learnpool.datasets import fetch_cifar10
from learnpool.estimators import filling
from learnpool.tuning import RANK

N_IMAGES = 8 * BATCH_SIZE


def time_pass(encoded, n_mixed, device):
    backend, data, contenders = encoded.job.backend, encoded.data, {}
    codes = torch.from_dlpack(data.store.table.array)
    labels = torch.as_tensor(data.targets.values, device=device)
    for dtype in (torch.float32, torch.bfloat16):
        for mode in ("eager", "compiled"):
            settings = (mode == "compiled", BATCH_SIZE, RANK, n_mixed, dtype)
            contenders[f"{mode}, {dtype}"] = torch_peer.MixingTrainer(
                codes, labels, *settings
            ).run_pass
    with passes_on(encoded, n_mixed_channels=n_mixed) as ours:
        return best_times({"learnpool": ours} | contenders, backend.synchronize)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 512], help="atoms and width")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--data", help="the folder of CIFAR-10")
    args = parser.parse_args()
    X, y = fetch_cifar10(subset="test", data_home=args.data, return_X_y=True)
    rate, scale = matrix_product_rate(args.device), 50_000 / N_IMAGES
    print(f"{rate / 1e9:.0f} GFLOP/s in float32, PyTorch {torch.__version__}")
    for size in args.sizes:
        torch.compiler.reset()
        model = ImageClassifier(PatchEncoder(size, n_patches=50_000), device=args.device)
        with filling.encoded([model], X[:N_IMAGES], y[:N_IMAGES]) as encoded:
            times = time_pass(encoded, size, args.device)
        floor = 4 * 50_000 * 81 * size * size / rate
        report(f"One pass of 50,000, {size} atoms mixed into {size}", times, scale, floor)


if __name__ == "__main__":
    main()
