"""The way to ONNX, which loads PyTorch only when it is taken."""

import os
from importlib.util import find_spec
from typing import Any

from learnpool.errors import MissingExtraError


def export_onnx(model: Any, path: str | os.PathLike[str], X: Any = None) -> float:
    """Write a fitted ``ImageClassifier`` or ``ImageRegressor`` as an ONNX file.

    Its input "images" is any number of images (n, height, width, bands): uint8 after a fit on uint8
    arrays, and otherwise float32. Its output is "probabilities" or "predictions".

    First, ONNX Runtime must agree with the model on the images or files ``X``, or by default on
    made-up ones: within 0.005 in a probability, or in standard deviations of a number. The largest
    difference is returned.
    """
    if missing := [name for name in ("torch", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise MissingExtraError(
            f'Export needs {", ".join(missing)}: install learnpool with pip install ".[onnx]".'
        )
    from learnpool.torch.export import write_checked

    return write_checked(model, path, X)
