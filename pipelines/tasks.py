"""The default model on five real tasks, from scratch and on networks, beside a linear probe."""

import csv
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from study import FROZEN, main, measured, processor
from threadpoolctl import threadpool_limits

from learnpool import ImageClassifier, NetworkEncoder, compare_classifiers, random_splits
from learnpool.datasets import get_data_home, load_image_folder

TASKS = ("caltech101", "genki", "elpv", "spoken-digits", "scenes")
TIMED = ("caltech101", "genki")
RESNET, VIT = "resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
ENCODERS = {"From scratch": None, "On ResNet-18": RESNET, "On ViT-Tiny": VIT}
KINDS = ("learned", "frozen soft")


def load(study, name):
    """Return paths, labels, any groups, and the splits."""
    if study.quick:
        paths, y = study.digit_files()
        return np.array(paths), y, None, random_splits(y, 1, 8, 8)
    folder = get_data_home(study.data_home) / name
    if name == "scenes":
        paths, y = load_image_folder(folder, return_X_y=True)
        return paths, y, None, random_splits(y)
    train, test = (
        list(csv.DictReader((folder / f"{part}.csv").read_text().splitlines()))
        for part in ("train", "test")
    )
    columns = {key: np.array([row[key] for row in train + test]) for key in train[0]}
    paths = np.array([folder / path for path in columns["path"]])
    split = np.split(np.arange(len(paths)), [len(train)])
    return paths, columns["label"], columns.get("speaker"), [split]


def default_model(network):
    return ImageClassifier(
        network and NetworkEncoder(network), class_weight="balanced", random_state=0
    )


def ours(network, paths, y, groups, train, test):
    """Return the balanced accuracy of the default classifier, and of it with fixed regions."""
    results = compare_classifiers(
        default_model(network),
        {"learned": {"calibrate": False}, "frozen": FROZEN},  # A temperature changes no accuracy.
        (paths[train], y[train], None if groups is None else groups[train]),
        (paths[test], y[test]),
    )
    print(network, results["learned"].model.classifier_, flush=True)
    predictions = (r.model.classes_[r.scores.argmax(axis=1)] for r in results.values())
    return [balanced_accuracy_score(y[test], each) for each in predictions]


