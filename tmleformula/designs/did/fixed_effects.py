"""The regression with two-way fixed effects, which `compare` shows."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from tmleformula.arrays import Array, sum_by
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.units import Units
from tmleformula.sample.panel.cohorts import UNKNOWN
from tmleformula.sample.panel.record import Panel

_ABSORBED = 1e-11  # A direction with less of its sum of squares left counts as absorbed.


def two_way_fixed_effects(panel: Panel, name: str) -> Estimate:
    """Least squares on the treatment, the covariates, and dummies for units and for periods.

    It is the regression that a user would run: on all complete rows, with the usual clustered
    standard error. Without units, cohorts stand in for them.
    """
    rows = np.flatnonzero(panel.cohort != UNKNOWN)
    positions, places = np.unique(panel.drawn[rows], return_inverse=True)
    units = Units(panel.design, positions)
    groups = panel.cohort if panel.unit is None else panel.unit.codes
    weights, period = panel.rows.weights[rows], panel.period[rows]
    covariates = sparse.csr_array(panel.rows.additive_design.take(rows).matrix()[1:])
    others = sparse.csr_array(sparse.vstack([_dummies(period), covariates]))
    variables = np.array([period >= panel.cohort[rows], panel.rows.outcome[rows]], float)
    variables -= _explained(variables, others, groups[rows], weights)
    treatment, outcome = _within(variables, groups[rows], weights)
    spread = weights @ treatment**2
    slope = (weights * treatment) @ outcome / spread
    scores = weights * treatment * (outcome - slope * treatment) / spread
    influence = units.n_rows * sum_by(scores[None], places, units.n_rows)
    df = units.n_rows - 1 if panel.grid is not None else np.inf
    return Estimate.of([name], np.array([slope]), influence, units, df=df)


def _dummies(codes: Array) -> sparse.csr_array:
    levels = np.unique(codes, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(codes)), (levels, np.arange(len(codes)))))


def _within(variables: Array, groups: Array, weights: Array) -> Array:
    """Each variable less its mean in the row's group."""
    codes = np.unique(groups, return_inverse=True)[1]
    return np.asarray(
        variables - (sum_by(variables * weights, codes) / np.bincount(codes, weights))[:, codes]
    )


def _explained(variables: Array, others: sparse.csr_array, groups: Array, weights: Array) -> Array:
    """The other columns' part in each variable, by least squares beside the groups' dummies."""
    members = _dummies(groups)
    group_means = sparse.diags_array(1 / (members @ weights)) @ (members * weights)
    weighted = others * weights
    whole = (weighted @ others.T).toarray()
    gram = whole - ((weighted @ members.T) @ (group_means @ others.T)).toarray()
    norms = np.sqrt(np.diag(whole)) + (np.diag(whole) == 0)
    inverse = linalg.pinvh(gram / norms / norms[:, None], _ABSORBED) / norms / norms[:, None]
    slopes = inverse @ (weighted @ _within(variables, groups, weights).T)
    return np.asarray((others.T @ slopes).T)
