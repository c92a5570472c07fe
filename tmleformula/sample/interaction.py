"""A treatment that is the product of two covariates, as in a difference in differences."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from tmleformula.errors import DataError
from tmleformula.formula.expression import quoted
from tmleformula.formula.habits import did_advice
from tmleformula.formula.quoting import code_of, code_of_term
from tmleformula.formula.roles import Roles
from tmleformula.formula.table import Table

_GLANCE = 1000  # The treated among so many rows rule out nearly every covariate.


def check_not_a_product(roles: Roles, table: Table) -> None:
    treated = table.columns.get(roles.treatment.core().column or "")
    if roles.instrument or not isinstance(treated, np.ndarray) or treated.dtype.kind not in "biuf":
        return
    step = max(1, table.n_rows // _GLANCE)
    some = np.flatnonzero(treated[::step] == 1) * step
    some = some if len(some) else np.flatnonzero(treated == 1)
    if not len(some):
        return
    candidates = {}
    for term in roles.covariates:
        name = term[0].core().column if len(term) == 1 else None
        values = table.columns.get(name or "")
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
            continue
        if values[some[0]] == 1 and (values[some] == 1).all():
            candidates[term] = (quoted(str(name)), values)
    for pair in combinations(candidates, 2):
        (first, group), (second, period) = (candidates[term] for term in pair)
        cells = np.unique(2.0 * group + period).tolist()
        if cells == [0, 1, 2, 3] and np.array_equal(treated, group * period):
            others = [code_of_term(term) for term in roles.covariates if term not in pair]
            raise DataError(
                f"The treatment {roles.treatment.label} is the product of the covariates {first} "
                f"and {second}, so no untreated row is like a treated one. "
                + did_advice(code_of(roles.outcome), [first, second], others)
            )
