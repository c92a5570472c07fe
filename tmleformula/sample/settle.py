"""Settle the roles, the types and the rows, in that order, before any design is built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.formula.expression import Expression, Scope
from tmleformula.formula.parse import check_not_grouped, parse, with_blocks
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.table import Table, Values
from tmleformula.formula.terms import columns_of
from tmleformula.sample import checks, groupings, source, text
from tmleformula.sample.columns import Read, gappy_integers, read_column
from tmleformula.sample.counts import check_not_a_panel, rows_of_counts
from tmleformula.sample.covariates import Covariates, WholeTable, snapshot
from tmleformula.sample.interaction import check_not_a_product
from tmleformula.sample.rows import check_finite, choose_rows, find_gaps


@dataclass(frozen=True)
class Request:
    """The arguments of a call that say what the sample is."""

    formula: str
    outcome_model: str | None = None
    treatment_model: str | None = None
    missing_model: str | None = None
    reference: object = None
    by: tuple[str, ...] = ()
    missing: str = "drop"
    times: tuple[float, ...] = ()  # The horizons of Surv(), if they were given.
    randomized: tuple[str, ...] | None = None  # For a trial, the columns of its blocks, if any.
    # Options that give a column's name or an array, such as "weights" and "cluster".
    extras: Mapping[str, Any] = field(default_factory=dict)
    # Roles, such as "treatment", in whose bare column a missing or infinite value has a meaning.
    allows_gaps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Extra:
    """A column that an option gave."""

    name: str
    values: Values  # On the kept rows.
    whole: Read  # On all the table's rows.


@dataclass(frozen=True)
class Settled:
    """The kept rows of every column that one outcome's analysis uses."""

    roles: Roles
    table: Table
    observed: Array | None  # Which kept rows have an outcome, or None if all do.
    rows: Array | None  # The kept rows' positions in the user's table, or None for all.
    index: pd.Index[Any]  # Of all the user's rows.
    notes: tuple[str, ...]
    extras: Mapping[str, Extra]
    covariates: Covariates
    with_gaps: Mapping[str, Read]  # Each role of `allows_gaps` that is a bare column, on all rows.
    n_without_follow_up: int  # Rows that lack the time or the event of Surv().
    singles: frozenset[str]  # The compared columns that were stored as float32.
    causes: tuple[tuple[str, Array], ...]  # Why rows went, each with their positions.
    exposure: Mapping[str, Read]  # The columns that give the arms, on all rows.
    assigned: Settled | None = None  # For a trial that lost rows: with them, and no covariates.

    @property
    def positions(self) -> Array:
        return np.arange(len(self.index)) if self.rows is None else self.rows

    def keeping(self, is_kept: Array, cause: str, note: str) -> Settled:
        rows = np.flatnonzero(is_kept)
        observed = None if self.observed is None else self.observed[rows]
        return replace(
            self,
            table=self.table.take(rows),
            observed=None if observed is None or observed.all() else observed,
            rows=self.positions[rows],
            notes=(*self.notes, note),
            extras={option: replace(e, values=e.values[rows]) for option, e in self.extras.items()},
            causes=(*self.causes, (cause, self.positions[~is_kept])),
        )

    def outcome_table(self) -> Table:
        """The outcome's own columns, on the rows where the outcome is known."""
        if self.observed is None:
            columns = {name: self.table.columns[name] for name in self.roles.outcome.columns}
            return replace(self.table, columns=columns)
        return self.table.take(np.flatnonzero(self.observed), self.roles.outcome.columns)

    def with_stand_ins(self, outcomes: Array) -> Array:
        """From the known outcomes to one for each row. A gap takes a neighbour's value."""
        if self.observed is None:
            return outcomes
        return np.asarray(outcomes[np.maximum(np.cumsum(self.observed) - 1, 0)])


@dataclass(frozen=True)
class _Columns:
    """What a call reads from the user's table, once for all its outcomes."""

    reads: Mapping[str, Read]
    index: pd.Index[Any]
    extra_names: Mapping[str, str]  # Each option's key in `reads`.
    covariates: Covariates
    scope: Scope


