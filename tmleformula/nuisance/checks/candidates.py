"""The terms that a check tries, as columns on the rows that it looks at."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmleformula.arrays import Array, Selection
from tmleformula.design_matrix import Column
from tmleformula.formula.shapes import Shapes
from tmleformula.sample.added import CURVES, PLAIN_CURVES, Extra, plain_covariates
from tmleformula.sample.record import Sample

# All products are first scored as if no other term were in the model, which takes two matrix
# products. So many of them, at most, are then scored exactly.
_MOST_PRODUCTS = 40
_GLANCE = 64  # Rows that are enough to show that most numeric columns are so.


@dataclass(frozen=True)
class Candidates:
    """What every model of a sample is tried with. Each array is (covariates, rows)."""

    places: Array  # Among the plain covariates, those that vary here. The numeric ones are first.
    n_numeric: int
    curves: Array  # (curves * numeric covariates, rows)
    lines: Array
    factors: Array  # Of the products: each covariate, and then any ranks of the numeric ones.

    @staticmethod
    def of(
        sample: Sample, rows: Selection, dropped: Collection[Column], *, in_full: bool
    ) -> Candidates | None:
        """A covariate that is `dropped` as redundant brings none.

        `in_full` adds the bends, the steps, and the products of ranks.
        """
        columns, by_column = plain_covariates(sample.additive_design.take(rows))
        if not columns:
            return None
        values, redundant = np.array(by_column), {column.name for column in dropped}
        counts = _count_values(values) * [column.term not in redundant for column in columns]
        numeric, binary = np.flatnonzero(counts > 2), np.flatnonzero(counts == 2)
        if not len(places := np.append(numeric, binary)):
            return None
        shapes = [Shapes(values[own]) for own in (numeric, binary) if len(own)]
        curves, factors = values[:0], [own.winsorised for own in shapes]
        if len(numeric):
            kinds = CURVES if in_full else PLAIN_CURVES
            curves = np.concatenate([curve.values(shapes[0]) for curve in kinds])
            factors += [Shapes(shapes[0].ranks).winsorised] if in_full else []
        lines = np.concatenate([own.standardised for own in shapes])
        return Candidates(places, len(numeric), curves, lines, np.concatenate(factors))

    @property
    def n_products(self) -> int:
        return len(self.factors) * (len(self.factors) - 1) // 2

    @cached_property
    def squared_curves(self) -> Array:
        return self.curves**2

    def curve(self, number: int) -> Extra:
        curve, covariate = divmod(number, self.n_numeric)
        return Extra((int(self.places[covariate]),), curve=curve)

    def products(self, score: Array, information: Array, least: float) -> tuple[list[Extra], Array]:
        """The most promising ones: those whose rough score statistic is over `least`."""
        sums = (self.factors * score) @ self.factors.T
        squares = self.factors**2
        variances = (squares * information) @ squares.T
        rough = np.divide(sums**2, variances, out=np.zeros(sums.shape), where=variances > 0)
        is_ranked, covariates = np.divmod(np.arange(len(sums)), len(self.places))
        first, second = np.nonzero((rough > least) & (covariates[:, None] < covariates))
        best = np.argsort(-rough[first, second], kind="stable")[:_MOST_PRODUCTS]
        first, second = first[best], second[best]
        pairs = np.column_stack([first, second])
        sides = zip(self.places[covariates[pairs]].tolist(), is_ranked[pairs].tolist(), strict=True)
        extras = [Extra(tuple(own), ranked=tuple(map(bool, ranked))) for own, ranked in sides]
        return extras, self.factors[first] * self.factors[second]

    def with_arms(self, arm: Array, n_arms: int) -> tuple[list[Extra], Array]:
        """Each covariate times each arm. Of two arms, either gives the same model."""
        arms = range(n_arms) if n_arms > 2 else [1]
        extras = [Extra((place,), arm=own) for own in arms for place in self.places.tolist()]
        return extras, np.concatenate([self.lines * (arm == own) for own in arms])


def _count_values(values: Array) -> Array:
    """For each column, 1, 2, or 3 for any more."""
    glance = np.sort(values[:, :_GLANCE], axis=1)
    counts = np.minimum((glance[:, 1:] > glance[:, :-1]).sum(axis=1) + 1, 3)
    for j in np.flatnonzero(counts < 3):
        low, high = values[j].min(), values[j].max()
        counts[j] = 1 + (low < high) + ((values[j] > low) & (values[j] < high)).any()
    return np.asarray(counts)
