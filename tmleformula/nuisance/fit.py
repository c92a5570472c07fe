"""Fits a sample's nuisances as asked: by GLMs on all rows, or cross-fitted and stacked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column
from tmleformula.errors import EstimationError
from tmleformula.nuisance import degenerate
from tmleformula.nuisance.basis import Basis, find_basis
from tmleformula.nuisance.families import Family, Gaussian
from tmleformula.nuisance.folds import assign_folds
from tmleformula.nuisance.glm import GLM, fit_glm
from tmleformula.nuisance.learners import GLM_ONLY, Learner, Scaling, check_suits
from tmleformula.nuisance.penalties import penalised
from tmleformula.nuisance.shrinkage import with_ridge
from tmleformula.nuisance.stacking import Contest, Mixture, cross_fit
from tmleformula.nuisance.task import Task
from tmleformula.sample.record import Sample


@dataclass(frozen=True)
class Learning:
    """How the nuisances are fitted. `folds` is None for GLMs on the whole sample."""

    learners: Mapping[str, tuple[Learner, ...]]
    family: Family | None
    folds: int | None
    repeats: int
    seed: int
    n_jobs: int | None
    checked: frozenset[str] = frozenset()  # The models that may take more terms, if not written.
    is_plain: bool = False  # Whether none of the outcome's learners adapts, as "auto" does.

    @property
    def is_glm(self) -> bool:
        return all(learners == GLM_ONLY for learners in self.learners.values())

    def checked_in(self, sample: Sample) -> frozenset[str]:
        """The models to check: none that the user wrote, and none without covariates."""
        has_covariates = sample.additive_design.without_arms().width > 1
        return self.checked & sample.labels.wording.defaults if has_covariates else frozenset()

    def on_all_rows(self) -> Learning:
        """GLMs without folds, which are what the checks look at."""
        return replace(self, learners=dict.fromkeys(self.learners, GLM_ONLY), folds=None, repeats=1)


@dataclass(frozen=True)
class Fit:
    """A nuisance's predictions (arms, rows), and what made them."""

    predictions: Array
    glms: tuple[GLM, ...] = ()  # Those fitted on all rows.
    family: Family | None = None  # That of the GLMs, if GLMs alone made the predictions.
    is_cross_fitted: bool = False
    constant_arms: tuple[int, ...] = ()  # Where the response is a constant, and has no model.
    in_sample: Array | None = None  # Under cross-fitting, rows that took the whole sample's GLM.
    stand_ins: tuple[GLM, ...] = ()  # Under cross-fitting, what carries its error into a variance.

    @property
    def regressions(self) -> tuple[GLM, ...]:
        """What a check for missing terms looks at."""
        return self.glms

    def in_arms(self, arms: Sequence[int]) -> Fit:
        """Of a fit that predicts in each of many arms, the same in only some."""

        def cut(glm: GLM) -> GLM:
            design = replace(glm.design, arms=tuple(glm.design.arms[arm] for arm in arms))
            task = replace(glm.task, supplies=glm.task.supplies[list(arms)])
            return replace(glm, task=task, basis=replace(glm.basis, design=design), predictions=own)

        own = self.predictions[list(arms)]
        glms, stand_ins = tuple(map(cut, self.glms)), tuple(map(cut, self.stand_ins))
        return replace(self, predictions=own, glms=glms, stand_ins=stand_ins)

    def reweighted(self, factors: Array) -> Fit:
        """With each GLM fitted again, on its weights times `factors`."""
        if not self.glms:
            return self
        glms = [fit_glm(replace(g.task, weights=g.task.weights * factors)) for g in self.glms]
        predictions = self.predictions.copy()
        for glm in glms:
            _supply(predictions, glm.task, glm.predictions)
        return replace(self, predictions=predictions, glms=tuple(glms))


Fits: TypeAlias = Mapping[str, Fit]


@dataclass(frozen=True)
class Performance:
    """How one learner did on one nuisance."""

    nuisance: str
    learner: str
    loss: float
    weight: float


@dataclass(frozen=True)
class Nuisances:
    repeats: tuple[Fits, ...]  # For each split into folds, each nuisance's fit by its name.
    models: Mapping[str, str]  # Each nuisance's description, such as "logistic".
    performances: tuple[Performance, ...] = ()
    dropped: tuple[Column, ...] = ()  # The columns that are constant or collinear.
    notes: tuple[str, ...] = ()

    def averaged(self) -> Fits:
        """The fits, with their predictions averaged over repeated cross-fits."""
        if len(self.repeats) == 1:
            return self.repeats[0]
        return {
            name: replace(
                fit, predictions=mean_over_repeats([f[name].predictions for f in self.repeats])
            )
            for name, fit in self.repeats[0].items()
        }

    def only(self, name: str) -> Nuisances:
        return Nuisances(
            tuple({name: fits[name]} for fits in self.repeats),
            {name: self.models[name]},
            tuple(entry for entry in self.performances if entry.nuisance == name),
            self.dropped,
            tuple(note for note in self.notes if f"the {name} model" in note),
        )

    def joined(self, other: Nuisances) -> Nuisances:
        return Nuisances(
            tuple({**a, **b} for a, b in zip(self.repeats, other.repeats, strict=True)),
            {**self.models, **other.models},
            self.performances + other.performances,
            tuple(dict.fromkeys(self.dropped + other.dropped)),
            self.notes + other.notes,
        )


def mean_over_repeats(arrays: Sequence[Array]) -> Array:
    """The mean, without a copy where there is only one."""
    return arrays[0] if len(arrays) == 1 else np.asarray(np.mean(arrays, axis=0))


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
            _supply(predictions, task, fit.predictions)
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


def _supply(predictions: Array, task: Task, outputs: Array) -> None:
    """Write a task's outputs into the arms that it supplies."""
    np.copyto(predictions, outputs, where=task.supplies[:, None])
