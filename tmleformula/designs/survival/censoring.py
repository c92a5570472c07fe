"""The weights that undo both confounding and censoring: W = m / (g G), interval by interval.

G is the chance of being still uncensored as an interval starts.
"""

from __future__ import annotations

from dataclasses import dataclass
from operator import mul

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.hazards.model import Hazard
from tmleformula.designs.survival.hazards.pooled import HazardFit, HazardModel
from tmleformula.designs.survival.reading.intervals import Spells
from tmleformula.engine.rows import Operand, Rows, at_least, carried, estimated, expit
from tmleformula.targeting.clever import Weighting

_SHARE_OF_MEAN = 1 / 5  # As for a propensity, no floor is above this share of the mean of g G.


@dataclass(frozen=True)
class WeightedArm:
    """One arm's follow-up, weighted to resemble the population had nobody been censored.

    The formulas are (intervals, rows), and hold for the arm's own rows.
    """

    weighting: Weighting
    arm: int
    spells: Spells
    censoring: HazardModel | None
    floors: Array  # Of g G, in each interval.
    rows: Array
    weights: Operand  # w W
    at_risk: Rows
    events: Rows


def weigh_arm(
    weighting: Weighting, arm: int, spells: Spells, censoring: HazardFit | None
) -> WeightedArm:
    """Without a fit for censoring, G is 1."""
    sample, model = weighting.sample, None if censoring is None else censoring.models[arm]
    floors, is_own = np.full(spells.n_intervals, weighting.overlap.floors[arm]), sample.arm == arm
    if censoring is not None and weighting.bound is None:
        own = sample.weights * is_own
        at_risk, leaving = censoring.spells.totals(own)
        divides = weighting.population.divides(sample.n_arms)[arm]
        means = np.cumprod(1 - leaving / at_risk) * (own.mean() if divides else 1)
        floors = np.minimum(floors, _SHARE_OF_MEAN * means)
    above, below = (
        _in_arm(x, arm, sample.n_arms) for x in (weighting.formulas.above, weighting.formulas.below)
    )
    if model is not None:
        below = below * staying_through(expit(Hazard(model, arm).log_odds))
    weights = (
        estimated(lambda rows: sample.weights[rows], 1) * above / at_least(below, floors[:, None])
    )
    follow_up = (estimated(own, len(floors)) for own in (spells.at_risk_in, spells.leaving_in))
    return WeightedArm(
        weighting, arm, spells, model, floors, np.flatnonzero(is_own), weights, *follow_up
    )


def staying_through(hazards: Operand) -> Operand:
    """The chance of not leaving by the end of each interval."""
    return carried(mul, 1.0, 1 - hazards)


def _in_arm(by_arm: Operand, arm: int, n_arms: int) -> Operand:
    return by_arm if isinstance(by_arm, float) else np.eye(n_arms)[[arm]] @ by_arm
