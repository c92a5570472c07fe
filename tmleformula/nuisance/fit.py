"""How a sample's nuisances are to be learned, and the records of their fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column
from tmleformula.nuisance.families import Family
from tmleformula.nuisance.glm import GLM, fit_glm
from tmleformula.nuisance.learners import GLM_ONLY, Learner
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
            supply(predictions, glm.task, glm.predictions)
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


def supply(predictions: Array, task: Task, outputs: Array) -> None:
    """Write a task's outputs into the arms that it supplies."""
    np.copyto(predictions, outputs, where=task.supplies[:, None])
