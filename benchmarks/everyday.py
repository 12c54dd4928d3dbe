"""Time what users do every day: the command, one prediction, k-means and a grid search."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from sklearn.cluster import KMeans as TheirKMeans
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.model_selection import GridSearchCV
from timing import best_times

from learnpool import ImageClassifier, PatchEncoder, preset
from learnpool.backends import open_backend
from learnpool.datasets import fetch_cifar10
from learnpool.encoding import KMeans
from learnpool.encoding.whitening import sample_patches, whiten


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
    rng = partial(np.random.default_rng, 0)
    with open_backend("cpu", None) as backend:
        prepare = partial(backend.asarray, dtype=np.float32)
        patches = sample_patches(backend, X, np.arange(len(X)), prepare, (6, 6), 200_000, rng())
        patches, *_ = whiten(backend, patches, 0.1)

    def ours(n_atoms):
        with backend.resumed():
            return KMeans().learn(backend, patches, n_atoms, rng())

    def inertia(atoms):
        return (pairwise_distances_argmin_min(patches, atoms)[1].astype(float) ** 2).mean()

    times = {}
    for n_atoms in (200, 1600):
        start = rng().standard_normal((n_atoms, patches.shape[1])).astype(np.float32)
        start /= np.linalg.norm(start, axis=1, keepdims=True)
        target, atoms, rounds = inertia(ours(n_atoms)), start, 0
        while inertia(atoms) > target * 1.0005 and rounds < 60:
            atoms = (
                TheirKMeans(n_atoms, init=atoms, max_iter=2, tol=0).fit(patches).cluster_centers_
            )
            rounds += 2
        theirs = TheirKMeans(n_atoms, init=start, max_iter=rounds, tol=0, copy_x=False)
        contenders = {
            f"k-means, {n_atoms} atoms, inertia {target:.3f}": partial(ours, n_atoms),
            f"scikit-learn, {rounds} rounds, inertia {inertia(atoms):.3f}": partial(
                theirs.fit, patches
            ),
        }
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