def settle(request: Request, data: Any, caller: Mapping[str, Any]) -> list[Settled]:
    """One settled table for each outcome of the formula. `caller` holds the user's own names."""
    names = source.column_names(data)
    scope = Scope(dict.fromkeys(names), caller)
    request = _with_table_names(request, scope)
    reserved = [*request.by, *(request.randomized or ())]
    for option, value in request.extras.items():
        name = value if isinstance(value, str) else source.own_column(value, option, data)
        reserved += [] if name is None else [scope.require(name)]
    models = (request.outcome_model, request.treatment_model, request.missing_model)
    by_outcome = parse(request.formula, *models, scope, reserved)
    for roles in by_outcome:
        check_not_grouped(roles, request.by)
    by_outcome = [with_blocks(roles, request.randomized or ()) for roles in by_outcome]
    return settle_roles(request, by_outcome, data, scope)


def settle_roles(
    request: Request, by_outcome: Sequence[Roles], data: Any, scope: Scope
) -> list[Settled]:
    """The same for a formula that has been parsed."""
    names = source.column_names(data)
    # The outcomes share all their other roles.
    in_covariates = [name for name in columns_of((*by_outcome[0].factors(),)) if name != ARM]
    in_covariates = list(dict.fromkeys([*in_covariates, *request.by]))
    variables = [variable for roles in by_outcome for variable in roles.variables().values()]
    extras = {option: value for option, value in request.extras.items() if isinstance(value, str)}
    wanted = dict.fromkeys([*columns_of((*variables,)), *in_covariates, *extras.values()])
    series, index = source.select(data, names, list(wanted))
    for option, value in request.extras.items():
        if not isinstance(value, str | None):
            extras[option] = f"{option}=" if option in series else option
            series[extras[option]] = source.aligned(value, option, data, index)
    rows = None
    if (name := extras.pop("counts", None)) is not None:
        rows = rows_of_counts(series[name], name)
        if "unit" in extras and len(rows) > np.count_nonzero(series[name]):
            check_not_a_panel(series[extras["unit"]], series[extras["time"]], name)
        series, index = {key: own.iloc[rows] for key, own in series.items()}, index[rows]
    kept_columns = snapshot({name: series[name] for name in in_covariates})
    covariates = Covariates(
        kept_columns, len(index), tuple(names), by_outcome[0].term_columns(), WholeTable(data, rows)
    )

    compared = {*_compared_columns(by_outcome), *request.by}
    compared.update(name for option, name in extras.items() if option != "weights")
    reads = {name: read_column(s, name, is_compared=name in compared) for name, s in series.items()}
    columns = _Columns(reads, index, extras, covariates, scope)
    kept = [_keep_rows(request, roles, columns) for roles in by_outcome]
    if request.randomized is not None:
        kept = [_with_assigned(request, settled, columns) for settled in kept]
    return [_checked(request, settled, columns.reads) for settled in kept]


def _with_assigned(request: Request, settled: Settled, columns: _Columns) -> Settled:
    if not settled.causes:
        return settled
    with suppress(TMLEError):  # The rows that the call leaves out must not stop it.
        bare = settled.roles.without_covariates()
        assigned = _keep_rows(replace(request, missing="model"), bare, columns)
        return replace(settled, assigned=assigned)
    return settled


def _compared_columns(by_outcome: Sequence[Roles]) -> Iterator[str]:
    """All the formula's columns but those that are only a bare outcome or a bare covariate."""
    for roles in by_outcome:
        for role, variable in roles.variables().items():
            yield from variable.columns if role != "outcome" or variable.column is None else ()
    for factor in by_outcome[0].factors():
        yield from factor.columns if factor.column is None else ()


def _with_table_names(request: Request, scope: Scope) -> Request:
    """Options may name a column as the user's table does, with spaces around it."""
    extras = {
        option: scope.require(value) if isinstance(value, str) else value
        for option, value in request.extras.items()
    }
    blocks = request.randomized and tuple(map(scope.require, request.randomized))
    by = tuple(map(scope.require, request.by))
    return replace(request, by=by, extras=extras, randomized=blocks)


