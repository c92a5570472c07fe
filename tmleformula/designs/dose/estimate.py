"""A numeric treatment: the slope E[Cov(A, Y | X)] / E[Var(A | X)], from two sets of residuals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.engine.equations import Average, Regression
from tmleformula.engine.estimates import ByClusters, influence
from tmleformula.engine.rows import Operand
from tmleformula.errors import DataError, EstimationError, TMLEError
from tmleformula.formula.quoting import as_code
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Fit, Fits
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.learners import GLM_ONLY
from tmleformula.nuisance.task import Predicts, Task
from tmleformula.nuisance.tasks import model_outcome
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options, undefined

_BOTH_MODELS = frozenset({"outcome", "treatment"})
_ROUNDING = 1e-10  # A share of a sum of squares that counts as none.
# A normal dose, given to whole clusters, leaves this share of them effective. With fewer, as when
# only a few clusters have any dose, the effective ones set the degrees of freedom.
_CONCENTRATED = 1 / 3
_ONE_CLUSTER = 0.9  # Of the variation. The other clusters then only carry its echo.


def prepare(sample: Sample, options: Options) -> Options:
    name, learning = sample.labels.exposure.name, options.learning
    no_arms = f"it needs arms, and {name} is a dose"
    options.refuse("fluctuation", "trim", "propensity_bound", "outcome_bounds", reason=no_arms)
    options.refuse("times", reason="horizons need an outcome written Surv(time, event)")
    if str(options.population).lower() != "everyone":
        options.refuse("population", reason=no_arms)
    if options.estimand.name not in ("ate", "slope"):
        raise TMLEError(
            f'estimand="{options.estimand.name}" needs arms, and {name} is a dose. Leave it out '
            f"for the effect of one more unit, or make two arms: I({as_code(name)} > c)."
        )
    if sample.observed is not None:
        raise TMLEError(f'missing="model" cannot apply: {no_arms}. Leave it out, or use pool().')
    if not isinstance(learning.family, Gaussian | None):
        raise TMLEError(
            f"family= cannot apply: the slope of the dose {name} is doubly robust only with "
            "linear models. Leave it out."
        )
    # The slope is not doubly robust by itself: the dose's model must be as rich as the outcome's.
    own = () if learning.learners["treatment"] == GLM_ONLY else learning.learners["treatment"]
    both = {learner.name: learner for learner in (*learning.learners["outcome"], *own)}
    learners = {**learning.learners, "treatment": tuple(both.values())}
    is_checked = learning.checked & sample.labels.wording.defaults >= _BOTH_MODELS
    checked = _BOTH_MODELS if is_checked else frozenset()
    return replace(options, learning=replace(learning, learners=learners, checked=checked))


def tasks(sample: Sample, options: Options) -> list[Task]:
    assert sample.dose is not None
    linear = model_outcome(sample, Gaussian())
    outcome = replace(linear, predicts=Predicts.AS_OBSERVED, is_class=False)
    return [replace(outcome, name="treatment", learner="treatment", response=sample.dose), outcome]


def residuals(sample: Sample, fits: Fits) -> tuple[Array, Array]:
    """What the covariates leave of the dose, and of the outcome. Both are 0 if out of reach."""
    dose, outcome = fits["treatment"], fits["outcome"]
    is_used = 1.0 if outcome.in_sample is None else ~outcome.in_sample
    return (
        (sample.dose - dose.predictions[0]) * is_used,
        (sample.outcome - outcome.predictions[0]) * is_used,
    )


def variance_left(sample: Sample, fits: Fits) -> float:
    """The share of the dose's variance that the covariates leave."""
    assert sample.dose is not None
    centred = sample.dose - np.average(sample.dose, weights=sample.weights)
    left = residuals(sample, fits)[0]
    return float(np.nan_to_num((left**2 @ sample.weights) / (centred**2 @ sample.weights)))


