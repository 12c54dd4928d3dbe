"""Fitted encoders as modules, from images (n, height, width, bands) to maps. None is trained."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnpool import tuning
from learnpool.backends import Array
from learnpool.encoding import EncoderStack, EncoderUnion, NetworkEncoder, PatchEncoder
from learnpool.encoding.descriptors import Gradients, Pixels, cell_weights, grey_mixture
from learnpool.encoding.encodings import Hard, Rectified, SoftThreshold, Triangle
from learnpool.encoding.geometry import area_shares, tents
from learnpool.encoding.patch_layout import PatchLayout
from learnpool.encoding.pixels import PixelScale
from learnpool.encoding.whitening import CONTRAST_REGULARISER


class Constants(nn.Module):
    """A module with arrays that are not trained."""

    def __init__(self, **arrays: Array) -> None:
        super().__init__()
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(np.array(array, np.float32)))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def root(values: Tensor) -> Tensor:
    """The square root of what is not negative, with a finite slope."""
    return values.clamp(min=1e-12).sqrt()


def require(part: Any, *kinds: type) -> None:
    """Refuse a part that has no module. A subclass may compute anything."""
    if type(part) not in kinds:
        names = ", ".join(kind.__name__ for kind in kinds)
        raise ValueError(
            f"A model with {type(part).__name__} cannot become a module or be exported. In its "
            f"place, these can: {names}."
        )


class _Filter(Constants):
    def __init__(self, down: Array, across: Array) -> None:
        super().__init__(down=down, across=across)

    def forward(self, maps: Tensor) -> Tensor:
        return self.across @ (self.down @ maps.flatten(2)).unflatten(2, maps.shape[2:])


def _resampler(new: Sequence[int], old: Sequence[int]) -> nn.Module:
    return nn.Identity() if new[:2] == old[:2] else _Filter(*map(tents, new[:2], old[:2]))


class _Scale(Constants):
    def __init__(self, scale: PixelScale) -> None:
        super().__init__(low=scale.low, gain=255 / np.subtract(scale.high, scale.low))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.low) * self.gain


class _Gradients(Constants):
    def __init__(self, cell: int, size: Sequence[int], shape: Sequence[int]) -> None:
        gains = tuning.GRADIENT_GAIN * np.tile([1, 2**0.5], 4)
        super().__init__(mixture=grey_mixture(shape[2])[:, None], gains=gains)
        self.resample = _resampler(size, shape)
        self.cells = _Filter(*(cell_weights(side, cell) for side in size))

    def forward(self, pixels: Tensor) -> Tensor:
        grey = self.resample(pixels @ self.mixture)[..., 0]
        x = F.pad(grey[:, :, 2:] - grey[:, :, :-2], (1, 1))
        y = F.pad(grey[:, 2:] - grey[:, :-2], (0, 0, 1, 1))
        turns = [(x, y), (y, -x), (-x, -y), (-y, x)]
        planes = [plane for a, b in turns for plane in (a - b.abs(), a.minimum(b))]
        return root(self.gains * self.cells(torch.stack(planes, 3).relu()))


class _Patches(Constants):
    def __init__(self, encoder: PatchEncoder) -> None:
        layout = PatchLayout.of(encoder, shape := encoder.image_shape_)
        require(descriptor := layout.descriptor, Pixels, Gradients)
        require(encoding := encoder._encoding(), Triangle, Hard, SoftThreshold, Rectified)
        zca, atoms = encoder.whitening_.astype(float), encoder.components_
        # Centred filters take a patch's mean away.
        filters = (zca - zca.mean(axis=0)).T.reshape(zca.shape[1], *layout.size, -1)
        super().__init__(
            filters=filters.transpose(0, 3, 1, 2).copy(),
            offsets=encoder.mean_ @ zca,
            atoms=atoms.T.copy(),
            norms=(atoms**2).sum(axis=1),
            levels=np.linspace(0, 255, encoder.brightness_levels, endpoint=False),
        )
        self._size, self._stride, self._length = layout.size, layout.stride, layout.length
        self._encoding, self.scale = encoding, _Scale(encoder.pixel_scale_)
        self.descriptors = nn.ModuleList(
            _Gradients(descriptor.cell, size, shape)
            if isinstance(descriptor, Gradients)
            else _resampler(size, shape)
            for size in layout.sizes
        )
        self.bins = nn.ModuleList(
            _Filter(*map(area_shares, encoder.map_shape_, counts)) for counts in layout.positions
        )
        self.means = _Filter(*encoder.footprints()) if encoder.brightness_levels else None

    def _whitened(self, described: Tensor) -> Tensor:
        # Without the image's mean, the variance's two terms cancel less.
        planes = (described - described.mean((1, 2, 3), keepdim=True)).permute(0, 3, 1, 2)
        mean, square = (
            F.avg_pool2d(values.mean(1, keepdim=True), self._size, self._stride)
            for values in (planes, planes * planes)
        )
        variance = (square - mean * mean).relu() * (self._length / (self._length - 1))
        gains = (variance + CONTRAST_REGULARISER).rsqrt()
        white = F.conv2d(planes, self.filters, stride=self._stride) * gains
        return white.permute(0, 2, 3, 1) - self.offsets

    def _codes(self, white: Tensor) -> Tensor:
        encoding: Any = self._encoding
        if isinstance(encoding, Triangle | Hard):
            squares = white @ (-2 * self.atoms) + self.norms
            if isinstance(encoding, Hard):
                numbers = torch.arange(len(self.norms), device=white.device)
                return (squares.argmin(3, keepdim=True) == numbers).to(white.dtype)
            distances = root(squares + (white * white).sum(3, keepdim=True))
            return (distances.mean(3, keepdim=True) - distances).relu()
        if isinstance(encoding, SoftThreshold):
            return (white @ torch.cat([self.atoms, -self.atoms], 1) - encoding.threshold).relu()
        codes = (white @ self.atoms - encoding.threshold).relu()
        for _ in range(encoding.power // 2):
            codes = codes * codes
        return codes

    def forward(self, images: Tensor) -> Tensor:
        pixels, steps = self.scale(images), zip(self.descriptors, self.bins, strict=True)
        maps, *more = [bins(self._codes(self._whitened(each(pixels)))) for each, bins in steps]
        maps = sum(more, maps)
        if self.means is None:
            return maps
        return torch.cat([maps, (self.means(pixels)[..., None] - self.levels).relu().flatten(3)], 3)


class _Network(nn.Module):
    def __init__(self, encoder: NetworkEncoder) -> None:
        super().__init__()
        self._encoder, self.scale = encoder, _Scale(encoder.pixel_scale_)
        self.network, self.filters = encoder.network().requires_grad_(False), nn.ModuleDict()
        self(torch.zeros(1, *encoder.image_shape_))  # Makes the filters.

    def train(self, mode: bool = True) -> Self:
        """The head was fitted on the network's own statistics, which stay."""
        super().train(mode).network.eval()
        return self

    def _resize(self, planes: Tensor, size: tuple[int, ...], **how: Any) -> Tensor:
        """Resize by matrices, which every runtime computes alike."""
        if (old := tuple(planes.shape[2:])) == tuple(size):
            return planes
        if (key := f"{how['mode']} {old[0]}x{old[1]}") not in self.filters:
            sides = zip(size, old, strict=True)
            lines = (F.interpolate(torch.eye(n)[None, None], (m, n), **how) for m, n in sides)
            self.filters[key] = _Filter(*(line[0, 0].numpy() for line in lines))
        return self.filters[key](planes.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self._encoder.maps_of(self.network, self._resize, self.scale(images))


class _Union(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([part(images) for part in self], 3)


class _Stack(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        for index, part in enumerate(self):
            images = part(images.sign() * root(images.abs()) if index else images)
        return images


def encoder_module(encoder: Any) -> nn.Module:
    """Return the module of a fitted encoder."""
    require(encoder, PatchEncoder, NetworkEncoder, EncoderUnion, EncoderStack)
    if isinstance(encoder, PatchEncoder | NetworkEncoder):
        return _Patches(encoder) if isinstance(encoder, PatchEncoder) else _Network(encoder)
    parts = encoder.encoders_.values()
    if isinstance(encoder, EncoderStack):
        return _Stack(map(encoder_module, parts))
    return _Union(
        nn.Sequential(encoder_module(part), _resampler(encoder.map_shape_, part.map_shape_))
        for part in parts
    )
