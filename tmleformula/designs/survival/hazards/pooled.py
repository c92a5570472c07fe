"""A hazard as a pooled logistic regression, with an intercept for each arm and interval.

A row's covariates are the same in every interval. So its scores and information are summed over
the intervals first, and the design is never copied for each.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tmleformula.arrays import Array, Selection, expit, logit, map_in_threads, own_arm
from tmleformula.design_matrix import Column, Design
from tmleformula.designs.survival.spells import Spells, row_blocks
from tmleformula.designs.survival.timeline import Timeline
from tmleformula.errors import DataError, EstimationError
from tmleformula.nuisance import degenerate
from tmleformula.nuisance.basis import Basis, find_basis
from tmleformula.nuisance.bordered import Bordered, cross_products, information
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Fit
from tmleformula.nuisance.glm import GLM, fit_glm
from tmleformula.nuisance.penalties import penalised
from tmleformula.nuisance.shrinkage import with_ridge
from tmleformula.nuisance.solver import Solution, newton
from tmleformula.nuisance.task import Task

_ARM_TERM = "\0arm"  # Of the dummies that stand for the intercepts when a basis is sought.


@dataclass(frozen=True)
class Offsets:
    """Each row's part of its log odds. It may change between periods of several intervals."""

    values: Array  # (arms, periods, rows)
    periods: Array  # Each interval's.

    def of(self, arm: int, rows: Selection, intervals: Array | slice = slice(None)) -> Array:
        values: Array = self.values[arm][:, rows]
        return values if len(values) == 1 else values[self.periods[intervals]]


@dataclass(frozen=True)
class PooledLikelihood:
    """Its coefficients are a slope for each column, and then an intercept for each of `cells`."""

    task: Task
    basis: Basis
    spells: Spells
    cells: Array  # (arms, intervals): whether any row leaves. Elsewhere the hazard is 0.
    offsets: Offsets | None

    @property
    def active(self) -> Array:
        is_slope = [column.term != _ARM_TERM for column in self.basis.design.columns]
        is_slope[0] = False
        return np.concatenate([self.basis.active & is_slope, np.ones(self.cells.sum(), bool)])

    @cached_property
    def total_weight(self) -> float:
        return float(self.task.weights.sum())

    def blocks(self, order: Array | slice = slice(None)) -> list[tuple[int, Array]]:
        """Each arm's fitted rows, some at a time. A block costs at least its sums, one a column."""
        fewest, found = self.basis.design.width // 2, []
        for arm in np.flatnonzero(self.cells.any(axis=1)).tolist():
            is_fitted = (self.task.arm == arm) & (self.task.weights > 0)
            rows = np.arange(len(is_fitted))[order][is_fitted[order]]
            found += [(arm, own) for own in row_blocks(rows, self.spells.n_intervals, fewest)]
        return found

    @cached_property
    def _pieces(self) -> list[tuple[int, Array, Array, Design]]:
        """Blocks of rows that end together, each with its intervals and its design."""
        ends, design = self.spells.ends.astype(np.int16), self.basis.design
        return [
            (arm, rows, np.flatnonzero(self.cells[arm, : ends[rows[-1]] + 1]), design.take(rows))
            for arm, rows in self.blocks(ends.argsort(kind="stable"))
        ]

    @cached_property
    def _leaving(self) -> tuple[Array, Array]:
        """The weight that leaves in each row, and in each arm and interval."""
        spells, task = self.spells, self.task
        by_cell = [spells.totals(task.weights * (task.arm == a))[1] for a in range(len(self.cells))]
        return spells.on_leaving(np.ones(spells.n_intervals)) * task.weights, np.array(by_cell)

    def split(self, coefficients: Array) -> tuple[Array, Array]:
        """Into slopes (..., columns) and intercepts (..., arms, intervals), which are else 0."""
        width = self.basis.design.width
        intercepts = np.zeros((*coefficients.shape[:-1], *self.cells.shape))
        intercepts[..., self.cells] = coefficients[..., width:]
        return coefficients[..., :width], intercepts

    def sums(self, coefficients: Array) -> tuple[float, Array, Bordered]:
        """The loss, the score and the information."""
        design, penalty = self.basis.design, self.basis.penalty
        slopes, intercepts = self.split(coefficients[0])
        (by_row, by_cell), predictors = self._leaving, design.dot(slopes)
        loss = penalty @ slopes**2 / 2 - by_row @ predictors - (by_cell * intercepts).sum()
        row_scores, row_information = by_row.copy(), np.zeros(design.n_rows)
        cell_scores, cell_information = by_cell.copy(), np.zeros(self.cells.shape)
        mixed = np.zeros((*self.cells.shape, design.width))

        def of_piece(piece: tuple[int, Array, Array, Design]) -> tuple[float, Array, Array, Array]:
            arm, rows, used, block = piece
            at_risk, weights = self.spells.at_risk_in(rows, used), self.task.weights[rows]
            log_odds = intercepts[arm, used, None] + predictors[rows]
            if self.offsets is not None:
                log_odds += self.offsets.of(arm, rows, used)
            odds = np.exp(log_odds * (at_risk > 0))  # Elsewhere they might overflow.
            staying = 1 / (1 + odds)
            expected = at_risk * odds * staying
            variance = expected * staying * weights
            row_scores[rows] -= expected.sum(axis=0) * weights
            row_information[rows] = variance.sum(axis=0)
            own = -np.einsum("kn,kn->n", at_risk, np.log(staying)) @ weights
            return own, expected @ weights, variance.sum(axis=1), block.tdot(variance)

        by_piece = zip(self._pieces, map_in_threads(of_piece, self._pieces), strict=True)
        for (arm, _, used, _), (own, expected, variance, crossed) in by_piece:
            loss += own
            cell_scores[arm, used] -= expected
            cell_information[arm, used] += variance
            mixed[arm, used] += crossed
        score = [design.tdot(row_scores) - penalty * slopes, cell_scores[self.cells]]
        products = design.sum_blocks(
            lambda rows, block: cross_products(block, row_information[None, None, rows])
        )
        of_slopes = information(design, products, row_information[None, None]).plus_diagonal(
            penalty
        )
        matrix = _extended(of_slopes, mixed[self.cells], cell_information[self.cells])
        return float(loss), np.concatenate(score), matrix


