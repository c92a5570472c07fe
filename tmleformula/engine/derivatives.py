"""One pass over the rows, which gives some equations' terms and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tmleformula.arrays import BLOCK_ROWS, Array, Selection, blocks, map_in_threads
from tmleformula.engine.adjoints import Adjoint, Triangle, in_own_lines
from tmleformula.engine.rows import Block, Operand, Rows, Source

_BLOCK_VALUES = 2**15  # Of one expression in a block. Some dozens then stay in the CPU's cache.
_MOST_VALUES = 2**18  # Of its derivatives. Many sums are taken a few at a time.
_FEWEST_ROWS = 1024  # In a block. With fewer, Python's own time would count.

# Once an array of this size has been freed, glibc keeps twice as much for reuse. It would otherwise
# return each block's arrays to the system, and a hazard's pass would take half as long again.
np.empty(30 * 2**20, np.uint8)


@dataclass
class Sums:
    """Some sums over rows of an expression's lines, and what a pass finds of them."""

    terms: Operand
    count: int
    # Each row's part in each sum is its weights (sums, lines, rows) times the lines. By default
    # each line is one sum.
    weights: Callable[[Selection], Array] | None = None
    rows: Array | None = None  # Outside these the terms are 0.
    own: Source | None = None  # What the sums are the equations of.
    are_varied: bool = True  # If not, only the values are found.
    values: Array = field(init=False)  # (sums, rows)
    moves: Array | None = None  # How far the shifts move each value.
    own_slopes: Array | None = None  # Of each value, in the number of `own` that it stands for.
    gradients: dict[Source, Array] = field(default_factory=dict)  # (sums, coefficients)


def differentiate(wanted: Sequence[Sums], whole: Block, shifts: Mapping[Source, Array]) -> None:
    """Fill in each of `wanted`. Those on the same rows share a pass.

    `whole` has all the rows. If they make one block, it keeps its work for the next call.
    """
    assert isinstance(whole.rows, slice)
    n_rows = whole.rows.stop
    by_rows: dict[int, list[Sums]] = {}
    for sums in wanted:
        sums.values = np.zeros((sums.count, n_rows))
        if sums.are_varied and any(source in shifts for source in sources_of(sums.terms)):
            sums.moves = np.zeros(sums.values.shape)
        if sums.own is not None:
            sums.own_slopes = np.zeros(sums.values.shape)
        by_rows.setdefault(id(sums.rows), []).append(sums)
    for together in by_rows.values():

        def work(rows: Selection, together: list[Sums] = together) -> list[dict[Source, Array]]:
            is_whole = isinstance(rows, slice) and rows == whole.rows
            block = whole if is_whole else Block(rows, whole.varied)
            return [_in_block(sums, block, shifts) for sums in together]

        for found in map_in_threads(work, _blocks(together, n_rows)):
            for sums, gradients in zip(together, found, strict=True):
                for source, gradient in gradients.items():
                    sums.gradients[source] = sums.gradients.get(source, 0) + gradient


def sources_of(given: Operand) -> Collection[Source]:
    return given.sources if isinstance(given, Rows) else ()


def _blocks(together: Sequence[Sums], n_rows: int) -> list[Selection]:
    widest = max(getattr(sums.terms, "widest", 1) for sums in together)
    fewest = [source.fewest_rows for sums in together for source in sources_of(sums.terms)]
    size = max(min(_BLOCK_VALUES // widest, BLOCK_ROWS), _FEWEST_ROWS, *fewest)
    if (rows := together[0].rows) is None:
        return list(blocks(n_rows, size))
    return [rows[block] for block in blocks(len(rows), size)]


def _in_block(sums: Sums, block: Block, shifts: Mapping[Source, Array]) -> dict[Source, Array]:
    rows, value = block.rows, block[sums.terms].value
    weights = np.eye(sums.count)[:, :, None] if sums.weights is None else sums.weights(rows)
    sums.values[:, rows] = value if sums.weights is None else (weights * value).sum(axis=1)
    if not (sums.are_varied and isinstance(sums.terms, Rows)):
        return {}
    size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
    at_once = max(_MOST_VALUES // (sums.terms.widest * size), 1)
    parts: list[tuple[slice, Adjoint]] = [(s, weights[s]) for s in blocks(sums.count, at_once)]
    is_triangular = sums.terms.is_running or (sums.count > 2 and not sums.terms.is_mixed)
    if is_triangular and sums.weights is None and sums.count == sums.terms.widest > 1:
        parts = [(slice(0, sums.count), Triangle((sums.count, sums.count, size)))]
    gradients: dict[Source, list[Array]] = {}
    for some, own in parts:
        for source, adjoint in block.pull_back(sums.terms, own).items():
            if adjoint.shape[2] < size:
                adjoint = np.broadcast_to(adjoint, (*adjoint.shape[:2], size))
            gradient, moves = source.pull(rows, adjoint, shifts.get(source))
            gradients.setdefault(source.owner, []).append(gradient)
            if moves is not None and sums.moves is not None:
                sums.moves[some, rows] += moves
            if source is sums.own and sums.own_slopes is not None:
                sums.own_slopes[some, rows] = in_own_lines(adjoint, some.start)
    return {source: np.concatenate(own) for source, own in gradients.items()}
