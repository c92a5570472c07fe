"""Time cut into intervals, whatever horizons are asked for. See docs/method/survival.md.

Within an interval the causes take turns, so each interval has one step for each cause.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.reading.risk_sets import count_at_risk, end_of, follow_up_of
from tmleformula.designs.survival.spells import Spells
from tmleformula.sample.record import FollowUp, Sample

_FEW_TIMES = 30  # Up to this many different event times are each a cut.
_QUANTILES = 20
# The first quantile is cut again, so that an early risk does not rest on much later events.
_SHARES = np.array([1 / 4, 1 / 2, *range(1, _QUANTILES + 1)]) / _QUANTILES


@dataclass(frozen=True)
class Grid:
    """Interval k ends at `cuts[k]`, which it includes."""

    cuts: Array
    causes: tuple[int, ...]  # In their turns: the commonest first, whichever is the event.


def cut_time(sample: Sample) -> Grid:
    follow_up, surv = follow_up_of(sample), sample.labels.surv
    assert surv is not None
    is_counted = (follow_up.cause > 0) & (follow_up.exit <= end_of(sample))
    by_cause = np.bincount(follow_up.cause[is_counted], minlength=2 + len(surv.competing or ()))
    causes = tuple((1 + np.argsort(-by_cause[1:], kind="stable")).tolist())
    times, counts = np.unique(follow_up.exit[is_counted], return_counts=True)
    if len(times) <= _FEW_TIMES:
        return Grid(times, causes)
    quantiles = counts.cumsum().searchsorted(_SHARES * counts.sum())
    heaps = np.flatnonzero(counts * _QUANTILES > counts.sum())  # Each is an interval by itself.
    return Grid(times[np.union1d(quantiles, np.maximum(heaps - 1, 0))], causes)


@dataclass(frozen=True)
class Timeline:
    """A sample's follow-up on a grid. Rows enter, and are then censored, as an interval starts."""

    times: Array  # Of the events, of any cause.
    intervals: Array  # Each time's.
    causes: tuple[int, ...]
    events: tuple[Spells, ...]  # For each cause.
    censoring: Spells
    absence: Spells | None  # In one interval: who has not entered as the first one starts.
    entry: Spells | None  # Of those who are there as a later one starts, who has just entered.

    @property
    def n_steps(self) -> int:
        return self.censoring.n_intervals * len(self.causes)

    def intervals_at(self, times: Array | float) -> Array:
        """That of the last event by each time."""
        return self.intervals.take(self.times.searchsorted(times, "right") - 1, mode="clip")


def timeline_of(sample: Sample, grid: Grid) -> Timeline:
    """A row that enters or is censored inside an interval is there for its share of the hazard."""
    follow_up = follow_up_of(sample)
    is_counted = (follow_up.cause > 0) & (follow_up.exit <= end_of(sample))
    times, counts = np.unique(follow_up.exit[is_counted], return_counts=True)
    cuts = grid.cuts.searchsorted(times).clip(max=len(grid.cuts) - 1)
    _, firsts, intervals = np.unique(cuts, return_index=True, return_inverse=True)
    hazard = np.cumsum(counts / count_at_risk(follow_up, times))
    places = np.interp(hazard, np.append(0, hazard)[[*firsts, -1]], np.arange(len(firsts) + 1))
    events = event_spells(follow_up, times, places, grid.causes)

    size, enters, ends = len(firsts), events[0].enters, events[0].ends
    is_censored = 1.0 * (follow_up.cause == 0)
    censoring = Spells(size, enters, ends + is_censored, ends, is_censored)
    absence = entry = None
    if enters is not None:
        later, none = np.maximum(enters, 1), np.zeros(len(enters))
        absence = Spells(1, None, none + 1, none, np.minimum(enters, 1))
        entry = Spells(size, later, np.maximum(censoring.ends, 1), later, absence.leaves)
    return Timeline(times, intervals, grid.causes, events, censoring, absence, entry)


def event_spells(
    follow_up: FollowUp, times: Array, places: Array, causes: Sequence[int]
) -> tuple[Spells, ...]:
    """For each cause. `places` are those of the event `times`, after which no event counts."""

    def placed(own: Array) -> Array:
        return np.asarray(np.append(0.0, places)[times.searchsorted(own, "right")])

    cause, ends = follow_up.cause * (follow_up.exit <= times[-1]), placed(follow_up.exit)
    ends = np.where(cause > 0, np.ceil(ends), ends)  # An event's whole interval is at risk.
    last = ends - (cause > 0)
    enters = None if follow_up.entry is None else np.minimum(placed(follow_up.entry), last)
    return tuple(
        Spells(
            int(places[-1]),
            enters,
            ends - np.isin(cause, causes[:turn]),
            np.floor(last),
            1.0 * (cause == own),
        )
        for turn, own in enumerate(causes)
    )
