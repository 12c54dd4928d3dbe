"""The feature maps of a frozen pretrained network, through timm."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from learnpool import tuning
from learnpool._utils.arrays import first_line
from learnpool._utils.validation import check_pair
from learnpool.backends import Array, Backend, on_gpu
from learnpool.encoding.base import ArrayEncoder, BlockEncoder
from learnpool.encoding.geometry import area_shares
from learnpool.encoding.pixels import PixelScale
from learnpool.errors import GpuUnavailableError, NetworkUnavailableError

# Larger batches leave a processor's cache, and smaller ones leave a card idle.
_BATCH_SIZES = {"cpu": 8, "cuda": 128}
# Building a network takes several times as long as encoding an image.
_built: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()


def _libraries() -> tuple[Any, Any]:
    try:
        import timm
        import torch
    except (ImportError, RuntimeError) as error:  # The second, if torchvision is not torch's own.
        raise NetworkUnavailableError(
            'A network needs PyTorch and timm: install learnpool with pip install ".[torch]". '
            f"Importing them failed: {first_line(error)}"
        ) from error
    return torch, timm


@contextmanager
def _running(backend: Backend) -> Iterator[Any]:
    """Yield PyTorch, with the back end's threads."""
    torch, _ = _libraries()
    if backend.name == "cuda" and not torch.cuda.is_available():
        raise GpuUnavailableError("This build of PyTorch cannot use the GPU. Pass device='cpu'.")
    before = torch.get_num_threads()
    torch.set_num_threads(backend.n_threads)
    try:
        with torch.inference_mode():
            yield torch
    finally:
        torch.set_num_threads(before)


def _as_photographed(scale: PixelScale) -> PixelScale:
    """Keep the brightness of pictures on a usual scale, as the network saw it in training."""
    for white in (1.0, 255.0, 65535.0):
        if scale.minimum >= 0 and white / 8 < scale.maximum <= white:
            return replace(scale, low=0.0, high=white)
    return scale


