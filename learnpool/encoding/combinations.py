"""Encoders that are made of others: side by side, or one on top of another."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from learnpool._utils.validation import draw_seed
from learnpool.backends import Array, Backend
from learnpool.encoding.base import SAMPLE_BYTES, ArrayEncoder, BlockEncoder
from learnpool.encoding.geometry import resampled

_MOST_SAMPLED_IMAGES = 2000


class _Combination(ArrayEncoder):
    encoders_: dict[str, Any]

    def __init__(
        self,
        encoders: Sequence[tuple[str, ArrayEncoder]],
        *,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.encoders = encoders
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _named(self) -> dict[str, Any]:
        pairs = self.encoders if isinstance(self.encoders, list | tuple) else ()
        return {p[0]: p[1] for p in pairs if isinstance(p, list | tuple) and len(p) == 2}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, if ``deep``, each encoder's under its name."""
        params = super().get_params(deep)
        for name, part in self._named().items() if deep else ():
            params |= {name: part} | {f"{name}__{k}": v for k, v in part.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, an encoder by its name, or its settings as ``name__setting``."""
        self.encoders = params.pop("encoders", self.encoders)
        if self._named().keys() & params.keys():
            self.encoders = [(name, params.pop(name, part)) for name, part in self.encoders]
        for name, part in self._named().items():
            keys = [key for key in params if key.startswith(f"{name}__")]
            part.set_params(**{key.partition("__")[2]: params.pop(key) for key in keys})
        return super().set_params(**params)

    def _given(self) -> list[Any]:
        named, taken = self._named(), self.get_params(deep=False)
        fits = all(
            isinstance(part, ArrayEncoder) and isinstance(name, str) and name not in taken
            for name, part in named.items()
        )
        if not (named and fits and len(named) == len(self.encoders)):
            raise ValueError(
                "encoders must be pairs of a name of its own and a PatchEncoder, NetworkEncoder, "
                f"EncoderUnion or EncoderStack, got {self.encoders!r}."
            )
        return list(named.values())

    @property
    def _fitted(self) -> list[Any]:
        return list(self.encoders_.values())

    def fit_images(self, backend: Backend, images: Array, chosen: Array, y: Array = None) -> Self:
        images = images if images.ndim == 4 else images[..., None]
        parts, seed = [clone(part) for part in self._given()], draw_seed(self.random_state)
        for index, part in enumerate(parts):
            if getattr(part, "random_state", 0) is None:
                part.random_state = seed + index
        self._fit_parts(backend, parts, images, chosen)
        self.encoders_ = dict(zip(self._named(), parts, strict=True))
        self.image_shape_, self.n_features_in_ = tuple(images.shape[1:]), images.shape[1]
        self.map_shape_ = self._shape_of(parts, self.image_shape_, lambda p, _: p.map_shape_)
        return self

    def _fit_parts(self, backend: Backend, parts: list[Any], images: Array, chosen: Array) -> None:
        raise NotImplementedError

    def _shape_of(self, parts: list[Any], shape: Any, shape_of: Callable[..., Any]) -> Any:
        """Return the maps' shape, given that of each part for its input, or None if any is."""
        raise NotImplementedError

    def _blocks(self, backend: Backend, images: Array, combine: Callable[..., Any]) -> BlockEncoder:
        """``combine`` takes the back end, the parts' functions and a block of images."""
        each = [part.block_encoder(backend, images) for part in self._fitted]
        encode = partial(combine, backend, [part.encode for part in each])
        safe = all(part.thread_safe for part in each)
        return BlockEncoder(encode, min(part.block_size for part in each), self.map_shape_, safe)

    def map_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...] | None:
        return self._shape_of(self._given(), image_shape, lambda p, shape: p.map_shape(shape))

    @property
    def pixel_scale_(self) -> Any:  # type: ignore[override]
        """That of the first encoder."""
        return self._fitted[0].pixel_scale_

    def _check_state(self) -> None:
        """Refuse parts that do not fit one another."""

        def fitted_shape(part: Any, shape: Any) -> Any:
            return part.map_shape_ if part.image_shape_ == shape else None

        if self._shape_of(self._fitted, self.image_shape_, fitted_shape) != self.map_shape_:
            raise ValueError(f"{type(self).__name__}'s encoders do not fit one another.")


