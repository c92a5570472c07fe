"""Some sums' derivatives in each line and row of an expression: (sums, lines, rows).

They are a plain array, or a `Triangle` where each sum is one line, as for each of many arms. That
line may depend on those before it, as survival does through time. A triangle's cost grows with the
lines, and not with their square.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tmleformula.arrays import Array, Selection

_LEAST_PRODUCT = 1e-100  # Of chances. Dividing by it cannot overflow.


@dataclass(frozen=True)
class Triangle:
    """Sum s has `diagonal[s]` in line s, and each `left[s] * right[l]` in every line l <= s."""

    shape: tuple[int, int, int]
    diagonal: Any = 1.0  # Or None. Like each factor, it broadcasts to (lines, rows).
    factors: tuple[tuple[Array, Array], ...] = ()

    def __mul__(self, slope: Any) -> Triangle:
        diagonal = None if self.diagonal is None else self.diagonal * slope
        return Triangle(self.shape, diagonal, tuple((a, b * slope) for a, b in self.factors))

    def __add__(self, other: Triangle) -> Triangle:
        by_left = {id(left): (left, right) for left, right in self.factors}
        for left, right in other.factors:
            by_left[id(left)] = (
                left,
                right + by_left[id(left)][1] if id(left) in by_left else right,
            )
        diagonals = [own.diagonal for own in (self, other) if own.diagonal is not None]
        return Triangle(self.shape, sum(diagonals) if diagonals else None, (*by_left.values(),))

    def whole(self, part: Any) -> Array:
        return np.broadcast_to(0.0 if part is None else part, self.shape[1:])


Adjoint: TypeAlias = Any  # An array or a `Triangle`.


def as_array(adjoint: Adjoint) -> Array:
    if not isinstance(adjoint, Triangle):
        return np.asarray(adjoint)
    return np.stack([over_lines(adjoint, slice(j, j + 1)) for j in range(adjoint.shape[1])], axis=1)


def over_rows(adjoint: Adjoint) -> Array:
    """The totals (sums, lines)."""
    if not isinstance(adjoint, Triangle):
        return np.asarray(adjoint.sum(axis=2))
    totals = np.zeros(adjoint.shape[:2])
    if adjoint.diagonal is not None:
        np.fill_diagonal(totals, adjoint.whole(adjoint.diagonal).sum(axis=1))
    for left, right in adjoint.factors:
        totals += adjoint.whole(left) @ adjoint.whole(right).T
    return np.tril(totals)


def over_lines(adjoint: Adjoint, lines: Selection = slice(None)) -> Array:
    """The totals (sums, rows) of some lines."""
    if not isinstance(adjoint, Triangle):
        return np.asarray(adjoint[:, lines].sum(axis=1))
    totals, is_reached = np.zeros(adjoint.shape[1:]), np.tri(adjoint.shape[1])[:, lines]
    if adjoint.diagonal is not None:
        totals[lines] = adjoint.whole(adjoint.diagonal)[lines]
    for left, right in adjoint.factors:
        totals += left * (is_reached @ right[lines])
    return totals


def in_own_lines(adjoint: Adjoint, first: int) -> Array:
    """Each sum's derivatives in one line, from the `first` on: (sums, rows)."""
    if not isinstance(adjoint, Triangle):
        return np.asarray(adjoint.diagonal(first).T)
    return sum((left * right for left, right in adjoint.factors), adjoint.whole(adjoint.diagonal))


def running(kept: Array, added: Array | None, start: float) -> Array:
    """`start`, and then for each line the last value times `kept`, plus `added`."""
    width, n_rows = kept.shape if added is None else np.broadcast_shapes(kept.shape, added.shape)
    values = np.empty((width + 1, n_rows))
    values[0] = start
    for line in range(width):
        np.multiply(values[line], kept[line], out=values[line + 1])
        if added is not None:
            values[line + 1] += added[line]
    return values


def before_running(adjoint: Adjoint, kept: Array) -> Adjoint:
    """From the derivatives in what `running` gives, those in what it adds."""
    if not isinstance(adjoint, Triangle):
        total = np.array(np.broadcast_arrays(adjoint, kept)[0])
        for line in reversed(range(1, len(kept))):
            total[:, line - 1] += total[:, line] * kept[line]
        return total
    # What is added in line l has grown by products[s] / products[l] when it reaches line s.
    products = np.maximum(running(kept, None, 1.0)[1:], _LEAST_PRODUCT)
    inverses, factors = 1 / products, []
    shared = 0.0 if adjoint.diagonal is None else adjoint.diagonal * products
    for left, right in adjoint.factors:
        grown = right * products
        so_far = np.tri(len(kept)) @ grown
        shared = shared + left * so_far
        factors.append((left, (grown - so_far) * inverses))
    return replace(adjoint, diagonal=None, factors=((np.asarray(shared), inverses), *factors))
