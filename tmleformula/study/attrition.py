"""Bounds on a trial's effect where outcomes are missing (Lee 2009)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.engine.estimates import influence, mean
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.inference.intervals import imbens_manski
from tmleformula.inference.sources import infer
from tmleformula.sample.cells import check_arms, contrast_df
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis, subgroups
from tmleformula.study.randomization import trial_of


@dataclass(frozen=True)
class Bounds:
    name: str
    lower: float
    upper: float
    conf_low: float
    conf_high: float
    trimmed_share: float  # Of the outcomes in the arm that has more.


def attrition_bounds(analysis: Analysis, alpha: float) -> list[Bounds]:
    trial_of(analysis, "attrition_bounds()")
    study, labels = analysis.study, analysis.study.sample.labels
    if labels.surv is not None:
        raise TMLEError(
            "attrition_bounds() trims outcomes, and a time to an event is censored instead. For "
            "the risk by one time, make a column that is missing for those censored before it."
        )
    if labels.instrument is not None:
        raise TMLEError(
            "attrition_bounds() is for the effect of the assignment. Fit that, with "
            f"{labels.instrument.name} in the treatment's place."
        )
    if study.n_incomplete and study.assigned is None:
        raise TMLEError(
            "The rows that were dropped cannot be read. To see why, fit the trial without "
            'covariates, and with missing="model".'
        )
    study, found = study.assigned or study, []
    for group, sample in enumerate(subgroups(study)):
        check_arms(sample)
        suffix = study.groups.suffix(group) if study.groups else ""
        for arm, name in enumerate(sample.labels.treatment.effect_names, 1):
            found.append(
                _bounds(sample, arm, name + suffix, analysis.options.comparator_vcov, alpha)
            )
    return found


def _bounds(sample: Sample, arm: int, name: str, vcov: str, alpha: float) -> Bounds:
    assert sample.trial is not None
    is_seen = np.ones(sample.n_rows) if sample.observed is None else 1.0 * sample.observed
    weights = [sample.weights * (sample.arm == a) / sample.trial.chances[a] for a in (0, arm)]
    rates = [_mean(is_seen, own, sample, vcov) for own in weights]
    least = min(rates, key=lambda rate: rate.value.item())
    kept = [least.value.item() / rate.value.item() for rate in rates]

    def lowest(side: int, values: Array) -> Estimate:
        """The mean of the kept share's lowest. To first order, it does not depend on the cut."""
        seen = np.flatnonzero(weights[side] * is_seen)
        seen = seen[values[seen].argsort()]
        shares = weights[side][seen].cumsum() / weights[side][seen].sum()
        cut = values[seen[shares[:-1].searchsorted(kept[side] - 1e-12)]]
        below = _mean(is_seen * np.maximum(cut - values, 0), weights[side], sample, vcov) / least
        return below.mapped(cut - below.value, -1.0)

    y = sample.outcome
    both = stack([lowest(1, y) + lowest(0, -y), (lowest(1, -y) + lowest(0, y)) * -1.0])
    ends = infer([_crediting_blocks(both, sample, arm)])
    (lower, upper), errors = ends.estimate, ends.std_error
    sizes = sample.arm_totals(is_seen)[[0, arm]]
    df = min(ends.df.min(), contrast_df(sample, vcov)[arm - 1], sizes.sum() - 2)
    quantile = imbens_manski(max(upper - lower, 0) / errors.max(), np.array(df), alpha)
    low, high = lower - quantile * errors[0], upper + quantile * errors[1]
    return Bounds(name, lower, upper, low, high, 1 - min(kept))


def _crediting_blocks(contrasts: Estimate, sample: Sample, arm: int) -> Estimate:
    """Take out of the influence values what a block's own level adds, since that cancels."""
    trial = sample.trial
    assert trial is not None
    if not trial.term or sample.labels.group is not None:  # A subgroup's shares are not fixed.
        return contrasts
    signs = (sample.arm == arm) / trial.chances[arm] - (sample.arm == 0) / trial.chances[0]
    units = sample.units.clusters[0] if trial.is_by_cluster else np.arange(sample.n_rows)
    sizes = np.bincount(trial.blocks, (signs != 0) / np.bincount(units)[units])[trial.blocks]

    def credited(values: Array) -> Array:
        levels = sum_by(values * np.sign(signs), trial.blocks) / np.bincount(
            trial.blocks, np.abs(signs)
        )
        return np.asarray((values - signs * levels[:, trial.blocks]) * np.sqrt(sizes / (sizes - 1)))

    return replace(contrasts, influence=tuple(map(credited, contrasts.influence)))


def _mean(values: Array, weights: Array, sample: Sample, vcov: str) -> Estimate:
    average = mean(values[None], weights, sample.n_rows)
    return Estimate.of([""], average.value[0], influence(average, sample, vcov), sample.units)
