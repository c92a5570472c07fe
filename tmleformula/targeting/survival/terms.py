"""The estimating equations of one arm's risks, and their derivatives.

An estimate is a weighted sum of the curve's values, such as one risk or an area: a row of
`combinations` (estimates, cuts). As for an arm's mean, its error is the sum over rows of a plug-in
term p = w M (the row's prediction - the estimate), and of lambda times the scores s, over sum(w M).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import EstimationError
from tmleformula.nuisance.hazard.pooled import Gradient, HazardModel
from tmleformula.targeting.survival.censoring import Block, WeightedArm, running_product
from tmleformula.targeting.survival.curve import Curve, going_on, running_scores, score_slopes


@dataclass(frozen=True)
class Sums:
    """Some sums over rows, and their derivatives in the three models' log odds."""

    values: Array  # (sums, rows)
    by_event: Gradient
    by_censoring: Gradient
    by_treatment: Array  # (sums, predictors, rows)

    @staticmethod
    def zeros(count: int, weighted: WeightedArm) -> Sums:
        sample, size = weighted.weighting.sample, weighted.spells.n_intervals
        shape = (count, sample.n_rows)
        by_event, by_censoring = (
            Gradient(np.zeros(shape), np.zeros((count, size))) for _ in range(2)
        )
        by_treatment = np.zeros((count, sample.n_arms - 1, sample.n_rows))
        return Sums(np.zeros(shape), by_event, by_censoring, by_treatment)

    def combined(self, matrix: Array) -> Sums:
        by_event, by_censoring = (
            Gradient(matrix @ gradient.by_row, matrix @ gradient.by_interval)
            for gradient in (self.by_event, self.by_censoring)
        )
        by_treatment = np.tensordot(matrix, self.by_treatment, 1)
        return Sums(matrix @ self.values, by_event, by_censoring, by_treatment)


@dataclass(frozen=True)
class CurveTerms:
    weighted: WeightedArm
    model: HazardModel | None  # Of the event. IPW has none.
    estimates: Array
    plug_in: Sums
    score: Sums  # Times lambda.


def efficient_terms(curve: Curve, combinations: Array) -> CurveTerms:
    """The efficient influence function, in which lambda is 1 and no model has a derivative."""
    weighted = curve.weighted
    plug_in, score = (Sums.zeros(len(combinations), weighted) for _ in range(2))
    for rows in weighted.spells.blocks(weighted.weighting.members > 0):
        plug_in.values[:, rows] = combinations @ (
            1 - running_product(1 - curve.hazards(rows).values)
        )
    for block in weighted.blocks():
        scores = running_scores(block, curve.hazards(block.rows).values)
        score.values[:, block.rows] = combinations @ scores
    return CurveTerms(weighted, None, _average(plug_in, weighted), plug_in, score)


def sandwich_terms(
    curve: Curve, combinations: Array, targeted: tuple[Sums, Array] | None
) -> CurveTerms:
    """`targeted` is the curve's `targeted_scores`, or None if it has no targets."""
    weighted, members = curve.weighted, curve.weighted.weighting.members
    plug_in, by_step = Sums.zeros(len(combinations), weighted), np.zeros(combinations.T.shape)
    for rows in weighted.spells.blocks(members > 0, len(combinations)):
        hazards = curve.hazards(rows)
        survival = running_product(1 - hazards.values)
        plug_in.values[:, rows] = combinations @ (1 - survival)
        # The derivative of the risk by t in the log odds of k <= t is S(t) h_k.
        by_log_odds = combinations.T[:, :, None] * survival[:, None]
        _sum_from_the_end(by_log_odds)
        by_log_odds *= (hazards.values * members[rows])[:, None]
        own_by_step, by_initial = hazards.to_initial(by_log_odds)
        by_step += own_by_step
        _add(plug_in.by_event, rows, by_initial)
    estimates, score = _average(plug_in, weighted), Sums.zeros(len(combinations), weighted)
    if targeted is not None:
        scores, scores_by_step = targeted
        try:
            score = scores.combined(-np.linalg.solve(scores_by_step, by_step[curve.targets]).T)
        except np.linalg.LinAlgError:
            raise EstimationError(
                "Part of the curve rests on no row that counts in this population, so it has no "
                "standard error."
            ) from None
    return CurveTerms(weighted, curve.model, estimates, plug_in, score)


