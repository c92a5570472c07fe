"""Cross-fits every learner, and stacks them on those same out-of-fold predictions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import EstimationError, shortened
from tmleformula.nuisance.folds import out_of_reach
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.learners import Learner, Scaling, predict_by_glm, predict_by_learner
from tmleformula.nuisance.task import Task
from tmleformula.parallel import parallel_map
from tmleformula.parallel.process import keeping_warning_filters

_LEAST_PROBABILITY = 1e-6  # So that one confident mistake has a finite loss.
# Memory, the stack, files and time, what is installed, a killed worker, and the warning filters.
_OF_THE_MACHINE = (MemoryError, RecursionError, OSError, ImportError, BrokenExecutor, Warning)
# Compiled libraries have error classes of their own, and a search quotes its candidates' errors.
_EXHAUSTED = re.compile(
    r"MemoryError|out of memory|bad[_ ]alloc|(unable to|can't|cannot|failed to) allocate"
    r"|can't start new thread",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Contest:
    """A task and the learners that compete for it."""

    task: Task
    for_glm: Task  # The same, with the penalties that keep a training fold's GLM finite.
    learners: tuple[Learner, ...]
    scaling: Scaling


@dataclass(frozen=True)
class Mixture:
    """One nuisance's cross-fit on one split. A learner that failed has no entry."""

    predictions: Array
    members: dict[str, Array]
    losses: dict[str, float]
    weights: dict[str, float]
    in_sample: Array  # The rows out of the other folds' reach, which the whole GLM predicts.


def cross_fit(
    contests: Sequence[Contest], splits: Array, seed: int, n_jobs: int | None
) -> tuple[list[list[Mixture]], list[str]]:
    """For each split of the rows into folds, every contest's fit. Also notes on failures."""
    n_folds = int(splits.max()) + 1
    members = [(i, j) for i, contest in enumerate(contests) for j in range(len(contest.learners))]
    jobs = list(product(range(len(splits)), members, range(n_folds)))
    outputs = iter(parallel_map(_fit_fold, (contests, splits, seed), jobs, n_jobs, "Cross-fitting"))
    fits: list[list[Mixture]] = []
    notes: dict[str, str] = {}
    for folds in splits:
        fits.append([])
        for contest in contests:
            task, predictions, failures = contest.task, {}, []
            for learner in contest.learners:
                by_fold = [next(outputs) for _ in range(n_folds)]
                if errors := [output for output in by_fold if isinstance(output, str)]:
                    who = f"The learner {learner.name} of the {task.name} model"
                    failures.append(f"{learner.name}: {errors[0]}")
                    notes[who] = f"{who} failed and was left out ({errors[0]})."
                    continue
                predictions[learner.name] = np.empty((task.n_outputs, len(folds)))
                for fold, predicted in enumerate(by_fold):
                    predictions[learner.name][:, folds == fold] = predicted
            if not predictions:
                raise EstimationError(
                    f"Every learner of the {task.name} model failed. {'; '.join(failures)}"
                )
            if (in_sample := out_of_reach(contest.for_glm, folds)).any():
                whole = fit_glm(contest.for_glm).predictions[:, in_sample]
                for predicted in predictions.values():
                    predicted[:, in_sample] = whole
            fits[-1].append(_stack(task, predictions, in_sample))
    return fits, list(notes.values())


def _fit_fold(
    data: tuple[Sequence[Contest], Array, int], job: tuple[int, tuple[int, int], int]
) -> Array | str:
    """One learner's predictions for one fold, or why it has none."""
    (contests, splits, seed), (repeat, (nuisance, member), fold) = data, job
    contest = contests[nuisance]
    learner, held_out = contest.learners[member], splits[repeat] == fold
    own_seed = int(np.random.SeedSequence([seed, repeat, fold]).generate_state(1)[0] >> 1)
    try:
        if learner.name == "glm":
            predicted = predict_by_glm(contest.for_glm, held_out)
        else:
            task, scaling = contest.task, contest.scaling
            with keeping_warning_filters():
                predicted = predict_by_learner(learner, task, scaling, held_out, own_seed)
    except Exception as error:  # A learner can raise anything.
        if not _depends_on_the_machine(error):
            return _first_line(error)
        error.add_note(
            f"This stopped the learner {learner.name} of the {contest.task.name} model. It is not "
            "left out, since the same call would then give another estimate on another machine."
        )
        raise
    return predicted if np.isfinite(predicted).all() else "its predictions are not finite"


def _depends_on_the_machine(error: BaseException) -> bool:
    """Whether a failure, or any that led to it, is no fault of the learner or the data."""
    return any(
        isinstance(link, _OF_THE_MACHINE) or _EXHAUSTED.search(str(link)) for link in _chain(error)
    )


def _chain(error: BaseException) -> list[BaseException]:
    links = [error]
    while (cause := links[-1].__cause__) is not None and cause not in links:
        links.append(cause)
    return links


def _first_line(problem: object) -> str:
    text = str(problem).strip().partition("\n")[0].rstrip(".:")
    return shortened(f"{type(problem).__name__}: {text}", 200)


def _stack(task: Task, members: dict[str, Array], in_sample: Array) -> Mixture:
    """The mixture with the least log loss, for classes, or squared error, for amounts."""
    fits = np.array([task.own_fit(predictions) for predictions in members.values()])
    shares = task.weights / task.weights.sum()
    if task.is_class:
        fits = np.clip(fits, _LEAST_PROBABILITY, 1)

        def loss(mixture: Array) -> tuple[float, Array]:
            mixed = np.maximum(mixture @ fits, _LEAST_PROBABILITY)
            return -float(np.log(mixed) @ shares), -fits @ (shares / mixed)
    else:
        errors = fits - task.response
        moments = (errors * shares) @ errors.T

        def loss(mixture: Array) -> tuple[float, Array]:
            return float(mixture @ moments @ mixture), 2 * moments @ mixture

    alone = np.eye(len(members))
    losses = np.array([loss(mixture)[0] for mixture in alone])
    weights = alone[losses.argmin()]
    if len(members) > 1 and losses.min() > 0:
        from scipy.optimize import minimize

        found = minimize(
            lambda mixture: tuple(part / losses.min() for part in loss(mixture)),
            weights,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(members),
            constraints={"type": "eq", "fun": lambda mixture: mixture.sum() - 1},
            options={"ftol": 1e-12},
        )
        mixture = np.where(found.x > 1e-9, found.x, 0)
        if loss(mixture / mixture.sum())[0] < losses.min():
            weights = mixture / mixture.sum()
    return Mixture(
        np.tensordot(weights, list(members.values()), 1),
        members,
        dict(zip(members, losses.tolist(), strict=True)),
        dict(zip(members, weights.tolist(), strict=True)),
        in_sample,
    )