class NetworkEncoder(ArrayEncoder):
    """Turn images into the maps of a frozen convolutional network or vision transformer.

    The weights are kept in the fitted encoder, so a saved model needs no download.

    Parameters
    ----------
    name : str
        What ``timm.create_model`` takes, such as "resnet18.a1_in1k", "hf-hub:owner/model" or
        "local-dir:folder".
    layers : "auto" or sequence of int
        The stages, or a transformer's blocks, whose channels are joined on the finer of the last
        two grids. -1 is the last. "auto" adds those a half and three quarters of the way to it.
    input_size : int or (int, int), optional
        The height and width that images are resized to. By default the network's own, up to 256.
    device, n_jobs, verbose
        As in ``PatchEncoder``.

    Attributes
    ----------
    architecture_ : str
        timm's name for the network, without its weights.
    arguments_, weights_ : dict
        What builds the network, and its arrays.
    layers_ : tuple of int
    mean_, std_ : ndarray (bands,)
        The network's normalisation, of pixels in 0 to 1.
    input_size_, image_shape_, map_shape_ : tuple
    pixel_scale_ : PixelScale
    """

    def __init__(
        self,
        name: str = "resnet18.a1_in1k",
        *,
        layers: str | Sequence[int] = "auto",
        input_size: int | tuple[int, int] | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.name = name
        self.layers = layers
        self.input_size = input_size
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _pretrained(self, **arguments: Any) -> Any:
        torch, timm = _libraries()
        try:
            with torch.random.fork_rng([]):
                return timm.create_model(self.name, pretrained=True, **arguments)
        except Exception as error:  # timm, the hub and the network each fail in their own way.
            raise NetworkUnavailableError(
                f"Cannot get the weights of {self.name!r}: {first_line(error).rstrip('.')}. Names "
                "are those of timm.list_pretrained(), and the first use needs huggingface.co. "
                "Offline, pass 'local-dir:FOLDER', with the model's config.json and weights."
            ) from error

    def _chosen_layers(self, n_layers: int) -> tuple[int, ...]:
        if isinstance(self.layers, str) and self.layers == "auto":
            return tuple(sorted({int(d * (n_layers - 1)) for d in (*tuning.EARLIER_LAYERS, 1)}))
        given = np.atleast_1d(self.layers)
        if not (given.size and given.dtype.kind in "iu" and (abs(given + 0.5) < n_layers).all()):
            raise ValueError(
                f"layers must be 'auto', or integers from {-n_layers} to {n_layers - 1} for "
                f"{self.name}, got {self.layers!r}."
            )
        return tuple(np.unique(given % n_layers).tolist())

    def map_shape(self, image_shape: tuple[int, ...]) -> None:
        _libraries()
        if image_shape[2] not in (1, 3):
            raise ValueError(
                f"A network takes grey or RGB images, but these are {image_shape}. If they are "
                "channels-first, use numpy.moveaxis(X, 1, -1). PatchEncoder takes any bands."
            )

    def fit_images(self, backend: Backend, images: Array, chosen: Array, y: Array = None) -> Self:
        images = images if images.ndim == 4 else images[..., None]
        self.map_shape(images.shape[1:])
        network = self._pretrained(num_classes=0)
        config, arguments = network.pretrained_cfg, dict[str, Any](num_classes=0)
        if not hasattr(network, "forward_intermediates"):
            raise ValueError(f"timm does not give the maps of {self.name}. Choose another network.")
        own = tuple(config["input_size"][1:])
        size = np.minimum(own, tuning.LARGEST_INPUT) if self.input_size is None else self.input_size
        if (size := check_pair("input_size", size)) != own and config.get("fixed_input_size"):
            network = self._pretrained(**(arguments := arguments | {"img_size": size}))
        self.architecture_, self.input_size_ = config["architecture"], size
        self.arguments_ = getattr(network, "pretrained_model_args", {}) | arguments
        self.weights_ = {key: array.numpy() for key, array in network.state_dict().items()}
        self.mean_, self.std_ = (np.array(config[key], np.float32) for key in ("mean", "std"))
        with _running(backend) as torch:
            blank = torch.zeros(1, len(self.mean_), *size)
            stages = network.eval().forward_intermediates(blank, intermediates_only=True)
        self.layers_ = self._chosen_layers(len(stages))
        channels, *sides = zip(*(stages[index].shape[1:] for index in self.layers_), strict=True)
        self.map_shape_ = (*(max(each[-2:]) for each in sides), sum(channels))
        self.image_shape_, self.n_features_in_ = tuple(images.shape[1:]), images.shape[1]
        self.pixel_scale_ = _as_photographed(PixelScale.learn(images, chosen))
        return self

    def network(self) -> Any:
        """Build the network from timm's own code and our arrays, with no download."""
        self._check_state()
        torch, timm = _libraries()
        if self.architecture_ not in timm.list_models():
            raise NetworkUnavailableError(f"This timm has no {self.architecture_}. Upgrade it.")
        with torch.random.fork_rng([]):
            network = timm.create_model(self.architecture_, pretrained=False, **self.arguments_)
        network.load_state_dict({key: torch.tensor(a) for key, a in self.weights_.items()})
        return network.eval().to(memory_format=torch.channels_last)

    def maps_of(self, network: Any, resize: Callable[..., Any], pixels: Any) -> Any:
        """Return the maps of a tensor in 0 to 255. ``resize`` is PyTorch's ``interpolate``."""
        import torch

        mean, std = (pixels.new_tensor((255 * a).tolist()) for a in (self.mean_, self.std_))
        inputs = pixels.permute(0, 3, 1, 2)
        inputs = inputs.mean(1, keepdim=True) if len(mean) == 1 else inputs
        inputs = resize(inputs, self.input_size_, mode="bicubic", antialias=True)
        inputs = (inputs.clip(0, 255) - mean[:, None, None]) / std[:, None, None]
        stages = network.forward_intermediates(
            inputs.contiguous(memory_format=torch.channels_last),
            indices=list(self.layers_),
            norm=True,
            stop_early=True,
            intermediates_only=True,
        )
        maps = torch.cat([resize(stage, self.map_shape_[:2], mode="area") for stage in stages], 1)
        return maps.permute(0, 2, 3, 1).contiguous()

    def _network_on(self, device: str) -> Any:
        if device != "cpu":  # A call gives the card's memory back.
            return self.network().to(device)
        if self not in _built or _built[self][0] is not self.weights_:
            _built[self] = self.weights_, self.network()
        return _built[self][1]

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        with _running(backend) as torch:
            network, resize = self._network_on(backend.name), torch.nn.functional.interpolate

        def encode(images: Array) -> Array:
            pixels = self.pixel_scale_.apply(images.reshape(-1, *self.image_shape_), backend)
            with _running(backend):
                maps = self.maps_of(network, resize, torch.from_dlpack(backend.asarray(pixels)))
            return backend.xp.from_dlpack(maps) if on_gpu(maps) else maps.numpy()

        return BlockEncoder(encode, _BATCH_SIZES[backend.name], self.map_shape_)

    def footprints(self) -> tuple[Array, Array]:
        shares = map(area_shares, self.map_shape_[:2], self.image_shape_)
        down, across = (each / each.sum(axis=1, keepdims=True) for each in shares)
        return down, across

    def _check_state(self) -> None:
        """Refuse what would make timm read a file, or load anything but our arrays."""
        self.pixel_scale_._check_state(self.image_shape_[2])
        loads = [key for key in self.arguments_ if key.startswith(("pretrained", "checkpoint"))]
        if loads or ":" in self.architecture_ or self.mean_.shape != self.std_.shape:
            raise ValueError("NetworkEncoder's fitted attributes do not describe a network.")
