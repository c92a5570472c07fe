"""Refuses a table that has several rows for one person, whose risks would be wrong."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.survival.reading.horizons import time_label
from tmleformula.designs.survival.reading.risk_sets import follow_up_of
from tmleformula.errors import DataError
from tmleformula.sample.groupings import is_named_as_id
from tmleformula.sample.record import FollowUp, Sample

_ENOUGH_PEOPLE = 20  # So many do not all show one pattern by chance.
_NEVER = 0.001  # A chance that is too small to explain one.
_MOST_ROWS = 10  # That a person has on average. Larger clusters of like rows are a cluster trial's.
_PEOPLE = ("patient", "person", "subject", "participant", "usubjid", "ptid")
_OVER_TIME = "tmle_longitudinal compares strategies for one, from a row for each period."
_ONE_ROW = "Surv() needs one row for each person"


def check_one_row_each(sample: Sample) -> None:
    follow_up = follow_up_of(sample)
    if sample.units.is_clustered:
        if np.bincount(sample.units.clusters[0]).max() == 1:
            return
        _check_clusters(sample, follow_up)
    if follow_up.entry is not None and _is_chained(follow_up, follow_up.entry):
        raise DataError(
            "Rows enter just where others end, so the table seems to have a row for each person "
            f"and period. {_ONE_ROW}. If the treatment changes within a person, that is a "
            f"treatment over time. {_OVER_TIME} If no person has two rows, and rounded times "
            "only happen to meet, give the people's ids as cluster=."
        )


def _is_chained(follow_up: FollowUp, entry: Array) -> bool:
    """Whether late entries are other rows' exits: those above them, or at many times."""
    is_late = entry > follow_up.start
    times, counts = np.unique(entry[is_late], return_counts=True)
    exits = np.sort(follow_up.exit)
    are_exits = (exits.searchsorted(times, "right") - exits.searchsorted(times) >= counts).all()
    follows = (entry == np.roll(follow_up.exit, 1))[is_late].sum()
    # Whole days or years meet by chance, but then many an exit at such a time is nobody's entry.
    is_telling = len(times) >= _ENOUGH_PEOPLE and 2 * counts.sum() > np.isin(exits, times).sum()
    return bool((are_exits and is_telling) or follows >= max(_ENOUGH_PEOPLE, counts.sum() / 2))


def _check_clusters(sample: Sample, follow_up: FollowUp) -> None:
    name, clusters = sample.units.design.clusters[0].name, sample.units.clusters[0]
    sizes, events = np.bincount(clusters), np.bincount(clusters, follow_up.cause > 0)
    if np.count_nonzero(is_shared := sizes > 1) < _ENOUGH_PEOPLE:
        return

    def varying(*columns: Array) -> int:
        """The clusters in which any of these differ."""
        first = np.unique(clusters, return_index=True)[1][clusters]
        return len(pd.unique(clusters[np.any([own != own[first] for own in columns], axis=0)]))

    share, shared = events[is_shared].sum() / sizes[is_shared].sum(), sizes[is_shared]
    at_most_one = (1 - share) ** (shared - 1) * (1 + (shared - 1) * share)
    if events.max() == 1 and at_most_one.prod() < _NEVER:
        found = (
            f"No cluster of {name!r} has two events, so the table seems to have a row for each "
            "person and period."
        )
        if changing := varying(sample.arm):
            raise DataError(
                f"{found} {sample.labels.treatment.name} changes within {changing:,} of them. That "
                "is a treatment over time, which Surv() cannot analyse: with one row for each "
                "person, the time survived while waiting for it would count as its effect. "
                f"{_OVER_TIME}"
            )
        raise DataError(
            f"{found} {_ONE_ROW}, with the covariates of the first, and the whole time and the "
            "event of the last."
        )
    if varying(sample.arm):
        return
    is_telling = np.count_nonzero(events[is_shared]) >= _ENOUGH_PEOPLE and np.ptp(sizes) > 0
    if is_telling and not varying(follow_up.exit, follow_up.cause):
        raise DataError(
            f"All the rows of a cluster of {name!r} have the same {time_label(sample)} and event, "
            "so the table seems to have a row for each person and visit. Those who live longer "
            f"would count more often. {_ONE_ROW}: keep each one's first."
        )
    is_person = is_named_as_id(name) or name.lower() in _PEOPLE
    covariates = sample.additive_design.without_arms()
    if (
        is_person
        and sizes.mean() <= _MOST_ROWS
        and not varying(covariates.dot(np.sqrt(2 + np.arange(covariates.width))).round(9))
    ):
        raise DataError(
            f"{np.count_nonzero(is_shared):,} values of {name!r} have several rows, with the same "
            "treatment and covariates, so they seem to be one person's events or kinds of event. "
            f"{_ONE_ROW}: keep that of the first event of one kind. If each row is at risk by "
            "itself, as an eye or a twin is, give the cluster a name that is no id, such as pair."
        )
