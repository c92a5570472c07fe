"""Each strategy: a level of the treatment, or a rule that gives one from a row's other values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, TMLEError, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression, Scope
from tmleformula.formula.factors import Categories, categories
from tmleformula.formula.python import read_python
from tmleformula.formula.roles import ARM, in_terms_of_arm
from tmleformula.formula.table import Table
from tmleformula.sample.columns import TRUTH, level_name
from tmleformula.sample.text import check_text
from tmleformula.sample.variables import Variable


@dataclass(frozen=True)
class Strategy:
    name: str
    written: str
    # For each row, the level that it gives. If it depends on the level that the row would take by
    # itself, there is a line for each of those: (1 or levels, rows).
    plans: Array


def checked_strategies(given: Any) -> Mapping[str, Any] | None:
    is_mapping = isinstance(given, Mapping) and all(map(np.isscalar, given.values()))
    if given is not None and not (is_mapping and len({*map(str, given)}) == len(given) > 0):
        raise TMLEError(
            "strategies must be a dict from names to levels of the treatment, or to rules in "
            'text, such as {"never": 0, "when low": "cd4 < 350"}.'
        )
    return None if given is None else {str(name): own for name, own in given.items()}


def rules_among(
    texts: Mapping[str, Any], treatment: Expression, scope: Scope, labels: Collection[str]
) -> Iterator[tuple[str, Expression]]:
    """The strategies that are no level, by name. `labels` are the treatment's."""
    for name, text in texts.items():
        if not isinstance(text, str) or text.strip() in labels:
            continue
        try:
            rule = read_python(text, scope)
        except FormulaError as error:
            raise FormulaError(
                f"The strategy {name!r} is neither a value of {treatment.label} nor a rule. {error}"
            ) from None
        yield name, rule


def plan(
    given: Mapping[str, Any] | None,
    rules: Mapping[str, Expression],
    treatment: tuple[Expression, Variable],
    table: Table,
    arm: Array,
) -> list[Strategy]:
    """On a table that has the column `ARM`. By default each level, in every period."""
    expression, variable = treatment
    if given is None:
        is_binary = len(variable.levels) == 2 and variable.reference_is_known
        given = dict(
            zip(("never", "always") if is_binary else variable.levels, variable.levels, strict=True)
        )
    found = []
    for name, own in given.items():
        if name not in rules:
            level = _levels(
                pd.Index([own.strip() if isinstance(own, str) else own]), name, variable
            )
            written = f"{variable.name} = {variable.levels[level[0]]}"
            found.append(Strategy(name, written, np.broadcast_to(level, (1, len(arm)))))
            continue
        rule, tables = in_terms_of_arm(rules[name], expression), [table]
        if ARM in rule.columns:
            firsts = np.unique(arm, return_index=True)[1]
            tables = [
                table.with_column(ARM, table.columns[ARM][np.full(len(arm), row)]) for row in firsts
            ]
        check_text(table, [rule])
        evaluator = Evaluator(rule)
        plans = [_planned(evaluator, one, name, variable) for one in tables]
        found.append(Strategy(name, own.strip(), np.array(plans)))
    return found


def _planned(evaluator: Evaluator, table: Table, name: str, variable: Variable) -> Array:
    try:
        factor = evaluator.factor(table)
    except FormulaError as error:
        own = f"where(condition, {variable.levels[-1]!r}, {variable.name})"
        is_labelled = isinstance(table.columns[ARM], pd.Categorical)
        raise FormulaError(
            f"{error}{f' To choose among labels, write {own}.' * is_labelled}"
        ) from None
    if not isinstance(factor, Categories):
        factor = categories(next(iter(factor.columns.values())))
    return np.asarray(_levels(factor.levels, name, variable)[factor.codes])


def _levels(values: pd.Index[Any], name: str, variable: Variable) -> Array:
    """Of two levels, the treated one is also True, or 1."""
    places = {level: place for place, level in enumerate(variable.levels)}
    if len(places) == 2 and variable.reference_is_known:
        is_numbered = "0" in places or "1" in places
        places = {"False": 0, "True": 1, **({} if is_numbered else {"0": 0, "1": 1})} | places
        places |= (
            {"False": places["0"], "True": places["1"]} if {"0", "1"} == {*variable.levels} else {}
        )
        places |= {
            str(bool(TRUTH[own.lower()])): places[own]
            for own in variable.levels
            if own.lower() in TRUTH
        }
    if unknown := [own for own in map(level_name, values) if own not in places]:
        raise DataError(
            f"The strategy {name!r} gives {listed(unknown)}, and the levels of {variable.name} are "
            f"{listed(map(repr, variable.levels))}."
        )
    return np.array([places[own] for own in map(level_name, values)], np.int8)
