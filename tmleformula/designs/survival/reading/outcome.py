"""The time and the event of Surv(time, event), from their columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, TMLEError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Categories
from tmleformula.formula.quoting import as_code, code_of
from tmleformula.formula.table import Table
from tmleformula.sample.build import Study, build_study
from tmleformula.sample.columns import TRUTH, level_name
from tmleformula.sample.record import Sample
from tmleformula.sample.settle import Request, Settled
from tmleformula.sample.ties import tied_times

_MOST_CAUSES = 10  # A status with more values than this is a measurement, and not a list of causes.
_STRAY_GAPS = 0.05  # A share of rows without a time or an event that is too small to be a pattern.
_ENOUGH_PEOPLE = 20  # So many clusters do not all end in their only event by chance.
# In such a column 1 is as often the rows without an event, as in CDISC's CNSR, as those with one.
_NOT_AN_EVENT = re.compile(r"cnsr|(?<!un)censor|cens(?![a-z])|alive|^(is_?)?(surviv(ed|or)|living)")


def check_survival_call(outcomes: Sequence[Settled], missing: str, *, has_durations: bool) -> None:
    """Refuse what Surv() cannot be combined with. `has_durations` is said of the horizons."""
    by_outcome = [settled.roles for settled in outcomes]
    for settled in outcomes:
        time, columns = settled.roles.time, settled.table.columns
        if has_durations and time and all(columns[n].dtype.kind not in "mM" for n in time.columns):
            raise TMLEError(
                f"times holds durations, but {time.label} is a plain number, whose unit is not "
                "known. Give the horizons as numbers, in that unit."
            )
    if by_outcome[0].instrument is not None:
        raise FormulaError(
            "Surv() cannot be combined with an instrument: censoring may depend on the treatment "
            "taken, which this design does not model. For the effect of the instrument itself, "
            f"put {by_outcome[0].instrument.label} in the treatment's place."
        )
    if missing == "model" and all(roles.time is not None for roles in by_outcome):
        raise TMLEError(
            'missing="model" cannot apply to Surv(), whose censoring is always modelled. Leave it '
            "out, and give a row that was lost the last time it was seen, with an event of 0."
        )
    names = [roles.outcome.label for roles in by_outcome]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise FormulaError(
            f"Two outcomes would both be named {repeated[0]}, as Surv() takes the name of its "
            "event. Analyse them in two calls, or copy that column under another name."
        )


def read_study(request: Request, settled: Settled, *, for_glm: bool) -> Study:
    read = partial(_read_follow_up, horizons=request.times)
    study = build_study(request, settled, for_glm=for_glm, read_follow_up=read)
    _check_follow_up(study.sample, settled.n_without_follow_up)
    return study


def _check_has_arms(treatment: Expression, table: Table) -> None:
    factor = Evaluator(treatment).factor(table)
    if isinstance(factor, Categories) or len(factor.columns) > 1:
        return
    if (count := len(np.unique(list(factor.columns.values())))) > 2:
        name = code_of(treatment)
        raise DataError(
            f"Surv() compares arms, and the treatment {treatment.label} has {count:,} different "
            f"numbers. A dose has no single curve for each arm. Write C({name}) for one arm per "
            f"value, or I({as_code(name)} > c) for two arms."
        )


def _read_follow_up(settled: Settled, horizons: Sequence[float]) -> tuple[Array, Array]:
    """Each row's time, with a duration in days, and 1 if it ended in the event or else 0."""
    time, event, table = settled.roles.time, settled.roles.outcome, settled.table
    assert time is not None
    _check_has_arms(settled.roles.treatment, table)
    was_single = not settled.singles.isdisjoint(time.columns)
    times = tied_times(_read_time(time, event, table), horizons, was_single=was_single)
    if negative := np.count_nonzero(times < 0):
        raise DataError(
            f"The time {time.label} is negative in {counted(int(negative), 'row')}, down to "
            f"{times.min():g}. It must count from the start of treatment: correct those rows, "
            "or drop them if their follow-up ended before that."
        )
    status = _read_status(time, event, table, times)
    if not status.any():
        raise DataError(
            f"There are no events: {event.label} is 0, which means censored, in all "
            f"{len(status):,} rows."
        )
    return times, status


