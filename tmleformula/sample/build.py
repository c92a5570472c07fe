"""Settle the roles, the types and the rows, in that order, and only then evaluate terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.design import Array
from tmleformula.errors import DataError, TMLEError, listed
from tmleformula.formula.evaluate import Table, Values, categories
from tmleformula.formula.expression import Scope
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.roles import ARM, Roles, check_separate, parse
from tmleformula.formula.terms import label
from tmleformula.sample import source, text, variables
from tmleformula.sample.cells import check_cells
from tmleformula.sample.columns import read_column
from tmleformula.sample.record import Labels, Sample
from tmleformula.sample.rows import choose_rows

_PREVIEW = 20_000


@dataclass(frozen=True)
class Request:
    """The arguments of a call that say what the sample is."""

    formula: str
    outcome_model: str | None
    treatment_model: str | None
    reference: object
    by: str | None
    weights: Any
    cluster: Any
    missing: str
    for_glm: bool


@dataclass(frozen=True)
class _Settled:
    """The kept rows of every column in use."""

    table: Table
    observed: Array | None
    index: pd.Index[Any]
    notes: tuple[str, ...]
    extras: dict[str, tuple[Values, str]]  # The weights and the clusters, with their names.


def build_sample(
    request: Request, data: Any, caller: Mapping[str, Any]
) -> tuple[Sample, pd.Index[Any], tuple[str, ...]]:
    """The sample, its rows' labels in the data's index, and notes on the rows."""
    names = source.column_names(data)
    scope = Scope(dict.fromkeys(names), caller)
    if not isinstance(request.by, str | None):
        raise TMLEError("by must be the name of one column.")
    named = (request.by, request.weights, request.cluster)
    reserved = [scope.require(value) for value in named if isinstance(value, str)]
    for option, value in (("weights", request.weights), ("cluster", request.cluster)):
        if source.is_own_column(value, option, data):
            reserved.append(str(value.name))
    roles = parse(request.formula, request.outcome_model, request.treatment_model, scope, reserved)
    check_separate(roles if request.by is None else roles.grouped(request.by, is_categorical=False))
    settled = _settle(request, roles, data, names, scope)
    try:
        sample = _assemble(request, roles, settled)
    except DataError as error:
        raise DataError(" ".join([str(error), *settled.notes])) from None
    notes = (*settled.notes, *text.single_row_notes(settled.table, roles.factors()))
    return sample, settled.index, notes


def _settle(request: Request, roles: Roles, data: Any, names: list[str], scope: Scope) -> _Settled:
    others = [roles.treatment, roles.exposure, *roles.factors()]
    in_terms = [name for factor in others for name in factor.columns if name != ARM]
    in_terms += [] if request.by is None else [request.by]
    in_formulas = list(dict.fromkeys([*roles.outcome.columns, *in_terms]))
    given = {"weights": request.weights, "cluster": request.cluster}
    extras = {option: value for option, value in given.items() if isinstance(value, str)}
    series, index = source.select(data, names, [*dict.fromkeys([*in_formulas, *extras.values()])])
    for option, value in given.items():
        if not isinstance(value, str | None):
            extras[option] = f"{option}=" if option in series else option
            series[extras[option]] = source.aligned(value, option, data, index)
    outcome_only = set(roles.outcome.columns).difference(in_terms, extras.values())

    def settled(series: Mapping[str, pd.Series[Any]], index: pd.Index[Any]) -> _Settled:
        columns = {name: read_column(values, name) for name, values in series.items()}
        kept = choose_rows(
            columns, outcome_only, extras.get("weights"), request.missing, len(index)
        )
        values = {name: kept.values(read, name) for name, read in columns.items()}
        kept_index = index if kept.rows is None else index[kept.rows]
        return _Settled(
            Table({name: values[name] for name in in_formulas}, len(kept_index), len(index), scope),
            kept.observed,
            kept_index,
            kept.notes,
            {option: (values[name], name) for option, name in extras.items()},
        )

    # Tidying a million different labels takes seconds, and an ID shows in the first rows.
    if len(index) > 5 * _PREVIEW and any(series[name].dtype.kind in "OU" for name in in_terms):
        try:
            preview = settled({n: s.iloc[:_PREVIEW] for n, s in series.items()}, index[:_PREVIEW])
        except DataError:
            pass  # Only the whole table can say whether that is so, and in how many rows.
        else:
            text.check_covariate_ids(preview.table, roles.factors(), is_whole=False)
    whole = settled(series, index)
    text.check_covariate_ids(whole.table, roles.factors(), is_whole=True)
    return whole


def _assemble(request: Request, roles: Roles, settled: _Settled) -> Sample:
    table, extras = settled.table, settled.extras
    # The outcome's own columns may have gaps, and it is read from the rows that have none.
    with_outcome = _observed_rows(table, roles.outcome.columns, settled.observed)
    text.check_text(with_outcome, [roles.outcome])
    text.check_text(table, [roles.treatment, roles.exposure, *roles.factors()], also=request.by)
    table = table.with_column(ARM, variables.arm_column(roles.exposure, table))
    outcome, outcome_values = variables.read_outcome(roles.outcome, with_outcome)
    if settled.observed is not None:
        outcome = outcome[np.maximum(np.cumsum(settled.observed) - 1, 0)]

    arm, treatment = variables.read_arms(roles.treatment, table, request.reference, "treatment")
    uptake, instrument = None, None
    if roles.instrument is not None:
        uptake = arm.astype(float)
        arm, instrument = variables.read_arms(roles.instrument, table, None, "instrument")
        for role, variable in (("treatment", treatment), ("instrument", instrument)):
            if len(variable.levels) > 2:
                raise DataError(
                    f"The LATE needs a binary {role}, and {variable.name} has the levels "
                    f"{listed(variable.levels)}."
                )
    groups, group_names = None, []
    if request.by is not None:
        found = categories(table.columns[request.by])
        groups, group_names = found.codes, list(map(variables.level_name, found.levels))
        is_labels = isinstance(table.columns[request.by], pd.Categorical)
        roles = roles.grouped(request.by, is_categorical=is_labels or len(group_names) == 2)

    labels = Labels(
        outcome=roles.outcome.label,
        treatment=treatment,
        instrument=instrument,
        outcome_terms=tuple(map(label, roles.outcome_terms)),
        treatment_terms=tuple(map(label, roles.treatment_terms)),
        by=request.by,
        groups=tuple(group_names),
        weights=extras["weights"][1] if "weights" in extras else None,
        cluster=extras["cluster"][1] if "cluster" in extras else None,
    )
    builder = DesignBuilder(table, arm, len(labels.exposure.levels), for_glm=request.for_glm)
    outcome_design = builder.design(roles.outcome_terms, with_arms=True)
    sample = Sample(
        labels=labels,
        outcome=outcome,
        observed=settled.observed,
        outcome_values=outcome_values,
        arm=arm,
        uptake=uptake,
        weights=(
            variables.read_weights(*extras["weights"])
            if "weights" in extras
            else np.broadcast_to(1.0, table.n_rows)
        ),
        clusters=variables.read_clusters(*extras["cluster"]) if "cluster" in extras else None,
        groups=groups,
        outcome_design=outcome_design,
        treatment_design=builder.design(roles.treatment_terms),
        additive_design=(
            outcome_design
            if roles.outcome_model is None
            else builder.design(roles.arm_terms, with_arms=True)
        ),
    )
    check_cells(sample)
    return sample


def _observed_rows(table: Table, names: tuple[str, ...], observed: Array | None) -> Table:
    if observed is None:
        return replace(table, columns={name: table.columns[name] for name in names})
    columns = {name: table.columns[name][observed] for name in names}
    return replace(table, columns=columns, n_rows=int(observed.sum()))
