"""How far a trial's covariates are shrunk: by as much as the outcome shows them to be noise.

Their slopes are taken as draws from one normal distribution, and the penalty is that which its
variance implies. See docs/method/trials.md.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.nuisance.basis import Basis, find_basis
from tmleformula.nuisance.task import Task
from tmleformula.sample.factors import find_factors, with_reference_levels
from tmleformula.sample.without import with_columns

_UNITS_PER_SLOPE = 100  # With more, useless slopes widen an interval by under half a percent.
_MOST_SLOPES = 500
_LOG_SIGNALS = np.arange(-10, 30, 0.25)  # Of the covariates' variance to the noise's.
_CLUSTER_VARIANCES = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)  # Likewise, of the clusters' own effects.


def with_ridge(task: Task, basis: Basis, residuals: Array | None = None) -> Task:
    """The task with its penalty, or without `ridge` if it needs none.

    `residuals` are for a hazard: its events, less those expected without covariates.
    """
    if task.ridge is None:
        return task
    spared, n_shared = task.ridge.spared, task.design.without_arms().width
    is_slope = np.array([c.term != spared and c.sources != (spared,) for c in task.design.columns])
    is_slope[0] = is_slope[n_shared:] = False
    count = np.count_nonzero(is_slope)
    clusters = task.ridge.clusters
    n_units = np.count_nonzero(task.weights) if clusters is None else clusters.max() + 1
    if not 0 < count <= _MOST_SLOPES or n_units > _UNITS_PER_SLOPE * count:
        return replace(task, ridge=None)

    # With its reference level, a factor is shrunk alike whichever that is.
    factors = [factor for factor in find_factors(task.design) if is_slope[factor.columns[0]]]
    design = with_reference_levels(task.design, factors)
    # Where a few clusters' own covariates span the arm too, it is the ridge that tells them apart.
    is_dropped = np.isin(np.arange(len(is_slope)), () if basis.unidentified_rows else basis.aliased)
    spreads = task.design.variances()
    is_dropped |= spreads <= 1e-24 * task.design.centres**2
    for factor in factors:
        spreads[factor.columns] = factor.jump**2 / 4
        is_dropped[factor.columns] &= len(factor.columns) == 1
    places = [n_shared] * (design.width - task.design.width)
    is_slope, spreads = np.insert(is_slope, places, True), np.insert(spreads, places, 1 / 4)
    is_dropped = np.insert(is_dropped, places, False)

    columns = with_columns(design.without_arms(), is_slope[: n_shared + len(places)]).matrix()
    is_shrunk = is_slope & ~is_dropped
    if not is_shrunk.any():
        return replace(task, ridge=None)
    columns = columns[is_shrunk[is_slope]] / np.sqrt(spreads[is_shrunk])[:, None]
    if residuals is None:
        mean = np.array([[np.average(task.response, weights=task.weights)]])
        residuals, information = (
            task.response,
            task.family.hessian(mean[0], mean, np.ones(1)).item(),
        )
    else:
        information = np.average(residuals**2, weights=task.weights)
    fixed = find_basis(with_columns(design, ~is_slope), task.weights)
    left = fixed.residuals(np.vstack([columns, residuals]), task.weights)
    penalty = np.where(is_slope & is_dropped, np.inf, 0.0)
    strengths = _strengths(left, task.weights, int(fixed.active.sum()), clusters)
    penalty[is_shrunk] = strengths * spreads[is_shrunk] * information
    return replace(task, design=design, penalty=penalty)


def _strengths(values: Array, weights: Array, n_fixed: int, clusters: Array | None) -> Array:
    """Each column's penalty, as a geometric mean under the restricted likelihood.

    `values` are the columns and then the response, less what the fixed columns explain.
    """
    gram, count = (values * weights) @ values.T, len(values) - 1
    penalties = count * np.exp(-_LOG_SIGNALS)
    # The covariates' correlation with the outcome is uniform from 0 to 1.
    prior = _LOG_SIGNALS / 2 - 1.5 * np.log1p(np.exp(_LOG_SIGNALS))
    sizes: Array = np.ones(1) if clusters is None else np.bincount(clusters, weights)
    totals = 0 * values[:, :1] if clusters is None else sum_by(values * weights, clusters)
    between = max(1 - n_fixed / len(sizes), 0)
    log_chances, log_ratios = [], []
    for variance in (0.0,) if clusters is None else _CLUSTER_VARIANCES:
        own = gram - (totals * variance / (1 + variance * sizes)) @ totals.T
        squares, axes = np.linalg.eigh(own[:-1, :-1])
        squares = squares.clip(0)[:, None]
        explained = (own[-1, :-1] @ axes) ** 2 @ (1 / (squares + penalties))
        noise = np.maximum(own[-1, -1] - explained, 1e-15 * own[-1, -1] + 1e-300)
        deviance = (np.count_nonzero(weights) - n_fixed) * np.log(noise)
        deviance += np.log1p(squares / penalties).sum(axis=0)
        log_chances.append(prior - (deviance + between * np.log1p(variance * sizes).sum()) / 2)
        # A column that varies between clusters holds less information than its squares say.
        log_ratios.append(np.log((gram.diagonal() + 1e-9) / (own.diagonal() + 1e-9))[:-1])
    chances = np.exp(np.array(log_chances) - np.max(log_chances))
    chances /= chances.sum()
    logs = chances.sum(axis=0) @ np.log(penalties) + chances.sum(axis=1) @ np.array(log_ratios)
    return np.asarray(np.exp(logs))
