"""Nested settings, such as ``pooling__tau`` and ``encoder__n_components``."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


def _fields(part: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(part) and not isinstance(part, type | BaseEstimator):
        for field in dataclasses.fields(part):
            yield f"{prefix}__{field.name}", getattr(part, field.name)
            yield from _fields(getattr(part, field.name), f"{prefix}__{field.name}")


def _part(reader: Mapping[str, type] | Callable[[Any], Any], value: Any) -> Any:
    if callable(reader):
        return reader(value)
    return reader[value]() if isinstance(value, str) and value in reader else value


def _resolved(owner: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings, with a changed copy of each part in place of those nested in it."""
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    plain = {key: value for key, value in settings.items() if "__" not in key}
    for key, value in settings.items():
        if key not in plain:
            nested[key.partition("__")[0]][key.partition("__")[2]] = value
    for name, changes in nested.items():
        part: Any = plain.get(name, getattr(owner, name, None))
        if name in getattr(owner, "_parts", ()):
            part = plain[name] = _part(owner._parts[name], part)
        if hasattr(part, "set_params") or not hasattr(owner, name):
            plain |= {f"{name}__{key}": value for key, value in changes.items()}
            continue
        known = [key[2:] for key, _ in _fields(part, "") if key.count("__") == 1]
        if unknown := [key for key in changes if key.partition("__")[0] not in known]:
            raise ValueError(f"Invalid parameter {unknown[0]!r} for {name}={part!r}: has {known}.")
        plain[name] = dataclasses.replace(part, **_resolved(part, changes))
    return plain


def is_fitted(part: Any) -> bool:
    """Tell whether ``part`` is an estimator that needs no more fitting."""
    if isinstance(part, Pipeline):  # Its own answer is that of its last step alone.
        return all(is_fitted(step) for _, step in part.steps if hasattr(step, "fit"))
    try:
        check_is_fitted(part)
    except (NotFittedError, TypeError, AttributeError):  # The last two, if it is no estimator.
        return False
    return True


def keeping_fitted(copy: Any, original: Any, name: str) -> Any:
    """Give a clone the original's part of that name, if it is a fitted one."""
    if is_fitted(part := getattr(original, name, None)):
        setattr(copy, name, part)
    return copy


class HasParts(BaseEstimator):
    """An estimator whose parts are dataclasses, or are given by name."""

    _parts: ClassVar[Mapping[str, Any]] = {}
    """For each such parameter, its classes by name, or a function from its value to the part."""

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's ``locals()``, each under its name."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, if ``deep``, those of the parts."""
        params = super().get_params(deep)
        own = super().get_params(deep=False) if deep else {}
        return params | {k: v for name, part in own.items() for k, v in _fields(part, name)}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one, such as ``solver__blur``, changes that setting alone."""
        super().set_params(**_resolved(self, params))
        return self


class Default:
    """Stands for a part that ``fit`` will choose, with these settings changed."""

    kind: ClassVar[type[BaseEstimator]]

    def __init__(self, **changes: Any) -> None:
        vars(self).update(changes)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the changed settings."""
        return dict(vars(self))

    def set_params(self, **changes: Any) -> Self:
        """Change more settings. A new part takes the place of earlier settings within it."""
        for key in [k for k in vars(self) if k.startswith(tuple(f"{c}__" for c in changes))]:
            del vars(self)[key]
        self.kind().set_params(**copy.deepcopy(vars(self) | changes))  # Refuses unknown names.
        vars(self).update(changes)
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(
            **{k: v if is_fitted(v) else clone(v, safe=False) for k, v in vars(self).items()}
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"
