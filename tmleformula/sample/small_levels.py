"""What changes in the models when a factor's levels have few rows.

Such a level's effect is learned from the very rows that it predicts, and a nonlinear model then
goes wrong however many levels there are. See "Tiny levels" in docs/method.md. These choices are
made once, and resamples keep them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.design_matrix import Column, Design
from tmleformula.sample.factors import Factor, find_factors
from tmleformula.sample.record import Sample
from tmleformula.sample.without import design_without

# With fewer rows in a level, as in matched pairs or a short panel, a logistic model's slopes are
# far off, and each row's leverage is too large to correct for by itself.
_TINY_LEVEL = 8
_ROUNDING = 1e-6  # A share of a column's range that counts as none.
# With this many levels and gaps, the default model of being observed would shrink each level far.
_MANY_LEVELS, _MANY_GAPS = 10, 30


def adapted_to_small_levels(
    sample: Sample, *, has_default_family: bool, is_cross_fitted: bool
) -> Sample:
    if sample.missing_design is not None and not sample.missing_design.arms:
        sample = _with_levels_for_gaps(sample, sample.missing_design)
    if not (tiny := find_tiny_factors(sample.outcome_design)):
        return sample
    sample = replace(sample, tiny_levels=tiny[0].codes)
    # An instrument's two stages share their design, and so both keep the dummies.
    is_logistic = sample.is_binary and has_default_family and sample.uptake is None
    if sample.dose is not None or not (is_logistic or is_cross_fitted):
        return sample
    outcome, treatment = sample.outcome_design, sample.treatment_design
    for factor in tiny:
        outcome = _with_means_for_levels(outcome, factor, sample)
        if is_cross_fitted:  # A training fold would learn the opposite of a held-out row's arm.
            treatment = _with_means_for_levels(treatment, factor, sample)
    labels = replace(sample.labels, terms_as_means=tuple(factor.term for factor in tiny))
    return replace(sample, outcome_design=outcome, treatment_design=treatment, labels=labels)


def find_tiny_factors(design: Design) -> list[Factor]:
    """Those in whose levels most rows have only a handful of others."""
    if 2 * _TINY_LEVEL * design.width < design.n_rows:
        return []
    return [f for f in find_factors(design) if np.median(f.level_sizes()) < _TINY_LEVEL]


def _with_means_for_levels(design: Design, factor: Factor, sample: Sample) -> Design:
    """In place of a level's dummy, its means of the arms and the covariates (Mundlak 1978).

    Levels that hold one arm are often a kind apart, and so get an intercept of their own.
    """
    if all(column.term != factor.term for column in design.columns):
        return design
    design, labels = design_without(design, [factor.term]), sample.labels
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
    return design.with_shared(centred, columns)


def _with_levels_for_gaps(sample: Sample, design: Design) -> Sample:
    """Leave tiny levels out of the model of being observed, and spare many levels its penalty."""
    is_gap = sample.outcome == 0 if sample.observed is None else ~sample.observed
    tiny = [factor.term for factor in find_tiny_factors(design)]
    design = design_without(design, tiny) if tiny else design
    many = [f.term for f in find_factors(design) if len(f.columns) >= _MANY_LEVELS]
    terms = tuple(term for term in sample.labels.missing_terms if term not in tiny)
    return replace(
        sample,
        missing_design=design,
        unshrunk_terms=tuple(many) if np.count_nonzero(is_gap) >= _MANY_GAPS else (),
        labels=replace(sample.labels, missing_terms=terms),
    )
