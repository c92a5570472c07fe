"""Reads a call's formula, strategies and long table into the `Cohort` that the models see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.designs.longitudinal.reading import layout as layouts
from tmleformula.designs.longitudinal.reading.follow_up import Usable, on_grid, usable_rows
from tmleformula.designs.longitudinal.reading.lags import Lags, lagged
from tmleformula.designs.longitudinal.reading.strategies import plan, read_rules
from tmleformula.designs.survival.reading.causes import read_causes
from tmleformula.designs.survival.reading.outcome import read_time
from tmleformula.errors import DataError, FormulaError, TMLEError, counted
from tmleformula.formula.expression import Expression, Scope
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.parse import parse
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.table import Table
from tmleformula.formula.terms import columns_of, label
from tmleformula.inference.units import Grouping, SamplingDesign, Units
from tmleformula.sample import checks, source, variables
from tmleformula.sample.build import Groups, read_groups, wording_of
from tmleformula.sample.columns import Read, gappy_integers, level_name, read_column
from tmleformula.sample.periods import distinct, read_periods
from tmleformula.sample.record import Labels, Sample
from tmleformula.sample.rows import find_gaps, tally
from tmleformula.sample.sampling import read_units, row_weights, sampling_notes
from tmleformula.sample.settle import Extra, Request, Settled, settle_roles

_CAUSE = "\0cause"  # The column of how each period ended, which stands in for Surv().


@dataclass(frozen=True)
class Shape:
    """The arguments that say how the table is laid out."""

    unit: str
    time: str | None
    every: float | None


@dataclass(frozen=True)
class Reading:
    cohort: Cohort
    groups: Groups | None  # Its codes are the units'.
    notes: tuple[str, ...]


def read_cohort(
    request: Request,
    shape: Shape,
    strategies: Mapping[str, Any] | None,
    data: Any,
    caller: Mapping[str, Any],
) -> Reading:
    names = source.column_names(data)
    lags = Lags(Scope(dict.fromkeys(names), caller))
    models = (request.outcome_model, request.treatment_model, request.missing_model)
    formula, outcome_model, treatment_model, missing_model = map(
        lags.as_columns, (request.formula, *models)
    )
    texts = {name: lags.as_columns(own) for name, own in (strategies or {}).items()}
    scope = Scope(dict.fromkeys([*names, *lags.found]), caller)
    extras = {option: own for option, own in request.extras.items() if own is not None}
    options = [
        scope.require(own)
        for own in (shape.unit, shape.time, *request.by, *extras.values())
        if isinstance(own, str)
    ]
    roles, *others = parse(
        formula, outcome_model, treatment_model, missing_model, scope, [*options, *lags.found]
    )
    _check_roles(roles, others, options[0])

    used = [*columns_of((*roles.variables().values(), *roles.factors())), *options]
    used = [lags.found.get(name, [name])[0] for name in [*used, *lags.found] if name != ARM]
    series, index = source.select(data, names, list(dict.fromkeys(used)))
    for option, own in extras.items():
        extras[option] = scope.require(own) if isinstance(own, str) else option + "="
        if not isinstance(own, str):
            series[extras[option]] = source.aligned(own, option, data, index)
    layout = _layout(series, roles, shape, scope)
    labels = {
        level_name(own)
        for name in roles.treatment.columns
        for own in pd.unique(series[name].dropna())[:1000]
    }
    rules = read_rules(texts, roles, lags, scope, labels, {layout.periods.column, *request.by})

    rows = layout.grid[layout.grid >= 0]
    columns = {name: own.iloc[rows].reset_index(drop=True) for name, own in series.items()}
    columns |= {
        name: lagged(series[own], layout.grid, back) for name, (own, back) in lags.found.items()
    }
    plain = roles
    if layout.causes is not None:
        columns[_CAUSE] = pd.Series(layout.causes[layout.grid >= 0])
        plain = replace(roles, outcome=Expression.of_column(_CAUSE), surv=None)
    scope = Scope(dict.fromkeys(columns), caller)
    reads = {name: read_column(own, name) for name, own in columns.items()}
    usable = _usable(layout, plain, rules, reads, [*request.by, *extras.values()], lags, scope)

    is_kept, weights = usable.rows[usable.first].copy(), extras.get("weights")
    by_unit = {
        name: _of_units(reads[name], name, layout, usable)
        for name in dict.fromkeys([*extras.values(), *request.by])
    }
    notes = [*layout.notes, *usable.notes]
    if weights and (is_zero := is_kept & (by_unit[weights].values == 0)).any():
        notes.append(
            f"{counted(int(is_zero.sum()), 'unit')} dropped for a weight of zero in {weights}."
        )
        is_kept &= ~is_zero
    is_used, units = usable.rows & is_kept, np.flatnonzero(is_kept)
    kept = np.flatnonzero(is_used[layout.grid >= 0])
    frame = pd.DataFrame(columns, copy=False)
    frame = frame if len(kept) == len(frame) else frame.iloc[kept]
    (settled,) = settle_roles(replace(request, extras={}, missing="model"), [plain], frame, scope)
    of_units = replace(
        settled,
        table=Table(
            {name: by_unit[name].on_rows(units) for name in request.by},
            len(units),
            len(is_kept),
            scope,
        ),
        rows=None if is_kept.all() else units,
        index=layout.unit.labels,
        extras={
            option: Extra(name, by_unit[name].on_rows(units), by_unit[name])
            for option, name in extras.items()
        },
    )
    sample = _long_sample(settled, roles, request.reference, weights)
    in_rules = {name: reads[name].on_rows(kept) for rule in rules.values() for name in rule.columns}
    in_rules[ARM] = variables.arm_column(roles.treatment, settled.table)
    table = replace(settled.table, columns=in_rules, integers=gappy_integers(reads))
    cohort = Cohort(
        rows=sample,
        is_present=is_used[usable.first :, units],
        has_outcome=usable.has_outcome[usable.first :, units],
        units=read_units(of_units),
        unit=layout.unit,
        weights=row_weights(of_units),
        periods=layout.periods,
        first=usable.first,
        strategies=plan(
            strategies, rules, (roles.treatment, sample.labels.treatment), table, sample.arm
        ),
        every=shape.every,
        is_final=usable.is_final,
    )
    notes += [*settled.notes, *sample.labels.treatment.notes, *sampling_notes(cohort.units)]
    return Reading(cohort, read_groups(of_units, request.by), tuple(notes))


def _check_roles(roles: Roles, others: Sequence[Roles], unit: str) -> None:
    if others or roles.instrument is not None:
        raise FormulaError(
            "tmle_longitudinal takes one outcome and one treatment, and no instrument."
        )
    if roles.surv is not None and roles.surv.start is not None:
        raise FormulaError("start= cannot apply: strategies start with the table's first period.")
    if unit in columns_of((*roles.factors(),)):
        raise FormulaError(
            f"{unit} is the unit, and cannot be a covariate. Each unit's own past takes the place "
            "of its fixed effect."
        )


def _layout(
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


def _usable(
    layout: layouts.Layout,
    roles: Roles,
    rules: Mapping[str, Expression],
    reads: Mapping[str, Read],
    options: Sequence[str],
    lags: Lags,
    scope: Scope,
) -> Usable:
    factors = (
        f.substituted(Expression.of_column(ARM), roles.treatment.core()) for f in roles.factors()
    )
    needed = [roles.treatment, *factors, *rules.values(), *map(Expression.of_column, options)]
    size = np.count_nonzero(layout.grid >= 0)
    is_known = ~np.any(
        [np.zeros(size, bool), *find_gaps([roles.outcome], reads, scope).values()], axis=0
    )
    outcome = pd.DataFrame({name: reads[name].values for name in roles.outcome.columns})
    backs = {name: back for name, (_, back) in lags.found.items()}
    summary = pd.util.hash_pandas_object(outcome, index=False).to_numpy()
    return usable_rows(layout, find_gaps(needed, reads, scope), backs, summary, is_known)


def _of_units(read: Read, name: str, layout: layouts.Layout, usable: Usable) -> Read:
    """A column that must be the same in all of a unit's rows."""
    codes, first = on_grid(layout, distinct(read)[0]), usable.first
    if (varies := (usable.rows & (codes != codes[first])).any(axis=0)).any():
        raise DataError(
            f"{name} changes over time for {layout.who(int(varies.argmax()))}, and the treatment "
            "may be why. Weights, clusters, strata and groups belong to a whole unit: give each "
            "its value from the first period."
        )
    rows = on_grid(layout, np.arange(len(read.values)))[first]
    return replace(
        read,
        values=read.values[rows],
        missing=None if usable.rows[first].all() else ~usable.rows[first],
    )


