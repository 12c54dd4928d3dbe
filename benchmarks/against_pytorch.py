"""Time encoding and a training pass on CIFAR-10 beside PyTorch, eager and compiled.

Each contender runs on a part of the data, and times are scaled to the whole.
"""

import argparse
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
import torch_peer
from timing import best_times

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder
from learnpool.backends import open_backend, to_numpy
from learnpool.backends.cuda.backend import usable_gpu
from learnpool.datasets import fetch_cifar10
from learnpool.estimators import filling
from learnpool.estimators.recipes import recipe_of
from learnpool.estimators.streaming import MapStream
from learnpool.storage import ArrayTable
from learnpool.storage.codes import CodeReader
from learnpool.training import SGD
from learnpool.training.objective import Objective
from learnpool.training.solvers.sgd import Descent
from learnpool.tuning import RANK

BATCH_SIZE = 256


def matrix_product_rate(device):
    """Return the float32 FLOP/s of a large product: the better of our BLAS and PyTorch's."""
    side = 2048 if device == "cpu" else 8192
    with open_backend(device, None) as backend:
        ours = backend.xp.ones((side, side), np.float32)
        theirs = torch.ones(side, side, device=device)
        products = {
            "ours": lambda: backend.map(lambda _: ours @ ours, range(backend.n_threads)),
            "theirs": lambda: [theirs @ theirs for _ in range(backend.n_threads)],
        }
        return (
            2
            * side**3
            * backend.n_threads
            / min(best_times(products, backend.synchronize).values())
        )


def time_encoding(encoded, images, device):
    backend, encoder = encoded.job.backend, encoded.encoder
    table = ArrayTable(backend.xp.empty((len(images), *encoder.map_shape_), np.uint8))
    stream = MapStream(backend, encoder, backend.asarray(images))
    reader = CodeReader(backend, encoded.data.store.scale)

    def ours():
        stream.map(
            lambda block, maps: table.write(block.start, reader.compact(maps)),
            np.arange(len(images)),
        )

    ours()
    peer = torch_peer.Encoder(encoder, encoded.data.store.scale, device)
    pixels = torch.as_tensor(images, device=device)
    out = torch.empty(table.shape, dtype=torch.uint8, device=device)

    @torch.no_grad()
    def theirs(function, size, n=None):
        for block, target in zip(pixels[:n].split(size), out[:n].split(size), strict=True):
            target.copy_(function(block))

    contenders = {"learnpool": ours}
    sizes = (2, 8, 32) if device == "cpu" else (64, 256)
    for mode in ("eager", "compiled"):
        trials = {}
        for form in (peer.unfold, peer.convolution):
            function = torch.compile(form, dynamic=False) if mode == "compiled" else form
            trials |= {(form.__name__, size): partial(theirs, function, size) for size in sizes}
        short = {key: partial(run, 4 * sizes[-1]) for key, run in trials.items()}
        times = best_times(short, backend.synchronize, repeats=2)
        best = min(times, key=times.get)
        trials[best]()
        difference = np.abs(out.cpu().numpy().astype(np.int16) - to_numpy(table.array))
        assert difference.mean() < 0.05, "PyTorch and learnpool must give the same codes"
        contenders[f"{mode} ({best[0]}, {best[1]} at a time)"] = trials[best]
    return best_times(contenders, backend.synchronize)


@contextmanager
def passes_on(encoded, **settings):
    """Yield a function that makes one pass of the default solver over all images."""
    data = encoded.data.with_validation(0, 0)
    recipe = recipe_of(LearnedPoolingClassifier(**settings), data.store.map_shape, data.targets, 0)
    descent = Descent(
        SGD(batch_size=BATCH_SIZE), Objective(encoded.job.backend, data, recipe, 1), 100
    )
    descent.renew(0)
    with descent.stepper() as step:
        yield partial(descent.run_pass, step, np.ones(1))


def time_training(encoded, device):
    backend, data, contenders = encoded.job.backend, encoded.data, {}
    codes = torch.from_dlpack(data.store.table.array)
    labels = torch.as_tensor(data.targets.values, device=device)
    for name, loss, compiled in [
        ("eager (bmm)", torch_peer.bmm_loss, False),
        ("eager (bmm in cache-sized parts)", torch_peer.blocked_bmm_loss, False),
        ("compiled (bmm in cache-sized parts)", torch_peer.blocked_bmm_loss, True),
        ("compiled (bmm)", torch_peer.bmm_loss, True),
        ("compiled (broadcast)", torch_peer.broadcast_loss, True),
    ]:
        trainer = torch_peer.Trainer(codes, labels, loss, compiled, BATCH_SIZE, RANK)
        contenders[name] = trainer.run_pass
    with passes_on(encoded) as ours:
        return best_times({"learnpool": ours} | contenders, backend.synchronize)


def report(title, times, scale, floor):
    ours = times.pop("learnpool") * scale
    print(f"\n{title}\n  {'learnpool':44}{ours:8.3f} s")
    for name, seconds in times.items():
        print(f"  {'PyTorch ' + name:44}{seconds * scale:8.3f} s")
    ratio = min(times.values()) * scale / ours
    print(f"  {ratio:.2f}x the best PyTorch; floor {floor:.3f} s, {floor / ours:.0%} of ours")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", default=[200, 1600])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", choices=["encoding", "training"])
    parser.add_argument("--data", help="the folder of CIFAR-10")
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    X, y = fetch_cifar10(subset="test", data_home=args.data, return_X_y=True)
    rate = matrix_product_rate(args.device)
    where = usable_gpu() if args.device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{where}, {rate / 1e9:.0f} GFLOP/s, PyTorch {torch.__version__}")
    for n_atoms in args.atoms:
        torch.compiler.reset()
        n_encoded = (4096 if n_atoms <= 400 else 1024) if args.device == "cpu" else 8192
        n_trained = BATCH_SIZE * (16 if args.device == "cpu" and n_atoms > 400 else 39)
        encoder = PatchEncoder(n_atoms, n_patches=100_000)
        model = ImageClassifier(encoder, device=args.device, random_state=0)
        with filling.encoded([model], X[:n_trained], y[:n_trained]) as encoded:
            if args.only != "training":
                times = time_encoding(encoded, X[:n_encoded], args.device)
                flops = 2 * 60_000 * 27 * 27 * 108 * (108 + n_atoms)
                report(f"Encode 60,000, {n_atoms} atoms", times, 60_000 / n_encoded, flops / rate)
            if args.only != "encoding":
                times = time_training(encoded, args.device)
                flops = 2 * 50_000 * 4 * n_atoms * (2 * 81 + 3 * 10)
                report(
                    f"One pass of 50,000, {n_atoms} atoms", times, 50_000 / n_trained, flops / rate
                )


if __name__ == "__main__":
    main()
