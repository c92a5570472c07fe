"""Averages of cells, weighted by their treated units. Nothing here knows of models.

Cell c has the effect t_c and the treated weight n_c, of which unit i holds n_ci. Without i, t_c
falls by d_ci, and so the average t falls by

    sum over c of [(n_c - n_ci) d_ci + n_ci (t_c - t)] / sum over c of (n_c - n_ci).

That is the jackknife. Without the two subtracted n_ci it is the derivative, which "hc0" uses.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.did.cells import Cell
from tmleformula.designs.did.lone_units import Lone, effective_count, noise
from tmleformula.engine.estimates import jackknife_influence
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.inference.joining import WithNoise, with_noise
from tmleformula.inference.sources import FromInfluence, infer
from tmleformula.inference.units import Units

FEW_TREATED = 5  # With fewer effective ones, they are taken to be at least as noisy as controls.
_LENT_DF = 3  # What that adds to their number, for the degrees of freedom.


@dataclass(frozen=True)
class Averages:
    inference: WithNoise
    repeats: tuple[Estimate, ...]  # Without the noise of lone units.
    treated: Array  # For each row, how many treated units or clusters it rests on.
    borrows: Array  # Whether they are so few that their noise is judged by the controls' too.


@dataclass(frozen=True)
class _Support:
    """What one average rests on."""

    treated: Array  # Each unit's treated weight, summed over the cells.
    n_treated: int
    df: float
    borrows: bool


def averages(
    rows: Mapping[str, Sequence[Cell]], units: Units, vcov: str, *, allows: bool
) -> Averages:
    """One average for each of `rows`, which names its cells. `units` are those of all cells.

    `allows` says whether the averages take on the cells' allowances for extrapolation.
    """
    by_row, supports = [], []
    for name, cells in rows.items():
        support = _support(cells, units, vcov)
        has_few = vcov == "hc3" or units.is_clustered or support.n_treated == 1
        allowance = np.average([cell.allowance for cell in cells], weights=_sizes(cells)) * allows
        by_row.append(
            [
                replace(
                    _average(cells, repeat, support.treated, units, vcov),
                    names=(name,),
                    df=np.array([min(support.df if has_few else np.inf, units.df)]),
                    evened=None,
                    allowance=np.array([allowance]),
                )
                for repeat in range(len(cells[0].estimates))
            ]
        )
        supports.append(support)
    measured = infer([stack(repeat) for repeat in zip(*by_row, strict=True)])
    borrows = np.array([support.borrows for support in supports])
    of_controls, of_treated = _lone_noise(list(rows.values()), borrows)
    # The treated have the larger of their own variance and that which they borrow.
    own = [_own_variance(measured, row, support) for row, support in enumerate(supports)]
    lent = of_treated.diagonal()
    scales = np.sqrt(np.maximum(lent - own, 0) / np.where(lent > 0, lent, 1))
    inference = with_noise(measured, of_controls + of_treated * scales * scales[:, None])
    counts = np.array([support.n_treated for support in supports])
    return Averages(inference, measured.repeats, counts, borrows)


def _own_variance(measured: FromInfluence, row: int, support: _Support) -> float:
    """The part of a row's variance that comes from its few treated units."""
    if not (support.borrows and support.n_treated > 1 and measured.covariance[row, row] > 0):
        return 0.0
    estimate = measured.repeats[0][[row]]
    codes, shares = estimate.units.variance_shares(estimate.row_influence()[0])
    return float(
        shares[np.unique(codes[support.treated > 0])].sum() * measured.covariance[row, row]
    )


def _average(
    cells: Sequence[Cell], repeat: int, treated: Array, units: Units, vcov: str
) -> Estimate:
    sizes, estimates = _sizes(cells), [cell.estimates[repeat] for cell in cells]
    value = sizes @ np.concatenate([estimate.value for estimate in estimates]) / sizes.sum()

    def influence(way: int, clusters: Array | None) -> Array:
        inside = _cluster_totals(treated, clusters)
        leaves_out = vcov == "hc3" and _count(treated, clusters) > 1
        changes = np.zeros(units.n_rows)
        for cell, estimate, size in zip(cells, estimates, sizes, strict=True):
            own, weights = estimate.units, np.maximum(cell.weights, 0)
            falls = estimate.influence[way][0] / own.n_rows
            if leaves_out:
                falls = falls / (1 - 1 / own.counts[way])
                size = size - _cluster_totals(weights, own.partitions[way])
            changes[own.places_in(units)] += size * falls + weights * (estimate.value - value)
        if not leaves_out:
            return np.asarray(changes[None] * (units.n_rows / sizes.sum()))
        codes = np.arange(units.n_rows) if clusters is None else clusters
        return jackknife_influence(changes[None] / (sizes.sum() - inside), codes)

    by_partition = tuple(influence(way, codes) for way, codes in enumerate(units.partitions))
    return replace(estimates[0], value=np.array([value]), influence=by_partition, units=units)


