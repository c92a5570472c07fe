"""The time and the event of Surv(time, event), from their columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, TMLEError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression, quoted
from tmleformula.formula.factors import Categories
from tmleformula.formula.table import Table
from tmleformula.sample.columns import TRUTH, level_name
from tmleformula.sample.record import Sample
from tmleformula.sample.settle import Settled

_MOST_CAUSES = 10  # A status with more values than this is a measurement, and not a list of causes.
_STRAY_GAPS = 0.05  # A share of rows without a time or an event that is too small to be a pattern.
_ENOUGH_PEOPLE = 20  # So many clusters do not all end in their only event by chance.
_NOT_AN_EVENT = re.compile(r"(is_?)?(cens|censor|censored|censoring|alive|survived)", re.IGNORECASE)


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


def check_has_arms(treatment: Expression, table: Table) -> None:
    factor = Evaluator(treatment).factor(table)
    if isinstance(factor, Categories) or len(factor.columns) > 1:
        return
    if (count := len(np.unique(list(factor.columns.values())))) > 2:
        name = _code(treatment)
        raise DataError(
            f"Surv() compares arms, and the treatment {treatment.label} has {count:,} different "
            f"numbers. A dose has no single curve for each arm. Write C({name}) for one arm per "
            f"value, or I({name} > c) for two arms."
        )


def read_survival(time: Expression, event: Expression, table: Table) -> tuple[Array, Array]:
    """Each row's time, with a duration in days, and 1 if it ended in the event or else 0."""
    times, status = _read_time(time, event, table), _read_status(time, event, table)
    values = np.unique(status).tolist()
    if not set(values) <= {0, 1}:
        raise DataError(_why_not_a_status(time, event, values, times))
    if values == [0]:
        raise DataError(
            f"There are no events: {event.label} is 0, which means censored, in all "
            f"{len(status):,} rows."
        )
    return times, status


def check_follow_up(sample: Sample, n_without_follow_up: int) -> None:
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
    if is_event.sum() >= _ENOUGH_PEOPLE and is_last[is_event].all() and not rows.duplicated().any():
        raise DataError(
            f"In every cluster of {sample.units.design.clusters[0].name!r}, only the last "
            f"{labels.time} can have an event, so the table seems to have a row for each person "
            "and period. Surv() needs one row for each person: keep each one's last."
        )


def event_notes(sample: Sample) -> Iterator[str]:
    name = sample.labels.outcome
    if _NOT_AN_EVENT.fullmatch(name):
        yield (
            f"{name} = 1 is taken as the event. If it marks the rows without one, write "
            f"Surv({sample.labels.time}, {name} == 0)."
        )


def _read_time(time: Expression, event: Expression, table: Table) -> Array:
    if time.column is not None and table.columns[time.column].dtype.kind == "M":
        raise DataError(
            f"The time {time.label} holds dates, and Surv() needs how long each row was followed. "
            f"Subtract the date on which that began, as in Surv({_code(time)} - start, "
            f"{_code(event)})."
        )
    factor = _evaluate(time, table)
    if isinstance(factor, Categories):
        raise DataError(
            f"The time {time.label} must be numbers or durations, but holds the labels "
            f"{listed(map(repr, factor.levels))}."
        )
    if negative := np.count_nonzero(factor < 0):
        raise DataError(
            f"The time {time.label} is negative in {counted(int(negative), 'row')}, down to "
            f"{factor.min():g}. It must count from the start of treatment: correct those rows, "
            "or drop them if their follow-up ended before that."
        )
    return factor


def _read_status(time: Expression, event: Expression, table: Table) -> Array:
    factor = _evaluate(event, table)
    if not isinstance(factor, Categories):
        return factor
    words = [str(level).lower() for level in factor.levels]
    if not all(word in TRUTH for word in words):
        raise DataError(
            f"The event {event.label} holds the labels {listed(map(repr, factor.levels))}. Say "
            f"which is the event, as in Surv({_code(time)}, {_code(event)} == "
            f"{factor.levels[-1]!r}). Every other row then counts as censored."
        )
    return np.array([TRUTH[word] for word in words], float)[factor.codes]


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
    time: Expression, event: Expression, values: list[float], times: Array
) -> str:
    names = [level_name(value) for value in values[:_MOST_CAUSES]]
    found, start = f"The event {event.label} takes the values {listed(names)}", _code(time)
    if len(values) > 2 and np.isin(times, (0, 1)).all():
        return f"{found}, and the time only 0 and 1. Write Surv({_code(event)}, {start})."
    if len(values) <= 2:
        return (
            f"{found}, and Surv() needs 1 for an event and 0 for censoring. Say which value is "
            f"the event, as in Surv({start}, {_code(event)} == {names[-1]})."
        )
    if len(values) > _MOST_CAUSES:
        return (
            f"{found}. It must be 1 where the time ends in the event, and 0 where it is censored."
        )
    return (
        f"{found}, and competing risks are not supported. If {names[0]} means censored, "
        f"Surv({start}, {_code(event)} != {names[0]}) is the time to the first event of any kind. "
        "Counting the other causes as censoring would overstate one cause's risk."
    )


def _code(expression: Expression) -> str:
    """As it can be written inside Surv()."""
    return expression.label if expression.column is None else quoted(expression.column)
