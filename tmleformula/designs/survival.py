"""A censored time to an event, under a treatment that is as good as random given the covariates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array, blocks
from tmleformula.designs.arms import by_arm_columns
from tmleformula.designs.contract import Options, StudyDesign, without_error
from tmleformula.designs.estimands import find_population
from tmleformula.errors import DataError, TMLEError
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.nuisance.fit import Fits, Nuisances
from tmleformula.nuisance.hazard.pooled import HazardFit
from tmleformula.nuisance.hazard.tasks import fit_censoring, fit_event
from tmleformula.nuisance.task import Task
from tmleformula.nuisance.tasks import model_treatment
from tmleformula.sample.build import Study
from tmleformula.sample.record import Sample
from tmleformula.sample.survival.horizons import (
    check_horizons,
    default_horizons,
    written_time,
)
from tmleformula.sample.survival.intervals import Grid, cut_time, follow_up
from tmleformula.targeting.clever import EVERYONE, weigh
from tmleformula.targeting.extrapolation import Gaps
from tmleformula.targeting.survival.censoring import WeightedArm, running_product, weigh_arm
from tmleformula.targeting.survival.curve import Curve, residual_sds, target_curve
from tmleformula.targeting.survival.sandwich import curve_estimate
from tmleformula.targeting.survival.terms import (
    CurveTerms,
    efficient_terms,
    sandwich_terms,
    targeted_scores,
    weighted_kaplan_meier,
)

# The sandwich holds some twenty arrays with a value for each row and estimate. So a large sample's
# curve is done a few cuts at a time, though not so few that its hazards cost more than they do.
_VALUES_AT_ONCE, _FEWEST_CUTS_AT_ONCE = 2**20, 14

# From an arm, and the combinations of its curve's values that are wanted, to their estimates.
Method: TypeAlias = Callable[[int, Array], Estimate]


@dataclass(frozen=True, kw_only=True)
class SurvivalOptions(Options):
    """With one sample's intervals, which its resamples and jackknife replicates then keep."""

    times: tuple[float, ...]
    grid: Grid
    within: str  # The subgroup whose grid it is.


def with_horizons(study: Study, options: Options) -> Options:
    """For one outcome of a formula with Surv(). Default horizons must suit every subgroup."""
    if study.sample.time is None:
        return replace(options, times=None)
    if options.times is not None:
        return options
    groups = None if study.groups is None else study.groups.codes
    times = default_horizons(study.sample, groups)
    if options.estimand.name == "rmst":
        times = tuple(t for t in times if t > _latest_first_event(study.sample)) or times
    return replace(options, times=times)


def _latest_first_event(sample: Sample) -> float:
    """Up to this time, some arm's restricted mean is the time itself."""
    assert sample.time is not None
    events = (sample.time[(sample.arm == a) & (sample.outcome == 1)] for a in range(sample.n_arms))
    return float(max(times.min(initial=np.inf) for times in events))


def on_grid(sample: Sample, options: Options) -> SurvivalOptions:
    if isinstance(options, SurvivalOptions) and options.within == sample.labels.within:
        return options
    given = {field.name: getattr(options, field.name) for field in fields(Options)}
    given["times"] = options.times or default_horizons(sample)
    grid = cut_time(sample, given["times"])
    return SurvivalOptions(**given, grid=grid, within=sample.labels.within)


def prepare(sample: Sample, options: Options) -> Options:
    options.refuse("outcome_bounds", reason="a risk lies between 0 and 1")
    if options.learning.family is not None:
        raise TMLEError("family= cannot apply: the hazard of Surv() is logistic. Leave it out.")
    if options.fluctuation not in (None, "weighted"):
        options.refuse("fluctuation", reason='a hazard is always targeted as under "weighted"')
    if options.estimand.name == "slope":
        raise TMLEError('estimand="slope" cannot apply to Surv(), which compares arms.')
    find_population(options.estimand, options.population, sample.labels)
    prepared = on_grid(sample, replace(options, fluctuation="weighted"))
    check_horizons(sample, prepared.times)
    if options.estimand.name == "rmst" and prepared.times[0] <= _latest_first_event(sample):
        raise DataError(
            f"An arm{sample.labels.within} has no event before {written_time(prepared.times[0])}, "
            "so its restricted mean up to then has no standard error. Choose later times=."
        )
    return prepared


def tasks(sample: Sample, options: Options) -> list[Task]:
    return [model_treatment(sample)]


def fit_hazards(sample: Sample, nuisances: Nuisances, options: Options) -> Nuisances:
    events, censorings = follow_up(sample, on_grid(sample, options).grid)
    with_event = nuisances.joined(fit_event(sample, events, options.learning))
    return with_event.joined(fit_censoring(sample, censorings, options.learning))


def hazard_fit(fits: Fits, name: str) -> HazardFit:
    fit = fits[name]
    assert isinstance(fit, HazardFit)
    return fit


def weighted_arms(sample: Sample, fits: Fits, options: Options) -> list[WeightedArm]:
    weighting, spells = options.weighting(sample, fits), hazard_fit(fits, "event").spells
    censoring = hazard_fit(fits, "censoring") if "censoring" in fits else None
    return [weigh_arm(weighting, arm, spells, censoring) for arm in range(sample.n_arms)]


def targeted_curves(sample: Sample, fits: Fits, options: Options) -> list[Curve]:
    options, model = on_grid(sample, options), hazard_fit(fits, "event").models[0]
    assert model is not None
    horizons = options.grid.cuts.searchsorted(options.times)
    return [target_curve(arm, model, horizons) for arm in weighted_arms(sample, fits, options)]


