"""A model of weights that is fitted on several rows of each of the engine's rows, as on periods."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from tmleformula.arrays import Array, Selection, sum_by
from tmleformula.engine.adjoints import Adjoint, as_array
from tmleformula.engine.equations import Model, Regression
from tmleformula.engine.rows import Source
from tmleformula.nuisance.glm import GLM, leverage
from tmleformula.nuisance.leave_out import LeftOut


class Pooled(Model):
    """Its GLM predicts each class. `units` has the engine's row for each of the GLM's."""

    def __init__(self, glm: GLM, units: Array, n_units: int) -> None:
        super().__init__(is_weight=True, own_share=0.0)
        self.regression, self.units, self.n_units = Regression(glm), units, n_units
        self.is_stand_in = glm.is_stand_in

    @cached_property
    def _hats(self) -> Array:
        glm = self.regression.glm
        hats = glm.map_blocks(lambda rows: leverage(glm.hessians(rows), glm.spread(rows)))
        return np.bincount(self.units, np.concatenate(hats), self.n_units)

    def leverages(self) -> tuple[Array, None]:
        """A unit is a cluster of rows, so its score is not taken to move its own weight."""
        return self._hats, None

    def left_out(self, clusters: Array | None, response_moves: Array | None) -> LeftOut:
        return self.regression.left_out(
            self.units if clusters is None else clusters[self.units], None
        )

    def add_influence(
        self, total: Array, gradients: Array, left: LeftOut | None, factors: Array | None
    ) -> None:
        by_row = np.zeros((len(total), len(self.units)))
        self.regression.add_influence(by_row, gradients, left, None)
        total += sum_by(by_row, self.units, self.n_units) * (1 if factors is None else factors)


class Period(Source):
    """A pooled model's predictions in one period, as some `lines` of `width`.

    `places` has each unit's row of the GLM, or -1 where it has none.
    """

    def __init__(self, pooled: Pooled, places: Array, lines: Array, width: int) -> None:
        self.pooled, self.places, self.lines, self.width = pooled, places, lines, width

    @property
    def owner(self) -> Source:
        return self.pooled

    def pull(self, rows: Selection, adjoint: Adjoint, shift: Array | None) -> tuple[Array, Any]:
        places, regression, adjoint = self.places[rows], self.pooled.regression, as_array(adjoint)
        counts = np.flatnonzero((places >= 0) & adjoint.any(axis=(0, 1)))
        if not len(counts):
            return np.zeros((len(adjoint), regression.glm.solution.coefficients.size)), None
        return regression.pull(places[counts], adjoint[:, self.lines].take(counts, axis=2), None)
