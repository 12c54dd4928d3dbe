"""How much each position of an image contributed to a class's score."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.validation import check_images
from learnpool.backends import Array, Backend, Codes, open_backend, to_numpy
from learnpool.datasets.image_files import image_sizes, is_path
from learnpool.encoding.base import as_encoder
from learnpool.encoding.geometry import area_shares
from learnpool.estimators.augmentation import View
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.estimators.inheritance import opened
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.scoring import image_blocks
from learnpool.layers import Chain, Site, front, shapes
from learnpool.layers.chain import coverage
from learnpool.storage.codes import CodeReader

_N_NODES = 32


class Evidence(NamedTuple):
    """``values.sum() + bias`` is the model's score for the class ``label``.

    ``values`` is (height, width). ``bias`` is the score of the training images' mean map.
    """

    values: Array
    bias: float
    label: Any


def _of_map(
    backend: Backend, classifier: LearnedPoolingClassifier, maps: Array, direction: Array
) -> tuple[Array, float]:
    """Integrate the gradient for the regions' input, from the mean map to this one."""
    xp, reader = backend.xp, CodeReader(backend, classifier.code_scale_)
    ahead = front(classifier.layers_)
    inner = shapes(ahead, classifier.map_shape_)
    inputs = Chain(ahead, Site(backend, inner[0]))(reader.codes(reader.compact(maps)))
    head = Chain(classifier.layers_[len(ahead) :], Site(backend, inner[-1], passes_gradient=True))
    mean = backend.asarray(classifier.mean_map_, np.float32).reshape(1, -1, inputs.data.shape[2])
    change = inputs.values() - mean
    nodes, weights = np.polynomial.legendre.leggauss(_N_NODES)
    nodes, weights = np.append(0, (nodes + 1) / 2), np.append(0, weights / 2)
    line = mean + backend.asarray(nodes[:, None, None], np.float32) * change
    scores, backward = head.forward(Codes.plain(xp, line))
    slopes = backward(backend.asarray([np.outer(weights, direction)], np.float32))
    cells = to_numpy((slopes.sum(axis=0) * change[0]).sum(axis=1)).astype(float)
    cells = cells @ coverage(ahead, inner[0])
    return cells.reshape(classifier.map_shape_[:2]), float(to_numpy(scores[0, 0]) @ direction)


def _direction(classes: Array, label: Any) -> Array:
    """With two classes, the score is the difference, as in ``decision_function``."""
    chosen = np.array([name == label for name in classes.tolist()], float)
    if not chosen.any():
        raise ValueError(f"label must be one of the model's classes_, got {label!r}.")
    return 2 * chosen - 1 if len(classes) == 2 else chosen


def _spread(values: Array, size: tuple[int, ...]) -> Array:
    """Return (height, width) at another size, with the same sum."""
    down, across = map(area_shares, size, values.shape)
    return down @ values @ across.T


def _unpadded(values: Array, margins: Array) -> Array:
    """Give what lies in the padding to the edges that it repeats."""
    for axis, (before, after) in enumerate(margins):
        starts = [0, *range(before + 1, values.shape[axis] - after)]
        values = np.add.reduceat(values, starts, axis)
    return values


def evidence_map(model: Any, image: Any, label: Any = None) -> Evidence:
    """Return how much each pixel's position contributed to the score for ``label``.

    ``model`` is a fitted ``ImageClassifier``, and ``image`` one array or path; or it is a
    ``LearnedPoolingClassifier``, and ``image`` one map. ``label`` is by default the prediction.

    The values are integrated gradients, from the mean training map. They add up exactly for a
    linear model, and within the integration's small error for the others.
    """
    check_is_fitted(model)
    X = [image] if is_path(image) else image[None] if hasattr(image, "shape") else np.array([image])
    label = model.predict(X)[0] if label is None else label
    direction = _direction(model.classes_, label)
    if not isinstance(model, ImageClassifier):
        with open_backend(model.device, model.n_jobs) as backend:
            return Evidence(*_of_map(backend, model, model._checked(X), direction), label)
    size = tuple(image_sizes(X)[0]) if is_path(image) else check_images(X).shape[1:3]
    views = View().oriented(model.orientations_, model.averages_mirrors_)
    values, bias = np.zeros(model.image_shape_[:2] or size), 0.0
    with opened(model) as (backend, _):
        (images,) = image_blocks(model, backend, X)
        encoder = as_encoder(model.encoder_)
        encode = encoder.block_encoder(backend, images).encode
        for view in views:
            cells, bias = _of_map(backend, model.classifier_, encode(view(images)), direction)
            down, across = encoder.footprints() or map(np.eye, cells.shape)
            values += view.restored(_spread(down.T @ cells @ across, values.shape)[None])[0]
    if model.image_format_:
        values = _unpadded(values, model.image_format_.margins(size))
    return Evidence(_spread(values, size) / len(views), bias, label)
