"""For how long each unit's history is whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.longitudinal.reading.layout import Layout
from tmleformula.errors import DataError, counted, listed
from tmleformula.sample.rows import Gaps, tally

_MOST_LOST = 0.5  # Of the units. If more start late or have gaps, the table was not meant so.
_TIMES_THE_HAZARD = 3  # Gaps that end in an event so much more often than rows do are its doing.
_NEVER = 0.001  # A chance that is too small to explain that.
_CARRY_FORWARD = "Carry each unit's last known value forward, as data.groupby(unit)[x].ffill() does"


@dataclass(frozen=True)
class Usable:
    """Each array is (periods, units)."""

    rows: Array
    has_outcome: Array
    is_final: bool  # Whether each unit has one outcome, which all its rows repeat.
    notes: tuple[str, ...]


def on_grid(layout: Layout, values: Array) -> Array:
    """From the cells that have a row, to all of them."""
    cells = np.zeros(layout.grid.shape, values.dtype)
    cells[layout.grid >= 0] = values
    return cells


def first_period(layout: Layout, gaps: Gaps, backs: Mapping[str, int]) -> int:
    """The first in which every lag exists, and some row has all its values.

    `gaps` are for the cells of the grid that have a row. `backs` say how far each lag goes.
    """
    by_column = {name: on_grid(layout, own) for name, own in gaps.items()}
    is_whole = (layout.grid >= 0) & ~np.any([*by_column.values()], axis=0)
    for name, own in by_column.items():
        lacking = np.flatnonzero(own[: backs.get(name, 0)].any(axis=1))
        is_whole[: lacking.max(initial=-1) + 1] = False
    if not is_whole.any():
        raise DataError(f"No row has all its values. They are missing in {tally(gaps)}.")
    return int(is_whole.any(axis=1).argmax())


def usable_rows(
    layout: Layout, gaps: Gaps, periods: range, outcome: Array, is_known: Array
) -> Usable:
    """A unit counts if it reaches the first of the `periods`, and until it lacks a row or a value.

    Its rows before those serve as history.
    """
    is_row, known, first = layout.grid >= 0, on_grid(layout, is_known), periods.start
    is_final = layout.causes is None and _is_repeated(on_grid(layout, outcome), known)
    if is_final:
        known[:-1] = False
    is_row[periods.stop :] = known[periods.stop :] = False
    missing = {name: on_grid(layout, own) & is_row for name, own in gaps.items()}
    rows = is_row & ~np.any([*missing.values()], axis=0)
    missing["the outcome"] = is_row & np.asarray(known.any(axis=1))[:, None] & ~known
    missing["the outcome"][:first] = False
    rows[1:] &= np.logical_and.accumulate((rows & ~missing["the outcome"])[:-1])
    rows &= rows[first]
    notes = _losses(
        layout, is_row, rows, first, {n: own for n, own in missing.items() if own.any()}
    )
    return Usable(rows, rows & known, is_final, tuple(notes))


def _is_repeated(outcome: Array, is_known: Array) -> bool:
    example = np.take_along_axis(outcome, is_known.argmax(axis=0)[None], axis=0)
    return bool(is_known.sum(axis=0).max() > 1 and not (is_known & (outcome != example)).any())


def _losses(layout: Layout, is_row: Array, rows: Array, first: int, missing: Gaps) -> Iterator[str]:
    """Notes on the rows that cannot be used. If they are too many, or too telling, an error."""
    periods, is_lost = layout.periods, is_row & ~rows
    when, goes_on = f"{periods.column} = {periods.names[first]}", is_row[first:].any(axis=0)
    if count := int((is_row.any(axis=0) & ~goes_on).sum()):
        yield (
            f"{counted(count, 'unit')} ended before {when}, the first period with every lag and "
            "value. The estimates are for the others. To start earlier, write lag(x).fillna(0)."
        )
    in_values = f" Values are missing in {tally(missing)}." if missing else ""
    faults = {
        f"no whole row at {when}": (goes_on & ~rows[first], "They are left out."),
        "a gap": (is_lost.any(axis=0) & rows[first], "They count as dropping out there."),
    }
    for fault, (is_so, reading) in faults.items():
        if not (count := int(is_so.sum())):
            continue
        found = (
            f"{counted(count, 'unit')}, such as {layout.who(int(is_so.argmax()))}, with {fault}."
        )
        if count > _MOST_LOST * goes_on.sum():
            advice = (
                f"{_CARRY_FORWARD}, or write impute(x). An outcome must be known for most units "
                "in a period, or for none."
                if missing
                else f"Every unit needs a row in each period until it leaves, and the periods are "
                f"{listed(periods.names)}. Count time from each unit's start, in whole periods."
            )
            raise DataError(f"There are {found}{in_values} That is most of them. {advice}")
        if layout.causes is not None:
            reading += _lost_events(layout.causes > 0, is_row, is_lost & is_so, in_values)
        yield f"{found} {reading}{in_values}"


def _lost_events(is_event: Array, is_row: Array, is_lost: Array, in_values: str) -> str:
    from scipy.special import bdtrc

    is_first = is_lost & (is_lost.cumsum(axis=0) == 1)
    events, size, hazard = (
        int(is_event[is_first].sum()),
        int(is_first.sum()),
        is_event[is_row].mean(),
    )
    if events > _TIMES_THE_HAZARD * hazard * size and bdtrc(events - 1, size, hazard) < _NEVER:
        raise DataError(
            f"{events:,} of the {size:,} first rows that have or follow a gap hold an event, "
            f"against {hazard:.1%} of all rows.{in_values} Dropping them would understate "
            f"every risk. {_CARRY_FORWARD}."
        )
    return f" Their {counted(is_event[is_lost].sum(), 'later event')} cannot count." * bool(
        is_event[is_lost].any()
    )
