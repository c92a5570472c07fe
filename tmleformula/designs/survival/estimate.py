"""A censored time to an event, under a treatment that is as good as random given the covariates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms.estimate import by_arm_columns
from tmleformula.designs.survival.censoring import WeightedArm, weigh_arm
from tmleformula.designs.survival.entry import check_entry_is_free
from tmleformula.designs.survival.extrapolation import unrepresented_by
from tmleformula.designs.survival.hazards.model import log_odds
from tmleformula.designs.survival.hazards.tasks import (
    cause_name,
    fit_hazards,
    models_in,
    timeline_in,
)
from tmleformula.designs.survival.reading import risk_sets
from tmleformula.designs.survival.reading.horizons import (
    check_entries,
    check_horizons,
    default_horizons,
    written_time,
)
from tmleformula.designs.survival.risks import by_row, measured
from tmleformula.designs.survival.shape import Measure
from tmleformula.designs.survival.spells import each_block
from tmleformula.designs.survival.targeting import Curve, target_curve
from tmleformula.designs.survival.timeline import Grid, cut_time, timeline_of
from tmleformula.engine.rows import Block, Operand, expit
from tmleformula.errors import DataError, EstimationError, TMLEError
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.nuisance.fit import Fits, Nuisances
from tmleformula.nuisance.task import Task
from tmleformula.nuisance.tasks import model_treatment
from tmleformula.sample.build import Study
from tmleformula.sample.cells import check_arms
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import subgroups
from tmleformula.study.contract import Options, without_error
from tmleformula.study.estimands import find_population
from tmleformula.targeting.clever import EVERYONE, weigh


@dataclass(frozen=True, kw_only=True)
class SurvivalOptions(Options):
    """With one sample's grid, which its resamples and jackknife replicates then keep."""

    grid: Grid
    group: int | None  # The subgroup whose grid it is.


def with_horizons(study: Study, options: Options) -> Options:
    """Default horizons must suit every subgroup."""
    for sample in subgroups(study):
        check_arms(sample)
        check_entries(sample)
    if options.times is not None:
        return options
    times = default_horizons(study.sample, study.groups.codes if study.groups else None)
    if options.estimand.name == "rmst":
        times = tuple(t for t in times if t > _latest_first_event(study.sample)) or times
    return replace(options, times=times)


def _latest_first_event(sample: Sample) -> float:
    """Up to this time, some arm has lost no time to the event."""
    return float(
        max(own.exit[own.cause == 1].min(initial=np.inf) for own in risk_sets.by_arm(sample))
    )


def horizons_of(options: Options) -> tuple[float, ...]:
    assert options.times is not None
    return options.times


def has_competing(sample: Sample) -> bool:
    return bool(sample.labels.surv and sample.labels.surv.competing)


NO_STRATEGIES = (
    "Under censoring, the risk as observed is itself an estimate. tmle_longitudinal() gives it, "
    "and that under any rule, for Surv(0 * time, time, event) with every= and strategies=."
)


def prepare(sample: Sample, options: Options) -> Options:
    options.refuse("outcome_bounds", reason="a risk lies between 0 and 1")
    if options.learning.family is not None:
        raise TMLEError("family= cannot apply: the hazard of Surv() is logistic. Leave it out.")
    if options.fluctuation not in (None, "weighted"):
        options.refuse("fluctuation", reason='a hazard is always targeted as under "weighted"')
    if options.estimand.name == "slope":
        raise TMLEError('estimand="slope" cannot apply to Surv(), which compares arms.')
    if options.estimand.is_fraction:
        raise TMLEError(f'estimand="paf" cannot apply. {NO_STRATEGIES}')
    find_population(options.estimand, options.population, sample.labels)
    check_horizons(sample, times := horizons_of(options))
    if options.estimand.name == "rmst" and times[0] <= _latest_first_event(sample):
        raise DataError(
            f"An arm{sample.labels.within} has no event before {written_time(times[0])}, so its "
            "restricted mean up to then has no standard error. Choose later times=."
        )
    if isinstance(options, SurvivalOptions) and options.group == sample.labels.group:
        return options
    given = {field.name: getattr(options, field.name) for field in fields(Options)}
    given["fluctuation"] = "weighted"
    return SurvivalOptions(**given, grid=cut_time(sample), group=sample.labels.group)


def tasks(sample: Sample, options: Options) -> list[Task]:
    return [model_treatment(sample)]


def more_fits(sample: Sample, nuisances: Nuisances, options: Options) -> Nuisances:
    assert isinstance(options, SurvivalOptions)
    return nuisances.joined(
        fit_hazards(sample, timeline_of(sample, options.grid), options.learning)
    )


def weighted_arms(sample: Sample, fits: Fits, options: Options) -> list[WeightedArm]:
    weighting = options.weighting(sample, fits)
    return [weigh_arm(weighting, arm, timeline_in(fits)) for arm in range(sample.n_arms)]


