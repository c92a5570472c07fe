"""Checks the options of a call that need no data, and sorts them into each layer's record."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError, listed, shortened
from tmleformula.nuisance.families import NAMED, Family, from_statsmodels
from tmleformula.nuisance.fit import Learning
from tmleformula.nuisance.learners import GLM_ONLY, checked_models, read_learners
from tmleformula.sample.sampling import CLUSTER_OPTIONS
from tmleformula.sample.strategies import checked_strategies
from tmleformula.study.contract import Options
from tmleformula.study.estimands import ESTIMANDS, Estimand
from tmleformula.targeting.fluctuation import FLUCTUATIONS

_DEFAULT_FOLDS = 5
_MOST_DOSES = 100  # Each has its own model of weights.
_FEWEST_ROWS = 5  # A shorter list cannot be a value for each row.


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
    *, learner: Any, family: Any, folds: Any, repeats: Any, seed: Any, n_jobs: Any
) -> Learning:
    learners = read_learners(learner)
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
        checked := checked_models(learner),
        "outcome" not in checked,
    )


def read_options(
    learning: Learning,
    *,
    estimand: Any,
    vcov: Any,
    population: Any = None,
    fluctuation: Any = None,
    trim: Any = None,
    propensity_bound: Any = None,
    outcome_bounds: Any = None,
    times: Any = None,
) -> Options:
    vcov = choice("vcov", vcov, ("hc3", "hc0", "eif"))
    if vcov == "hc0" and learning.folds is not None:
        raise TMLEError(
            'vcov="hc0" differentiates through GLMs fitted on all rows, so it cannot apply to '
            'cross-fitting. Use "hc3" or "eif".'
        )
    return Options(
        learning,
        read_estimand(estimand),
        vcov,
        _read_population(population),
        None if fluctuation is None else choice("fluctuation", fluctuation, FLUCTUATIONS),
        small_probability("trim", trim),
        small_probability("propensity_bound", propensity_bound),
        _read_bounds(outcome_bounds),
        _read_times(times),
    )


def retarget(options: Options, name: object, population: object) -> Options:
    """The options of `with_estimand`. What is asked for now replaces what the call implied."""
    estimand = options.estimand if name is None else read_estimand(name)
    if name is None and population is not None and estimand.population is not None:
        estimand = ESTIMANDS["ate"]
    if population is None and estimand.population is None:
        population = options.population
    return replace(options, estimand=estimand, population=_read_population(population))


def read_by(by: object) -> tuple[str, ...]:
    names = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise TMLEError("by must be the name of one column, or a list of different names.")
    return names


def read_randomized(given: object, treatment_model: object) -> tuple[str, ...] | None:
    """None unless it is a trial, and then the columns of its blocks."""
    if given is None or (isinstance(given, bool | np.bool_) and not given):
        return None
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if isinstance(given, bool | np.bool_):
        names = ()
    elif not (names and all(isinstance(n, str) for n in names) and len(set(names)) == len(names)):
        raise TMLEError(
            "randomized must be True, or the name of the blocks' column, or a list of different "
            "names whose combinations are the blocks."
        )
    if treatment_model is not None:
        raise TMLEError(
            "treatment_model= cannot apply to a trial, whose propensity is each block's share. "
            "Leave it out."
        )
    return names


def read_sampling(weights: Any, counts: Any, cluster: Any, strata: Any) -> dict[str, Any]:
    """Each option's column name or array. A short list of names is two-way clustering."""
    ways = [cluster]
    if isinstance(cluster, list | tuple) and len(cluster) < _FEWEST_ROWS:
        ways = list(cluster)
        if not (
            all(isinstance(way, str) for way in ways) and len(ways) == len(set(ways)) in (1, 2)
        ):
            raise TMLEError(
                "cluster must be a column's name, a list of two different names, or an array "
                "with a value for each row."
            )
    if len(ways) == 2 and strata is not None:
        raise TMLEError(
            "strata= cannot be combined with two-way clusters: clusters are nested in strata, and "
            "two ways that cross cannot both be. Pass the survey's primary sampling unit."
        )
    clusters = dict(zip(CLUSTER_OPTIONS, ways, strict=False))
    return {"weights": weights, "counts": counts, **clusters, "strata": strata}


def check_models_missingness(missing: str, missing_model: object, learner: object) -> None:
    """Refuse a model of being observed, in a call that has no use for one."""
    has_learner = isinstance(learner, Mapping) and "missing" in learner
    if missing != "model" and (has_learner or missing_model is not None):
        what = 'A learner for "missing"' if has_learner else "missing_model"
        raise TMLEError(f'{what} applies only with missing="model", or to Surv().')


def _read_population(population: Any) -> object:
    if population is not None and not np.isscalar(population):
        raise TMLEError(f"population must be one word or one arm's label, not {population!r}.")
    return population


def are_durations(times: Any) -> bool:
    return pd.api.types.infer_dtype(np.ravel(times)) in ("timedelta", "timedelta64")


def _read_times(
    times: Any, option: str = "times", how_many: str = "one or more"
) -> tuple[float, ...] | None:
    if times is None:
        return None
    horizons = np.ravel(times)
    if are_durations(times):  # A duration column is read in days.
        horizons = pd.to_timedelta(horizons, errors="coerce").to_numpy() / np.timedelta64(1, "D")
    is_numeric = horizons.dtype.kind in "iuf" and len(horizons) > 0
    if not (is_numeric and (np.isfinite(horizons) & (horizons > 0)).all()):
        raise TMLEError(
            f"{option} must be {how_many} positive numbers or durations, not {times!r}."
        )
    return tuple(np.unique(horizons).astype(float).tolist())


def read_length(option: str, given: Any) -> float | None:
    """One positive number, or a duration in days."""
    if given is not None and np.ndim(given):
        raise TMLEError(f"{option} must be one number or duration, not {given!r}.")
    return (_read_times(given, option, "one of the") or [None])[0]


def read_levels(levels: Any) -> Array:
    """Those of some quantiles."""
    found = np.ravel(levels)
    if not (found.dtype.kind == "f" and len(found) and ((found > 0) & (found < 1)).all()):
        raise TMLEError(
            f"q must be one or more numbers between 0 and 1, such as 0.5, not {levels!r}."
        )
    return np.unique(found)


def read_doses(at: Any) -> Array | None:
    if at is None:
        return None
    found = np.ravel(at)
    if not (
        found.dtype.kind in "iuf" and 0 < len(found) <= _MOST_DOSES and np.isfinite(found).all()
    ):
        raise TMLEError(f"at must be from 1 to {_MOST_DOSES} numbers, not {shortened(repr(at))}.")
    # A float32 stands for the decimal that it prints as, as it does in a column.
    return np.unique(found.astype(str).astype(float))


def read_strategies(given: Any) -> Mapping[str, Any]:
    """One that has no name is named as it is written."""
    if not isinstance(given, Mapping):
        own = given if isinstance(given, list | tuple) else [given]
        given = {str(strategy).strip(): strategy for strategy in own}
    return checked_strategies(given) or {}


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
