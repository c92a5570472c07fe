"""The noise of a unit that is alone in its arm, and so leaves no residual to measure it by.

It is taken to be as noisy as other units, as in a prediction interval (after Conley and Taber
2011). With clusters, read "cluster" for "unit".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, own_arm, sum_by
from tmleformula.designs.did.panel.record import Panel, two_periods
from tmleformula.errors import DataError
from tmleformula.sample.record import Sample
from tmleformula.study.run import Run


@dataclass(frozen=True)
class Lone:
    """The only treated unit of a cell, or its only control, and the units that lend it noise."""

    key: tuple[bool, int, int]  # Whether it is treated, the way of clustering, and its code.
    lenders: Array
    residuals: Array  # Of the lenders' changes. Their mean square estimates the variance.
    df: int

    @property
    def is_treated(self) -> bool:
        return self.key[0]


@dataclass(frozen=True)
class _Changes:
    """Each unit's mean change. In a cluster of several rows, part of its noise averages out."""

    units: Array
    values: Array
    inverse_sizes: Array  # The variance of that mean, if its rows were independent with variance 1.
    within: float  # The variance of rows about their own cluster's mean, or 0 without clusters.


def find_lone(run: Run, panel: Panel, base: int, period: int) -> tuple[Lone, ...]:
    sample, found = run.sample, {}
    half = sample.n_arms // 2  # The first half of the arms are the controls'.
    for way, codes in enumerate([way.codes for way in panel.design.clusters] or (None,)):
        units = sample.units.positions if codes is None else codes[sample.units.positions]
        for is_treated in (True, False):
            own = units[sample.arm == half * (1 + is_treated) - 1]
            if is_treated in found or own.min() < own.max():
                continue
            lent, df = _of_controls(run, units) or _of_everyone(panel, base, period, codes)
            is_own = (units == own[0]) & ((sample.arm >= half) == is_treated)
            alone = _changes_in(sample, sample.outcome, units, is_own)
            key = (is_treated, way, int(own[0]))
            found[is_treated] = Lone(key, lent.units, _for_size(lent, alone), df)
    return tuple(found.values())


def _for_size(lent: _Changes, alone: _Changes) -> Array:
    """A cluster with fewer rows than the lenders have is noisier (after Ferman and Pinto 2019)."""
    excess = lent.within * max(alone.inverse_sizes.sum() - lent.inverse_sizes.mean(), 0)
    variance = np.mean(lent.values**2)
    return np.asarray(lent.values * np.sqrt(1 + excess / variance if variance else 1))


def _of_controls(run: Run, units: Array) -> tuple[_Changes, int] | None:
    """The controls' residuals from the outcome model and their df, if there are several."""
    sample, fit = run.sample, run.nuisances.averaged()["outcome"]
    is_control = sample.arm < sample.n_arms // 2
    residuals = sample.outcome - own_arm(fit.predictions, sample.arm)
    lent = _changes_in(sample, residuals, units, is_control)
    count = len(lent.units)
    # The slopes use up degrees of freedom where each lender is one of the rows they were fitted on.
    is_fitted = fit.glms and count == np.count_nonzero(is_control)
    df = count - (int(fit.glms[0].basis.active.sum()) if is_fitted else 1)
    return (replace(lent, values=lent.values * np.sqrt(count / df)), df) if df > 0 else None


def _of_everyone(panel: Panel, base: int, period: int, codes: Array | None) -> tuple[_Changes, int]:
    """All units' changes, less their own cohort's mean, or one mean if each cohort is one unit."""
    compared = two_periods(panel, np.ones(panel.never + 1, bool), base, period)
    rows = compared.rows
    units = panel.drawn[rows] if codes is None else codes[panel.drawn[rows]]
    found = _changes(compared.outcome, panel.rows.weights[rows], compared.is_base, units)
    if len(found.units) < 3:
        name = panel.design.clusters[0].name if codes is not None else "unit"
        raise DataError(
            f"Fewer than 3 values of {name} are seen in both {panel.periods.names[base]} and "
            f"{panel.periods.names[period]}, so the effect cannot be told from their own noise."
        )
    cohort_of = np.zeros(units.max() + 1, np.intp)
    cohort_of[units] = panel.cohort[rows]
    cohorts = cohort_of[found.units] * (np.bincount(cohort_of[found.units]).max() > 1)
    sizes = np.bincount(cohorts)[cohorts]
    residuals = found.values - np.bincount(cohorts, found.values)[cohorts] / sizes
    lends = sizes > 1
    scaled = residuals[lends] * np.sqrt(sizes[lends] / (sizes[lends] - 1))
    lent = _Changes(found.units[lends], scaled, found.inverse_sizes[lends], found.within)
    return lent, len(cohorts) - len(np.unique(cohorts))


def _changes_in(sample: Sample, values: Array, units: Array, counted: Array) -> _Changes:
    is_base = None if sample.n_arms == 2 else sample.arm[counted] % 2 == 0
    return _changes(values[counted], sample.weights[counted], is_base, units[counted])


def _changes(values: Array, weights: Array, is_base: Array | None, units: Array) -> _Changes:
    """Each unit's mean value. With `is_base`, less its mean in the base period."""
    found, codes = np.unique(units, return_inverse=True)
    signs = np.array([1] if is_base is None else [1, -1])
    groups = codes if is_base is None else 2 * codes + is_base
    totals, sums, squares = sum_by(
        np.array([weights, weights * values, weights**2]), groups, len(signs) * len(found)
    )
    means, spare_rows = sums / totals, len(values) - np.count_nonzero(totals)
    within = ((values - means[groups]) ** 2).sum() / spare_rows if spare_rows else 0.0
    changes = means.reshape(-1, len(signs)) @ signs
    inverse_sizes = (squares / totals**2).reshape(-1, len(signs)).sum(axis=1)
    is_seen = np.isfinite(changes)
    return _Changes(found[is_seen], changes[is_seen], inverse_sizes[is_seen], float(within))


def noise(cells: Sequence[Lone]) -> Array:
    """The covariance of one unit's noise in several cells, each pair from their common lenders."""
    lenders = np.unique(np.concatenate([cell.lenders for cell in cells]))
    residuals, lends = np.zeros((2, len(cells), len(lenders)))
    for number, cell in enumerate(cells):
        places = lenders.searchsorted(cell.lenders)
        residuals[number, places], lends[number, places] = cell.residuals, 1
    pairwise = residuals @ residuals.T / np.maximum(lends @ lends.T, 1)
    # That need not be a covariance matrix. Take the nearest one, with the same variances.
    variances, axes = np.linalg.eigh(pairwise)
    nearest = (axes * np.maximum(variances, 0)) @ axes.T
    scales = np.sqrt(np.nan_to_num(np.diag(pairwise) / np.diag(nearest)))
    return np.asarray(nearest * scales * scales[:, None])
