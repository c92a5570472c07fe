"""Models with redundant columns, and fits so good that nothing can be learned from them."""

from collections.abc import Iterable, Sequence

import numpy as np

from tmleformula.arrays import Array, blocks
from tmleformula.design_matrix import Column
from tmleformula.errors import DataError, counted, listed
from tmleformula.nuisance.basis import Basis
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.task import Predicts, Task
from tmleformula.sample.assignment import SeparationError
from tmleformula.sample.record import Labels

# Out of fold, a learner misplaces a few rows near the boundary even under separation.
_MISPLACED_OUT_OF_FOLD = 0.02
# Any labelling of about twice as many rows as columns can be separated (Cover 1965). So with this
# few events for each column, or this few in all, separation says nothing against a covariate.
_FEW_EVENTS_PER_COLUMN = 2
_FEW_EVENTS = 5


def redundant_columns(basis: Basis) -> tuple[int, ...]:
    """With more columns than rows the last ones are aliased, but none is redundant for that."""
    return () if basis.is_saturated else basis.aliased


def redundancies(tasks: Sequence[Task], bases: Sequence[Basis]) -> tuple[list[Column], list[str]]:
    """The columns that the two main models drop, and notes on what that leaves unidentified."""
    dropped: dict[str, list[Column]] = {}
    notes = []
    for task, basis in zip(tasks, bases, strict=True):
        if task.name not in ("outcome", "treatment") or (task.ridge and basis.unidentified_rows):
            continue
        own = dict.fromkeys(task.design.columns[index] for index in redundant_columns(basis))
        # A model with a task for each arm has dropped a column only if all of them have.
        dropped[task.name] = [c for c in dropped.get(task.name, own) if c in own and not c.sources]
        if own and basis.unidentified_rows:
            notes.append(
                f"For {counted(basis.unidentified_rows, 'row')}, no similar row has an "
                "outcome in some arm, and the outcome model borrows from other categories."
            )
    return list(dict.fromkeys(column for own in dropped.values() for column in own)), notes


def check_not_saturated(task: Task, basis: Basis) -> None:
    if basis.is_saturated:
        raise DataError(
            f"The {task.name} model has {task.design.width:,} design columns for "
            f"{counted(int(np.count_nonzero(task.weights)), 'row')}, and a GLM needs fewer "
            "columns than rows. Use fewer terms."
        )


def check(
    task: Task, basis: Basis, candidates: Iterable[Array], labels: Labels, *, out_of_fold: bool
) -> None:
    """Refuse a model, given the predictions of each learner that was fitted to it."""
    if task.name == "outcome" and not basis.is_saturated:
        _check_identified(task, basis, labels)
    for predictions in candidates:
        _check_not_perfect(task, basis, predictions, labels, _MISPLACED_OUT_OF_FOLD * out_of_fold)


def _check_identified(task: Task, basis: Basis, labels: Labels) -> None:
    if basis.unidentified_rows == task.design.n_rows:
        aliased = (task.design.columns[index] for index in basis.aliased)
        names = (column.name for column in aliased if not column.sources)
        raise DataError(
            f"The other terms of the {task.name} model determine {listed(names)}, so the effect "
            f"of {labels.exposure.name} cannot be told from theirs."
        )


def _check_not_perfect(
    task: Task, basis: Basis, predictions: Array, labels: Labels, allowed: float
) -> None:
    """Refuse covariates that determine the treatment or reproduce the outcome."""
    if task.predicts is Predicts.EACH_CLASS:
        for arm, probability in enumerate(predictions):
            who = labels.arm(1 if task.n_outputs == 2 else arm)
            if _separates(probability, task.arm == arm, allowed):
                rarer = labels.arm(
                    int(np.bincount(task.arm).argmin()) if len(predictions) == 2 else arm
                )
                _check_enough_events(task, basis, task.arm == arm, f"with {rarer}")
                raise SeparationError(
                    f"The covariates determine who has {who}"
                    f" (complete separation), mostly through {_main_terms(task, basis)}. No "
                    "comparable rows lie in another arm. Remove those terms if they are "
                    "consequences of the treatment. If they assign it, this design cannot "
                    "identify its effect."
                )
    elif task.name == "outcome" and _reproduces(task, predictions, allowed):
        if task.is_class:
            is_event = task.response[task.weights > 0] == 1
            rarer = f"with {labels.outcome} = {int(is_event.mean() <= 0.5)}"
            _check_enough_events(task, basis, is_event, rarer)
        raise DataError(
            f"The outcome model reproduces {labels.outcome} exactly, mostly through "
            f"{_main_terms(task, basis)}, so no uncertainty can be estimated. Remove any "
            "covariate that is computed from the outcome."
        )


def _check_enough_events(task: Task, basis: Basis, is_event: Array, rarer: str) -> None:
    """Refuse a separation that the rarer class's small size explains. `rarer` describes it."""
    count, columns = int(min(is_event.sum(), (~is_event).sum())), int(basis.active.sum()) - 1
    if count <= max(_FEW_EVENTS_PER_COLUMN * columns, _FEW_EVENTS):
        raise (SeparationError if task.predicts is Predicts.EACH_CLASS else DataError)(
            f"The {task.name} model has too few events for so many terms: "
            f"{counted(count, 'row')} {rarer}, for {counted(columns, 'design column')}. It tells "
            f"those rows from all others (complete separation), mostly through "
            f"{_main_terms(task, basis)}, so no uncertainty can be estimated."
        )


def _separates(probability: Array, is_event: Array, allowed: float) -> bool:
    events = np.count_nonzero(is_event)
    misplaced = np.count_nonzero((probability > 0.5) != is_event)
    return bool(misplaced <= allowed * min(events, len(is_event) - events))


def _reproduces(task: Task, predictions: Array, allowed: float) -> bool:
    if task.is_class:
        fitted = task.weights > 0
        own = task.fitted_means(predictions)[0]
        return _separates(own[fitted], task.response[fitted] == 1, allowed)
    tolerance = 1e-6 * np.ptp(task.response)
    for rows in blocks(len(task.arm)):
        errors = task.response[rows] - task.fitted_means(predictions[:, rows], rows)[0]
        if (np.abs(errors[task.weights[rows] > 0]) > tolerance).any():
            return False
    return True


def _main_terms(task: Task, basis: Basis) -> str:
    return listed(fit_glm(task, basis).main_terms(), 4)