def _long_sample(settled: Settled, roles: Roles, reference: object, weights: str | None) -> Sample:
    """Its designs have each row's own covariates, and no history yet."""
    table, values = settled.table, tuple[float, ...]((0, 1))
    if roles.surv is None:
        outcome, values = variables.read_outcome(roles.outcome, settled.outcome_table())
    else:
        outcome = np.asarray(settled.outcome_table().columns[_CAUSE], float)
    arm, treatment = variables.read_arms(roles.treatment, table, reference, "treatment")
    table = table.with_column(ARM, variables.arm_column(roles.treatment, table))
    builder = DesignBuilder(table, arm, len(treatment.levels), for_glm=True)
    models = {
        "outcome": roles.outcome_terms,
        "treatment": roles.treatment_terms,
        "missing": roles.missing_terms,
    }
    wording = wording_of(roles, models)
    return Sample(
        labels=Labels(
            roles.outcome.label,
            treatment,
            None,
            tuple(map(label, roles.outcome_terms)),
            tuple(map(label, roles.treatment_terms)),
            tuple(map(label, roles.missing_terms)),
            weights=weights,
            surv=roles.surv,
            wording=replace(wording, arms=treatment.levels),
        ),
        units=Units(SamplingDesign(table.n_rows)),
        weights=np.broadcast_to(1.0, table.n_rows),
        outcome=settled.with_stand_ins(outcome),
        outcome_values=values,
        arm=arm,
        outcome_design=builder.design(roles.outcome_terms, with_arms=True),
        treatment_design=builder.design(roles.treatment_terms),
        additive_design=builder.design(roles.covariates),
        missing_design=builder.design(roles.missing_terms, with_arms=not roles.is_missing_by_arm),
    )
