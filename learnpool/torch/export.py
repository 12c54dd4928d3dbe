"""Writing a fitted model as ONNX, from the graph of its module."""

import json
import logging
import os
import warnings
from typing import Any

import numpy as np
import onnxruntime
import torch
from sklearn.base import is_regressor
from torch import Tensor, nn

from learnpool import __version__
from learnpool._utils.files import replacing
from learnpool.backends import Array, open_backend, spans, to_numpy
from learnpool.encoding.geometry import resampled
from learnpool.estimators.image_model import ImageModel
from learnpool.estimators.scoring import image_blocks
from learnpool.torch.models import Model, file_unit, to_module

TOLERANCE = 0.005
"""In a probability, or in standard deviations of a number."""

_N_MADE_UP, _BATCH_SIZE = 12, 8
_WHITES = {"8-bit": 255, "16-bit": 65535}


class _Outputs(nn.Module):
    def __init__(self, module: Model, model: Any) -> None:
        super().__init__()
        self.module, self._numbers = module, is_regressor(model)
        self._tags = not self._numbers and model.multilabel_

    def forward(self, images: Tensor) -> Tensor:
        if self._numbers:
            return self.module(images)
        scores = self.module.scores(images)
        return scores.sigmoid() if self._tags else scores.softmax(1)


def _made_up(model: Any) -> Array:
    """Return images on the model's scale, with detail of every size as photographs have it."""
    rng, (*size, bands), scale = np.random.default_rng(0), model.image_shape_, _scale_of(model)
    noise = sum(
        resampled(rng.standard_normal((_N_MADE_UP, n, n, bands), np.float32), size) / n**0.5
        for n in 2 ** np.arange(1, max(size).bit_length() + 1)
    )
    images = scale.low + np.clip(0.5 + 0.4 * noise, 0, 1) * np.subtract(scale.high, scale.low)
    return images.astype(scale.dtype)


def _scale_of(model: Any) -> Any:
    return model.encoder_.pixel_scale_


def _metadata(model: Any) -> dict[str, Any]:
    kind = "numbers" if is_regressor(model) else "tags" if model.multilabel_ else "classes"
    known, scale = model.image_format_, _scale_of(model)
    size = dict(zip(("height", "width", "bands"), map(int, model.image_shape_), strict=True))
    how = {"filter": "bilinear", "aspect": "keep" if known and known.padded else "stretch"}
    white = _WHITES.get(known.kind) if known else None
    return {
        "learnpool": __version__,
        "task": kind,
        "classes": model._names.reshape(-1).tolist(),
        "resize": size | how,
        "range": [0, white] if white else [scale.minimum, scale.maximum],
    }


def _serialised(outputs: nn.Module, example: Array, name: str, metadata: dict[str, Any]) -> bytes:
    # The exporter reports on PyTorch's own insides, about which a user can do nothing.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                outputs.eval(),
                (torch.from_numpy(example),),
                input_names=["images"],
                output_names=[name],
                dynamic_shapes=({0: torch.export.Dim("n")},),
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    # Nodes carry stack traces, with the paths of this computer.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(
        {k: json.dumps(v, default=str) for k, v in metadata.items()}
    )
    return bytes(program.model_proto.SerializeToString())


def write_checked(model: Any, path: str | os.PathLike[str], X: Any) -> float:
    """Do what ``learnpool.export_onnx`` documents."""
    if not isinstance(model, ImageModel):
        raise ValueError(f"Only models of images are exported, got {type(model).__name__}.")
    outputs, numbers = _Outputs(to_module(model), model), is_regressor(model)
    dtype = np.uint8 if _scale_of(model).dtype == "uint8" else np.float32
    example = np.zeros((2, *model.image_shape_), dtype)
    name = "predictions" if numbers else "probabilities"
    content = _serialised(outputs, example, name, _metadata(model))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    X = _made_up(model) if X is None else X
    with open_backend("cpu", None) as backend:
        found = [
            session.run(None, {"images": (to_numpy(images[b]) / file_unit(model)).astype(dtype)})[0]
            for images in image_blocks(model, backend, X)
            for b in spans(len(images), _BATCH_SIZE)
        ]
    expected = model._outputs(model._scores(X))
    errors = np.abs(np.concatenate(found).reshape(expected.shape) - expected)
    error = float((errors / model.target_scale_ if numbers else errors).max())  # type: ignore[attr-defined]
    if not error <= TOLERANCE:
        raise ValueError(
            f"ONNX Runtime's {name} differ from the model's by {error:.4f}, which is more than "
            f"{TOLERANCE}. Nothing was written."
        )
    with replacing(path) as file:
        file.write(content)
    return error
