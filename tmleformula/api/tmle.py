"""`tmle()`: the recipe, from a formula and a table to a result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tmleformula import options
from tmleformula.api.record import with_record
from tmleformula.designs.choice import result_for
from tmleformula.designs.survival.reading.outcome import check_survival_call
from tmleformula.keywords import callers_names, checking_keywords
from tmleformula.parallel import computing
from tmleformula.results.estimates import warn_of_poor_overlap
from tmleformula.results.outcomes import naming_outcome, several_outcomes
from tmleformula.results.tmle import TMLEResult
from tmleformula.sample.assignment import explaining_separation
from tmleformula.sample.settle import Request, settle
from tmleformula.study.call import Call


@checking_keywords
def tmle(
    formula: str,
    data: Any,
    *,
    estimand: str = "ate",
    population: Any = None,
    reference: Any = None,
    by: str | list[str] | None = None,
    times: Any = None,
    randomized: bool | str | list[str] = False,
    outcome_model: str | None = None,
    treatment_model: str | None = None,
    missing_model: str | None = None,
    family: Any = None,
    learner: str | Mapping[str, Any] = "auto",
    folds: int | None = None,
    repeats: int = 1,
    weights: Any = None,
    counts: Any = None,
    cluster: Any = None,
    strata: Any = None,
    missing: str = "drop",
    vcov: str = "hc3",
    fluctuation: str | None = None,
    trim: float | None = None,
    propensity_bound: float | None = None,
    outcome_bounds: tuple[float, float] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Estimate a treatment's effect by targeted maximum likelihood.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | covariates"``, or ``"y ~ [a ~ z] | covariates"``
        with the instrument ``z``, or several. The treatment has arms or is a dose. The outcome
        may be several, as in ``y1 + y2``, or ``Surv(time, event)``, which may also
        take an entry first, and ``competing=``. A formula is
        Python code.
    data : DataFrame
        From pandas or polars, or a pyarrow Table, or a dict of arrays.
    estimand : {"ate", "att", "atc", "rr", "or", "rd", "means", "paf", "slope", "rmst"}
        The average effect on everyone, the treated or the controls, the ratio
        of means, the marginal odds ratio, the risk difference, each arm's mean,
        the attributable fraction, the effect of one more unit of a dose, or that on
        the restricted mean survival time.
    population : {"everyone", "treated", "controls", "overlap"} or an arm's label, optional
        Whom the estimand is for. By default everyone.
    reference : optional
        The treatment's level to compare against. By default one that means control, or the first.
    by : str or list of str, optional
        Columns, for a separate analysis of each group.
    times : number or list, optional
        The horizons of a ``Surv()`` outcome. By default a few round times.
    randomized : bool, str or list of str
        True if the treatment, or the instrument, was assigned at random. Or the column of the
        blocks within which it was, or several. If whole clusters were, pass `cluster` too.
    outcome_model, treatment_model : str, optional
        Right-hand sides. By default treatment + covariates, and the covariates.
    missing_model : str, optional
        A right-hand side for the chance of being observed, or of staying uncensored.
        By default the covariates, in each arm.
    family : {"gaussian", "binomial", "poisson"} or a statsmodels family, optional
        Of the outcome model. By default binomial for a 0/1 outcome, else Gaussian.
    learner : "auto", "glm", "super" or dict
        "auto" is GLMs that add the curves and products that the data demand, to any model
        that you did not write. "glm" keeps the terms as written. A dict has the keys
        "outcome", "treatment" and "missing". Each value is one of those words, a scikit-learn
        estimator, or a list of them to stack.
    folds : int, optional
        Folds for cross-fitting. By default 5 with machine learners, and none with GLMs.
    repeats : int
        Cross-fit this many times, and report the median.
    weights, cluster, strata : str or array, optional
        Sampling weights, cluster labels, and the strata in which clusters are nested.
        A Series aligns on the index. `cluster` may be a list of two names.
    counts : str or array, optional
        Whole numbers: each row stands for that many, as in a table of frequencies.
    missing : {"drop", "raise", "model"}
        "model" keeps the rows whose outcome alone is missing.
    vcov : {"hc3", "hc0", "eif"}
        The sandwich of the whole procedure, with or without a leverage
        correction, or the efficient influence function.
    fluctuation : {"clever", "arms", "weighted"}, optional
        The targeting step. By default "clever" for a difference of two arms, else "arms",
        and "weighted" where some rows have too few counterparts for those.
    trim : float, optional
        Drop the rows where an arm's probability is below this, and refit.
    propensity_bound : float, optional
        A floor for each arm's probability. By default it shrinks as the sample grows.
    outcome_bounds : (float, float), optional
        By default a padded range that clips no prediction.
    seed : int
        For the folds and the learners.
    n_jobs : int, optional
        Workers for cross-fitting, as in joblib. They do not change the result.

    Returns
    -------
    TMLEResult
        For ``Surv()`` a `SurvivalResult`, which adds `curves` and `plot_curves`.
        With several outcomes, `Estimates` in which ``res["name"]`` is each one's result.

    Raises
    ------
    TMLEError
        For a bad option, or as FormulaError, DataError or EstimationError.

    Warns
    -----
    OverlapWarning
        If the weights cannot represent over 1% of the target population.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> df = datasets.exercise_depression(n=1000, seed=0)
    >>> res = tmle("depression ~ exercise | sex + therapy + antidepressant", data=df)
    >>> low, high = res.conf_int().loc["exercise"]
    >>> bool(low < -3.375 < high)
    True
    """
    given, caller = dict(locals()), callers_names()
    learning = options.read_learning(
        learner=learner, family=family, folds=folds, repeats=repeats, seed=seed, n_jobs=n_jobs
    )
    asked = options.read_options(
        learning,
        estimand=estimand,
        vcov=vcov,
        population=population,
        fluctuation=fluctuation,
        trim=trim,
        propensity_bound=propensity_bound,
        outcome_bounds=outcome_bounds,
        times=times,
    )
    request = Request(
        formula=formula,
        outcome_model=outcome_model,
        treatment_model=treatment_model,
        missing_model=missing_model,
        reference=reference,
        by=options.read_by(by),
        missing=options.choice("missing", missing, ("drop", "raise", "model")),
        times=asked.times or (),
        randomized=options.read_randomized(randomized, treatment_model),
        extras=options.read_sampling(weights, counts, cluster, strata),
    )
    asked = with_record(asked, request, Call.of(tmle, given, caller), learner=learner)

    results: list[TMLEResult] = []
    with computing():
        outcomes = settle(request, data, caller)
        if has_survival := any(settled.roles.surv is not None for settled in outcomes):
            check_survival_call(
                outcomes, request.missing, has_durations=options.are_durations(times)
            )
        else:
            options.check_models_missingness(request.missing, missing_model, learner)
        for settled in outcomes:
            twin = results[0]._analysis if results else None
            with naming_outcome(settled, outcomes), explaining_separation(settled):
                results.append(result_for(request, settled, asked, twin, is_mixed=has_survival))
        result = results[0] if len(results) == 1 else several_outcomes(results)
    warn_of_poor_overlap(*results)
    return result
