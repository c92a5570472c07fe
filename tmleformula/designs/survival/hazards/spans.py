"""The check that a hazard's slopes are the same at all times. If not, each span has its own."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.hazards.pooled import HazardModel, fit_hazard
from tmleformula.errors import TMLEError
from tmleformula.nuisance.bordered import invert
from tmleformula.nuisance.task import Task
from tmleformula.study.checking import ROWS_PER_TERM

_MOST_SPANS = 5
_ALPHA = 0.01  # A call has up to seven hazards.


def with_spans(task: Task, model: HazardModel) -> list[HazardModel]:
    """The model, or else one for each of a few spans, in which about as many rows leave."""
    from scipy.special import chdtrc

    likelihood, spells = model.likelihood, model.likelihood.spells
    n_slopes = int(likelihood.active.sum() - likelihood.cells.sum())
    leaving = spells.totals(1.0 * (task.weights > 0))[1]
    count = int(min(leaving.sum() // (ROWS_PER_TERM * max(n_slopes, 1)), _MOST_SPANS))
    if not n_slopes or count < 2 or not model.solution.is_finite:
        return [model]
    midpoints = (leaving.cumsum() - leaving / 2) / leaving.sum()
    span = (midpoints * count).astype(int)[leaving > 0]
    starts = np.flatnonzero(leaving > 0)[np.flatnonzero(np.diff(span)) + 1]
    spans = list(pairwise([0, *starts.tolist(), spells.n_intervals]))
    weights = task.weights[task.weights > 0]
    statistic = sum(_gain(model, *own) for own in spans) * weights.sum() / (weights @ weights)
    if len(spans) < 2 or not chdtrc(n_slopes * (len(spans) - 1), statistic) < _ALPHA:
        return [model]
    try:
        fitted = [replace(fit_hazard(task, spells.during(*own)), first=own[0]) for own in spans]
    except TMLEError:  # A span has too few rows for its own slopes.
        return [model]
    return fitted


def _gain(model: HazardModel, first: int, stop: int) -> float:
    """The score statistic for one span's own coefficients."""
    whole = model.likelihood
    slopes, intercepts = whole.split(model.solution.coefficients[0])
    cells, basis = whole.cells[:, first:stop], whole.basis
    basis = replace(basis, penalty=basis.penalty * 0)
    own = replace(whole, basis=basis, spells=whole.spells.during(first, stop), cells=cells)
    _, score, information = own.sums(np.append(slopes, intercepts[:, first:stop][cells])[None])
    sizes: Array = np.sqrt(information.diagonal())
    return float(
        score
        @ invert(
            information.plus_diagonal(_padded(whole.basis.penalty, len(score))), own.active, sizes
        ).solve(score)
    )


def _padded(penalty: Array, size: int) -> Array:
    return np.pad(penalty, (0, size - len(penalty)))
