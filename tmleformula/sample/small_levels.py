"""What changes in the models when a factor's levels have few rows.

Such a level's effect is learned from the very rows that it predicts, and a nonlinear model then
goes wrong however many levels there are. See docs/method/models.md. These choices are
made once, and resamples keep them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.design_parts import Sparse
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
    tiny = find_tiny_factors(sample.outcome_design)
    if not tiny or (sample.dose is not None and not is_cross_fitted):  # The latter is OLS.
        return sample
    plain, sample = sample, replace(sample, tiny_levels=tiny[0].codes)
    if not (is_cross_fitted or (has_default_family and is_logistic_by_default(sample))):
        # Without fitted weights, a linear model's leverages are exact.
        return plain if sample.trial and has_default_family and not sample.is_binary else sample
    outcome, treatment = sample.outcome_design, sample.treatment_design
    for factor in tiny:
        outcome = _with_means_for_levels(outcome, factor, sample, sample.observed)
        if is_cross_fitted:  # A training fold would learn the opposite of a held-out row's arm.
            treatment = _with_means_for_levels(treatment, factor, sample, None)
    labels = replace(sample.labels, terms_as_means=tuple(factor.term for factor in tiny))
    return replace(sample, outcome_design=outcome, treatment_design=treatment, labels=labels)


def is_logistic_by_default(sample: Sample) -> bool:
    """With tiny levels, an instrument's two stages are both linear, as they share their design."""
    return sample.is_binary and (sample.tiny_levels is None or sample.uptake is None)


def find_tiny_factors(design: Design) -> list[Factor]:
    """Those in whose levels most rows have only a handful of others."""
    if 2 * _TINY_LEVEL * design.width < design.n_rows:
        return []
    return [f for f in find_factors(design) if np.median(f.level_sizes()) < _TINY_LEVEL]


def _without_tiny_levels(design: Design, factor: Factor) -> Design:
    """The larger levels keep their dummies, and the tiny ones become one reference level."""
    own = (f for f in find_factors(design) if np.array_equal(f.codes, factor.codes))
    if (found := next(own, None)) is None:
        return design
    term, is_large = f"larger levels of {factor.term}", factor.level_sizes() >= _TINY_LEVEL
    large, dropped = np.unique(factor.codes[is_large]), [design.columns[j] for j in found.columns]
    names = [dropped[0].omitted or f"{factor.term}[other]", *(column.name for column in dropped)]
    design = design_without(design, [found.term])
    if not len(large):
        return design
    codes = large.searchsorted(factor.codes) * is_large
    dummies = Sparse(codes, 1.0 * is_large, len(large), is_factor=True)
    columns = [Column(names[code], term, sources=(factor.term,)) for code in large]
    return design.with_shared(dummies, columns)


def _with_means_for_levels(
    design: Design, factor: Factor, sample: Sample, observed: Array | None
) -> Design:
    """In place of a tiny level's dummy, its means of the arms and the covariates (Mundlak 1978).

    Over the rows that are fitted, those give a linear model the slopes that the dummies would.
    Levels that hold one arm are often a kind apart, and so get an intercept of their own.
    """
    if (narrower := _without_tiny_levels(design, factor)) is design:
        return design
    design, codes, weights = narrower, factor.codes, sample.weights
    if observed is not None:  # A level without any outcome takes all its rows.
        weights = weights * (observed | (np.bincount(codes, observed) == 0)[codes])
    totals, is_tiny = np.bincount(codes, weights)[codes], factor.level_sizes() < _TINY_LEVEL

    def means(values: Array) -> Array:
        return np.asarray(np.bincount(codes, weights * values)[codes] / totals)

    made: list[tuple[str, tuple[str, ...], Array]] = []
    added = {term.code for own in sample.labels.added.values() for term in own}
    for arm in range(sample.n_arms if sample.dose is None else 0):
        shares, name = means(sample.arm == arm), sample.labels.arm(arm)
        made += [(f"only {name}", (), 1.0 * (shares == 1)), (f"share of {name}", (), shares)]
    for column, values in design.dense_covariates():
        own = means(values)
        varies = min(np.ptp(own), np.ptp(values - own)) > _ROUNDING * np.ptp(values)
        if varies and (not column.sources or column.term in added):
            sources = (column.term, *column.sources)
            made.append((f"mean of {column.name}", sources, own + column.centre))
    if not made:
        return design
    matrix = np.array([values * is_tiny for *_, values in made])
    centres = matrix.mean(axis=1)
    columns = [
        Column(f"{name} in {factor.term}", name, centre, sources=(factor.term, *sources))
        for (name, sources, _), centre in zip(made, centres, strict=True)
    ]
    return design.with_shared(matrix - centres[:, None], columns)


def _with_levels_for_gaps(sample: Sample, design: Design) -> Sample:
    """Leave tiny levels out of the model of being observed, and spare many levels its penalty."""
    is_gap = sample.outcome == 0 if sample.observed is None else ~sample.observed
    tiny = find_tiny_factors(design)
    design = reduce(_without_tiny_levels, tiny, design)
    many = [f.term for f in find_factors(design) if len(f.columns) >= _MANY_LEVELS]
    added = {term.code for term in sample.labels.added.get("missing", ())}
    terms = tuple(dict.fromkeys(c.term for c in design.columns[1:] if c.term not in added))
    return replace(
        sample,
        missing_design=design,
        unshrunk_terms=tuple(many) if np.count_nonzero(is_gap) >= _MANY_GAPS else (),
        labels=replace(sample.labels, missing_terms=terms) if tiny else sample.labels,
    )
