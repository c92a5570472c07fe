"""Arm means as an `Estimate`, by TMLE or by any of the familiar estimators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, own_arm, sum_blocks
from tmleformula.inference.estimate import Estimate
from tmleformula.sample.cells import cluster_df
from tmleformula.targeting.clever import Weighting
from tmleformula.targeting.estimator import Estimator, Slopes, average
from tmleformula.targeting.extrapolation import residual_sd
from tmleformula.targeting.jackknife import by_tiny_levels, jackknife
from tmleformula.targeting.sandwich import sandwich


def arm_means(
    weighting: Weighting,
    method: Callable[[Weighting], Estimator],
    vcov: str,
    unrepresented: Array | None = None,
) -> Estimate:
    """With the rows that are `unrepresented`, it has the allowance for them."""
    sample, estimator = weighting.sample, method(weighting)
    means = average(estimator)

    def influence(clusters: Array | None) -> Array:
        if vcov == "hc3" and clusters is not None:
            return jackknife(estimator, means, clusters, method)
        return sandwich(estimator, means, vcov)

    whole = by_tiny_levels(influence, sample, vcov) if "treatment" in weighting.fits else influence
    exposure = sample.labels.exposure
    names = [f"{exposure.name}[{level}]" for level in exposure.levels]
    found = Estimate.of(
        names,
        means,
        whole,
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
    predictions = weighting.fits["outcome"].predictions
    no_steps = np.zeros((len(predictions), 0))
    return Estimator(weighting, predictions, lambda _: Slopes(by_outcome=1.0), no_steps)


def aipw(weighting: Weighting) -> Estimator:
    return replace(g_computation(weighting), adds_score=True)


def ipw(weighting: Weighting) -> Estimator:
    """One constant for each arm: the mean of its outcomes under the balancing weights."""
    sample = weighting.sample

    def totals(rows: slice) -> list[Array]:
        weights = weighting.balancing_weights(rows)
        return [weights @ sample.outcome[rows], weights.sum(axis=1)]

    outcomes, weights = sum_blocks(totals, sample.n_rows)
    predictions = np.broadcast_to((outcomes / weights)[:, None], weighting.clever.shape)
    return Estimator(weighting, predictions, lambda _: Slopes(by_step=1.0), np.eye(sample.n_arms))