def _initial(fits: Fits, arm: int) -> Operand:
    """Step 1: the log odds of each cause's hazard."""
    timeline = timeline_in(fits)
    by_turn = [models_in(fits, cause_name(cause), arm) for cause in timeline.causes]
    return log_odds(by_turn, arm, timeline.censoring.n_intervals)


def targeted_curves(sample: Sample, fits: Fits, options: Options) -> list[Curve]:
    return [target_curve(w, _initial(fits, w.arm)) for w in weighted_arms(sample, fits, options)]


def by_tmle(sample: Sample, fits: Fits, options: Options, measures: Sequence[Measure]) -> Estimate:
    """Each arm's own measure, one arm after another."""
    found = []
    for curve, measure in zip(targeted_curves(sample, fits, options), measures, strict=True):
        shares = unrepresented_by(curve.weighted, measure.times, options)
        found.append(measured(curve, measure, options.vcov, shares))
    return stack(found)


def measure_of(options: Options) -> Measure:
    return Measure(np.array(horizons_of(options)), is_area=options.estimand.name == "rmst")


def estimate(sample: Sample, fits: Fits, options: Options) -> Estimate:
    counts = options.weighting(sample, fits).balancing_weights(slice(None)) > 0
    is_left = risk_sets.left_until(risk_sets.follow_up_of(sample)) >= horizons_of(options)[-1]
    if not (counts & is_left).any(axis=1).all():
        raise EstimationError(
            "Part of the curve rests on no row that counts in this population, so it has no "
            "standard error."
        )
    check_entry_is_free(sample, fits, horizons_of(options)[-1])
    by_arm = by_tmle(sample, fits, options, [measure_of(options)] * sample.n_arms)
    return compared(by_arm, sample, options)


def compared(
    by_arm: Estimate, sample: Sample, options: Options, terms: Sequence[str] | None = None
) -> Estimate:
    """The estimand at each horizon, or else each of its `terms`, which are no risks."""
    is_area = options.estimand.name == "rmst"
    if is_area and not has_competing(sample):  # The horizon less the area, and the horizon cancels.
        by_arm = by_arm * -1.0
    suffixes = [
        f":time[{written_time(t)}]{own}" for t in horizons_of(options) for own in terms or [""]
    ]
    are_risks = terms is None and not is_area
    return options.estimand.of(by_arm, sample, options.vcov, are_risks=are_risks, suffixes=suffixes)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    """The familiar estimators, on the same rows, intervals, fits and sandwich."""
    options, timeline = replace(options, vcov=options.comparator_vcov), timeline_in(fits)
    weighted, unadjusted = weighted_arms(sample, fits, options), weigh(sample, {}, EVERYONE, 0.0)

    def of(curves: list[Curve]) -> Estimate:
        by_arm = [measured(curve, measure_of(options), options.vcov) for curve in curves]
        return compared(stack(by_arm), sample, options)

    def product_limit(arms: list[WeightedArm]) -> Estimate:
        """Targeting makes hazards that are the same for all rows the weighted shares that leave."""
        return of([target_curve(own, np.zeros((timeline.n_steps, 1))) for own in arms])

    plain = product_limit([weigh_arm(unadjusted, own.arm, timeline) for own in weighted])
    adjusted = {
        "G-computation": of([Curve(own, expit(_initial(fits, own.arm))) for own in weighted]),
        "IPW": product_limit(weighted),
    }
    if fits["event"].is_cross_fitted:
        # Their error is first-order in a learner's, and no theory says how large that is.
        adjusted = {name: without_error(own) for name, own in adjusted.items()}
    return {"Aalen-Johansen" if has_competing(sample) else "Kaplan-Meier": plain, **adjusted}


def predictions(sample: Sample, fits: Fits, options: Options) -> dict[str, Array]:
    """The risks, and the chance of being followed, are those at the last horizon."""
    curves, last = (
        targeted_curves(sample, fits, options),
        Measure(np.array(horizons_of(options)[-1:])),
    )
    initial = [Curve(own.weighted, expit(_initial(fits, own.weighted.arm))) for own in curves]
    by_arm = {
        "propensity": fits["treatment"].predictions,
        "initial": np.concatenate([by_row(curve, last) for curve in initial]),
        "targeted": np.concatenate([by_row(curve, last) for curve in curves]),
        "uncensored": np.array([followed_at(own.weighted, last.times[0]) for own in curves]),
    }
    return by_arm_columns(curves[0].weighted.weighting, by_arm)


def step_at(weighted: WeightedArm, time: float) -> int:
    return int(weighted.timeline.intervals_at(time)) * len(weighted.timeline.causes)


def followed_at(weighted: WeightedArm, time: float) -> Array:
    """Each row's G."""
    found, step = np.ones(weighted.weighting.sample.n_rows), step_at(weighted, time)
    for rows in each_block(found > 0, len(weighted.floors)):
        values = np.atleast_2d(Block(rows)[weighted.followed].value)
        found[rows] = values[step % len(values)]
    return found
