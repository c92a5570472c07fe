"""The covariates as a call found them, for new terms that are asked of its result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from tmleformula.sample import checks, source, text
from tmleformula.sample.columns import Read, gappy_integers, read_column
from tmleformula.sample.rows import check_finite, find_gaps, tally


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


@dataclass(frozen=True)
class NewColumns:
    """What some terms read on an analysis's rows, where the call may not have named it."""

    covariates: Covariates  # With those columns.
    factors: Sequence[Expression]
    scope: Scope
    reads: Mapping[str, Read]
    new: Sequence[str]

    @staticmethod
    def of(
        covariates: Covariates, factors: Sequence[Expression], rows: Array, scope: Scope
    ) -> NewColumns:
        names = columns_of((*factors,))
        new = [name for name in names if name not in covariates.columns]
        columns = {**covariates.columns, **(covariates.whole.columns(new) if new else {})}
        reads = {name: read_column(columns[name].iloc[rows], name) for name in names}
        return NewColumns(replace(covariates, columns=columns), factors, scope, reads, new)

    def gaps(self) -> Mapping[str, Array]:
        return find_gaps(self.factors, self.reads, self.scope)

    def table(self, rows: Array, *, is_checked: bool = False) -> Table:
        """On rows without gaps. `is_checked` says that the call has checked these factors."""
        table = covariate_table(
            self.covariates, self.factors, rows, self.scope, checks_text=not is_checked
        )
        for name in (name for name in self.new if self.reads[name].may_be_infinite):
            check_finite(table.columns[name], name)
        if not is_checked:
            checks.check_measurements(self.factors, table, self.reads)
        return table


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
