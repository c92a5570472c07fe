"""The sampling design, from the columns of `weights`, `cluster` and `strata`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted, listed
from tmleformula.inference.units import Grouping, SamplingDesign, Units
from tmleformula.sample.factors import Factor
from tmleformula.sample.settle import Extra, Settled
from tmleformula.sample.text import check_case, check_not_numbers

CLUSTER_OPTIONS = ("cluster", "cluster 2")
_FEW_CLUSTERS = 5


def read_units(settled: Settled) -> Units:
    """The kept rows, within the design of the whole table."""
    extras = settled.extras
    clusters = [_grouping(extras[option]) for option in CLUSTER_OPTIONS if option in extras]
    strata = _grouping(extras["strata"]) if "strata" in extras else None
    if strata is not None:
        clusters = [_nested(way, strata) for way in clusters]
    units = Units(SamplingDesign(len(settled.index), tuple(clusters), strata), settled.rows)
    for way, codes in zip(clusters, units.clusters, strict=True):
        if codes.max() == 0:
            raise DataError(
                f"The column {way.name!r} puts all rows in 1 cluster. At least 2 are needed."
            )
    if strata is not None and units.design.stratum_sizes.max() == 1:
        raise DataError(
            f"Every stratum of {strata.name!r} holds one {'cluster' if clusters else 'row'}, so "
            "no variance within strata can be estimated. Strata are the larger groups, in each "
            "of which several were drawn."
        )
    return units


def row_weights(settled: Settled) -> Array:
    """The kept rows' sampling weights, with mean 1."""
    if "weights" not in settled.extras:
        return np.broadcast_to(1.0, settled.table.n_rows)
    name, values = settled.extras["weights"].name, settled.extras["weights"].values
    if isinstance(values, pd.Categorical) and not values.ordered:
        check_not_numbers(values, name)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise DataError(f"The weights {name!r} must be numbers, but hold {listed(values[:3])}.")
    if negative := np.count_nonzero(values < 0):
        raise DataError(
            f"The weights {name!r} are negative in {counted(int(negative), 'row')}, down to "
            f"{values.min():g}. Sampling weights cannot be."
        )
    weights: Array = values.astype(float) / values.max()
    return np.asarray(weights / weights.mean())


def sampling_notes(units: Units) -> Iterator[str]:
    design = units.design
    if design.strata is None:
        for way, count in zip(design.clusters, units.counts, strict=False):
            if count < _FEW_CLUSTERS:
                yield (
                    f"{way.name} has only {count} clusters. Are they numbered within strata, as "
                    "in many surveys? Then pass strata= as well."
                )
    elif len(lonely := design.strata.labels[np.flatnonzero(design.stratum_sizes == 1)]):
        unit = "cluster" if design.clusters else "row"
        strata = "1 stratum" if len(lonely) == 1 else f"{len(lonely):,} strata"
        yield (
            f"{design.strata.name} has {strata} with one {unit} "
            f"({listed(lonely)}). Each is centred on the grand mean, which tends to overstate the "
            "variance. You could merge it with a similar stratum."
        )


def merge_absorbed_pairs(units: Units, factors: Sequence[Factor]) -> tuple[Units, list[str]]:
    """Make one cluster of each stratum of two that has its own fixed effect, and say so.

    That effect makes the two clusters' errors mirror each other, so their difference, which is
    all that a stratified variance sees, can vanish. The merged clusters share one new stratum.
    """
    design = units.design
    assert design.strata is not None
    strata, (primary, _) = design.strata, design.primary_units
    own_strata, own_units = strata.codes[units.positions], primary[units.positions]
    is_absorbed = np.zeros(units.n_rows, bool)
    for factor in factors:
        is_absorbed |= factor.is_uniform(own_strata) & ~factor.is_uniform(own_units)
    n_strata = len(design.stratum_sizes)
    absorbed, rows = (np.bincount(own_strata, values, n_strata) for values in (is_absorbed, None))
    is_merged = (design.stratum_sizes == 2) & (absorbed > rows / 2)
    if not is_merged.any():
        return units, []
    moves = is_merged[strata.codes] & (primary >= 0)
    old = (
        design.clusters[0]
        if design.clusters
        else Grouping("row", primary, pd.RangeIndex(design.n_rows))
    )
    labels = old.labels.astype(str)
    clusters = Grouping(
        old.name,
        np.where(moves, len(labels) + strata.codes, old.codes),
        labels.append(f"both in {strata.name} = " + strata.labels.astype(str)),
    )
    new_strata = Grouping(strata.name, np.where(moves, n_strata, strata.codes), strata.labels)
    note = (
        f"Of {strata.name}, {np.count_nonzero(is_merged):,} strata of two clusters have their own "
        "fixed effect, which leaves no variance to see within them. Each counts as one cluster, "
        "and together they count as one stratum."
    )
    return Units(SamplingDesign(design.n_rows, (clusters,), new_strata), units.rows), [note]


def _grouping(extra: Extra) -> Grouping:
    if isinstance(extra.values, pd.Categorical) and not extra.values.ordered:
        check_case(extra.values, extra.name)
    values, gaps = pd.Series(extra.whole.values, copy=False), extra.whole.missing
    known = slice(None) if gaps is None else ~gaps
    codes = np.full(len(values), -1)
    codes[known], labels = values[known].factorize()
    return Grouping(extra.name, codes, pd.Index(labels))


def _nested(clusters: Grouping, strata: Grouping) -> Grouping:
    """Cluster 1 of one stratum is not cluster 1 of another."""
    known = (clusters.codes >= 0) & (strata.codes >= 0)
    codes, size = np.full(len(known), -1), len(clusters.labels)
    codes[known], pairs = pd.factorize((strata.codes * size + clusters.codes)[known])
    stratum, cluster = np.divmod(pairs, size)
    labels = clusters.labels[cluster].astype(str) + f" in {strata.name} = "
    return Grouping(clusters.name, codes, labels + strata.labels[stratum].astype(str))
