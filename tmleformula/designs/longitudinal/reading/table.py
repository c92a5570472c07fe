"""Reads a call's long table into the `Cohort` that the models see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.designs.longitudinal.reading import layout as layouts
from tmleformula.designs.longitudinal.reading.call import Call, read_call
from tmleformula.designs.longitudinal.reading.follow_up import (
    Usable,
    first_period,
    on_grid,
    usable_rows,
)
from tmleformula.designs.longitudinal.reading.horizons import named_periods, not_a_horizon
from tmleformula.designs.longitudinal.reading.lags import lagged, without_blank_periods
from tmleformula.designs.longitudinal.reading.placing import Shape
from tmleformula.errors import DataError, counted
from tmleformula.formula.expression import Expression, Scope, quoted
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.quoting import as_code
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.table import Table
from tmleformula.formula.terms import label
from tmleformula.inference.units import SamplingDesign, Units
from tmleformula.sample import variables
from tmleformula.sample.build import Groups, read_groups, wording_of
from tmleformula.sample.cells import MIN_ARM_ROWS
from tmleformula.sample.columns import Read, gappy_integers, read_column
from tmleformula.sample.periods import distinct
from tmleformula.sample.record import Labels, Sample
from tmleformula.sample.rows import Gaps, find_gaps
from tmleformula.sample.sampling import read_units, row_weights, sampling_notes
from tmleformula.sample.settle import Extra, Request, Settled, settle_roles
from tmleformula.sample.strategies import plan

_CAUSE = "\0cause"  # The column of how each period ended, which stands in for Surv().


@dataclass(frozen=True)
class Reading:
    whole: Cohort  # Up to the last horizon.
    first: int  # The periods before it serve only as history.
    horizons: tuple[int, ...]  # Counted from that one.
    groups: Groups | None  # Its codes are the units'.
    notes: tuple[str, ...]
    roles: Roles

    @cached_property
    def cohort(self) -> Cohort:
        return self.whole.since(self.first)


def read_cohort(
    request: Request,
    shape: Shape,
    strategies: Mapping[str, Any] | None,
    times: Any,
    data: Any,
    caller: Mapping[str, Any],
) -> Reading:
    call = read_call(request, shape, strategies, data, caller)
    return _reading(request, call, _followed(call, request.by, times, caller), strategies, shape)


@dataclass(frozen=True)
class _Followed:
    """The table in order of period, with its lags, and how far each unit is followed."""

    columns: dict[str, pd.Series]
    reads: dict[str, Read]
    roles: Roles  # With a plain column in place of Surv().
    scope: Scope
    usable: Usable
    first: int
    horizons: list[int]


def _followed(call: Call, by: Sequence[str], times: Any, caller: Mapping[str, Any]) -> _Followed:
    layout, series, lags = call.layout, call.series, call.lags
    rows = layout.grid[layout.grid >= 0]
    columns = {name: own.iloc[rows].reset_index(drop=True) for name, own in series.items()}
    columns |= {
        name: lagged(series[own], layout.grid, back) for name, (own, back) in lags.found.items()
    }
    plain = call.roles
    if layout.causes is not None:
        columns[_CAUSE] = pd.Series(layout.causes[layout.grid >= 0])
        plain = replace(plain, outcome=Expression.of_column(_CAUSE), surv=None)
    scope = Scope(dict.fromkeys(columns), caller)
    reads = {name: read_column(own, name) for name, own in columns.items()}
    horizons = named_periods(layout.periods, times)
    needed = _needed(plain, call.rules, [*by, *call.extras.values()])
    gaps, backs = find_gaps(needed, reads, scope), {n: back for n, (_, back) in lags.found.items()}
    if first := first_period(layout, gaps, backs):
        period = np.nonzero(layout.grid >= 0)[0]
        for name in gaps:
            columns[name] = without_blank_periods(columns[name], period, first)
            reads[name] = read_column(columns[name], name)
        gaps = find_gaps(needed, reads, scope)
    periods = range(first, max(horizons, default=len(layout.periods) - 1) + 1)
    usable = _usable(layout, plain, reads, gaps, periods, scope)
    horizons = _with_outcomes(layout, usable, horizons, first)
    return _Followed(columns, reads, plain, scope, usable, first, horizons)


def _reading(
    request: Request,
    call: Call,
    followed: _Followed,
    strategies: Mapping[str, Any] | None,
    shape: Shape,
) -> Reading:
    roles, rules, extras, layout = call.roles, call.rules, call.extras, call.layout
    reads, scope, usable = followed.reads, followed.scope, followed.usable
    first, horizons = followed.first, followed.horizons
    is_kept, weights = usable.rows[first].copy(), extras.get("weights")
    by_unit = {
        name: _of_units(reads[name], name, layout, usable, first)
        for name in dict.fromkeys([*extras.values(), *request.by])
    }
    notes = [*layout.notes, *usable.notes]
    if weights and (is_zero := is_kept & (by_unit[weights].values == 0)).any():
        notes.append(
            f"{counted(int(is_zero.sum()), 'unit')} dropped for a weight of zero in {weights}."
        )
        is_kept &= ~is_zero
    is_used, units = usable.rows & is_kept, np.flatnonzero(is_kept)
    is_used[horizons[-1] + 1 :] = False
    kept = np.flatnonzero(is_used[layout.grid >= 0])
    frame = pd.DataFrame(followed.columns, copy=False)
    frame = frame if len(kept) == len(frame) else frame.iloc[kept]
    (settled,) = settle_roles(
        replace(request, extras={}, missing="model"), [followed.roles], frame, scope
    )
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
        is_present=is_used[: horizons[-1] + 1, units],
        has_outcome=usable.has_outcome[: horizons[-1] + 1, units],
        units=read_units(of_units),
        unit=layout.unit,
        weights=row_weights(of_units),
        periods=layout.periods,
        first=0,
        strategies=plan(
            strategies, rules, (roles.treatment, sample.labels.treatment), table, sample.arm
        ),
        every=shape.every,
        is_final=usable.is_final,
    )
    notes += [*settled.notes, *sample.labels.treatment.notes, *sampling_notes(cohort.units)]
    _check_is_no_event(cohort)
    return Reading(
        cohort,
        first,
        tuple(own - first for own in horizons),
        read_groups(of_units, request.by),
        tuple(notes),
        roles,
    )


def _needed(
    roles: Roles, rules: Mapping[str, Expression], options: Sequence[str]
) -> list[Expression]:
    """What a row must have, but for its outcome."""
    factors = (
        f.substituted(Expression.of_column(ARM), roles.treatment.core()) for f in roles.factors()
    )
    return [roles.treatment, *factors, *rules.values(), *map(Expression.of_column, options)]


def _usable(
    layout: layouts.Layout,
    roles: Roles,
    reads: Mapping[str, Read],
    gaps: Gaps,
    periods: range,
    scope: Scope,
) -> Usable:
    size = np.count_nonzero(layout.grid >= 0)
    is_known = ~np.any(
        [np.zeros(size, bool), *find_gaps([roles.outcome], reads, scope).values()], axis=0
    )
    outcome = pd.DataFrame({name: reads[name].values for name in roles.outcome.columns})
    summary = pd.util.hash_pandas_object(outcome, index=False).to_numpy()
    return usable_rows(layout, gaps, periods, summary, is_known)


def _with_outcomes(
    layout: layouts.Layout, usable: Usable, horizons: list[int], first: int
) -> list[int]:
    """By default the last period that has an outcome."""
    names, measured = layout.periods.names, np.flatnonzero(usable.has_outcome.any(axis=1))
    measured = measured[measured >= first]
    for horizon in horizons or [len(names) - 1] * (not len(measured)):
        if horizon not in measured:
            others = (
                [name for t, name in enumerate(names) if t in measured or t > horizons[-1]]
                if horizons
                else []
            )
            raise not_a_horizon(names[horizon], layout.periods.column, others or ["none"])
    return horizons or [int(measured[-1])]


def _check_is_no_event(cohort: Cohort) -> None:
    """Refuse a binary outcome that ends every unit's rows, and so would pass for dropout."""
    labels, has_one = cohort.rows.labels, cohort.outcome[:-1] == 1
    if (
        cohort.rows.is_binary
        and not cohort.is_survival
        and has_one.sum() >= MIN_ARM_ROWS
        and not (has_one & cohort.is_present[1:]).any()
    ):
        time = quoted(cohort.periods.column)
        raise DataError(
            f"Every unit's rows end when {labels.outcome} is 1, so it is an event, and no dropout. "
            f"Write the outcome as Surv({time}, {as_code(labels.outcome)})."
        )


def _of_units(read: Read, name: str, layout: layouts.Layout, usable: Usable, first: int) -> Read:
    """A column that must be the same in all of a unit's rows."""
    codes = on_grid(layout, distinct(read)[0])
    if (varies := (usable.rows & (codes != codes[first]))[first:].any(axis=0)).any():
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
