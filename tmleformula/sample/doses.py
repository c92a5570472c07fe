"""Whether a numeric treatment or instrument is a dose, and its values if it is."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, FormulaError, TMLEError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Numbers
from tmleformula.formula.quoting import as_code, code_of
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.table import Table
from tmleformula.formula.terms import Term, label, ordered
from tmleformula.sample.columns import level_name
from tmleformula.sample.variables import Variable

_MOST_CODES = 5  # With this many values or fewer, numbers are as often the codes of arms.
_STRAY_SHARE = 0.05  # Two values that hold all but this share of the rows look like two arms.


def read_dose(
    roles: Roles, expression: Expression, table: Table, reference: object, *, is_asked: bool
) -> tuple[Array, Variable] | None:
    """The dose, or None for arms. `is_asked` says that the call has estimand="slope"."""
    role = "treatment" if expression is roles.treatment else "instrument"
    factor, name = Evaluator(expression).factor(table), expression.label
    if not isinstance(factor, Numbers) or len(factor.columns) > 1:
        return None
    (values,) = factor.columns.values()
    low, high = values.min(), values.max()
    if low == high or (not is_asked and ((values == low) | (values == high)).all()):
        return None
    counts = pd.Series(values, copy=False).value_counts()
    if not is_asked:
        _check_not_arms(counts, code_of(expression), role, roles.instrument is not None)
    if reference is not None:
        raise TMLEError(
            f"reference= names an arm, and {name} is a dose, with {len(counts):,} different "
            f"values. Leave it out, or write C({code_of(expression)}) for one arm per value."
        )
    return values.astype(float), Variable(name, (), (name,), reference_is_known=True)


def dose_terms(roles: Roles) -> tuple[Term, ...]:
    """The terms of both of a dose's models: all that either was given. Neither holds the dose."""
    terms = []
    for term in (*roles.outcome_terms, *roles.treatment_terms):
        if not any(ARM in factor.columns for factor in term):
            terms.append(term)
        elif len(term) > 1 or term[0].core().column != ARM:
            raise FormulaError(
                f"outcome_model has the term {label(term)}, but the models of a dose hold only "
                "covariates, and its effect is one average slope. Remove that term. To see how "
                "the slope varies, use by= or heterogeneity()."
            )
    return ordered(terms)


def _check_not_arms(counts: pd.Series[int], name: str, role: str, has_instrument: bool) -> None:
    as_dose = 'pass estimand="slope" for the effect of one more unit'
    common, strays = counts.iloc[:2].sort_index(), counts.iloc[2:].sort_index()
    if strays.sum() <= min(_STRAY_SHARE * counts.sum(), common.min()):
        low, high = map(level_name, common.index)
        raise DataError(
            f"The {role} {name} is {low} or {high} in all but {counted(int(strays.sum()), 'row')}, "
            f"where it is {listed(map(level_name, strays.index))}. If those are codes or slips, "
            f"correct them or set them to NaN. If {name} is a dose, {as_dose}."
        )
    if len(counts) <= _MOST_CODES:
        values = np.sort(counts.index)
        as_arms = f"C({name}) for one arm per value"
        if role == "instrument":
            as_arms = f"C({name}) for an instrument for each value"
        elif has_instrument:
            as_arms = f"I({as_code(name)} > {level_name(values[0])}) for two arms"
        raise DataError(
            f"The {role} {name} has the {len(counts)} values {listed(map(level_name, values))}, "
            f"which may be codes or amounts. Write {as_arms}, or {as_dose}."
        )
