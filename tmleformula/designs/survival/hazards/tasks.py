"""The hazards of a time to an event, each fitted as the call asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tmleformula.designs.survival.hazards.learning import cross_fit_hazards
from tmleformula.designs.survival.hazards.pooled import HazardFit, HazardModel, fit_hazard
from tmleformula.designs.survival.hazards.spans import with_spans
from tmleformula.designs.survival.reading.horizons import time_label
from tmleformula.designs.survival.spells import Spells
from tmleformula.designs.survival.timeline import Timeline
from tmleformula.errors import DataError
from tmleformula.nuisance.fit import Fits, Learning, Nuisances, Performance
from tmleformula.nuisance.learners import GLM_ONLY
from tmleformula.nuisance.task import Task
from tmleformula.nuisance.tasks import model_missingness, model_outcome, with_trials_ridge
from tmleformula.sample.record import Sample


def cause_name(cause: int) -> str:
    """That of its hazard's fit."""
    return {1: "event", 2: "competing event"}.get(cause, f"competing event {cause - 1}")


def models_in(fits: Fits, name: str, arm: int) -> list[HazardModel]:
    """There is none where no row of the arm leaves in that way."""
    fit = fits.get(name)
    models = fit.models if isinstance(fit, HazardFit) else ()
    return [model for model in models if model.likelihood.cells[arm].any()]


def timeline_in(fits: Fits) -> Timeline:
    fit = fits["event"]
    assert isinstance(fit, HazardFit)
    return fit.timeline


def fit_hazards(sample: Sample, timeline: Timeline, learning: Learning) -> Nuisances:
    """Each cause's has the outcome model's terms. The others are modelled as missingness is."""
    fitted = []
    for cause, spells in sorted(zip(timeline.causes, timeline.events, strict=True)):
        task = replace(model_outcome(sample, None), name=cause_name(cause), response=spells.leaves)
        task = with_trials_ridge(task, sample, learning)
        if spells.has_left().any():
            fitted.append(_fit([task], spells, sample, timeline, learning))
    others = {"censoring": timeline.censoring, "absence": timeline.absence, "entry": timeline.entry}
    for name, own in others.items():
        if own is not None and (has_left := own.has_left()).any():
            tasks = [
                replace(t, name=name)
                for t in model_missingness(replace(sample, observed=~has_left))
            ]
            fitted.append(_fit(tasks, own, sample, timeline, learning))
    return reduce(Nuisances.joined, fitted)


def _fit(
    tasks: Sequence[Task], spells: Spells, sample: Sample, timeline: Timeline, learning: Learning
) -> Nuisances:
    name, is_crossed = tasks[0].name, learning.folds is not None
    performances: list[Performance] = []
    notes: list[str] = []
    if is_crossed:
        by_repeat, performances, notes = cross_fit_hazards(tasks, spells, sample, learning)
    else:
        by_repeat = [[fit_hazard(task, spells) for task in tasks]]
    if not tasks[0].is_inverted and _is_perfect(by_repeat[0][0]):
        if name == "event":
            raise DataError(
                f"The event model reproduces every event of {sample.labels.outcome}"
                f"{sample.labels.within} exactly, so no uncertainty can be estimated. Remove any "
                f"covariate that is computed from it or from {time_label(sample)}."
            )
        by_repeat = [[fit_hazard(replace(tasks[0], shrinks=True, ridge=None), spells)]] * len(
            by_repeat
        )
    kind = "pooled logistic"
    if not is_crossed and tasks[0].model in learning.checked:
        by_repeat = [
            [own for pair in zip(tasks, by_repeat[0], strict=True) for own in with_spans(*pair)]
        ]
        kind += ", with slopes that change over time" * (len(by_repeat[0]) > len(tasks))
    if learning.learners[tasks[0].learner] != GLM_ONLY:
        kind = ", ".join(entry.learner for entry in performances)
    repeats = tuple({name: HazardFit.of(own, timeline, crossed=is_crossed)} for own in by_repeat)
    return Nuisances(repeats, {name: kind}, tuple(performances), (), tuple(notes))


def _is_perfect(model: HazardModel) -> bool:
    """Whether the covariates tell when each event came, as they may by chance for very few."""
    likelihood = model.likelihood
    return not model.solution.is_finite and all(
        (model.hazards(arm, rows)[likelihood.spells.leaving_in(rows) > 0] > 0.5).all()
        for arm, rows in likelihood.blocks()
    )
