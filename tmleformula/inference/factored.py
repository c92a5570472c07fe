"""The influence values of many estimates that are made from a few shared arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from tmleformula.arrays import Array, blocks, sum_by

_MOST_VALUES = 2**18  # That are written out at a time, to go through the estimates one by one.
_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class Term:
    loadings: Any  # A sparse matrix: (estimates, lines)
    values: Array  # (lines, some rows). It is never copied or changed.
    rows: Array  # In order. The others have 0.


@dataclass(frozen=True)
class Factored:
    """The sum of each term's `loadings @ values`. Arithmetic touches only the loadings."""

    shape: tuple[int, int]
    terms: tuple[Term, ...]

    __array_ufunc__ = None  # So that `array + factored` comes here, and not to numpy.

    @staticmethod
    def of(values: Any, rows: Array | None = None, n_rows: int = 0) -> Factored:
        """`values` are those of all rows, or of some among `n_rows`."""
        if isinstance(values, Factored):
            return values
        values = values.toarray() if sparse.issparse(values) else values
        rows = np.arange(values.shape[1]) if rows is None else rows
        term = Term(sparse.eye_array(len(values), format="csr"), values, rows)
        return Factored((len(values), n_rows or len(rows)), (term,))

    def combined(self, matrix: Any) -> Factored:
        """`matrix @` these."""
        matrix = sparse.csr_array(matrix)
        terms = (replace(term, loadings=matrix @ term.loadings) for term in self.terms)
        return Factored((matrix.shape[0], self.shape[1]), tuple(t for t in terms if t.loadings.nnz))

    def __getitem__(self, estimates: slice | Array) -> Factored:
        return self.combined(sparse.eye_array(self.shape[0], format="csr")[estimates])

    def __add__(self, other: Any) -> Factored:
        by_values: dict[int, Term] = {}
        for term in (*self.terms, *Factored.of(other).terms):
            if (twin := by_values.get(id(term.values))) is not None:
                term = replace(term, loadings=term.loadings + twin.loadings)
            by_values[id(term.values)] = term
        return Factored(self.shape, tuple(by_values.values()))

    __radd__ = __add__

    def placed(self, places: Array, n_rows: int) -> Factored:
        """The same among more rows."""
        terms = tuple(replace(term, rows=places[term.rows]) for term in self.terms)
        return Factored((self.shape[0], n_rows), terms)

    def toarray(self) -> Array:
        whole = np.zeros(self.shape)
        for term in self.terms:
            used = np.unique(term.loadings.indices)
            own = term.loadings[:, used].toarray() @ term.values[used]
            whole[:, slice(None) if len(term.rows) == self.shape[1] else term.rows] += own
        return whole

    def __iter__(self) -> Iterator[Array]:
        for some in blocks(self.shape[0], max(_MOST_VALUES // self.shape[1], 1)):
            yield from self[some].toarray()

    def totals(self, codes: Array, count: int) -> Factored:
        """Over the rows of each code."""
        terms = []
        for term in self.terms:
            present, own = np.unique(codes[term.rows], return_inverse=True)
            terms.append(Term(term.loadings, sum_by(term.values, own), present))
        return Factored((self.shape[0], count), tuple(terms))

    def outer(self, factors: Array | None) -> Array:
        """The sum over rows of factor * values * values'."""
        half = np.zeros((self.shape[0],) * 2)
        for first, second in combinations_with_replacement(self.terms, 2):
            rows = np.intersect1d(first.rows, second.rows, assume_unique=True)
            products = np.zeros((len(first.values), len(second.values)))
            for some in (rows[block] for block in blocks(len(rows), _BLOCK_ROWS)):
                left = _at(first, some)
                right = left if first is second else _at(second, some)
                products += (left if factors is None else left * factors[some]) @ right.T
            half += first.loadings @ (second.loadings @ products.T).T / (1 + (first is second))
        return np.asarray(half + half.T)


def stacked(parts: Sequence[Factored]) -> Factored:
    """One under another."""
    size, start = sum(part.shape[0] for part in parts), 0
    whole = Factored((size, parts[0].shape[1]), ())
    for part in parts:
        whole += part.combined(sparse.eye_array(size, part.shape[0], k=-start))
        start += part.shape[0]
    return whole


def _at(term: Term, rows: Array) -> Array:
    return term.values.take(term.rows.searchsorted(rows), axis=1).astype(float, copy=False)
