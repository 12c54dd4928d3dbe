"""Model files: NumPy arrays and one JSON manifest in an ``.npz``. Reading one runs no code."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from learnpool import __version__
from learnpool._utils.files import replacing
from learnpool._utils.parts import Default
from learnpool.backends import on_gpu, to_numpy
from learnpool.encoding import EncoderStack, EncoderUnion, NetworkEncoder, ObjectBank, PatchEncoder
from learnpool.encoding.descriptors import DESCRIPTORS
from learnpool.encoding.dictionaries import DICTIONARIES
from learnpool.encoding.encodings import ENCODINGS
from learnpool.encoding.object_bank.detectors import Detectors
from learnpool.encoding.pixels import PixelScale
from learnpool.encoding.resizing import ImageFormat
from learnpool.errors import ModelFileError
from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.defaults import DefaultClassifier, DefaultEncoder, DefaultRegressor
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.estimators.image_regressor import ImageRegressor
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.pooling_regressor import LearnedPoolingRegressor
from learnpool.estimators.recipes import SOLVERS
from learnpool.io.migrations import FORMAT_VERSION, migrate
from learnpool.layers import Linear, Mixing, Regions, Scaling, Window
from learnpool.pooling import FixedPooling, WindowPooling
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.storage import CodeScale
from learnpool.training import RegionL2, Smoothness

_ESTIMATORS = (
    *(FixedPooling, ImageClassifier, ImageRegressor),
    *(LearnedPoolingClassifier, LearnedPoolingRegressor),
    *(EncoderStack, EncoderUnion, NetworkEncoder, ObjectBank, PatchEncoder),
)
_NAMED_PARTS = (DESCRIPTORS, DICTIONARIES, ENCODINGS, POOLING_FUNCTIONS, SOLVERS)
_CLASSES: tuple[type, ...] = (
    *_ESTIMATORS,
    *(part for table in _NAMED_PARTS for part in table.values()),
    *(Augmentation, DefaultClassifier, DefaultEncoder, DefaultRegressor),
    *(Detectors, FrozenEstimator, ImageFormat),
    *(Window, Mixing, Regions, Scaling, Linear),
    *(CodeScale, PixelScale, RegionL2, Smoothness, WindowPooling),
)


def _name(cls: type) -> str:
    """Users' classes are marked, so that none is ever taken for one of ours."""
    return cls.__name__ if cls in _CLASSES else f"custom:{cls.__name__}"


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _describe(value: Any, arrays: dict[str, Any]) -> Any:
    """Return ``value`` as JSON, with its arrays moved to ``arrays``."""

    def each(items: Iterable[Any]) -> list[Any]:
        return [_describe(item, arrays) for item in items]

    def named(fields: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(fields, each(fields.values()), strict=True))

    value = value.item() if isinstance(value, np.generic) else value
    value = to_numpy(value) if on_gpu(value) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": each(value)}
        # An encoder that was reused is both a parameter and a fitted part.
        key = next((k for k, known in arrays.items() if known is value), f"array{len(arrays)}")
        arrays[key] = value
        return {"array": key}
    if isinstance(value, list | tuple):
        return each(value) if isinstance(value, list) else {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": each(value.items())}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _describe(value.get_state(), arrays)}
    if isinstance(value, (*_ESTIMATORS, Default, FrozenEstimator)):
        fitted = {key: item for key, item in vars(value).items() if _is_fitted_name(key)}
        # A cache belongs to the machine that trained, and a file must not choose where to write.
        params = {k: v for k, v in value.get_params(deep=False).items() if k != "memory"}
        return {"class": _name(type(value)), "params": named(params), "fitted": named(fitted)}
    if dataclasses.is_dataclass(value) and not isinstance(value, BaseEstimator):
        params = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": _name(type(value)), "params": named(params), "fitted": {}}
    raise TypeError(
        f"Cannot save a {type(value).__name__}: a model file holds learnpool's estimators, and "
        "parts that are dataclasses. Use joblib.dump for other models."
    )


def _check_finite(node: Any, arrays: Mapping[str, Any], where: str, given: bool = False) -> None:
    """Refuse NaN anywhere in a description, and infinity except in what a user has ``given``."""
    match node:
        case {"class": name, "params": params, "fitted": fitted}:
            # The fields of our own parts are learned, once a fitted attribute holds them.
            given = given or name.startswith("custom:") or name in map(_name, _ESTIMATORS)
            for fields, are_given in ((params, given), (fitted, False)):
                for key, item in fields.items():
                    _check_finite(item, arrays, f"{where}.{key}", are_given)
        case {"array": _} | float():
            values = np.asarray(node if isinstance(node, float) else arrays[node["array"]])
            if values.dtype.kind in "fc" and (
                np.isnan(values).any() if given else not np.isfinite(values).all()
            ):
                raise ValueError(f"{where} holds a number that is not finite")
        case list() | dict():
            for item in node.values() if isinstance(node, dict) else node:
                _check_finite(item, arrays, where, given)


def _rebuild(node: Any, arrays: Mapping[str, Any], classes: Mapping[str, type]) -> Any:
    """Undo ``_describe``."""

    def rebuild(child: Any) -> Any:
        return _rebuild(child, arrays, classes)

    match node:
        case list():
            return [rebuild(item) for item in node]
        case {"tuple": items}:
            return tuple(rebuild(items))
        case {"dict": items}:
            return dict(rebuild(items))
        case {"objects": items}:
            return np.array(rebuild(items), dtype=object)
        case {"array": key}:
            return arrays[key]
        case {"random_state": state}:
            generator = np.random.RandomState()
            generator.set_state(rebuild(state))
            return generator
        case {"class": name, "params": params, "fitted": fitted}:
            if name not in classes:
                raise ModelFileError(
                    f"The model uses the class {name!r}. If it is yours, pass it in load's classes."
                )
            instance = classes[name](
                **{key: rebuild(item) for key, item in params.items() if key != "memory"}
            )
            for key, item in fitted.items():
                if not _is_fitted_name(key):
                    raise ValueError(f"{key!r} is not a fitted attribute")
                setattr(instance, key, rebuild(item))
            if fitted:
                instance._check_state()
            return instance
        case dict():
            raise ValueError(f"unknown entry {sorted(node)}")
    return node


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted learnpool estimator to exactly ``path``, replacing a file only when done."""
    if not isinstance(model, _ESTIMATORS):
        raise TypeError(
            f"save(model, path) takes a learnpool estimator, got {type(model).__name__}."
        )
    check_is_fitted(model)
    arrays: dict[str, Any] = {}
    manifest = {
        "format": FORMAT_VERSION,
        "learnpool": __version__,
        "model": _describe(model, arrays),
    }
    _check_finite(manifest["model"], arrays, "The model cannot be saved: model")
    with replacing(path) as file:
        np.savez(file, learnpool=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def load(path: str | os.PathLike[str], *, classes: Iterable[type] = ()) -> Any:
    """Read a model. ``classes`` are your own parts that it uses, such as a penalty or an encoding.

    So that the model runs anywhere, ``device="cuda"`` comes back as "auto".
    """
    known = {_name(cls): cls for cls in (*_CLASSES, *classes)}
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
                manifest = json.loads(arrays["learnpool"].tobytes(), object_hook=_any_device)
                if manifest["format"] > FORMAT_VERSION:
                    raise ModelFileError(
                        f"{path} has format {manifest['format']}, from learnpool "
                        f"{manifest['learnpool']}. To read it, upgrade learnpool."
                    )
                _check_finite(manifest["model"], arrays, "model")
                migrate(manifest, arrays)
                model = _rebuild(manifest["model"], arrays, known)
                check_is_fitted(model)
        except ModelFileError:
            raise
        except (
            Exception
        ) as error:  # Zip, NumPy, JSON and our own checks each fail in their own way.
            raise ModelFileError(
                f"{path} is damaged, or is not a learnpool model: {error}"
            ) from error
    return model


def _any_device(entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {"device": "auto"} if entry.get("device") == "cuda" else entry
