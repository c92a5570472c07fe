"""How the doses are spread: the spline that suits them, and the rows that are near one dose."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.formula.shapes import natural_spline

FEW_VALUES = 6  # With no more, nothing is assumed of the curve between them.
_FEWEST_ROWS = 20  # With one value, for it to be estimated by itself.
_MOST_VALUES, _POINTS = 16, 9  # A curve has each of so many middle values, and else so many points.
_MARGIN = 0.03  # Of the knots' span. A dose so near the range of the others counts as within it.
_TAIL = 0.05  # The share of the rows, at each end, that a curve leaves out by default.


@dataclass(frozen=True)
class Spread:
    values: Array  # The distinct doses.
    counts: Array
    knots: Array
    masses: Array  # Any heap at either end, such as a dose of 0. The curve may jump there.
    heaps: Array  # The doses whose own rows are enough, the masses among them.
    n_near: int  # How many rows are near any other dose.

    @staticmethod
    def of(dose: Array) -> Spread:
        values, counts = np.unique(dose, return_counts=True)
        n_knots, is_common = round(len(dose) ** 0.2) + 1, counts >= _FEWEST_ROWS
        n_near = len(dose) // n_knots
        if len(values) <= FEW_VALUES:
            return Spread(values, counts, values, values[:0], values[is_common], n_near)
        is_mass = is_common & np.isin(values, values[[0, -1]])
        is_heap = is_common & (2 * counts >= n_near)
        others, tail = values[~is_mass], min(_TAIL, 0.25 / n_knots)
        knots = _quantiles(others, counts[~is_mass], np.linspace(tail, 1 - tail, n_knots))
        knots = np.union1d(knots, values[is_heap & ~is_mass])
        knots = knots if len(knots) > 2 else np.union1d(knots, others[[0, -1]])
        return Spread(values, counts, knots, values[is_mass], values[is_heap | is_mass], n_near)

    @property
    def has_few(self) -> bool:
        return len(self.values) <= FEW_VALUES

    def columns(self, dose: Array) -> Array:
        """The spline without its intercept, and a dummy for each mass."""
        inside = dose.clip(self.values[0], self.values[-1])
        at_mass = inside == self.masses[:, None]  # Past a mass no slope is known, so it is flat.
        spline = natural_spline(np.where(at_mass.any(axis=0), inside, dose), self.knots)
        return np.concatenate([spline[1:], at_mass])

    def near(self, point: float, dose: Array, share: float = 1.0) -> Array:
        """The rows that stand for a share of all that is moved to one dose.

        They are that dose's own if it has enough, and else the nearest that are at no mass.
        """
        count = self.counts[self.values == point].sum()
        if point in self.heaps or count >= max(_FEWEST_ROWS, share * self.n_near / 2):
            return np.asarray(dose == point)
        distances = np.where(np.isin(self.values, self.masses), np.inf, np.abs(self.values - point))
        middle = self.values.searchsorted(point)
        around = slice(max(middle - self.n_near - 1, 0), middle + self.n_near + 1)
        order = np.argsort(distances[around], kind="stable")
        sizes = np.cumsum((self.counts * np.isfinite(distances))[around][order])
        radius = distances[around][order[sizes.searchsorted(min(self.n_near, sizes[-1]))]]
        inside = self.values[distances <= radius * (1 + 1e-9)]
        return np.asarray((dose >= inside[0]) & (dose <= inside[-1]))

    def lacks(self, dose: Array) -> Array:
        """Whether each dose lies where no row's does: beyond them all, or in a gap that matters."""
        if self.has_few:
            return ~np.isin(dose, self.values)
        others = np.setdiff1d(self.values, self.masses, assume_unique=True)
        excess = np.maximum(others[0] - dose, dose - others[-1])
        is_far = excess > _MARGIN * (self.knots[-1] - self.knots[0])
        return np.asarray(is_far & ~np.isin(dose, self.masses))

    def snapped(self, dose: Array) -> Array:
        """A dose that only rounding tells from one in the data is that one, as 0.1 + 0.2 is."""
        tolerance = 1e-9 * np.ptp(self.values)
        above = self.values[
            self.values.searchsorted(dose - tolerance).clip(max=len(self.values) - 1)
        ]
        return np.where(np.abs(above - dose) <= tolerance, above, dose)

    def points(self) -> Array:
        """Where a curve is estimated by default."""
        if self.has_few:
            return self.heaps if len(self.heaps) > 1 else self.values
        low, high = _quantiles(self.values, self.counts, np.array([_TAIL / 2, 1 - _TAIL / 2]))
        is_middle = (self.values >= low) & (self.values <= high)
        if 2 < np.count_nonzero(is_middle) <= _MOST_VALUES:
            return np.asarray(self.values[is_middle])
        is_other = ~np.isin(self.values, self.masses)
        levels = np.linspace(_TAIL, 1 - _TAIL, _POINTS)
        points = _quantiles(self.values[is_other], self.counts[is_other], levels)
        digits = -int(
            np.floor(np.log10(np.diff(np.unique(points)).min(initial=np.ptp(self.values))))
        )
        is_tied = self.counts[self.values.searchsorted(points)] >= _FEWEST_ROWS
        rounded = points.round(digits) + 0.0
        points = np.where(is_tied | self.lacks(rounded), points, rounded)
        return np.union1d(points, self.masses[(self.masses >= low) & (self.masses <= high)])


def _quantiles(values: Array, counts: Array, levels: Array) -> Array:
    """Each is one of the values."""
    return np.asarray(values[np.cumsum(counts).searchsorted(levels * counts.sum())])