def _tmle(sample: Sample, fits: Fits, options: Options) -> Method:
    curves = targeted_curves(sample, fits, options)
    scores_of = lru_cache(1)(lambda arm: targeted_scores(curves[arm]))

    def method(arm: int, combinations: Array) -> Estimate:
        curve = curves[arm]
        if options.vcov == "eif":
            return curve_estimate(efficient_terms(curve, combinations), options.vcov)
        found = curve_estimate(sandwich_terms(curve, combinations, scores_of(arm)), options.vcov)
        if options.unrepresented is None:
            return found
        share = np.average(options.unrepresented[arm], weights=curve.weighted.weighting.members)
        return found.allowing(share * residual_sds(curve, combinations))

    return method


def estimate(sample: Sample, fits: Fits, options: Options) -> Estimate:
    return _by(_tmle(sample, fits, options), sample, options)


def _by(method: Method, sample: Sample, options: Options) -> Estimate:
    """The estimand at each horizon."""
    options, estimand, labels = on_grid(sample, options), options.estimand, sample.labels
    grid, times, is_rmst = options.grid, options.times, estimand.name == "rmst"
    # The restricted mean is the horizon less the area under the risk, and the horizon cancels.
    combinations = -grid.areas_to(times) if is_rmst else grid.risks_at(times)
    by_arm, by_horizon = [method(arm, combinations) for arm in range(sample.n_arms)], []
    for j, time in enumerate(times):
        means = stack([arm[[j]] for arm in by_arm])
        found = estimand.of(means, sample, options.vcov, are_risks=not is_rmst)
        by_horizon.append(
            found.named([f"{name}:time[{written_time(time)}]" for name in estimand.names(labels)])
        )
    return stack(by_horizon)


def risk_curves(sample: Sample, fits: Fits, options: Options) -> Estimate:
    """Each arm's risk at every cut, one arm after another."""
    method, size = _tmle(sample, fits, options), len(on_grid(sample, options).grid.cuts)
    at_once = max(_VALUES_AT_ONCE // sample.n_rows, _FEWEST_CUTS_AT_ONCE)
    parts = [
        method(arm, np.eye(size)[cuts])
        for arm in range(sample.n_arms)
        for cuts in blocks(size, at_once)
    ]
    return stack(parts).with_rule(Rule.RISK)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    """The familiar estimators, on the same rows, intervals, fits and sandwich."""
    options, event = replace(options, vcov=options.comparator_vcov), hazard_fit(fits, "event")
    weighted, unadjusted = weighted_arms(sample, fits, options), weigh(sample, {}, EVERYONE, 0.0)

    def kaplan_meier(arm: int, combinations: Array) -> CurveTerms:
        return weighted_kaplan_meier(weigh_arm(unadjusted, arm, event.spells, None), combinations)

    def g_computation(arm: int, combinations: Array) -> CurveTerms:
        model = event.models[arm]
        assert model is not None
        untargeted = Curve(weighted[arm], model, np.zeros(0, int), np.zeros(0))
        return sandwich_terms(untargeted, combinations, None)

    def ipw(arm: int, combinations: Array) -> CurveTerms:
        return weighted_kaplan_meier(weighted[arm], combinations)

    def by(terms: Callable[[int, Array], CurveTerms]) -> Estimate:
        return _by(lambda *asked: curve_estimate(terms(*asked), options.vcov), sample, options)

    found = {"Kaplan-Meier": by(kaplan_meier)}
    for name, method in (("G-computation", g_computation), ("IPW", ipw)):
        adjusted = by(method)
        # Their error is first-order in a learner's, and no theory says how large that is.
        found[name] = without_error(adjusted) if event.is_cross_fitted else adjusted
    return found


def predictions(sample: Sample, fits: Fits, options: Options) -> dict[str, Array]:
    """The risks, and the chance of staying uncensored, are those by the last horizon."""
    weighting, event = options.weighting(sample, fits), hazard_fit(fits, "event")
    targeted = np.empty(event.predictions.shape)
    for arm, curve in enumerate(targeted_curves(sample, fits, options)):
        for rows in event.spells.blocks(np.ones(sample.n_rows, bool)):
            targeted[arm, rows] = 1 - running_product(1 - curve.hazards(rows).values)[-1]
    by_arm = {
        "propensity": fits["treatment"].predictions,
        "initial": 1 - event.predictions,
        "targeted": targeted,
        "uncensored": fits["censoring"].predictions
        if "censoring" in fits
        else np.ones(targeted.shape),
    }
    return by_arm_columns(weighting, by_arm)


def censored(sample: Sample, fits: Fits) -> Gaps | None:
    """A row's expected censoring is its arm's hazard, summed for as long as it was followed."""
    if "censoring" not in fits:
        return None
    spells = hazard_fit(fits, "censoring").spells
    excess = 1.0 * spells.leaves()
    for arm in range(sample.n_arms):
        at_risk, leaving = spells.totals(1.0 * (is_own := sample.arm == arm))
        excess[is_own] -= np.cumsum(leaving / at_risk).take(spells.last[is_own], mode="clip")
    return Gaps(~spells.leaves(), excess)


SURVIVAL = StudyDesign(
    "survival", prepare, tasks, estimate, comparators, predictions, fit_hazards, censored
)
