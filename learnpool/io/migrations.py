"""Rewriting the manifests of older model files, one format at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from learnpool.encoding.pixels import smaller_white

Node = dict[str, Any]
"""An object in a manifest: its "class", its "params" and its "fitted" attributes."""


def _object(name: str, **params: Any) -> Node:
    return {"class": name, "params": params, "fitted": {}}


def _layers(node: Node, arrays: dict[str, Any]) -> list[Node]:
    """Take the attributes of a format 1 classifier that have become fields of its layers."""
    take, layers = node["fitted"].pop, []
    if window := take("window_pooling_"):
        layers.append(_object("Window", pooling=window))
    if mixer := take("mixing_"):
        # Format 1 scales each cell of a window apart. The weights take that over.
        fields = mixer["params"]
        keys = [fields[name]["array"] for name in ("weights", "bias", "mean", "scale")]
        weights, bias, mean, scale = (arrays[key].astype(float) for key in keys)
        cells = fields["window"] ** 2
        first_mean, first_scale = (np.tile(a[: len(a) // cells], cells) for a in (mean, scale))
        bias = bias + ((first_mean - mean) * scale) @ weights
        weights = weights * (scale / first_scale)[:, None]
        new = (weights, bias, mean[: len(mean) // cells], scale[: len(scale) // cells])
        arrays.update({key: array.astype(np.float32) for key, array in zip(keys, new, strict=True)})
        layers.append(_object("Mixing", **fields))
    frozen = node["params"]["freeze_regions"]
    return [
        *layers,
        _object(
            "Regions", weights=take("pooling_weights_"), function=take("pooling_"), frozen=frozen
        ),
        _object(
            "Scaling", root=take("root_"), mean=take("feature_mean_"), scale=take("feature_scale_")
        ),
        _object("Linear", coef=take("coef_"), intercept=take("intercept_"), alpha=take("alpha_")),
    ]


def _to_format_2(node: Node, arrays: dict[str, Any]) -> None:
    params = node["params"]
    if node["class"] == "PixelScale":
        # Format 1 knows only the peak that 95% of the training images exceed.
        dim = params.pop("dim")
        del params["narrow"]
        peak = max(-params["low"], params["high"])
        params.update(faint=min(smaller_white(peak), dim / 2), binary=False)
    if node["class"] == "LearnedPoolingClassifier" and node["fitted"]:
        node["fitted"]["layers_"] = {"tuple": _layers(node, arrays)}


def _to_format_3(node: Node, arrays: dict[str, Any]) -> None:
    fitted = node["fitted"]
    if node["class"] in ("ImageClassifier", "LearnedPoolingClassifier") and fitted:
        fitted["multilabel_"] = False
    if node["class"] == "ImageClassifier" and fitted:
        fitted["orientations_"] = {"tuple": [{"tuple": [False, 0]}]}
        if fitted["encoder_"]["class"] == "PatchEncoder":
            fitted["encoder_"]["fitted"]["image_format_"] = fitted["image_format_"]


# Each step edits one object in place, from the format of its key to the next.
_STEPS = {1: _to_format_2, 2: _to_format_3}
FORMAT_VERSION = max(_STEPS) + 1


def _visit(node: Any, step: Callable[[Node], None]) -> None:
    """Apply ``step`` to every object in ``node``, parts before their owners."""
    if isinstance(node, list | dict):
        for child in node.values() if isinstance(node, dict) else node:
            _visit(child, step)
    if isinstance(node, dict) and node.keys() == {"class", "params", "fitted"}:
        step(node)


def migrate(manifest: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Rewrite a manifest and its arrays, in place, in the present format."""
    while manifest["format"] < FORMAT_VERSION:
        _visit(manifest["model"], partial(_STEPS[manifest["format"]], arrays=arrays))
        manifest["format"] += 1
