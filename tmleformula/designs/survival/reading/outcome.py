"""The follow-up that Surv() describes, from its columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.reading.causes import evaluate, read_causes
from tmleformula.designs.survival.reading.horizons import time_label, written_time
from tmleformula.designs.survival.reading.people import check_one_row_each
from tmleformula.designs.survival.reading.risk_sets import follow_up_of
from tmleformula.errors import DataError, FormulaError, TMLEError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Categories
from tmleformula.formula.quoting import as_code, code_of
from tmleformula.formula.table import Table
from tmleformula.sample.build import Study, build_study
from tmleformula.sample.record import FollowUp, Sample
from tmleformula.sample.settle import Request, Settled
from tmleformula.sample.ties import tied_times

_STRAY_ROWS = 0.05  # A share of rows with a fault that is too small to be a pattern.


def check_survival_call(outcomes: Sequence[Settled], missing: str, *, has_durations: bool) -> None:
    """Refuse what Surv() cannot be combined with. `has_durations` is said of the horizons."""
    by_outcome = [settled.roles for settled in outcomes]
    for settled in outcomes:
        time, columns = settled.roles.surv and settled.roles.surv.time, settled.table.columns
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
    if missing == "model" and all(roles.surv is not None for roles in by_outcome):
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
    _check_not_blank(study.sample, settled.n_without_follow_up)
    check_one_row_each(study.sample)
    return _from_the_start(study)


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


def _read_follow_up(settled: Settled, horizons: Sequence[float]) -> FollowUp:
    """A duration is read in days."""
    surv, event, table = settled.roles.surv, settled.roles.outcome, settled.table
    assert surv is not None
    _check_has_arms(settled.roles.treatment, table)
    given = [own for own in (surv.time, surv.entry) if own]
    was_single = any(name in settled.singles for own in given for name in own.columns)
    times = np.concatenate(
        [read_time(own, event, table, has_entry=len(given) > 1) for own in given]
    )
    marks = [*horizons, *([surv.start] if surv.start else [])]
    exits, *entries = np.split(tied_times(times, marks, was_single=was_single), len(given))
    if negative := np.count_nonzero(exits < 0):
        raise DataError(
            f"The time {surv.time.label} is negative in {counted(int(negative), 'row')}, down to "
            f"{exits.min():g}. It must count from the start of treatment: correct those rows, "
            "or drop them if their follow-up ended before that."
        )
    entry = next(iter(entries), None)
    first = 0.0 if entry is None else max(float(entry.min()), 0.0)
    return FollowUp(
        exits, read_causes(surv, event, table, exits), entry, max(surv.start or 0, first)
    )


def _from_the_start(study: Study) -> Study:
    """Without the rows that are never at risk."""
    follow_up, surv, notes = follow_up_of(study.sample), study.sample.labels.surv, []
    assert surv is not None
    exits, entry, is_kept = follow_up.exit, follow_up.entry, np.ones(len(follow_up.exit), bool)
    if entry is not None and surv.entry is not None:
        is_kept = (exits > entry) | (entry <= 0)
        if (exits < entry).mean() > _STRAY_ROWS:
            raise DataError(
                f"The exit {surv.time.label} is before the entry {surv.entry.label} in "
                f"{counted(np.count_nonzero(exits < entry), 'row')}. Surv(entry, exit, event) "
                "takes two times on one scale, and not an entry and a length of follow-up."
            )
        if count := np.count_nonzero(~is_kept):
            events = np.count_nonzero(follow_up.cause[~is_kept])
            notes.append(
                f"{counted(count, 'row')}, with {counted(events, 'event')}, dropped as never at "
                f"risk: {surv.time.label} is not after {surv.entry.label}."
            )
        is_late = entry > follow_up.start
        follow_up = replace(
            follow_up, entry=np.where(is_late, entry, -np.inf) if is_late.any() else None
        )
    if surv.start and (count := np.count_nonzero(is_kept & (exits <= surv.start))):
        is_kept &= exits > surv.start
        notes.append(
            f"{counted(count, 'row')} dropped for ending by start={written_time(surv.start)}."
        )
    if not is_kept.any():
        raise DataError(f"No row is ever at risk. {' '.join(notes)}")
    study = replace(study, sample=replace(study.sample, follow_up=follow_up))
    return study if is_kept.all() else study.take(np.flatnonzero(is_kept), "Never at risk", *notes)


def _check_not_blank(sample: Sample, n_without_follow_up: int) -> None:
    n_censored = int(np.count_nonzero(follow_up_of(sample).cause == 0))
    if n_without_follow_up > max(n_censored, _STRAY_ROWS * sample.n_rows):
        raise DataError(
            f"{time_label(sample)} or {sample.labels.outcome} is missing in "
            f"{counted(n_without_follow_up, 'row')}, and only {n_censored:,} of the others are "
            "censored. If the gaps are rows without an event, dropping them would overstate every "
            "risk: give each the time at which its follow-up ended, and an event of 0. If they "
            "are truly unknown, drop them first."
        )


def read_time(time: Expression, event: Expression, table: Table, *, has_entry: bool) -> Array:
    if time.column is not None and table.columns[time.column].dtype.kind == "M":
        example = "entry - origin, exit - origin" if has_entry else f"{code_of(time)} - start"
        otherwise = " If that is the entry, write Surv(exit - entry, event)." * has_entry
        raise DataError(
            f"The time {time.label} holds dates, and Surv() needs times since each row's origin, "
            f"such as the start of treatment. Subtract that date, as in Surv({example}, "
            f"{code_of(event)}).{otherwise}"
        )
    factor = evaluate(time, table)
    if isinstance(factor, Categories):
        raise DataError(
            f"The time {time.label} must be numbers or durations, but holds the labels "
            f"{listed(map(repr, factor.levels))}."
        )
    return factor
