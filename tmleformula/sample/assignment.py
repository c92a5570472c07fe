"""What assigns a treatment that the covariates determine: a cut-off, or a date of adoption.

The table is searched only once a fit has failed, so an ordinary call pays nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.factors import Categories, categories
from tmleformula.formula.habits import LIKE_A_PERIOD
from tmleformula.formula.parse import discontinuity
from tmleformula.formula.quoting import code_of, code_of_term, formula_of, literal
from tmleformula.formula.terms import columns_of
from tmleformula.sample.reference import choose_reference
from tmleformula.sample.settle import Settled

_FEWEST_VALUES = 3  # On each side of a cut-off. With fewer, the covariate restates the treatment.


class SeparationError(DataError):
    """The covariates tell the arms apart."""


@contextmanager
def explaining_separation(settled: Settled) -> Iterator[None]:
    """Name the design that the table has, where it is one that no adjustment can analyse."""
    try:
        yield
    except SeparationError as error:
        raise DataError(_design(settled) or str(error)) from None


def _design(settled: Settled) -> str | None:
    roles, table = settled.roles, settled.table
    factor = Evaluator(roles.exposure).factor(table)
    arms = factor if isinstance(factor, Categories) else categories(*factor.columns.values())
    if len(arms.levels) != 2:
        return None
    is_treated = arms.codes != choose_reference(arms, None, "").position
    names = columns_of(tuple(roles.factors()))
    columns = {name: table.columns[name] for name in names if name in table.columns}
    numbers = {n: v for n, v in columns.items() if isinstance(v, np.ndarray)}
    found = f"The covariates determine {roles.exposure.label} (complete separation), through"
    for name, values in numbers.items():
        if _is_cut(values, is_treated):
            return f"{found} {name}. {discontinuity(name)}"
    codes = {name: categories(values).codes for name, values in columns.items()}
    groups = {name: own for name, own in codes.items() if 0 <= own.min() < own.max() < len(own) / 2}
    # Where the last units are the treated ones, the two columns could be swapped.
    by_name = sorted(
        groups, key=lambda name: (not LIKE_A_PERIOD.fullmatch(name), groups[name].max())
    )
    for time, unit in permutations(by_name, 2):
        if _is_adopted(groups[unit], groups[time], is_treated):
            return (
                f"{found} {unit} and {time}: within a {unit}, it stays on from some {time}. If "
                f"{time} is the period, that is a difference in differences."
                + _as_did(settled, unit, time)
            )
    return None


def _is_cut(values: Array, is_treated: Array) -> bool:
    sides = [np.unique(values[rows & ~pd.isna(values)]) for rows in (is_treated, ~is_treated)]
    if min(map(len, sides)) < _FEWEST_VALUES:
        return False
    return bool(sides[0][0] >= sides[1][-1] or sides[1][0] >= sides[0][-1])


def _is_adopted(unit: Array, period: Array, is_treated: Array) -> bool:
    """Whether some units turn on, each for good, in a table where most are seen throughout."""
    first_on, last_off = np.full(unit.max() + 1, np.inf), np.full(unit.max() + 1, -np.inf)
    np.minimum.at(first_on, unit[is_treated], period[is_treated])
    np.maximum.at(last_off, unit[~is_treated], period[~is_treated])
    if (last_off >= first_on).any() or not np.isfinite(first_on - last_off).any():
        return False
    n_cells = (unit.max() + 1) * (period.max() + 1)
    return bool(len(pd.unique(unit * (period.max() + 1) + period)) > n_cells / 2)


def _as_did(settled: Settled, unit: str, time: str) -> str:
    roles = settled.roles
    if roles.instrument or roles.surv:
        return ""
    others = [term for term in roles.covariates if not {unit, time}.intersection(columns_of(term))]
    terms = list(map(code_of_term, others))
    formula = formula_of(code_of(roles.outcome), code_of(roles.treatment), terms)
    call = f"tmle_did({literal(formula)}, data, unit={literal(unit)}, time={literal(time)})"
    return f" Write {call}{', with the same weights and clusters' if settled.extras else ''}."
