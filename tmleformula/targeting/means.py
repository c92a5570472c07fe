"""Arm means as an `Estimate`, by TMLE or by any of the familiar estimators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, sum_blocks
from tmleformula.inference.estimate import Estimate
from tmleformula.sample.cells import cluster_df
from tmleformula.targeting.clever import Weighting
from tmleformula.targeting.estimator import Estimator, Slopes, average
from tmleformula.targeting.jackknife import by_tiny_levels, jackknife
from tmleformula.targeting.sandwich import sandwich


def arm_means(
    weighting: Weighting, method: Callable[[Weighting], Estimator], vcov: str
) -> Estimate:
    sample, estimator = weighting.sample, method(weighting)
    means = average(estimator)

    def influence(clusters: Array | None) -> Array:
        if vcov == "hc3" and clusters is not None:
            return jackknife(estimator, means, clusters, method)
        return sandwich(estimator, means, vcov)

    whole = by_tiny_levels(influence, sample, vcov) if "treatment" in weighting.fits else influence
    exposure = sample.labels.exposure
    names = [f"{exposure.name}[{level}]" for level in exposure.levels]
    df = cluster_df(sample)
    return Estimate.of(names, means, whole, sample.units, df=df, satterthwaite=vcov == "hc3")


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
