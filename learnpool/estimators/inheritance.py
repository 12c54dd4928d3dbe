"""The settings that a model of images and its parts take from one another."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import clone

from learnpool._utils.parts import Default, HasParts
from learnpool._utils.progress import Monitor
from learnpool.backends import Backend, open_backend

_UNSET: dict[str, Any] = {"device": "auto", "n_jobs": None, "verbose": 0}


def configured(model: Any, part: Any, seed: int) -> Any:
    """Return a clone of a part, with the model's seed and settings where it has none."""
    part = clone(part)
    for key, value in part.get_params().items():
        if key.rpartition("__")[2] == "random_state" and value is None and "init_reg" not in key:
            part.set_params(**{key: seed})
    for name, unset in _UNSET.items() if isinstance(part, HasParts) else ():
        if getattr(part, name) == unset:
            setattr(part, name, getattr(model, name))
    return part


@contextmanager
def opened(model: Any) -> Iterator[tuple[Backend, Monitor]]:
    """Yield the back end and the progress display that the model, or else a part, asks for."""
    owners = [o for o in (model, model._head, model.encoder) if isinstance(o, HasParts | Default)]
    device, n_jobs, verbose = (
        next((getattr(o, name) for o in owners if getattr(o, name, unset) != unset), unset)
        for name, unset in _UNSET.items()
    )
    with open_backend(device, n_jobs) as backend:
        yield backend, Monitor(backend, verbose)
