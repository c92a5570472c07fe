"""Checks the options of a call that need no data, and sorts them into each layer's record."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from tmleformula.errors import TMLEError, listed
from tmleformula.estimation.effects import Targeting
from tmleformula.estimation.estimands import ESTIMANDS, Estimand
from tmleformula.estimation.targeting import FLUCTUATIONS
from tmleformula.nuisance.families import NAMED, Family, from_statsmodels
from tmleformula.nuisance.fit import Learning
from tmleformula.nuisance.learners import GLM_ONLY, read_learners

_DEFAULT_FOLDS = 5


def choice(option: str, value: object, valid: Collection[str], also: str = "") -> str:
    if not isinstance(value, str) or value.lower() not in valid:
        raise TMLEError(
            f"{option}={value!r} is not known. Use one of {listed(map(repr, valid), 10)}{also}."
        )
    return value.lower()


def whole_number(option: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise TMLEError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def small_probability(option: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 <= float(value) < 0.5:
        raise TMLEError(f"{option} must be one number from 0 to below 0.5, not {value!r}.")
    return float(value)


def read_jobs(n_jobs: object) -> int | None:
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise TMLEError(f"n_jobs must be None, a number of workers, or -1 for all, not {n_jobs!r}.")
    return int(n_jobs)


def read_estimand(name: object) -> Estimand:
    return ESTIMANDS[choice("estimand", name, ESTIMANDS)]


def read_learning(
    *, learner: Any, family: Any, folds: Any, repeats: Any, seed: Any, n_jobs: Any, missing: str
) -> Learning:
    learners = read_learners(learner)
    if isinstance(learner, Mapping) and "missing" in learner and missing != "model":
        raise TMLEError('A learner for "missing" applies only with missing="model".')
    if family is not None and GLM_ONLY[0] not in learners["outcome"]:
        raise TMLEError("family applies to a GLM, and the outcome's learners include none.")
    if folds is None and any(stack != GLM_ONLY for stack in learners.values()):
        folds = _DEFAULT_FOLDS
    if whole_number("repeats", repeats, 1) > 1 and folds is None:
        raise TMLEError("repeats applies only to cross-fitting. Pass folds= or learner= as well.")
    return Learning(
        learners,
        _read_family(family),
        None if folds is None else whole_number("folds", folds, 2),
        int(repeats),
        whole_number("seed", seed, 0),
        read_jobs(n_jobs),
    )


def read_targeting(
    learning: Learning,
    *,
    estimand: Any,
    fluctuation: Any,
    vcov: Any,
    propensity_bound: Any,
    outcome_bounds: Any,
) -> Targeting:
    vcov = choice("vcov", vcov, ("hc3", "hc0", "eif"))
    if vcov == "hc0" and learning.folds is not None:
        raise TMLEError(
            'vcov="hc0" differentiates through GLMs fitted on all rows, so it cannot apply to '
            'cross-fitting. Use "hc3" or "eif".'
        )
    return Targeting(
        read_estimand(estimand),
        None if fluctuation is None else choice("fluctuation", fluctuation, FLUCTUATIONS),
        vcov,
        small_probability("propensity_bound", propensity_bound),
        _read_bounds(outcome_bounds),
    )


def _read_family(family: Any) -> Family | None:
    if family is None:
        return None
    if hasattr(family, "resid_dev") and hasattr(family, "variance"):
        return from_statsmodels(family() if isinstance(family, type) else copy.deepcopy(family))
    return NAMED[choice("family", family, NAMED, ", or a statsmodels family")]


def _read_bounds(bounds: Any) -> tuple[float, float] | None:
    if bounds is None:
        return None
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low < high and math.isfinite(high - low)):
        raise TMLEError(f"outcome_bounds must be finite numbers (low, high), not {bounds!r}.")
    return low, high
