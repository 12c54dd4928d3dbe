"""Time and memory of a fit within a memory budget, as the number of images grows.

The images are CIFAR-10's, repeated. Each size runs in a process of its own.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder
from learnpool.datasets import fetch_cifar10


def measure(n_images, budget):
    X, y = fetch_cifar10(return_X_y=True)
    rows = np.arange(n_images) % len(X)
    X, y = X[rows], y[rows]
    # Passes and alpha are fixed: the automatic ones follow the number of images.
    classifier = LearnedPoolingClassifier(max_iter=8, alpha=1e-3)
    model = ImageClassifier(PatchEncoder(200), classifier, device="cpu", random_state=0)
    model.fit(X[:200], y[:200])
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    model.set_params(memory_budget=budget).fit(X, y)
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[50_000, 150_000, 500_000])
    parser.add_argument("--budget", default="400MB")
    args = parser.parse_args()
    for n_images in args.images:
        with ProcessPoolExecutor(1) as process:
            seconds, memory = process.submit(measure, n_images, args.budget).result()
        print(
            f"{n_images:9,} images: {seconds:6.1f} s, {1e3 * seconds / n_images:.3f} ms an image, "
            f"peak {memory / 1e6:.0f} MB beyond the images and libraries",
            flush=True,
        )


if __name__ == "__main__":
    main()
