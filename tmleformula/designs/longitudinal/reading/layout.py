"""Which of the table's rows is each unit's in each period."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted
from tmleformula.inference.units import Grouping
from tmleformula.sample.columns import level_name
from tmleformula.sample.periods import MAX_PERIODS, Periods

_DECIMALS = 6  # A time that is a whole number of intervals to so many is on their edge.
_ENOUGH_UNITS = 10  # So many do not all have their event in their first row by chance.


@dataclass(frozen=True)
class Layout:
    unit: Grouping  # Its codes are those of the table's rows.
    periods: Periods
    grid: Array  # (periods, units): the row, or -1.
    causes: Array | None = None  # Likewise, how the period ended. NaN where that is not known.
    notes: tuple[str, ...] = ()

    def who(self, unit: int) -> str:
        return f"{self.unit.name} = {level_name(self.unit.labels[unit])}"


def by_periods(unit: Grouping, periods: Periods, period: Array, causes: Array | None) -> Layout:
    """`causes` are those of the table's rows, if the outcome is a time to an event."""
    rows, grid = np.arange(len(period)), np.full((len(periods), len(unit.labels)), -1)
    grid[period, unit.codes] = rows
    layout = Layout(unit, periods, grid)
    if (is_extra := grid[period, unit.codes] != rows).any():
        row = int(is_extra.argmax())
        raise DataError(
            f"{layout.who(unit.codes[row])} has several rows with {periods.column} = "
            f"{periods.names[period[row]]}, and the table has {is_extra.sum():,} too many in all. "
            "Each unit needs one row for each period."
        )
    return layout if causes is None else _to_the_event(layout, np.where(grid >= 0, causes[grid], 0))


def _to_the_event(layout: Layout, causes: Array) -> Layout:
    """Without the rows that follow a unit's first event."""
    has_event, is_row = causes > 0, layout.grid >= 0
    is_after = is_row & (has_event.cumsum(axis=0) > has_event)
    goes_on = np.asarray(is_after.any(axis=0))
    _check_event_is_dated(layout.unit, goes_on, (has_event == is_row).all(axis=0))
    grid = np.where(is_after, -1, layout.grid)
    return replace(layout, grid=grid, causes=causes * ~is_after, notes=_noted(is_after))


def _check_event_is_dated(unit: Grouping, goes_on: Array, is_in_all_rows: Array) -> None:
    """For each unit, whether it has rows after its event, and whether all its rows show one."""
    if goes_on.sum() >= _ENOUGH_UNITS and is_in_all_rows[goes_on].all():
        raise DataError(
            f"The event is 1 in all the rows of {unit.name} = "
            f"{level_name(unit.labels[int(goes_on.argmax())])} and of {goes_on.sum() - 1:,} other "
            "units, so it seems to say whether it ever came. It must be 1 only in the row in which "
            "it did."
        )


def _noted(is_after: Array) -> tuple[str, ...]:
    count = counted(int(is_after.sum()), "row")
    return (f"{count} dropped for coming after the unit's first event.",) if is_after.any() else ()


def by_cutting(
    unit: Grouping, starts: Array, stops: Array, causes: Array, every: float, name: str
) -> Layout:
    """An interval takes the row that is in force as it starts.

    One that a unit leaves early counts as survived if it saw at least half, and else as not seen.
    """
    origin, order = starts.min(), np.lexsort((starts, unit.codes))
    begins, ends = (np.round((own[order] - origin) / every, _DECIMALS) for own in (starts, stops))
    units, causes = unit.codes[order], causes[order]
    is_first = np.diff(units, prepend=-1) != 0
    _check_in_order(unit, units, begins, ends, is_first)
    events: Array = np.cumsum(causes > 0) - (causes > 0)
    is_after: Array = events > events[is_first][units]
    _check_event_is_dated(
        unit, np.bincount(units, is_after) > 0, np.bincount(units, causes == 0) == 0
    )
    order, units, causes, begins, ends = (
        own[~is_after] for own in (order, units, causes, begins, ends)
    )

    first, last = np.ceil(begins).astype(np.intp), np.ceil(ends).astype(np.intp)
    if not 2 <= (size := int(last.max())) <= MAX_PERIODS:
        raise DataError(
            f"every={every:g} cuts {name}, which runs from {origin:g} to {stops.max():g}, into "
            f"{counted(size, 'interval')}. It needs from 2 to {MAX_PERIODS:,}."
        )
    counts, grid = last - first, np.full((size, len(unit.labels)), -1)
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    grid[first.repeat(counts) + within, units.repeat(counts)] = order.repeat(counts)
    is_last, by_cell = np.diff(units, append=-1) != 0, np.zeros(grid.shape)
    is_unseen = (causes == 0) & (last - ends > 0.5)
    by_cell[last[is_last] - 1, units[is_last]] = np.where(is_unseen, np.nan, causes)[is_last]

    values = pd.Index([float(f"{origin + every * k:.10g}") for k in range(1, size + 1)])
    periods = Periods(name, values, tuple(map(level_name, values)))
    return Layout(unit, periods, grid, by_cell, _noted(is_after))


def _check_in_order(
    unit: Grouping, units: Array, begins: Array, ends: Array, is_first: Array
) -> None:
    faults = {
        "a row whose stop is not after its start": ends <= begins,
        "two rows that overlap": ~is_first & (begins < np.roll(ends, 1)),
    }
    for fault, is_so in faults.items():
        if is_so.any():
            who = level_name(unit.labels[units[is_so.argmax()]])
            count = counted(len(np.unique(units[is_so])), "unit")
            raise DataError(f"{unit.name} = {who} has {fault}. That is so for {count}.")
