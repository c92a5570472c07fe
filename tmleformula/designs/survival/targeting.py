"""Targets one arm's hazards. See docs/method/survival.md.

With h_k the hazard of step k, the risk of any event by step t has the score

    R_t = R_(t-1) (1 - h_t) + w W_t (event_t - at_risk_t h_t).

The fluctuation is logit h*_t = logit h_t + epsilon_t. Going forwards in time, each epsilon sets
one R_t to 0, and so no risk depends on a later step's.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmleformula.arrays import Array, map_in_threads
from tmleformula.designs.survival.censoring import WeightedArm, staying_through
from tmleformula.designs.survival.spells import each_block, row_blocks
from tmleformula.engine.equations import Step, Unknown
from tmleformula.engine.rows import Block, Operand, carried, expit, joined

_MOST_LOG_ODDS = 64.0  # That a step may add or take away.


@dataclass(frozen=True)
class Curve:
    """One arm's hazards (steps, rows), and the targeting that moved them, if any did."""

    weighted: WeightedArm
    hazards: Operand
    steps: tuple[Step, ...] = ()

    @cached_property
    def survival(self) -> Operand:
        """Each row's chance of no event by each step."""
        return staying_through(1 - self.hazards)

    def each_rises(self, is_chosen: Array) -> Iterator[tuple[Array, Array]]:
        """Some rows at a time, and their chances of an event in each step."""
        for rows in each_block(is_chosen, len(self.weighted.floors)):
            rises = -np.diff(Block(rows)[self.survival].value, axis=0, prepend=1)
            yield rows, np.broadcast_to(rises, (len(rises), len(rows)))

    @cached_property
    def rises(self) -> Array:
        """Step 4: the population's mean of those."""
        members = self.weighted.weighting.members

        def total(rows: Array) -> Array:
            return np.asarray((Block(rows)[self.survival].value * members[rows]).sum(axis=1))

        blocks = row_blocks(np.flatnonzero(members), len(self.weighted.floors))
        survival = np.sum([*map_in_threads(total, blocks)], axis=0) / members.sum()
        return np.asarray(np.maximum(-np.diff(survival, prepend=1), 0))


def target_curve(weighted: WeightedArm, log_odds: Operand) -> Curve:
    """Step 3: move the hazards until every step's score sums to 0."""
    size, blocks = (
        len(weighted.floors),
        row_blocks(np.arange(len(weighted.rows)), len(weighted.floors)),
    )
    odds, at_risk, events = np.empty((3, size, len(weighted.rows)))

    def fill(places: Array) -> None:
        block, own = Block(weighted.rows[places]), slice(places[0], places[-1] + 1)
        odds[:, own], weights = np.exp(block[log_odds].value), block[weighted.weights].value
        at_risk[:, own] = weights * block[weighted.at_risk].value
        events[:, own] = weights * block[weighted.events].value

    list(map_in_threads(fill, blocks))
    moves, scores = np.zeros(size), np.zeros(len(weighted.rows))
    for step in range(size):
        # R_t is R_(t-1) + events - h_t (at risk + R_(t-1)), and R_(t-1) sums to 0 already.
        exposed = at_risk[step] + scores
        moves[step] = _solved(odds[step], exposed, events[step].sum())
        scores += events[step] - exposed * _hazards(odds[step], moves[step])

    epsilon = Unknown(moves)
    hazards = expit(joined(log_odds + epsilon.values))
    residuals = weighted.weights * (weighted.events - weighted.at_risk * hazards)
    targeting = Step(epsilon, carried(1 - hazards, residuals), log_odds, weighted.rows)
    return Curve(weighted, hazards, (targeting,))


def _hazards(odds: Array, move: float) -> Array:
    return np.asarray(odds / (odds + np.exp(-move)))


def _solved(odds: Array, exposed: Array, events: float) -> float:
    """The move at which as many events are expected as came.

    There is one, since hazards of 0 expect too few, and hazards of 1 too many.
    """
    from scipy.optimize import brentq

    def excess(move: float) -> float:
        return float(exposed @ _hazards(odds, move) - events)

    if events == 0:
        return -np.inf
    near, far = 0.0, 0.25 if (at_start := excess(0.0)) < 0 else -0.25
    while abs(far) < _MOST_LOG_ODDS:
        if excess(far) * at_start <= 0:
            return float(brentq(excess, near, far, xtol=1e-13))
        near, far = far, 2 * far
    return far
