"""What a rule for a treatment over time may use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tmleformula.designs.longitudinal.reading.lags import Lags
from tmleformula.errors import FormulaError
from tmleformula.formula.expression import Expression, Scope
from tmleformula.formula.roles import ARM, Roles, in_terms_of_arm
from tmleformula.formula.terms import columns_of
from tmleformula.sample.strategies import rules_among


def read_rules(
    texts: Mapping[str, Any],
    roles: Roles,
    lags: Lags,
    scope: Scope,
    labels: set[str],
    known: set[str],
) -> dict[str, Expression]:
    """The strategies that are no level. `labels` are the treatment's, and `known` other columns."""
    known = {*known, *columns_of((*roles.factors(),)), ARM}
    has_history = {*known, *roles.treatment.columns, *roles.outcome.columns}
    rules = dict(rules_among(texts, roles.treatment, scope, labels))
    for name, rule in rules.items():
        for column in in_terms_of_arm(rule, roles.treatment).columns:
            if column in roles.outcome.columns:
                raise FormulaError(
                    f"The strategy {name!r} uses {column}, but a row's outcome comes after its "
                    f"treatment. For the last period's, write lag({column})."
                )
            if (
                column not in known
                and roles.surv
                and column in columns_of((*roles.variables().values(),))
            ):
                raise FormulaError(
                    f"The strategy {name!r} uses {column}, which is a part of Surv()."
                )
            if column not in known and lags.found.get(column, [None])[0] not in has_history:
                raise FormulaError(
                    f"The strategy {name!r} uses {column}, which the models would not see. Add "
                    "it to the covariates."
                )
    return rules
