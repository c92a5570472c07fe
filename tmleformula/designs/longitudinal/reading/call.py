"""Reads a call: its formula, its strategies, and the columns that they use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tmleformula.designs.longitudinal.reading import layout as layouts
from tmleformula.designs.longitudinal.reading.lags import Lags
from tmleformula.designs.longitudinal.reading.placing import Shape, read_layout
from tmleformula.designs.longitudinal.reading.strategies import read_rules
from tmleformula.errors import FormulaError
from tmleformula.formula.expression import Expression, Scope
from tmleformula.formula.parse import parse
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.terms import columns_of
from tmleformula.sample import source
from tmleformula.sample.columns import level_name
from tmleformula.sample.settle import Request


@dataclass(frozen=True)
class Call:
    roles: Roles
    rules: dict[str, Expression]  # Of the strategies that depend on the data.
    lags: Lags
    series: dict[str, pd.Series]  # The columns in use, in the table's own order of rows.
    extras: dict[str, str]  # The column of each option, such as weights=.
    layout: layouts.Layout


def read_call(
    request: Request,
    shape: Shape,
    strategies: Mapping[str, Any] | None,
    data: Any,
    caller: Mapping[str, Any],
) -> Call:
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
    _check_roles(roles, others, options[0], lags)

    used = [*columns_of((*roles.variables().values(), *roles.factors())), *options]
    used = [lags.found.get(name, [name])[0] for name in [*used, *lags.found] if name != ARM]
    series, index = source.select(data, names, list(dict.fromkeys(used)))
    for option, own in extras.items():
        extras[option] = scope.require(own) if isinstance(own, str) else option + "="
        if not isinstance(own, str):
            series[extras[option]] = source.aligned(own, option, data, index)
    layout = read_layout(series, roles, shape, scope)
    labels = {
        level_name(own)
        for name in roles.treatment.columns
        for own in pd.unique(series[name].dropna())[:1000]
    }
    rules = read_rules(texts, roles, lags, scope, labels, {layout.periods.column, *request.by})
    return Call(roles, rules, lags, series, extras, layout)


def _check_roles(roles: Roles, others: Sequence[Roles], unit: str, lags: Lags) -> None:
    if others or roles.instrument is not None:
        raise FormulaError(
            "tmle_longitudinal takes one outcome and one treatment, and no instrument."
        )
    if roles.surv is not None and roles.surv.start is not None:
        raise FormulaError("start= cannot apply: strategies start with the table's first period.")
    if lags.found.keys() & {*columns_of((*roles.variables().values(),))}:
        raise FormulaError(
            "lag() is for covariates and rules. A row's treatment acts on that row's outcome and "
            "on all later ones, so write both as they are."
        )
    if unit in columns_of((*roles.factors(),)):
        raise FormulaError(
            f"{unit} is the unit, and cannot be a covariate. Each unit's own past takes the place "
            "of its fixed effect."
        )
