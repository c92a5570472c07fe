"""How many rows are at risk at each time, and for how long an arm has any."""

from __future__ import annotations

import numpy as np

from tmleformula.arrays import Array
from tmleformula.sample.record import FollowUp, Sample

# With fewer rows at risk a curve rests on a handful. A small arm needs only a third of its rows.
ENOUGH_AT_RISK, _SHARE_OF_A_SMALL_ARM = 10, 1 / 3


def follow_up_of(sample: Sample) -> FollowUp:
    assert sample.follow_up is not None
    return sample.follow_up


def by_arm(sample: Sample) -> list[FollowUp]:
    return [follow_up_of(sample).take(sample.arm == arm) for arm in range(sample.n_arms)]


def left_until(follow_up: FollowUp) -> Array:
    """A row is left at the time of its own censoring, but only until just before its event."""
    return np.where(follow_up.cause > 0, np.nextafter(follow_up.exit, -np.inf), follow_up.exit)


def count_at_risk(follow_up: FollowUp, times: Array) -> Array:
    """The rows that entered before each time, and are still followed just before it."""
    entry, gone = follow_up.entry, np.sort(follow_up.exit).searchsorted(times)
    entered = len(follow_up.exit) if entry is None else np.sort(entry).searchsorted(times)
    return np.asarray(entered - gone)


def departures(follow_up: FollowUp) -> tuple[Array, Array]:
    """Each row's `left_until`, in order, and the rows that are left as it goes, itself included."""
    times = np.sort(left_until(follow_up))
    waiting: Array | int = 0
    if follow_up.entry is not None:
        waiting = len(times) - np.sort(follow_up.entry).searchsorted(times, "right")
    return times, np.arange(len(times), 0, -1) - waiting


def first_event(follow_up: FollowUp) -> float:
    """Of any cause."""
    return float(follow_up.exit[follow_up.cause > 0].min(initial=np.inf))


def last_followed(follow_up: FollowUp, first: float) -> float:
    """The last time up to which some row is always left, from a `first` event in any arm."""
    if follow_up.entry is None:
        return float(left_until(follow_up).max())
    times, left = departures(follow_up)
    before = np.nextafter(first, -np.inf)
    if not count_at_risk(follow_up, np.array([first])).all():
        return float(before)
    return float(times[(left == 1) & (times >= before)][0])


def end_of(sample: Sample) -> float:
    """The last time at which every arm's risk is known."""
    first = first_event(follow_up_of(sample))
    return min(last_followed(own, first) for own in by_arm(sample))


def enough_rows(most: float) -> float:
    """To be at risk, in an arm that has this many at its most."""
    return max(min(ENOUGH_AT_RISK, _SHARE_OF_A_SMALL_ARM * most), 1)


def well_followed(follow_up: FollowUp, share: float = 0.0) -> tuple[float, float]:
    """The span in which an arm has enough rows left, and this share of the most that it has."""
    times, left = departures(follow_up)
    peak = int(left.argmax())
    is_thin = left < int(max(enough_rows(left[peak]), share * left[peak]))
    last = times[peak + np.append(is_thin[peak:], True).argmax() - 1]
    if follow_up.entry is None:
        return follow_up.start, float(last)
    entries = np.sort(follow_up.entry[follow_up.entry <= times[peak]])
    before_each = np.arange(len(entries)) - times.searchsorted(entries)
    return max(float(entries[before_each < enough_rows(left[peak])][-1]), follow_up.start), float(
        last
    )