def _sizes(cells: Sequence[Cell]) -> Array:
    return np.array([cell.size for cell in cells])


def _cluster_totals(values: Array, clusters: Array | None) -> Array:
    """For each row, the total of its cluster."""
    return values if clusters is None else np.asarray(np.bincount(clusters, values)[clusters])


def _by_cluster(values: Array, clusters: Array | None) -> Array:
    return values if clusters is None else np.bincount(clusters, values)


def _count(weights: Array, clusters: Array | None) -> int:
    return int(np.count_nonzero(_by_cluster(weights, clusters)))


def _support(cells: Sequence[Cell], units: Units, vcov: str) -> _Support:
    """The degrees of freedom are one less than the treated units, or the controls if fewer.

    Where a few units carry most of the weight, only those count: with equal noise and net
    weights a, the variance rests on (sum of a^2)^2 / (sum of a^4) of them.
    """
    treated, controls, lone_controls = np.zeros((3, units.n_rows))
    for cell, size in zip(cells, _sizes(cells), strict=True):
        places, of_controls = cell.units.places_in(units), np.maximum(-cell.weights, 0)
        treated[places] += np.maximum(cell.weights, 0)
        is_lone = any(not lone.is_treated for lone in cell.lone)
        (lone_controls if is_lone else controls)[places] += of_controls * (size / of_controls.sum())
    ways = units.clusters or (None,)
    counts = [min(_count(own, way) for way in ways) for own in (treated, controls + lone_controls)]
    lones = [lone for cell in cells for lone in cell.lone]
    lent = min((lone.df for lone in lones if lone.share == 1), default=np.inf)
    few = min(effective_count(_by_cluster(treated, way)) for way in ways)
    borrows = counts[0] == 1 or (
        vcov == "hc3" and round(few, 6) < FEW_TREATED and any(lone.is_treated for lone in lones)
    )
    own_df = few + _LENT_DF if borrows else counts[0] - 1
    if min(counts) == 1:
        dfs = [lent, *[own_df] * (counts[0] > 1), *[counts[1] - 1] * (counts[1] > 1)]
        return _Support(treated, counts[0], min(dfs), borrows)

    def effective(way: Array | None) -> float:
        own, squares = _by_cluster(treated, way) ** 2, _by_cluster(controls, way) ** 2
        borrowed = (_by_cluster(lone_controls, way) ** 2).sum()  # Its variance has `lent` df.
        doubt = (own + squares) @ (own + squares)
        if borrows:
            doubt = own.sum() ** 2 / (own_df + 1) + squares @ squares
        return float((own.sum() + squares.sum() + borrowed) ** 2 / (doubt + borrowed**2 / lent))

    df = min(own_df, counts[1] - 1, *(effective(way) - 1 for way in ways))
    return _Support(treated, counts[0], max(df, 1), borrows)


def _lone_noise(rows: Sequence[Sequence[Cell]], borrows: Array) -> tuple[Array, Array]:
    """The covariance of the averages that lone controls add, and that which the treated borrow.

    Where an average has more treated units, their spread already shows a lone one's noise.
    """
    entries: dict[tuple[bool, int, int], dict[object, tuple[Lone, Array]]] = {}
    for row, cells in enumerate(rows):
        if not any(cell.lone for cell in cells):
            continue
        sizes = _sizes(cells)
        for cell, share in zip(cells, sizes / sizes.sum(), strict=True):
            for lone in cell.lone:
                if borrows[row] or not lone.is_treated:
                    own = entries.setdefault(lone.key, {})
                    own.setdefault(cell.plan, (lone, np.zeros(len(rows))))[1][row] = (
                        share * lone.share
                    )
    covariances = np.zeros((2, len(rows), len(rows)))
    for (is_treated, *_), own in entries.items():
        lones, shares = zip(*own.values(), strict=True)
        covariances[int(is_treated)] += np.transpose(shares) @ noise(lones) @ np.array(shares)
    return covariances[0], covariances[1]
