"""`tmle_did()`: difference-in-differences, from a formula and a long table to a result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from tmleformula import options
from tmleformula.api.record import with_record
from tmleformula.designs.did.analysis import analyse_panel
from tmleformula.designs.did.panel.reading import read_panel, subgroups
from tmleformula.designs.did.result import DiDResult
from tmleformula.errors import TMLEError
from tmleformula.keywords import callers_names, check_keywords
from tmleformula.parallel import computing
from tmleformula.results.estimates import warn_of_poor_overlap
from tmleformula.results.outcomes import naming_outcome, several_outcomes
from tmleformula.sample import source
from tmleformula.sample.build import read_groups
from tmleformula.sample.settle import Request, settle
from tmleformula.study.call import Call

_Arguments = ParamSpec("_Arguments")

_SEEN_TWICE = "a cell uses the units seen in both its periods, and rows with gaps are dropped"
_OWN_SCALE = "trends are parallel on the outcome's own scale, so its change is modelled linearly"
# The options of `tmle` that do not apply: why, and the value that says what is done anyway.
_OPTIONS_OF_TMLE = {
    "estimand": ("parallel trends identify only a difference, and only for the treated", "att"),
    "population": ("parallel trends identify the effect only for the treated", "treated"),
    "reference": ("the untreated are the reference, and control= says which of them", None),
    "times": ("those are the horizons of Surv(), and the column of periods is time=", None),
    "randomized": ("it rests on parallel trends. For a trial, give tmle the later outcome", None),
    "missing": (_SEEN_TWICE, "drop"),
    "missing_model": (_SEEN_TWICE, None),
    "family": (_OWN_SCALE, "gaussian"),
    "outcome_bounds": (_OWN_SCALE, None),
    "fluctuation": ("each cell chooses its own, by its overlap", None),
    "trim": (
        "each cell would drop other units, so that the cells' effects would not compare",
        None,
    ),
    "propensity_bound": ("each cell sets its own bound, by its size", None),
}


def _explaining_options_of_tmle(
    function: Callable[_Arguments, Any],
) -> Callable[_Arguments, Any]:
    """Give a reason for each option that only `tmle` has, and keep them out of the signature."""

    @functools.wraps(function)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        for option, (reason, implied) in _OPTIONS_OF_TMLE.items():
            value = kwargs.pop(option, None)
            if value is not None and not (isinstance(value, str) and value.lower() == implied):
                raise TMLEError(f"{option}= cannot apply to tmle_did: {reason}. Leave it out.")
        check_keywords(function, kwargs)
        return function(*args, **kwargs)

    return checked


@_explaining_options_of_tmle
def tmle_did(
    formula: str,
    data: Any,
    *,
    time: str,
    unit: str | None = None,
    control: str = "not_yet",
    anticipation: int = 0,
    triple: str | None = None,
    by: str | list[str] | None = None,
    outcome_model: str | None = None,
    treatment_model: str | None = None,
    learner: str | Mapping[str, Any] = "auto",
    folds: int | None = None,
    repeats: int = 1,
    weights: Any = None,
    counts: Any = None,
    cluster: Any = None,
    strata: Any = None,
    vcov: str = "hc3",
    seed: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Estimate a difference in differences, with any number of periods and cohorts.

    Each cohort is compared with its controls in each period by TMLE, and those cells are averaged.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | covariates"``. The treatment is a 0/1 indicator that turns on
        and stays on, or the first treated period (missing, infinite or 0 for never). With two
        periods it may also mark the treated group. The outcome may be several, as in ``y1 + y2``.
    data : DataFrame
        A long table, of any kind that `tmle` takes. `time` and `unit` may be in its index.
    time : str
        The column of periods: numbers, dates, or ordered labels.
    unit : str, optional
        The column of units. Without it, or with several rows per unit and period, the rows are
        repeated cross-sections. With several, each outcome is taken less its unit's level in the
        base period.
    control : {"not_yet", "never"}
        Whether the controls are all who are not yet treated, or only the never treated.
    anticipation : int
        How many periods before the treatment it may already have an effect.
    triple : str, optional
        For a triple difference, a column that is true for the eligible. The treatment is then the
        law, which is on for the eligible and the ineligible alike.
    by : str or list of str, optional
        Columns, for a separate analysis of each group, with its own controls.
    outcome_model, treatment_model : str, optional
        Right-hand sides, by default the covariates. The first is for the controls' change.
        In a panel, a covariate is taken in the earlier of a cell's two periods, and so is its
        change, unless it is written ``baseline(x)``.
    learner, folds, repeats, seed
        As in `tmle`, for each cell.
    weights, counts, cluster, strata : str or array, optional
        As in `tmle`. The clusters are the units by default.
    vcov : {"hc3", "hc0", "eif"}
        The leave-one-unit-out jackknife, the analytic standard error of other packages, or the
        efficient influence function.
    n_jobs : int, optional
        Workers for the cells, as in joblib. They do not change the result.

    Returns
    -------
    DiDResult
        With several outcomes, `Estimates` in which ``res["name"]`` is each one's result.

    Raises
    ------
    TMLEError
        For a bad option, or as FormulaError, DataError or EstimationError.

    Warns
    -----
    OverlapWarning
        If over 1% of the treated have almost no control like them.

    Examples
    --------
    >>> from causaldata import castle
    >>> from tmleformula import tmle_did
    >>> df = castle.load_pandas().data
    >>> df["law"] = df.groupby("sid").lag0.cummax()
    >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
    >>> list(res.by_cohort().params.index)[:2]
    ['cohort[2005]', 'cohort[2006]']
    """
    given, caller = dict(locals()), callers_names()
    learning = options.read_learning(
        learner=learner, family=None, folds=folds, repeats=repeats, seed=seed, n_jobs=n_jobs
    )
    if isinstance(learner, Mapping) and "missing" in learner:
        raise TMLEError('A learner for "missing" cannot apply: tmle_did drops rows with gaps.')
    # A cell is a contrast of its arms' means, in the population of its treated.
    asked = options.read_options(learning, estimand="means", vcov=vcov, population="treated")
    control = options.choice("control", control, ("not_yet", "never"))
    anticipation = options.whole_number("anticipation", anticipation, 0)
    if not isinstance(time, str) or not isinstance(unit, str | None) or unit == time:
        raise TMLEError("time and unit must be the names of two different columns.")
    request = Request(
        formula=formula,
        outcome_model=outcome_model,
        treatment_model=treatment_model,
        by=options.read_by(by),
        missing="model",  # Which keeps a row that lacks only its outcome, for the panel to read.
        extras={"time": time, "unit": unit, "triple": triple}
        | options.read_sampling(weights, counts, cluster, strata),
        allows_gaps=("treatment",),
    )
    asked = with_record(
        asked,
        request,
        Call.of(tmle_did, given, caller),
        learner=learner,
        control=control,
        anticipation=anticipation,
    )
    data = source.with_index_levels(data, [unit, time, triple, *request.by])
    with computing():
        outcomes = settle(request, data, _with_baseline(caller))
        time = outcomes[0].extras["time"].name
        dtype = source.select(data, source.column_names(data), [time])[0][time].dtype
        results = []
        for settled in outcomes:
            with naming_outcome(settled, outcomes):
                panel = read_panel(settled, dtype, anticipation, for_glm=learning.is_glm)
                groups = read_groups(settled, request.by)
                parts = [
                    analyse_panel(own, asked, control, anticipation)
                    for own in subgroups(panel, groups)
                ]
                results.append(DiDResult._of(parts, groups))
        result = results[0] if len(results) == 1 else several_outcomes(results)
    warn_of_poor_overlap(*results)
    return result


def _with_baseline(caller: Mapping[str, Any]) -> Mapping[str, Any]:
    """The formula's `baseline` only marks a term, which the panel then leaves unchanged."""
    return {**caller, "baseline": baseline}


def baseline(values: Any) -> Any:
    return values
