"""Covariates that a panel recorded in some of its waves only."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tmleformula.designs.did.panel.cohorts import Layout, varying_unit
from tmleformula.errors import listed
from tmleformula.formula.quoting import literal
from tmleformula.sample.settle import Settled

_SHARE_WORTH_FILLING = 0.1
_ADVICE_TO_IMPUTE = " To keep the "  # How that sentence starts, in the note on dropped rows.


def notes_on_gaps(settled: Settled, layout: Layout, *, is_panel: bool) -> list[str]:
    """The settled table's notes. Where units have their own values to fill gaps with, say so.

    impute() would give all units one value in those waves, and so adjust for nothing there.
    """
    methods = {
        name: method
        for name, column in settled.covariates.columns.items()
        if (method := _way_to_fill(column, layout, is_panel))
    }
    if not methods:
        return list(settled.notes)
    assert layout.unit is not None
    name, method = next(iter(methods.items()))
    time, unit, column = map(literal, (layout.periods.column, layout.unit.name, name))
    action = "Carry each unit's value forward"
    if method != "ffill()":
        action = "If the treatment cannot have changed it, copy each unit's value"
    return [
        *(note.partition(_ADVICE_TO_IMPUTE)[0] for note in settled.notes),
        f"Recorded in only some of a unit's periods: {listed(methods)}. impute() would adjust for "
        f"nothing in the others. {action}: data = data.sort_values({time}); data[{column}] = "
        f"data.groupby({unit})[{column}].{method}",
    ]


def _way_to_fill(column: pd.Series[Any], layout: Layout, is_panel: bool) -> str | None:
    """The pandas method for a column that is fixed within units, or that whole waves lack."""
    enough = _SHARE_WORTH_FILLING * len(column)
    if layout.unit is None or column.isna().sum() <= enough:
        return None
    is_placed = layout.is_placed
    codes = pd.factorize(column)[0][is_placed]
    units, period, never = layout.unit.codes[is_placed], layout.period[is_placed], layout.never
    is_known = codes >= 0
    lacks_a_wave = is_panel and len(np.unique(period[is_known])) < len(layout.periods)
    is_fixed = varying_unit(codes, units, is_known) is None
    if not (lacks_a_wave or is_fixed):
        return None
    first_known = np.full(len(layout.unit.labels), never)
    np.minimum.at(first_known, units[is_known], period[is_known])
    can_be_filled = ~is_known & (first_known[units] < never)
    if np.count_nonzero(can_be_filled) <= enough:
        return None
    comes_later = can_be_filled & (first_known[units] > period)
    return 'transform("first")' if is_fixed and comes_later.sum() > enough else "ffill()"
