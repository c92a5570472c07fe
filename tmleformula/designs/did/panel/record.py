"""The `Panel`: units seen in several periods, or repeated cross-sections."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.inference.units import Grouping, SamplingDesign, Units
from tmleformula.sample.periods import Periods
from tmleformula.sample.record import Sample


@dataclass(frozen=True)
class Panel:
    """`period`, `cohort`, `drawn` and the codes of `unit` have a value for each of `rows`."""

    rows: Sample  # The long table's settled rows. Their arms and units mean nothing yet.
    periods: Periods
    period: Array
    cohort: Array  # The first treated period, or `never`, or UNKNOWN.
    never: int  # The number of periods, and of those after them that can be anticipated.
    late: Mapping[int, str]  # The names of the cohorts that start in those later periods.
    unit: Grouping | None
    design: SamplingDesign  # Of the units. For cross-sections, of the table's rows.
    drawn: Array  # The row's position in `design`.
    index: pd.Index[Any]  # What the user calls each position in `design`.
    grid: Array | None  # (periods, units): the row, or -1. None for cross-sections.
    within_units: bool  # Whether these are cross-sections, in which each unit has its own level.
    reading: str  # How the treatment's column was understood.
    notes: tuple[str, ...]

    def cohort_name(self, cohort: int) -> str:
        return self.late[cohort] if cohort in self.late else self.periods.names[cohort]

    def take(self, rows: Array) -> Panel:
        """Some of the rows, in order, among the same periods and units."""
        places = np.full(len(self.period) + 1, -1)
        places[rows] = np.arange(len(rows))
        return replace(
            self,
            rows=self.rows.take(rows),
            period=self.period[rows],
            cohort=self.cohort[rows],
            unit=self.unit and replace(self.unit, codes=self.unit.codes[rows]),
            drawn=self.drawn[rows],
            grid=None if self.grid is None else places[self.grid],
        )

    def rows_of(self, units: Units, period: int) -> Array:
        """The rows of some units in a period. For cross-sections, the units are rows already."""
        if self.grid is None:
            return np.asarray(self.drawn.searchsorted(units.positions))
        return np.asarray(self.grid[period, units.positions])


@dataclass(frozen=True)
class TwoPeriods:
    """Some cohorts in two periods: each unit's change, or each row of the two cross-sections."""

    rows: Array  # Of the panel. For a change, the earlier one, which gives the covariates.
    outcome: Array
    is_base: Array | None  # None for changes.


def two_periods(panel: Panel, cohorts: Array, base: int, period: int) -> TwoPeriods:
    """`cohorts` says for each, and lastly for the never treated, whether it is wanted."""
    outcome, is_wanted = panel.rows.outcome, np.append(cohorts, False)  # For UNKNOWN.
    if panel.grid is None:
        rows = np.flatnonzero((panel.period == base) | (panel.period == period))
        rows = rows[is_wanted[panel.cohort[rows]]]
        if panel.within_units:
            rows = rows[_is_seen_in_both(panel, rows, base)]
        return TwoPeriods(rows, outcome[rows], panel.period[rows] == base)
    start, end = panel.grid[base], panel.grid[period]
    units = np.flatnonzero((start >= 0) & (end >= 0) & is_wanted[panel.cohort[start]])
    start, end = start[units], end[units]
    return TwoPeriods(start if base < period else end, outcome[end] - outcome[start], None)


def _is_seen_in_both(panel: Panel, rows: Array, base: int) -> Array:
    assert panel.unit is not None
    units, is_seen = panel.unit.codes[rows], np.zeros((2, len(panel.unit.labels)), bool)
    is_seen[(panel.period[rows] == base).view(np.int8), units] = True
    return np.asarray(is_seen[0, units] & is_seen[1, units])
