"""The terms that an effect is projected on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.units import Units

_ROUNDING = 1e-6  # A share of a sum of squares that counts as none.
_SINGULAR = 1e-10  # Likewise, for the least eigenvalue over the largest.


@dataclass(frozen=True)
class Terms:
    """Columns z for one subgroup's rows, and what to report of their coefficients."""

    columns: Array  # (columns, rows), orthonormal in the population.
    units: Units
    readout: Array  # (estimates, columns): the combinations of coefficients that are reported.
    suffixes: tuple[str, ...]  # What each estimate adds to its effect's name.

    def at(self, units: Units) -> Array:
        """The columns on some of the rows, as a jackknife needs them."""
        if units.n_rows == self.units.n_rows:
            return self.columns
        return self.columns[:, units.places_in(self.units)]

    def names(self, effects: list[str]) -> list[str]:
        return [effect + suffix for effect in effects for suffix in self.suffixes]


def lacks_support(columns: Array, weights: Array, clusters: Array | None) -> bool:
    """Whether some combination of the columns is 0 in all weighted rows, or all but one unit's."""
    rooted = columns * np.sqrt(weights)
    sizes, directions = np.linalg.eigh(rooted @ rooted.T)
    if sizes[0] <= _SINGULAR * sizes[-1]:
        return True
    orthonormal = (directions / np.sqrt(sizes)).T @ rooted
    units = np.arange(len(weights)) if clusters is None else clusters
    # A unit can hold all of a direction only if its leverages add up to 1.
    leverages = np.bincount(units, (orthonormal**2).sum(axis=0))
    return any(
        np.linalg.norm(orthonormal[:, units == unit], 2) > 1 - _ROUNDING
        for unit in np.flatnonzero(leverages > 1 - _ROUNDING)
    )
