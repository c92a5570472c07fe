"""The sampling design: which rows are independent, and so how influence values give a variance."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from tmleformula.arrays import Array, sum_by
from tmleformula.inference.factored import Factored

# (estimates, rows). It is sparse where each estimate rests on a small part of the rows, and
# `Factored` where many estimates are made from a few arrays.
Influence: TypeAlias = Any


@dataclass(frozen=True)
class Grouping:
    """A column of clusters or strata. A row's code is -1 where the column has a gap."""

    name: str
    codes: Array
    labels: pd.Index[Any]


@dataclass(frozen=True)
class SamplingDesign:
    """How all the rows of the user's table were drawn. Clusters are nested in any strata."""

    n_rows: int
    clusters: tuple[Grouping, ...] = ()  # None, one, or two that cross.
    strata: Grouping | None = None

    @cached_property
    def primary_units(self) -> tuple[Array, Array]:
        """Under strata: each row's cluster, or the row itself, and each such unit's stratum."""
        assert self.strata is not None
        codes = self.clusters[0].codes if self.clusters else np.arange(self.n_rows)
        is_known = (codes >= 0) & (self.strata.codes >= 0)
        units = np.full(self.n_rows, -1)
        _, first, units[is_known] = np.unique(
            codes[is_known], return_index=True, return_inverse=True
        )
        return units, self.strata.codes[is_known][first]

    @cached_property
    def stratum_sizes(self) -> Array:
        """How many primary units each stratum has."""
        return np.bincount(self.primary_units[1])


