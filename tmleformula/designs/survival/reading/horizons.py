"""The times at which risks are reported: the default ones, and whether the data reach them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted
from tmleformula.sample.record import Sample

# By default every arm has this many rows, and this share of its rows, left at a horizon. Beyond
# that a curve rests on a handful of rows. A small arm needs only a third of its rows.
_ENOUGH_AT_RISK, _ENOUGH_SHARE, _SHARE_OF_A_SMALL_ARM = 10, 0.1, 1 / 3
# Its chance of staying uncensored is at least this, or some kinds of row would have none left.
_ENOUGH_UNCENSORED = 0.5
_ENOUGH_EVENTS = 5  # In every arm, by a default horizon.
_MOST_HORIZONS = 5


def written_time(time: float) -> str:
    """Such as 365 or 0.25, as in a row's name."""
    return f"{time:.10g}"


def default_horizons(sample: Sample, groups: Array | None = None) -> tuple[float, ...]:
    """A few round times, by which every arm of every group has events and is still followed."""
    assert sample.time is not None
    is_event = sample.outcome == 1
    cells = sample.arm if groups is None else groups * sample.n_arms + sample.arm
    found, sizes = np.unique(cells, return_counts=True)
    reaches = [_reach(sample.time[cells == c], is_event[cells == c]) for c in found]
    first_event, enough_events = np.max(reaches, axis=0)[:2]
    latest, well_followed = np.min(reaches, axis=0)[2:]
    if latest < first_event or latest <= 0:
        late, short = (
            f"{sample.labels.arm(found[cell] % sample.n_arms)} ({counted(sizes[cell], 'row')})"
            for cell in (np.argmax(reaches, axis=0)[0], np.argmin(reaches, axis=0)[2])
        )
        raise DataError(
            f"There is no time at which every arm{'' if groups is None else ' of every group'} has "
            f"had an event and still has enough rows at risk: {late} has its first event at "
            f"{sample.labels.time} = {written_time(first_event)}, and {short} has few rows left "
            f"after {written_time(max(latest, 0))}."
        )
    latest = min(latest, max(well_followed, enough_events)) or latest
    times = _round_times(latest, _MOST_HORIZONS)
    if not (times >= first_event).any():
        return (float(next(t for t in _ever_finer(latest) if t >= first_event)),)
    times = times[times >= min(enough_events, times[-1])]
    # A horizon with no new event would repeat the row before it.
    events_by = np.sort(sample.time[is_event]).searchsorted(times, side="right")
    is_new = np.diff(events_by, prepend=-1) > 0
    return tuple(times[is_new].tolist())


def _reach(time: Array, is_event: Array) -> tuple[float, float, float, float]:
    """An arm's first event, its time with enough events, and its last with enough rows left and
    with enough uncensored.
    """
    # A row is left at the time of its own censoring, but only until just before its event.
    left_until = np.where(is_event, np.nextafter(time, -1), time)
    order, size = left_until.argsort(), len(time)
    needed = max(min(_ENOUGH_AT_RISK, _SHARE_OF_A_SMALL_ARM * size), _ENOUGH_SHARE * size, 1)
    uncensored = np.cumprod(1 - ~is_event[order] / np.arange(size, 0, -1))
    followed = np.count_nonzero(uncensored[:-1] >= _ENOUGH_UNCENSORED)
    events = np.sort(time[is_event])[:_ENOUGH_EVENTS] if is_event.any() else np.zeros(1)
    return events[0], events[-1], left_until[order[-int(needed)]], left_until[order[followed]]


def _round_times(latest: float, most: int) -> Array:
    """The multiples, up to `latest`, of the least of 1, 2, 5, 10 and so on that has few enough."""
    power = int(np.floor(np.log10(latest / most)))
    for digit in (1, 2, 5, 10):
        times = np.array([float(f"{digit * j}e{power}") for j in range(1, most + 2)])
        if times[-1] > latest:
            break
    return times[times <= latest]


def _ever_finer(latest: float) -> list[float]:
    """`latest`, rounded down to more and more digits."""
    powers = int(np.floor(np.log10(latest))) - np.arange(1, 10)
    return [*(float(f"{int(latest / 10.0**power)}e{power}") for power in powers), latest]


def check_horizons(sample: Sample, horizons: Sequence[float]) -> None:
    """Refuse a horizon at which an arm's risk is 0 or 1, or unknown."""
    assert sample.time is not None
    labels, is_event = sample.labels, sample.outcome == 1
    first, last = horizons[0], horizons[-1]
    for arm in range(sample.n_arms):
        who, is_own = f"{labels.arm(arm)}{labels.within}", sample.arm == arm
        times, events = sample.time[is_own], sample.time[is_own & is_event]
        if not len(events):
            raise DataError(
                f"The arm {who} has no events in its {len(times):,} rows, so no standard error "
                "can be estimated. Use an exact method, such as a permutation log-rank test."
            )
        if not is_left_at(sample, last)[is_own].any():
            raise DataError(
                f"The follow-up of the arm {who} ends at {labels.time} = "
                f"{written_time(times.max())}, so nobody is left in it at the horizon "
                f"{written_time(last)}. Choose earlier times=, in the units of {labels.time} "
                "(days, for a duration)."
            )
        if events.min() > first:
            raise DataError(
                f"The arm {who} has its first event at {labels.time} = "
                f"{written_time(events.min())}, so its risk at the horizon {written_time(first)} "
                "has no standard error. Choose later times=."
            )


def is_left_at(sample: Sample, horizon: float) -> Array:
    """Whether each row is known to have had no event by a horizon."""
    assert sample.time is not None
    return np.where(sample.outcome == 1, sample.time > horizon, sample.time >= horizon)


def count_at_risk(sample: Sample, times: Array) -> Array:
    """How many rows of each arm are still followed just before each time: (arms, times)."""
    assert sample.time is not None
    by_arm = (np.sort(sample.time[sample.arm == arm]) for arm in range(sample.n_arms))
    return np.array([len(ends) - ends.searchsorted(times) for ends in by_arm])
