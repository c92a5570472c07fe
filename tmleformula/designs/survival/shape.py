"""How a risk rises inside an interval: as the arm's Aalen-Johansen estimate does, on exact times.

An adjusted curve is that estimate, with each step's rises times the ratio of two rises on the grid:
the adjusted one over the plain one. With nothing to adjust for, it is the estimate itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tmleformula.arrays import Array, blocks, map_in_threads
from tmleformula.designs.survival.reading.risk_sets import follow_up_of
from tmleformula.designs.survival.spells import Spells
from tmleformula.designs.survival.timeline import Timeline, event_spells
from tmleformula.sample.record import Sample

_BLOCK_VALUES = 2**18
_MANY = 2**22  # Times by rows. So many slopes are worth halving in memory.


@dataclass(frozen=True)
class Measure:
    """What is read off a curve at some times: the risk of some causes, or the area under it."""

    times: Array
    causes: tuple[int, ...] = (1,)
    is_area: bool = False

    def of_events(self, times: Array, causes: Array, some: slice = slice(None)) -> Array:
        """What an event counts for at some of the times: (those, events)."""
        since = self.times[some, None] - np.where(np.isin(causes, self.causes), times, np.inf)
        return np.maximum(since, 0) if self.is_area else np.asarray(since >= 0, float)


@dataclass(frozen=True)
class LifeTable:
    """Some rows' plain hazards, in steps."""

    spells: Sequence[Spells]  # For each turn.
    weights: Array
    at_risk: Array
    hazards: Array
    before: Array  # The chance of no event before each step.

    @staticmethod
    def of(spells: Sequence[Spells], weights: Array) -> LifeTable:
        totals = np.array([own.totals(weights) for own in spells])
        at_risk, events = totals.transpose(1, 2, 0).reshape(2, -1)
        before = np.cumprod(np.append(1, 1 - events / at_risk)[:-1])
        return LifeTable(spells, weights, at_risk, events / at_risk, before)

    @property
    def rises(self) -> Array:
        return np.asarray(self.before * self.hazards)

    def _by_event(self, values: Array) -> Array:
        """How far one more event in each step moves `values @ rises`.

        It adds its own rise, and takes its share from all later ones.
        """
        so_far = (values * self.rises).cumsum(axis=1)
        later = (so_far[:, -1:] - so_far) / (1 - self.hazards)
        return np.asarray((values * self.before - later) / self.at_risk)

    def slopes(self, values: Array) -> Array:
        """Those of `values @ rises` in each row's weight, times that weight."""
        by_event, turns = self._by_event(values), len(self.spells)
        by_exposure = by_event * self.hazards
        found = sum(
            own.on_leaving(by_event[:, turn::turns])
            - own.while_at_risk(by_exposure[:, turn::turns])
            for turn, own in enumerate(self.spells)
        )
        return np.asarray(found * self.weights)

    def greenwood(self, values: Array) -> Array:
        """Their variance, had each step's rows at risk been drawn by themselves."""
        return np.asarray(
            self._by_event(values) ** 2 @ (self.at_risk * self.hazards * (1 - self.hazards))
        )


@dataclass(frozen=True)
class Shape:
    """One arm's two life tables. Each exact step has a time, a cause and a step of the grid."""

    exact: LifeTable
    coarse: LifeTable
    times: Array
    causes: Array
    steps: Array

    @staticmethod
    def of(sample: Sample, rows: Array, timeline: Timeline) -> Shape:
        own, turns = follow_up_of(sample).take(rows), len(timeline.causes)
        times = np.unique(own.exit[(own.cause > 0) & (own.exit <= timeline.times[-1])])
        exact = event_spells(own, times, np.arange(len(times)) + 1.0, timeline.causes)
        coarse = [spells.take(rows) for spells in timeline.events]
        return Shape(
            LifeTable.of(exact, sample.weights[rows]),
            LifeTable.of(coarse, sample.weights[rows]),
            times.repeat(turns),
            np.tile(timeline.causes, len(times)),
            (timeline.intervals_at(times)[:, None] * turns + np.arange(turns)).ravel(),
        )

    def ratios(self, rises: Array | float) -> Array:
        """Of some rises on the grid to the plain ones."""
        return np.asarray(rises / np.where(self.coarse.rises > 0, self.coarse.rises, np.inf))

    def exact_rises(self, rises: Array) -> Array:
        """From a curve's rises on the grid."""
        return np.asarray(self.exact.rises * self.ratios(rises)[self.steps])

    def shares(self, measure: Measure, power: int = 1) -> Array:
        """How much of each rise on the grid the measure takes, or its square: (times, steps)."""
        entries = (self.exact_rises(np.ones(1)), (self.steps, np.arange(len(self.steps))))
        by_step = sparse.csr_array(entries, shape=(len(self.coarse.hazards), len(self.steps)))
        parts = (measure.of_events(self.times, self.causes, some) for some in self._some(measure))
        return np.concatenate([(by_step @ values.T**power).T for values in parts])

    def slopes(self, measure: Measure, shares: Array, rises: Array) -> Array:
        """Those of `shares @ rises` through the shares, as `LifeTable.slopes`: (times, rows)."""
        ratios = self.ratios(rises)
        by_step = self.coarse.slopes(np.eye(len(ratios)))
        # They are a small part of an error, so single precision costs that only about 1e-9.
        size = len(shares) * by_step.shape[1]
        found: Array = np.empty((len(shares), by_step.shape[1]), "f4" if size > _MANY else "f8")

        def add(some: slice) -> None:
            values = measure.of_events(self.times, self.causes, some) * ratios[self.steps]
            found[some] = self.exact.slopes(values) - shares[some] * ratios @ by_step

        list(map_in_threads(add, list(self._some(measure))))
        return np.asarray(found)

    def greenwood(self, measure: Measure) -> Array:
        parts = (measure.of_events(self.times, self.causes, some) for some in self._some(measure))
        return np.concatenate([self.exact.greenwood(values) for values in parts])

    def _some(self, measure: Measure) -> Iterator[slice]:
        return blocks(len(measure.times), max(_BLOCK_VALUES // len(self.exact.weights), 1))
