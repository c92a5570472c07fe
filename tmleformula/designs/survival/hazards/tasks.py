"""The two hazards of a time to an event, each fitted as the call asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmleformula.designs.survival.hazards.learning import cross_fit_hazards
from tmleformula.designs.survival.hazards.pooled import HazardFit, HazardModel, fit_hazard
from tmleformula.designs.survival.reading.intervals import Spells
from tmleformula.errors import DataError
from tmleformula.nuisance.fit import Learning, Nuisances, Performance
from tmleformula.nuisance.learners import GLM_ONLY
from tmleformula.nuisance.task import Task
from tmleformula.nuisance.tasks import model_missingness, model_outcome
from tmleformula.sample.record import Sample


def fit_event(sample: Sample, spells: Spells, learning: Learning) -> Nuisances:
    """Step 1: the event's hazard, in the outcome model's terms."""
    task = replace(model_outcome(sample, None), name="event")
    return _fit([task], spells, sample, learning)


def fit_censoring(sample: Sample, spells: Spells, learning: Learning) -> Nuisances:
    """Its hazard is modelled as missingness is: as written, or else in each arm."""
    is_censored = spells.leaves()
    if not is_censored.any():
        return Nuisances(({},) * learning.repeats, {})
    tasks = model_missingness(replace(sample, observed=~is_censored))
    return _fit([replace(task, name="censoring") for task in tasks], spells, sample, learning)


def _fit(tasks: Sequence[Task], spells: Spells, sample: Sample, learning: Learning) -> Nuisances:
    name, is_crossed = tasks[0].name, learning.folds is not None
    performances: list[Performance] = []
    notes: list[str] = []
    if is_crossed:
        by_repeat, performances, notes = cross_fit_hazards(tasks, spells, sample, learning)
    else:
        by_repeat = [[fit_hazard(task, spells) for task in tasks]]
    if name == "event":
        _check_not_perfect(by_repeat[0][0], sample)
    kind = "pooled logistic"
    if learning.learners[tasks[0].learner] != GLM_ONLY:
        kind = ", ".join(entry.learner for entry in performances)
    repeats = tuple(
        {name: HazardFit.of(models, spells, sample.n_arms, crossed=is_crossed)}
        for models in by_repeat
    )
    return Nuisances(repeats, {name: kind}, tuple(performances), (), tuple(notes))


def _check_not_perfect(model: HazardModel, sample: Sample) -> None:
    """Refuse covariates that tell when each event came, as the date of a death would."""
    if model.solution.is_finite:
        return
    likelihood, foreseen, total = model.likelihood, 0.0, 0.0
    for arm, rows in likelihood.blocks():
        events = likelihood.spells.by_interval(rows)[1]
        foreseen += np.sum(events * (model.hazards(arm, rows) > 0.5))
        total += events.sum()
    if foreseen == total:
        raise DataError(
            f"The event model reproduces every event of {sample.labels.outcome}"
            f"{sample.labels.within} exactly, so no uncertainty can be estimated. Remove any "
            f"covariate that is computed from it or from {sample.labels.time}."
        )
