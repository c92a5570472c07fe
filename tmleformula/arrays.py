"""Arrays, and work on them in blocks. The data's rows run along every array's last axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Selection: TypeAlias = slice | Array  # Of rows.
Piece = TypeVar("Piece")
Output = TypeVar("Output")

# Arithmetic on this many rows stays in the CPU's cache, yet lasts long enough that threads seldom
# wait for Python's lock.
BLOCK_ROWS = 32_768
_MOST_VALUES = 2**19  # In one array of a block: 4 MB.

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
MAPPER: ContextVar[Mapper] = ContextVar("mapper", default=map)


def blocks(n_rows: int, size: int = BLOCK_ROWS, first: int = 0) -> Iterator[slice]:
    """Cut a range of rows into consecutive slices."""
    return (slice(start, min(start + size, n_rows)) for start in range(first, n_rows, size))


def rows_in_cache(values_per_row: int) -> int:
    """The rows of a block, for work whose arrays have so many values for each."""
    return min(max(_MOST_VALUES // values_per_row, 1), BLOCK_ROWS)


def map_blocks(
    work: Callable[[slice], Output], n_rows: int, size: int = BLOCK_ROWS
) -> list[Output]:
    """`work` on each block of rows, in order. It may write only to its own rows of an array."""
    return list(map_in_threads(work, list(blocks(n_rows, size))))


def sum_blocks(
    work: Callable[[slice], list[Array]], n_rows: int, size: int | None = None
) -> list[Array]:
    """As `map_blocks`, for work that gives several arrays: the sum of each over the blocks.

    The blocks, and the order in which they are added, never depend on the number of threads.
    """
    totals: list[Array] = []
    start = 0
    if size is None and n_rows:
        # A block costs at least the length of its sums, as with one for each level of a factor.
        start = n_rows % BLOCK_ROWS or BLOCK_ROWS  # The short block, as it is done alone.
        totals = work(slice(0, start))
        size = max([BLOCK_ROWS, *(length for total in totals for length in np.shape(total))])
    for sums in map_in_threads(work, list(blocks(n_rows, size or BLOCK_ROWS, start))):
        totals = [total + new for total, new in zip(totals, sums, strict=True)] if totals else sums
    return totals


def map_in_threads(work: Callable[[Piece], Output], pieces: Sequence[Piece]) -> Iterator[Output]:
    """`map`, in threads during `parallel.computing`. The outputs come in the pieces' order."""
    return MAPPER.get()(work, pieces)


def take_rows(values: Array, rows: Selection) -> Array:
    """`values[..., rows]`, which for row numbers is several times slower than this."""
    if not isinstance(rows, slice):
        return values.take(rows, axis=-1)
    return values[..., rows].copy() if rows.step else values[..., rows]  # BLAS takes no step.


def own_arm(values: Array, arm: Array) -> Array:
    """From one value per arm and row, pick each row's value in its own arm."""
    return values.take(arm.astype(np.intp) * len(arm) + np.arange(len(arm)))


def sum_by(values: Array, codes: Array, n_codes: int = 0) -> Array:
    """Sum (..., rows) to (..., codes), as over clusters."""
    sums = [np.bincount(codes, row, n_codes) for row in values.reshape(-1, len(codes))]
    return np.reshape(sums, (*values.shape[:-1], -1))


def expit(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def logit(probability: Array) -> Array:
    return np.asarray(np.log(probability / (1 - probability)))
