"""Runs a two-by-two comparison with the models that it is large enough for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.designs.did.two_by_two import MIN_PER_COEFFICIENT, TWO_BY_TWO
from tmleformula.errors import TMLEError
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.fit import Nuisances
from tmleformula.nuisance.fitting import fit_nuisances
from tmleformula.sample.cells import arm_clusters
from tmleformula.sample.record import Sample
from tmleformula.sample.without import with_columns
from tmleformula.study.contract import Options
from tmleformula.study.run import Run, fit_sharing, targeted

_FEWEST_FOR_A_PROPENSITY = 5  # In an arm. Fewer have no variance of their own either.


def fit_cell(
    sample: Sample,
    options: Options,
    twin: Run | None,
    fitted: Nuisances | None,
    *,
    has_periods: bool,
) -> Run:
    """A cell's models. It may share the propensity of `twin`, or have been `fitted` before."""
    if has_periods:
        sample = replace(sample, treatment_design=_without_the_period(sample))
    by_way = [arm_clusters(sample, codes) for codes in sample.units.clusters]
    clusters = np.min([sample.arm_totals(), *by_way], axis=0)
    needed = MIN_PER_COEFFICIENT * sample.treatment_design.width
    had_none = fitted is not None and "treatment" not in fitted.models
    if not has_room_for_propensity(sample) or had_none:
        sample = _without_propensity_model(sample)
    if by_way and clusters.min() < 2 and options.vcov == "hc3":
        options = replace(options, vcov="hc0")  # An arm's only cluster cannot be left out.
    try:
        return _fitted(sample, options, clusters, twin, fitted)
    except TMLEError:
        # A few units' covariates can separate them, as can those of a few clusters.
        if clusters.min() >= needed or sample.treatment_design.width == 1:
            raise
        return _fitted(_without_propensity_model(sample), options, clusters, twin, fitted)


def has_room_for_propensity(sample: Sample) -> bool:
    """Under its penalty, one row for each coefficient is enough."""
    needed = max(sample.treatment_design.width, _FEWEST_FOR_A_PROPENSITY)
    return bool(sample.arm_totals().min() >= needed)


def _without_the_period(sample: Sample) -> Design:
    """The treatment's design, less the columns that tell the period, as a price index does.

    They would separate the arms of cross-sections, and the differences remove them anyway.
    """
    design = sample.treatment_design
    if design.width == 1:
        return design
    period = Design(design.columns[:1], (1.0 * (sample.arm % 2)[None],))
    both = Design(period.columns + design.columns, period.parts + design.parts)
    aliased = {both.columns[j] for j in find_basis(both, sample.weights).aliased}
    aliased &= {column for column, _ in design.dense_covariates()}
    return with_columns(design, np.array([column not in aliased for column in design.columns]))


def _without_propensity_model(sample: Sample) -> Sample:
    intercept = Design(sample.treatment_design.columns[:1], (np.ones((1, sample.n_rows)),))
    return replace(sample, treatment_design=intercept)


def _fitted(
    sample: Sample, options: Options, clusters: Array, twin: Run | None, fitted: Nuisances | None
) -> Run:
    if not _can_cross_fit(sample, options.learning.folds, clusters):
        options = replace(options, learning=replace(options.learning, folds=None, repeats=1))
    if fitted is None or not fitted.repeats:
        fitted = _fit(sample, options, twin)
    return Run(TWO_BY_TWO, options, sample, sample, fitted, None, ())


def estimated(run: Run) -> Run:
    return targeted(run, run.options)


def _can_cross_fit(sample: Sample, folds: int | None, clusters: Array) -> bool:
    """Whether there are covariates to learn from, and enough of each modelled arm to do so."""
    widest = max(sample.treatment_design.width, sample.outcome_design.width)
    modelled = slice(None) if sample.treatment_design.width > 1 else slice(-1)
    return bool(
        folds is not None
        and widest > 1
        and clusters[modelled].min() >= folds
        and sample.arm_totals()[:-1].min() >= MIN_PER_COEFFICIENT * widest
    )


def _fit(sample: Sample, options: Options, twin: Run | None) -> Nuisances:
    if sample.treatment_design.width > 1:
        return fit_sharing(TWO_BY_TWO, sample, options, twin)
    tasks = TWO_BY_TWO.tasks(sample, options)
    outcomes = fit_nuisances(tasks, _last_arm_merged(sample), options.learning)
    return TWO_BY_TWO.more_fits(sample, outcomes, options)


def _last_arm_merged(sample: Sample) -> Sample:
    """No model is fitted on the last arm's rows, so they need not be spread over the folds."""
    treatment = replace(sample.labels.treatment, levels=sample.labels.treatment.levels[:-1])
    arm = np.minimum(sample.arm, sample.n_arms - 2)
    return replace(sample, arm=arm, labels=replace(sample.labels, treatment=treatment))
