"""The leave-one-cluster-out jackknife of arm means, without a refit for each cluster.

Write p_c and s_c for cluster c's parts in the two sums, including what its absence does to the
other clusters' parts through the GLMs. Without c a mean falls by

    (p_c + lambda_c s_c) / (the population's weight outside c),

where lambda_c is that of the other clusters. See "Clusters" in docs/method.md.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array, map_blocks, sum_blocks, sum_by
from tmleformula.errors import EstimationError
from tmleformula.nuisance.leave_out import leave_clusters_out
from tmleformula.sample.record import Sample
from tmleformula.targeting.clever import Weighting
from tmleformula.targeting.estimator import Estimator, average, row_terms

# One Newton step is linear in the propensity, and fails for a cluster with more than this share
# of an arm's balancing weight. The heaviest few are really left out.
_HEAVY_SHARE = 0.125
_MAX_REFITS = 5

# From each row's cluster, or None, to influence values.
ByClusters: TypeAlias = Callable[[Array | None], Array]


def jackknife(
    estimator: Estimator, means: Array, clusters: Array, refit: Callable[[Weighting], Estimator]
) -> Array:
    """Influence values (arms, rows) whose sums over clusters give the jackknife variance."""
    changes = _one_step(estimator, means, clusters)
    refit_heavy(estimator, clusters, changes, lambda without: means - average(refit(without)))
    return jackknife_influence(changes, clusters)


def refit_heavy(
    estimator: Estimator,
    clusters: Array,
    changes: Array,
    change_without: Callable[[Weighting], Array],
) -> None:
    """Mend `changes` (estimates, rows) in place, for the clusters too heavy for one step."""
    if not any(glm.task.name == "treatment" and not glm.is_stand_in for glm in estimator.glms):
        return
    totals = sum_by(estimator.weighting.balancing_weights(slice(None)), clusters)
    shares = (totals / totals.sum(axis=1, keepdims=True)).max(axis=0)
    heaviest = np.argsort(-shares)[:_MAX_REFITS]
    for cluster in heaviest[shares[heaviest] > _HEAVY_SHARE]:
        inside = clusters == cluster
        with suppress(EstimationError):  # Without a fit, the one step is all there is.
            change = change_without(estimator.weighting.reweighted(~inside))
            changes[:, inside] += (change - changes[:, inside].sum(1))[:, None] / inside.sum()


def jackknife_influence(changes: Array, clusters: Array) -> Array:
    """From each row's part in how far an estimate falls without its cluster, influence values."""
    sizes = np.bincount(clusters)
    # The jackknife is centred on the mean cluster, not on the mean row.
    centred = changes - changes.sum(axis=1, keepdims=True) / (len(sizes) * sizes[clusters])
    return np.asarray(centred * (len(clusters) * (1 - 1 / len(sizes))))


def by_tiny_levels(influence: ByClusters, sample: Sample, vcov: str) -> ByClusters:
    """Without clusters, "hc3" leaves out any tiny levels whole.

    A level's total is shared out so that its rows' squares add up to its own.
    """
    if vcov != "hc3" or sample.tiny_levels is None or sample.units.is_clustered:
        return influence
    levels = np.unique(sample.tiny_levels, return_inverse=True)[1]
    return lambda _: (sum_by(influence(levels), levels) / np.sqrt(np.bincount(levels)))[:, levels]


def _one_step(estimator: Estimator, means: Array, clusters: Array) -> Array:
    """Each row's part in how far the means fall without its cluster: (arms, rows)."""
    weighting, glms = estimator.weighting, estimator.glms
    n_arms, n_rows = estimator.predictions.shape
    left_out = [leave_clusters_out(glm, clusters) for glm in glms]
    parts, by_step = np.empty((2, 2, n_arms, n_rows))

    def first_pass(rows: slice) -> list[Array]:
        terms = row_terms(estimator, means, glms, rows)
        parts[..., rows], by_step[..., rows] = terms.values, terms.by_step
        for glm, left, by_predictors in zip(glms, left_out, terms.by_predictors, strict=True):
            # A cluster's rows leave the outcome model's gradient with it. In a propensity that
            # term cancels against the product of the two models' changes, which one step lacks.
            # Lightly penalised levels are the exception: all of theirs is the cluster's own.
            if not glm.task.is_inverted or glm.task.unshrunk:
                parts[..., rows] += (by_predictors * left.shift[..., rows]).sum(axis=2)
        return [glm.gradient(rows, t) for glm, t in zip(glms, terms.by_predictors, strict=True)]

    gradients = sum_blocks(first_pass, n_rows)
    directions = [glm.solve(gradient) for glm, gradient in zip(glms, gradients, strict=True)]

    def second_pass(rows: slice) -> None:
        for glm, left, direction in zip(glms, left_out, directions, strict=True):
            parts[..., rows] += glm.influence(rows, left.residual[:, rows], direction)

    map_blocks(second_pass, n_rows)
    whole = by_step.sum(axis=2)
    others = whole - sum_by(by_step, clusters).transpose(2, 0, 1)
    multipliers = np.ascontiguousarray(estimator.multipliers(others, whole).transpose(1, 2, 0))
    members = np.bincount(clusters, weighting.members)
    outside = members.sum() - members

    def changes(rows: slice) -> Array:
        own = clusters[rows]
        scores = (multipliers.take(own, axis=2) * parts[1, :, rows]).sum(axis=1)
        return np.asarray((parts[0, :, rows] + scores) / outside[own])

    return np.concatenate(map_blocks(changes, n_rows), axis=1)
