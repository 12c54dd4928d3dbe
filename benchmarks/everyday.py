"""Time what users do every day: the command, one prediction, k-means and a grid search."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from sklearn.cluster import KMeans as TheirKMeans
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.model_selection import GridSearchCV
from timing import best_times

from learnpool import ImageClassifier, PatchEncoder, preset
from learnpool.datasets import fetch_cifar10
from learnpool.encoding import KMeans


def command(X, y):
    with tempfile.TemporaryDirectory() as folder:

        def run(*args, cache=folder):
            call = [sys.executable, "-m", "learnpool", *args]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache or tempfile.mkdtemp(dir=folder)}
            subprocess.run(call, cwd=folder, env=environment, check=True, capture_output=True)

        digits = partial(run, "run", "digits")
        times = best_times({"--help": partial(run, "--help"), "run digits": digits})
        return times | best_times({"run digits, compiling": partial(digits, cache=None)}, repeats=1)


def one_image(X, y):
    model = preset("cifar10").set_params(classifier__max_iter=1).fit(X[:1000], y[:1000])
    calls = {"one image, fast model": lambda: [model.predict(image[None]) for image in X[:200]]}
    return {name: seconds / 200 for name, seconds in best_times(calls).items()}


def kmeans(X, y):
    """scikit-learn gets our start, and the fewest rounds with which it matches our inertia."""
    seen, times = {}, {}

    class Watched(KMeans):
        def learn(self, backend, patches, n_atoms, rng):
            start = time.perf_counter()
            atoms = super().learn(backend, patches, n_atoms, np.random.default_rng(0))
            seen.update(patches=patches, seconds=time.perf_counter() - start)
            return atoms

    def inertia(atoms):
        return (pairwise_distances_argmin_min(seen["patches"], atoms)[1].astype(float) ** 2).mean()

    for n_atoms in (200, 1600):
        encoder = PatchEncoder(
            n_atoms, dictionary=Watched(max_steps=4), n_patches=200_000, device="cpu"
        )
        target = inertia(encoder.set_params(random_state=0).fit(X).components_)
        start = np.random.default_rng(0).standard_normal(encoder.components_.shape)
        start = np.float32(start / np.linalg.norm(start, axis=1, keepdims=True))
        settings = {"n_clusters": n_atoms, "init": start, "tol": 0, "random_state": 0}
        batches = {"batch_size": 30 * n_atoms, "max_no_improvement": None, "compute_labels": False}
        contenders = {}
        for theirs in (
            TheirKMeans(**settings, copy_x=False),
            MiniBatchKMeans(**settings, **batches),
        ):
            for rounds in (2, 3, 4, 6, 8, 10, 12, 14, 16, 20):
                theirs.set_params(max_iter=rounds).fit(seen["patches"])
                if (reached := inertia(theirs.cluster_centers_)) <= target * 1.0005:
                    break
            name = f"{type(theirs).__name__}, {rounds} rounds, inertia {reached:.3f}"
            contenders[name] = partial(theirs.fit, seen["patches"])
        ours = min(encoder.fit(X) and seen["seconds"] for _ in range(2))
        times[f"k-means, {n_atoms} atoms, inertia {target:.3f}"] = ours
        times |= best_times(contenders, repeats=2)
    return times


def search(X, y):
    def run(n_jobs, cached):
        with tempfile.TemporaryDirectory() as folder:
            model = ImageClassifier(
                PatchEncoder(), memory=folder if cached else None, random_state=0
            )
            grid = {"classifier__n_regions": [1, 2, 4]}
            GridSearchCV(model, grid, cv=2, n_jobs=n_jobs, refit=False).fit(X[:4000], y[:4000])

    cases = {"serial": (1, False), "n_jobs=2": (2, False), "serial, memory=": (1, True)}
    return best_times({f"search, {n}": partial(run, *c) for n, c in cases.items()}, repeats=1)


def main():
    cases = {case.__name__: case for case in (command, one_image, kmeans, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--data", help="the folder of CIFAR-10")
    args = parser.parse_args()
    X, y = fetch_cifar10(subset="test", data_home=args.data, return_X_y=True)
    for case in args.only:
        for name, seconds in cases[case](X, y).items():
            print(f"{name:50}{seconds:9.4f} s", flush=True)


if __name__ == "__main__":
    main()
