"""A fitted model as a module."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from learnpool import layers, tuning
from learnpool.backends import Array
from learnpool.backends.base import ROOT_OFFSET
from learnpool.estimators.image_model import ImageModel
from learnpool.estimators.pooling_model import LearnedPooling
from learnpool.estimators.scoring import averaged_views
from learnpool.storage.codes import LEVELS, CodeScale
from learnpool.torch.encoders import Constants, encoder_module, root
from learnpool.torch.layers import Pooling, Regions


def _parameter(array: Array) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.ascontiguousarray(array, np.float32)))


class _Codes(Constants):
    """Brings maps to about [0, 1] as the store does, or ``as_bytes`` to the stored numbers."""

    def __init__(self, scale: CodeScale, as_bytes: bool) -> None:
        super().__init__(floor=scale.floor, span=scale.span)
        self._rounded, self._as_bytes = scale.rounded, as_bytes

    def forward(self, maps: Tensor) -> Tensor:
        codes = (maps - self.floor) / self.span
        if not self._rounded:
            return codes
        exact = (LEVELS * root(codes)).clamp(max=LEVELS)
        levels = exact + (exact.round() - exact).detach()
        return levels if self._as_bytes else (levels / LEVELS) ** 2


class _Standardised(Constants):
    def __init__(self, degree: int, mean: Array, scale: Array) -> None:
        super().__init__(mean=mean, scale=scale)
        self._degree = int(degree)

    def forward(self, values: Tensor) -> Tensor:
        if self._degree > 1:
            roots = (values.abs() + ROOT_OFFSET).sqrt()
            roots = roots.sqrt() if self._degree == 4 else roots
            values = values.sign() * (roots - ROOT_OFFSET ** (1 / self._degree))
        return (values - self.mean) * self.scale


class _Mixing(nn.Module):
    def __init__(self, layer: layers.Mixing, reads_bytes: bool) -> None:
        super().__init__()
        degree, side = 1 if layer.inner or reads_bytes else 2, layer.window
        self.standardise = _Standardised(degree, layer.mean, layer.scale)
        filters = layer.weights.reshape(side, side, len(layer.mean), -1).transpose(3, 2, 0, 1)
        self.weight, self.bias = _parameter(filters), _parameter(layer.bias)
        self._margins = 2 * ((side - 1) // 2, side // 2) if layer.inner else (0, 0)

    def forward(self, maps: Tensor) -> Tensor:
        planes = F.pad(self.standardise(maps).permute(0, 3, 1, 2), self._margins)
        return F.conv2d(planes, self.weight, self.bias).relu().permute(0, 2, 3, 1)


class _Windows(Pooling):
    members: Tensor

    def __init__(self, layer: layers.Window, shape: tuple[int, ...]) -> None:
        members, grid, _ = layer.pooling.windows(shape)
        super().__init__(layer.function, shape[2], members.shape[1], False, tuning.CODE_UNIT)
        self.register_buffer("members", torch.tensor(members.T.reshape(-1, *grid)))

    def forward(self, maps: Tensor) -> Tensor:
        return self.pool(maps, maps.flatten(1, 2)[:, self.members].transpose(0, 1))


class _Linear(nn.Module):
    def __init__(self, layer: layers.Linear) -> None:
        super().__init__()
        self.weight, self.bias = _parameter(layer.coef), _parameter(layer.intercept)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)


def _layer_module(layer: layers.Layer, shape: tuple[int, ...], reads_bytes: bool) -> nn.Module:
    match layer:
        case layers.Mixing():
            return _Mixing(layer, reads_bytes)
        case layers.Window():
            return _Windows(layer, shape)
        case layers.Regions():
            module = Regions(layer.function, layer.weights, tuning.CODE_UNIT)
            module.raw_regions.requires_grad_(not layer.frozen)
            return module
        case layers.Scaling():
            return _Standardised(layer.root, layer.mean, layer.scale)
        case layers.Linear():
            return _Linear(layer)
    raise ValueError(f"A model with {type(layer).__name__} cannot become a module.")


def file_unit(model: Any) -> float:
    """Return what a value of the model's files is multiplied by when they are read."""
    known = getattr(model, "image_format_", None)
    return 257.0 if known and known.kind == "8-bit" else 1.0


class Model(Constants):
    """``encoder`` gives maps, and ``head`` their scores, which are averaged over any views."""

    def __init__(self, model: Any) -> None:
        of_images, self._numbers = isinstance(model, ImageModel), is_regressor(model)
        head = model._head_ if of_images else model
        views, variations = averaged_views(model) if of_images else ([], None)
        numbers = (
            {"mean": model.target_mean_, "scale": model.target_scale_} if self._numbers else {}
        )
        super().__init__(**numbers)
        self.encoder = encoder_module(model.encoder_) if of_images else nn.Identity()
        as_bytes = head.code_scale_.rounded and isinstance(head.layers_[0], layers.Mixing)
        pairs = zip(head.layers_, layers.shapes(head.layers_, head.map_shape_), strict=False)
        self.head = nn.Sequential(
            _Codes(head.code_scale_, as_bytes),
            *(_layer_module(*pair, as_bytes and not i) for i, pair in enumerate(pairs)),
        )
        self.input_shape = tuple(model.image_shape_ if of_images else model.map_shape_)
        self._unit, self._binary = file_unit(model), len(model._names) == 2
        self._binary = self._binary and not self._numbers and not model.multilabel_
        self._views = [(v.turns, v.flipped, v.mirrored) for v in views] or [(0, False, False)]
        pairing = variations and variations.pairing
        partners = torch.tensor(pairing.partners(head.map_shape_[2])) if pairing else None
        self.register_buffer("partners", partners)

    def scores(self, X: Tensor) -> Tensor:
        """Return the last layer's output, (n, outputs)."""
        given, shape = tuple(X.shape[1:]), self.input_shape
        if shape not in (given, (*given, 1), (1, 1, *given)):
            raise ValueError(f"X must have shape (n, *{shape}), got {tuple(X.shape)}.")
        images, each = X.to(next(self.head.parameters()).dtype).reshape(-1, *shape) * self._unit, []
        for turns, flipped, mirrored in self._views:
            view = images
            for _ in range(turns):
                view = view.transpose(1, 2).flip(1)
            axes = [1] * flipped + [2] * mirrored
            each.append(self.head(maps := self.encoder(view.flip(axes) if axes else view)))
            if self.partners is not None:
                each.append(self.head(maps.flip(2)[..., self.partners]))
        return sum(each[1:], each[0]) / len(each)

    def forward(self, X: Tensor) -> Tensor:
        """Return what ``decision_function`` does, or a regressor's ``predict``."""
        scores = self.scores(X)
        if self._numbers:
            return (scores * self.scale + self.mean).reshape(-1, *self.mean.shape)
        return scores[:, 1] - scores[:, 0] if self._binary else scores


def to_module(model: Any) -> Model:
    """Return a fitted model as a module, in evaluation mode.

    It takes tensors like the arrays that the model was fitted on, with the bands last, and returns
    ``decision_function``'s scores or a regressor's predictions. After a fit on 8-bit files it takes
    (n, height, width, bands) in 0 to 255, at the model's ``image_shape_``. It does not check the
    pixels' scale.

    The parameters of ``head`` can be fine-tuned: any mixing layers, the pooling functions, regions
    that were not frozen, and the linear layer. So can a network, after
    ``module.encoder.requires_grad_()``.
    """
    if not isinstance(model, ImageModel | LearnedPooling):
        raise ValueError(f"model must be one of learnpool's classifiers or regressors: {model!r}.")
    check_is_fitted(model)
    return Model(model).eval()
