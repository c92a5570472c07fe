"""How the doses are spread: the spline that suits them, and the rows that are near one dose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.formula.shapes import natural_spline
from tmleformula.sample.cells import MIN_ARM_ROWS

FEW_VALUES = 6  # With no more, nothing is assumed of the curve between them.
_FEWEST_ROWS = 20  # With one value, for it to be estimated by itself.
_MOST_VALUES, _POINTS = 16, 9  # A curve has each of so many middle values, and else so many points.
_MARGIN = 0.03  # Of the knots' span. A dose so near the range, where no mass is, counts as in it.
_KINKS = np.array([1, 2, 3.5, 5, 7.5, *range(10, 91, 10), 15, 85, 92.5, 95, 96.5, 98, 99]) / 100
_NARROWER = 4  # So many times fewer rows will do if they have the very dose, or the curve is rough.
_TAIL = 0.05  # The share of the rows, at each end, that a curve leaves out by default.


@dataclass(frozen=True)
class Spread:
    values: Array  # The distinct doses.
    counts: Array
    knots: Array
    masses: Array  # Any heap at either end, such as a dose of 0. The curve may jump there.
    heaps: Array  # The doses whose own rows are enough, the masses among them.
    n_near: int  # How many rows are near any other dose.
    more: tuple[tuple[str, float], ...] = ()  # The shapes that the data demand, from `candidates`.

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
        dose = np.where(at_mass.any(axis=0), inside, dose)
        spline = natural_spline(dose, self.knots)[1:]
        return np.concatenate([spline, at_mass, self.shapes(self.more, dose)])

    def candidates(self) -> list[tuple[str, float]]:
        """What the spline may lack: a kink, above all near an end, or a jump at a common dose."""
        others, counts = self._others()
        if self.has_few:
            return []
        kinks = np.setdiff1d(_quantiles(others, counts, _KINKS), others[[0, -1]])
        common = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        common = common[counts[common] >= _FEWEST_ROWS]
        jumps = others[np.intersect1d([common, common + 1], np.arange(1, len(others)))]
        return [*(("jump", own) for own in jumps), *(("kink", own) for own in kinks)]

    @staticmethod
    def shapes(shapes: Sequence[tuple[str, float]], dose: Array) -> Array:
        made = [np.abs(dose - at) if kind == "kink" else dose >= at for kind, at in shapes]
        return np.array(made, float).reshape(len(shapes), len(dose))

    def _others(self) -> tuple[Array, Array]:
        """The doses at no mass, and their counts."""
        is_other = ~np.isin(self.values, self.masses)
        return self.values[is_other], self.counts[is_other]

    def near(self, point: float, dose: Array, share: float = 1.0) -> Array:
        """The rows that stand for a share of all that is moved to one dose.

        They are that dose's own if it has enough, and else the nearest that are at no mass.
        """
        count = self.counts[self.values == point].sum()
        if point in self.heaps or count >= max(_FEWEST_ROWS, share * self.n_near / _NARROWER):
            return np.asarray(dose == point)
        wanted = max(self.n_near // _NARROWER, _FEWEST_ROWS) if self.more else self.n_near
        distances = np.where(np.isin(self.values, self.masses), np.inf, np.abs(self.values - point))
        middle = self.values.searchsorted(point)
        around = slice(max(middle - self.n_near - 1, 0), middle + self.n_near + 1)
        order = np.argsort(distances[around], kind="stable")
        sizes = np.cumsum((self.counts * np.isfinite(distances))[around][order])
        radius = distances[around][order[sizes.searchsorted(min(wanted, sizes[-1]))]]
        inside = self.values[distances <= radius * (1 + 1e-9)]
        return np.asarray((dose >= inside[0]) & (dose <= inside[-1]))

    def lacks(self, dose: Array) -> Array:
        """Whether each dose lies where no row's does: beyond them all, or in a gap that matters."""
        if self.has_few:
            return ~np.isin(dose, self.values)
        ends = self._others()[0][[0, -1]]
        margins = _MARGIN * np.ptp(self.knots) * (ends == self.values[[0, -1]])
        is_far = (dose < ends[0] - margins[0]) | (dose > ends[1] + margins[1])
        return np.asarray(is_far & ~np.isin(dose, self.masses))

    def has_few_beyond(self, points: Array) -> Array:
        """Whether so few rows lie at or past each that a curve there would be theirs alone."""
        totals = np.append(0, self.counts.cumsum())
        below = totals[self.values.searchsorted(points, "right")]
        return np.asarray(
            np.minimum(below, totals[-1] - totals[self.values.searchsorted(points)]) < MIN_ARM_ROWS
        )

    def excess(self, dose: Array) -> Array:
        """How far each lies beyond all the doses, in their SDs."""
        sd = np.sqrt(np.cov(self.values, fweights=self.counts))
        return np.asarray(np.maximum(self.values[0] - dose, dose - self.values[-1]) / sd)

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
        points = _quantiles(*self._others(), np.linspace(_TAIL, 1 - _TAIL, _POINTS))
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