def _extended(matrix: Bordered, mixed: Array, diagonal: Array) -> Bordered:
    """With further coefficients, which meet the present ones but not each other."""
    with_others, with_levels = matrix.split(mixed)
    corner = np.block([[matrix.corner, with_others.T], [with_others, np.diag(diagonal)]])
    return replace(matrix, corner=corner, border=np.vstack([matrix.border, with_levels]))


@dataclass(frozen=True)
class HazardModel:
    """One fitted regression, for the arms that its task supplies."""

    likelihood: PooledLikelihood
    solution: Solution
    intercepts: Array  # (arms, intervals). It is minus infinity where no row leaves.
    offsets: Offsets
    first: int = 0  # Among all the intervals, where its own start.

    def hazards(self, arm: int, rows: Array) -> Array:
        return expit(self.log_odds(arm, rows))

    def log_odds(self, arm: int, rows: Selection) -> Array:
        """With the rows set to an arm: (intervals, rows)."""
        return np.asarray(self.intercepts[arm][:, None] + self.offsets.of(arm, rows))

    @cached_property
    def working_regression(self) -> GLM:
        """The linear model with each row's total score and information, for its leverages."""
        task, basis = self.likelihood.task, self.likelihood.basis
        residuals, weights = np.zeros((2, len(task.arm)))
        for arm, rows in self.likelihood.blocks():
            residuals[rows], weights[rows] = (part.sum(axis=0) for part in self.scores(arm, rows))
        response = np.divide(residuals, weights, out=np.zeros(len(weights)), where=weights > 0)
        response += basis.design.dot(self.solution.coefficients[0, : basis.design.width])
        return fit_glm(replace(task, family=Gaussian(), response=response, weights=weights))

    @cached_property
    def leverages(self) -> Array:
        working, rows = self.working_regression, slice(None)
        return working.lost_noise(rows, working.hessians(rows), working.spread(rows))

    def scores(self, arm: int, rows: Array) -> tuple[Array, Array]:
        """The rows' weighted scores and information, in each interval."""
        at_risk, leaving = self.likelihood.spells.by_interval(rows)
        hazard, weights = self.hazards(arm, rows), self.likelihood.task.weights[rows]
        expected = at_risk * hazard
        return (leaving - expected) * weights, expected * (1 - hazard) * weights


