"""Time cut into intervals, and who is at risk in each. See "Time to an event" in docs/method.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array, Selection, blocks
from tmleformula.parallel import with_progress
from tmleformula.sample.record import Sample

_FEW_TIMES = 100  # Up to this many different event times are each a cut.
_QUANTILES = 50  # They keep a curve within about 0.002 of Kaplan and Meier's.
_BLOCK_VALUES = 2**16  # A value for each interval and row of a block stays in the CPU's cache.
_FEWEST_ROWS = 512  # In a block. With fewer, Python's own time would count.


@dataclass(frozen=True)
class Grid:
    """Interval k ends at `cuts[k]`, which it includes. The first starts at 0."""

    cuts: Array
    is_exact: bool  # Whether events happen only at the cuts.

    def risks_at(self, horizons: Sequence[float]) -> Array:
        """The matrix that picks some cuts' values from a curve: (horizons, cuts)."""
        return np.asarray(1.0 * (np.array(horizons)[:, None] == self.cuts))

    def areas_to(self, horizons: Sequence[float]) -> Array:
        """The matrix that gives the area under a curve that starts from 0: (horizons, cuts).

        The curve is a step function between exact times, and else a straight line.
        """
        widths = np.diff(self.cuts, prepend=0) * (self.cuts <= np.array(horizons)[:, None])
        following = np.pad(widths[:, 1:], ((0, 0), (0, 1)))
        return following if self.is_exact else (widths + following) / 2


def cut_time(sample: Sample, horizons: Sequence[float]) -> Grid:
    assert sample.time is not None
    events = sample.time[(sample.outcome == 1) & (sample.time <= horizons[-1])]
    cuts = np.unique(events)
    is_exact = len(cuts) <= _FEW_TIMES
    if not is_exact:
        cuts = np.quantile(events, np.arange(1, _QUANTILES + 1) / _QUANTILES, method="inverted_cdf")
    return Grid(np.union1d(cuts, horizons), is_exact)


@dataclass(frozen=True)
class Spells:
    """How each row stays and leaves, by the event or by censoring.

    A row is wholly at risk before its `last` interval, and not at all after the next one.
    """

    n_intervals: int
    last: Array  # It is `n_intervals` for a row that outlasts them all.
    at_risk: Array  # The part of the row that is at risk in those two intervals: (2, rows)
    leaving: Array  # The part that leaves in each: (2, rows)

    def at_risk_in(self, rows: Selection) -> Array:
        """The parts of some rows that are at risk: (intervals, rows)."""
        is_before = np.arange(self.n_intervals + 2)[:, None] < self.last[rows]
        return self._at_the_end(is_before.astype(float), self.at_risk, rows)

    def leaving_in(self, rows: Selection) -> Array:
        none = np.zeros((self.n_intervals + 2, len(self.last[rows])))
        return self._at_the_end(none, self.leaving, rows)

    def _at_the_end(self, by_interval: Array, parts: Array, rows: Selection) -> Array:
        last = self.last[rows]
        for later in (0, 1):
            by_interval[last + later, np.arange(len(last))] = parts[later, rows]
        return by_interval[:-2]

    def by_interval(self, rows: Selection) -> tuple[Array, Array]:
        return self.at_risk_in(rows), self.leaving_in(rows)

    def totals(self, weights: Array) -> tuple[Array, Array]:
        """The weight at risk in each interval, and the weight that leaves."""
        size = self.n_intervals + 2

        def summed(parts: Array) -> Array:
            intervals = self.last + np.arange(2)[:, None]
            return np.bincount(intervals.ravel(), (parts * weights).ravel(), size)[:-2]

        ending_later = np.bincount(self.last, weights, size)[::-1].cumsum()[::-1][1:-1]
        return ending_later + summed(self.at_risk), summed(self.leaving)

    def leaves(self) -> Array:
        """Whether any part of each row leaves within the intervals."""
        is_within = self.last + np.arange(2)[:, None] < self.n_intervals
        return np.asarray(((self.leaving > 0) & is_within).any(axis=0))

    def blocks(self, is_chosen: Array, values_each: int = 1, fewest: int = 0) -> Iterator[Array]:
        """The chosen rows, in blocks that hold some values for each interval."""
        rows = np.flatnonzero(is_chosen)
        size = max(_BLOCK_VALUES // (self.n_intervals * values_each), _FEWEST_ROWS, fewest)
        return with_progress(rows[block] for block in blocks(len(rows), size))


def follow_up(sample: Sample, grid: Grid) -> tuple[Spells, Spells]:
    """The spells until the event, and those until censoring, which comes before an interval.

    A row censored inside an interval saw the share f of its events. So f of the row is at risk
    there and is censored before the next interval, and 1 - f is censored before this one.
    """
    assert sample.time is not None
    is_event, size = sample.outcome == 1, len(grid.cuts)
    last, events = grid.cuts.searchsorted(sample.time), np.sort(sample.time[is_event])
    by_cut = np.concatenate([[0], events.searchsorted(grid.cuts, side="right"), [len(events)]])
    seen = events.searchsorted(sample.time, side="right") - by_cut[last]
    count = np.diff(by_cut)[last]
    share = np.where(is_event | (count == 0), 1.0, seen / np.maximum(count, 1))
    none, carried = np.zeros(sample.n_rows), share * ~is_event
    return (
        Spells(size, last, np.array([share, none]), np.array([is_event, none])),
        Spells(size, last, np.array([none + 1, carried]), np.array([1 - share, carried])),
    )
