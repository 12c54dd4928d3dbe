"""95% intervals for scores of weighted images, of which those in one group may err together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from learnpool.backends import Array

_TAIL = 0.025
_MOST_BLOCKS = 40


class Interval(NamedTuple):
    """A score, and the range in which that on fresh images can be expected."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        width = self.high - self.low
        digits = max(0, 1 - int(np.floor(np.log10(width)))) if 0 < width < np.inf else 3
        value, low, high = (f"{number:.{digits}f}" for number in self)
        return f"{value} ({low} to {high})"


class Share(Interval):
    """One that is shown in percent."""

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f} to {100 * self.high:.1f})"


def _effective(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


def share(hits: Array, weights: Array, groups: Array, discount: float = 1.0) -> Share:
    """Return Clopper and Pearson's interval, for as many images as these are worth.

    Uneven weights, errors that cluster, few groups and the factor ``discount`` lower that number.
    """
    numbers, n = np.unique(groups, return_inverse=True)[1], len(hits)
    value, n_groups = float(np.average(hits, weights=weights)), numbers.max() + 1
    if n_groups < 2:
        return Share(value, 0.0, 1.0)
    residuals = np.bincount(numbers, weights * (hits - value)) / weights.sum()
    variance = (residuals**2).sum() * n_groups / (n_groups - 1)
    # With no mistake, nothing shows how alike a group's images are.
    mixed = 0 < hits.sum() < n
    worth = value * (1 - value) / (variance + 1e-300) if mixed else n_groups
    worth = discount * min(worth, _effective(weights))
    worth *= (stdtrit(n - 1, _TAIL) / stdtrit(n_groups - 1, _TAIL)) ** 2 if mixed else 1
    right, wrong = worth * value, worth * (1 - value)
    low = betaincinv(right, wrong + 1, _TAIL) if right > 0 else 0
    high = betaincinv(right + 1, wrong, 1 - _TAIL) if wrong > 0 else 1
    return Share(value, float(low), float(high))


def jackknife(
    metric: Callable[[Array], float],
    weights: Array,
    groups: Array,
    bounds: tuple[float, float],
    discount: float = 1.0,
) -> Interval:
    """Return Student's interval for ``metric(weights)``, from leaving out blocks of groups."""
    numbers = np.unique(groups, return_inverse=True)[1]
    blocks = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % _MOST_BLOCKS
    value, n = float(metric(weights)), int(blocks.max()) + 1
    if n < 2:
        return Interval(value, *bounds)
    spread = np.std([metric(weights * (blocks != block)) for block in range(n)])
    reach = -stdtrit(n - 1, _TAIL) * spread * ((n - 1) / discount) ** 0.5
    return Interval(value, *np.clip([value - reach, value + reach], *bounds).tolist())
