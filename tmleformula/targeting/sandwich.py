"""The influence values of arm means, row by row: "Standard errors" in docs/method.md."""

from __future__ import annotations

import numpy as np

from tmleformula.arrays import Array, map_blocks, sum_blocks
from tmleformula.nuisance.glm import leverage
from tmleformula.targeting.estimator import Estimator, inverse, row_terms

_MAX_LEVERAGE = 0.75  # So that a category with one row cannot divide by zero.
# A row's score moves its own weight, and so seems to cancel part of its own residual. Leaving
# that term in covers too little under fixed effects, and taking all of it out too much.
OWN_TERM_REMOVED = 0.5


def sandwich(estimator: Estimator, means: Array, vcov: str) -> Array:
    """Each row's influence on each arm's mean: (arms, rows)."""
    weighting, sample = estimator.weighting, estimator.weighting.sample
    glms, corrects = [] if vcov == "eif" else estimator.glms, vcov == "hc3"
    influence = np.empty((sample.n_arms, sample.n_rows))
    # A row's score is 0 outside its own arm, so one value holds it, and each of its derivatives.
    scores, scores_by_step = np.empty((2, sample.n_rows))
    scores_by_predictors = [
        np.empty((glm.task.family.width, sample.n_rows))
        if corrects and glm.task.is_inverted
        else None
        for glm in glms
    ]

    def first_pass(rows: slice) -> list[Array]:
        terms = row_terms(estimator, means, glms, rows)
        influence[:, rows] = terms.values[0]
        scores[rows], scores_by_step[rows] = terms.values[1].sum(0), terms.by_step[1].sum(0)
        for kept, by_predictors in zip(scores_by_predictors, terms.by_predictors, strict=True):
            if kept is not None:
                kept[:, rows] = by_predictors[1].sum(axis=0)
        gradients = (g.gradient(rows, t) for g, t in zip(glms, terms.by_predictors, strict=True))
        return [weighting.members[rows].sum(), terms.by_step.sum(axis=2), *gradients]

    size, by_step, *gradients = sum_blocks(first_pass, sample.n_rows)
    multipliers = estimator.multipliers(by_step[None], by_step)[0]
    if vcov == "eif":
        multipliers = np.eye(sample.n_arms)
    directions = [
        glm.solve(plug_in + multipliers @ score)
        for glm, (plug_in, score) in zip(glms, gradients, strict=True)
    ]
    step_shares, power = inverse(estimator.step_information(by_step[1])), leverage_power(estimator)

    def second_pass(rows: slice) -> None:
        arm = sample.arm[rows]
        own_multipliers = multipliers.take(arm, axis=1)
        total, residual_part = influence[:, rows], own_multipliers * scores[rows]
        outcome_leverage = np.zeros(len(arm))
        for glm, direction, by_predictors in zip(
            glms, directions, scores_by_predictors, strict=True
        ):
            residual, hessian = glm.scores(rows)
            through_fit = glm.influence(rows, residual, direction)
            if not glm.task.is_inverted:
                residual_part += through_fit
                outcome_leverage += leverage(hessian, glm.spread(rows)) if corrects else 0
            elif by_predictors is None:
                total += through_fit
            else:
                spread = glm.spread(rows)
                own_term = np.einsum("jn,jkn,kn->n", residual, spread, by_predictors[:, rows])
                through_fit -= OWN_TERM_REMOVED * own_multipliers * own_term
                total += through_fit / one_less(leverage(hessian, spread)) ** power
        if corrects:
            step_leverage = scores_by_step[rows] * step_shares.take(arm)
            residual_part /= (one_less(outcome_leverage) * one_less(step_leverage)) ** power
        influence[:, rows] = (total + residual_part) * (sample.n_rows / size)

    map_blocks(second_pass, sample.n_rows)
    return influence


def leverage_power(estimator: Estimator) -> float:
    """A residual that is fitted and then weighted has two leverages, and each counts by half."""
    is_fitted = any(not (glm.task.is_inverted or glm.is_stand_in) for glm in estimator.glms)
    return 0.5 if is_fitted and (estimator.directions.size or estimator.adds_score) else 1.0


def one_less(leverages: Array) -> Array:
    """1 - leverage, by which "hc3" divides."""
    return np.asarray(1 - np.clip(leverages, 0, _MAX_LEVERAGE))
