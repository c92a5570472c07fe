"""The `Panel`: units seen in several periods, or repeated cross-sections."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column
from tmleformula.formula.roles import Roles
from tmleformula.inference.units import Grouping, SamplingDesign, Units
from tmleformula.sample.periods import Periods
from tmleformula.sample.record import Sample


@dataclass(frozen=True)
class Merged:
    """What is kept of rows that were merged into their means."""

    into: Array  # For each of those rows.
    counts: Array  # For each mean.
    inverse_sizes: Array  # Its variance, if its rows were independent with variance 1.
    within: float  # The variance of rows about their own mean.


@dataclass(frozen=True)
class Panel:
    """`period`, `cohort`, `drawn` and the codes of `unit` have a value for each of `rows`."""

    rows: Sample  # The long table's settled rows. Their arms mean nothing yet.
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
    roles: Roles  # As the user wrote them.
    eligible: Array | None = None  # For a triple difference, whether each row is.
    triple: str = ""  # Its column.
    cohort_slopes: Array | None = None  # Of each cohort's log odds: (cohorts, columns)
    merged: Merged | None = None

    def count(self, rows: Array) -> int:
        """How many of the table's rows some of these stand for, given their positions."""
        return len(rows) if self.merged is None else int(self.merged.counts[rows].sum())

    @property
    def n_parts(self) -> int:
        """The arms in each group: by eligibility, and then in cross-sections by period."""
        return self.rows.n_arms // 2

    @cached_property
    def _varying(self) -> frozenset[Column]:
        """The models' dense columns that change within some unit."""
        if self.grid is None:
            return frozenset()
        designs = (self.rows.outcome_design, self.rows.treatment_design)
        columns = {c: values for design in designs for c, values in design.dense_covariates()}
        return frozenset(column for column, values in columns.items() if self.varies(values))

    @cached_property
    def changing(self) -> frozenset[Column]:
        """Those of them that are not frozen."""
        return frozenset(column for column in self._varying if not is_frozen(column.term))

    @cached_property
    def is_steady(self) -> bool:
        """Whether every unit is seen throughout, with the same covariates and the same weight."""
        if self.grid is None or self._varying or ((self.grid >= 0) != (self.grid[0] >= 0)).any():
            return False
        return not (self.rows.outcome_design.factors or self.varies(self.rows.weights))

    @cached_property
    def _some_row(self) -> Array:
        """For each row, one of its unit's. A row that is not used stands for itself."""
        assert self.grid is not None
        return np.where(
            self.cohort >= 0, self.grid.max(axis=0)[self.drawn], np.arange(len(self.drawn))
        )

    def varies(self, values: Array) -> bool:
        """Within some unit of a panel."""
        return bool((values != values[self._some_row]).any())

    def cohort_name(self, cohort: int) -> str:
        return self.late[cohort] if cohort in self.late else self.periods.names[cohort]

    def take(self, rows: Array) -> Panel:
        """Some of the rows, in order, among the same periods and units."""
        places = np.full(len(self.period) + 1, -1)
        places[rows] = np.arange(len(rows))
        merged = self.merged and replace(
            self.merged,
            counts=self.merged.counts[rows],
            inverse_sizes=self.merged.inverse_sizes[rows],
        )
        return replace(
            self,
            merged=merged,
            rows=self.rows.take(rows),
            period=self.period[rows],
            cohort=self.cohort[rows],
            unit=self.unit and replace(self.unit, codes=self.unit.codes[rows]),
            drawn=self.drawn[rows],
            eligible=None if self.eligible is None else self.eligible[rows],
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
    part: Array  # Which of its group's arms each is in.
    later: Array | None = None  # For a change, its other row.


def two_periods(panel: Panel, cohorts: Array, base: int, period: int) -> TwoPeriods:
    """`cohorts` says for each, and lastly for the never treated, whether it is wanted."""
    outcome, is_wanted = panel.rows.outcome, np.append(cohorts, False)  # For UNKNOWN.
    if panel.grid is None:
        rows = np.flatnonzero((panel.period == base) | (panel.period == period))
        rows = rows[is_wanted[panel.cohort[rows]]]
        if panel.within_units:
            rows = rows[_is_seen_in_both(panel, rows, base)]
        is_later = panel.period[rows] != base
        return TwoPeriods(rows, outcome[rows], 2 * _eligibility(panel, rows) + is_later)
    start, end = panel.grid[base], panel.grid[period]
    units = np.flatnonzero((start >= 0) & (end >= 0) & is_wanted[panel.cohort[start]])
    start, end = start[units], end[units]
    earlier, later = (start, end) if base < period else (end, start)
    return TwoPeriods(earlier, outcome[end] - outcome[start], _eligibility(panel, earlier), later)


def _eligibility(panel: Panel, rows: Array) -> Array:
    is_eligible = np.zeros(len(rows), bool) if panel.eligible is None else panel.eligible[rows]
    return is_eligible.view(np.int8)


def is_frozen(term: str) -> bool:
    """Whether a term is taken as it was at the start of a change."""
    return re.search(r"(?<![\w.`])baseline\(", term) is not None


def _is_seen_in_both(panel: Panel, rows: Array, base: int) -> Array:
    assert panel.unit is not None
    units, is_seen = panel.unit.codes[rows], np.zeros((2, len(panel.unit.labels)), bool)
    is_seen[(panel.period[rows] == base).view(np.int8), units] = True
    return np.asarray(is_seen[0, units] & is_seen[1, units])