def _check_follow_up(sample: Sample, n_without_follow_up: int) -> None:
    """Refuse two shapes of table that would give wrong risks."""
    labels, n_censored = sample.labels, int(np.count_nonzero(sample.outcome == 0))
    if n_without_follow_up > max(n_censored, _STRAY_GAPS * sample.n_rows):
        raise DataError(
            f"{labels.time} or {labels.outcome} is missing in {counted(n_without_follow_up, 'row')}"
            f", and only {n_censored:,} of the others are censored. If the gaps are rows without "
            "an event, dropping them would overstate every risk: give each the time at which its "
            "follow-up ended, and an event of 0. If they are truly unknown, drop them first."
        )
    if not sample.units.is_clustered:
        return
    rows = pd.DataFrame({"time": sample.time, "cluster": sample.units.clusters[0]})
    times = rows.groupby("cluster").time
    is_event = (sample.outcome == 1) & (times.transform("size") > 1)
    is_last = rows.time == times.transform("max")
    if is_event.sum() < _ENOUGH_PEOPLE or not is_last[is_event].all() or rows.duplicated().any():
        return
    found = (
        f"In every cluster of {sample.units.design.clusters[0].name!r}, only the last "
        f"{labels.time} can have an event, so the table seems to have a row for each person "
        "and period."
    )
    if changing := int((pd.Series(sample.arm).groupby(rows.cluster).nunique() > 1).sum()):
        raise DataError(
            f"{found} {labels.treatment.name} changes within {changing:,} of them. That is a "
            "treatment over time, which Surv() cannot analyse: with one row for each person, the "
            "time survived while waiting for it would count as its effect."
        )
    raise DataError(
        f"{found} Surv() needs one row for each person, with the covariates of the first, and the "
        "time and the event of the last."
    )


def _read_time(time: Expression, event: Expression, table: Table) -> Array:
    if time.column is not None and table.columns[time.column].dtype.kind == "M":
        raise DataError(
            f"The time {time.label} holds dates, and Surv() needs how long each row was followed. "
            f"Subtract the date on which that began, as in Surv({code_of(time)} - start, "
            f"{code_of(event)})."
        )
    factor = _evaluate(time, table)
    if isinstance(factor, Categories):
        raise DataError(
            f"The time {time.label} must be numbers or durations, but holds the labels "
            f"{listed(map(repr, factor.levels))}."
        )
    return factor


def _read_status(time: Expression, event: Expression, table: Table, times: Array) -> Array:
    factor = _evaluate(event, table)
    if isinstance(factor, Categories):
        values = factor.levels.tolist()
        truths = [TRUTH.get(str(level).lower()) for level in values]
        status = None if None in truths else np.array(truths, float)[factor.codes]
    else:
        values = np.unique(factor).tolist()
        status = factor if set(values) <= {0, 1} else None
    is_misnamed = event.column is not None and bool(_NOT_AN_EVENT.search(event.column.lower()))
    if status is None or is_misnamed:
        raise DataError(_why_not_a_status(time, event, values, times, is_misnamed=is_misnamed))
    return status


def _evaluate(expression: Expression, table: Table) -> Array | Categories:
    """One column of floats, or else labels."""
    factor = Evaluator(expression).factor(table)
    if isinstance(factor, Categories):
        is_numeric = factor.levels.dtype.kind in "iuf"
        return factor.levels.to_numpy(float)[factor.codes] if is_numeric else factor
    if len(factor.columns) > 1:
        raise FormulaError(f"Surv() takes two single columns, and {expression.label} is several.")
    return next(iter(factor.columns.values())).astype(float)


def _why_not_a_status(
    time: Expression, event: Expression, values: list[object], times: Array, *, is_misnamed: bool
) -> str:
    """Which value is the event cannot be told, so none is preferred."""
    are_labels = isinstance(values[0], str)
    names = [repr(v) if are_labels else level_name(v) for v in values[: _MOST_CAUSES + 1]]
    found = f"The event {event.label} {'holds the labels' if are_labels else 'takes the values'} "
    found, start, status = found + listed(names), code_of(time), code_of(event)
    if len(values) > 2 and np.isin(times, (0, 1)).all():
        return f"{found}, and the time only 0 and 1. Write Surv({status}, {start})."
    if len(values) <= 2:
        doubt = "its name suggests that it marks the rows without one"
        doubt = doubt if is_misnamed else "Surv() must know which of them is the event"
        choices = (f"Surv({start}, {status} == {name}) if {name} is the event" for name in names)
        return f"{found}, and {doubt}. Write {', or '.join(choices)}."
    if len(values) > _MOST_CAUSES:
        return (
            f"{found}. It must be 1 where the time ends in the event, and 0 where it is censored."
        )
    if is_misnamed and values[0] == 0:
        return (
            f"{found}. If 0 is the event and the others are reasons for censoring, as in CDISC's "
            f"tables, write Surv({start}, {status} == 0)."
        )
    first_event = f"With the values of all events listed, Surv({start}, {status}.isin([...]))"
    if values[0] == 0:
        first_event = f"If 0 alone means censored, Surv({start}, {status} != 0)"
    return (
        f"{found}, and competing risks are not supported. {first_event} is the time to the first "
        "event of any kind. Counting the other causes as censoring would overstate one cause's "
        "risk."
    )
