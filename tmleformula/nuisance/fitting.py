"""Fits a sample's nuisances as asked: by GLMs on all rows, or cross-fitted and stacked."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import EstimationError
from tmleformula.nuisance import degenerate
from tmleformula.nuisance.basis import Basis, find_basis
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import (
    Fit,
    Learning,
    Nuisances,
    Performance,
    supply,
)
from tmleformula.nuisance.folds import assign_folds
from tmleformula.nuisance.glm import GLM, fit_glm
from tmleformula.nuisance.learners import GLM_ONLY, Scaling, check_suits
from tmleformula.nuisance.penalties import penalised
from tmleformula.nuisance.shrinkage import with_ridge
from tmleformula.nuisance.stacking import Contest, Mixture, cross_fit
from tmleformula.nuisance.task import Task
from tmleformula.sample.record import Sample


def split_into_folds(sample: Sample, learning: Learning) -> Array:
    """Each row's fold in each repeat: (repeats, rows)."""
    assert learning.folds is not None
    rng = np.random.default_rng(learning.seed)
    return np.array([assign_folds(sample, learning.folds, rng) for _ in range(learning.repeats)])


def fit_nuisances(
    tasks: Sequence[Task], sample: Sample, learning: Learning, splits: Array | None = None
) -> Nuisances:
    """`splits` are the folds (repeats, rows), if they are not to be drawn from the sample."""
    modelled = [task for task in tasks if task.supplies.any()]
    bases = _find_bases(modelled)
    dropped, notes = degenerate.redundancies(modelled, bases)
    if learning.folds is None or not modelled:
        glms = [_fit_whole(t, basis, sample) for t, basis in zip(modelled, bases, strict=True)]
        by_repeat = [[Fit(glm.predictions, (glm,), glm.task.family) for glm in glms]]
        by_repeat *= learning.repeats if splits is None else len(splits)
        performances: list[Performance] = []
    else:
        by_repeat, performances, failures = _cross_fit(modelled, bases, sample, learning, splits)
        notes += failures
    repeats = tuple(_by_nuisance(tasks, fits) for fits in by_repeat)
    models = {
        name: fit.family.name
        if fit.family is not None
        else ", ".join(entry.learner for entry in performances if entry.nuisance == name)
        for name, fit in repeats[0].items()
    }
    return Nuisances(repeats, models, tuple(performances), tuple(dropped), tuple(notes))


def _find_bases(tasks: Sequence[Task]) -> list[Basis]:
    """Each task's basis. By default the treatment's Gram matrix is a corner of the outcome's."""
    bases: list[Basis] = []
    for task in reversed(tasks):
        wider = None
        for other, basis in zip(reversed(tasks), bases, strict=False):
            if other.weights is task.weights and task.design.is_start_of(other.design):
                wider = basis
        bases.append(find_basis(task.design, task.weights, wider=wider))
    return bases[::-1]


def _fit_whole(task: Task, basis: Basis, sample: Sample) -> GLM:
    if task.shrinks:
        shrunk = penalised(task, degenerate.redundant_columns(basis))
        wider = basis if shrunk.design is basis.design else None
        return fit_glm(shrunk, find_basis(shrunk.design, task.weights, shrunk.penalty, wider))
    degenerate.check_not_saturated(task, basis)
    shrunk = with_ridge(task, basis)
    glm = fit_glm(shrunk, None if shrunk.ridge else basis)
    degenerate.check(shrunk, glm.basis, [glm.predictions], sample.labels, out_of_fold=False)
    if task.is_class and not (task.is_inverted or glm.solution.is_finite) and _separates(glm):
        # As a few non-compliers let a first stage do. Its residuals would then show no noise.
        return _fit_whole(replace(task, shrinks=True, ridge=None), basis, sample)
    return glm


def _separates(glm: GLM) -> bool:
    return bool((glm.task.own_fit(glm.predictions)[glm.task.weights > 0] > 0.5).all())


