"""The robustness appendix for a difference in differences."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tmleformula.designs.did.analysis import DidAnalysis, analyse_panel, event_times
from tmleformula.designs.did.bounds import MOST_M
from tmleformula.errors import TMLEError
from tmleformula.report import frames
from tmleformula.results.robustness import refits
from tmleformula.results.robustness.refits import Change, Refitter
from tmleformula.results.robustness.table import Check, Robustness, tabulated

_TRENDS = "Parallel trends"


def robustness(
    result: Any, parts: Mapping[str, DidAnalysis], alpha: float, n_jobs: int | None
) -> Robustness:
    first = next(iter(parts.values()))
    panel, anticipation = first.panel, first.anticipation + 1
    refitter = Refitter(first.options.kept_call.opened(), panel.rows.labels.outcome, alpha, n_jobs)
    unit = None if panel.grid is None or panel.unit is None else (panel.unit.name, panel.index)
    others = Change("Controls: never treated", {"control": "never"})
    if first.control == "never":
        others = Change("Controls: not yet treated", {"control": "not_yet"})
    earlier = Change(f"Anticipation of {anticipation}", {"anticipation": anticipation})
    checks = [
        *refits.estimators(result.compare(alpha), result),
        *refits.models(refitter, panel.roles),
        *refits.without_each_cluster(refitter, result, result._inference, unit, panel.index),
        *refits.without_each_covariate(refitter, panel.roles, result),
        *refitter.checks(_TRENDS, [others, earlier]),
    ]
    for term, analysis in zip(result.params.index, parts.values(), strict=True):
        placebo = _placebo(analysis, term, alpha)
        placebo = placebo if len(parts) == 1 else replace(placebo, nobs=np.nan)  # Not the total.
        checks += [_balanced(analysis, term, alpha), placebo]
    return tabulated(result, [*checks, *_breakdown(result, alpha)], alpha)


def _balanced(analysis: DidAnalysis, term: str, alpha: float) -> Check:
    """Over the longest window from event time 0 that half of the treated are seen through."""
    cells = analysis.treated_cells
    sizes = np.bincount([cell.plan.event_time for cell in cells], [cell.size for cell in cells])
    last = int(np.flatnonzero(sizes >= sizes[0] / 2)[-1])
    label = f"Balanced, event times 0 to {last}"
    try:
        rows = event_times(analysis, (0, last), is_balanced=True)
    except TMLEError as error:
        return Check(_TRENDS, label, note=str(error), term=term)
    found = analysis.averaged({term: [cell for own in rows.values() for cell in own]})
    return Check(_TRENDS, label, frames.estimates(found.inference, alpha), term=term)


def _placebo(analysis: DidAnalysis, term: str, alpha: float) -> Check:
    """On the untreated rows alone, as if each cohort began earlier by half its usual lead."""
    panel, anticipation = analysis.panel, analysis.anticipation
    is_treated = (panel.cohort > anticipation) & (panel.cohort < len(panel.periods))
    shift = max(int(np.median(panel.cohort[is_treated]) - anticipation) // 2, 1)
    label = f"Placebo, {shift + anticipation} period{'s' * (shift + anticipation > 1)} earlier"
    is_late = panel.cohort >= len(panel.periods)
    cohort = np.where(is_late, panel.never, panel.cohort - anticipation - shift)
    is_kept = (panel.period < panel.cohort - anticipation) & (cohort > 0)
    if not (is_kept & is_treated).any():
        return Check(_TRENDS, label, note="No period comes before the base period.", term=term)
    moved = replace(panel, cohort=cohort.astype(panel.cohort.dtype), notes=(), cohort_slopes=None)
    learning = replace(analysis.options.learning.on_all_rows(), checked=frozenset())
    try:
        options = replace(analysis.options, learning=learning)
        found = analyse_panel(moved.take(np.flatnonzero(is_kept)), options, analysis.control, 0)
    except TMLEError as error:
        return Check(_TRENDS, label, note=str(error), term=term)
    numbers = frames.estimates(found.overall.inference, alpha).set_axis([term])
    return Check(_TRENDS, label, numbers, found.nobs, term=term)


def _breakdown(result: Any, alpha: float) -> Iterator[Check]:
    try:
        values = np.ravel(result.sensitivity(alpha=alpha).breakdown)
    except TMLEError as error:
        yield Check(_TRENDS, "Breakdown value of M", note=str(error))
        return
    note = (
        "The interval, if each later step of the trend is at most M times the largest earlier one. "
        "This M is the least at which it holds 0."
    )
    for row, (term, value) in enumerate(zip(result.params.index, values, strict=True)):
        bounds = result.sensitivity(min(value, MOST_M), alpha=alpha).bounds().iloc[[row]]
        label = f"Breakdown at M = {value:.3g}"
        yield Check(_TRENDS, label, bounds.set_axis([term]), result.nobs, note, True, term, value)
