"""Time CIFAR-10 on a GPU through the public interface, and print the tables of the docs.

PyTorch is compiled, may use tensor cores, and replays its encoding and its passes as CUDA graphs.
"""

import argparse
import time
from functools import partial

import cupy
import numpy as np
import torch
import torch_peer
from timing import best_times

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder, preset
from learnpool.datasets import fetch_cifar10
from learnpool.training import SGD
from learnpool.tuning import RANK

BATCH_SIZE, N_ENCODED, FEW_PASSES, MANY_PASSES = 256, 4096, 9, 209

timed = partial(best_times, synchronize=torch.cuda.synchronize, repeats=2)


def graphed(function):
    """Return what replays ``function``, once it has been compiled."""
    for _ in range(2):
        function()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function()
    return graph.replay


def time_dictionary(encoder, pixels):
    def theirs():
        windows = pixels.unfold(1, encoder.patch_size, 1).unfold(2, encoder.patch_size, 1)
        places = [torch.randint(n, (encoder.n_patches,), device="cuda") for n in windows.shape[:3]]
        patches = windows[tuple(places)].flatten(1).float()
        atoms = torch.randn(encoder.n_components, patches.shape[1], device="cuda") / 10
        return torch_peer.dictionary(patches, atoms, 12, encoder.n_patches // 4).cpu()

    return timed({"ours": partial(encoder.fit, pixels), "theirs": theirs})


def time_encoding(encoder, pixels):
    ours, peer = partial(encoder.transform, pixels), torch_peer.Encoder(encoder, "cuda")
    expected = torch.from_dlpack(ours())
    contenders, out = {"ours": ours}, torch.empty_like(expected)

    @torch.no_grad()
    def theirs(function):
        for block, target in zip(pixels.split(256), out.split(256), strict=True):
            target.copy_(function(block))

    for form in (peer.unfold, peer.convolution):
        contenders[form.__name__] = graphed(partial(theirs, torch.compile(form, dynamic=False)))
        assert (out - expected).norm() < 0.02 * expected.norm(), "Both must give the same codes"
    return timed(contenders)


def time_pass(encoder, pixels, y):
    """Ours is the difference between two fits, and so has all that a pass does besides steps."""

    def fit(n_passes):
        settings = {"early_stopping": False, "calibrate": False, "share_maps": False}
        solver = SGD(batch_size=BATCH_SIZE)
        classifier = LearnedPoolingClassifier(max_iter=n_passes, solver=solver, **settings)
        model = ImageClassifier(PatchEncoder(encoder.n_components), classifier, device="cuda")
        return model.fit(pixels, y)

    few, many = timed({n: partial(fit, n) for n in (FEW_PASSES, MANY_PASSES)}, repeats=1).values()
    maps = (torch.from_dlpack(encoder.transform(block)) for block in pixels.split(N_ENCODED))
    codes = torch.cat([(255 * (block / block.max()).sqrt()).byte() for block in maps])
    labels, contenders = torch.as_tensor(y, device="cuda"), {}
    for loss in (torch_peer.bmm_loss, torch_peer.broadcast_loss):
        trainer = torch_peer.Trainer(codes, labels, loss, True, BATCH_SIZE, RANK)
        contenders[trainer] = graphed(trainer.run_pass)
    return {"ours": (many - few) / (MANY_PASSES - FEW_PASSES)} | timed(contenders)


def print_row(work, times):
    ours, theirs = times.pop("ours"), min(times.values())
    print(f"| {work} | {1e3 * ours:.1f} ms | {1e3 * theirs:.1f} ms | {theirs / ours:.2f}x |")


def print_run(name, model, train, test):
    times = []
    for _ in range(2):
        start = time.perf_counter()
        accuracy = model.set_params(device="cuda", random_state=0).fit(*train).score(*test)
        times.append(time.perf_counter() - start)
    print(f"| {name} | {times[1]:.1f} s | {100 * accuracy:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="*", default=[200, 1600])
    parser.add_argument("--presets", nargs="*", default=["paper", "fast", "best"])
    parser.add_argument("--data", help="the folder of CIFAR-10")
    args = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = True
    train, test = (
        fetch_cifar10(subset=subset, data_home=args.data, return_X_y=True)
        for subset in ("train", "test")
    )
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}")
    print("\n| Model | Fit and score | Accuracy |\n|---|---|---|")
    for n_atoms in args.atoms:
        model = ImageClassifier(PatchEncoder(n_atoms), LearnedPoolingClassifier())
        print_run(f"{n_atoms:,} atoms", model, train, test)
    for name in args.presets:
        print_run(f"Preset `{name}`", preset("cifar10", name), train, test)
    print("\n| Work | learnpool | PyTorch | Ratio |\n|---|---|---|---|")
    # Whole batches spare PyTorch a second compilation.
    n = len(train[1]) // BATCH_SIZE * BATCH_SIZE
    pixels, y = torch.as_tensor(np.ascontiguousarray(train[0][:n]), device="cuda"), train[1][:n]
    for n_atoms in args.atoms:
        torch.compiler.reset()
        encoder, size = PatchEncoder(n_atoms, device="cuda"), f"{n_atoms:,} atoms"
        print_row(f"The dictionary, {size}", time_dictionary(encoder, pixels))
        print_row(f"Encode {N_ENCODED:,}, {size}", time_encoding(encoder, pixels[:N_ENCODED]))
        print_row(f"A pass of {n:,}, {size}", time_pass(encoder, pixels, y.astype(np.int64)))


if __name__ == "__main__":
    main()
