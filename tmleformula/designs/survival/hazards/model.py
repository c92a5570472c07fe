"""A fitted hazard as one of the engine's models."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmleformula.arrays import Array, Selection
from tmleformula.designs.survival.hazards.pooled import HazardModel
from tmleformula.engine.equations import Model
from tmleformula.engine.rows import Rows, estimated
from tmleformula.nuisance.glm import leverage
from tmleformula.nuisance.leave_out import LeftOut, leave_clusters_out

_ALL = slice(None)


class Hazard(Model):
    """With every row set to one arm.

    Its leverages are those of its working regression, which holds the shape in time fixed.
    """

    def __init__(self, fitted: HazardModel, arm: int) -> None:
        task = fitted.likelihood.task
        super().__init__(
            is_weight=task.is_inverted, own_share=float(not task.is_inverted or bool(task.unshrunk))
        )
        self.fitted, self.arm, self.width = fitted, arm, fitted.likelihood.spells.n_intervals
        self.fewest_rows = fitted.likelihood.basis.design.width // 2

    @property
    def log_odds(self) -> Rows:
        """(intervals, rows)"""
        return estimated(lambda rows: self.fitted.log_odds(self.arm, rows), self.width, self)

    def pull(self, rows: Selection, adjoint: Array, shift: Array | None) -> tuple[Array, Any]:
        likelihood, by_row = self.fitted.likelihood, np.ones(self.width) @ adjoint
        by_cell = np.zeros((len(adjoint), *likelihood.cells.shape))
        by_cell[:, self.arm] = adjoint @ np.ones(adjoint.shape[2])
        by_slope = likelihood.basis.design.in_arm(self.arm).take(rows).tdot(by_row)
        gradient = np.concatenate([by_slope, by_cell[:, likelihood.cells]], axis=1)
        return gradient, None if shift is None else by_row * shift[self.arm % len(shift), 0, rows]

    def leverages(self) -> tuple[Array, None]:
        working = self.fitted.working_regression
        return leverage(working.scores(_ALL)[1], working.spread(_ALL)), None

    def left_out(self, clusters: Array | None, response_moves: Array | None) -> LeftOut:
        assert clusters is not None
        return leave_clusters_out(self.fitted.working_regression, clusters)

    def add_influence(
        self, total: Array, gradients: Array, left: LeftOut | None, factors: Array | None
    ) -> None:
        fitted, likelihood = self.fitted, self.fitted.likelihood
        task, design = likelihood.task, likelihood.basis.design
        slopes, intercepts = likelihood.split(fitted.solution.inverse.solve(gradients))
        shift = None if left is None else task.fitted_means(left.shift[:, 0])[0]
        # Each row bears a part of any penalty, by its weight, so that the scores sum to 0.
        pull = slopes @ (likelihood.basis.penalty * fitted.solution.coefficients[0, : design.width])
        for arm, rows in likelihood.blocks():
            residual, variance = fitted.scores(arm, rows)
            if shift is not None:
                residual -= variance * shift[rows]
            own = (
                design.take(rows).dot(slopes) * residual.sum(axis=0) + intercepts[:, arm] @ residual
            )
            own -= pull[:, None] * (task.weights[rows] / likelihood.total_weight)
            total[:, rows] += own if factors is None else own * factors[rows]
