"""A numeric treatment: the slope E[Cov(A, Y | X)] / E[Var(A | X)], from two sets of residuals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, map_blocks
from tmleformula.design_matrix import Design
from tmleformula.designs.contract import Options, StudyDesign, undefined
from tmleformula.errors import DataError, EstimationError, TMLEError
from tmleformula.formula.quoting import as_code
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Fit, Fits
from tmleformula.nuisance.glm import fit_glm, leverage
from tmleformula.nuisance.learners import GLM_ONLY
from tmleformula.nuisance.leave_out import leave_clusters_out
from tmleformula.nuisance.task import Predicts, Task
from tmleformula.nuisance.tasks import model_outcome
from tmleformula.sample.record import Sample
from tmleformula.targeting.jackknife import by_tiny_levels, jackknife_influence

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
    total, n_rows = squares.sum(), sample.n_rows
    slope = (sample.weights * dose) @ outcome / total

    def influence(clusters: Array | None) -> Array:
        if options.vcov != "hc3":
            return np.atleast_2d(n_rows * sample.weights * dose * (outcome - slope * dose) / total)
        # Without a row or cluster the slope falls by r_A' e / (sum of r_A^2 - r_A' r_A), where
        # the second residual of each product is from the fit without it. That is exact.
        dose_out, outcome_out = (
            left_out(fits[name], sample.weights * own, clusters)
            for name, own in (("treatment", dose), ("outcome", outcome))
        )
        own_squares = dose * dose_out
        if clusters is not None:
            own_squares = np.bincount(clusters, own_squares)[clusters]
        changes = dose * (outcome_out - slope * dose_out) / (total - own_squares)
        if clusters is not None:
            return jackknife_influence(changes[None], clusters)
        # A variance has the factor n / (n - 1), which OLS's HC3 lacks.
        return np.asarray(changes[None] * np.sqrt(n_rows * (n_rows - 1.0)))

    names, df = sample.labels.treatment.effect_names, cluster_df(sample, squares)
    return Estimate.of(
        names,
        np.array([slope]),
        by_tiny_levels(influence, sample, options.vcov),
        sample.units,
        df=df,
        evened=evened_slope(sample.weights * dose[None] / total, outcome - slope * dose, options),
    )


def evened_slope(loadings: Array, errors: Array, options: Options) -> Callable[[], Array] | None:
    """For `Estimate.of`, from how much each row's outcome counts in each estimate."""
    if options.vcov != "hc3":
        return None
    return lambda: loadings * (np.where(errors < 0, -1, 1) * errors.std() * len(errors))


def left_out(fit: Fit, weighted_residuals: Array, clusters: Array | None) -> Array:
    """Weighted residuals, from the fit without each row or cluster.

    A cross-fit's already are. But two rows that predict each other then share an error, which
    adds half as much again as leaving one out does.
    """
    if fit.stand_ins:
        whole = Fit(fit.predictions, tuple(replace(g, is_stand_in=False) for g in fit.stand_ins))
        return np.asarray((weighted_residuals + left_out(whole, weighted_residuals, clusters)) / 2)
    if not fit.glms:
        return weighted_residuals
    (glm,) = fit.glms
    if clusters is not None:
        return np.asarray(leave_clusters_out(glm, clusters).residual[0])
    by_block = map_blocks(lambda r: leverage(glm.scores(r)[1], glm.spread(r)), len(glm.task.arm))
    return np.asarray(weighted_residuals / np.maximum(1 - np.concatenate(by_block), 1e-8))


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


DOSE = StudyDesign("dose", prepare, tasks, estimate, comparators, predictions)
