"""The regression with two-way fixed effects, which `compare` shows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.design_matrix import Column, Design, Sparse
from tmleformula.designs.did.panel.cohorts import UNKNOWN
from tmleformula.designs.did.panel.record import Panel
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.units import Units
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.task import Predicts
from tmleformula.nuisance.tasks import model_outcome


def two_way_fixed_effects(panel: Panel, name: str) -> Estimate:
    """Least squares on the treatment, the covariates, and dummies for units and for periods.

    It is the regression that a user would run: on all complete rows, with the usual clustered
    standard error. Without units, cohorts stand in for them.
    """
    rows = np.flatnonzero(panel.cohort != UNKNOWN)
    positions, places = np.unique(panel.drawn[rows], return_inverse=True)
    units = Units(panel.design, positions)
    groups = panel.cohort if panel.unit is None else panel.unit.codes
    sample, period = panel.rows.take(rows), panel.period[rows]
    covariates, weights = sample.additive_design, sample.weights
    dummies = [level_dummies(codes) for codes in (groups[rows], period)]
    columns = covariates.columns + (Column("level", "level"),) * sum(d.width for d in dummies)
    design = Design(columns, (*covariates.parts, *dummies))
    task = replace(model_outcome(sample, Gaussian()), design=design, predicts=Predicts.AS_OBSERVED)
    basis = find_basis(design, weights)
    treatment, outcome = (
        values - fit_glm(replace(task, response=values), basis).predictions[0]
        for values in (1.0 * (period >= panel.cohort[rows]), sample.outcome)
    )
    spread = weights @ treatment**2
    slope = (weights * treatment) @ outcome / spread
    scores = weights * treatment * (outcome - slope * treatment) / spread
    influence = units.n_rows * sum_by(scores[None], places, units.n_rows)
    df = units.n_rows - 1 if panel.grid is not None else np.inf
    return Estimate.of([name], np.array([slope]), influence, units, df=df)


def level_dummies(codes: Array) -> Sparse:
    """For every level but the first."""
    levels = np.unique(codes, return_inverse=True)[1]
    return Sparse(np.maximum(levels - 1, 0), 1.0 * (levels > 0), max(int(levels.max()), 1))
