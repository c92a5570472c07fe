"""Targets one arm's risk curve. See "Time to an event" in docs/method.md.

With h_k the hazard of interval k, and H_t(k) = S(t) / S(k) the chance of going on from the end of
k through t, the risk by cut t has the score

    R_t = sum over k <= t of  w W_k H_t(k) (event_k - at_risk_k h_k),

and the fluctuation is logit h*_k = logit h_k + sum over the targeted t >= k of epsilon_t H*_t(k).
H* is that of the targeted hazards themselves. It involves only later intervals, so for any
epsilon they follow from one pass backwards in time.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.censoring import WeightedArm, staying_through
from tmleformula.designs.survival.hazards.model import Hazard
from tmleformula.designs.survival.hazards.pooled import HazardModel
from tmleformula.engine.equations import Step, Unknown
from tmleformula.engine.rows import Block, Operand, Rows, carried, carried_back, expit, joined
from tmleformula.errors import EstimationError

_TARGETS = 10  # Besides the horizons, so that the whole curve and its area are doubly robust.
_SOLVED = 1e-7  # What may be left of a score, in its own standard deviations.


@dataclass(frozen=True)
class Curve:
    """One arm's hazards (intervals, rows), and the step that moved them, if any did."""

    weighted: WeightedArm
    hazards: Rows
    steps: tuple[Step, ...] = ()

    def survival(self, is_chosen: Array) -> Iterator[tuple[Array, Array]]:
        """Some rows at a time, and their chances of no event by each cut."""
        for rows in self.weighted.spells.blocks(is_chosen):
            yield rows, staying_through(Block(rows)[self.hazards].value)


def targeted_hazards(log_odds: Operand, steps: Operand) -> Operand:
    """`steps` has each interval's epsilon, which is 0 where it is no target."""
    moves = carried_back(lambda move, own: move * (1 - expit(own + move)), steps, log_odds)
    return expit(joined(log_odds + moves))


def running_scores(
    hazards: Operand, weights: Operand, at_risk: Operand, events: Operand
) -> Operand:
    """Each row's part in R_t, at every cut."""
    residuals = weights * (events - at_risk * hazards)
    return carried(lambda earlier, kept, new: earlier * kept + new, 0.0, 1 - hazards, residuals)


def target_curve(weighted: WeightedArm, model: HazardModel, horizons: Array) -> Curve:
    """Step 3: move the hazards until the scores of all targets are 0. `horizons` are cuts."""
    from scipy.optimize import root

    targets = _choose_targets(np.isfinite(model.intercepts[weighted.arm]), horizons)
    at_targets, log_odds = (
        np.eye(len(weighted.floors))[targets],
        Hazard(model, weighted.arm).log_odds,
    )
    follow_up = (weighted.weights, weighted.at_risk, weighted.events)

    def curve(steps: Array) -> Curve:
        epsilon = Unknown(steps)
        hazards = targeted_hazards(log_odds, at_targets.T @ epsilon.values)
        scores = at_targets @ running_scores(hazards, *follow_up)
        return Curve(weighted, hazards, (Step(epsilon, scores, log_odds, weighted.rows),))

    is_own = weighted.weighting.sample.arm == weighted.arm
    blocks = map(Block, weighted.spells.blocks(is_own))
    fixed = [[block[x].value for x in (log_odds, *follow_up)] for block in blocks]

    if not any(
        (weights * at_risk)[targets[-1:]].any(axis=1).all() for _, weights, at_risk, _ in fixed
    ):
        raise EstimationError(
            "Part of the curve rests on no row that counts in this population, so it has no "
            "standard error."
        )

    def scores(steps: Array) -> Array:
        in_place = at_targets.T @ steps[:, None]
        by_block = (running_scores(targeted_hazards(x, in_place), *rest) for x, *rest in fixed)
        return np.concatenate([own[targets] for own in by_block], axis=1)

    initial = [(expit(x), *rest) for x, *rest in fixed]
    at_start = np.concatenate([running_scores(*own)[targets] for own in initial], axis=1)
    start, sizes = np.zeros(len(targets)), np.linalg.norm(at_start, axis=1)
    if (np.abs(at_start.sum(axis=1)) <= _SOLVED * sizes).all():
        return curve(start)

    @cache
    def sums(*steps: float) -> Array:
        return np.asarray((scores(np.array(steps)) if any(steps) else at_start).sum(axis=1) / sizes)

    # A score's mean slope is minus its covariance with the likelihood's own score.
    unweighted = [running_scores(own, 1.0, *rest)[targets] for own, _, *rest in initial]
    slopes = -at_start @ np.concatenate(unweighted, axis=1).T / sizes[:, None]
    for jacobian in (lambda _: slopes, None):
        found = root(lambda steps: sums(*steps), start, jac=jacobian, tol=1e-10)
        if np.abs(found.fun).max() <= _SOLVED:
            return curve(found.x)
    raise EstimationError(
        "The targeting step did not converge. Some rows have extreme weights or "
        "predictions, as when a covariate tells who had the event."
    )


def residual_sds(curve: Curve, combinations: Array) -> Array:
    """How far a row's own value of each combination of its risks lies from the predicted one."""
    members, total = curve.weighted.weighting.members, np.zeros(len(combinations))
    by_time = combinations[:, ::-1].cumsum(axis=1)[:, ::-1]  # For an event in each interval.
    for rows, survival in curve.survival(members > 0):
        chances = -np.diff(survival, axis=0, prepend=1)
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
