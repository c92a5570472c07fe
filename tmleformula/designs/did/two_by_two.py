"""The difference in differences of one treated group and its controls, over two periods.

In a panel the outcome is each unit's change, and there are two arms. Repeated cross-sections have
four: each group in each period. A triple difference doubles either, by eligibility. The effect is
the last arm's plain mean, less what the other arms' means would be in its population. Nothing here
knows of cohorts.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms import estimate as arms
from tmleformula.engine.estimates import influence
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Fit, Fits, Nuisances
from tmleformula.nuisance.task import Predicts, Task
from tmleformula.nuisance.tasks import model_outcome, model_treatment
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options, StudyDesign, without_error
from tmleformula.targeting.clever import Weighting
from tmleformula.targeting.means import (
    Method,
    average,
    equations,
    g_computation,
    ipw,
    normalised_aipw,
    refits,
)

# How the arms' means enter the effect, by the number of arms.
SIGNS = {
    n: (-1.0) ** np.array([(n - 1 - arm).bit_count() for arm in range(n)]) for n in (1, 2, 4, 8)
}
MIN_PER_COEFFICIENT = 5  # With fewer in an arm, the propensity's slopes are shrunk.
MODELS_USED = {
    "Unadjusted": (),
    "G-computation": ("outcome",),
    "IPW": ("treatment",),
    "AIPW": ("outcome", "treatment"),
    "TMLE": ("outcome", "treatment"),
}
FEW_EFFECTIVE_ROWS = 100  # With more, the sandwich is within about 1% of the jackknife.
_ROUNDING = 1e-9  # An arm whose outcomes span less of their whole range is constant.


def treatment_task(sample: Sample) -> Task:
    is_small = sample.arm_totals().min() < MIN_PER_COEFFICIENT * sample.treatment_design.width
    return replace(model_treatment(sample), shrinks=bool(is_small))


def tasks(sample: Sample, options: Options) -> list[Task]:
    """Each arm but the last has an outcome model of its own, so effects may vary freely."""
    found = [treatment_task(sample)] if sample.treatment_design.width > 1 else []
    for arm in range(sample.n_arms - 1):
        is_own = sample.arm == arm
        varies = np.ptp(sample.outcome[is_own]) > _ROUNDING * np.ptp(sample.outcome)
        weights = sample.weights * is_own
        found.append(
            replace(
                model_outcome(sample, Gaussian()),
                weights=weights * (np.count_nonzero(is_own) / weights.sum()),
                predicts=Predicts.AS_OBSERVED,
                supplies=(np.arange(sample.n_arms) == arm) & varies,
            )
        )
    return found


def with_propensity(sample: Sample, nuisances: Nuisances, options: Options) -> Nuisances:
    """Without a model, the propensity is each arm's share."""
    if "treatment" in nuisances.models:
        return nuisances
    constant = {"treatment": _shares(sample)}
    return replace(nuisances, repeats=tuple({**fits, **constant} for fits in nuisances.repeats))


def _shares(sample: Sample) -> Fit:
    totals = sample.arm_totals(sample.weights)[:, None]
    return Fit(np.broadcast_to(totals / totals.sum(), (sample.n_arms, sample.n_rows)))


def estimate(sample: Sample, fits: Fits, options: Options) -> Estimate:
    method = arms.targeting(sample, fits, options) if _needs_step(sample, fits) else g_computation
    return _effect(method, options.weighting(sample, fits), options.vcov)


def _needs_step(sample: Sample, fits: Fits) -> bool:
    """Least squares already solves the score of a constant clever covariate."""
    outcome = fits["outcome"]
    has_residuals = len(outcome.constant_arms) < sample.n_arms
    return has_residuals and (sample.treatment_design.width > 1 or outcome.is_cross_fitted)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    def using(method: Method, name: str) -> Estimate:
        own = {model: fits[model] for model in MODELS_USED[name]}
        return _effect(method, options.weighting(sample, own), options.comparator_vcov)

    found = {"G-computation": using(g_computation, "G-computation"), "IPW": using(ipw, "IPW")}
    if options.learning.folds is not None:
        found = {name: without_error(effect) for name, effect in found.items()}
    aipw = normalised_aipw if _needs_step(sample, fits) else g_computation
    return {
        "Unadjusted": using(ipw, "Unadjusted"),
        **found,
        "AIPW": _effect(aipw, options.weighting(sample, fits), options.vcov),
    }


def _effect(method: Method, weighting: Weighting, vcov: str) -> Estimate:
    """The mean, over the last arm's rows, of the outcome less what the other arms predict."""
    sample, signs = weighting.sample, np.append(SIGNS[weighting.sample.n_arms][:-1], 0)[None]
    observed = weighting.members @ sample.outcome / weighting.members.sum()
    by_arm = equations(method(weighting), vcov)
    effect = replace(
        by_arm,
        value=observed + signs @ by_arm.value,
        errors=weighting.members * (sample.outcome - observed) + signs @ by_arm.errors,
        correction=None if by_arm.correction is None else signs @ by_arm.correction,
        has_leverage=True,
    )

    def without(own: Weighting) -> Array:
        return np.asarray(
            np.average(sample.outcome, weights=own.members) + signs @ average(method(own))
        )

    again, leaves_rows_out = refits(weighting, without, slice(-1)), _needs_jackknife(weighting)
    by_clusters = influence(
        effect, sample, vcov, refits=again, leaves_rows_out=leaves_rows_out, is_part=True
    )
    found = Estimate.of(["effect"], effect.value[0], np.zeros((1, 1)), sample.units)
    return replace(found, influence=tuple(map(by_clusters, sample.units.partitions)))


def _needs_jackknife(weighting: Weighting) -> bool:
    """Whether the sandwich's leverages fall short of leaving out each row.

    They are exact for least squares alone. Beside a propensity model they count a heavy control
    twice, in its outcome model and in its step.
    """
    has_model = "treatment" in weighting.fits and weighting.fits["treatment"].glms
    return bool(has_model and weighting.overlap.effective_sizes[:-1].min() < FEW_EFFECTIVE_ROWS)


def _as_asked(sample: Sample, options: Options) -> Options:
    return options


TWO_BY_TWO = StudyDesign(_as_asked, tasks, estimate, comparators, arms.predictions, with_propensity)
