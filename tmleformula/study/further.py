"""What the further questions of a result share: more fits, and a sequence's mean as an estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.engine.estimates import influence
from tmleformula.engine.rows import worked_out
from tmleformula.engine.sequence import Sequenced
from tmleformula.errors import DataError, TMLEError, listed
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fit
from tmleformula.nuisance.fitting import fit_nuisances, split_into_folds
from tmleformula.nuisance.library.members import LIBRARY
from tmleformula.nuisance.task import Task
from tmleformula.sample.record import Sample
from tmleformula.sample.small_levels import find_tiny_factors
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Options
from tmleformula.study.estimands import ESTIMANDS

LEAST_CHANCE = 1e-9  # A forest can predict 0 for what happened.


def check_has_learners(analysis: Analysis, method: str) -> None:
    stacks = analysis.options.learning.learners.values()
    if own := {x.name: None for stack in stacks for x in stack if x.name not in ("glm", *LIBRARY)}:
        raise TMLEError(
            f"{method} fits more models, and a result keeps only the names of your own learners "
            f'({listed(own)}). Fit with learner="super", or with GLMs.'
        )


def check_can_fit_more(analysis: Analysis, method: str) -> None:
    """For a method whose models are not the call's."""
    check_has_learners(analysis, method)
    for run in analysis.runs:
        tiny = [factor.term for factor in find_tiny_factors(run.sample.outcome_design)]
        if tiny := tiny or list(run.sample.labels.terms_as_means):
            trial, advice = run.sample.trial, ""
            if trial and trial.term in tiny and np.ptp(trial.shares, axis=1).max() == 0:
                advice = (
                    " The blocks have equal shares, so pass randomized=True, and them as cluster=."
                )
            raise DataError(
                f"{method} fits logistic models, and most levels of {listed(tiny)}"
                f"{run.sample.labels.within} have too few rows for one to learn their effects."
                + advice
            )


def as_estimand(analysis: Analysis, name: str) -> Analysis:
    """For an `Answer`, whose rows are differences or means whatever the call's are."""
    options = analysis.options
    population = options.estimand.population or options.population
    return replace(
        analysis, options=replace(options, estimand=ESTIMANDS[name], population=population)
    )


def fit_more(task: Task, sample: Sample, options: Options, rows: Array | None = None) -> Fit:
    """By the call's learners, in its folds. `rows` has the sample's row for each of the task's."""
    learning, splits = options.learning, None
    if learning.folds is not None:
        splits = split_into_folds(sample, learning)[[options.repeat]]
        splits = splits if rows is None else splits[:, rows]
    # A penalty is against weights with a mean of 1.
    task = replace(task, weights=task.weights / task.weights[task.weights > 0].mean())
    return fit_nuisances([task], sample, learning, splits).repeats[0][task.name]


def are_chances(sample: Sample, fit: Fit) -> bool:
    """Whether a fit's predictions are risks, as a linear model's need not be."""
    return sample.is_binary and bool(fit.predictions.min() >= 0 and fit.predictions.max() <= 1)


def mean_of(found: Sequenced, name: str, sample: Sample, vcov: str) -> Estimate:
    loadings = found.loadings

    def evened() -> Array:
        size = worked_out(found.average.sizes, sample.n_rows).mean()
        typical = np.sqrt(found.variances[-1]) / size
        return np.asarray(np.where(found.residuals < 0, -typical, typical)[None] * loadings)

    counts = [float(np.count_nonzero(np.bincount(own, loadings))) for own in sample.units.clusters]
    return Estimate.of(
        [name],
        found.average.value[0],
        influence(found.under(vcov), sample, vcov),
        sample.units,
        df=max(min(counts, default=np.inf) - 1, 1),
        evened=evened if vcov == "hc3" else None,
        sizes=loadings.sum() ** 2 / (loadings @ loadings),
    )


def lost_beyond(most: float, ratios: Array, masses: Array) -> float:
    """Of some masses, the total that ratios cut at `most` no longer stand for."""
    return float(masses @ (1 - most / np.maximum(ratios, most)))
