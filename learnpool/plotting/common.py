"""What the displays share."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from learnpool.backends import Array, to_numpy
from learnpool.datasets.image_files import is_file, read_image
from learnpool.encoding.base import Encoder
from learnpool.estimators.image_model import ImageModel

PLAIN: dict[str, Any] = {"parse_math": False}
"""Keeps users' text from being read as a formula."""

_LONGEST_NAME = 24
_LARGEST_PICTURE = 1024


def new_axes(ax: Any, size: tuple[float, float]) -> Any:
    """Return ``ax``, or else the axes of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def new_panels(n: int, size: tuple[float, float], n_columns: int = 4) -> tuple[Any, list[Any]]:
    """Return a new figure, and ``n`` axes of that size in rows."""
    import matplotlib.pyplot as plt

    n_columns = min(n, n_columns)
    n_rows = -(-n // n_columns)
    figure = plt.figure(figsize=(n_columns * size[0], n_rows * size[1]), layout="constrained")
    return figure, [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(n)]


def short(name: Any, longest: int = _LONGEST_NAME) -> str:
    """Return a name that fits beside a figure."""
    text = " ".join(str(name).encode(errors="replace").decode().split())
    half = longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def steps_of(estimator: Any) -> list[Any]:
    """Return the fitted parts of a model, in order."""
    if hasattr(estimator, "raw_regions"):  # A layer of learnpool.torch.
        return [estimator]
    check_is_fitted(estimator)
    steps = [s for _, s in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    last = steps[-1]
    return [last.encoder_, last._head_] if isinstance(last, ImageModel) else steps


def regions_and_encoder(estimator: Any) -> tuple[Any, Any]:
    """Return the part that has the pooling regions, and the one that feeds it."""
    steps = steps_of(estimator)
    for before, step in zip([None, *steps], steps, strict=False):
        if hasattr(step, "pooling_weights_"):
            return step, before
    raise ValueError(
        f"{type(estimator).__name__} has no pooling regions. Pass an ImageClassifier, a "
        "LearnedPoolingClassifier, a FixedPooling, or a Pipeline with one of them."
    )


def image_aspect(encoder: Any) -> float | None:
    """Return the width over the height of a step's images, if it knows them."""
    shape = getattr(encoder, "image_shape_", None)
    return shape[1] / shape[0] if shape else None


def drawable(step: Any) -> Encoder:
    """Return what a step can tell of its channels: nothing, unless it is one of our encoders."""
    return step if isinstance(step, Encoder) else Encoder()


def picture(image: Any) -> Array:
    """Return an array or a file as RGB in [0, 1]. All but bytes are stretched to that range."""
    pixels = np.atleast_3d(
        read_image(image, _LARGEST_PICTURE) if is_file(image) else to_numpy(image)
    )
    step = -(-max(pixels.shape[:2]) // _LARGEST_PICTURE)
    low, high = (0, 255) if pixels.dtype == np.uint8 else (float(pixels.min()), float(pixels.max()))
    rgb = (pixels[::step, ::step].astype(float) - low) / (high - low or 1)
    return rgb if rgb.shape[2] == 3 else rgb.mean(axis=2, keepdims=True).repeat(3, axis=2)


def mosaic(tiles: Array, n_columns: int, gap: int = 1) -> Array:
    """Lay RGB tiles (n, height, width, 3) out in rows, on white."""
    spare = -len(tiles) % n_columns
    padded = np.pad(tiles, ((0, spare), (0, gap), (0, gap), (0, 0)), constant_values=1)
    rows = padded.reshape(-1, n_columns, *padded.shape[1:]).swapaxes(1, 2)
    return rows.reshape(-1, n_columns * padded.shape[2], 3)[:-gap, :-gap]
