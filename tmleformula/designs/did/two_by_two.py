"""The difference in differences of one treated group and its controls, over two periods.

In a panel the outcome is each unit's change, and there are two arms. Repeated cross-sections have
four: each group in each period. The effect is the last arm's plain mean, less what the other arms'
means would be in its population. Nothing here knows of cohorts.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs import arms
from tmleformula.designs.contract import Options, StudyDesign, without_error
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Fit, Fits, Nuisances
from tmleformula.nuisance.task import Predicts, Task
from tmleformula.nuisance.tasks import model_outcome, model_treatment
from tmleformula.sample.record import Sample
from tmleformula.targeting.clever import Weighting
from tmleformula.targeting.estimator import Estimator, Slopes, average
from tmleformula.targeting.jackknife import jackknife
from tmleformula.targeting.means import arm_means, g_computation, ipw

# How the arms' means enter the effect, by the number of arms.
SIGNS = {2: np.array([-1.0, 1.0]), 4: np.array([1.0, -1.0, -1.0, 1.0])}
MODELS_USED = {
    "Unadjusted": (),
    "G-computation": ("outcome",),
    "IPW": ("treatment",),
    "AIPW": ("outcome", "treatment"),
    "TMLE": ("outcome", "treatment"),
}
_FEW_EFFECTIVE_ROWS = 100  # With more, the sandwich is within about 1% of the jackknife.
_ROUNDING = 1e-9  # An arm whose outcomes span less of their whole range is constant.


def tasks(sample: Sample, options: Options) -> list[Task]:
    """Each arm but the last has an outcome model of its own, so effects may vary freely."""
    found = [model_treatment(sample)] if sample.treatment_design.width > 1 else []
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
    def using(method: arms.Method, name: str) -> Estimate:
        own = {model: fits[model] for model in MODELS_USED[name]}
        return _effect(method, options.weighting(sample, own), options.comparator_vcov)

    found = {"G-computation": using(g_computation, "G-computation"), "IPW": using(ipw, "IPW")}
    if options.learning.folds is not None:
        found = {name: without_error(effect) for name, effect in found.items()}
    aipw = _normalised_aipw if _needs_step(sample, fits) else g_computation
    return {
        "Unadjusted": using(ipw, "Unadjusted"),
        **found,
        "AIPW": _effect(aipw, options.weighting(sample, fits), options.vcov),
    }


def _normalised_aipw(weighting: Weighting) -> Estimator:
    """Q plus its arm's mean residual under the balancing weights (Sant'Anna and Zhao 2020)."""
    initial, weights = (
        weighting.fits["outcome"].predictions,
        weighting.balancing_weights(slice(None)),
    )
    steps = (weights * (weighting.sample.outcome - initial)).sum(axis=1) / weights.sum(axis=1)
    slopes = Slopes(by_step=1.0, by_outcome=1.0)
    return Estimator(weighting, initial + steps[:, None], lambda _: slopes, np.eye(len(steps)))


def _effect(method: arms.Method, weighting: Weighting, vcov: str) -> Estimate:
    sample, clusters = weighting.sample, weighting.sample.units.partitions
    if vcov == "hc3" and _needs_jackknife(weighting):
        estimator, clusters = method(weighting), (np.arange(sample.n_rows),)
        values = average(estimator)
        left_out = jackknife(estimator, values, np.arange(sample.n_rows), method)
        means = Estimate.of(sample.labels.treatment.levels, values, left_out, sample.units)
    else:
        means = arm_means(weighting, method, vcov)
    others: Estimate = np.append(SIGNS[sample.n_arms][:-1], 0)[None] @ means
    shares = weighting.members / weighting.members.sum()
    mean = shares @ sample.outcome
    of_mean = sample.n_rows * shares * (sample.outcome - mean)

    def influence(of_others: Array, clusters: Array | None) -> Array:
        """Under "hc3", n (1 - 1 / clusters) times how far the effect falls without a cluster."""
        if vcov != "hc3":
            return np.asarray(of_mean + of_others)
        if clusters is None:
            return np.asarray((of_mean + of_others) * _growth(shares) * (1 - 1 / sample.n_rows))
        inside = np.bincount(clusters, shares)
        return np.asarray(of_mean * _growth(inside)[clusters] * (1 - 1 / len(inside)) + of_others)

    by_partition = tuple(map(influence, others.influence, clusters))
    return replace(
        others, names=("effect",), value=mean + others.value, influence=by_partition, evened=None
    )


def _needs_jackknife(weighting: Weighting) -> bool:
    """Whether the sandwich's leverages fall short of leaving out each row.

    They are exact for least squares alone. Beside a propensity model they count a heavy control
    twice, in its outcome model and in its step.
    """
    treatment = weighting.fits.get("treatment")
    if treatment is None or not treatment.glms or weighting.sample.units.is_clustered:
        return False
    return bool(weighting.overlap.effective_sizes[:-1].min() < _FEW_EFFECTIVE_ROWS)


def _growth(shares: Array) -> Array:
    """How much the others' weights grow without each one, or 1 if there are no others."""
    return np.asarray(1 / np.where(shares < 1, 1 - shares, 1))


def _as_asked(sample: Sample, options: Options) -> Options:
    return options


TWO_BY_TWO = StudyDesign(
    "two by two", _as_asked, tasks, estimate, comparators, arms.predictions, with_propensity
)
