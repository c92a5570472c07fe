"""How each row's follow-up ended, from the event and the competing events of Surv()."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Categories
from tmleformula.formula.quoting import as_code, code_of
from tmleformula.formula.roles import Surv
from tmleformula.formula.table import Table
from tmleformula.sample.columns import TRUTH, level_name

_MOST_CAUSES = 10  # A status with more values than this is a measurement, and not a list of causes.
# In such a column 1 is as often the rows without an event, as in CDISC's CNSR, as those with one.
_NOT_AN_EVENT = re.compile(r"cnsr|(?<!un)censor|cens(?![a-z])|alive|^(is_?)?(surviv(ed|or)|living)")
_WHY_IT_MATTERS = "Counting a competing event as censoring would overstate the risk."


def read_causes(surv: Surv, event: Expression, table: Table, times: Array) -> Array:
    """0 for censoring, 1 for the event, and from 2 on for the competing events."""
    causes = _read_status(surv, event, table, times).astype(np.intp)
    if not causes.any():
        raise DataError(
            f"There are no events: {event.label} is 0, which means censored, in all "
            f"{len(causes):,} rows."
        )
    if surv.competing is None:
        _check_others_are_alike(surv, event, table, causes == 0)
    named = (event, *(surv.competing or ()))
    for cause, own in enumerate(named[1:], 2):
        is_own = _read_status(surv, own, table, times, is_competing=True) == 1
        if (both := causes[is_own & (causes > 0)]).size:
            other = named[both[0] - 1]
            raise DataError(
                f"Both {other.label} and {own.label} hold in {counted(len(both), 'row')}, but only "
                f"one event can come first. If {surv.time.label} is the time of the former there, "
                f"write the latter as (({code_of(own)}) == 1) & (({code_of(other)}) == 0)."
            )
        causes[is_own] = cause
    return causes


def _times_of(surv: Surv) -> str:
    return ", ".join(code_of(own) for own in (surv.entry, surv.time) if own)


def _name(value: object) -> str:
    return repr(value) if isinstance(value, str) else level_name(value)


def _check_others_are_alike(surv: Surv, event: Expression, table: Table, is_other: Array) -> None:
    """Refuse an event that picks some values of a status, and leaves several."""
    if len(event.columns) > 1 or event.columns[0] in surv.time.columns:
        return
    status = pd.Series(table.columns[event.columns[0]])
    others = status[is_other].drop_duplicates().sort_values().tolist()
    if len(others) > 1 and status.nunique() <= _MOST_CAUSES:
        column, call = as_code(event.columns[0]), f"Surv({_times_of(surv)}, {code_of(event)}"
        raise DataError(
            f"Where {event.label} does not hold, {event.columns[0]} takes the values "
            f"{listed(map(_name, others), _MOST_CAUSES)}. If one is an event that rules out this "
            f"one, as another death does, name it: {call}, competing={column} == "
            f"{_name(others[-1])}). If all mean that follow-up ended, write {call}, "
            f"competing=False). {_WHY_IT_MATTERS}"
        )


def _read_status(
    surv: Surv, event: Expression, table: Table, times: Array, *, is_competing: bool = False
) -> Array:
    factor = evaluate(event, table)
    if isinstance(factor, Categories):
        values = factor.levels.tolist()
        truths = [TRUTH.get(str(level).lower()) for level in values]
        status = None if None in truths else np.array(truths, float)[factor.codes]
    else:
        values = np.unique(factor).tolist()
        status = factor if set(values) <= {0, 1} else None
    is_misnamed = event.column is not None and bool(_NOT_AN_EVENT.search(event.column.lower()))
    if status is not None and not is_misnamed:
        return status
    names = [_name(value) for value in values[: _MOST_CAUSES + 1]]
    verb = "holds the labels" if isinstance(values[0], str) else "takes the values"
    found = f"{verb} {listed(names)}"
    if is_competing:
        raise DataError(
            f"The competing event {event.label} {found}. Say which of them it is, as in "
            f"competing={code_of(event)} == {names[-1]}."
        )
    advice = _how_to_write(_times_of(surv), code_of(event), names, times, is_misnamed=is_misnamed)
    raise DataError(f"The event {event.label} {found}{advice}")


def evaluate(expression: Expression, table: Table) -> Array | Categories:
    """One column of floats, or else labels."""
    factor = Evaluator(expression).factor(table)
    if isinstance(factor, Categories):
        is_numeric = factor.levels.dtype.kind in "iuf"
        return factor.levels.to_numpy(float)[factor.codes] if is_numeric else factor
    if len(factor.columns) > 1:
        raise FormulaError(f"Surv() takes single columns, and {expression.label} is several.")
    return next(iter(factor.columns.values())).astype(float)


def _how_to_write(
    time: str, status: str, names: list[str], times: Array, *, is_misnamed: bool
) -> str:
    """Which value is the event cannot be told, so none is preferred."""
    if len(names) > 2 and np.isin(times, (0, 1)).all():
        return f", and the time only 0 and 1. Write Surv({status}, {time})."
    if len(names) <= 2:
        doubt = "its name suggests that it marks the rows without one"
        doubt = doubt if is_misnamed else "Surv() must know which of them is the event"
        choices = (f"Surv({time}, {status} == {name}) if {name} is the event" for name in names)
        return f", and {doubt}. Write {', or '.join(choices)}."
    if len(names) > _MOST_CAUSES:
        return ". It must be 1 where the time ends in the event, and 0 where it is censored."
    if is_misnamed and names[0] == "0":
        return (
            ". If 0 is the event and the others are reasons for censoring, as in CDISC's tables, "
            f"write Surv({time}, {status} == 0, competing=False)."
        )
    competing = (
        f"{status} == {names[2]}" if len(names) == 3 else f"{status}.isin([{', '.join(names[2:])}])"
    )
    return (
        f". Say which is the event, and which are competing events. If {names[0]} means censored "
        f"and {names[1]} is the event, write Surv({time}, {status} == {names[1]}, "
        f"competing={competing}). For the first event of any kind, write Surv({time}, {status} != "
        f"{names[0]}). {_WHY_IT_MATTERS}"
    )