def _keep_rows(request: Request, roles: Roles, columns: _Columns) -> Settled:
    reads, extras, scope = columns.reads, columns.extra_names, columns.scope
    variables = roles.variables()
    in_table = [*columns_of((*variables.values(), *roles.factors())), *request.by]
    in_table = [name for name in in_table if name != ARM]
    may_have_gaps = {
        role: name
        for role, variable in variables.items()
        if role in request.allows_gaps and (name := variable.column) is not None
    }
    needed = {role: variable for role, variable in variables.items() if role not in may_have_gaps}
    # A survival time's event is never modelled as missing: censoring has that role.
    outcome = [needed.pop("outcome")] if "outcome" in needed and roles.surv is None else []
    bare = map(Expression.of_column, (*request.by, *extras.values()))
    weights = extras.get("weights")
    # The treatment stands in for the arm, which is not yet a column.
    arm, exposure = Expression.of_column(ARM), roles.exposure.core()
    factors = [f.substituted(arm, exposure) if ARM in f.columns else f for f in roles.factors()]
    kept = choose_rows(
        find_gaps(outcome, reads, scope),
        find_gaps((factor for factor in factors if factor != exposure), reads, scope),
        find_gaps(
            [*sorted(needed.values(), key=lambda own: own != roles.exposure), *bare], reads, scope
        ),
        None if weights is None else (weights, np.asarray(reads[weights].values == 0)),
        request.missing,
        len(columns.index),
    )
    values = {name: reads[name].on_rows(kept.rows) for name in (*in_table, *extras.values())}
    for name in values:
        if reads[name].may_be_infinite and name not in may_have_gaps.values():
            check_finite(values[name], name)
    in_follow_up = find_gaps([roles.outcome, roles.surv.time], reads, scope) if roles.surv else {}
    n_kept = len(columns.index if kept.rows is None else kept.rows)
    return Settled(
        roles,
        Table(
            {name: values[name] for name in in_table},
            n_kept,
            len(columns.index),
            scope,
            gappy_integers(reads),
        ),
        kept.observed,
        kept.rows,
        columns.index,
        kept.notes,
        {option: Extra(name, values[name], reads[name]) for option, name in extras.items()},
        columns.covariates,
        {role: reads[name] for role, name in may_have_gaps.items()},
        int(np.any([*in_follow_up.values()], axis=0).sum()),
        frozenset(name for name, read in reads.items() if read.was_single),
        kept.causes,
        {name: reads[name] for name in roles.exposure.columns},
    )


def _checked(request: Request, settled: Settled, reads: Mapping[str, Read]) -> Settled:
    """Refuse what is ambiguous in the kept rows, and note what is doubtful."""
    roles, table, factors = settled.roles, settled.table, settled.roles.factors()
    extras = {option: (extra.name, extra.values) for option, extra in settled.extras.items()}
    checks.check_labels(roles, table, settled.outcome_table(), request.by, extras)
    for option, extra in settled.extras.items():
        if option not in ("weights", "time"):  # The others are ids.
            checks.check_not_rounded(
                extra.values, extra.name, was_single=extra.name in settled.singles
            )
    variables = [v for role, v in roles.variables().items() if role not in settled.with_gaps]
    checks.check_measurements([*variables, *factors], table, reads)
    check_not_a_product(roles, table)
    groupings.check_no_id_as_slope(roles, table, extras)
    groupings.check_strata_are_not_blocks(roles, table, request.by, extras)
    for name in request.randomized or ():
        text.check_no_missing_text(table.columns[name], name, "randomized=")
        checks.check_not_rounded(table.columns[name], name, was_single=name in settled.singles)
    checks.check_no_log_of_zero(roles, table, is_panel="time" in extras)
    return replace(settled, notes=(*settled.notes, *checks.covariate_notes(table, factors)))
