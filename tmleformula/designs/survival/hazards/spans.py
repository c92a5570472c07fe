"""The check that a hazard's slopes are the same at all times. If not, each span has its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tmleformula.arrays import Selection
from tmleformula.designs.survival.hazards.pooled import HazardModel, PooledLikelihood, fit_hazard
from tmleformula.errors import TMLEError
from tmleformula.nuisance.inverse import invert
from tmleformula.nuisance.task import Task
from tmleformula.study.checking import FIRST_LOOK, ROWS_PER_TERM, evenly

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
    if len(spans) < 2:
        return [model]
    for rows in _looks(model):
        # In a part of the rows, the fitted coefficients' own scores are not 0 either.
        df = n_slopes * (len(spans) - 1) + (
            0 if isinstance(rows, slice) else likelihood.active.sum()
        )
        if not chdtrc(df, _statistic(model, spans, rows)) < _ALPHA:
            return [model]
    try:
        fitted = [replace(fit_hazard(task, spells.during(*own)), first=own[0]) for own in spans]
    except TMLEError:  # A span has too few rows for its own slopes.
        return [model]
    return fitted


def _looks(model: HazardModel) -> list[Selection]:
    """A large sample is first looked at in part, as for missing terms."""
    likelihood = model.likelihood
    fitted = np.flatnonzero(likelihood.task.weights)
    if 2 * (count := int(FIRST_LOOK * len(fitted) ** 0.5)) > len(fitted):
        return [slice(None)]
    order = model.offsets.values[0, 0, fitted].argsort()
    return [np.sort(fitted[evenly(order, count)]), slice(None)]


def _statistic(model: HazardModel, spans: Sequence[tuple[int, int]], rows: Selection) -> float:
    """The score statistic for each span's own coefficients, on some rows."""
    whole, total = model.likelihood, 0.0
    slopes, intercepts = whole.split(model.solution.coefficients[0])
    task = replace(whole.task, weights=whole.task.weights[rows], arm=whole.task.arm[rows])
    basis = replace(whole.basis, design=whole.basis.design.take(rows), penalty=0 * slopes)
    for first, stop in spans:
        cells, spells = whole.cells[:, first:stop], whole.spells.take(rows).during(first, stop)
        own = PooledLikelihood(task, basis, spells, cells, None)
        _, score, information = own.sums(np.append(slopes, intercepts[:, first:stop][cells])[None])
        sizes = np.sqrt(information.diagonal())
        information = information.plus_diagonal(np.pad(whole.basis.penalty, (0, int(cells.sum()))))
        total += score @ invert(information, own.active, sizes).solve(score)
    return float(total * task.weights.sum() / (task.weights @ task.weights))
