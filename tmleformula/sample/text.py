"""Text that could be read in two ways: as numbers, as an ID, or as one label or two."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, counted, listed
from tmleformula.formula.expression import Expression, quoted
from tmleformula.formula.factors import categories
from tmleformula.formula.table import Table, Values
from tmleformula.formula.terms import columns_of
from tmleformula.sample.columns import ID_SHARE

_UNIT = r"(?:[$€£¥₹%]|USD|EUR|GBP|CHF|R\$|kr\.?)?"
_NUMBER = re.compile(
    rf"[='\"(]*[-+\u2212]?{_UNIT}\s?[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?"
    rf"\s?{_UNIT}[-)\"]?"
)
# A few labels such as "10 mg" are categories. Many are a measurement.
_WITH_UNIT = re.compile(rf"(?:{_NUMBER.pattern})\s?[^\W\d]{{0,8}}")
_MAX_LABELS_WITH_UNIT = 12
_FEW_LABELS = 20
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[ T].*)?")

# What a missing value becomes after astype(str), or in a file that polars or pyarrow has read.
_MISSING_AS_TEXT = (
    "nan",
    "NaN",
    "None",
    "<NA>",
    "NaT",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "NULL",
    "null",
    ".",
)


def _label_counts(values: pd.Categorical[Any]) -> Array:
    return np.bincount(values.codes[values.codes >= 0], minlength=len(values.categories))


def check_covariate_ids(table: Table, factors: Iterable[Expression]) -> None:
    """Refuse a covariate of labels that nearly all differ, before any work is spent on them."""
    for factor in factors:
        name = factor.core().column
        values = table.columns.get(name or "")
        if not isinstance(values, pd.Categorical):
            continue
        count = np.count_nonzero(_label_counts(values))
        if count > max(ID_SHARE * table.n_rows, _FEW_LABELS):
            if factor.column is not None and not values.ordered:
                check_not_numbers(values[:1000], factor.column)
            raise DataError(
                f"The term {factor.label} has {count:,} different labels in {table.n_rows:,} rows, "
                f"such as {listed(map(repr, values[:3]))}, so it looks like an ID. A label that "
                "one row has cannot be adjusted for. Leave the term out."
            )


def single_row_notes(table: Table, factors: Iterable[Expression]) -> Iterator[str]:
    """A plain label that only one row has is often a slip, and it becomes a category."""
    for name in dict.fromkeys(factor.core().column for factor in factors):
        values = table.columns.get(name or "")
        if isinstance(values, pd.Categorical) and not values.ordered:
            single = values.categories[np.flatnonzero(_label_counts(values) == 1)]
            if len(single):
                yield (
                    f"{name} has {counted(len(single), 'label')} with a single row: "
                    f"{listed(map(repr, single), 4)}. Check for a misspelling."
                )


def check_no_missing_text(
    values: Values, name: str, role: str, meant: Collection[object] = ()
) -> None:
    """Refuse text such as "nan" where it would be an arm, a group or a cluster of its own."""
    for label, count in _missing_as_text(values):
        if label not in meant:
            column = f"data[{name!r}]"
            raise DataError(
                f"The column {name!r}, used for {role}, holds the text {label!r} in "
                f"{counted(count, 'row')}. If those values are missing, write {column} = "
                f"{column}.mask({column} == {label!r}). If it is a true label, declare it with "
                f'{column} = {column}.astype("category").'
            )


def missing_text_notes(table: Table, factors: Iterable[Expression]) -> Iterator[str]:
    """In a covariate such text does no more harm than impute() would."""
    for name in columns_of(tuple(factors)):
        if name in table.columns:
            for label, count in _missing_as_text(table.columns[name]):
                yield (
                    f"{name} holds the text {label!r} in {counted(count, 'row')}. It is read as "
                    "a label, and not as a missing value."
                )


def _missing_as_text(values: Values) -> list[tuple[str, int]]:
    if not isinstance(values, pd.Categorical) or values.ordered:
        return []
    found = np.flatnonzero(values.categories.isin(_MISSING_AS_TEXT)).tolist()
    counts = [(str(values.categories[code]), int((values.codes == code).sum())) for code in found]
    return [(label, count) for label, count in counts if count]


def check_text(table: Table, expressions: Iterable[Expression], also: Iterable[str] = ()) -> None:
    """Refuse ambiguous plain text in expressions' columns. A Categorical is taken as declared."""
    used, unmarked = set(also), set[str]()
    for expression in expressions:
        used.update(expression.columns)
        unmarked |= expression.unmarked_columns()
        for name, literal in expression.comparisons():
            if name in table.columns:
                _check_comparison(table.columns[name], name, literal, expression.label)
    for name, values in table.columns.items():
        if name in used and isinstance(values, pd.Categorical) and not values.ordered:
            if name in unmarked:
                check_not_numbers(values, name)
            check_case(values, name)


def check_not_numbers(values: pd.Categorical[Any], name: str) -> None:
    found = categories(values[values.codes >= 0])
    if not len(found.levels):
        return
    labels, counts = found.levels.tolist(), np.bincount(found.codes)
    number = _WITH_UNIT if len(labels) > _MAX_LABELS_WITH_UNIT else _NUMBER
    for pattern, kind, fix in (
        (_DATE, "dates", "pd.to_datetime"),
        (number, "numbers", "pd.to_numeric, or decimal=, thousands= or na_values= in pd.read_csv"),
    ):
        matches = np.array([bool(pattern.fullmatch(label)) for label in labels])
        if matches.mean() > 0.5 or counts[matches].sum() > counts.sum() / 2:
            alike, stray = found.levels[matches], found.levels[~matches]
            # The values that pandas could not read as numbers are the ones to show.
            alike = alike[
                np.argsort(
                    pd.notna(pd.to_numeric(alike.to_numpy(), errors="coerce")), kind="stable"
                )
            ]
            others = f", along with {listed(map(repr, stray), 4)}" if len(stray) else ""
            raise DataError(
                f"The column {name!r} is text, but mostly {kind}: {listed(map(repr, alike), 4)}"
                f"{others}. Convert it ({fix}), or write C({quoted(name)}) if they are categories."
            )


def check_case(values: pd.Categorical[Any], name: str) -> None:
    seen: dict[str, str] = {}
    for label in categories(values).levels.tolist():
        if (other := seen.setdefault(" ".join(label.casefold().split()), label)) != label:
            raise DataError(
                f"The column {name!r} has the labels {other!r} and {label!r}, which differ only "
                "by case or spacing. If they are the same, unify them, as with .str.lower(). "
                'If not, declare them with .astype("category").'
            )


def _check_comparison(values: Any, name: str, literal: object, term: str) -> None:
    """Refuse a test that is false everywhere only because of a label's spelling or type."""
    if isinstance(values, pd.Categorical):
        labels = values.categories.tolist()
        folded = str(literal).strip().casefold()
        near = [label for label in labels if str(label).casefold() == folded]
        mistyped = not isinstance(literal, str) and all(isinstance(x, str) for x in labels)
        if literal in labels or not (near or mistyped):
            return
        if not values.ordered and mistyped:
            check_not_numbers(values, name)
        holds = f"the labels {listed(map(repr, near or labels))}"
    elif isinstance(literal, str) and values.dtype.kind in "biuf":
        holds = "numbers or booleans"
    else:
        return
    raise DataError(f"The term {term} compares {name} with {literal!r}, but it holds {holds}.")
