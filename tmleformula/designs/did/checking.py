"""Checked models for a difference in differences. A few cells choose the terms for all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tmleformula.designs.did.adoption import with_cohort_slopes
from tmleformula.designs.did.cell_models import has_room_for_propensity
from tmleformula.designs.did.cell_samples import Plan, cell_sample
from tmleformula.designs.did.cells import CellRun, reason_to_omit, run_cells
from tmleformula.designs.did.panel.record import Panel
from tmleformula.designs.did.two_by_two import MIN_PER_COEFFICIENT
from tmleformula.nuisance.fit import Nuisances
from tmleformula.sample.record import Sample
from tmleformula.study.checking import (
    MOST_TERMS,
    Fitted,
    checked,
    excusing_glms,
    fewest_in_an_arm,
)
from tmleformula.study.contract import Options

_MOST_PROBES = 3


def checked_panel(
    panel: Panel, plans: Sequence[Plan], options: Options
) -> tuple[Panel, dict[Plan, Nuisances]]:
    """The panel with the terms that the data demand, and any cells' fits that can be used again."""
    learning, probes = options.learning, _probes(panel, plans)
    if not (models := learning.checked_in(panel.rows)):
        return with_cohort_slopes(panel, plans), {}
    cheaply = replace(options, learning=learning.on_all_rows())
    fitted, panels, rows = dict[Plan, Nuisances](), dict[int, Panel](), panel.rows

    def refit(rows: Sample) -> Fitted:
        wider = panel if rows is panel.rows else replace(panel, rows=rows)
        own = panels[id(rows)] = with_cohort_slopes(wider, plans)
        found = zip(probes, run_cells(own, probes, cheaply, {}, estimates=False), strict=True)
        runs = {plan: cell.run for plan, cell in found if isinstance(cell, CellRun)}
        fitted.update({plan: run.nuisances for plan, run in runs.items()})
        return [(run.sample, run.nuisances) for run in runs.values()]

    with excusing_glms(learning):
        rows = checked(panel.rows, refit, models, partial(_rooms, panel, plans))[0]
    return panels[id(rows)], fitted if learning.folds is None else {}


def _probes(panel: Panel, plans: Sequence[Plan]) -> list[Plan]:
    """The last cell of the largest cohorts, where a trend has had longest to curve."""
    last = {plan.cohort: plan for plan in plans if plan.event_time >= 0}
    sizes = np.bincount(panel.cohort + 1)[1:]
    return sorted(last.values(), key=lambda plan: -sizes[plan.cohort])[:_MOST_PROBES]


def _rooms(panel: Panel, plans: Sequence[Plan]) -> dict[str, int]:
    """So many that no cell is left out for them, or loses its treatment model."""
    outcome = treatment = MOST_TERMS
    for sample in (cell_sample(panel, plan) for plan in plans):
        if reason_to_omit(sample, panel):
            continue
        counts, width = sample.arm_totals().astype(int), sample.treatment_design.width
        spare = counts[:-1].min() - sample.outcome_design.width
        per_term = MIN_PER_COEFFICIENT * (2 if panel.changing else 1)  # With its change.
        outcome = min(outcome, spare // per_term)
        if has_room_for_propensity(sample):
            treatment = min(treatment, (fewest_in_an_arm(sample) - width) // per_term)
    return {"outcome": outcome, "treatment": treatment}
