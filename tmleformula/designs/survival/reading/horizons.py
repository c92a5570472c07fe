"""The times at which risks are reported: the default ones, and whether the data reach them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.reading import risk_sets
from tmleformula.errors import DataError, TMLEError, counted
from tmleformula.sample.record import FollowUp, Sample

_ENOUGH_SHARE = 0.1  # Of an arm's rows, that are left at a default horizon.
# Its chance of staying uncensored is at least this, or some kinds of row would have none left.
_ENOUGH_UNCENSORED = 0.5
_ENOUGH_EVENTS = 5  # In every arm, by a default horizon.
_MOST_HORIZONS = 5
_MOST_ESTIMATES = 2_000  # Of one subgroup. Their covariance has the square of this.
_MOST_VALUES = 500_000_000  # Horizons times rows. Their influence values take 4 GB.


def written_time(time: float) -> str:
    """Such as 365 or 0.25, as in a row's name."""
    return f"{time:.10g}"


def time_label(sample: Sample) -> str:
    assert sample.labels.surv is not None
    return sample.labels.surv.time.label


def default_horizons(sample: Sample, groups: Array | None = None) -> tuple[float, ...]:
    """A few round times, by which every arm of every group has events and is still followed."""
    follow_up = risk_sets.follow_up_of(sample)
    cells = sample.arm if groups is None else groups * sample.n_arms + sample.arm
    found, sizes = np.unique(cells, return_counts=True)
    reaches = [_reach(follow_up.take(cells == cell)) for cell in found]
    first_event, enough_events = np.max(reaches, axis=0)[:2]
    latest, well_followed = np.min(reaches, axis=0)[2:]
    if latest < first_event or latest <= follow_up.start:
        late, short = (
            f"{sample.labels.arm(found[cell] % sample.n_arms)} ({counted(sizes[cell], 'row')})"
            for cell in (np.argmax(reaches, axis=0)[0], np.argmin(reaches, axis=0)[2])
        )
        raise DataError(
            f"There is no time at which every arm{'' if groups is None else ' of every group'} has "
            f"had an event and still has enough rows at risk: {late} has its first event at "
            f"{time_label(sample)} = {written_time(first_event)}, and {short} has few rows left "
            f"after {written_time(max(latest, 0))}."
        )
    if (followed := max(well_followed, enough_events)) > follow_up.start:
        latest = min(latest, followed)
    times = _round_times(follow_up.start, latest)
    if not (times >= first_event).any():
        return (float(next(t for t in _ever_finer(latest) if t >= first_event)),)
    times = times[times >= min(enough_events, times[-1])]
    # A horizon with no new event would repeat the row before it.
    events_by = np.sort(follow_up.exit[follow_up.cause == 1]).searchsorted(times, side="right")
    return tuple(times[np.diff(events_by, prepend=-1) > 0].tolist())


def _reach(follow_up: FollowUp) -> tuple[float, float, float, float]:
    """An arm's first event, its time with enough events, and its last with enough rows left and
    with enough uncensored.
    """
    times, left = risk_sets.departures(follow_up)
    is_censored = follow_up.cause[risk_sets.left_until(follow_up).argsort()] == 0
    followed = np.count_nonzero(np.cumprod(1 - is_censored / left)[:-1] >= _ENOUGH_UNCENSORED)
    events = np.sort(follow_up.exit[follow_up.cause == 1])[:_ENOUGH_EVENTS].tolist() or [0.0]
    latest = risk_sets.well_followed(follow_up, _ENOUGH_SHARE)[1]
    return events[0], events[-1], latest, times[followed]


def _round_times(start: float, latest: float) -> Array:
    """The multiples in between, of the least of 1, 2, 5, 10 and so on that has few enough."""
    power = int(np.floor(np.log10((latest - start) / _MOST_HORIZONS)))
    for digit in (1, 2, 5, 10):
        first = int(start / (digit * 10.0**power)) + 1
        multiples = range(first, first + _MOST_HORIZONS + 1)
        times = np.array([float(f"{digit * j}e{power}") for j in multiples])
        if times[-1] > latest:
            break
    return times[(times > start) & (times <= latest)]


def _ever_finer(latest: float) -> list[float]:
    """`latest`, rounded down to more and more digits."""
    powers = int(np.floor(np.log10(latest))) - np.arange(1, 10)
    return [*(float(f"{int(latest / 10.0**power)}e{power}") for power in powers), latest]


def check_entries(sample: Sample) -> None:
    """Refuse an arm that has nobody at risk at some time before most of its rows have entered."""
    follow_up = risk_sets.follow_up_of(sample)
    if follow_up.entry is None:
        return
    arms, first = risk_sets.by_arm(sample), risk_sets.first_event(follow_up)
    starts, ends = np.transpose([risk_sets.well_followed(own) for own in arms])
    for arm, own in enumerate(arms):
        if (gap := risk_sets.last_followed(own, first)) < starts[arm]:
            start = _rounded_up(starts.max(), follow_up.start)
            advice = (
                f"From {written_time(start)} on every arm has enough rows. For the risk since "
                f"then, among those who reach it, add start={written_time(start)} inside Surv()."
                if start < ends.min()
                else "There is no time at which every arm has enough rows."
            )
            raise DataError(
                f"The arm {sample.labels.arm(arm)}{sample.labels.within} has nobody left at risk "
                f"at {time_label(sample)} = {written_time(gap)}, and others enter it only later. "
                f"So its risk since {written_time(follow_up.start)} is not known. {advice}"
            )


def _rounded_up(time: float, origin: float) -> float:
    """To two digits of its distance from the origin."""
    power = int(np.floor(np.log10(time - origin))) - 1
    return float(f"{int(np.ceil(time / 10.0**power))}e{power}")


def check_horizons(sample: Sample, horizons: Sequence[float]) -> None:
    """Refuse a horizon at which an arm's risk is 0 or 1, or unknown."""
    labels, time, follow_up = sample.labels, time_label(sample), risk_sets.follow_up_of(sample)
    first, last = horizons[0], horizons[-1]
    if len(horizons) > (
        most := min(_MOST_ESTIMATES // sample.n_arms * 2, _MOST_VALUES // sample.n_rows)
    ):
        raise TMLEError(
            f"times has {len(horizons):,} horizons, and the limit for these rows and arms is "
            f"{most:,}. curves() has the risks over time."
        )
    if first <= follow_up.start:
        raise DataError(
            f"Risks count from {time} = {written_time(follow_up.start)}, and the horizon "
            f"{written_time(first)} is not after that. Give times= as values of {time}."
        )
    for arm, own in enumerate(risk_sets.by_arm(sample)):
        who, events = f"{labels.arm(arm)}{labels.within}", own.exit[own.cause == 1]
        if not len(events):
            raise DataError(
                f"The arm {who} has no events in its {len(own.exit):,} rows, so no standard error "
                "can be estimated. Use an exact method, such as a permutation log-rank test."
            )
        if (end := risk_sets.last_followed(own, risk_sets.first_event(follow_up))) < last:
            raise DataError(
                f"The follow-up of the arm {who} ends at {time} = {written_time(end)}, so nobody "
                f"is left in it at the horizon {written_time(last)}. Choose earlier times=, in "
                f"the units of {time} (days, for a duration)."
            )
        if events.min() > first:
            raise DataError(
                f"The arm {who} has its first event at {time} = {written_time(events.min())}, so "
                f"its risk at the horizon {written_time(first)} has no standard error. Choose "
                "later times=."
            )
