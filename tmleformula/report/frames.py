"""The tables that a result hands out. Each is new, so a user can change it freely."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import stack
from tmleformula.inference.intervals import Inference, check_alpha
from tmleformula.inference.units import Units
from tmleformula.nuisance.fit import Performance
from tmleformula.sample.columns import read_column
from tmleformula.sample.covariates import Covariates
from tmleformula.study.analysis import Analysis
from tmleformula.targeting import balance as balancing


def estimates(inference: Inference, alpha: float) -> pd.DataFrame:
    check_alpha(alpha)
    with np.errstate(all="ignore"):
        low, high = inference.limits(alpha)
        columns = {
            "estimate": inference.natural(inference.estimate),
            "std_error": inference.std_error * inference.natural_slope(),
            "statistic": inference.statistic(),
            "p_value": inference.p_value(),
            "conf_low": inference.natural(low),
            "conf_high": inference.natural(high),
        }
    return pd.DataFrame(columns, index=list(inference.names))


def comparison(by_estimator: Mapping[str, Inference], alpha: float) -> pd.DataFrame:
    tables = {name: estimates(inference, alpha) for name, inference in by_estimator.items()}
    table = pd.concat(tables, names=["estimator", "term"])
    if by_estimator["TMLE"].allowance.any():  # Or the others would seem the more precise.
        table["allowance"] = np.concatenate([own.allowance for own in by_estimator.values()])
    return table.droplevel("term") if len(table) == len(tables) else table


def by_row(columns: Mapping[str, Array], units: Units, index: pd.Index[Any]) -> pd.DataFrame:
    """Values for the rows used, on their part of the table's index."""
    return pd.DataFrame(columns, index=_own_index(units, index), copy=True)


def _own_index(units: Units, index: pd.Index[Any]) -> pd.Index[Any]:
    return index.copy() if units.rows is None else index[units.rows]


def influence(analysis: Analysis) -> pd.DataFrame:
    """It is made dense last, and not copied, since subgroups times rows can be gigabytes."""
    inference = analysis.analytic
    repeats = [stack(own) for own in zip(*(run.estimates for run in analysis.runs), strict=True)]
    mean = reduce(add, repeats) * (inference.natural_slope() / len(repeats))
    index = _own_index(analysis.units, analysis.study.index)
    return pd.DataFrame(mean.row_influence().T, index, list(inference.names), copy=False)


def learner_weights(analysis: Analysis) -> pd.DataFrame:
    """Under `by`, the means over the subgroups."""
    entries = [entry for run in analysis.runs for entry in run.nuisances.performances]
    if not entries:  # A GLM on all rows has the whole weight, and no cross-validated loss.
        names = (name for run in analysis.runs for name in run.nuisances.models)
        entries = [Performance(name, "glm", np.nan, 1.0) for name in names]
    rows = [(entry.nuisance, entry.learner, entry.loss, entry.weight) for entry in entries]
    table = pd.DataFrame(rows, columns=["nuisance", "learner", "cv_loss", "weight"])
    return table.groupby(["nuisance", "learner"], sort=False).mean()


def require_arms(analysis: Analysis, what: str) -> None:
    if (sample := analysis.study.sample).dose is not None:
        raise TMLEError(
            f"{what} needs arms, and {sample.labels.exposure.name} is a dose. "
            "See plot_residuals(), and the summary's share of its variance that is left."
        )


def balance(analysis: Analysis, *, means: bool = False) -> pd.DataFrame:
    table = balance_with_terms(analysis)
    return table.drop(columns="model_term") if means else table[["before", "after"]]


def balance_with_terms(analysis: Analysis) -> pd.DataFrame:
    """The differences, each arm's means, and the term that each covariate column comes from."""
    require_arms(analysis, "Balance")
    groups, tables = analysis.study.groups, {}
    exposure = analysis.study.sample.labels.exposure
    for group, found in enumerate(balances(analysis)):
        suffix = "" if groups is None else groups.suffix(group)
        for arm, effect in enumerate(exposure.effect_names):
            columns: dict[str, Any] = {"model_term": [column.term for column in found.columns]}
            for stage, name in enumerate(("before", "after")):
                by_arm = zip(exposure.levels, found.means[stage], strict=True)
                columns |= {f"{name}[{level}]": values for level, values in by_arm}
                columns[name] = found.differences[stage, arm]
            table = pd.DataFrame(columns, [column.name for column in found.columns])
            tables[effect + suffix] = table.dropna()
    table = pd.concat(tables, names=["term", "covariate"])
    return table.droplevel("term") if len(tables) == 1 else table


def balances(analysis: Analysis) -> Iterator[balancing.Balance]:
    """For each subgroup."""
    known = _known_rows(analysis.study.covariates)
    for run in analysis.runs:
        own = {term: rows[run.sample.units.positions] for term, rows in known.items()}
        yield balancing.balance(run.weighting(), own)


def _known_rows(covariates: Covariates) -> dict[str, Array]:
    """For each term in which impute() had gaps to fill, the table's rows that have none."""
    known = {}
    for term, names in covariates.term_columns.items():
        if "impute(" in term:
            reads = [
                read_column(covariates.columns[n], n) for n in names if n in covariates.columns
            ]
            if gaps := [read.missing for read in reads if read.missing is not None]:
                known[term] = ~np.logical_or.reduce(gaps)
    return known