def estimate(sample: Sample, fits: Fits, options: Options) -> Estimate:
    if variance_left(sample, fits) < _ROUNDING or (
        sample.dose is not None and np.ptp(sample.dose) == 0
    ):
        raise EstimationError(
            f"The covariates determine {sample.labels.exposure.name}{sample.labels.within}, so "
            "its effect cannot be told from theirs."
        )
    dose, outcome = residuals(sample, fits)
    squares = sample.weights * dose**2
    total = squares.sum()
    slope = (sample.weights * dose) @ outcome / total

    left_of_dose, left_of_outcome = (residual(sample, fits, n) for n in ("treatment", "outcome"))
    instrument = sample.weights * dose
    errors = instrument * (left_of_outcome - slope * left_of_dose)
    average = Average(np.array([[slope]]), errors, instrument * left_of_dose)
    return Estimate.of(
        sample.labels.treatment.effect_names,
        np.array([slope]),
        as_least_squares(average, sample, options),
        sample.units,
        df=cluster_df(sample, squares),
        evened=evened_slope(instrument[None] / total, outcome - slope * dose, options),
    )


def residual(sample: Sample, fits: Fits, name: str, *, is_held: bool = True) -> Operand:
    """One of `residuals`, for the engine. The slope's derivative in either model is 0: it is held.

    A cross-fit's is from outside its row already. But two rows that predict each other then share
    an error, which adds half as much again as leaving one out does.
    """
    fit, response = fits[name], sample.outcome if name == "outcome" else sample.dose
    predictions: Operand = fit.predictions
    for glm in fit.glms + fit.stand_ins:
        whole, share = replace(glm, is_stand_in=False), 0.5 if glm.is_stand_in else 1.0
        predictions = Regression(whole, own_share=share, is_held=is_held).predictions
    is_unused = fits["outcome"].in_sample
    return response - predictions if is_unused is None else (response - predictions) * ~is_unused


def as_least_squares(average: Average, sample: Sample, options: Options) -> ByClusters:
    """Its "hc3" is then OLS's, which lacks the jackknife's factor (n - 1) / n."""
    vcov, n_rows = "hc3" if options.vcov == "hc3" else "hc0", sample.n_rows
    found = influence(average, sample, vcov, leaves_rows_out=True)
    if vcov != "hc3" or sample.units.is_clustered or sample.tiny_levels is not None:
        return found
    return lambda _: found(None) * np.sqrt(n_rows / (n_rows - 1))


def evened_slope(loadings: Array, errors: Array, options: Options) -> Callable[[], Array] | None:
    """For `Estimate.of`, from how much each row's outcome counts in each estimate."""
    if options.vcov != "hc3":
        return None
    return lambda: loadings * (np.where(errors < 0, -1, 1) * errors.std() * len(errors))


def cluster_df(sample: Sample, squares: Array) -> float:
    """One less than the clusters that inform the slope, given each row's w r_A^2."""
    df = np.inf
    for way, clusters in zip(sample.units.design.clusters, sample.units.clusters, strict=True):
        shares = np.bincount(clusters, squares) / squares.sum()
        count, effective = int(np.count_nonzero(shares > _ROUNDING)), 1 / (shares @ shares)
        if shares.max() > _ONE_CLUSTER:
            raise DataError(
                f"Given the covariates, {shares.max():.0%} of the variation in "
                f"{sample.labels.exposure.name} lies in only one cluster of {way.name!r}"
                f"{sample.labels.within}, so no standard error can be estimated."
            )
        df = min(df, max(effective - 1, 1) if effective < _CONCENTRATED * count else count - 1)
    return float(df)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    def least_squares(design: Design) -> Estimate:
        glms = [fit_glm(replace(task, design=design)) for task in tasks(sample, options)]
        linear = {glm.task.name: Fit(glm.predictions, (glm,)) for glm in glms}
        try:
            return estimate(replace(sample, tiny_levels=None), linear, options)
        except TMLEError:
            return undefined(sample.labels.treatment.effect_names, sample)

    covariates = sample.additive_design
    intercept = Design(covariates.columns[:1], (np.ones((1, sample.n_rows)),))
    return {"Unadjusted": least_squares(intercept), "OLS": least_squares(covariates)}


def predictions(sample: Sample, fits: Fits, options: Options) -> dict[str, Array]:
    weights = sample.weights * residuals(sample, fits)[0] ** 2
    return {
        "dose": fits["treatment"].predictions[0],
        "outcome": fits["outcome"].predictions[0],
        "weight": weights / weights.mean(),
    }
