"""Whether each arm holds enough rows, events and clusters for a mean and its standard error."""

from collections.abc import Iterator

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted, listed
from tmleformula.sample.columns import level_name
from tmleformula.sample.record import Sample

MIN_ARM_ROWS = 5


def check_arms(sample: Sample, min_rows: int = MIN_ARM_ROWS) -> None:
    labels = sample.labels
    counts = sample.arm_totals(sample.observed).astype(int)
    if sample.dose is not None and sample.n_rows < min_rows:
        raise DataError(
            f"The dose {labels.exposure.name} has {counted(sample.n_rows, 'row')}{labels.within}, "
            f"and needs at least {min_rows}."
        )
    if sample.dose is None and counts.min() < min_rows:
        arm = int(np.argmax(counts < min_rows))
        with_outcome = "" if sample.observed is None else " with an observed outcome"
        all_arms = (f"{labels.arm(a)}: {count:,}" for a, count in enumerate(counts))
        raise DataError(
            f"The arm {labels.arm(arm)}{labels.within} has {counted(counts[arm], 'row')}"
            f"{with_outcome}, and needs at least {min_rows} ({listed(all_arms)})."
        )


def varying_arms(sample: Sample) -> Array:
    """For each arm, whether it holds both values of an outcome that has only two."""
    if not sample.outcome_values:
        return np.ones(sample.n_arms, bool)
    is_event = (sample.outcome == sample.outcome_values[1]) & (sample.observed_weights > 0)
    events = sample.arm_totals(is_event)
    return np.asarray((events > 0) & (events < sample.arm_totals(sample.observed)))


def check_events(sample: Sample, consequence: str) -> None:
    """Refuse an outcome with two values, of which an arm has only one."""
    if not (varies := varying_arms(sample)).all():
        arm, labels = int(varies.argmin()), sample.labels
        own = sample.outcome[(sample.arm == arm) & (sample.observed_weights > 0)]
        which = "only" if own[0] == sample.outcome_values[1] else "no"
        raise DataError(
            f"The arm {labels.arm(arm)}{labels.within} has {which} events: {labels.outcome} is "
            f"{level_name(own[0])} in all its {len(own):,} rows, so {consequence}"
        )


def arm_clusters(sample: Sample, clusters: Array, counted: Array | None = None) -> Array:
    """How many clusters have an observed outcome in each arm, among the `counted` rows."""
    used = np.ones(sample.n_rows, bool) if counted is None else counted
    used = used if sample.observed is None else used & sample.observed
    is_present = np.zeros((sample.n_arms, int(clusters.max()) + 1), bool)
    is_present[sample.arm[used], clusters[used]] = True
    return np.asarray(is_present.sum(axis=1))


def cluster_df(sample: Sample, vcov: str) -> Array:
    """For each arm's mean, one less than the clusters in which it can be compared with another."""
    counts = [by_arm for by_arm, _ in _compared_clusters(sample, vcov)]
    return np.asarray(np.min([np.full(sample.n_arms, np.inf), *counts], axis=0) - 1)


def contrast_df(sample: Sample, vcov: str) -> Array:
    """For each arm against the reference: Welch's, for clusters that are equally noisy.

    That is 6 for four clusters in each arm, and about one less than the treated if those are few.
    """
    dfs = [np.full(sample.n_arms - 1, np.inf)]
    for by_arm, in_all in _compared_clusters(sample, vcov):
        variances, doubts = 1 / by_arm, 1 / (by_arm**2 * (by_arm - 1))
        welch = (variances[1:] + variances[0]) ** 2 / (doubts[1:] + doubts[0])
        dfs.append(np.minimum(welch.round(9), in_all - 1))
    if sample.trial and sample.trial.term and vcov == "hc3":
        dfs.append(np.full(sample.n_arms - 1, _within_blocks(sample)))
    return np.asarray(np.min(dfs, axis=0))


def _within_blocks(sample: Sample) -> float:
    """The degrees of freedom that a trial's blocks and arms leave."""
    assert sample.trial is not None
    assigned = sample.units.counts[0] if sample.trial.is_by_cluster else sample.n_rows
    n_blocks = int(np.count_nonzero(np.bincount(sample.trial.blocks)))
    return float(max(assigned - n_blocks - sample.n_arms + 1, 1))


def _compared_clusters(sample: Sample, vcov: str) -> Iterator[tuple[Array, int]]:
    """In each way of clustering, the clusters with a counterpart: in each arm, and in all."""
    ways = sample.units.clusters
    if not ways and vcov == "hc3" and sample.tiny_levels is not None:
        ways = (sample.tiny_levels,)
    for codes in ways:
        compared = sample.has_counterpart()
        by_arm = np.maximum(arm_clusters(sample, codes, compared), 2)
        yield by_arm, max(int(np.count_nonzero(np.bincount(codes, compared))), 2)


def check_clusters(sample: Sample) -> None:
    """Refuse an effect that a single cluster identifies."""
    labels = sample.labels
    if sample.dose is not None:
        return  # Its design counts the clusters in which it varies.
    for way, codes in zip(sample.units.design.clusters, sample.units.clusters, strict=True):
        if (counts := arm_clusters(sample, codes)).min() < 2:
            raise DataError(
                f"The arm {labels.arm(int(counts.argmin()))}{labels.within} lies in one cluster "
                f"of {way.name!r}, so its effect cannot be told from that cluster's. Each arm "
                "needs at least 2."
            )
        if (counts := arm_clusters(sample, codes, sample.has_counterpart())).min() < 2:
            terms = (f.term for f in sample.factors if f.is_uniform(sample.arm).any())
            raise DataError(
                f"Given {listed(terms)}, the arm {labels.arm(int(counts.argmin()))}{labels.within} "
                f"can be compared with another in {counted(int(counts.min()), 'cluster')} of "
                f"{way.name!r}: all its other rows lie in levels that hold one arm. One cluster "
                "cannot show how the effect varies between clusters, so at least 2 are needed."
            )
