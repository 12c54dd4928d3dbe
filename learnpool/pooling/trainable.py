"""Functions between the average and the maximum (Bieder, Sandkühler and Cattin 2021).

Every channel has parameters of its own. Fields left as None start at the documented value.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from learnpool.backends import Array, Backend, Codes
from learnpool.backends.formulas.terms import Shortcut, Term, where
from learnpool.pooling.functions import (
    Average,
    Gradients,
    Max,
    PerChannel,
    PerMember,
    PoolingFunction,
    Sum,
    largest,
    weighted_mean,
)

# Only a member of zero weight has an exponent above 0. It still gets a gradient, but a finite one.
_MOST_EXPONENT = 3.0
_LEAST_TOP = 1e-37  # Its inverse is finite.
_SAFE_EXPONENT, _NO_ODDS = 45.0, 1e-32
_SQUEEZE_RATIO, _FEWEST_SQUEEZED = 16, 4


@dataclass(frozen=True, eq=False)
class Gated(PoolingFunction):
    """``g mean(x) + (1 - g) max(x)``, with ``g = sigmoid(weights . x)`` (Lee et al.).

    ``weights`` has one value for each member of the window, row by row, and may add an axis of
    channels. They start at 0.
    """

    weights: Any = 0.0
    parameters: ClassVar = {"weights": PerMember(step=4.0)}
    multiplies_codes = True

    def formula(self, x: Term, w: Term, weights: Term) -> Term:
        gate, top = 1 / (1 + (-(weights * w * x).sum()).exp()), largest(w * x, w)
        return top + gate * (weighted_mean(x, w) - top)


@dataclass(frozen=True, eq=False)
class Ordinal(PoolingFunction):
    """``weights . sorted(x)``, in ascending order (Deliège et al.).

    ``weights``, shaped as in ``Gated``, are not negative and count as shares of their sum, so the
    combination is always convex. They start equal.
    """

    weights: Any = 1.0
    parameters: ClassVar = {"weights": PerMember(low=0.0, step=2.0)}
    multiplies_codes = True

    def formula(self, x: Term, w: Term, weights: Term) -> Term:
        return weighted_mean((w * x).sorted(), weights)

    def holding(self, arrays: Mapping[str, Array]) -> Self:
        totals = arrays["weights"].sum(axis=0)
        if not totals.all():
            raise ValueError("Ordinal's weights must not all be zero.")
        return super().holding({"weights": arrays["weights"] / totals})


@dataclass(frozen=True, eq=False)
class LearnedNorm(PoolingFunction):
    """``mean(|x|^p)^(1/p)`` (Gulcehre et al.). ``p`` starts at 2, and is kept above 1."""

    p: Any = 2.0
    parameters: ClassVar = {"p": PerChannel(low=1 + 2**-23, step=3.0)}

    def formula(self, x: Term, w: Term, p: Term) -> Term:
        size = abs(x)
        top = largest(size, w).held()
        powers = ((size * (1 / where(top > _LEAST_TOP, top, 1))).log() * p).exp(_MOST_EXPONENT)
        return top * weighted_mean(powers, w) ** (1 / p)


@dataclass(frozen=True, eq=False)
class SmoothMax(PoolingFunction):
    """``sum(x exp(tau x)) / sum(exp(tau x))``. ``tau`` starts as a draw from N(0, 1)."""

    tau: Any = None
    parameters: ClassVar[Mapping[str, PerChannel]] = {"tau": PerChannel(step=3.0)}

    def formula(self, x: Term, w: Term, tau: Term) -> Term:
        sign = where(tau < 0, -1, 1)
        pivot = (sign * largest(sign * x, w)).held()
        offsets = x - pivot
        return pivot + weighted_mean(offsets, w * (tau * offsets).exp(_MOST_EXPONENT))

    def _shortcut(self, x: Term, w: Term, **parameters: Term) -> Shortcut | None:
        """Exponentials that need no pivot serve all regions."""
        if type(self).formula is not SmoothMax.formula:
            return None
        odds = Term("exp", parameters["tau"] * x)
        inverse = 1 / ((w * odds).sum() + _NO_ODDS)
        value = (w * (odds * x)).sum() * inverse
        most = where(w > 0, odds, 0).max().held() * math.exp(_MOST_EXPONENT)
        slopes = w * where(odds < most, odds, most) * (x - value.held())
        risk = abs(parameters["tau"]) * abs(x).max() - _SAFE_EXPONENT
        return Shortcut(risk, value, slopes.sum() * inverse.held())

    def start(self, length: int, n_channels: int, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"tau": rng.standard_normal(n_channels)}


class FixedSmoothMax(SmoothMax):
    """The smooth maximum with a ``tau`` that is not trained: ``log(c / C)`` for channel ``c``."""

    parameters: ClassVar = {"tau": PerChannel(step=0.0)}

    def start(self, length: int, n_channels: int, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"tau": np.log(np.arange(1, n_channels + 1) / n_channels)}


class _PerSqueezed(PerChannel):
    """A matrix between the channels and the narrow layer of the branch."""

    def shape(self, length: int, n_channels: int) -> tuple[int, ...]:
        return (max(n_channels // _SQUEEZE_RATIO, _FEWEST_SQUEEZED), n_channels)


@dataclass(frozen=True, eq=False)
class ExcitedSmoothMax(SmoothMax):
    """The smooth maximum with a tau for each image, from a squeeze-and-excitation branch.

    That is ``tau + relu(m @ squeeze.T) @ excite``, where ``m`` are the image's means by channel.
    The narrow layer has a sixteenth of the channels, and at least four. ``tau`` starts at 0.
    """

    tau: Any = 0.0
    squeeze: Any = None
    excite: Any = None
    parameters: ClassVar = {
        **SmoothMax.parameters,
        "squeeze": _PerSqueezed(step=0.1),
        "excite": _PerSqueezed(step=0.5),
    }
    joins_channels = True

    def start(self, length: int, n_channels: int, rng: np.random.Generator) -> Mapping[str, Any]:
        squeeze, excite = rng.standard_normal((2, *_PerSqueezed().shape(length, n_channels)))
        # Means of codes are positive. Balanced rows leave a unit on for about half of the images.
        squeeze -= squeeze.mean(axis=1, keepdims=True) * (n_channels > 1)
        return {"tau": 0, "squeeze": squeeze / n_channels**0.5, "excite": excite / len(excite)}

    @staticmethod
    def branch(matmul: Any, means: Array, arrays: Mapping[str, Array]) -> tuple[Array, Array]:
        """Return the narrow layer, and tau (n, 1, 1, channels), for arrays or tensors."""
        narrow = matmul(means, arrays["squeeze"].T)
        squeezed = narrow * (narrow > 0)
        return squeezed, (arrays["tau"] + matmul(squeezed, arrays["excite"]))[:, None, None]

    def arguments(
        self, backend: Backend, codes: Codes, arrays: dict[str, Array], unit: float
    ) -> tuple[dict[str, Array], Callable[[Gradients], Gradients]]:
        (_, n_positions, n_channels), matmul = codes.data.shape, backend.matmul
        squeeze, excite, share = arrays["squeeze"], arrays["excite"], unit / n_positions
        everywhere = backend.xp.ones((n_positions, 1, n_channels), np.float32)
        means = share * backend.region_sums(codes, everywhere)[:, 0]
        squeezed, tau = self.branch(matmul, means, arrays)

        def backward(gradients: Gradients) -> Gradients:
            if "tau" not in gradients:
                return gradients
            slopes = gradients["tau"][:, 0, 0]
            narrow = matmul(slopes, excite.T) * (squeezed > 0)
            if "x" in gradients:
                gradients["x"] += share * matmul(narrow, squeeze)[:, None]
            branch = {"squeeze": matmul(narrow.T, means), "excite": matmul(squeezed.T, slopes)}
            return gradients | branch | {"tau": slopes.sum(axis=0)}

        return {"tau": tau}, backward


POOLING_FUNCTIONS: dict[str, type[PoolingFunction]] = {
    "sum": Sum,
    "average": Average,
    "max": Max,
    "gated": Gated,
    "ordinal": Ordinal,
    "learned_norm": LearnedNorm,
    "smooth_max": SmoothMax,
    "fixed_smooth_max": FixedSmoothMax,
    "excited_smooth_max": ExcitedSmoothMax,
}