def _enlarged(pictures: Array, height: int, width: int) -> Array:
    rows, cols = (np.arange(n) * pictures.shape[axis] // n for axis, n in ((1, height), (2, width)))
    return pictures[:, rows[:, None], cols]


class EncoderUnion(_Combination):
    """Several encoders of the same images, whose channels follow one another on the first's grid.

    Parameters
    ----------
    encoders : list of (str, encoder)
        The names reach their settings, as in ``pixels__n_components``.
    device, n_jobs, random_state, verbose
        As in ``PatchEncoder``. They hold for all encoders, but each keeps any seed of its own.

    Attributes
    ----------
    encoders_ : dict
        The fitted encoders, by name.
    image_shape_, map_shape_ : tuple
    """

    def _fit_parts(self, backend: Backend, parts: list[Any], images: Array, chosen: Array) -> None:
        for part in parts:
            part.fit_images(backend, images, chosen)

    def _shape_of(self, parts: list[Any], shape: Any, shape_of: Callable[..., Any]) -> Any:
        found = [shape_of(part, shape) for part in parts]
        return (*found[0][:2], sum(each[2] for each in found)) if all(found) else None

    def _side_by_side(self, backend: Backend, functions: list[Any], images: Array) -> Array:
        maps = [resampled(encode(images), self.map_shape_[:2]) for encode in functions]
        return backend.asarray(backend.xp.concatenate(maps, axis=3))

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        return self._blocks(backend, images, self._side_by_side)

    def footprints(self) -> tuple[Array, Array] | None:
        return self._fitted[0].footprints()

    def channel_pictures(self, channels: Array = None) -> Array:
        starts = np.cumsum([0, *(part.map_shape_[2] for part in self._fitted)])
        if channels is None:
            each = [part.channel_pictures() for part in self._fitted]
        else:
            owners: Array = np.searchsorted(starts, channels, side="right") - 1
            pairs = zip(owners, channels - starts[owners], strict=True)
            each = [self._fitted[owner].channel_pictures(np.array([c])) for owner, c in pairs]
        if any(pictures is None for pictures in each):
            return None
        size = np.max([pictures.shape[1:3] for pictures in each], axis=0)
        return np.concatenate([_enlarged(pictures, *size) for pictures in each])


def _rooted(backend: Backend, maps: Array) -> Array:
    """Codes have long tails, which would leave a dictionary on top to their few largest."""
    return backend.xp.sign(maps) * backend.xp.sqrt(backend.xp.abs(maps))


def _in_turn(backend: Backend, functions: list[Any], images: Array) -> Array:
    first, *later = functions
    return reduce(lambda maps, encode: encode(_rooted(backend, maps)), later, first(images))


def _sample_maps(backend: Backend, part: Any, images: Array, chosen: Array) -> Array:
    encoder = part.block_encoder(backend, images)
    most = min(SAMPLE_BYTES // (4 * math.prod(encoder.map_shape)) + 1, _MOST_SAMPLED_IMAGES)
    some = chosen[:: -(-len(chosen) // most)]
    maps = encoder.over_blocks(backend, lambda b: encoder.encode(images[some[b]]), len(some))
    return _rooted(backend, backend.xp.concatenate(maps))


class EncoderStack(_Combination):
    """Encoders of which each takes the square roots of the maps before it as its images.

    The parameters and attributes are those of ``EncoderUnion``.
    """

    def _fit_parts(self, backend: Backend, parts: list[Any], images: Array, chosen: Array) -> None:
        for part in parts[:-1]:
            images = _sample_maps(backend, part.fit_images(backend, images, chosen), images, chosen)
            chosen = np.arange(len(images))
        parts[-1].fit_images(backend, images, chosen)

    def _shape_of(self, parts: list[Any], shape: Any, shape_of: Callable[..., Any]) -> Any:
        return reduce(lambda shape, part: shape and shape_of(part, shape), parts, shape)

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        return self._blocks(backend, images, _in_turn)

    def footprints(self) -> tuple[Array, Array]:
        down, across = zip(*(part.footprints() for part in reversed(self._fitted)), strict=True)
        return reduce(np.matmul, down), reduce(np.matmul, across)
