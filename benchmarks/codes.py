"""Time each encoding on CIFAR-10, and the sparse ones beside scikit-learn's ``sparse_encode``."""

import argparse
import warnings
from functools import partial

import numpy as np
from sklearn.decomposition import sparse_encode
from timing import best_times

from learnpool import PatchEncoder
from learnpool.backends import open_backend, spans
from learnpool.datasets import fetch_cifar10
from learnpool.encoding import OMP, Lasso
from learnpool.encoding.whitening import sample_patches


def dense_encodings(images, n_atoms):
    encoders = {
        name: PatchEncoder(n_atoms, encoding=name, n_patches=20_000, device="cpu").fit(images)
        for name in ("triangle", "hard", "threshold")
    }
    times = best_times({name: partial(e.transform, images) for name, e in encoders.items()})
    for name, seconds in times.items():
        a_channel = seconds / encoders[name].map_shape_[2]
        print(f"  {name:10} {a_channel / (times['triangle'] / n_atoms):.2f} of triangle, a channel")


def sparse_encodings(images, n_atoms):
    encoder = PatchEncoder(
        n_atoms, dictionary="omp1", n_patches=50_000, device="cpu", random_state=0
    )
    atoms, rng = encoder.fit(images).components_, np.random.default_rng(0)
    with open_backend("cpu", None) as backend:
        chosen, n = np.arange(len(images)), 600_000 // n_atoms
        scaled = partial(encoder.pixel_scale_.apply, backend=backend)
        patches = sample_patches(backend, images, chosen, scaled, (6, 6), n, rng)
    patches = (patches - encoder.mean_) @ encoder.whitening_
    gram = atoms @ atoms.T

    def ours(encoding):
        with open_backend("cpu", None) as backend:
            blocks = [patches[block] for block in spans(n, 32)]
            return np.vstack(
                backend.map(lambda x: encoding.solve(backend, x @ atoms.T, gram), blocks)
            )

    def theirs(n_jobs, **settings):
        return sparse_encode(patches, atoms, gram=gram, n_jobs=n_jobs, **settings)

    def objective(codes, strength):
        return (((patches - codes @ atoms) ** 2).sum() + strength * np.abs(codes).sum()) / n

    def compare(name, encoding, strength, settings):
        contenders = {"ours": partial(ours, encoding)}
        contenders |= {n_jobs: partial(theirs, n_jobs, **settings) for n_jobs in (1, -1)}
        times = best_times(contenders, repeats=2)
        mine, peers = (objective(contenders[key](), strength) for key in ("ours", 1))
        ratio = min(times[1], times[-1]) / times["ours"]
        print(f"  {name:10} {ratio:.1f}x scikit-learn, objective {mine:.4f} against {peers:.4f}")

    compare("OMP-5", OMP(5), 0, {"algorithm": "omp", "n_nonzero_coefs": 5})
    # scikit-learn gets the fewest sweeps with which it comes as near to the optimum as we do.
    target = objective(ours(Lasso()), 1)
    sweeps = (round(1.25**power) for power in range(4, 32))
    candidates = ({"algorithm": "lasso_cd", "alpha": 0.5, "max_iter": count} for count in sweeps)
    compare(
        "lasso", Lasso(), 1, next(s for s in candidates if objective(theirs(1, **s), 1) <= target)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", default=[200, 1600])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    images = fetch_cifar10(subset="test").data
    for n_atoms in args.atoms:
        print(f"{n_atoms} atoms")
        dense_encodings(images[: 400_000 // n_atoms], n_atoms)
        sparse_encodings(images[:1000], n_atoms)


if __name__ == "__main__":
    main()