def _cross_fit(
    tasks: Sequence[Task],
    bases: Sequence[Basis],
    sample: Sample,
    learning: Learning,
    splits: Array | None,
) -> tuple[list[list[Fit]], list[Performance], list[str]]:
    """For each repeat, each task's fit. Also how the learners did, and notes on any that failed."""
    contests = [contest_for(*pair, sample, learning) for pair in zip(tasks, bases, strict=True)]
    splits = split_into_folds(sample, learning) if splits is None else splits
    mixtures, failures = cross_fit(contests, splits, learning.seed, learning.n_jobs)

    for task, basis, mixture in zip(tasks, bases, mixtures[0], strict=True):
        degenerate.check(task, basis, mixture.members.values(), sample.labels, out_of_fold=True)
    wholes = [_stand_in(*pair) for pair in zip(contests, bases, strict=True)]
    by_nuisance: dict[str, list[Mixture]] = {}
    by_repeat: list[list[Fit]] = []
    for in_repeat in mixtures:
        by_repeat.append([])
        for contest, mixture, whole in zip(contests, in_repeat, wholes, strict=True):
            family = contest.task.family if contest.learners == GLM_ONLY else None
            predictions = mixture.predictions
            if family is None or isinstance(family, Gaussian):
                predictions = _with_level_effects(contest.task, predictions, sample.tiny_levels)
            stand_ins = tuple(replace(g, predictions=predictions, is_stand_in=True) for g in whole)
            by_repeat[-1].append(
                Fit(predictions, (), family, True, (), mixture.in_sample, stand_ins)
            )
            by_nuisance.setdefault(contest.task.name, []).append(mixture)
    performances = [p for name, own in by_nuisance.items() for p in performances_of(name, own)]
    return by_repeat, performances, failures


def _stand_in(contest: Contest, basis: Basis) -> list[GLM]:
    """The GLM on all rows, for a cross-fit that is taken to err as it would.

    An outcome's error counts where the weights are wrong, so every outcome model has one. The
    weights' own error mostly cancels noise, and learners get no credit for that.
    """
    task, is_glm = contest.for_glm, contest.learners == GLM_ONLY
    if basis.is_saturated or (task.is_inverted and not is_glm):
        return []
    with suppress(EstimationError):
        return [fit_glm(task if is_glm or task.is_class else replace(task, family=Gaussian()))]
    return []


def _with_level_effects(task: Task, predictions: Array, levels: Array | None) -> Array:
    """Add each tiny level's mean residual, so that its effect cancels as under fixed effects."""
    if levels is None or task.is_inverted:
        return predictions
    residuals = task.response - task.fitted_means(predictions)[0]
    sums, totals = np.bincount(levels, task.weights * residuals), np.bincount(levels, task.weights)
    return np.asarray(predictions + (sums / np.where(totals > 0, totals, 1))[levels])


def contest_for(task: Task, basis: Basis, sample: Sample, learning: Learning) -> Contest:
    learners, redundant = learning.learners[task.learner], degenerate.redundant_columns(basis)
    for learner in learners:
        check_suits(learner, task)
    for_glm = penalised(task, redundant, in_folds=True)
    return Contest(task, for_glm, learners, Scaling.of(task.design, redundant))


def performances_of(nuisance: str, mixtures: Sequence[Mixture]) -> list[Performance]:
    """Each learner's mean loss and weight, over a nuisance's tasks and repeats."""
    return [
        Performance(
            nuisance,
            learner,
            float(np.mean([m.losses[learner] for m in mixtures if learner in m.losses])),
            float(np.mean([m.weights.get(learner, 0.0) for m in mixtures])),
        )
        for learner in dict.fromkeys(name for mixture in mixtures for name in mixture.losses)
    ]


def _by_nuisance(tasks: Sequence[Task], fits: Sequence[Fit]) -> dict[str, Fit]:
    """Join the tasks of each nuisance. `fits` are those of the tasks that supply an arm."""
    modelled = list(zip([task for task in tasks if task.supplies.any()], fits, strict=True))
    joined = {}
    for name, example in {task.name: task for task in tasks}.items():
        own = [(task, fit) for task, fit in modelled if task.name == name]
        if example.known is not None:
            joined[name] = Fit(example.known, family=example.family)
            continue
        if len(own) == 1 and example.supplies.all() and example.n_outputs == len(example.supplies):
            joined[name] = own[0][1]
            continue
        predictions = np.empty((len(example.supplies), len(example.arm)))
        is_constant = np.ones(len(predictions), bool)
        for task, fit in own:
            supply(predictions, task, fit.predictions)
            is_constant &= ~task.supplies
        for arm in np.flatnonzero(is_constant):
            predictions[arm] = example.response[np.argmax(example.arm == arm)]
        joined[name] = replace(
            own[0][1] if own else Fit(predictions, family=example.family),
            predictions=predictions,
            glms=tuple(glm for _, fit in own for glm in fit.glms),
            stand_ins=tuple(glm for _, fit in own for glm in fit.stand_ins),
            constant_arms=tuple(np.flatnonzero(is_constant).tolist()),
        )
    return joined
