"""From an `Average` to influence values, under any `vcov` and any sampling design."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.engine.equations import Average, Step
from tmleformula.engine.influence import jackknife, models_of, sandwich
from tmleformula.engine.rows import Operand, worked_out
from tmleformula.errors import EstimationError
from tmleformula.inference.units import Units
from tmleformula.sample.record import Sample
from tmleformula.sample.trial import jackknife_factors

# One Newton step is linear in the propensity, and fails for a cluster with more than this share
# of an arm's balancing weight. The heaviest few are really left out.
_HEAVY_SHARE = 0.125
_MAX_REFITS = 5

# From each row's cluster, or None, to influence values. `Estimate.of` takes one.
ByClusters: TypeAlias = Callable[[Array | None], Array]


class Drawn(Protocol):
    """How an estimator's rows were drawn, as a `Sample` says."""

    @property
    def units(self) -> Units: ...

    @property
    def tiny_levels(self) -> Array | None: ...


@dataclass(frozen=True)
class Refits:
    """For an estimator with weights, how to tell a heavy cluster and to do without it."""

    weights: Callable[[], Array]  # (arms, rows)
    value: Callable[[Array], Array]  # From a factor for each row's weight.


def mean(values: Operand, weights: Operand, n_rows: int, steps: Sequence[Step] = ()) -> Average:
    """Each line's weighted mean."""
    sizes = worked_out(weights, n_rows)
    value = (sizes * worked_out(values, n_rows)).sum(axis=1, keepdims=True) / sizes.sum()
    return Average(value, weights * (values - value), weights, steps=steps)


def influence(
    average: Average,
    sample: Drawn,
    vcov: str,
    *,
    refits: Refits | None = None,
    leaves_rows_out: bool = False,
    leaves_levels_out: bool = True,
    is_part: bool = False,
) -> ByClusters:
    """Under "hc3" clusters are left out, and else any tiny levels. Rows get their leverages.

    `leaves_rows_out` is for an estimator that is near enough least squares to do that instead.
    `is_part` says that it is part of an average over other units too, which will be centred.
    """
    n_rows = sample.units.n_rows

    def by_clusters(clusters: Array | None) -> Array:
        if vcov != "hc3" or (clusters is None and not leaves_rows_out):
            parts = sandwich(average, n_rows, vcov)
            return np.multiply(parts, n_rows, out=parts)
        changes = jackknife(average, n_rows, clusters)
        if refits is not None:
            _refit_heavy(changes, average.value.ravel(), refits, clusters)
        found = jackknife_influence(changes, clusters, is_centred=not is_part)
        if isinstance(sample, Sample) and sample.trial and sample.trial.is_by_cluster:
            fitted = (m for m in models_of(average) if not (m.is_weight or m.is_stand_in))
            has_blocks = any(model.has_term(sample.trial.term) for model in fitted)
            if clusters is sample.units.clusters[0]:
                found *= jackknife_factors(sample, has_blocks=has_blocks)
        return found

    has_levels = leaves_levels_out and sample.tiny_levels is not None
    if vcov != "hc3" or not has_levels or sample.units.is_clustered:
        return by_clusters
    # A level's total is shared out so that its rows' squares add up to its own.
    levels = np.unique(np.asarray(sample.tiny_levels), return_inverse=True)[1]
    return lambda _: (sum_by(by_clusters(levels), levels) / np.sqrt(np.bincount(levels)))[:, levels]


def jackknife_influence(
    changes: Array, clusters: Array | None, *, is_centred: bool = True
) -> Array:
    """From each row's part in how far an estimate falls without its cluster, influence values."""
    if clusters is None:
        return np.asarray(changes * (changes.shape[1] - 1))
    sizes = np.bincount(clusters)
    if is_centred:  # On the mean cluster, and not on the mean row.
        changes = changes - changes.sum(axis=1, keepdims=True) / (len(sizes) * sizes[clusters])
    return np.asarray(changes * (len(clusters) * (1 - 1 / len(sizes))))


def _refit_heavy(changes: Array, value: Array, refits: Refits, clusters: Array | None) -> None:
    totals = refits.weights() if clusters is None else sum_by(refits.weights(), clusters)
    shares = (totals / totals.sum(axis=1, keepdims=True)).max(axis=0)
    heavy = np.flatnonzero(shares > _HEAVY_SHARE)
    for cluster in heavy[np.argsort(-shares[heavy])][:_MAX_REFITS]:
        inside = (np.arange(len(shares)) if clusters is None else clusters) == cluster
        with suppress(EstimationError):  # Without a fit, the one step is all there is.
            change = value - refits.value(~inside).ravel()
            changes[:, inside] += (change - changes[:, inside].sum(1))[:, None] / inside.sum()
