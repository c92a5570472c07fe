"""Steps 1 and 2 of the recipe: every nuisance that a sample needs, fitted as asked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.design import Array
from tmleformula.errors import DataError, counted, listed
from tmleformula.nuisance import degenerate
from tmleformula.nuisance.basis import Basis, find_basis
from tmleformula.nuisance.families import Binomial, Family, FromStatsmodels, Gaussian, Multinomial
from tmleformula.nuisance.folds import assign_folds
from tmleformula.nuisance.glm import GLM, Task, fit_glm
from tmleformula.nuisance.learners import GLM_ONLY, Learner, Scaling, check_suits
from tmleformula.nuisance.stacking import Stack, cross_fit
from tmleformula.sample.cells import check_cells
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

    @property
    def is_glm(self) -> bool:
        return all(learners == GLM_ONLY for learners in self.learners.values())

    def without_estimators(self) -> Learning:
        """With only the names of the user's estimators, which may not pickle and may change."""
        names = {key: tuple(Learner(x.name) for x in stack) for key, stack in self.learners.items()}
        return replace(self, learners=names)


@dataclass(frozen=True)
class Fit:
    """A nuisance's predictions (arms, rows)."""

    predictions: Array
    glm: GLM | None = None  # None where the predictions count as fixed.
    family: Family | None = None  # That of the GLM, if a GLM alone made the predictions.


@dataclass(frozen=True)
class Score:
    """How one learner did on one nuisance."""

    nuisance: str
    learner: str
    loss: float
    weight: float


@dataclass(frozen=True)
class Nuisances:
    """For each repeat, the fits named "outcome", "treatment", "missing" and "first stage"."""

    repeats: tuple[Mapping[str, Fit], ...]
    models: Mapping[str, str]  # Each model's description, such as "logistic".
    scores: tuple[Score, ...]
    notes: tuple[str, ...]


def fit_nuisances(sample: Sample, learning: Learning) -> Nuisances:
    return _fit(_tasks(sample, learning.family), sample, learning)


def trimmed(sample: Sample, learning: Learning, trim: float) -> tuple[Sample, Array]:
    """The sample of rows in which every arm's probability is at least `trim`, and those rows."""
    repeats = _fit([_treatment_task(sample)], sample, learning).repeats
    propensity = np.mean([fits["treatment"].predictions for fits in repeats], axis=0)
    rows = np.flatnonzero(propensity.min(axis=0) >= trim)
    kept = sample.take(rows)
    try:
        check_cells(kept)
    except DataError as error:
        raise DataError(f"trim={trim:g} leaves {counted(len(rows), 'row')}. {error}") from None
    return kept, rows


def _treatment_task(sample: Sample) -> Task:
    family: Family = Binomial() if sample.n_arms == 2 else Multinomial(sample.n_arms - 1)
    design, arm = sample.treatment_design, sample.arm
    return Task("treatment", design, family, arm, sample.weights, arm, sample.n_arms, True)


def _tasks(sample: Sample, family: Family | None) -> list[Task]:
    outcome = Task(
        "outcome",
        sample.outcome_design,
        _outcome_family(sample, family),
        sample.outcome,
        sample.observed_weights,
        sample.arm,
        sample.n_arms,
        sample.is_binary,
    )
    tasks = [_treatment_task(sample), outcome]
    binary = replace(outcome, family=Binomial(), weights=sample.weights, is_class=True)
    if sample.observed is not None:
        tasks.append(replace(binary, name="missing", response=sample.observed.astype(float)))
    if sample.uptake is not None:
        # Under one-sided compliance an arm's uptake is a constant, and needs no model.
        varies = np.array([np.ptp(sample.uptake[sample.arm == arm]) > 0 for arm in (0, 1)])
        weights = sample.weights * varies[sample.arm] if varies.any() else sample.weights
        tasks.append(replace(binary, name="first stage", response=sample.uptake, weights=weights))
    return tasks


def _outcome_family(sample: Sample, family: Family | None) -> Family:
    if family is None:
        return Binomial() if sample.is_binary else Gaussian()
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


