"""A censored time to an event, under a treatment that is as good as random given the covariates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms.estimate import by_arm_columns
from tmleformula.designs.survival.censoring import WeightedArm, weigh_arm
from tmleformula.designs.survival.hazards.model import Hazard
from tmleformula.designs.survival.hazards.pooled import HazardFit
from tmleformula.designs.survival.hazards.tasks import fit_censoring, fit_event
from tmleformula.designs.survival.reading.horizons import (
    check_horizons,
    default_horizons,
    written_time,
)
from tmleformula.designs.survival.reading.intervals import Grid, cut_time, follow_up
from tmleformula.designs.survival.risks import mean_risks, weighted_kaplan_meier
from tmleformula.designs.survival.targeting import Curve, residual_sds, target_curve
from tmleformula.engine.rows import expit
from tmleformula.errors import DataError, TMLEError
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.nuisance.fit import Fits, Nuisances
from tmleformula.nuisance.task import Task
from tmleformula.nuisance.tasks import model_treatment
from tmleformula.sample.build import Study
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options, without_error
from tmleformula.study.estimands import find_population
from tmleformula.targeting.clever import EVERYONE, weigh
from tmleformula.targeting.extrapolation import Gaps

# From an arm, and the combinations of its curve's values that are wanted, to their estimates.
Method: TypeAlias = Callable[[int, Array], Estimate]


@dataclass(frozen=True, kw_only=True)
class SurvivalOptions(Options):
    """With one sample's intervals, which its resamples and jackknife replicates then keep."""

    times: tuple[float, ...]
    grid: Grid
    group: int | None  # The subgroup whose grid it is.


def with_horizons(study: Study, options: Options) -> Options:
    """Default horizons must suit every subgroup."""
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
    if isinstance(options, SurvivalOptions) and options.group == sample.labels.group:
        return options
    given = {field.name: getattr(options, field.name) for field in fields(Options)}
    given["times"] = options.times or default_horizons(sample)
    grid = cut_time(sample, given["times"])
    return SurvivalOptions(**given, grid=grid, group=sample.labels.group)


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

    def method(arm: int, combinations: Array) -> Estimate:
        curve = curves[arm]
        found = mean_risks(curve, combinations, options.vcov)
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
    return stack([method(arm, np.eye(size)) for arm in range(sample.n_arms)]).with_rule(Rule.RISK)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    """The familiar estimators, on the same rows, intervals, fits and sandwich."""
    options, event = replace(options, vcov=options.comparator_vcov), hazard_fit(fits, "event")
    weighted, unadjusted = weighted_arms(sample, fits, options), weigh(sample, {}, EVERYONE, 0.0)

    def kaplan_meier(arm: int, combinations: Array) -> Estimate:
        own = weigh_arm(unadjusted, arm, event.spells, None)
        return weighted_kaplan_meier(own, combinations, options.vcov)

    def g_computation(arm: int, combinations: Array) -> Estimate:
        model = event.models[arm]
        assert model is not None
        untargeted = Curve(weighted[arm], expit(Hazard(model, arm).log_odds))
        return mean_risks(untargeted, combinations, options.vcov)

    def ipw(arm: int, combinations: Array) -> Estimate:
        return weighted_kaplan_meier(weighted[arm], combinations, options.vcov)

    found = {"Kaplan-Meier": _by(kaplan_meier, sample, options)}
    for name, method in (("G-computation", g_computation), ("IPW", ipw)):
        adjusted = _by(method, sample, options)
        # Their error is first-order in a learner's, and no theory says how large that is.
        found[name] = without_error(adjusted) if event.is_cross_fitted else adjusted
    return found


def predictions(sample: Sample, fits: Fits, options: Options) -> dict[str, Array]:
    """The risks, and the chance of staying uncensored, are those by the last horizon."""
    weighting, event = options.weighting(sample, fits), hazard_fit(fits, "event")
    targeted = np.empty(event.predictions.shape)
    for arm, curve in enumerate(targeted_curves(sample, fits, options)):
        for rows, survival in curve.survival(np.ones(sample.n_rows, bool)):
            targeted[arm, rows] = 1 - survival[-1]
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
