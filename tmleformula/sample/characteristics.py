"""What a table says of the rows, one variable at a time. They need not be covariates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression, Scope, quoted
from tmleformula.formula.factors import Categories, categories
from tmleformula.formula.parse import read_terms
from tmleformula.formula.roles import ARM
from tmleformula.formula.terms import label
from tmleformula.sample.build import Study
from tmleformula.sample.columns import level_name
from tmleformula.sample.covariates import NewColumns

MOST_LEVELS = 30
_MOST_BLOCKS = 8  # With more, they are sites or pairs, and describe no one.


@dataclass(frozen=True)
class Characteristic:
    name: str
    is_known: Array  # For each of the study's rows.
    values: Array  # The number, or the level's code. It is 0 where it is not known.
    levels: tuple[str, ...]  # Empty for a number with more than two values.

    @property
    def is_indicator(self) -> bool:
        """Whether its name alone can stand for its second level."""
        return self.levels in (("0", "1"), ("False", "True"))

    def columns(self) -> dict[str, Array]:
        """The number, under an empty name, or an indicator for each level."""
        if not self.levels or self.is_indicator:
            return {"": self.values.astype(float)}
        return {own: 1.0 * (self.values == j) * self.is_known for j, own in enumerate(self.levels)}


def of_terms(
    study: Study, right_side: str | Sequence[str], method: str, caller: Mapping[str, Any]
) -> list[Characteristic]:
    scope = Scope(dict.fromkeys(study.covariates.table_names), caller)
    if isinstance(right_side, list | tuple):
        right_side = " + ".join(
            quoted(own) if own in scope.columns else str(own) for own in right_side
        )
    terms = read_terms(cast(str, right_side), method, scope, list(study.covariates.columns))
    if not terms:
        raise FormulaError(f'{method} needs a variable, as in "sex + I(age > 65)".')
    for term, (role, variable) in product(terms, study.roles.variables().items()):
        if len(term) > 1:
            raise FormulaError(
                f"{method} takes one variable at a time, and {label(term)} is a product. For the "
                f"combinations of levels, write interaction({', '.join(f.label for f in term)})."
            )
        if set(variable.columns) <= set(term[0].columns):
            raise FormulaError(
                f"{method} takes what was known before the treatment, and {label(term)} uses the "
                f"{role}, {variable.label}."
            )
    found = [_read(study, factor, scope) for (factor,) in terms]
    for own in found:
        if len(own.levels) > MOST_LEVELS:
            raise DataError(
                f"{own.name} has {len(own.levels):,} levels ({listed(own.levels, 3)}), and the "
                f"limit for {method} is {MOST_LEVELS}. Merge some."
            )
    return found


def of_covariates(study: Study) -> list[Characteristic]:
    """Each column that a model's terms use, as it stands in the table."""
    by_column: dict[str, Expression] = {}
    blocks = study.roles.blocks.columns if study.roles.blocks else ()
    for factor in study.roles.factors():
        for name in (name for name in factor.columns if name != ARM):
            bare = Expression.of_column(name)
            if name in blocks or (f"C({bare.code}" in factor.code and factor.core().column == name):
                by_column[name] = Expression(f"C({bare.code})", name)
            by_column.setdefault(name, bare)
    scope = Scope(dict.fromkeys(study.covariates.table_names), {})
    found = [_read(study, own, scope, is_new=False) for own in by_column.values()]
    return [own for own in found if own.name not in blocks or len(own.levels) <= _MOST_BLOCKS]


def _read(study: Study, factor: Expression, scope: Scope, *, is_new: bool = True) -> Characteristic:
    covariates, rows = study.covariates, study.sample.units.positions
    if (name := factor.bare_column()) is not None:  # A gap is counted, and never filled.
        factor = Expression.of_column(name)
    columns = NewColumns.of(covariates, [factor], rows, scope)
    gaps: Sequence[Array] = [np.zeros(len(rows), bool), *columns.gaps().values()]
    if not (is_known := ~np.logical_or.reduce(gaps)).any():
        raise DataError(f"{factor.label} is missing in every row that the analysis uses.")
    table = columns.table(rows[is_known], is_checked=not is_new)
    found = Evaluator(factor).factor(table)
    if not isinstance(found, Categories):
        if len(found.columns) > 1:
            raise FormulaError(f"{factor.label} is several columns. Name one variable.")
        (numbers,) = found.columns.values()
        if ((numbers != numbers.min()) & (numbers != numbers.max())).any():
            return Characteristic(factor.label, is_known, _spread(numbers, is_known), ())
        found = categories(numbers)
    levels = tuple(map(level_name, found.levels))
    return Characteristic(factor.label, is_known, _spread(found.codes, is_known), levels)


def _spread(values: Array, is_known: Array) -> Array:
    whole = np.zeros(len(is_known), values.dtype)
    whole[is_known] = values
    return whole
