"""The outcome, the arms and the groups, from their columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, listed
from tmleformula.formula.contrasts import named_reference
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Categories, Numbers, categories
from tmleformula.formula.quoting import as_code, code_of, literal
from tmleformula.formula.table import Table, Values
from tmleformula.sample.codes import check_no_stray_answers
from tmleformula.sample.columns import TRUTH, level_name
from tmleformula.sample.reference import choose_reference

MAX_ARMS = 50
_MIN_GROUP_ROWS = 10  # Two arms of five rows.


@dataclass(frozen=True)
class Variable:
    """The treatment or the instrument. `levels[0]` is the reference."""

    name: str
    levels: tuple[str, ...]
    effect_names: tuple[str, ...]  # As OLS names each level's coefficient.
    reference_is_known: bool  # False where only the alphabet chose it.
    notes: tuple[str, ...] = ()  # For the summary.


def read_outcome(expression: Expression, table: Table) -> tuple[Array, tuple[float, ...]]:
    """The outcome as floats, and its two values if it has only two."""
    name = expression.label
    factor = _single(expression, table, "outcome")
    if isinstance(factor, Categories):
        words = [str(level).lower() for level in factor.levels]
        if all(word in TRUTH for word in words):
            factor = np.array([TRUTH[word] for word in words])[factor.codes]
        elif factor.levels.dtype.kind in "iuf":
            factor = factor.levels.to_numpy()[factor.codes]
        else:
            choices = (f"I({code_of(expression)} == {literal(str(x))})" for x in factor.levels[:3])
            raise DataError(
                f"The outcome {name} holds the labels {listed(map(repr, factor.levels))}. "
                f"Say which is the event, as in {' or '.join(choices)}."
            )
    values = factor.astype(float)
    low, high = float(values.min()), float(values.max())
    if low == high:
        raise DataError(
            f"The outcome {name} is constant: {level_name(low)} in all {len(values):,} rows."
        )
    if _has_only(values, low, high):
        return values, (low, high)
    if expression.column is not None:
        check_no_stray_answers(values, low, high, expression.column)
    return values, ()


def read_arms(
    expression: Expression, table: Table, reference: object, role: str
) -> tuple[Array, Variable]:
    """Each row's arm, with the reference as 0."""
    name = expression.label
    factor = _single(expression, table, role)
    is_number = not isinstance(factor, Categories) and factor.dtype.kind != "b"
    found = factor if isinstance(factor, Categories) else _two_values(factor, name, role)
    levels = found.levels.tolist()
    if len(levels) == 1:
        raise DataError(
            f"The {role} {name} has only one arm: it is {level_name(levels[0])} in all "
            f"{table.n_rows:,} rows."
        )
    if len(levels) > MAX_ARMS:
        raise DataError(
            f"The {role} {name} has {len(levels):,} arms, and the limit is {MAX_ARMS}: "
            f"{listed(map(repr, levels))}."
        )
    as_code = named_reference(found, name)
    chosen = choose_reference(found, as_code if reference is None else reference, name)
    first = chosen.position
    order = [first, *(index for index in range(len(levels)) if index != first)]
    effects = [name if is_number and first == 0 else f"{name}[T.{levels[i]}]" for i in order[1:]]
    variable = Variable(
        name,
        tuple(level_name(levels[index]) for index in order),
        tuple(effects),
        chosen.is_known,
        chosen.notes if role == "treatment" else (),  # reference= does not reach an instrument.
    )
    return np.argsort(order).astype(np.int8).take(found.codes), variable


def arm_column(expression: Expression, table: Table) -> Values:
    """The values that the outcome model's terms see in the treatment's place."""
    core = expression.core()
    if core.column is not None:
        return table.columns[core.column]
    factor = _single(core, table, "treatment")
    if isinstance(factor, Categories):
        return pd.Categorical.from_codes(factor.codes, factor.levels, ordered=True)
    return factor


def read_groups(table: Table, by: Sequence[str]) -> tuple[Array, list[tuple[str, ...]]]:
    """Each row's group, and each group's level of every column of `by`."""
    columns = [categories(table.columns[table.scope.require(name)]) for name in by]
    for name, column in zip(by, columns, strict=True):
        _check_not_continuous(column, name)
    shape = [len(column.levels) for column in columns]
    groups, cells = pd.factorize(np.ravel_multi_index([c.codes for c in columns], shape), sort=True)
    codes = np.unravel_index(cells, shape)
    levels = [map(level_name, c.levels[own]) for c, own in zip(columns, codes, strict=True)]
    return groups, list(zip(*levels, strict=True))


def _single(expression: Expression, table: Table, role: str) -> Array | Categories:
    factor = Evaluator(expression).factor(table)
    if not isinstance(factor, Numbers):
        return factor
    if len(factor.columns) > 1:
        raise FormulaError(f"The {role} must be one column, and {expression.label} is several.")
    return next(iter(factor.columns.values()))


def _has_only(values: Array, low: Any, high: Any) -> bool:
    return all(((some == low) | (some == high)).all() for some in (values[:100], values))


def _two_values(values: Array, name: str, role: str) -> Categories:
    low, high = values.min(), values.max()
    if not _has_only(values, low, high):
        distinct = categories(values).levels
        advice = f"Write I({as_code(name)} > c) for two arms"
        advice += f", or C({name}) for one arm per value." if role == "treatment" else "."
        raise DataError(
            f"The {role} {name} is not binary: it has {len(distinct):,} different values "
            f"({listed(map(level_name, distinct))}). {advice}"
        )
    return Categories(
        (values != low).view(np.int8), pd.Index(np.array(sorted({low, high}))), declared=True
    )


def _check_not_continuous(column: Categories, name: str) -> None:
    """Refuse numbers as groups if they take many values, and a quarter of those are too rare."""
    counts = np.bincount(column.codes)
    is_measured = column.levels.dtype.kind in "iufmM"
    if is_measured and len(counts) > 10 and np.mean(counts < _MIN_GROUP_ROWS) > 0.25:
        groups = literal(f"{name}_group")
        raise DataError(
            f"by= needs groups, but {name} has {len(counts):,} different values in "
            f"{len(column.codes):,} rows. To cut it into quarters, write data[{groups}] = "
            f'pd.qcut(data[{literal(name)}], 4, duplicates="drop"), and pass by={groups}.'
        )
