"""What strategies for arms and for doses share: their rules, and the comparison with what was."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, EstimationError, FormulaError, listed
from tmleformula.formula.expression import Expression, Scope
from tmleformula.formula.roles import ARM, in_terms_of_arm
from tmleformula.formula.table import Table, Values
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.sample.build import Study
from tmleformula.sample.covariates import covariate_table
from tmleformula.sample.record import Sample
from tmleformula.sample.strategies import rules_among
from tmleformula.study.contract import Names
from tmleformula.study.estimands import Estimand


def read_rules(study: Study, given: Mapping[str, Any], caller: Names) -> dict[str, Expression]:
    """The strategies that are no value, with the column `ARM` for the treatment as it would be."""
    treatment, known = study.roles.treatment, study.covariates.columns
    labels, rules = study.sample.labels.treatment.levels, {}
    for name, rule in rules_among(given, treatment, _scope(study, caller), labels):
        rules[name] = in_terms_of_arm(rule, treatment)
        for column in (own for own in rules[name].columns if own != ARM and own not in known):
            reason = "which the models do not see. Add it to the covariates, and fit again."
            if column in study.roles.outcome.columns:
                reason = "which is the outcome, and so comes after the treatment."
            elif column in treatment.columns:
                reason = f"but the treatment is {treatment.label}. Write the rule in that."
            raise FormulaError(f"The strategy {name!r} uses {column}, {reason}")
    return rules


def table_for(study: Study, rules: Iterable[Expression], own: Values, caller: Names) -> Table:
    """What some rules use, on a study's rows, checked as a formula is. `own` is the treatment."""
    covariates, units, name = study.covariates, study.sample.units, study.roles.treatment.label
    places = np.zeros(covariates.n_rows, np.intp)
    places[units.positions] = np.arange(units.n_rows)
    covariates = replace(covariates, columns={**covariates.columns, name: pd.Series(own[places])})
    named = [
        rule.substituted(Expression.of_column(ARM), Expression.of_column(name)) for rule in rules
    ]
    table = covariate_table(covariates, named, units.rows, _scope(study, caller))
    return table.with_column(ARM, own)


def check_changes(name: str, rule: Expression | None, changes: Array, treatment: str) -> None:
    """A rule that does nothing is a slip, unless it is the treatment itself."""
    if rule is not None and rule.column != ARM and not changes.any():
        raise DataError(
            f"The strategy {name!r} leaves {treatment} as it is in every row. To set it in some, "
            f"write where(condition, new value, {treatment})."
        )


def _scope(study: Study, caller: Names) -> Scope:
    return Scope(dict.fromkeys(study.covariates.table_names), caller)


def against_observed(
    means: Sequence[Estimate], observed: Estimate, estimand: Estimand, sample: Sample
) -> Estimate:
    """Differences, unless the call asked for ratios or for the means themselves."""
    own, repeated = stack(means), observed[np.zeros(len(means), int)]
    if not estimand.is_contrast:
        return own
    if estimand.scale is None:
        return own - repeated
    if names := [name for name, mean in zip(own.names, own.value, strict=True) if mean <= 0]:
        raise EstimationError(
            f"A ratio needs positive means, and that of {listed(names)}"
            f'{sample.labels.within} is not. Call with_estimand("ate") first.'
        )
    return (estimand.scale(own) - estimand.scale(repeated)).with_rule(Rule.LOG)


def described(estimand: Estimand) -> tuple[str, str]:
    """The short name of a strategy's row, and what it is."""
    mean = "mean outcome under each strategy"
    if not estimand.is_contrast:
        return "Mean under a strategy", mean
    if estimand.name == "or":
        return "Odds ratio to observed", "odds under each strategy, over those observed,"
    if estimand.is_ratio:
        return "Ratio to observed", f"{mean}, over that observed,"
    return "Change from observed", f"{mean}, less that observed,"
