"""The pooling paper's comparison: VGG16's layout, with all five poolings replaced."""

import time
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from scipy.stats import dunnett, ttest_ind
from sklearn.model_selection import train_test_split
from study import cell, main, processor, table
from torch import nn

from learnpool.datasets import load_image_folder
from learnpool.torch import Pool2d, RegionPool2d

STAGES = ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))
"""Each stage's channels over the first's, and its convolutions."""
WIDTH, EPOCHS, N_RUNS, BATCH_SIZE, RATE, SIGNIFICANCE = 8, 3, 4, 128, 0.01, 0.05
REGIONS = "average, then regions"
USUAL = {"max": nn.MaxPool2d, "average": nn.AvgPool2d}
SMOOTH = ("fixed_smooth_max", "smooth_max", "excited_smooth_max")
FUNCTIONS = (*USUAL, "gated", "ordinal", "learned_norm", *SMOOTH, REGIONS)


def network(function, width, side, n_classes):
    layers, channels, pooling = [], 3, "average" if function == REGIONS else function
    for factor, depth in STAGES:
        for _ in range(depth):
            convolution = nn.Conv2d(channels, channels := factor * width, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        layers.append(USUAL[pooling](2) if pooling in USUAL else Pool2d(pooling, channels))
    if function == REGIONS:  # The last average is part of the global one.
        layers[-1], channels = RegionPool2d(channels, side // 16), 4 * channels
    else:
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    head = nn.BatchNorm1d(channels), nn.Linear(channels, n_classes)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


@cache
def images(study, size):
    """Return training and test images of bytes, with their labels."""
    if study.quick:
        digits = ((np.kron(X[:32], np.ones((4, 4))), y[:32]) for X, y in study.data("cifar100"))
        return [(np.uint8(15 * X[..., None].repeat(3, 3)), y) for X, y in digits]
    if not study.photographs:
        return study.data("cifar100")
    paths, y = load_image_folder(study.photographs, return_X_y=True)
    opened = (ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths)
    X = np.stack([image.resize((size, size)) for image in opened])
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    return (X, y), (X_test, y_test)


def tensors(X, y, device):
    return torch.tensor(X, device=device), torch.tensor(y, device=device).long()


def inputs(pixels):
    return pixels.permute(0, 3, 1, 2).float().sub_(120).div_(64)


def stepper(model, n_steps):
    """Return a function that takes one step of AdamW. No pooling's parameter decays."""
    decays = {layer.weight for layer in model if isinstance(layer, nn.Conv2d | nn.Linear)}
    groups = [
        {
            "params": [p for p in model.parameters() if (p in decays) == on],
            "weight_decay": 0.05 * on,
        }
        for on in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=n_steps + 4)

    def step(pixels, labels):
        optimiser.zero_grad()
        F.cross_entropy(model(inputs(pixels)), labels, label_smoothing=0.1).backward()
        optimiser.step()
        schedule.step()

    return step


def accuracy(make, train, test, epochs, seed, device):
    torch.manual_seed(seed)
    model, (X, y), n_batches = (
        make().to(device),
        tensors(*train, device),
        len(train[1]) // BATCH_SIZE,
    )
    step = stepper(model, epochs * max(n_batches, 1))
    for _ in range(epochs):
        for rows in torch.randperm(len(y), device=device).tensor_split(max(n_batches, 1)):
            pixels, half = X[rows], len(rows) // 2
            step(torch.cat([pixels[:half].flip(2), pixels[half:]]), y[rows])
    X, y = tensors(*test, device)
    with torch.no_grad():
        guesses = torch.cat([model.eval()(inputs(part)).argmax(1) for part in X.split(BATCH_SIZE)])
    return (guesses == y).float().mean().item()


def kept_bytes(model, pixels):
    """Return what a batch keeps for the backward pass."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(inputs(pixels))
    return sum(storages.values())


def costs(makers, train, n_turns, device):
    """Return each network's best time for a step, and its memory. They take turns."""
    batch = tensors(*(array[:BATCH_SIZE] for array in train), device)
    models = [make().to(device) for make in makers]
    steps, times = [stepper(model, n_turns) for model in models], np.empty((n_turns, len(models)))
    for turn, index in np.ndindex(times.shape):
        start = time.perf_counter()
        steps[index](*batch)
        torch.get_device_module(device).synchronize()
        times[turn, index] = time.perf_counter() - start
    return [(t, kept_bytes(m, batch[0])) for t, m in zip(times.min(axis=0), models, strict=True)]


def figure(runs):
    drawn, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for index, values in enumerate(runs.values()):
        ax.plot(100 * np.array(values), [index] * len(values), "o", color="C0", alpha=0.6)
        ax.plot(100 * np.mean(values), index, "|", color="black", markersize=16)
    ax.set(yticks=range(len(runs)), yticklabels=list(runs), xlabel="Test accuracy (%)")
    ax.invert_yaxis()
    return drawn


def conclusion(runs):
    best, others = max(USUAL, key=lambda f: np.mean(runs[f])), FUNCTIONS[len(USUAL) : -1]
    test = dunnett(*(runs[f] for f in others), control=runs[best], alternative="greater", rng=0)
    # Runs that are all alike have no statistic, and SciPy then gives a p of 0.
    chances = np.where(np.isnan(test.statistic), 1, test.pvalue)
    winners = [f"`{f}`" for f, p in zip(others, chances, strict=True) if p < SIGNIFICANCE]
    verdict = f"does not hold: {', '.join(winners)}" if winners else "holds: no function"
    regions = ttest_ind(runs[REGIONS], runs["average"], equal_var=False).pvalue
    gain = 100 * (np.mean(runs[REGIONS]) - np.mean(runs["average"]))
    return f"""The paper found that no function significantly beats the maximum and the average.
Here that {verdict} beat `{best}`, the better of the two
(Dunnett's one-sided test at {SIGNIFICANCE}; the least p is {chances.min():.2g}).
Regions change the average's accuracy by {gain:+.1f} points (Welch's test, p = {regions:.2g})."""


def build(study, width=WIDTH, epochs=EPOCHS, device="cpu", size=64):
    """Train VGG16's layout with each pooling function, on CIFAR-100 or --photographs."""
    width, epochs, n_runs = (1, 1, 2) if study.quick else (width, epochs, N_RUNS)
    train, test = images(study, size)
    shape = width, train[0].shape[1], int(train[1].max()) + 1
    makers, key = [partial(network, f, *shape) for f in FUNCTIONS], [shape, train[1], device]
    runs = {function: [] for function in FUNCTIONS}
    for seed in range(n_runs * len(FUNCTIONS)):
        function, make = FUNCTIONS[seed % len(FUNCTIONS)], makers[seed % len(FUNCTIONS)]
        fit = partial(accuracy, make, train, test, epochs, seed, device)
        runs[function].append(study.remember([*key, function, epochs, seed], fit))
    spent = study.remember(key, partial(costs, makers, train, 1 if study.quick else 20, device))
    rows = [
        [f"`{function}`", cell(runs[function]), f"{1e3 * seconds:.0f} ms", f"{kept / 1e6:.0f} MB"]
        for function, (seconds, kept) in zip(FUNCTIONS, spent, strict=True)
    ]
    data = "a folder of photographs" if study.photographs else "CIFAR-100"
    where = processor() if device == "cpu" else torch.cuda.get_device_name(device)
    return f"""## Pooling inside a network

VGG16's 13 convolutions, with batch normalisation and {width} to {8 * width} channels (the original
has 64 to 512), then a global average and a linear layer. Each of {n_runs} runs has its own seed.
It trains on {data} for {epochs} epochs of AdamW, with mirroring. The recipe is the same for all,
and not tuned. `max` and `average` are PyTorch's layers, and the others are `Pool2d`. In the last
row, a `RegionPool2d` of four regions replaces the last pooling and the global average, which gives
the linear layer four times the features.

{study.figure(figure(runs), "networks", "The accuracy of each run, by pooling function")}
{table(["Pooling", "Accuracy", "A step", "Kept for the backward pass"], rows)}
A step is {BATCH_SIZE} images, uncompiled, on {where}.

{conclusion(runs)}
"""


if __name__ == "__main__":
    main(
        "networks",
        build,
        width=(WIDTH, "the first stage's channels: 64 is VGG16"),
        epochs=(EPOCHS, "passes over the training images"),
        device=("cpu", "or cuda"),
        size=(64, "the side that --photographs are resized to, from 32"),
    )
