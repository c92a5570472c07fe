"""What `learner=` asks for, and each learner's predictions for rows that it did not see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.errors import TMLEError, listed, missing_extra
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.estimators import gives_classes, last_step, train_estimator
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.library.members import LIBRARY
from tmleformula.nuisance.library.training import Predictor, Training
from tmleformula.nuisance.task import Predicts, Task

NUISANCES = ("outcome", "treatment", "missing")


@dataclass(frozen=True)
class Learner:
    """The GLM, a member of the library, or, with `estimator`, one of the user's."""

    name: str
    estimator: Any = None
    settings: Mapping[str, Any] | None = None  # scikit-learn's, which a worker does not inherit.


GLM_ONLY = (Learner("glm"),)


def read_learners(learner: Any) -> dict[str, tuple[Learner, ...]]:
    """The learners to stack for each nuisance."""
    return {nuisance: _stack(items) for nuisance, items in _by_nuisance(learner).items()}


def checked_models(learner: Any) -> frozenset[str]:
    """The nuisances whose learners start from a GLM that is checked for missing terms."""
    return frozenset(
        nuisance
        for nuisance, items in _by_nuisance(learner).items()
        if any(isinstance(item, str) and item.lower() in ("auto", "super") for item in items)
    )


def _by_nuisance(learner: Any) -> dict[str, Sequence[Any]]:
    given = dict.fromkeys(NUISANCES, learner) if isinstance(learner, str) else learner
    if not isinstance(given, Mapping) or not set(given) <= set(NUISANCES):
        raise TMLEError(
            f"learner must be 'auto', 'glm', 'super', or a dict with any of the keys "
            f"{listed(map(repr, NUISANCES))}, such as {{'outcome': RandomForestRegressor()}}."
        )
    each = {nuisance: given.get(nuisance, "auto") for nuisance in NUISANCES}
    return {n: own if isinstance(own, list | tuple) and own else [own] for n, own in each.items()}


def _stack(given: Sequence[Any]) -> tuple[Learner, ...]:
    learners: dict[str, Learner] = {}
    for item in given:
        word = item.lower() if isinstance(item, str) else None
        if word in ("auto", "glm", "super"):
            names = ["glm", *(LIBRARY if word == "super" else ())]
            learners.update({name: Learner(name) for name in names})
        elif hasattr(item, "fit") and hasattr(item, "get_params") and not isinstance(item, type):
            name = type(last_step(item)).__name__
            twins = sum(other.partition(" ")[0] == name for other in learners)
            name += f" {twins + 1}" if twins else ""
            learners[name] = Learner(name, item, _scikit_learn().get_config())
        else:
            raise TMLEError(
                f"{item!r} is not a learner. Use 'auto', 'glm', 'super', a scikit-learn estimator "
                "such as RandomForestRegressor(), or a list of them."
            )
    if list(learners) != ["glm"]:
        _scikit_learn()
    return tuple(learners.values())


def _scikit_learn() -> Any:
    try:
        import sklearn
    except ImportError:
        raise missing_extra("scikit-learn", "ml") from None
    return sklearn


def check_suits(learner: Learner, task: Task) -> None:
    """Refuse what cannot work, before any fit is spent. All else is left to the fit itself."""
    if learner.estimator is not None and gives_classes(learner.estimator) != task.is_class:
        need = "a classifier with predict_proba" if task.is_class else "a regressor"
        response = "classes" if task.is_class else "a continuous outcome"
        raise TMLEError(
            f"The {task.name} model predicts {response}, so it needs {need}, "
            f"and {learner.name} is not one."
        )


@dataclass(frozen=True)
class Scaling:
    """Turns a design into learners' features: no intercept, mean 0 and variance 1."""

    columns: Array
    means: Array
    scales: Array

    @staticmethod
    def of(design: Design, aliased: tuple[int, ...]) -> Scaling:
        means, variances = design.tdot(np.ones(design.n_rows)) / design.n_rows, design.variances()
        columns = np.setdiff1d(np.flatnonzero(variances > 0), aliased)
        return Scaling(columns, means[columns], np.sqrt(variances[columns]))

    def features(self, design: Design) -> Array:
        return np.asarray((design.matrix()[self.columns].T - self.means) / self.scales)


def predict_by_glm(task: Task, held_out: Array) -> Array:
    """Fit on the other rows, and predict the held-out ones."""
    weights = task.weights * ~held_out
    if task.is_class and np.ptp(task.response[weights > 0]) == 0:
        # The only event is held out, and a fit without it would be infinite.
        weights = task.weights
    basis = find_basis(task.design, weights, task.penalty)
    if basis.is_saturated:
        raise TMLEError("it has as many columns as training rows")
    return fit_glm(replace(task, weights=weights), basis).predictions[:, held_out]


def predict_by_learner(
    learner: Learner, task: Task, scaling: Scaling, held_out: Array, seed: int
) -> Array:
    """Fit on the other rows, and predict the held-out ones."""
    weights = task.weights * ~held_out
    rows = np.flatnonzero(weights)
    response = task.response[rows]
    classes: Array = np.zeros(0, np.intp)
    if task.is_class:
        classes, response = np.unique(response.astype(np.intp), return_inverse=True)
    features = scaling.features(task.design.take(rows))
    training = Training(
        features, response, weights[rows] / weights[rows].mean(), task.is_class, seed
    )
    predict = _train(learner, training)
    designs = task.designs(task.design.take(np.flatnonzero(held_out)))
    predicted = np.array([predict(scaling.features(design)) for design in designs], float)
    if not task.is_class:
        return predicted.reshape(len(designs), -1)
    probabilities = np.zeros((*predicted.shape[:2], task.family.width + 1))
    probabilities[..., classes] = predicted
    return probabilities[0].T if task.predicts is Predicts.EACH_CLASS else probabilities[..., 1]


def _train(learner: Learner, training: Training) -> Predictor:
    response, weights = training.response, training.weights
    if training.features.shape[1] == 0 or np.ptp(response) == 0:
        if training.is_class:
            return lambda new: np.tile(np.bincount(response, weights) / len(weights), (len(new), 1))
        return lambda new: np.full(len(new), np.average(response, weights=weights))
    if learner.estimator is None:
        if training.is_class:
            return LIBRARY[learner.name](training)
        # Boosting works in single precision, so the library sees a standardised outcome.
        centre, scale = response.mean(), response.std()
        predict = LIBRARY[learner.name](replace(training, response=(response - centre) / scale))
        return lambda new: centre + scale * predict(new)
    return train_estimator(learner.estimator, learner.settings or {}, training)
