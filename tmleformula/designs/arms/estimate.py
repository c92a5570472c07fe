"""A treatment with two or more arms, that is as good as random given the covariates."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms.rules import attributable_fraction, check_has_fraction
from tmleformula.errors import EstimationError, TMLEError
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Fit, Fits
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.task import Task
from tmleformula.nuisance.tasks import (
    model_missingness,
    model_outcome,
    model_treatment,
    with_trials_ridge,
)
from tmleformula.sample.cells import check_events, varying_arms
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options, undefined, without_error
from tmleformula.study.estimands import check_positive, check_suits_outcome, find_population
from tmleformula.targeting.clever import EVERYONE, Weighting, weigh
from tmleformula.targeting.fluctuation import target, unit_scale
from tmleformula.targeting.means import Method, aipw, arm_means, g_computation, ipw


def prepare(sample: Sample, options: Options) -> Options:
    estimand = options.estimand
    options.refuse("times", reason="horizons need an outcome written Surv(time, event)")
    if estimand.name == "rmst":
        raise TMLEError('estimand="rmst" needs an outcome written Surv(time, event).')
    if estimand.name == "slope":
        name = sample.labels.exposure.name
        raise TMLEError(f'estimand="slope" needs a dose, and {name} was read as arms.')
    population = find_population(estimand, options.population, sample.labels)
    if estimand.is_fraction:
        check_has_fraction(sample, population)
    check_suits_outcome(estimand, sample)
    _check_events(sample, options)
    if options.fluctuation == "clever" and not (estimand.is_difference and sample.n_arms == 2):
        raise TMLEError(
            'fluctuation="clever" targets only a difference of two arms. '
            'Leave it out, or use "arms" or "weighted".'
        )
    if sample.is_binary and options.outcome_bounds not in (None, (0, 1)):
        raise TMLEError(
            f"outcome_bounds cannot apply, since {sample.labels.outcome} is binary. Leave it out."
        )
    return options


def _check_events(sample: Sample, options: Options) -> None:
    """An arm without an event has a risk of 0, and only Wilson's limits say how sure that is."""
    if not (sample.is_binary and sample.uptake is None and varying_arms(sample).any()):
        check_events(sample, "no standard error can be estimated.")
    elif options.estimand.is_ratio:
        check_events(sample, 'the ratio has no interval. The difference has one: estimand="rd".')
    elif options.estimand.is_fraction:
        check_events(sample, 'the fraction has no interval. The difference has one: estimand="rd".')
    elif options.vcov != "hc3":
        check_events(sample, 'its risk has an interval only under vcov="hc3", without resampling.')


def tasks(sample: Sample, options: Options) -> list[Task]:
    outcome = replace(model_outcome(sample, options.learning.family), supplies=varying_arms(sample))
    outcome = with_trials_ridge(outcome, sample, options.learning)
    return [model_treatment(sample), outcome, *model_missingness(sample)]


def targeting(sample: Sample, fits: Fits, options: Options) -> Method:
    """The targeting step, with the outcome's scale and the kind of fluctuation held fixed."""
    assert options.fluctuation is not None
    scale = unit_scale(sample, fits["outcome"], options.outcome_bounds)
    return partial(target, scale=scale, fluctuation=options.fluctuation)


def estimate(sample: Sample, fits: Fits, options: Options) -> Estimate:
    method, weighting = targeting(sample, fits, options), options.weighting(sample, fits)
    means = arm_means(weighting, method, options.vcov, options.unrepresented)
    return _estimand(means, weighting, options)


def _estimand(means: Estimate, weighting: Weighting, options: Options) -> Estimate:
    """`weighting` has all the fits, whichever gave the means."""
    sample = weighting.sample
    if options.estimand.is_ratio or options.estimand.is_fraction:
        check_positive(means, sample)
    if options.estimand.is_fraction:
        return attributable_fraction(means[:1], weighting, options)
    return options.estimand.of(means, sample, options.vcov, are_risks=sample.is_binary)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    """The familiar estimators, on the same rows, fits and sandwich."""
    weighting = options.weighting(sample, fits)
    with_sandwich = replace(options, vcov=options.comparator_vcov)

    def or_undefined(method: Method, own: Weighting, options: Options) -> Estimate:
        try:
            return _estimand(arm_means(own, method, options.vcov), weighting, options)
        except EstimationError:
            return undefined(options.estimand.names(sample.labels), sample)

    def using(method: Method, *nuisances: str) -> Estimate:
        own = options.weighting(sample, {n: fit for n, fit in fits.items() if n in nuisances})
        found = or_undefined(method, own, with_sandwich)
        # Their error is first-order in a learner's, and no theory says how large that is.
        return without_error(found) if fits["outcome"].is_cross_fitted else found

    found = {"Unadjusted": or_undefined(ipw, weigh(sample, {}, EVERYONE, 0.0), with_sandwich)}
    if options.estimand.is_difference:
        found["OLS"] = least_squares(sample, with_sandwich)
    for_population = ["treatment"] if weighting.population.is_overlap else []
    found["G-computation"] = using(g_computation, "outcome", *for_population)
    found["IPW"] = using(ipw, "treatment", "missing")
    found["AIPW"] = or_undefined(aipw, weighting, options)
    return found


def least_squares(sample: Sample, options: Options) -> Estimate:
    """OLS on treatment + covariates, which is G-computation with that linear model."""
    task = replace(model_outcome(sample, Gaussian()), design=sample.additive_design)
    basis = find_basis(task.design, task.weights)
    if basis.unidentified_rows == sample.n_rows or basis.is_saturated:
        return undefined(options.estimand.names(sample.labels), sample)
    glm = fit_glm(task, basis)
    weighting = weigh(sample, {"outcome": Fit(glm.predictions, (glm,))}, EVERYONE, 0.0)
    means = arm_means(weighting, g_computation, options.vcov)
    return options.estimand.of(means, sample, options.vcov, are_risks=False)


def predictions(sample: Sample, fits: Fits, options: Options) -> dict[str, Array]:
    weighting = options.weighting(sample, fits)
    by_arm = {
        "propensity": fits["treatment"].predictions,
        "initial": fits["outcome"].predictions,
        "targeted": targeting(sample, fits, options)(weighting).predictions,
    }
    if sample.missing_design is not None:
        by_arm["observed"] = fits.get("missing", Fit(np.ones(weighting.clever.shape))).predictions
    return by_arm_columns(weighting, by_arm)


def by_arm_columns(weighting: Weighting, by_arm: dict[str, Array]) -> dict[str, Array]:
    """A column for each arm of each array (arms, rows), and each row's balancing weight."""
    sample = weighting.sample
    columns = {"propensity": by_arm.pop("propensity")[1]} if sample.n_arms == 2 else {}
    for name, values in by_arm.items():
        levels = sample.labels.exposure.levels
        columns |= {f"{name}[{level}]": row for level, row in zip(levels, values, strict=True)}
    return columns | {"weight": weighting.balancing_weights(slice(None)).sum(axis=0)}
