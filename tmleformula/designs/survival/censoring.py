"""The weights that undo confounding, censoring and late entry: W = m / (g G), step by step.

G is the chance of being followed as an interval starts, were there no events.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tmleformula.arrays import Array, Selection
from tmleformula.designs.survival.hazards.model import log_odds
from tmleformula.designs.survival.hazards.tasks import models_in
from tmleformula.designs.survival.spells import Spells
from tmleformula.designs.survival.timeline import Timeline
from tmleformula.engine.rows import Operand, Rows, at_least, carried, estimated, expit
from tmleformula.targeting.clever import Weighting

_SHARE_OF_MEAN = 1 / 5  # As for a propensity, no floor is above this share of the mean of g G.


@dataclass(frozen=True)
class WeightedArm:
    """One arm's follow-up, weighted to resemble the population had all been followed throughout.

    The formulas are (steps, rows). The last three hold for the arm's own rows.
    """

    weighting: Weighting
    arm: int
    timeline: Timeline
    rows: Array
    floors: Array  # Of g G, in each step.
    followed: Operand  # G
    weights: Operand  # w W
    at_risk: Rows
    events: Rows


def weigh_arm(weighting: Weighting, arm: int, timeline: Timeline) -> WeightedArm:
    """G is 1 but for those of the weighting's fits that there are."""
    sample, turns = weighting.sample, len(timeline.causes)
    own = sample.weights * (sample.arm == arm)

    def staying(name: str, spells: Spells | None, turns: int) -> tuple[Operand, Array | float]:
        """One less a hazard, for each row and for the arm as a whole."""
        if spells is None or not (models := models_in(weighting.fits, name, arm)):
            return 1.0, 1.0
        at_risk, leaving = spells.totals(own)
        hazards = expit(log_odds([models, *[()] * (turns - 1)], arm, spells.n_intervals))
        return 1 - hazards, 1 - leaving / np.where(leaving > 0, at_risk, 1)

    uncensored, mean_uncensored = staying("censoring", timeline.censoring, turns)
    earlier, mean_earlier = staying("entry", timeline.entry, turns)
    present, mean_present = staying("absence", timeline.absence, 1)
    kept = uncensored / earlier if isinstance(earlier, Rows) else uncensored
    followed = (staying_through(kept) if isinstance(kept, Rows) else 1.0) * present
    floors = np.full(timeline.n_steps, weighting.overlap.floors[arm])
    if isinstance(followed, Rows) and weighting.bound is None:
        means = np.broadcast_to(mean_uncensored / mean_earlier, len(floors) // turns).cumprod()
        share = own.mean() if weighting.population.divides(sample.n_arms)[arm] else 1
        floors = np.minimum(floors, _SHARE_OF_MEAN * share * mean_present * means.repeat(turns))
    above, below = (
        _in_arm(x, arm, sample.n_arms) for x in (weighting.formulas.above, weighting.formulas.below)
    )
    weights = estimated(lambda rows: sample.weights[rows], 1) * above
    weights = weights / at_least(below * followed, floors[:, None])

    def by_step(part: Callable[[Spells, Selection], Array], rows: Selection) -> Array:
        by_turn = [part(spells, rows) for spells in timeline.events]
        return np.stack(by_turn, axis=1).reshape(len(floors), -1) if turns > 1 else by_turn[0]

    at_risk, events = (
        estimated(partial(by_step, part), len(floors))
        for part in (Spells.at_risk_in, Spells.leaving_in)
    )
    rows = np.flatnonzero(sample.arm == arm)
    return WeightedArm(weighting, arm, timeline, rows, floors, followed, weights, at_risk, events)


def staying_through(kept: Operand) -> Operand:
    """The chance of staying through each step, from that of staying in each."""
    return carried(kept, start=1.0)


def _in_arm(by_arm: Operand, arm: int, n_arms: int) -> Operand:
    return by_arm if isinstance(by_arm, float) else np.eye(n_arms)[[arm]] @ by_arm
