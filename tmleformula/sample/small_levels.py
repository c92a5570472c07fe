"""What changes in the models when a factor's levels have few rows.

Such a level's effect is learned from the very rows that it predicts, and a nonlinear model then
goes wrong however many levels there are. See "Tiny levels" in docs/method.md. These choices are
made once, and resamples keep them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.design_matrix import Column, Design
from tmleformula.sample.factors import Factor, find_factors
from tmleformula.sample.record import Sample
from tmleformula.sample.without import design_without

# With fewer rows in a level, as in matched pairs or a short panel, a logistic model's slopes are
# far off, and each row's leverage is too large to correct for by itself.
_TINY_LEVEL = 8
_ROUNDING = 1e-6  # A share of a column's range that counts as none.
_CLEARLY = 2.33  # A normal statistic that chance exceeds once in 100 samples.


def adapted_to_small_levels(sample: Sample, *, has_default_family: bool) -> Sample:
    if sample.missing_design is not None and not sample.missing_design.arms:
        sample = _with_levels_that_predict_gaps(sample)
    if not (tiny := find_tiny_factors(sample.outcome_design)):
        return sample
    # An instrument's two stages share their design, and a dose's models are linear anyway.
    is_logistic = sample.is_binary and sample.uptake is None and sample.dose is None
    if is_logistic and has_default_family:
        sample = reduce(_with_means_for_levels, tiny, sample)
    return replace(sample, tiny_levels=tiny[0].codes)


def find_tiny_factors(design: Design) -> list[Factor]:
    """Those in whose levels most rows have only a handful of others."""
    if 2 * _TINY_LEVEL * design.width < design.n_rows:
        return []
    return [factor for factor in find_factors(design) if _is_tiny(factor.codes)]


def _is_tiny(codes: Array) -> bool:
    return bool(np.median(np.bincount(codes)[codes]) < _TINY_LEVEL)


def _with_means_for_levels(sample: Sample, factor: Factor) -> Sample:
    """In place of a level's dummy, its means of the arms and the covariates (Mundlak 1978).

    Levels that hold one arm are often a kind apart, and so get an intercept of their own.
    """
    design, labels = design_without(sample.outcome_design, [factor.term]), sample.labels
    is_alone, arms = factor.is_uniform(sample.arm), range(sample.n_arms)
    made = [(f"only {labels.arm(arm)}", "", 1.0 * is_alone * (sample.arm == arm)) for arm in arms]
    averaged = [(labels.arm(arm), "", 1.0 * (sample.arm == arm)) for arm in arms[1:]]
    averaged += [(c.name, c.term, values + c.centre) for c, values in design.dense_covariates()]
    if sample.observed is not None:
        averaged.append(("observed", "", 1.0 * sample.observed))
    for name, term, values in averaged:
        means = np.bincount(factor.codes, values)[factor.codes] / factor.level_sizes()
        if min(np.ptp(means), np.ptp(values - means)) > _ROUNDING * np.ptp(values):
            made.append((f"mean of {name}", term, means))
    columns = [
        Column(f"{name} in {factor.term}", name, values.mean(), sources=(factor.term, term))
        for name, term, values in made
    ]
    centred = np.array([values - values.mean() for *_, values in made])
    return replace(
        sample,
        outcome_design=design.with_shared(centred, columns),
        labels=replace(labels, terms_as_means=(*labels.terms_as_means, factor.term)),
    )


def _with_levels_that_predict_gaps(sample: Sample) -> Sample:
    """Free the factors that clearly predict who is observed. Of the others, drop the tiny ones."""
    assert sample.missing_design is not None
    factors = [f for f in find_factors(sample.missing_design) if len(f.columns) > 1]
    if not factors or (sample.observed is None and sample.time is None):
        return sample
    residuals, free, idle = _unexpected_gaps(sample), [], []
    for factor in factors:
        cells = factor.codes * sample.n_arms + sample.arm
        if _likeness(residuals, cells) > _CLEARLY:
            free.append(factor.term)
        elif _is_tiny(cells):
            idle.append(factor.term)
    terms = (term for term in sample.labels.missing_terms if term not in idle)
    return replace(
        sample,
        missing_design=design_without(sample.missing_design, idle),
        terms_that_predict_gaps=tuple(free),
        labels=replace(sample.labels, missing_terms=tuple(terms)),
    )


def _unexpected_gaps(sample: Sample) -> Array:
    """Whether each row is missing or censored, less what its arm and its time lead one to expect.

    The latter is Nelson and Aalen's cumulative hazard. Without times, it is the arm's share.
    """
    is_gap = sample.outcome == 0 if sample.observed is None else ~sample.observed
    residuals = is_gap.astype(float)
    for arm in range(sample.n_arms):
        own = sample.arm == arm
        times = np.zeros(own.sum()) if sample.time is None else sample.time[own]
        places = np.unique(times, return_inverse=True)[1]
        at_risk = np.bincount(places)[::-1].cumsum()[::-1]
        residuals[own] -= (np.bincount(places, is_gap[own]) / at_risk).cumsum()[places]
    return residuals


def _likeness(residuals: Array, cells: Array) -> float:
    """The sum of r r' over the pairs of rows in a cell, in its standard deviations by chance."""
    sums, squares, fourths = sum_by(np.array([residuals, residuals**2, residuals**4]), cells)
    return float((sums**2 - squares).sum() / np.sqrt(2 * (squares**2 - fourths).sum() + 1))
