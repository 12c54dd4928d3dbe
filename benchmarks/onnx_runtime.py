"""Time the predictions of exported models beside learnpool's own, on one image and on 1,000."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from timing import best_times

from learnpool import export_onnx, load
from learnpool.datasets import fetch_cifar10, load_image_folder

N_IMAGES = 1000


def images_for(model, args):
    if not model.image_format_:
        return fetch_cifar10(subset="test", data_home=args.data, return_X_y=True)[0][:N_IMAGES]
    paths = load_image_folder(args.photographs, return_X_y=True)[0][:N_IMAGES]
    words = model.image_format_.stack([model.image_format_.open(path) for path in paths])
    return np.rint(words / 257).astype(np.uint8)


def compare(model, X):
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(model, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path)
    dtype = np.float32 if model.image_format_ else np.uint8

    def theirs(X, size):
        blocks = (X[i : i + size].astype(dtype) for i in range(0, len(X), size))
        return np.concatenate([session.run(None, {"images": block})[0] for block in blocks])

    sizes = best_times({size: partial(theirs, X[:32], size) for size in (1, 4, 32)})
    size, cells = min(sizes, key=sizes.get), []
    for some, repeats in ((X[:1], 10), (X, 1)):
        runs = {"ours": partial(model.predict_proba, some), "theirs": partial(theirs, some, size)}
        # Apart, because ONNX Runtime's threads spin for a while after a call.
        times = [best_times({name: run}, repeats=repeats)[name] for name, run in runs.items()]
        cells.append(" and ".join(f"{1e3 * seconds:,.1f}" for seconds in times) + " ms")
    return [*cells, f"{np.abs(theirs(X, size) - model.predict_proba(X)).max():.1e}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="of CIFAR-10, or of 8-bit files")
    parser.add_argument("--photographs", help="a folder of classes, for the models of files")
    parser.add_argument("--data", help="the folder of CIFAR-10")
    args = parser.parse_args()
    print("learnpool, and then ONNX Runtime at its best batch size.\n")
    print(f"| Model | One image | {N_IMAGES:,} | Largest difference |\n|---|---|---|---|")
    for path in args.models:
        model = load(path).set_params(device="cpu", verbose=0)
        print(
            f"| {path.stem} |", " | ".join(compare(model, images_for(model, args))), "|", flush=True
        )


if __name__ == "__main__":
    main()
