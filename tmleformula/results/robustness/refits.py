"""The checks that every design has. Each makes the user's own call again, with one change."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import OverlapWarning, TMLEError, listed
from tmleformula.formula.quoting import code_of_term
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.terms import Term, columns_of
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.intervals import Inference
from tmleformula.inference.joining import estimates_of
from tmleformula.parallel import parallel_map
from tmleformula.results.estimates import Estimates
from tmleformula.results.outcomes import SeveralOutcomes
from tmleformula.results.robustness.table import Check
from tmleformula.sample.columns import level_name
from tmleformula.study.call import Call

_ALL_LEFT_OUT = 12  # With more clusters, only those that the jackknife picks are.
_PICKED, _MOST_PICKED = 2, 24  # In each direction for each row of the result, and in all.
_LEARNERS = {"GLMs as written": "glm", "Checked GLMs": "auto", "Super learner": "super"}


@dataclass(frozen=True)
class Change:
    label: str
    options: Mapping[str, Any] = field(default_factory=dict)
    without: Array | None = None  # Rows of the table.


@dataclass(frozen=True)
class Refitter:
    call: Call  # With the result's own estimand.
    outcome: str
    alpha: float
    n_jobs: int | None

    def checks(self, section: str, changes: Sequence[Change]) -> list[Check]:
        found = parallel_map(_refit, self, changes, self.n_jobs, section)
        return [replace(check, section=section) for check in found]


def _refit(refitter: Refitter, change: Change) -> Check:
    def fit() -> Estimates:
        found = refitter.call.again({**change.options, "n_jobs": None}, change.without)
        own: Estimates = found[refitter.outcome] if isinstance(found, SeveralOutcomes) else found
        return own

    return attempt("", change.label, fit, refitter.alpha)


def attempt(section: str, label: str, fit: Callable[[], Estimates], alpha: float) -> Check:
    """A check that cannot be computed says why."""
    try:
        with warnings.catch_warnings(action="ignore", category=OverlapWarning):
            found = fit()
    except (TMLEError, ImportError) as error:
        return Check(section, label, note=str(error))
    note = "Overlap is poor, so it leans on the outcome model." * bool(found._overlap_warning())
    return Check(section, label, found.summary_frame(alpha), found.nobs, note)


def estimators(table: pd.DataFrame, result: Estimates) -> Iterator[Check]:
    """From `compare()`."""
    for name in table.index.unique(0)[:-1]:
        own = table.loc[[name]].set_axis(result.params.index)
        yield Check("Other estimators", name, own)


def models(refitter: Refitter, roles: Roles) -> list[Check]:
    if not covariates_of(roles):
        return []
    arguments, changes = refitter.call.arguments, []
    for label, learner in _LEARNERS.items():
        unfolded = {"folds": None, **({"repeats": 1} if "repeats" in arguments else {})}
        changes.append(
            Change(label, {"learner": learner, **({} if learner == "super" else unfolded)})
        )
    return refitter.checks("Models", changes)


def covariates_of(roles: Roles) -> list[str]:
    blocks = roles.blocks.columns if roles.blocks else ()
    return [name for name in columns_of((*roles.factors(),)) if name not in (ARM, *blocks)]


def without_each_covariate(refitter: Refitter, roles: Roles, result: Estimates) -> list[Check]:
    written: dict[str, tuple[Term, ...] | None] = {
        "formula": roles.covariates,
        "outcome_model": roles.outcome_model,
        "treatment_model": roles.treatment_model,
        "missing_model": roles.missing_model,
    }
    changes = []
    for name in covariates_of(roles):
        options = {}
        for option, terms in written.items():
            if gone := [code_of_term(term) for term in terms or () if name in columns_of(term)]:
                text, by_arm = refitter.call.arguments[option], ""
                if option == "missing_model" and roles.is_missing_by_arm:
                    text, bar, arm = text.rpartition("|")
                    by_arm = f" {bar}{arm}"
                options[option] = " - ".join([text, *gone]) + by_arm
        changes.append(Change(name, options))
    checks = [
        replace(check, note=f"{check.note} It also has the rows that lack that covariate.".strip())
        if check.nobs > result.nobs
        else check
        for check in refitter.checks("Leaving out one covariate", changes)
    ]
    return _range(checks, result)


def without_each_cluster(
    refitter: Refitter,
    result: Estimates,
    analytic: Inference,
    unit: tuple[str, pd.Index[Any]] | None,
    index: pd.Index[Any],
) -> list[Check]:
    """`analytic` has the influence values that pick the clusters.

    `unit` is a panel's column of units, with their labels. Else `index` is that of the rows.
    """
    estimate, call = estimates_of(analytic)[0], refitter.call
    units, changes = estimate.units, []
    way = next(iter(units.design.clusters), None)
    codes = units.positions if way is None else way.codes[units.positions]
    for code in _picked(estimate, codes):
        positions = np.array([code]) if way is None else np.flatnonzero(way.codes == code)
        name, labels = (way.name, way.labels) if way else unit or ("row", index)
        rows = call.rows_where(unit[0], unit[1][positions]) if unit else call.rows_at(positions)
        change = Change(f"{name} {level_name(labels[code])}", without=rows)
        if way is None and call.arguments.get("counts") is not None:
            change = Change(change.label, call.counts_less_one(rows.item()))
        changes.append(change)
    kind = "cluster" if way else "unit" if unit else "row"
    return _range(refitter.checks(f"Leaving out one {kind}", changes), result)


def _picked(estimate: Estimate, codes: Array) -> list[int]:
    present, codes = np.unique(codes, return_inverse=True)
    if len(present) <= _ALL_LEFT_OUT:
        return list(present)
    orders = np.array(
        [np.bincount(codes, values).argsort() for values in estimate.each_influence()]
    )
    by_rank = np.stack([orders[:, :_PICKED], orders[:, : -_PICKED - 1 : -1]]).T.ravel()
    return list(present[pd.unique(by_rank)[:_MOST_PICKED]])


def _range(checks: Sequence[Check], result: Estimates) -> list[Check]:
    """For each row of the result, the refits with its lowest and its highest estimate."""
    found = []
    for term in result.params.index:
        fitted = [check for check in checks if term in check.numbers.index]
        fitted.sort(key=lambda check: float(check.numbers.estimate[term]))
        ends = {"Lowest, without": fitted[:1], "Highest, without": fitted[-1:]}
        for words, own in ends.items() if len(fitted) > 1 else [("Without", fitted)]:
            found += [replace(check, label=f"{words} {check.label}", term=term) for check in own]
    if failed := [check for check in checks if check.numbers.empty]:
        label = f"Without {listed([check.label for check in failed], 2)}"
        found.append(replace(failed[0], label=label))
    return found
