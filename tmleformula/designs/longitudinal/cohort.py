"""The `Cohort`: units that start together, with a row for each period until they leave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tmleformula.arrays import Array, Selection
from tmleformula.inference.units import Grouping, Units
from tmleformula.sample.periods import Periods
from tmleformula.sample.record import Sample
from tmleformula.sample.strategies import Strategy


@dataclass(frozen=True)
class Cohort:
    """Its arrays are (periods, units)."""

    rows: Sample  # By period, and then by unit. For Surv(), the outcome is how the period ended.
    is_present: Array
    has_outcome: Array
    units: Units
    unit: Grouping
    weights: Array  # (units,)
    periods: Periods
    first: int  # Among those, its own first.
    strategies: Sequence[Strategy]
    every: float | None
    is_final: bool  # Whether the table repeated one outcome in all of a unit's rows.
    tiny_levels: Array | None = None

    @property
    def n_periods(self) -> int:
        return len(self.is_present)

    @property
    def n_units(self) -> int:
        return len(self.weights)

    @property
    def is_survival(self) -> bool:
        return self.rows.labels.surv is not None

    def name(self, period: int) -> str:
        return self.periods.names[self.first + period]

    def when(self, period: int) -> str:
        return f"{self.periods.column} = {self.name(period)}"

    @cached_property
    def latest(self) -> Array:
        """Each unit's row in each period, or its last one if it has left."""
        rows = self.is_present.cumsum().reshape(self.is_present.shape) - 1
        return np.maximum.accumulate(rows * self.is_present)

    def rows_in(self, period: int) -> Selection:
        """The same for one period, without a copy while nobody has left."""
        if self.is_present[period].all():
            return slice(period * self.n_units, (period + 1) * self.n_units)
        return np.asarray(self.latest[period])

    def on_grid(self, values: Array) -> Array:
        """From a value for each row, the latest in each period."""
        is_full = len(values) == self.is_present.size
        return values.reshape(self.is_present.shape) if is_full else values.take(self.latest)

    @cached_property
    def arm(self) -> Array:
        return self.on_grid(self.rows.arm)

    @cached_property
    def outcome(self) -> Array:
        """0 where it is not known."""
        return np.asarray(self.on_grid(self.rows.outcome) * self.has_outcome)

    @cached_property
    def centred_outcome(self) -> Array:
        return np.asarray(self.outcome - self.has_outcome * self.outcome[self.has_outcome].mean())

    @cached_property
    def ended(self) -> Array:
        """The cause of any event by the end of each period, or 0."""
        return np.asarray(self.outcome.cumsum(axis=0) * self.is_survival)

    @cached_property
    def is_measured(self) -> Array:
        """For each period, whether any unit has an outcome."""
        return np.asarray(self.has_outcome.any(axis=1))

    @cached_property
    def is_seen(self) -> Array:
        """Whether a unit is followed to the end of each period."""
        return np.asarray(np.where(self.is_measured[:, None], self.has_outcome, self.is_present))

    @cached_property
    def goes_on(self) -> Array:
        """Whether it could then have a row in the next."""
        return np.asarray(self.is_seen & (self.ended == 0))

    def since(self, first: int) -> Cohort:
        """Without the first periods, in which every unit is present."""
        if not first:
            return self
        rows = np.arange(first * self.n_units, self.rows.n_rows)
        strategies = [replace(own, plans=own.plans[:, rows]) for own in self.strategies]
        grids: dict[str, Any] = {
            name: getattr(self, name)[first:] for name in ("is_present", "has_outcome")
        }
        return replace(self, rows=self.rows.take(rows), first=first, strategies=strategies, **grids)

    def take(self, units: Array) -> Cohort:
        rows = self.latest[:, units][self.is_present[:, units]]
        return replace(
            self,
            rows=self.rows.take(rows),
            is_present=self.is_present[:, units],
            has_outcome=self.has_outcome[:, units],
            units=self.units.take(units),
            weights=self.weights[units] / self.weights[units].mean(),
            strategies=[replace(own, plans=own.plans[:, rows]) for own in self.strategies],
        )
