"""The errors of learnpool's own."""


class DataError(OSError):
    """A data set is missing, damaged or could not be downloaded."""


class GpuUnavailableError(RuntimeError):
    """CuPy is missing, or cannot use a GPU."""


class MissingExtraError(ImportError):
    """The packages of one of the extras are not installed."""


class NetworkUnavailableError(RuntimeError):
    """PyTorch or timm is missing, or a network's weights cannot be had."""


class ModelFileError(ValueError):
    """A file is not a model that this release can open."""
