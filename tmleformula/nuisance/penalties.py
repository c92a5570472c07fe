"""The two places where a GLM is penalised: in a training fold, and where events are few.

See docs/method/models.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmleformula.nuisance.families import Binomial
from tmleformula.nuisance.task import Task
from tmleformula.sample.factors import Factor, find_factors, with_reference_levels

# A small level often holds one arm in a training fold, which would give its held-out rows a
# huge weight. An outcome model only has to stay finite: shrinking its levels leaves confounding.
_LEVELS_OF_A_PROPENSITY = 1.0
_LEVELS_OF_A_LOGISTIC_OUTCOME = 0.01
_LEVELS_OF_OTHER_OUTCOMES = 0.001  # Of one row's information.
# Times slopes per event. A few events then leave a model nearly constant, and many leave it free.
_SHRINKAGE = 4.0
_UNSHRUNK_LEVELS = 0.01  # It only keeps a level without gaps finite.


def penalised(task: Task, redundant: Sequence[int], *, in_folds: bool = False) -> Task:
    """The task with a dummy for every level, and a penalty for each column.

    `redundant` are the columns that add nothing in the whole sample. Their penalty is infinite.
    """
    design, factors = task.design, find_factors(task.design)
    penalty = np.zeros(design.width)
    spared = [j for factor in factors if factor.term in task.unshrunk for j in factor.columns]
    n_slopes = design.width - 1 - len({*redundant, *spared})
    shrinkage = _shrinkage(task, n_slopes)

    def strength(factor: Factor) -> float:
        if factor.term in task.unshrunk:
            return _for_levels(task) if in_folds else _UNSHRUNK_LEVELS
        return shrinkage or _for_levels(task)

    if task.shrinks:
        penalty[1:] = shrinkage * design.variances()[1:]
    for factor in factors:
        penalty[factor.columns] = strength(factor) * factor.jump**2
    several = [factor for factor in factors if len(factor.columns) > 1]
    levels = [column for factor in several for column in factor.columns]
    penalty[np.setdiff1d(redundant, levels).astype(np.intp)] = np.inf
    if not several:
        return replace(task, penalty=penalty)
    # With its reference level, the penalty pulls a factor's levels towards their mean.
    n_shared = design.without_arms().width
    return replace(
        task,
        design=with_reference_levels(design, factors),
        penalty=np.insert(penalty, n_shared, list(map(strength, several))),
    )


def _shrinkage(task: Task, n_slopes: int) -> float:
    if not task.shrinks:
        return 0.0
    own = task.response[task.weights > 0]
    if task.is_class:
        classes = np.bincount(own.astype(np.intp))
    else:  # Chances, whose sum stands for the events.
        classes = np.maximum(np.round([own.sum(), (1 - own).sum()]), 1)
    return float(_SHRINKAGE * n_slopes / classes.min())


def _for_levels(task: Task) -> float:
    if task.is_inverted:
        return _LEVELS_OF_A_PROPENSITY
    if isinstance(task.family, Binomial):
        return _LEVELS_OF_A_LOGISTIC_OUTCOME
    mean = np.array([[np.average(task.response, weights=task.weights)]])
    return _LEVELS_OF_OTHER_OUTCOMES * float(task.family.hessian(mean[0], mean, np.ones(1)).item())
