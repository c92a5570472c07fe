"""The parts of a design matrix, dense or sparse, and their products.

A dense part has the shape (columns, rows). Sums over rows avoid a plain `@`, which keeps other
threads waiting when its result is small.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tmleformula.arrays import BLOCK_ROWS, Array, Selection, blocks, take_rows

MIN_BLOCK_ROWS = 1024  # With fewer, adding to a wide Gram matrix costs more than the rows do.
_CACHED_VALUES = 2**16  # So many, and as many products, fit in a core's own cache.
_STRIPS, _FEW_COLUMNS = 64, 7  # numpy lets other threads run if a result has over 500 values.


@dataclass(frozen=True)
class Sparse:
    """Columns of which each row uses one, as those of a factor with many levels."""

    codes: Array
    values: Array
    width: int
    is_factor: bool = False  # Whether they are indicators, and not slopes.


Part: TypeAlias = Array | Sparse


def spans_of(parts: Sequence[Part]) -> list[slice]:
    spans, stop = [], 0
    for part in parts:
        start, stop = stop, stop + (part.width if isinstance(part, Sparse) else len(part))
        spans.append(slice(start, stop))
    return spans


def rows_of(part: Part, rows: Selection) -> Part:
    if isinstance(part, Sparse):
        return Sparse(part.codes[rows], part.values[rows], part.width, part.is_factor)
    return take_rows(part, rows)


def as_dense(part: Part) -> Array:
    if not isinstance(part, Sparse):
        return part
    dense = np.zeros((part.width, len(part.codes)))
    dense[part.codes, np.arange(len(part.codes))] = part.values
    return dense


def dot(parts: Sequence[Part], coefficients: Array) -> Array:
    total: Any = 0.0
    for part, span in zip(parts, spans_of(parts), strict=True):
        if isinstance(part, Sparse):  # `take` would copy a slice of the coefficients.
            total += coefficients.take(span.start + part.codes, axis=-1) * part.values
        else:
            own = coefficients[..., span]
            total += own * part[0] if len(part) == 1 else own @ part
    return np.asarray(total)


def tdot(part: Part, values: Array) -> Array:
    flat = values.reshape(-1, values.shape[-1])
    if isinstance(part, Sparse):
        sums = np.array([np.bincount(part.codes, row * part.values, part.width) for row in flat])
    elif part.shape[1] == BLOCK_ROWS and len(part) > _FEW_COLUMNS:
        # `np.dot` would first copy the block. One product for each strip makes a large result.
        sums = (_in_strips(part) @ _in_strips(flat).swapaxes(1, 2)).sum(axis=0).T
    else:
        sums = np.dot(part, flat.T).T
    return sums.reshape(*values.shape[:-1], -1)


def _in_strips(block: Array) -> Array:
    return block.reshape(len(block), _STRIPS, -1).swapaxes(0, 1)


def shared_products(left: Part, right: Part, n_uses: int) -> Array | None:
    """Each column of one part times each of the other, if that saves work over so many uses."""
    if isinstance(left, Sparse) or isinstance(right, Sparse) or n_uses <= len(right):
        return None
    return np.asarray((left[:, None] * right).reshape(-1, left.shape[1]))


def cross(left: Part, right: Part, weights: Array) -> Array:
    if isinstance(left, Sparse) and isinstance(right, Sparse):
        cells = left.codes * right.width + right.codes
        sums = np.bincount(cells, left.values * right.values * weights, left.width * right.width)
        return sums.reshape(left.width, right.width)
    if isinstance(right, Sparse):
        return tdot(replace(right, values=right.values * weights), as_dense(left))
    if isinstance(left, Sparse):
        return cross(right, left, weights).T
    if left is right and weights.min() >= 0:
        rooted = left * np.sqrt(weights)  # A matrix times its own transpose takes half the work.
        return np.asarray(np.dot(rooted, rooted.T))
    return tdot(left, right * weights).T


def bilinear(left: Part, middle: Array, right: Part) -> Array:
    form: Array
    if isinstance(left, Sparse):
        if isinstance(right, Sparse):
            form = middle[left.codes, right.codes] * left.values * right.values
        else:
            form = bilinear(right, middle.T, left)
    elif isinstance(right, Sparse):
        form = np.einsum("ij,ij->j", middle.take(right.codes, axis=1), left) * right.values
    else:
        form = np.empty(left.shape[1])
        for rows in blocks(len(form), max(_CACHED_VALUES // len(left), MIN_BLOCK_ROWS)):
            form[rows] = np.einsum("ij,ij->j", dot([left[:, rows]], middle.T), right[:, rows])
    return form
