"""Quantiles, and limits for them that are values of the outcome. See docs/method/questions.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.intervals import Inference, critical_value, picked
from tmleformula.inference.sources import FromInfluence

_ROUNDING = 1e-9  # Within this of a level, a curve is at it.
_FURTHEST, _BISECTIONS = 64.0, 50  # Of the search for a test's statistic.


@dataclass(frozen=True)
class Steps:
    """A distribution function, at each value at which it rises."""

    values: Array
    shares: Array

    @staticmethod
    def of(values: Array, weights: Array) -> Steps:
        distinct, places = np.unique(values, return_inverse=True)
        totals = np.bincount(places, weights).cumsum()
        return Steps(distinct, totals / totals[-1])

    def reaches(self, level: float) -> bool:
        return bool(self.shares[-1] >= level - _ROUNDING)

    def place(self, levels: Array | float) -> Array:
        """Where it first reaches each level, or else the last place."""
        return np.asarray(
            np.minimum(self.shares.searchsorted(levels - _ROUNDING), len(self.values) - 1)
        )

    def quantiles(self, levels: Array | float) -> Array:
        """Where the curve is flat at a level, the middle of that stretch, as for a median."""
        first, last = (self.values[self.place(levels + own)] for own in (0, 2 * _ROUNDING))
        return np.asarray((first + last) / 2)

    def margins(self, levels: Array, reach: Array) -> Array:
        """How far the value moves while the share moves by `reach`, and at least one step's length.

        Where the curve ends too soon, its slope so far goes on.
        """
        low, high = (levels - reach).clip(0), np.minimum(levels + reach, self.shares[-1])
        found = []
        for first, last, share in zip(
            self.place(low), self.place(high), reach / (high - low), strict=True
        ):
            own = self.values[first : last + 1]
            found.append(max(np.ptp(own) * share, np.diff(own).max(initial=0)))
        return np.array(found)


@dataclass(frozen=True)
class Quantile:
    """One that is read off a curve, at a level that has a standard error (Woodruff 1952)."""

    steps: Steps
    level: float
    error: float

    @property
    def value(self) -> float:
        return float(self.steps.quantiles(self.level))

    def distance(self, quantile: float) -> float:
        """To its upper limit for a positive quantile of Student's t, and else to its lower."""
        level = self.level + quantile * self.error + 2 * _ROUNDING * (quantile > 0)
        return abs(float(self.steps.values[self.steps.place(level)]) - self.value)


@dataclass(frozen=True)
class Compared:
    """A quantile, less any other. `correlation` is that of their levels' errors."""

    first: Quantile
    second: Quantile | None = None
    correlation: float = 0.0

    def distance(self, quantile: float) -> float:
        """From each one's own limits (MOVER)."""
        first = self.first.distance(quantile)
        second = self.second.distance(-quantile) if self.second else 0.0
        return float(np.sqrt(first**2 + second**2 - 2 * self.correlation * first * second))

    def statistic(self, gap: float) -> float:
        """The quantile at which a limit has moved so far back."""
        low, high = 0.0, _FURTHEST * np.sign(gap)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if self.distance(-middle) >= abs(gap) else (middle, high)
        return float(high)


@dataclass(frozen=True)
class FromQuantiles(FromInfluence):
    """Its covariance is that of straight lines through the limits, and serves combinations."""

    rows: tuple[Compared, ...]

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        plain, chosen = super().combined(matrix, names), picked(matrix)
        if (chosen < 0).any():
            return plain
        return FromQuantiles(**vars(plain), rows=tuple(self.rows[j] for j in chosen))

    def _sampling_limits(self, alpha: float) -> Array:
        pairs = zip(self.rows, critical_value(alpha, self.df), strict=True)
        moves = [(-row.distance(-quantile), row.distance(quantile)) for row, quantile in pairs]
        return np.asarray(self.estimate + np.transpose(moves))

    def statistic(self) -> Array:
        gaps = self.estimate - self.nearest_null
        return np.array([row.statistic(gap) for row, gap in zip(self.rows, gaps, strict=True)])
