"""The covariates as a call found them, for new terms that are asked of its result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.errors import DataError, FormulaError, TMLEError, listed
from tmleformula.formula.expression import Expression, Scope, quoted
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.parse import read_terms
from tmleformula.formula.table import Table, Values
from tmleformula.formula.terms import columns_of
from tmleformula.sample import source, text
from tmleformula.sample.columns import gappy_integers, read_column
from tmleformula.sample.rows import find_gaps, tally


class WholeTable:
    """The user's table, for columns the call did not name. It is no copy, and is not pickled."""

    def __init__(self, data: Any = None, rows: Array | None = None) -> None:
        """`rows` are those that `counts=` repeated."""
        self.data, self.rows = source.as_it_stands(data), rows

    def __reduce__(self) -> tuple[type[WholeTable], tuple[()]]:
        return WholeTable, ()

    def columns(self, names: Sequence[str]) -> dict[str, pd.Series[Any]]:
        if self.data is None:
            raise TMLEError(
                f"This result was pickled, and so lacks the column {names[0]!r}, which its call "
                "did not name. Fit it again in this process."
            )
        series = source.select(self.data, source.column_names(self.data), names)[0]
        return {n: own if self.rows is None else own.iloc[self.rows] for n, own in series.items()}


@dataclass(frozen=True)
class Covariates:
    """It can be pickled, and later changes to the user's table do not reach it."""

    columns: Mapping[str, pd.Series[Any]]  # Of the covariates and of `by`, on all the user's rows.
    n_rows: int
    table_names: tuple[str, ...]  # Of all the user's columns.
    term_columns: Mapping[str, tuple[str, ...]]  # The columns that each term uses, by its label.
    whole: WholeTable


def snapshot(series: Mapping[str, pd.Series[Any]]) -> dict[str, pd.Series[Any]]:
    """Columns that no longer follow their table. In pandas 3 none does, so none is copied."""
    if not pd.__version__.startswith("2."):
        return dict(series)
    return {name: column.copy() for name, column in series.items()}


def covariate_design(
    covariates: Covariates, right_side: str, rows: Array | None, caller: Mapping[str, Any]
) -> Design:
    """The design of new terms, at some positions in the user's table or at all of them."""
    scope = Scope(dict.fromkeys(covariates.table_names), caller)
    terms = read_terms(right_side, "This", scope, list(covariates.columns))
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    table = covariate_table(covariates, factors, rows, scope)
    text.check_covariate_ids(table, factors)
    return DesignBuilder(table, np.zeros(0, int), 0, for_glm=True).design(terms)


def covariate_values(covariates: Covariates, name: str, rows: Array | None) -> Values:
    """One column's values, at some positions in the user's table or at all of them."""
    scope = Scope(dict.fromkeys(covariates.table_names), {})
    column = Expression.of_column(scope.require(name))
    return covariate_table(covariates, [column], rows, scope).columns[name]


def covariate_table(
    covariates: Covariates,
    factors: Iterable[Expression],
    rows: Array | None,
    scope: Scope,
    *,
    checks_text: bool = True,
) -> Table:
    known, factors = covariates.columns, tuple(factors)
    columns = {}
    for name in columns_of(factors):
        if name not in known:
            had = f"Those are {listed(known, 12)}." if known else "It had none."
            raise FormulaError(
                f"The column {name!r} was not among the call's covariates or by=. {had} "
                "Unless it is the treatment or the outcome, add it to them, and fit again."
            )
        columns[name] = read_column(known[name] if rows is None else known[name].iloc[rows], name)
    if gaps := find_gaps(factors, columns, scope):
        raise DataError(
            f"Values are missing in rows that the fit used: {tally(gaps)}. "
            f"In a formula, write impute({quoted(next(iter(gaps)))})."
        )
    values = {name: read.on_rows(None) for name, read in columns.items()}
    table = Table(
        values,
        covariates.n_rows if rows is None else len(rows),
        covariates.n_rows,
        scope,
        gappy_integers(columns),
    )
    if checks_text:
        text.check_text(table, factors)
    return table
