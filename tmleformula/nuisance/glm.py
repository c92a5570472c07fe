"""A fitted GLM: its predictions, and how each row moves them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array, Output, Selection, map_blocks, rows_in_cache, take_rows
from tmleformula.design_matrix import Design
from tmleformula.errors import EstimationError, counted
from tmleformula.nuisance.basis import Basis, find_basis
from tmleformula.nuisance.families import FromStatsmodels
from tmleformula.nuisance.solver import Solution, solve
from tmleformula.nuisance.task import Predicts, Task


@dataclass(frozen=True)
class GLM:
    """A row has one linear predictor, or several in a multinomial model."""

    task: Task
    basis: Basis
    solution: Solution
    predictions: Array  # (the task's outputs, rows)
    # Whether the predictions are a cross-fit's, for which this fit on all rows stands in. A row
    # then moves the others' predictions as it would here, and does not move its own.
    is_stand_in: bool = False

    @property
    def design(self) -> Design:
        return self.basis.design

    def map_blocks(self, work: Callable[[slice], Output]) -> list[Output]:
        """`arrays.map_blocks`, for work that has a value for each pair of predictors."""
        return map_blocks(work, self.design.n_rows, rows_in_cache(self.task.family.width**2))

    def means(self, rows: Selection) -> Array:
        return self.task.fitted_means(take_rows(self.predictions, rows), rows)

    def scores(self, rows: Selection) -> Array:
        """The rows' weighted scores in their linear predictors."""
        task = self.task
        return np.asarray(
            task.family.score(task.response[rows], self.means(rows)) * task.weights[rows]
        )

    def hessians(self, rows: Selection) -> Array:
        """Their Hessians, likewise."""
        task = self.task
        return task.family.hessian(task.response[rows], self.means(rows), task.weights[rows])

    def solve(self, gradients: Array) -> Array:
        """Gradients (..., coefficients) times the inverse information."""
        return self.solution.inverse.solve(gradients)

    def influence(self, rows: Selection, residual: Array, directions: Array) -> Array:
        """Each row's score against directions (..., coefficients), as (..., rows).

        Each row bears a part of any penalty, by its weight, so that the scores sum to 0.
        """
        moved = self.design.take(rows).dot(directions.reshape(-1, self.design.width))
        moved = moved.reshape(*directions.shape[:-1], *residual.shape)
        influence: Array = np.einsum("...jn,jn->...n", moved, residual)
        if self.task.penalty is not None:
            pull = directions @ (self.basis.penalty * self.solution.coefficients).ravel()
            influence -= pull[..., None] * (self.task.weights[rows] / self.basis.total_weight)
        return influence

    def spread(self, rows: Selection) -> Array:
        """x' (inverse information) x for each row: (predictors, predictors, rows).

        It is how far the row's own score moves its own predictors.
        """
        design = self.design.take(rows)
        if self.is_stand_in:
            return np.zeros((self.task.family.width, self.task.family.width, design.n_rows))
        inverse = self.solution.inverse
        return inverse.spread(design, None if inverse.linked is None else self.hessians(rows))

    def lost_noise(self, rows: Selection, hessian: Array, spread: Array) -> Array:
        """The share of a row's noise that its residual lacks. Without a ridge, its hat value."""
        hats = leverage(hessian, spread)
        if self.task.ridge is None:
            return hats
        shrunk = np.flatnonzero(penalty := self.basis.penalty)
        roots = (np.arange(len(penalty)) == shrunk[:, None]) * np.sqrt(penalty)
        moved = self.design.take(rows).dot(self.solve(roots))
        return np.asarray(hats + hessian[0, 0] * (moved**2).sum(axis=0))

    def main_terms(self) -> list[str]:
        """The terms that move the linear predictor most."""
        sizes: dict[str, float] = {}
        moved = np.abs(self.solution.coefficients).max(axis=0) * np.sqrt(self.design.variances())
        for column, size in zip(self.design.columns[1:], moved[1:], strict=True):
            sizes[column.term] = float(np.hypot(sizes.get(column.term, 0.0), size))
        ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
        return [term for term in ranked if sizes[term] >= sizes[ranked[0]] / 4]


def leverage(hessian: Array, spread: Array) -> Array:
    """Hat values. With several predictors, the mean diagonal of the row's hat block."""
    return np.asarray(np.einsum("jkn,jkn->n", hessian, spread) / len(hessian))


def fit_glm(task: Task, basis: Basis | None = None) -> GLM:
    basis = basis or find_basis(task.design, task.weights, task.penalty)
    try:
        solution = solve(basis, task.family, task.response, task.weights)
    except EstimationError as error:
        raise EstimationError(
            f"The {task.name} model ({task.family.name}) could not be fitted. {error}"
        ) from None
    predictions = np.empty((task.n_outputs, task.design.n_rows))

    def predict(rows: slice, block: Design) -> None:
        if task.predicts is Predicts.EACH_ARM:
            predictions[:, rows] = task.family.mean(block.dot_arms(solution.coefficients[0]))
        elif task.predicts is Predicts.EACH_CLASS:
            others = predictions[1:, rows] = task.family.mean(block.dot(solution.coefficients))
            predictions[0, rows] = np.maximum(1 - others.sum(axis=0), 0)
        else:
            predictions[:, rows] = task.family.mean(block.dot(solution.coefficients))

    basis.design.map_blocks(predict)
    if isinstance(task.family, FromStatsmodels) and np.isnan(predictions).any():
        raise EstimationError(
            f"In the {task.name} model ({task.family.name}), the link gives no mean for "
            f"{counted(int(np.isnan(predictions).any(axis=0).sum()), 'row')} in some arm. "
            "Use the family with a log link."
        )
    return GLM(task, basis, solution, predictions)
