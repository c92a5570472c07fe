"""The noise of a unit that is alone in its arm, or one of a few, and so cannot show its own.

It is taken to be as noisy as other units, as in a prediction interval (after Conley and Taber
2011). With clusters, read "cluster" for "unit".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, own_arm, sum_by
from tmleformula.designs.did.panel.record import Panel, two_periods
from tmleformula.designs.did.two_by_two import SIGNS
from tmleformula.errors import DataError
from tmleformula.sample.record import Sample
from tmleformula.study.run import Run

# Effective treated units in a cell. An average of cells may then rest on fewer still.
FEW_IN_A_CELL = 10
_SLIGHT = 0.02  # A share of the treated whose noise does not count.


@dataclass(frozen=True)
class Lone:
    """One of a cell's few treated units, or its only control, and the units that lend it noise."""

    key: tuple[bool, int, int]  # Whether it is treated, the way of clustering, and its code.
    lenders: Array
    residuals: Array  # Of the lenders' changes. Their mean square estimates the variance.
    df: int
    share: float  # Of its arm's weight.

    @property
    def is_treated(self) -> bool:
        return self.key[0]


@dataclass(frozen=True)
class _Changes:
    """Each unit's mean change. In a cluster of several rows, part of its noise averages out."""

    units: Array
    values: Array
    weights: Array
    inverse_sizes: Array  # The variance of that mean, if its rows were independent with variance 1.
    within: float  # The variance of rows about their own cluster's mean, or 0 without clusters.


def find_lone(run: Run, panel: Panel, base: int, period: int) -> tuple[Lone, ...]:
    sample, found, half = run.sample, [], panel.n_parts  # The first half of the arms are controls.
    positions = sample.units.positions
    ways = [way.codes[positions] for way in panel.design.clusters] or [positions]
    for is_treated in (True, False):
        is_own = sample.arm == half * (1 + is_treated) - 1
        by_way = [np.bincount(units[is_own], sample.weights[is_own]) for units in ways]
        way = int(np.argmin([effective_count(totals) for totals in by_way]))
        units, shares = ways[way], by_way[way] / by_way[way].sum()
        is_alone = np.count_nonzero(shares) == 1
        if not (is_alone or (is_treated and effective_count(shares) < FEW_IN_A_CELL)):
            continue
        codes = panel.design.clusters[way].codes if panel.design.clusters else None
        if (lent := _of_controls(run, panel, units)) is None and not is_alone:
            continue
        lenders, df = lent or _of_everyone(panel, base, period, codes)
        everyone = _changes_in(
            panel, sample, sample.outcome, units, (sample.arm >= half) == is_treated
        )
        scale, squares = 1.0, lenders.values**2
        if not is_alone:  # The heavy units are those that count, and are like heavy controls.
            weighted = np.average(squares, weights=lenders.weights)
            scale = np.sqrt(weighted / max(squares.mean(), 1e-300))
        for unit in np.flatnonzero(shares > _SLIGHT).tolist():
            inverse_size = everyone.inverse_sizes[everyone.units == unit].sum()
            residuals = _for_size(lenders, inverse_size) * scale
            found.append(Lone((is_treated, way, unit), lenders.units, residuals, df, shares[unit]))
    return tuple(found)


def effective_count(weights: Array) -> float:
    """How many equally noisy units a variance rests on, given their weights in the estimate."""
    squares = (weights / weights.max()) ** 2
    return float(squares.sum() ** 2 / (squares @ squares))


def _for_size(lent: _Changes, inverse_size: float) -> Array:
    """A cluster with fewer rows than the lenders have is noisier (after Ferman and Pinto 2019)."""
    excess = lent.within * max(inverse_size - lent.inverse_sizes.mean(), 0)
    variance = np.mean(lent.values**2)
    return np.asarray(lent.values * np.sqrt(1 + excess / variance if variance else 1))


def _of_controls(run: Run, panel: Panel, units: Array) -> tuple[_Changes, int] | None:
    """The controls' residuals from the outcome model and their df, if there are several."""
    sample, fit = run.sample, run.nuisances.averaged()["outcome"]
    is_control = sample.arm < sample.n_arms // 2
    residuals = sample.outcome - own_arm(fit.predictions, sample.arm)
    lent = _changes_in(panel, sample, residuals, units, is_control)
    count = len(lent.units)
    # The slopes use up degrees of freedom where each lender is one of the rows they were fitted on.
    is_fitted = fit.glms and not panel.merged and count == np.count_nonzero(is_control)
    df = count - (int(fit.glms[0].basis.active.sum()) if is_fitted else 1)
    return (replace(lent, values=lent.values * np.sqrt(count / df)), df) if df > 0 else None


def _of_everyone(panel: Panel, base: int, period: int, codes: Array | None) -> tuple[_Changes, int]:
    """All units' changes, less their own cohort's mean, or one mean if each cohort is one unit."""
    compared = two_periods(panel, np.ones(panel.never + 1, bool), base, period)
    rows = compared.rows
    units = panel.drawn[rows] if codes is None else codes[panel.drawn[rows]]
    found = _changes(panel, rows, compared.outcome, panel.rows.weights[rows], compared.part, units)
    if len(found.units) < 3:
        name = panel.design.clusters[0].name if codes is not None else "unit"
        if panel.triple and len(np.unique(units)) >= 3:
            raise DataError(
                f"A group has only one eligible {name}, whose noise the others cannot show, as "
                f"none holds both values of {panel.triple}. Pass cluster= for places that do."
            )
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
    lent = _Changes(
        found.units[lends], scaled, found.weights[lends], found.inverse_sizes[lends], found.within
    )
    return lent, len(cohorts) - len(np.unique(cohorts))


def _changes_in(
    panel: Panel, sample: Sample, values: Array, units: Array, counted: Array
) -> _Changes:
    parts, rows = sample.arm[counted] % panel.n_parts, panel.rows_of(sample.units, 0)[counted]
    return _changes(panel, rows, values[counted], sample.weights[counted], parts, units[counted])


def _changes(
    panel: Panel, rows: Array, values: Array, weights: Array, parts: Array, units: Array
) -> _Changes:
    """Each unit's mean value, or the difference of its means in the parts of its group."""
    merged, n_parts = panel.merged, panel.n_parts
    noises = weights**2 * (merged.inverse_sizes[rows] if merged else 1)
    found = np.flatnonzero(is_present := np.bincount(units) > 0)
    signs, groups = SIGNS[n_parts], (is_present.cumsum() - 1)[units] * n_parts + parts
    totals, sums, squares = sum_by(
        np.array([weights, weights * values, noises]), groups, len(signs) * len(found)
    )
    means, spare_rows = sums / totals, len(values) - np.count_nonzero(totals)
    within = ((values - means[groups]) ** 2).sum() / spare_rows if spare_rows else 0.0
    within = merged.within if merged else within
    changes = means.reshape(-1, len(signs)) @ signs
    inverse_sizes = (squares / totals**2).reshape(-1, len(signs)).sum(axis=1)
    is_seen = np.isfinite(changes)
    sizes = totals[n_parts - 1 :: n_parts]
    return _Changes(
        found[is_seen], changes[is_seen], sizes[is_seen], inverse_sizes[is_seen], float(within)
    )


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
