"""When each row is at risk and when it leaves, on a scale where interval k is from k to k + 1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmleformula.arrays import Array, Selection, blocks
from tmleformula.parallel import with_progress

_BLOCK_VALUES = 2**16  # A value for each interval and row of a block stays in the CPU's cache.
_FEWEST_ROWS = 512  # In a block. With fewer, Python's own time would count.


@dataclass(frozen=True)
class Places:
    """One for each row. A place between two whole ones counts in part for each."""

    whole: Array
    part: Array | None

    @staticmethod
    def of(places: Array) -> Places:
        whole = places.astype(np.intp)
        return Places(whole, part if (part := places - whole).any() else None)

    def totals(self, weights: Array, size: int) -> Array:
        """At each of the first places."""
        if self.part is None:
            return np.bincount(self.whole, weights, size)[:size]
        later = np.bincount(self.whole + 1, weights * self.part, size)[:size]
        return np.bincount(self.whole, weights * (1 - self.part), size)[:size] + later

    def read(self, values: Array) -> Array:
        """Each row's value, from (..., places). Beyond those it is the last one's."""
        found = values.take(self.whole, axis=-1, mode="clip")
        if self.part is not None:
            found += self.part * (values.take(self.whole + 1, axis=-1, mode="clip") - found)
        return found


@dataclass(frozen=True)
class Spells:
    """A row is at risk from where it `enters`, or from 0, to where it `ends`."""

    n_intervals: int
    enters: Array | None
    ends: Array
    leaves_at: Array
    leaves: Array  # How much of the row leaves there.

    def at_risk_in(self, rows: Selection, intervals: Array | slice = slice(None)) -> Array:
        """The parts of some rows that are at risk: (intervals, rows)."""
        starts = np.arange(float(self.n_intervals))[intervals, None]
        at_risk = (self.ends[rows] - starts).clip(0, 1)
        if self.enters is not None:
            at_risk -= (self.enters[rows] - starts).clip(0, 1)
        return np.asarray(at_risk)

    def leaving_in(self, rows: Selection) -> Array:
        """The parts that leave."""
        places, leaves = Places.of(self.leaves_at[rows]), self.leaves[rows]
        leaving, own = np.zeros((self.n_intervals + 2, len(leaves))), np.arange(len(leaves))
        leaving[places.whole + 1, own] = later = 0 if places.part is None else leaves * places.part
        leaving[places.whole, own] = leaves - later
        return leaving[:-2]

    def by_interval(self, rows: Selection) -> tuple[Array, Array]:
        return self.at_risk_in(rows), self.leaving_in(rows)

    @cached_property
    def _places(self) -> tuple[Places | None, Places, Places]:
        enters = None if self.enters is None else Places.of(self.enters)
        return enters, Places.of(self.ends), Places.of(self.leaves_at)

    def totals(self, weights: Array) -> tuple[Array, Array]:
        """The weight at risk in each interval, and the weight that leaves."""
        (enters, ends, leaves_at), size = self._places, self.n_intervals + 2
        ending = ends.totals(weights, size) - (
            0 if enters is None else enters.totals(weights, size)
        )
        leaving = leaves_at.totals(weights * self.leaves, self.n_intervals)
        return ending[::-1].cumsum()[::-1][1:-1], leaving

    def while_at_risk(self, values: Array) -> Array:
        """Each row's sum of values (..., intervals), by its parts that are at risk."""
        enters, ends, _ = self._places
        so_far = np.zeros((*values.shape[:-1], self.n_intervals + 1))
        values.cumsum(axis=-1, out=so_far[..., 1:])
        return ends.read(so_far) if enters is None else ends.read(so_far) - enters.read(so_far)

    def on_leaving(self, values: Array) -> Array:
        """The same by its parts that leave."""
        padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
        return np.asarray(self._places[2].read(padded) * self.leaves)

    def take(self, rows: Selection) -> Spells:
        enters = None if self.enters is None else self.enters[rows]
        return Spells(
            self.n_intervals, enters, self.ends[rows], self.leaves_at[rows], self.leaves[rows]
        )

    def during(self, first: int, stop: int) -> Spells:
        """In some of the intervals, which then count from 0."""
        size, leaving = stop - first, self.leaves_at - first
        enters, ends = (
            own if own is None else (own - first).clip(0, size) for own in (self.enters, self.ends)
        )
        assert ends is not None
        leaves = self.leaves * (1 + leaving).clip(0, 1)  # Less any part that left before.
        return Spells(size, enters, ends, leaving.clip(0, size), leaves)

    def has_left(self) -> Array:
        """Whether any part of each row leaves within the intervals."""
        return np.asarray((self.leaves > 0) & (self.leaves_at < self.n_intervals))


def row_blocks(rows: Array, width: int, fewest: int = 0) -> list[Array]:
    """Some rows at a time, for work on `width` values for each."""
    size = max(_BLOCK_VALUES // width, _FEWEST_ROWS, fewest)
    return [rows[block] for block in blocks(len(rows), size)]


def each_block(is_chosen: Array, width: int) -> Iterator[Array]:
    return with_progress(row_blocks(np.flatnonzero(is_chosen), width))
