"""Whether each arm holds enough rows, events and clusters for a mean and its standard error."""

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


def check_events(sample: Sample) -> None:
    """Refuse an outcome with two values, of which an arm has only one."""
    if not sample.outcome_values:
        return
    labels, counts = sample.labels, sample.arm_totals(sample.observed).astype(int)
    is_event = sample.outcome == sample.outcome_values[1]
    events = sample.arm_totals(is_event & (sample.observed_weights > 0))
    if (is_constant := (events == 0) | (events == counts)).any():
        arm = int(is_constant.argmax())
        every = bool(events[arm])
        raise DataError(
            f"The arm {labels.arm(arm)}{labels.within} has {'only' if every else 'no'} events: "
            f"{labels.outcome} is {level_name(sample.outcome_values[every])} in all its "
            f"{counts[arm]:,} rows, so no standard error can be estimated. "
            "Use an exact method, such as Fisher's test."
        )


def arm_clusters(sample: Sample, clusters: Array, counted: Array | None = None) -> Array:
    """How many clusters have an observed outcome in each arm, among the `counted` rows."""
    used = np.ones(sample.n_rows, bool) if counted is None else counted
    used = used if sample.observed is None else used & sample.observed
    is_present = np.zeros((sample.n_arms, int(clusters.max()) + 1), bool)
    is_present[sample.arm[used], clusters[used]] = True
    return np.asarray(is_present.sum(axis=1))


def cluster_df(sample: Sample) -> float:
    """One less than the fewest clusters in which an arm can be compared with another."""
    if not sample.units.is_clustered:
        return np.inf
    compared = sample.has_counterpart()
    counts = [arm_clusters(sample, codes, compared) for codes in sample.units.clusters]
    return float(np.min(counts)) - 1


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
