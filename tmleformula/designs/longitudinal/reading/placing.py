"""Reads the columns that place each row: its unit, its period, and any event."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.designs.longitudinal.reading import layout as layouts
from tmleformula.designs.survival.reading.causes import read_causes
from tmleformula.designs.survival.reading.outcome import read_time
from tmleformula.errors import DataError, FormulaError, TMLEError, counted
from tmleformula.formula.expression import Expression, Scope
from tmleformula.formula.roles import Roles
from tmleformula.formula.table import Table
from tmleformula.formula.terms import columns_of
from tmleformula.inference.units import Grouping
from tmleformula.sample import checks
from tmleformula.sample.columns import gappy_integers, read_column
from tmleformula.sample.periods import distinct, read_periods
from tmleformula.sample.rows import find_gaps, tally


@dataclass(frozen=True)
class Shape:
    """The arguments that say how the table is laid out."""

    unit: str
    time: str | None
    every: float | None


def read_layout(
    series: Mapping[str, pd.Series[Any]], roles: Roles, shape: Shape, scope: Scope
) -> layouts.Layout:
    surv, unit, time = (
        roles.surv,
        scope.require(shape.unit),
        shape.time and scope.require(shape.time),
    )
    is_cut = surv is not None and surv.entry is not None
    if is_cut != (shape.every is not None) or (is_cut and time):
        raise TMLEError(
            "Rows with a start and a stop take Surv(start, stop, event) and every=, which is the "
            "length of a period. A row for each period takes time=, and no every=."
        )
    if surv is not None and not is_cut:
        time = time or surv.time.column
        if time is None or surv.time.column != time:
            raise FormulaError(
                f"The time in Surv() must be the column of periods, and is {surv.time.label}. The "
                "event is 1 in the row of the period in which it came, and 0 in the others."
            )
    if not (is_cut or time) or time == unit:
        raise TMLEError("time= must name the column of periods, which is not the unit's.")
    parts = [Expression.of_column(own) for own in (unit, time) if own]
    parts += [own for own in (surv.time, surv.entry) if own] if surv else []
    events = [roles.outcome, *(surv.competing or ())] if surv else []
    reads = {name: read_column(series[name], name) for name in columns_of((*parts, *events))}
    if not len(series[unit]):
        raise DataError("The table has no rows.")
    if gaps := find_gaps(parts, reads, scope):
        raise DataError(
            f"Every row needs its unit and its time, and values are missing in {tally(gaps)}."
        )
    checks.check_not_rounded(reads[unit].values, unit, was_single=reads[unit].was_single)
    units, size = Grouping(unit, *distinct(reads[unit])), len(series[unit])
    table = Table(
        {name: own.on_rows(None) for name, own in reads.items()},
        size,
        size,
        scope,
        gappy_integers(reads),
    )
    causes = None
    if surv is not None:
        known = np.flatnonzero(
            ~np.any([np.zeros(size, bool), *find_gaps(events, reads, scope).values()], axis=0)
        )
        causes = np.full(size, np.nan)
        causes[known] = read_causes(surv, roles.outcome, table.take(known), np.full(1, np.inf))
        if surv.entry is not None and shape.every is not None:
            if len(known) < size:
                raise DataError(
                    f"{roles.outcome.label} is missing in {counted(size - len(known), 'row')}."
                )
            starts, stops = (
                read_time(own, roles.outcome, table, has_entry=True)
                for own in (surv.entry, surv.time)
            )
            return layouts.by_cutting(units, starts, stops, causes, shape.every, surv.time.label)
    assert time is not None
    return layouts.by_periods(units, *read_periods(reads[time], time, series[time].dtype), causes)
