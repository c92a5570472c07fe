"""Arm means, by TMLE or by any of the familiar estimators.

Each averages some prediction Q* over the population. An arm has two sums over rows:

    the plug-in term   p = w M (Q* - mean)
    the score          s = w 1{A = arm} h (Y - Q*)
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array, own_arm, sum_blocks
from tmleformula.engine.equations import Average, Step, Unknown, predicted
from tmleformula.engine.estimates import Refits, influence
from tmleformula.engine.rows import Rows, worked_out
from tmleformula.inference.estimate import Estimate
from tmleformula.sample.cells import cluster_df
from tmleformula.targeting.clever import Weighting
from tmleformula.targeting.extrapolation import residual_sd


@dataclass(frozen=True)
class Estimator:
    weighting: Weighting
    formula: Rows  # Of Q*.
    predictions: Array  # Its values: (arms, rows)
    steps: tuple[Step, ...]
    adds_score: bool = False  # Whether the score is added to the plug-in term, as in AIPW.

    @staticmethod
    def of(weighting: Weighting, formula: Rows, *steps: Step) -> Estimator:
        return Estimator(weighting, formula, worked_out(formula, weighting.sample.n_rows), steps)


Method: TypeAlias = Callable[[Weighting], Estimator]


def average(estimator: Estimator) -> Array:
    """Step 4: each arm's mean prediction over the population."""
    weighting = estimator.weighting

    def totals(rows: slice) -> list[Array]:
        members = np.ascontiguousarray(weighting.members[rows])
        total = estimator.predictions[:, rows] @ members
        if estimator.adds_score:
            residuals = weighting.sample.outcome[rows] - estimator.predictions[:, rows]
            total += (weighting.balancing_weights(rows) * residuals).sum(axis=1)
        return [total, members.sum()]

    total, size = sum_blocks(totals, weighting.sample.n_rows)
    return np.asarray(total / size)


def equations(estimator: Estimator, vcov: str) -> Average:
    """Those of the arms' means. Where a step counts as fixed, its score takes its place."""
    weighting, means = estimator.weighting, average(estimator)[:, None]
    is_fixed = any(vcov == "eif" or step.is_held for step in estimator.steps)
    return Average(
        means,
        errors=weighting.formulas.members * (estimator.formula - means),
        sizes=weighting.members,
        correction=weighting.scores(estimator.formula)
        if is_fixed or estimator.adds_score
        else None,
        steps=estimator.steps,
    )


def refits(
    weighting: Weighting, value: Callable[[Weighting], Array], arms: slice = slice(None)
) -> Refits | None:
    """How to do without a cluster that is heavy in these arms, if the propensity is a GLM's."""
    if "treatment" not in weighting.fits or not weighting.fits["treatment"].glms:
        return None
    return Refits(
        lambda: weighting.balancing_weights(slice(None))[arms],
        lambda factors: value(weighting.reweighted(factors)),
    )


def arm_means(
    weighting: Weighting, method: Method, vcov: str, unrepresented: Array | None = None
) -> Estimate:
    """With the rows that are `unrepresented`, it has the allowance for them."""
    sample, estimator = weighting.sample, method(weighting)
    means, exposure = equations(estimator, vcov), sample.labels.exposure
    again = refits(weighting, lambda without: average(method(without)))
    found = Estimate.of(
        [f"{exposure.name}[{level}]" for level in exposure.levels],
        means.value[:, 0],
        influence(
            means, sample, vcov, refits=again, leaves_levels_out="treatment" in weighting.fits
        ),
        sample.units,
        df=cluster_df(sample, vcov),
        evened=(lambda: evened_scores(estimator)) if vcov == "hc3" else None,
        sizes=weighting.overlap.effective_sizes,
    )
    if unrepresented is None:
        return found
    shares = unrepresented @ weighting.members / weighting.members.sum()
    return found.allowing(shares * residual_sd(weighting, estimator.predictions))


def evened_scores(estimator: Estimator) -> Array:
    """Each row's score (arms, rows), with a residual of its own sign and of the typical size."""
    weighting, sample = estimator.weighting, estimator.weighting.sample
    scores = np.empty(estimator.predictions.shape)

    def fill(rows: slice) -> list[Array]:
        residuals = sample.outcome[rows] - own_arm(estimator.predictions[:, rows], sample.arm[rows])
        scores[:, rows] = weighting.balancing_weights(rows) * np.where(residuals < 0, -1, 1)
        return [residuals**2 @ weighting.residual_weights[rows]]

    (squares,) = sum_blocks(fill, sample.n_rows)
    scores *= np.sqrt(squares * sample.n_rows) / weighting.members.sum()
    return scores


def g_computation(weighting: Weighting) -> Estimator:
    """The outcome model's predictions as they are."""
    fit = weighting.fits["outcome"]
    return Estimator(weighting, predicted(fit), fit.predictions, ())


def aipw(weighting: Weighting) -> Estimator:
    return replace(g_computation(weighting), adds_score=True)


def ipw(weighting: Weighting) -> Estimator:
    """One constant for each arm: the mean of its outcomes under the balancing weights."""
    return _shifted(weighting, 0.0, 0.0)


def normalised_aipw(weighting: Weighting) -> Estimator:
    """Q plus its arm's mean residual under the balancing weights (Sant'Anna and Zhao 2020)."""
    fit = weighting.fits["outcome"]
    return _shifted(weighting, predicted(fit), fit.predictions)


def _shifted(weighting: Weighting, initial: Rows | float, values: Array | float) -> Estimator:
    weights = weighting.balancing_weights(slice(None))
    residuals = np.einsum(
        "an,an->a", weights, np.broadcast_to(weighting.sample.outcome - values, weights.shape)
    )
    shift = Unknown(residuals / weights.sum(axis=1))
    shifted = shift.values + initial
    return Estimator.of(weighting, shifted, Step(shift, weighting.scores(shifted), refines=initial))
