"""Steps 1 and 2 of the recipe: what the models of the outcome and the treatment are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.errors import DataError
from tmleformula.nuisance.families import Binomial, Family, FromStatsmodels, Gaussian, Multinomial
from tmleformula.nuisance.fit import Learning
from tmleformula.nuisance.task import Predicts, Ridge, Task
from tmleformula.sample.record import Sample
from tmleformula.sample.small_levels import is_logistic_by_default


def model_outcome(sample: Sample, family: Family | None) -> Task:
    """Step 1: Q, the mean outcome in each arm, given the covariates."""
    return Task(
        name="outcome",
        model="outcome",
        learner="outcome",
        design=sample.outcome_design,
        family=_outcome_family(sample, family),
        response=sample.outcome,
        weights=sample.observed_weights,
        arm=sample.arm,
        predicts=Predicts.EACH_ARM,
        supplies=np.ones(sample.n_arms, bool),
        is_class=sample.is_binary,
    )


def with_trials_ridge(task: Task, sample: Sample, learning: Learning) -> Task:
    if sample.trial is None or learning.is_plain or learning.folds is not None:
        return task
    return replace(task, ridge=ridge_of(sample))


def ridge_of(sample: Sample) -> Ridge:
    assert sample.trial is not None
    return Ridge(sample.trial.term, next(iter(sample.units.clusters), None))


def model_treatment(sample: Sample) -> Task:
    """Step 2: g, the probability of each arm, given the covariates."""
    task = _of_arms(sample)
    if sample.trial is None:
        return task
    return replace(task, supplies=~task.supplies, known=sample.trial.chances)


def _of_arms(sample: Sample) -> Task:
    return Task(
        name="treatment",
        model="treatment",
        learner="treatment",
        design=sample.treatment_design,
        family=Binomial() if sample.n_arms == 2 else Multinomial(sample.n_arms - 1),
        response=sample.arm,
        weights=sample.weights,
        arm=sample.arm,
        predicts=Predicts.EACH_CLASS,
        supplies=np.ones(sample.n_arms, bool),
        is_class=True,
        is_inverted=True,
    )


def model_missingness(sample: Sample) -> list[Task]:
    """Pi, the probability that the outcome is observed: as written, or else in each arm."""
    if sample.observed is None or sample.missing_design is None:
        return []
    as_written = replace(
        _of_arms(sample),
        name="missing",
        model="missing",
        learner="missing",
        design=sample.missing_design,
        family=Binomial(),
        response=sample.observed.astype(float),
        predicts=Predicts.EACH_ARM,
    )
    if sample.missing_design.arms:
        return [as_written]
    tasks = []
    for arm in np.flatnonzero(sample.arm_totals(~sample.observed)):
        is_own = sample.arm == arm
        tasks.append(
            replace(
                as_written,
                weights=sample.weights * is_own / sample.weights[is_own].mean(),
                predicts=Predicts.AS_OBSERVED,
                supplies=np.arange(sample.n_arms) == arm,
                shrinks=True,
                unshrunk=sample.unshrunk_terms,
            )
        )
    return tasks


def _outcome_family(sample: Sample, family: Family | None) -> Family:
    if family is None:
        return Binomial() if is_logistic_by_default(sample) else Gaussian()
    kind = type(family.family if isinstance(family, FromStatsmodels) else family).__name__
    low, high = sample.outcome.min(), sample.outcome.max()
    need, is_met = {
        "Gaussian": ("", True),
        "Binomial": ("between 0 and 1", low >= 0 and high <= 1),
        "Gamma": ("above 0", low > 0),
        "InverseGaussian": ("above 0", low > 0),
    }.get(kind, ("of 0 or more", low >= 0))
    if not is_met:
        raise DataError(
            f"The {kind} family needs an outcome {need}, and {sample.labels.outcome} runs from "
            f"{low:g} to {high:g}. Choose another family."
        )
    return family
