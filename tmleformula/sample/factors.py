"""The categorical covariates of a design, as its columns show them.

A dummy that the user made by hand counts as much as one that the formula made.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.design_parts import Sparse

_GLANCE = 64  # Rows that are enough to rule out most numeric columns.


@dataclass(frozen=True)
class Factor:
    """Level j > 0 has the j-th of `columns`. Level 0, the reference, has none."""

    term: str
    codes: Array
    columns: Array
    jump: float = 1.0  # By how much a column is higher in its own level.

    def level_sizes(self) -> Array:
        """For each row, how many rows its level has."""
        return np.asarray(np.bincount(self.codes)[self.codes])

    def is_uniform(self, values: Array, counted: Array | None = None) -> Array:
        """For each row, whether the whole numbers `values` are all the same in its level."""
        rows = slice(None) if counted is None else counted
        example = np.zeros(len(self.columns) + 1, values.dtype)
        example[self.codes[rows]] = values[rows]
        differs = (values != example[self.codes])[rows]
        return np.asarray(np.bincount(self.codes[rows], differs, len(example))[self.codes] == 0)


def find_factors(design: Design) -> list[Factor]:
    """Among the columns that do not involve the treatment."""
    found: list[Factor] = []
    start = 0
    for part in design.shared:
        if isinstance(part, Sparse):
            columns = start + np.arange(part.width)
            if ((part.values == 0) | (part.values == 1)).all():
                codes = np.where(part.values == 1, part.codes + 1, 0)
                found.append(Factor(design.columns[start].term, codes, columns))
        else:
            columns = start + np.arange(len(part))
            for term, own in groupby(columns, lambda j: design.columns[j].term):
                indices = np.array(list(own))
                found += _in_term(term, [part[j - start] for j in indices], indices)
        start += len(columns)
    return found


def with_reference_levels(design: Design, factors: Sequence[Factor]) -> Design:
    """Add a dummy for the reference level of each factor that has three or more."""
    several = [factor for factor in factors if len(factor.columns) > 1]
    if not several:
        return design
    names = [design.columns[f.columns[0]].omitted or f"{f.term}[other]" for f in several]
    columns = [Column(n, f.term, is_reference=True) for n, f in zip(names, several, strict=True)]
    return design.with_shared(np.array([f.codes == 0 for f in several], float), columns)


def _in_term(term: str, values: list[Array], columns: Array) -> Iterator[Factor]:
    """A term's two-valued columns are one factor if no row is high in two, and else one each."""
    dummies = [
        Factor(term, (column == column.max()).astype(np.intp), np.array([j]), float(np.ptp(column)))
        for column, j in zip(values, columns, strict=True)
        if _has_two_values(column)
    ]
    is_indicator = all(dummy.jump == 1 for dummy in dummies)
    if len(dummies) > 1 and is_indicator and np.max(sum(d.codes for d in dummies)) == 1:
        codes = np.asarray(sum(level * dummy.codes for level, dummy in enumerate(dummies, 1)))
        yield Factor(term, codes, np.concatenate([dummy.columns for dummy in dummies]))
    else:
        yield from dummies


def _has_two_values(column: Array) -> bool:
    if len(set(column[:_GLANCE].tolist())) > 2:
        return False
    low, high = column.min(), column.max()
    return bool(low < high and ((column == low) | (column == high)).all())