@dataclass(frozen=True, kw_only=True)
class HazardFit(Fit):
    """Its predictions are the sums of each row's own parts of its log odds, in each arm."""

    timeline: Timeline
    models: tuple[HazardModel, ...]  # Each is for some arms, in all or some of the intervals.

    @property
    def regressions(self) -> tuple[GLM, ...]:
        return tuple(model.working_regression for model in self.models)

    @staticmethod
    def of(models: list[HazardModel], timeline: Timeline, *, crossed: bool) -> HazardFit:
        task = models[0].likelihood.task
        parts = np.zeros((len(task.supplies), len(task.arm)))
        for model in models:
            parts += model.offsets.values.mean(axis=1) * model.likelihood.cells.any(
                axis=1, keepdims=True
            )
        return HazardFit(parts, is_cross_fitted=crossed, timeline=timeline, models=tuple(models))


def fit_hazard(task: Task, spells: Spells, learned: Offsets | None = None) -> HazardModel:
    """Fit the task's slopes and the intercepts. With `learned` offsets, only the intercepts."""
    n_arms = len(task.supplies)
    totals = np.array([spells.totals(task.weights * (task.arm == arm)) for arm in range(n_arms)])
    at_risk, leaving = totals[:, 0], totals[:, 1]
    cells = leaving > 0
    task = _with_arm_dummies(task) if task.design.arms else task
    # A row that is at risk in none of its arm's cells says nothing about the slopes.
    weights = task.weights * (own_arm(spells.while_at_risk(1.0 * cells), task.arm) > 0)
    basis = find_basis(task.design, weights)
    if task.shrinks:
        task = penalised(task, degenerate.redundant_columns(basis))
        basis = find_basis(task.design, weights, task.penalty)
    else:
        degenerate.check_not_saturated(task, basis)
    if task.ridge is not None:
        expected = spells.while_at_risk(leaving / np.where(cells, at_risk, 1))
        task = with_ridge(task, basis, spells.has_left() - own_arm(expected, task.arm))
        basis = find_basis(task.design, weights, task.penalty) if task.ridge else basis
    _check_arms_differ(task, basis, cells)

    likelihood, width = PooledLikelihood(task, basis, spells, cells, learned), basis.design.width
    start = np.concatenate([np.zeros(width), logit(leaving[cells] / at_risk[cells])])
    sizes = np.sqrt(basis.design.squared().tdot(weights) + basis.penalty)
    try:
        norms = np.concatenate([sizes, np.sqrt(at_risk[cells])])
        solution = newton(replace(likelihood), start[None], norms)  # Its pieces are not kept.
    except EstimationError as error:
        raise EstimationError(f"The {task.name} model could not be fitted. {error}") from None
    slopes, intercepts = likelihood.split(solution.coefficients[0])
    if learned is None:
        by_arm = np.array([basis.design.in_arm(arm).dot(slopes) for arm in range(n_arms)])
        learned = Offsets(by_arm[:, None], np.zeros(spells.n_intervals, np.intp))
    return HazardModel(likelihood, solution, np.where(cells, intercepts, -np.inf), learned)


def _with_arm_dummies(task: Task) -> Task:
    """The intercepts span the arms. Dummies, before any term with the arm, tell a basis so."""
    design, n_arms = task.design, len(task.supplies)
    dummies, n_shared = np.eye(n_arms)[1:], design.without_arms().width
    added = [Column(f"arm {arm}", _ARM_TERM) for arm in range(1, n_arms)]
    columns = (*design.columns[:n_shared], *added, *design.columns[n_shared:])
    arms = tuple(
        (np.repeat(dummies[:, [arm]], design.n_rows, axis=1), *parts)
        for arm, parts in enumerate(design.arms)
    )
    varying = (dummies.take(task.arm, axis=1), *design.varying)
    return replace(task, design=Design(columns, design.shared, varying, arms))


def _check_arms_differ(task: Task, basis: Basis, cells: Array) -> None:
    is_aliased = any(task.design.columns[j].term == _ARM_TERM for j in basis.aliased)
    if is_aliased and cells.any(axis=1).all():
        raise DataError(
            f"The other terms of the {task.name} model determine the arm, so the treatment's "
            "effect cannot be told from theirs."
        )
