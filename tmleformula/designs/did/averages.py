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
from tmleformula.designs.did.lone_units import Lone, noise
from tmleformula.engine.estimates import jackknife_influence
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.inference.joining import WithNoise, with_noise
from tmleformula.inference.sources import infer
from tmleformula.inference.units import Units


@dataclass(frozen=True)
class Averages:
    inference: WithNoise
    repeats: tuple[Estimate, ...]  # Without the noise of lone units.
    treated: Array  # For each row, how many treated units or clusters it rests on.


@dataclass(frozen=True)
class _Support:
    """What one average rests on."""

    treated: Array  # Each unit's treated weight, summed over the cells.
    n_treated: int
    df: float


def averages(
    rows: Mapping[str, Sequence[Cell]], units: Units, vcov: str, *, allows: bool
) -> Averages:
    """One average for each of `rows`, which names its cells. `units` are those of all cells.

    `allows` says whether the averages take on the cells' allowances for extrapolation.
    """
    by_row, counts = [], []
    for name, cells in rows.items():
        support = _support(cells, units)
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
        counts.append(support.n_treated)
    measured = infer([stack(repeat) for repeat in zip(*by_row, strict=True)])
    borrowed = _lone_noise(list(rows.values()), counts)
    return Averages(with_noise(measured, borrowed), measured.repeats, np.array(counts))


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


def _support(cells: Sequence[Cell], units: Units) -> _Support:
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
    lent = min((lone.df for cell in cells for lone in cell.lone), default=np.inf)
    if min(counts) == 1:
        return _Support(treated, counts[0], min([lent, *(n - 1 for n in counts if n > 1)]))

    def effective(way: Array | None) -> float:
        squares = _by_cluster(treated, way) ** 2 + _by_cluster(controls, way) ** 2
        borrowed = (_by_cluster(lone_controls, way) ** 2).sum()  # Its variance has `lent` df.
        return float((squares.sum() + borrowed) ** 2 / (squares @ squares + borrowed**2 / lent))

    return _Support(treated, counts[0], max(min(*counts, *map(effective, ways)) - 1, 1))


def _lone_noise(rows: Sequence[Sequence[Cell]], n_treated: Sequence[int]) -> Array:
    """The covariance that lone units add to the averages.

    Where an average has other treated units, their spread already shows a lone one's noise.
    """
    entries: dict[tuple[bool, int, int], dict[object, tuple[Lone, Array]]] = {}
    for row, cells in enumerate(rows):
        if not any(cell.lone for cell in cells):
            continue
        sizes = _sizes(cells)
        for cell, share in zip(cells, sizes / sizes.sum(), strict=True):
            for lone in cell.lone:
                if n_treated[row] == 1 or not lone.is_treated:
                    own = entries.setdefault(lone.key, {})
                    own.setdefault(cell.plan, (lone, np.zeros(len(rows))))[1][row] = share
    covariance = np.zeros((len(rows), len(rows)))
    for own in entries.values():
        lones, shares = zip(*own.values(), strict=True)
        covariance += np.transpose(shares) @ noise(lones) @ np.array(shares)
    return covariance
