"""Step 2: the chances of each period's treatment, of its outcome being seen, and of staying on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.designs.longitudinal.history import History
from tmleformula.engine.pooled import Period, Pooled
from tmleformula.engine.rows import Rows, estimated
from tmleformula.errors import DataError
from tmleformula.nuisance.families import Binomial, Multinomial
from tmleformula.nuisance.fit import Fit, Learning, Nuisances
from tmleformula.nuisance.fitting import fit_nuisances
from tmleformula.nuisance.task import Predicts, Task


@dataclass(frozen=True)
class Fitter:
    """Fits any task on a cohort's units, or on several rows of each, as the call asks."""

    cohort: Cohort
    learning: Learning

    @cached_property
    def _folds(self) -> Array | None:
        """Each unit's. A cluster's units share one."""
        units, count = self.cohort.units, self.learning.folds
        if count is None:
            return None
        together = units.clusters[0] if units.is_clustered else np.arange(units.n_rows)
        if together.max() < count - 1:
            raise DataError(f"There are {together.max() + 1} units or clusters, for {count} folds.")
        order = np.random.default_rng(self.learning.seed).permutation(together.max() + 1)
        return np.asarray(order[together] % count)

    def nuisances(self, task: Task, units: Array | slice = slice(None)) -> Nuisances:
        splits = None if self._folds is None else self._folds[units][None]
        # A penalty is against weights with a mean of 1.
        task = replace(task, weights=task.weights / task.weights[task.weights > 0].mean())
        return fit_nuisances([task], self.cohort.rows, self.learning, splits)

    def __call__(self, task: Task) -> Fit:
        """A stage's regression. Few events shrink its slopes."""
        shrinks = self.cohort.rows.is_binary and isinstance(task.family, Binomial)
        return self.nuisances(replace(task, shrinks=shrinks)).repeats[0][task.name]


@dataclass(frozen=True)
class Piece:
    """One model, and the cells of the grid that it is fitted on."""

    model: str  # Whose terms it has.
    periods: Array
    units: Array
    classes: Array
    nuisances: Nuisances


@dataclass(frozen=True)
class Chances:
    """Of each class, in each period. Where no model is fitted, what happened was certain."""

    happened: Array  # (periods, units)
    values: Array  # (periods, classes, units)
    pieces: Sequence[Piece]

    @cached_property
    def by_period(self) -> list[Rows]:
        size, width, n_units = self.values.shape
        sources: list[list[Period]] = [[] for _ in range(size)]
        for piece in self.pieces:
            (fit,) = piece.nuisances.repeats[0].values()
            for glm in fit.glms + fit.stand_ins:
                pooled, places = (
                    Pooled(glm, piece.units, n_units),
                    np.full((size, n_units), -1, np.int32),
                )
                places[piece.periods, piece.units] = np.arange(len(piece.units))
                for period in np.flatnonzero(np.bincount(piece.periods)):
                    sources[period].append(Period(pooled, places[period], piece.classes, width))
        return [
            estimated(lambda rows, own=values: own[:, rows], width, *models)  # type: ignore[misc]
            for values, models in zip(self.values, sources, strict=True)
        ]

    def __getstate__(self) -> dict[str, object]:
        return {name: own for name, own in vars(self).items() if name != "by_period"}


@dataclass(frozen=True)
class Models:
    treatment: Chances
    seen: Chances  # Class 1 is being seen to the end of the period,
    staying: Chances  # and here having a row in the next.

    def pieces(self) -> Iterator[Piece]:
        return (piece for own in (self.treatment, self.seen, self.staying) for piece in own.pieces)


def fit_models(history: History, fitter: Fitter) -> Models:
    cohort = history.cohort
    by_arm = cohort.arm * bool(cohort.rows.labels.wording.missing_by)
    is_next = np.vstack([cohort.is_present[1:], cohort.goes_on[-1:]])
    return Models(
        _chances(history, fitter, "treatment", cohort.arm, cohort.is_present, history.previous),
        _chances(history, fitter, "missing outcome", cohort.is_seen, cohort.is_present, by_arm),
        _chances(history, fitter, "dropout", is_next, cohort.goes_on, by_arm),
    )


def _chances(
    history: History, fitter: Fitter, name: str, happened: Array, is_exposed: Array, states: Array
) -> Chances:
    """One model for each state, with an intercept for each period. Or one for each period."""
    cohort, is_treatment = history.cohort, name == "treatment"
    width, model = (cohort.rows.n_arms, "treatment") if is_treatment else (2, "missing")
    happened = np.where(is_exposed, happened, 1).astype(np.int8)
    came = happened[:, None] == np.arange(width, dtype=np.int8)[:, None]
    is_open, periods = np.zeros(happened.shape, bool), np.arange(len(happened))[:, None]
    if not is_treatment and happened.all():
        return Chances(happened, came, ())
    for state in range(-1, cohort.rows.n_arms):
        own = is_exposed & (states == state)
        is_open |= own & ((came & own[:, None]).any(axis=2).sum(axis=1) > 1)[:, None]
    keys, pieces = np.broadcast_to(periods if history.depth is None else states, is_open.shape), []
    values = came.astype(float)
    for key in np.sort(pd.unique(keys[is_open])):
        when, units = np.nonzero(is_open & (keys == key))
        response = happened[when, units]
        classes = np.flatnonzero(np.bincount(response))
        design = history.weights_design(model, when, units, after=name == "dropout")
        task = Task(
            name=name if history.depth is not None else f"{name} ({cohort.when(key)})",
            model=model,
            learner=model,
            design=design,
            family=Binomial() if len(classes) == 2 else Multinomial(len(classes) - 1),
            response=(response := classes.searchsorted(response)),
            weights=cohort.weights[units],
            arm=response,
            predicts=Predicts.EACH_CLASS,
            supplies=np.ones(len(classes), bool),
            is_class=True,
            is_inverted=True,
            shrinks=history.depth is not None or not is_treatment,
        )
        pieces.append(
            Piece(model, when, units, classes, nuisances := fitter.nuisances(task, units))
        )
        for level, chances in zip(
            classes, nuisances.repeats[0][task.name].predictions, strict=True
        ):
            values[when, level, units] = chances
    return Chances(happened, values, pieces)
