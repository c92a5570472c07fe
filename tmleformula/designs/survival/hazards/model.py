"""A fitted hazard as one of the engine's models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tmleformula.arrays import Array, Selection, map_in_threads
from tmleformula.designs.survival.hazards.pooled import HazardModel
from tmleformula.engine.adjoints import Adjoint, over_lines, over_rows
from tmleformula.engine.equations import Model
from tmleformula.engine.rows import Operand, estimated
from tmleformula.nuisance.leave_out import LeftOut, leave_clusters_out


def log_odds(by_turn: Sequence[Sequence[HazardModel]], arm: int, n_intervals: int) -> Operand:
    """Those of models that take turns within each interval: (steps, rows)."""
    turns, hazards = len(by_turn), []
    for turn, models in enumerate(by_turn):
        for model in models:
            stop = model.first + model.likelihood.spells.n_intervals
            lines = slice(model.first * turns + turn, stop * turns, turns)
            hazards.append(Hazard(model, arm, lines, n_intervals * turns))

    def values(rows: Selection) -> Array:
        parts = [own.fitted.log_odds(arm, rows) for own in hazards]
        if len(parts[0]) == hazards[0].width:
            return parts[0]
        whole = np.full((hazards[0].width, parts[0].shape[1]), -np.inf)
        for hazard, own in zip(hazards, parts, strict=True):
            whole[hazard.lines] = own
        return whole

    return estimated(values, hazards[0].width, *hazards)


class Hazard(Model):
    """With every row set to one arm. Its intervals are some `lines` among all the steps.

    Its leverages are those of its working regression, which holds the shape in time fixed.
    """

    def __init__(self, fitted: HazardModel, arm: int, lines: slice, width: int) -> None:
        task = fitted.likelihood.task
        super().__init__(
            is_weight=task.is_inverted, own_share=float(not task.is_inverted or bool(task.unshrunk))
        )
        self.fitted, self.arm, self.lines, self.width = fitted, arm, lines, width
        self.fewest_rows = fitted.likelihood.basis.design.width // 2

    def pull(self, rows: Selection, adjoint: Adjoint, shift: Array | None) -> tuple[Array, Any]:
        likelihood, by_row = self.fitted.likelihood, over_lines(adjoint, self.lines)
        by_cell = np.zeros((len(by_row), *likelihood.cells.shape))
        by_cell[:, self.arm] = over_rows(adjoint)[:, self.lines]
        by_slope = likelihood.basis.design.in_arm(self.arm).take(rows).tdot(by_row)
        gradient = np.concatenate([by_slope, by_cell[:, likelihood.cells]], axis=1)
        return gradient, None if shift is None else by_row * shift[self.arm % len(shift), 0, rows]

    def has_term(self, term: str) -> bool:
        return self.fitted.likelihood.basis.design.has_term(term)

    def leverages(self) -> tuple[Array, None]:
        return self.fitted.leverages, None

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

        def add(block: tuple[int, Array]) -> None:
            arm, rows = block
            residual, variance = fitted.scores(arm, rows)
            if shift is not None:
                residual -= variance * shift[rows]
            own = design.take(rows).dot(slopes) * residual.sum(axis=0)
            own += intercepts[:, arm] @ residual
            if pull.any():
                own -= pull[:, None] * (task.weights[rows] / likelihood.total_weight)
            total[:, rows] = total.take(rows, axis=1) + own * (
                1 if factors is None else factors[rows]
            )

        list(map_in_threads(add, likelihood.blocks()))