def _fit(tasks: list[Task], sample: Sample, learning: Learning) -> Nuisances:
    bases = _bases(tasks)
    notes = _redundancy_notes(tasks, bases)
    if learning.folds is None:
        fits = {}
        for task, basis in zip(tasks, bases, strict=True):
            glm = fit_glm(task, basis)
            _check(task, basis, [glm.predictions], sample, out_of_fold=False)
            fits[task.name] = Fit(glm.predictions, glm, task.family)
        return Nuisances((fits,), {task.name: task.family.name for task in tasks}, (), tuple(notes))

    stacks = []
    for task, basis in zip(tasks, bases, strict=True):
        # The first stage predicts the treatment, so it takes the treatment's classifiers.
        learners = learning.learners.get(task.name, learning.learners["treatment"])
        for learner in learners:
            check_suits(learner, task, is_weighted=bool(np.ptp(sample.weights) > 0))
        stacks.append(Stack(task, learners, Scaling.of(task.design, _redundant(task, basis))))
    rng = np.random.default_rng(learning.seed)
    splits = np.array([assign_folds(sample, learning.folds, rng) for _ in range(learning.repeats)])
    by_repeat, failures = cross_fit(stacks, splits, learning.seed, learning.n_jobs)

    repeats: list[dict[str, Fit]] = [{} for _ in by_repeat]
    models, scores = {}, []
    for stack, basis, versions in zip(stacks, bases, zip(*by_repeat, strict=True), strict=True):
        task, is_glm = stack.task, stack.learners == GLM_ONLY
        _check(task, basis, list(versions[0].members.values()), sample, out_of_fold=True)
        for fits, stacked in zip(repeats, versions, strict=True):
            fits[task.name] = Fit(stacked.predictions, None, task.family if is_glm else None)
        names = list(dict.fromkeys(name for stacked in versions for name in stacked.losses))
        models[task.name] = task.family.name if is_glm else ", ".join(names)
        for name in names:
            loss = np.mean([stacked.losses[name] for stacked in versions if name in stacked.losses])
            weight = np.mean([stacked.weights.get(name, 0.0) for stacked in versions])
            scores.append(Score(task.name, name, float(loss), float(weight)))
    return Nuisances(tuple(repeats), models, tuple(scores), (*notes, *failures))


def _bases(tasks: list[Task]) -> list[Basis]:
    """Each task's basis. By default the treatment's Gram matrix is a corner of the outcome's."""
    bases: list[Basis] = []
    for task in reversed(tasks):
        gram, width = None, task.design.width
        for other, basis in zip(reversed(tasks), bases, strict=False):
            if other.weights is task.weights and task.design.leads(other.design):
                gram = basis.gram[:width, :width]
        bases.append(find_basis(task.design, task.weights, gram))
    return bases[::-1]


def _is_saturated(task: Task, basis: Basis) -> bool:
    return bool(basis.active.sum() >= np.count_nonzero(task.weights))


def _redundant(task: Task, basis: Basis) -> tuple[int, ...]:
    """With more columns than rows every column is aliased, and none is redundant for that."""
    return () if _is_saturated(task, basis) else basis.aliased


def _check(
    task: Task, basis: Basis, candidates: list[Array], sample: Sample, *, out_of_fold: bool
) -> None:
    if task.name == "outcome" and not _is_saturated(task, basis):
        degenerate.check_identified(task, basis, sample.labels)
    for predictions in candidates:
        degenerate.check_not_perfect(
            task, basis, predictions, sample.labels, out_of_fold=out_of_fold
        )


def _redundancy_notes(tasks: list[Task], bases: list[Basis]) -> list[str]:
    dropped: dict[str, None] = {}
    notes = []
    for task, basis in zip(tasks, bases, strict=True):
        if task.name in ("outcome", "treatment") and (redundant := _redundant(task, basis)):
            dropped.update({task.design.columns[index].name: None for index in redundant})
            if basis.unidentified_rows:
                notes.append(
                    f"For {counted(basis.unidentified_rows, 'row')}, no similar row has an "
                    "outcome in some arm, and the outcome model borrows from other categories."
                )
    if dropped:
        count = counted(len(dropped), "column")
        notes.insert(0, f"{count} dropped as constant or collinear: {listed(dropped)}.")
    return notes
