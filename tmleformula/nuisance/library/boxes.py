"""Searches for boxes, such as x1 > 0 and x2 <= 1, in which the response is high or low."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array
from tmleformula.nuisance.library.training import DECIMALS, Training, select_forward

# Each side of a box: a column, the last bin below its cut, and whether the box lies above.
Box: TypeAlias = tuple[tuple[int, int, bool], ...]

_BINS = 256  # A cut lies within 0.2% of the rows of where it should.
_MAX_SIDES = 4  # Two intervals, or four thresholds. A box with more holds few rows.
_MIN_ROWS = 10  # On each side of a cut, so that a box is not drawn around an outlier.
_MAX_MOVES = 8  # Enough to add every side of a box, and to move each once.
_MAX_ROUNDS = 12  # Each adds at most one box.
_TRIES_PER_SIDE = 30  # How many independent tries the choice of one side is worth.


@dataclass(frozen=True)
class Grid:
    """The cuts that a box's sides can take: quantiles of some of the features."""

    columns: Array
    cuts: Array

    @staticmethod
    def of(features: Array, columns: Array) -> Grid:
        levels = np.arange(1, _BINS) / _BINS
        return Grid(columns, np.quantile(features[:, columns], levels, axis=0, method="lower").T)

    def bins(self, features: Array) -> Array:
        pairs = zip(self.columns, self.cuts, strict=True)
        return np.array([cuts.searchsorted(features[:, column]) for column, cuts in pairs])


def inside(box: Box, bins: Array) -> Array:
    rows = np.ones(bins.shape[1], bool)
    for column, cut, is_above in box:
        rows &= (bins[column] > cut) == is_above
    return rows


def tries_behind(boxes: list[Box]) -> Array:
    """A box is the best of very many, so it must gain more than a column must."""
    return np.array([float(_TRIES_PER_SIDE) ** len(box) for box in boxes])


def find_boxes(bins: Array, training: Training) -> list[Box]:
    """Boxes alone compete here: a straight line would take half of a jump, and hide its place."""
    targets, weights = training.targets(), training.weights
    root = np.sqrt(weights)[:, None]
    history: list[list[Box]] = []
    boxes: list[Box] = [()]
    while len(history) < _MAX_ROUNDS and boxes not in history:
        history.append(boxes)
        indicators = np.column_stack([inside(box, bins) for box in boxes])
        chosen = select_forward(indicators, training, tries_behind(boxes))
        design = np.column_stack([np.ones(len(weights)), indicators[:, chosen]])
        slopes = np.linalg.lstsq(design * root, targets * root, rcond=None)[0]
        target = len(history) % targets.shape[1]
        residual = (targets - design @ slopes)[:, target]
        price = 2 * np.log(_TRIES_PER_SIDE) * np.average(residual**2, weights=weights)
        # Each chosen box is reshaped on what the others leave, and then one more is sought.
        kept = []
        for index, slope in zip(chosen, slopes[1:, target], strict=True):
            residual = residual + slope * indicators[:, index]
            kept.append(_refined(boxes[index], bins, residual, weights, price))
            residual = residual - slope * inside(kept[-1], bins)
        boxes = sorted({*kept, _refined((), bins, residual, weights, price)})
    return boxes


def _refined(box: Box, bins: Array, residual: Array, weights: Array, price: float) -> Box:
    """Move, add or remove one side at a time, while that gains more than `price` for each."""
    weighted = weights * (residual - np.average(residual, weights=weights))
    best = -np.inf
    for _ in range(_MAX_MOVES):
        parents = [box[:side] + box[side + 1 :] for side in range(len(box))]
        parents += [box] if len(box) < _MAX_SIDES else []
        moves = [_best_side(parent, bins, weighted, weights) for parent in parents]
        worth, moved = max((gain - price * len(found), found) for gain, found in moves)
        if not worth > best or set(moved) == set(box):
            break
        best, box = worth, moved
    return box


def _best_side(parent: Box, bins: Array, weighted: Array, weights: Array) -> tuple[float, Box]:
    """The side that most reduces the sum of squares when it is added to `parent`."""
    rows = np.flatnonzero(inside(parent, bins))
    own = bins.take(rows, axis=1)
    below = np.array(
        [
            [np.bincount(column, values, _BINS) for column in own]
            for values in (weighted[rows], weights[rows])
        ]
    ).cumsum(axis=2)
    sums, sizes = np.stack([below, below[..., -1:] - below], axis=-1)
    spread = sizes * (1 - sizes / weights.sum())
    gains = np.where(spread >= _MIN_ROWS / 2, sums**2 / np.maximum(spread, 1), 0).round(DECIMALS)
    column, cut, is_above = np.unravel_index(gains.argmax(), gains.shape)
    side = (int(column), int(cut), bool(is_above))
    is_needed = sizes[column, cut, 1 - is_above] > 1e-9
    return float(gains.max()), (*parent, side) if is_needed else parent