@dataclass(frozen=True)
class Units:
    """Some rows of a table. Estimates on any rows of one table can be joined."""

    design: SamplingDesign
    rows: Array | None = None  # Positions in the table, in order, or None for all.

    @property
    def n_rows(self) -> int:
        return self.design.n_rows if self.rows is None else len(self.rows)

    @property
    def positions(self) -> Array:
        return np.arange(self.design.n_rows) if self.rows is None else self.rows

    @property
    def is_clustered(self) -> bool:
        return bool(self.design.clusters)

    def take(self, rows: Array) -> Units:
        return Units(self.design, rows if self.rows is None else self.rows[rows])

    def unclustered(self) -> Units:
        return replace(self, design=SamplingDesign(self.design.n_rows))

    @staticmethod
    def union(parts: Sequence[Units]) -> Units:
        first = parts[0]
        if all(part.rows is first.rows for part in parts):
            return first
        is_used = np.zeros(first.design.n_rows, bool)
        for part in parts:
            is_used[part.positions] = True
        return Units(first.design, None if is_used.all() else np.flatnonzero(is_used))

    def places_in(self, whole: Units) -> Array:
        """Where these rows stand among those of a larger set."""
        return self.positions if whole.rows is None else whole.rows.searchsorted(self.positions)

    @cached_property
    def clusters(self) -> tuple[Array, ...]:
        """Each row's cluster, numbered from 0 without gaps, in each way of clustering."""
        return tuple(pd.factorize(self._own(way.codes))[0] for way in self.design.clusters)

    @cached_property
    def partitions(self) -> tuple[Array | None, ...]:
        """The groupings over which influence is summed, where None is each row by itself.

        Two-way clusters have three: each way, and the cells in which they cross.
        """
        if len(self.clusters) < 2:
            return self.clusters or (None,)
        first, second = self.clusters
        return first, second, pd.factorize(first * (second.max() + 1) + second)[0]

    @property
    def counts(self) -> list[int]:
        """How many independent units each partition has."""
        return [self.n_rows if codes is None else int(codes.max()) + 1 for codes in self.partitions]

    @cached_property
    def df(self) -> float:
        """The most degrees of freedom that the sampling design allows.

        Under strata only the units and the strata that hold some of these rows count.
        """
        if self.design.strata is not None:
            units, strata = self.design.primary_units
            sizes = np.bincount(strata[np.flatnonzero(np.bincount(self._own(units)))])
            return max(float(sizes.sum() - np.count_nonzero(sizes)), 1.0)
        return min(self.counts) - 1.0 if self.is_clustered else np.inf

    def covariance(self, influence: Sequence[Influence]) -> Array:
        """The covariance of estimates, from their centred influence values in each partition."""
        if self.design.strata is not None:
            return self._stratified(influence[0]) / self.n_rows**2
        by_partition = [
            _outer(values if codes is None else _totals(values, codes, count))
            * (count / (count - 1) / self.n_rows**2)
            for values, codes, count in zip(influence, self.partitions, self.counts, strict=True)
        ]
        return by_partition[0] if len(by_partition) == 1 else _two_way(*by_partition)

    def _stratified(self, influence: Influence) -> Array:
        """The sum over strata of n / (n - 1) times the squares about the stratum's mean.

        A unit with no row in the analysis counts, with a total of 0. A stratum with one unit
        has a factor of 1, and is centred on the grand mean, which is 0.
        """
        units, strata = self.design.primary_units
        sizes = self.design.stratum_sizes
        totals = _totals(influence, self._own(units), len(strata))
        by_stratum = _totals(totals, strata, len(sizes))
        df = np.maximum(sizes - 1, 1)
        return _outer(totals, (sizes / df)[strata]) - _outer(by_stratum, (sizes > 1) / df)

    def variance_shares(self, influence: Array) -> tuple[Array, Array]:
        """Each row's unit, and each unit's share of the variance of one estimate."""
        if self.design.strata is None:
            units = self.clusters[0] if self.is_clustered else np.arange(self.n_rows)
            squares = np.bincount(units, influence) ** 2
        else:
            (units, strata), sizes = self.design.primary_units, self.design.stratum_sizes
            units = self._own(units)
            totals = np.bincount(units, influence, len(strata))
            df = np.maximum(sizes - 1, 1)
            means = np.bincount(strata, totals) * (sizes > 1) / np.maximum(sizes, 1)
            squares = (totals - means[strata]) ** 2 * (sizes / df)[strata]
        return units, squares / squares.sum()

    def resample(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A bootstrap draw: the copies of each of these rows, and a factor for its weight.

        A stratum of n units gives n - 1 draws, whose weights grow by n / (n - 1) (Rao and Wu).
        A lone unit is drawn against an empty one. Its weight is then 0 or 2, which adds the square
        of its total to the variance, as `covariance` does.
        """
        if self.design.strata is None:
            count, codes = self.counts[0], self.partitions[0]
            copies = np.bincount(rng.integers(count, size=count), minlength=count)
            return copies if codes is None else copies[codes], np.ones(self.n_rows)
        units, strata = self.design.primary_units
        strata = np.append(strata, np.flatnonzero(self.design.stratum_sizes == 1))
        sizes = np.bincount(strata)
        draws = np.maximum(sizes - 1, 0)
        of_draw = np.repeat(np.arange(len(sizes)), draws)
        places = (np.cumsum(sizes) - sizes)[of_draw] + rng.integers(sizes[of_draw])
        copies = np.bincount(strata.argsort(kind="stable")[places], minlength=len(strata))
        own = self._own(units)
        return copies[own], (sizes / np.maximum(draws, 1))[strata[own]]

    def jackknife_weights(self) -> Iterator[tuple[int, Array]]:
        """The stratified jackknife: each unit, and a factor for each row's weight without it."""
        (units, strata), sizes = self.design.primary_units, self.design.stratum_sizes
        own = self._own(units)
        for unit in np.flatnonzero(np.isin(strata, strata[own]) & (sizes[strata] > 1)):
            size = sizes[strata[unit]]
            factors = np.where(strata[own] == strata[unit], size / (size - 1), 1)
            yield int(unit), factors * (own != unit)

    def jackknife_influence(self, influence: Array, changes: dict[int, Array]) -> Array:
        """Influence values whose variance is the jackknife's, given each replicate's change.

        Only the units' totals are set. Within a unit, rows differ as they do in `influence`.
        """
        (units, strata), sizes = self.design.primary_units, self.design.stratum_sizes
        own = self._own(units)
        old, rows = sum_by(influence, own, len(strata)), np.bincount(own, minlength=len(strata))
        new = old.copy()
        for unit, change in changes.items():
            new[:, unit] = -change * self.n_rows * (1 - 1 / sizes[strata[unit]])
        # Only differences within a stratum count, so its units without rows can be put at 0.
        origins = np.zeros((len(new), len(sizes)))
        origins[:, strata[rows == 0]] = new[:, rows == 0]
        return np.asarray(influence + (new - origins[:, strata] - old)[:, own] / rows[own])

    def _own(self, values: Array) -> Array:
        return values if self.rows is None else values[self.rows]


def _totals(influence: Influence, codes: Array, count: int) -> Influence:
    if isinstance(influence, Factored):
        return influence.totals(codes, count)
    if not sparse.issparse(influence):
        return sum_by(influence, codes, count)
    members = (np.ones(len(codes)), codes, np.arange(len(codes) + 1))
    return influence @ sparse.csr_array(members, shape=(len(codes), count))


def _outer(totals: Influence, factors: Array | None = None) -> Array:
    """The sum over units of factor * total * total'."""
    if isinstance(totals, Factored):
        return totals.outer(factors)
    product = (totals if factors is None else totals * factors) @ totals.T
    return np.asarray(product.toarray() if sparse.issparse(product) else product)


def _two_way(first: Array, second: Array, crossed: Array) -> Array:
    """V1 + V2 - V12, with no variance below a one-way one (MacKinnon, Nielsen and Webb).

    That difference need not be a covariance. Where it is not, V1 + V2 gives the correlations.
    """
    both = first + second - crossed
    variances = np.max([np.diag(matrix) for matrix in (both, first, second)], axis=0)
    scales = np.sqrt(np.diag(first + second))
    relative = np.nan_to_num(both / scales / scales[:, None])
    if np.diag(both).min() <= 0 or np.linalg.eigvalsh(relative)[0] < -1e-10:
        both = first + second
    factors = np.sqrt(np.nan_to_num(variances / np.diag(both)))
    return np.asarray(both * factors * factors[:, None])