def averages(paths):
    """Return ResNet-18's averaged maps of layers 3 and 4."""
    import timm
    import torch

    network = timm.create_model(RESNET, pretrained=True, features_only=True, out_indices=(3, 4))
    network = network.eval().to(memory_format=torch.channels_last)
    mean, std = (255 * torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    def read(path):
        return np.asarray(Image.open(path).convert("RGB").resize((224, 224)))

    blocks = []
    with torch.inference_mode(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for some in np.array_split(paths, -(-len(paths) // 8)):
            pixels = (torch.from_numpy(np.stack(list(pool.map(read, some)))) - mean) / std
            blocks.append([m.mean((2, 3)).numpy() for m in network(pixels.permute(0, 3, 1, 2))])
    return [np.concatenate(layer) for layer in zip(*blocks, strict=True)]


def fit_probe(features, y, groups):
    folds = StratifiedKFold(3, shuffle=True, random_state=0) if groups is None else GroupKFold(4)
    regression = LogisticRegressionCV(
        alphas=np.logspace(3, -1, 5),
        cv=list(folds.split(features, y, groups)),
        scoring="balanced_accuracy",
        class_weight="balanced",
        max_iter=500,
        l1_ratios=(0,),
    )
    # On problems this small, NumPy's and SciPy's threads only get in each other's way.
    with threadpool_limits(1):
        return make_pipeline(StandardScaler(), regression).fit(features, y)


def probes(paths, y, groups, splits):
    """Return the balanced accuracy of each layer's probe in each split."""

    y = np.unique(y, return_inverse=True)[1]  # With class weights, the probe takes no text.

    def score(X, train, test):
        probe = fit_probe(X[train], y[train], None if groups is None else groups[train])
        return balanced_accuracy_score(y[test], probe.predict(X[test]))

    layers = averages(paths)
    return [[score(X, *split) for X in layers] for split in splits]


def seconds(paths, y):
    """Time the network alone, and the three fits from files, once all has been loaded."""
    y = np.unique(y, return_inverse=True)[1]
    fits = [
        lambda X, _: averages(X),
        lambda X, y: fit_probe(averages(X)[1], y, None),
        *(default_model(network).fit for network in (None, RESNET)),
    ]
    few, times = np.r_[:15, -15:0], []
    for fit in fits:
        fit(paths[few], np.repeat([0, 1], 15))
        start = time.perf_counter()
        fit(paths, y)
        times.append(time.perf_counter() - start)
    return times


def cell(values, n_splits=1):
    if not len(values):
        return ""
    spread = f" ± {100 * np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    count = f", in {len(values)} of {n_splits} splits" * (len(values) < n_splits)
    return f"{100 * np.mean(values):.1f}{spread}{count}"


def accuracies(study, name):
    """Yield each row's title, its score in each finished split, and the number of splits."""
    paths, y, groups, splits = load(study, name)
    for title, network in list(ENCODERS.items())[: 1 if study.quick else None]:
        fit = partial(ours, network, paths, y, groups)
        runs = study.finished(*(([name, network, y, *s], partial(fit, *s)) for s in splits))
        for kind, values in zip(KINDS, np.reshape(runs, (-1, 2)).T, strict=True):
            yield f"{title}, {kind}", values, len(splits)
    if not study.quick:
        runs = study.finished(([name, "probes", y], partial(probes, paths, y, groups, splits)))
        for layer, values in zip((3, 4), np.reshape(runs, (-1, 2)).T, strict=True):
            yield f"Probe on ResNet-18, layer {layer}", values, len(splits)


def accuracy_rows(study, tasks):
    for row in zip(*(list(accuracies(study, name)) for name in tasks), strict=True):
        titles, values, n_splits = zip(*row, strict=True)
        mean = [np.mean(list(map(np.mean, values)))] if all(map(len, values)) else []
        yield [titles[0], *map(cell, values, n_splits), cell(mean)]


def time_row(study, name):
    paths, y, _, [(train, _)] = load(study, name)
    if not (runs := study.finished(([name, "seconds"], partial(seconds, paths[train], y[train])))):
        return [f"`{name}`"]
    network, probe, *fits = runs[0]
    ours = (f"{s:.0f} s, {s / probe:.2f}x" for s in fits)
    return [f"`{name}`", f"{probe:.0f} s", f"{network:.0f} s", *ours]


def build(study):
    """Score and time the defaults on real tasks. Needs the torch extra."""
    times = [time_row(study, name) for name in (() if study.quick else TIMED)]
    tasks = TASKS[: 1 if study.quick else None]
    header = ["Model", *(f"`{name}`" for name in tasks), "Mean"]
    return f"""## Real tasks

Balanced accuracy of `ImageClassifier(encoder, class_weight="balanced")`, with no other setting, on
the fixed splits of [four tasks](../data/README.md#other-tasks) and ten splits of `scenes`. "Frozen
soft" is the classifier that the default chose, with a fixed grid of Gaussians as its regions.
A probe is a logistic regression on a layer's standardised average, with the same class weights
and a cross-validated penalty. Sampling alone moves a figure by about 0.8 on `caltech101`, 1.6 on
`elpv` and 1.1 on the others. The networks are timm's `{RESNET}` and
`{VIT}`.

{measured(header, accuracy_rows(study, tasks))}
The time of `fit`, from files, beside that of layer 4's probe in the same run. Ours includes the
trial and calibration. All ran on {processor()}.

{measured(["Task", "Probe", "Its network alone", "From scratch", "On ResNet-18"], times)}"""


if __name__ == "__main__":
    main("tasks", build)
