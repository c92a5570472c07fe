"""What comes off the outcome of repeated cross-sections: each unit's level, and common slopes.

- The level, such as a state's among its people, comes off so that a unit whose share of the rows
  grows does not move the effect. As a term of the models it would give away the cohort. It is the
  unit's mean of Y - b'X in the base period. Without units, the two groups stand in, and cancel.
- b'X comes off so that an arm's own model fits only how its slopes differ from b. Where the arm
  cannot tell, as one treated state cannot for a state's covariate, b is what adjusts.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.designs.did.fixed_effects import level_dummies
from tmleformula.designs.did.panel.record import Panel
from tmleformula.designs.did.two_by_two import SIGNS
from tmleformula.engine.equations import Average, Regression
from tmleformula.engine.estimates import influence
from tmleformula.engine.rows import Operand
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.glm import GLM, fit_glm
from tmleformula.nuisance.tasks import model_outcome
from tmleformula.sample.record import Sample
from tmleformula.study.run import Run

_ALL = slice(None)


@dataclass(frozen=True)
class UnitLevels:
    """Each array has a value for each of a cell's rows."""

    units: Array
    shares: Array  # Of the row in its unit's level: 0 outside the base period.
    explained: Array  # b'X
    net: Array  # Y - b'X
    slopes: GLM | None  # The regression that gives b, if there are covariates.

    @cached_property
    def values(self) -> Array:
        return np.asarray(np.bincount(self.units, self.shares * self.net)[self.units])

    def added_to(
        self, estimates: tuple[Estimate, ...], run: Run, models: Collection[str]
    ) -> tuple[Estimate, ...]:
        """With each row's influence through the levels, on an estimator that uses `models`.

        A level moves the effect by minus the net weight of its unit's rows. A row moves its own
        level, which cancels in any cluster that holds the whole unit, and the effect through b.
        """
        weights = _outcome_weights(run, models)
        by_level = -np.bincount(self.units, weights)[self.units] * self.shares
        errors: Operand = by_level * (self.net - self.values)
        if self.slopes is not None:
            explained = np.array([[1.0, -1.0]]) @ Regression(self.slopes, own_share=0).predictions
            errors = errors - (by_level + weights * ("outcome" in models)) * (
                explained - self.explained
            )
        sample, vcov = run.sample, run.options.vcov
        through_levels = Average(
            np.zeros((1, 1)), errors, np.full(sample.n_rows, 1 / sample.n_rows)
        )
        by_clusters = influence(
            through_levels, sample, "hc0" if vcov == "eif" else vcov, leaves_rows_out=True
        )
        added = Estimate.of([""], np.zeros(1), by_clusters, sample.units).influence
        return tuple(
            replace(e, influence=tuple(map(np.add, e.influence, added))) for e in estimates
        )


def find_unit_levels(cell: Sample, panel: Panel) -> UnitLevels | None:
    """None for a panel, and for pooled cross-sections whose arms can each fit their own slopes."""
    if panel.grid is not None or not (panel.within_units or _an_arm_lacks_a_slope(cell)):
        return None
    units = cell.arm.astype(np.intp) // 2
    if panel.within_units and panel.unit is not None:
        units = np.unique(panel.unit.codes[panel.rows_of(cell.units, 0)], return_inverse=True)[1]
    in_base = cell.weights * (cell.arm % 2 == 0)
    shares = in_base / np.bincount(units, in_base)[units]
    if cell.outcome_design.width == 1:
        return UnitLevels(units, shares, np.zeros(cell.n_rows), cell.outcome, None)
    glm = _fit_slopes(cell, units)
    explained = glm.predictions[0] - glm.predictions[1]
    return UnitLevels(units, shares, explained, cell.outcome - explained, glm)


def _an_arm_lacks_a_slope(cell: Sample) -> bool:
    by_arm = (cell.weights * (cell.arm == arm) for arm in range(cell.n_arms - 1))
    return len({find_basis(cell.outcome_design, weights).aliased for weights in by_arm}) > 1


def _fit_slopes(cell: Sample, units: Array) -> GLM:
    """Least squares on the untreated rows, with the units' dummies and each period's own slopes.

    The controls' later rows give b for a covariate that varies only between units and periods.
    The design's two "arms" are the rows as they are, and without b'X.
    """
    covariates, ones = cell.outcome_design, np.ones(cell.n_rows)
    dummies = level_dummies(units)
    trends = 1.0 * (
        cell.arm == np.arange(3, cell.n_arms - 1, 2)[:, None]
    )  # In a triple difference.
    shared = (np.vstack([ones, trends]), dummies, *covariates.times(cell.arm % 2).parts)
    columns = (covariates.columns[0], *[Column("unit", "unit")] * (len(trends) + dummies.width))
    arms = (covariates.parts, covariates.times(0 * ones).parts)
    task = replace(
        model_outcome(cell, Gaussian()),
        design=Design(columns + 2 * covariates.columns, shared, covariates.parts, arms),
        weights=cell.weights * (cell.arm < cell.n_arms - 1),
        arm=np.zeros_like(cell.arm),
        supplies=np.ones(2, bool),
    )
    return fit_glm(task)


def _outcome_weights(run: Run, models: Collection[str]) -> Array:
    """How much each row's outcome counts in the effect, under linear outcome models."""
    cell, fits = run.sample, run.nuisances.averaged()
    propensity = {"treatment": fits["treatment"]} if "treatment" in models else {}
    weighting = run.options.weighting(cell, propensity)
    weights = weighting.balancing_weights(_ALL)
    weights /= weights.sum(axis=1, keepdims=True)
    if "outcome" in models:  # Each arm's model closes the gap that its weights leave.
        for arm, own in enumerate(weighting.own_weights(_ALL)[:-1]):
            basis = find_basis(cell.outcome_design, own)
            gap = basis.design.tdot(weights[-1] - weights[arm])
            weights[arm] += own * basis.design.dot(basis.inverse.solve(gap))
    return np.asarray(SIGNS[cell.n_arms] @ weights)