def weighted_kaplan_meier(weighted: WeightedArm, combinations: Array) -> CurveTerms:
    """IPW: each interval's hazard is its weighted events over its weighted rows at risk."""
    at_risk, events = np.zeros((2, weighted.spells.n_intervals))
    for block in weighted.blocks():
        at_risk += (block.weights * block.at_risk).sum(axis=1)
        events += (block.weights * block.events).sum(axis=1)
    hazards = events / at_risk
    survival = np.cumprod(1 - hazards)
    # The derivative of the risk by t in h_k is S(t) / (1 - h_k), for k <= t.
    factors = _sum_from_the_end(combinations.T * survival[:, None])
    factors *= (weighted.weighting.members.sum() / (at_risk - events))[:, None]
    plug_in, score = (Sums.zeros(len(combinations), weighted) for _ in range(2))
    slopes = [weighted.log_weight_slopes(is_free=is_free) for is_free in (False, True)]
    for block in weighted.blocks(len(combinations)):
        _add_scores(score, block, hazards[:, None], factors[:, :, None], slopes)
        information = block.weights * block.at_risk * (hazards * (1 - hazards))[:, None]
        score.by_event.by_row[:, block.rows] = -factors.T @ information
    return CurveTerms(weighted, None, combinations @ (1 - survival), plug_in, score)


def _average(plug_in: Sums, weighted: WeightedArm) -> Array:
    """Step 4: the mean of the predictions in `plug_in`, which become the terms p."""
    weighting = weighted.weighting
    estimates = plug_in.values @ weighting.members / weighting.members.sum()
    plug_in.values[:] -= estimates[:, None]
    if weighting.population.is_overlap:
        plug_in.by_treatment[:, 0] = plug_in.values * weighting.member_slopes(slice(None))
    plug_in.values[:] *= weighting.members
    return np.asarray(estimates)


def targeted_scores(curve: Curve) -> tuple[Sums, Array]:
    """Each target's score, and their derivatives in the steps: (steps, scores)."""
    weighted, targets = curve.weighted, curve.targets
    scores, by_step = Sums.zeros(len(targets), weighted), np.zeros((len(targets),) * 2)
    slopes = [weighted.log_weight_slopes(is_free=is_free) for is_free in (False, True)]
    for block in weighted.blocks(len(targets)):
        hazards = curve.hazards(block.rows)
        going = going_on(hazards.values, targets)
        _add_scores(scores, block, hazards.values, going, slopes)
        own_by_step, by_initial = hazards.to_initial(score_slopes(block, hazards.values, going))
        by_step += own_by_step[targets]
        _add(scores.by_event, block.rows, by_initial)
    return scores, by_step


def _add_scores(
    scores: Sums, block: Block, hazards: Array, factors: Array, slopes: list[Array]
) -> None:
    """Enter the sums over intervals of factors * w W * residual, and their derivatives through W.

    `slopes` are those of log W in the treatment's log odds, where it is floored and where free.
    """
    rows, residuals = block.rows, block.weights * (block.events - block.at_risk * hazards)
    whole = np.einsum("ksn,kn->sn", factors, residuals)
    from_each_on = _sum_from_the_end(factors * (residuals * block.is_free)[:, None])
    free = from_each_on[0]
    scores.values[:, rows] = whole
    scores.by_treatment[:, :, rows] = (whole - free)[:, None] * slopes[0][:, rows]
    scores.by_treatment[:, :, rows] += free[:, None] * slopes[1][:, rows]
    # The log odds of censoring before interval k raise log W, from k on, by that hazard.
    from_each_on *= block.censoring[:, None]
    _add(scores.by_censoring, rows, from_each_on)


def _add(gradient: Gradient, rows: Array, by_log_odds: Array) -> None:
    """Enter some rows' derivatives (intervals, sums, rows)."""
    gradient.by_row[:, rows] = by_log_odds.sum(axis=0)
    gradient.by_interval[:] += by_log_odds.sum(axis=2).T


def _sum_from_the_end(values: Array) -> Array:
    """Replace each interval's values by their sum over it and all later ones."""
    for k in reversed(range(len(values) - 1)):
        values[k] += values[k + 1]
    return values
