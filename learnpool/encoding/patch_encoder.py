"""The estimator that turns images into maps of pre-pooled codes."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import HasParts
from learnpool._utils.progress import Monitor
from learnpool._utils.validation import (
    check_choice,
    check_count,
    check_images,
    check_number,
    check_pair,
    check_same_shape,
    choose_part,
    draw_seed,
)
from learnpool.backends import Array, Backend, Pairing, open_backend, spans, to_numpy
from learnpool.encoding.base import BlockEncoder, Encoder
from learnpool.encoding.descriptors import DESCRIPTORS, Descriptor, Pixels
from learnpool.encoding.dictionaries import DICTIONARIES, Dictionary, unit_length
from learnpool.encoding.encodings import ENCODINGS, Encoding
from learnpool.encoding.geometry import brightness_coder, footprints
from learnpool.encoding.pictures import channel_pictures
from learnpool.encoding.pixels import PixelScale
from learnpool.encoding.whitening import CONTRAST_REGULARISER, sample_patches, whiten

# Whitening takes time in the cube of a patch's length, and memory in its square.
_LONGEST_PATCH = 8192
_FEWEST_DESCRIBED = 100
_SAMPLE_BYTES = 200_000_000
# BLAS repacks the atoms for every product, which only this many patches repay.
_FEWEST_PATCHES = 768


class PatchEncoder(Encoder, TransformerMixin, HasParts):
    """Encode every patch of an image against a learned dictionary (Coates and Ng).

    Patches are contrast-normalised, whitened and encoded, and their codes are summed over small
    windows. Images (n, height, width[, bands]) become float32 maps (n, rows, cols, channels).

    Parameters
    ----------
    n_components : int
        The number of atoms.
    patch_size, stride : int
        The side of a patch, and the step between patches, in pixels.
    dictionary : {"kmeans", "omp1", "sparse", "random"}, Dictionary or array (atoms, length)
        How atoms are learned, or the atoms themselves, in whitened space. Their number then takes
        the place of ``n_components``.
    encoding : {"triangle", "hard", "threshold", "omp", "lasso"} or Encoding
        How a patch is encoded. The last three give two channels an atom, one for each sign.
    prepool : int
        The side of the windows that codes are summed over. Where it does not divide the map, the
        windows shrink evenly and share the positions on their edges.
    grid_shape : int or (int, int), optional
        The rows and columns of the maps, in place of ``prepool``.
    descriptor : {"pixels", "hog", "daisy"} or Descriptor
        What patches are cut from. ``patch_size`` and ``stride`` count descriptors, and 1 or 2 is a
        fitting size for the last two.
    brightness_levels : int
        Channels to add for each band, which keep the brightness that patches lose.
    mirror_closed : bool
        Make the second half of the atoms the mirror images of the first. ``ImageClassifier`` sets
        this when it mirrors, and then needs no codes for the mirror images.
    n_patches : int
        The most patches to learn from.
    whitening_regulariser : float
        Added to the eigenvalues in ZCA whitening.
    device : {"auto", "cpu", "cuda"}
    n_jobs : int, optional
        CPU threads. By default every core, or a worker's share of them.
    random_state : int or RandomState, optional
    verbose : int

    Attributes
    ----------
    components_ : ndarray (n_components, patch_size * patch_size * bands)
        The atoms, in whitened space.
    mean_, whitening_ : ndarray (length,) and (length, length)
        The mean patch and the ZCA matrix.
    descriptor_ : Descriptor
    pixel_scale_ : PixelScale
        The range of the training pixels: of each band, where bands are in different units.
    image_shape_, map_shape_ : tuple
        (height, width, bands) and (rows, cols, channels).
    """

    _parts: ClassVar = {
        "dictionary": DICTIONARIES,
        "encoding": ENCODINGS,
        "descriptor": DESCRIPTORS,
    }

    def __init__(
        self,
        n_components: int = 200,
        *,
        patch_size: int = 6,
        stride: int = 1,
        dictionary: str | Dictionary | Array = "kmeans",
        encoding: str | Encoding = "triangle",
        prepool: int = 3,
        grid_shape: int | tuple[int, int] | None = None,
        descriptor: str | Descriptor = "pixels",
        brightness_levels: int = 0,
        mirror_closed: bool = False,
        n_patches: int = 400_000,
        whitening_regulariser: float = 0.1,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.patch_size = patch_size
        self.stride = stride
        self.dictionary = dictionary
        self.encoding = encoding
        self.prepool = prepool
        self.grid_shape = grid_shape
        self.descriptor = descriptor
        self.brightness_levels = brightness_levels
        self.mirror_closed = mirror_closed
        self.n_patches = n_patches
        self.whitening_regulariser = whitening_regulariser
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the pixel scale, the whitening and the atoms. ``y`` is ignored."""
        images = check_images(X)
        with (
            open_backend(self.device, self.n_jobs) as backend,
            Monitor(backend, self.verbose).stage("dictionary"),
        ):
            return self.fit_images(backend, images, np.arange(len(images)))

    def fit_images(self, backend: Backend, images: Array, chosen: Array, y: Array = None) -> Self:
        images = images.reshape(*images.shape[:3], -1)
        map_shape = self.map_shape(images.shape[1:])
        rng = np.random.default_rng(draw_seed(self.random_state))
        scale, size = PixelScale.learn(images, chosen), int(self.patch_size)
        patches = self._sample(backend, images, chosen, scale, rng)
        flipped = np.arange(patches.shape[1]).reshape(size, size, -1)[:, ::-1].reshape(-1)
        mirror = backend.asarray(flipped) if self.mirror_closed else None
        mean, zca = whiten(backend, patches, self.whitening_regulariser, mirror)
        dictionary = self._dictionary(len(mean))
        if isinstance(dictionary, Dictionary):
            args = (backend, patches, self.n_components, rng)
            atoms = (
                dictionary.learn_closed(*args, mirror)
                if self.mirror_closed
                else dictionary.learn(*args)
            )
            dictionary = unit_length(backend, atoms) if self._encoding().unit_atoms else atoms
        self.components_ = to_numpy(dictionary)
        self.mean_, self.whitening_, self.pixel_scale_ = to_numpy(mean), to_numpy(zca), scale
        self.image_shape_, self.map_shape_ = tuple(images.shape[1:]), map_shape
        self.descriptor_, self.n_features_in_ = self._chosen_descriptor(), images.shape[1]
        return self

    def _sample(
        self, backend: Backend, images: Array, chosen: Array, scale: PixelScale, rng: Any
    ) -> Array:
        shape, descriptor, size = images.shape[1:], self._chosen_descriptor(), int(self.patch_size)
        n_patches = min(self.n_patches, _SAMPLE_BYTES // (4 * self._patch_length(shape)))
        prepare: Callable[[Array], Array] = partial(scale.apply, backend=backend)
        if descriptor != Pixels():
            n_images = max(_FEWEST_DESCRIBED, n_patches // math.prod(self._positions(shape)))
            n_images = min(n_images, _SAMPLE_BYTES // (4 * math.prod(descriptor.shape(shape))) + 1)
            some = rng.permutation(chosen)[:n_images, None]
            maps = backend.map(lambda i: descriptor.describe(backend, prepare(images[i])), some)
            images, chosen = backend.xp.concatenate(maps), np.arange(len(some))
            prepare = backend.asarray
        return sample_patches(backend, images, chosen, prepare, size, n_patches, rng)

    def transform(self, X: Any) -> Array:
        """Return the maps (n, rows, cols, channels). They stay on the GPU if ``X`` is there."""
        images = self._checked(X)
        with open_backend(self.device, self.n_jobs) as backend:
            encode, block_size, *_ = self.block_encoder(backend, images)
            stay = backend.holds(images)
            maps = (backend.xp if stay else np).empty((len(images), *self.map_shape_), np.float32)
            with Monitor(backend, self.verbose).stage("encoding", len(images)) as advance:

                def fill(block: slice) -> None:
                    encoded = encode(images[block])
                    maps[block] = encoded if stay else to_numpy(encoded)
                    advance(len(encoded))

                backend.map(fill, spans(len(images), block_size))
        return maps

    def map_shape(self, image_shape: tuple[int, ...]) -> tuple[int, int, int]:
        for name in ("n_components", "stride", "prepool", "n_patches"):
            check_count(name, getattr(self, name))
        check_count("patch_size", self.patch_size)
        check_count("brightness_levels", self.brightness_levels, minimum=0)
        check_number("whitening_regulariser", self.whitening_regulariser)
        if not self.whitening_regulariser:
            raise ValueError("whitening_regulariser must be above 0: patches have no brightness.")
        self._check_image_shape(*image_shape)
        positions = self._positions(image_shape)
        windows = [-(-n // self.prepool) for n in positions]
        grid = check_pair("grid_shape", windows if self.grid_shape is None else self.grid_shape)
        if grid[0] > positions[0] or grid[1] > positions[1]:
            raise ValueError(
                f"grid_shape must be (rows, cols) within the {positions} patch positions of these "
                f"images, got {self.grid_shape!r}."
            )
        check_choice("mirror_closed", self.mirror_closed, (True, False))
        if self.mirror_closed and not self._can_pair_mirrors(image_shape):
            raise ValueError(
                "mirror_closed needs an even n_components, a learned dictionary, a built-in "
                "encoding, pixels as the descriptor, and strides that end at the images' edge."
            )
        n_codes = self._n_atoms(image_shape) * self._encoding().channels_per_atom
        return (*grid, n_codes + self.brightness_levels * image_shape[2])

    def _can_pair_mirrors(self, image_shape: tuple[int, ...]) -> bool:
        """Tell whether ``mirror_closed`` would make mirroring an exact permutation of the maps."""
        return (
            isinstance(self.dictionary, str | Dictionary)
            and self.n_components % 2 == (image_shape[1] - self.patch_size) % self.stride == 0
            and type(self._encoding()) in ENCODINGS.values()
            and self._chosen_descriptor() == Pixels()
        )

    def pair_mirrors(self, image_shape: tuple[int, ...]) -> None:
        self.mirror_closed = self._can_pair_mirrors(image_shape)

    @property
    def pairing(self) -> Pairing | None:
        pairing = Pairing(int(self.n_components) // 2, self._encoding().channels_per_atom)
        return pairing if self.mirror_closed else None

    def footprints(self) -> tuple[Array, Array]:
        down, across = (
            footprints(side, *self._reach(), n_bins)
            for side, n_bins in zip(self.image_shape_[:2], self.map_shape_, strict=False)
        )
        return down, across

    def _reach(self) -> tuple[int, int]:
        """Return the side of a patch, and the step between patches, in pixels."""
        extent, step = self._chosen_descriptor().geometry
        return extent + (self.patch_size - 1) * step, self.stride * step

    def _check_image_shape(self, height: int, width: int, bands: int) -> None:
        size, length = self._reach()[0], self._patch_length((height, width, bands))
        if height <= 4 < min(width, bands) and (
            height in (1, 3) or height < size or width == bands
        ):
            raise ValueError(
                f"Images of shape {(height, width, bands)} look channels-first. They must be "
                "(n, height, width, channels): use numpy.moveaxis(X, 1, -1)."
            )
        if min(height, width) < size:
            raise ValueError(
                f"Images of {height}x{width} pixels are smaller than a patch: "
                f"patch_size={self.patch_size} needs at least {size}x{size}. If they are "
                "channels-first, use numpy.moveaxis(X, 1, -1)."
            )
        if not 2 <= length <= _LONGEST_PATCH:
            raise ValueError(
                f"A patch must hold 2 to {_LONGEST_PATCH} values, but "
                f"patch_size={self.patch_size} with {bands} bands gives {length}. Bands are the "
                "last axis: for channels-first images use numpy.moveaxis(X, 1, -1)."
            )

    def _positions(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        extent, step = self._reach()
        return tuple((side - extent) // step + 1 for side in image_shape[:2])

    def _chosen_descriptor(self) -> Descriptor:
        return choose_part("descriptor", self.descriptor, Descriptor, DESCRIPTORS)

    def _patch_length(self, image_shape: tuple[int, ...]) -> int:
        return self.patch_size**2 * self._chosen_descriptor().n_bands(image_shape[2])

    def _dictionary(self, length: int) -> Dictionary | Array:
        if not isinstance(self.dictionary, list) and not hasattr(self.dictionary, "shape"):
            return choose_part("dictionary", self.dictionary, Dictionary, DICTIONARIES)
        atoms = to_numpy(self.dictionary).astype(np.float32)
        if not atoms.size or atoms[0].size != length or not np.isfinite(atoms).all():
            raise ValueError(
                f"dictionary must hold finite atoms of {length} values, patch_size x patch_size x "
                f"bands, but has shape {atoms.shape}."
            )
        return atoms.reshape(len(atoms), length)

    def _n_atoms(self, image_shape: tuple[int, ...]) -> int:
        dictionary = self._dictionary(self._patch_length(image_shape))
        return int(self.n_components) if isinstance(dictionary, Dictionary) else len(dictionary)

    def _encoding(self) -> Encoding:
        return choose_part("encoding", self.encoding, Encoding, ENCODINGS)

    def _checked(self, X: Any) -> Array:
        """Return ``X`` as images, if they have the shape and the pixel scale that were fitted."""
        check_is_fitted(self)
        images = check_images(X)
        check_same_shape(images, self.image_shape_, self, "images")
        self.pixel_scale_.check(images)
        return images

    def _check_state(self) -> None:
        """Refuse fitted arrays that do not fit the parameters, before a kernel reads them."""
        self.pixel_scale_._check_state(self.image_shape_[2])
        length = self._patch_length(self.image_shape_)
        shapes = (self.components_.shape, self.mean_.shape, self.whitening_.shape, self.map_shape_)
        expected = ((self._n_atoms(self.image_shape_), length), (length,), (length, length))
        if shapes != (*expected, self.map_shape(self.image_shape_)):
            raise ValueError(
                "PatchEncoder's parameters do not match its fitted arrays. Fit it again."
            )

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        self._check_state()
        mean, zca, atoms = (
            backend.asarray(array, np.float32)
            for array in (self.mean_, self.whitening_, self.components_)
        )
        prepool = self._encoding().prepare(backend, atoms)
        size, stride = int(self.patch_size), int(self.stride)
        banks = [zca] * self._encoding().reads_patches + [backend.matmul(zca, atoms.T)]
        whiten_and_project = backend.patch_filter(banks, size, stride, CONTRAST_REGULARISER, mean)
        n_rows, n_cols = self._positions(self.image_shape_)
        patch_bytes = 4 * (self.map_shape_[2] + len(mean))
        n_patches = max(_FEWEST_PATCHES, backend.block_bytes // patch_bytes)
        n_images = max(1, n_patches // (n_rows * n_cols))
        # Large images go in strips, of whole Winograd tiles.
        strips = spans(n_rows, max(n_patches // n_cols // 3, 1) * 3)

        descriptor, levels = self._chosen_descriptor(), self.brightness_levels
        n_codes = self.map_shape_[2] - levels * self.image_shape_[2]
        if levels:
            brightness = brightness_coder(backend, *self.footprints(), levels)

        def encode(images: Array) -> Array:
            pixels = self.pixel_scale_.apply(images.reshape(-1, *self.image_shape_), backend)
            described = descriptor.describe(backend, pixels)
            maps = backend.xp.zeros((len(pixels), *self.map_shape_[:2], n_codes), np.float32)
            for some, rows in product(spans(len(maps), n_images), strips):
                lines = slice(rows.start * stride, (rows.stop - 1) * stride + size)
                filtered = whiten_and_project(backend.asarray(described[some, lines]))
                prepool(filtered[0], filtered[-1], rows.start, n_rows, maps[some])
                del filtered  # The next strip then reuses their memory, still in cache.
            return backend.xp.concatenate([maps, brightness(pixels)], axis=3) if levels else maps

        image_bytes = max(4 * math.prod(self.map_shape_), 8 * math.prod(self.image_shape_))
        block_size = n_images * max(1, backend.block_bytes // 2 // (n_images * image_bytes))
        return BlockEncoder(encode, block_size, self.map_shape_, thread_safe=True)

    def channel_pictures(self, channels: Array = None) -> Array:
        return channel_pictures(
            self, np.arange(len(self.components_)) if channels is None else channels
        )
