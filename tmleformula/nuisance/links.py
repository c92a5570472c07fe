"""Several large factors at once. Rows link the levels of one to those of another.

The levels' information D is then sparse, and no longer diagonal. Scale it so that each level's own
block is the identity. With the largest factor's levels first, it is

    [ I   W'    ]
    [ W   I + A ]     where A links the smaller factors to each other.

The first factor is eliminated exactly, and I + A - W W' is solved by conjugate gradients, at the
cost of one pass over the links for each step. Levels are flattened from (levels, predictors).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from tmleformula.arrays import Array, map_in_threads
from tmleformula.design_matrix import Design
from tmleformula.errors import EstimationError

_RIDGE = 1e-12  # For a dependence among three factors, or levels that are separated together.
# Tolerances for a residual's norm, over that of the whole right-hand side.
_CONVERGED, EXACT_ENOUGH, ROUGH = 1e-12, 1e-9, 1e-3
_MAX_STEPS, _SIDES_AT_ONCE = 20_000, 8


def links_of(design: Design, weights: Array) -> Any:
    """D's entries between each smaller factor and the larger ones, or None with a single factor.

    The weights are (predictors, predictors, rows).
    """
    factors, width = design.factors, len(weights)
    if len(factors) < 2:
        return None
    starts = np.cumsum([0, *(factor.width for factor in factors)])
    places = [
        ((factor.codes + start) * width + np.arange(width)[:, None]).astype(np.int32)
        for factor, start in zip(factors, starts, strict=False)
    ]
    first, size = starts[1] * width, starts[-1] * width
    total = sparse.csc_array((size - first, size))  # So that its products stay in the cache.
    for larger, smaller in combinations(range(len(factors)), 2):
        entries = weights * (factors[larger].values * factors[smaller].values)
        rows, columns = np.broadcast_arrays(places[smaller][:, None] - first, places[larger])
        own = sparse.csc_array((entries.ravel(), (rows.ravel(), columns.ravel())), total.shape)
        total = total + own if total.nnz else own
    return total


@dataclass(frozen=True)
class Linked:
    """The scaled D."""

    to_first: Any  # W
    among: Any  # A
    diagonal: Array  # Of I + A - W W', as a column.
    tolerance: float

    @staticmethod
    def of(links: Any, roots: Array, ridge: float, tolerance: float) -> Linked:
        """`roots` scale each level: (predictors, predictors, levels)."""
        steps, first = np.arange(roots.shape[2] + 1, dtype=np.int32), np.diff(links.shape).item()
        scales = sparse.bsr_array((roots.transpose(2, 0, 1), steps[:-1], steps)).tocsr()
        scaled = (scales @ links.T @ scales[first:, first:].T).T
        to_first, among = scaled[:, :first], scaled[:, first:]
        among = among + among.T + (ridge + _RIDGE) * sparse.eye_array(links.shape[0])
        diagonal = 1 - to_first.power(2).sum(axis=1)
        tolerance = min(max(tolerance, _CONVERGED), ROUGH)
        return Linked(to_first, among.tocsr(), np.maximum(diagonal, _RIDGE)[:, None], tolerance)

    def solve(self, values: Array) -> Array:
        """For several right-hand sides at once: (sides, predictors, levels)."""
        pieces = np.array_split(values, max(min(len(values), 2), len(values) // _SIDES_AT_ONCE))
        return np.concatenate(list(map_in_threads(self._solve_together, pieces)))

    def _solve_together(self, values: Array) -> Array:
        flat = np.ascontiguousarray(values.T).reshape(-1, len(values))
        first, rest = np.split(flat, [self.to_first.shape[1]])
        rest = self._iterate(rest - self.to_first @ first, self.tolerance**2 * _dots(flat, flat))
        solved = np.concatenate([first - self.to_first.T @ rest, rest])
        return solved.reshape(values.T.shape).T

    def _iterate(self, residual: Array, enough: Array) -> Array:
        solution, direction = np.zeros(residual.shape), residual / self.diagonal
        size = _dots(residual, direction)
        for _ in range(_MAX_STEPS):
            is_open = _dots(residual, residual) > enough
            if not is_open.any():
                return solution
            moved = direction + self.among @ direction
            moved -= self.to_first @ (self.to_first.T @ direction)
            step = np.divide(size, _dots(direction, moved), out=0 * size, where=is_open)
            solution, residual = solution + step * direction, residual - step * moved
            eased = residual / self.diagonal
            size, last = _dots(residual, eased), size
            direction = eased + np.divide(size, last, out=0 * size, where=is_open) * direction
        raise EstimationError("Too few rows link the levels of its large factors. Leave one out.")


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", left, right))


def unidentified(design: Design, weights: Array, active: Array) -> Iterator[tuple[Array, Array]]:
    """Sets of linked levels in which one factor's effects may rise as another's fall.

    For each pair of factors, it gives the set of every column, or -1, and the column's sign in it.
    A level that is not `active` is fixed, and so fixes its set. The caller may fix more as it goes.
    """
    if len(design.factors) < 2:
        return
    from scipy.sparse.csgraph import connected_components

    ground, counted = design.width, weights > 0
    for pair in combinations(zip(design.factors, design.level_columns, strict=True), 2):
        ends, signs = [], np.zeros(design.width)
        for sign, (factor, span) in zip((1, -1), pair, strict=True):
            columns = factor.codes[counted] + span.start
            ends.append(np.where(active[columns] & (factor.values[counted] != 0), columns, ground))
            signs[span] = sign * active[span]
        graph = sparse.coo_array((np.ones(len(ends[0]), bool), tuple(ends)), (ground + 1,) * 2)
        sets = connected_components(graph, directed=False)[1]
        yield np.where((sets[:-1] != sets[-1]) & (signs != 0), sets[:-1], -1), signs
