"""The errors of learnpool's own."""


class DataError(OSError):
    """A data set is missing, damaged or could not be downloaded."""


class GpuUnavailableError(RuntimeError):
    """CuPy is missing, or cannot use a GPU."""


class ModelFileError(ValueError):
    """A file is not a model that this release can open."""
