"""Learned regions against tuned global average pooling, on a frozen ResNet-18. Needs timm.

In the second task position matters: of two photographs side by side, the left one's class counts.
"""

import argparse

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_limits

from learnpool import LearnedPoolingClassifier, random_splits
from learnpool.datasets import load_image_folder


@torch.no_grad()
def feature_maps(network, images):
    mean, std = (np.float32(network.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = torch.from_numpy((images / np.float32(255) - mean) / std).permute(0, 3, 1, 2)
    maps = [network.forward_features(batch) for batch in pixels.split(16)]
    return torch.cat(maps).permute(0, 2, 3, 1).numpy()


def compare(title, maps, y, splits):
    steps = make_pipeline(FunctionTransformer(), StandardScaler(), LogisticRegression(max_iter=500))
    grid = {
        "functiontransformer__func": [None, np.sqrt],
        "logisticregression__C": [0.001, 0.01, 0.1, 1],
    }
    contenders = {
        "learned regions": (LearnedPoolingClassifier(random_state=0), maps),
        "tuned average": (GridSearchCV(steps, grid), maps.mean(axis=(1, 2))),
    }
    for name, (model, X) in contenders.items():
        # On problems this small, NumPy's and SciPy's threads only get in each other's way.
        with threadpool_limits(1):
            scores = [100 * model.fit(X[a], y[a]).score(X[b], y[b]) for a, b in splits]
        print(
            f"{title}, {name}: {np.mean(scores):.2f} +/- {np.std(scores, ddof=1):.2f}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="one sub-folder of 130 or more photographs for each class")
    paths, y = load_image_folder(parser.parse_args().folder, return_X_y=True)
    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    images = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in paths])
    splits = random_splits(y)
    compare("As they are", feature_maps(network, images), y, splits)
    # The photograph on the right is one of a few that are then neither trained nor tested on.
    spare = np.arange(len(y)) % 13 == 0
    right = images[np.random.default_rng(0).choice(np.flatnonzero(spare), len(y))]
    pairs = np.concatenate([images[:, :, 56:168], right[:, :, 56:168]], axis=2)
    splits = [(a[~spare[a]], b[~spare[b]]) for a, b in splits]
    compare("Side by side", feature_maps(network, pairs), y, splits)


if __name__ == "__main__":
    main()
