"""The shapes that a checked model may add: square(), rank(), bend(), step() and product().

None depends on the order of the rows, or on a column's origin or unit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tmleformula.arrays import Array
from tmleformula.formula.factors import as_numbers

KNOTS = np.array([0.05, 0.275, 0.5, 0.725, 0.95])  # Quantiles, as Harrell advises.
_STEP_WIDTH = 0.1  # In ranks.
# Two outliers in one product would extrapolate wildly, so so much is cut at each end.
_CUT_SHARE, _MOST_CUT_ROWS = 0.01, 25


@dataclass(frozen=True)
class Shapes:
    """Of several columns at once. Each shape is (columns, rows), as `values` is."""

    values: Array

    @cached_property
    def standardised(self) -> Array:
        return _standardised(self.values)

    @property
    def squares(self) -> Array:
        return self.standardised**2

    @cached_property
    def ranks(self) -> Array:
        """From 0 to 1. Equal values share their mean rank."""
        n_rows = self.values.shape[1]
        places, ranks = (np.arange(n_rows) + 0.5) / n_rows, np.empty(self.values.shape)
        ranks.ravel()[self._order] = places
        for j in np.flatnonzero(self._rises.sum(axis=1) < n_rows - 1):
            ties = np.append(0, self._rises[j].cumsum())
            ranks.ravel()[self._order[j]] = (np.bincount(ties, places) / np.bincount(ties))[ties]
        return ranks

    @cached_property
    def bends(self) -> Array:
        """A natural cubic spline's terms: (inner knots, columns, rows).

        Each is |x - knot|, rounded off between the knots on either side, or 0 if two coincide.
        """
        knots = self._quantiles(KNOTS)
        spans = knots[:, -1:] - knots[:, :1]
        spans[spans == 0] = 1
        knots, x = knots / spans, self.values / spans
        inside = np.minimum(np.maximum(x, knots[:, :1]), knots[:, -1:])
        cubes = np.abs(inside - knots.T[:, :, None])
        cubes *= cubes * cubes
        gaps = np.diff(knots)
        exists = (gaps[:, :-1] > 0) & (gaps[:, 1:] > 0)
        gaps[gaps == 0] = 1
        slopes = np.diff(np.eye(len(KNOTS)), axis=0) / gaps[:, :, None]
        mixing = np.diff(slopes, axis=1) * (exists / 3 / (gaps[:, :-1] + gaps[:, 1:]))[:, :, None]
        bends = mixing @ cubes.swapaxes(0, 1) + np.abs(x - inside)[:, None]
        bends[~exists] = 0
        return np.asarray(bends.swapaxes(0, 1))

    def steps(self, at: float) -> Array:
        """From 0 to 1, over the tenth of the rows around one rank."""
        return np.asarray(((self.ranks - at) / _STEP_WIDTH + 0.5).clip(0, 1))

    @cached_property
    def winsorised(self) -> Array:
        """The factors of a product."""
        share = min(_CUT_SHARE, _MOST_CUT_ROWS / self.values.shape[1])
        low, high = self._quantiles(np.array([share, 1 - share])).T[:, :, None]
        return _standardised(np.minimum(np.maximum(self.values, low), high) - low)

    @cached_property
    def _order(self) -> Array:
        """Positions in the flattened values, that sort each column."""
        n_columns, n_rows = self.values.shape
        return np.asarray(self.values.argsort(axis=1) + n_rows * np.arange(n_columns)[:, None])

    @cached_property
    def _sorted(self) -> Array:
        return np.asarray(self.values.take(self._order))

    @cached_property
    def _rises(self) -> Array:
        return np.asarray(self._sorted[:, 1:] > self._sorted[:, :-1])

    def _quantiles(self, levels: Array) -> Array:
        """As `np.quantile`, which would sort again: (columns, levels)."""
        places = np.round(levels * (self.values.shape[1] - 1), 6)
        below, above = (self._sorted[:, end(places).astype(int)] for end in (np.floor, np.ceil))
        return np.asarray(below + (above - below) * (places % 1))


def _standardised(values: Array) -> Array:
    centred = values - values.sum(axis=1, keepdims=True) / values.shape[1]
    spreads = np.sqrt(np.einsum("pn,pn->p", centred, centred) / values.shape[1])
    centred /= np.where(spreads > 0, spreads, 1)[:, None]
    return np.asarray(centred)


def natural_spline(x: Array, knots: Array) -> Array:
    """Columns that are cubic between the knots and straight beyond. They add up to 1."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = x.clip(knots[0], knots[-1])
    columns, beyond = spline(inside), np.flatnonzero(x != inside)
    columns[beyond] += spline(inside[beyond], 1) * (x - inside)[beyond, None]
    return np.asarray(columns.T)


def square(x: Any, *, among: Any = None) -> Array:
    """The square of x, in standard deviations from its mean."""
    return _shaped(lambda shapes: shapes.squares[0], among, x)


def rank(x: Any, *, among: Any = None) -> Array:
    """The rank of x, from 0 to 1."""
    return _shaped(lambda shapes: shapes.ranks[0], among, x)


def bend(x: Any, which: int, *, among: Any = None) -> Array:
    """A smooth bend in the lower (1), middle (2) or upper (3) values of x."""
    if which not in (1, 2, 3):
        raise ValueError(f"its second argument must be 1, 2 or 3, not {which!r}")
    return _shaped(lambda shapes: shapes.bends[which - 1, 0], among, x)


def step(x: Any, at: float, *, among: Any = None) -> Array:
    """A rise from 0 to 1 around the quantile `at` of x."""
    if not 0 < at < 1:
        raise ValueError(f"its second argument must be a quantile between 0 and 1, not {at!r}")
    return _shaped(lambda shapes: shapes.steps(at)[0], among, x)


def product(x: Any, z: Any, *, among: Any = None) -> Array:
    """x times z, each standardised, and with its outermost values pulled in."""
    return _shaped(lambda shapes: shapes.winsorised.prod(axis=0), among, x, z)


def _shaped(shape: Callable[[Shapes], Array], among: Any, *columns: Any) -> Array:
    """With `among`, the shape is that of the rows where it is true, and 0 in the others."""
    values = np.array([as_numbers(column) for column in columns], float)
    rows = slice(None) if among is None else np.asarray(among, bool)
    shaped = np.zeros(values.shape[1])
    shaped[rows] = shape(Shapes(np.ascontiguousarray(values[:, rows])))
    return np.where(np.isfinite(values).all(axis=0), shaped, np.nan)
