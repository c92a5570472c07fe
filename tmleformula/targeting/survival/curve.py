"""Targets one arm's risk curve. See "Time to an event" in docs/method.md.

With h_k the hazard of interval k, and H_t(k) = S(t) / S(k) the chance of going on from the end of
k through t, the risk by cut t has the score

    R_t = sum over k <= t of  w W_k H_t(k) (event_k - at_risk_k h_k),

and the fluctuation is logit h*_k = logit h_k + sum over the targeted t >= k of epsilon_t H*_t(k).
H* is that of the targeted hazards themselves. It involves only later intervals, so for any
epsilon they follow from one pass backwards in time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tmleformula.arrays import Array, expit
from tmleformula.errors import EstimationError
from tmleformula.nuisance.hazard.pooled import HazardModel
from tmleformula.targeting.survival.censoring import Block, WeightedArm, running_product

_TARGETS = 10  # Besides the horizons, so that the whole curve and its area are doubly robust.
_SOLVED = 1e-7  # What may be left of a score, in its own standard deviations.


@dataclass(frozen=True)
class Hazards:
    """Some rows' targeted hazards, and how far their log odds were moved: (intervals, rows)."""

    values: Array
    moves: Array

    def to_initial(self, by_log_odds: Array) -> tuple[Array, Array]:
        """Carry derivatives in the targeted log odds (intervals, sums, rows) back, in place.

        Gives those in each interval's epsilon (intervals, sums), and in the initial log odds.
        A hazard is a factor of H*, and so it also moves every earlier interval.
        """
        staying = 1 - self.values
        feedback = self.values * staying * self.moves
        carried, by_step = by_log_odds[0].copy(), np.empty(by_log_odds.shape[:2])
        by_step[0] = carried.sum(axis=1)
        for k in range(1, len(staying)):
            by_log_odds[k] -= feedback[k] * carried
            carried *= staying[k]
            carried += by_log_odds[k]
            by_step[k] = carried.sum(axis=1)
        return by_step, by_log_odds


@dataclass(frozen=True)
class Curve:
    """One arm's hazards. Without targets they are the model's own, as in G-computation."""

    weighted: WeightedArm
    model: HazardModel
    targets: Array  # The cuts whose scores are 0.
    steps: Array  # Each target's epsilon.

    def hazards(self, rows: Array) -> Hazards:
        values = self.model.log_odds(self.weighted.arm, rows)
        moves, move = np.zeros(values.shape), np.zeros(len(rows))
        if not self.steps.any():
            return Hazards(expit(values), moves)
        steps = dict(zip(self.targets.tolist(), self.steps, strict=True))
        for k in reversed(range(len(values))):
            if k in steps:
                move += steps[k]
            moves[k], values[k] = move, expit(values[k] + move)
            move *= 1 - values[k]
        return Hazards(values, moves)


def target_curve(weighted: WeightedArm, model: HazardModel, horizons: Array) -> Curve:
    """Step 3: move the hazards until the scores of all targets are 0. `horizons` are cuts."""
    from scipy.optimize import root

    targets = _choose_targets(np.isfinite(model.intercepts[weighted.arm]), horizons)
    curve = Curve(weighted, model, targets, np.zeros(len(targets)))
    own_blocks = list(weighted.blocks())

    def scores(steps: Array) -> Array:
        moved = replace(curve, steps=steps)
        by_block = [running_scores(b, moved.hazards(b.rows).values)[targets] for b in own_blocks]
        return np.concatenate(by_block, axis=1)

    at_start = scores(curve.steps)
    sizes = np.linalg.norm(at_start, axis=1)
    if (np.abs(at_start.sum(axis=1)) <= _SOLVED * sizes).all():
        return curve

    @cache
    def jacobian(*steps: float) -> Array:
        moved, total = replace(curve, steps=np.array(steps)), np.zeros((len(targets),) * 2)
        for block in own_blocks:
            hazards = moved.hazards(block.rows)
            by_log_odds = score_slopes(block, hazards.values, going_on(hazards.values, targets))
            total += hazards.to_initial(by_log_odds)[0][targets].T
        return np.asarray(total / sizes[:, None])

    found = root(
        lambda steps: scores(steps).sum(axis=1) / sizes,
        curve.steps,
        jac=lambda steps: jacobian(*steps),
        tol=1e-10,
    )
    if not np.abs(found.fun).max() <= _SOLVED:
        raise EstimationError(
            "The targeting step did not converge. Some rows have extreme weights or "
            "predictions, as when a covariate tells who had the event."
        )
    return replace(curve, steps=found.x)


def residual_sds(curve: Curve, combinations: Array) -> Array:
    """How far a row's own value of each combination of its risks lies from the predicted one."""
    weighted, total = curve.weighted, np.zeros(len(combinations))
    members = weighted.weighting.members
    by_time = combinations[:, ::-1].cumsum(axis=1)[:, ::-1]  # For an event in each interval.
    for rows in weighted.spells.blocks(members > 0):
        chances = -np.diff(running_product(1 - curve.hazards(rows).values), axis=0, prepend=1)
        total += (by_time**2 @ chances - (by_time @ chances) ** 2) @ members[rows]
    return np.asarray(np.sqrt(np.maximum(total, 0) / members.sum()))


def _choose_targets(has_events: Array, horizons: Array) -> Array:
    """The horizons and evenly spaced cuts, each moved back to the arm's last cut with an event.

    The curve is flat from there, so the two have one score.
    """
    stride = max(round(len(has_events) / _TARGETS), 1)
    wanted = np.union1d(np.arange(stride - 1, len(has_events), stride), horizons)
    latest = np.maximum.accumulate(np.where(has_events, np.arange(len(has_events)), -1))[wanted]
    return np.unique(latest[latest >= 0])


def running_scores(block: Block, hazards: Array) -> Array:
    """Each row's part in R_t, at every cut: (intervals, rows)."""
    scores, staying = block.weights * (block.events - block.at_risk * hazards), 1 - hazards
    for k in range(1, len(scores)):
        scores[k] += staying[k] * scores[k - 1]
    return np.asarray(scores)


def going_on(hazards: Array, targets: Array) -> Array:
    """H_t(k), which is 0 for k past t: (intervals, targets, rows)."""
    chances, staying = np.zeros((len(hazards), len(targets), hazards.shape[1])), 1 - hazards
    chances[targets, np.arange(len(targets))] = 1
    for k, first in reversed(list(enumerate(targets.searchsorted(np.arange(1, len(hazards)))))):
        np.multiply(chances[k + 1, first:], staying[k + 1], out=chances[k, first:])
    return chances


def score_slopes(block: Block, hazards: Array, going: Array) -> Array:
    """The derivative of R_t in each log odds: -H_t(k) h_k (1 - h_k) (w W_k at_risk_k + R_k-1)."""
    slopes = block.weights * block.at_risk
    slopes[1:] += running_scores(block, hazards)[:-1]
    return np.asarray(going * (slopes * hazards * (hazards - 1))[:, None])
