"""For how long each unit's history is whole."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.longitudinal.reading.layout import Layout
from tmleformula.errors import DataError, counted, listed
from tmleformula.sample.rows import Gaps, tally

_MOST_LOST = 0.5  # Of the units. If more start late or have gaps, the periods were not meant so.


@dataclass(frozen=True)
class Usable:
    """Each array is (periods, units)."""

    first: int  # The periods before it serve only as history.
    rows: Array
    has_outcome: Array
    is_final: bool  # Whether each unit has one outcome, which all its rows repeat.
    notes: tuple[str, ...]


def usable_rows(
    layout: Layout, gaps: Gaps, backs: Mapping[str, int], outcome: Array, is_known: Array
) -> Usable:
    """`gaps` and the outcome are for the cells of the grid that have a row. `backs` are the lags'.

    A unit counts from the first period, until it lacks a row or a value.
    """
    is_row, names = layout.grid >= 0, layout.periods.names
    by_column = {name: on_grid(layout, own) for name, own in gaps.items()}
    is_whole = is_row & ~np.any([*by_column.values()], axis=0)
    lacking = [
        np.flatnonzero(own[: backs.get(name, 0)].any(axis=1)) for name, own in by_column.items()
    ]
    first = max(
        [int(is_whole.any(axis=1).argmax()), *(int(own[-1]) + 1 for own in lacking if len(own))]
    )
    if not is_whole[first:].any():
        raise DataError(f"No row has all its values. They are missing in {tally(gaps)}.")
    is_row[:first], is_whole[:first], known = False, False, on_grid(layout, is_known)
    known[:first] = False
    is_final = layout.causes is None and _is_repeated(on_grid(layout, outcome), known)
    if is_final:
        known[:-1] = False

    is_measured = np.asarray(known.any(axis=1))[:, None]
    goes_on = is_whole & (known | ~is_measured)
    rows = is_whole.copy()
    rows[first + 1 :] &= np.logical_and.accumulate(goes_on[first:-1])
    when, notes = f"{layout.periods.column} = {names[first]}", []
    is_lost = (is_row & ~rows).any(axis=0)
    causes = {name: own & is_row for name, own in by_column.items()} | {
        "the outcome": is_row & is_measured & ~known
    }
    causes = {name: own for name, own in causes.items() if own.any()}
    missing = f" Values are missing in {tally(causes)}." if causes else ""
    faults = {
        f"no whole row at {when}": (is_lost & ~rows[first], "They are left out."),
        "a gap in their rows or values": (
            is_lost & rows[first],
            "They count as dropping out there.",
        ),
    }
    for fault, (is_so, reading) in faults.items():
        if count := int(is_so.sum()):
            example = layout.who(int(is_so.argmax()))
            found = f"{counted(count, 'unit')}, such as {example}, with {fault}."
            if count > _MOST_LOST * is_row.any(axis=0).sum():
                raise DataError(
                    f"There are {found}{missing} That is most of them. Every unit needs a row in "
                    f"each period until it leaves, and the periods are {listed(names)}. Count "
                    "time from each unit's start, in whole periods."
                )
            notes.append(f"{found} {reading}")
    return Usable(
        first, rows, rows & known, is_final, (*notes, *[missing.strip()] * bool(notes and causes))
    )


def on_grid(layout: Layout, values: Array) -> Array:
    """From the cells that have a row, to all of them."""
    cells = np.zeros(layout.grid.shape, values.dtype)
    cells[layout.grid >= 0] = values
    return cells


def _is_repeated(outcome: Array, is_known: Array) -> bool:
    example = np.take_along_axis(outcome, is_known.argmax(axis=0)[None], axis=0)
    return bool(is_known.sum(axis=0).max() > 1 and not (is_known & (outcome != example)).any())
