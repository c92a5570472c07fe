"""The overall effect by the familiar estimators, and how alike the cells' arms are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tmleformula.designs.did.analysis import DidAnalysis
from tmleformula.designs.did.averages import FEW_TREATED
from tmleformula.designs.did.cells import Cell, CellRun, run_cells
from tmleformula.designs.did.fixed_effects import regressions
from tmleformula.designs.did.panel.record import Panel
from tmleformula.inference.intervals import Inference
from tmleformula.inference.sources import infer
from tmleformula.study.contract import without_error
from tmleformula.targeting.balance import balance

_MOST_NOISE_LOST = 0.25  # With more, a regression's usual interval covers under about 0.9.


def _runs(analysis: DidAnalysis, panel: Panel) -> Iterator[tuple[Cell, CellRun]]:
    fitted = {cell.plan: cell.nuisances for cell in analysis.treated_cells}
    runs = run_cells(panel, list(fitted), analysis.options, fitted)
    for cell, run in zip(analysis.treated_cells, runs, strict=True):
        assert isinstance(run, CellRun)
        yield cell, run


def compare(analysis: DidAnalysis) -> dict[str, Inference]:
    """With GLMs, the cells' estimators are Callaway and Sant'Anna's, which pool the controls."""
    panel, name = analysis.panel, analysis.overall.inference.names[0]
    if analysis.options.learning.folds is None:
        panel = replace(panel, cohort_slopes=None)
    by_estimator: dict[str, list[Cell]] = {}
    for cell, run in _runs(analysis, panel):
        for estimator, repeats in run.comparators().items():
            estimates = repeats * (len(cell.estimates) // len(repeats))
            own = replace(cell, estimates=estimates, allowance=0.0)
            by_estimator.setdefault(estimator, []).append(own)
    found = {label: analysis.averaged({name: own}).inference for label, own in by_estimator.items()}
    cells = analysis.treated_cells
    has_one_control = all(any(not lone.is_treated for lone in cell.lone) for cell in cells)
    has_few = analysis.overall.treated[0] < FEW_TREATED or has_one_control
    # A cell's own mean hides a share 1 / n of its n treated units' noise.
    lost = [sum(lone.share**2 for lone in cell.lone if lone.is_treated) for cell in cells]
    has_small_cells = np.average(lost, weights=[cell.size for cell in cells]) > _MOST_NOISE_LOST
    has_small_cells |= analysis.overall.borrows[0]
    by_regression = {}
    for label, fitted in regressions(panel, name, analysis.anticipation).items():
        is_too_small = has_few or (has_small_cells and label != "TWFE")
        by_regression[label] = infer([without_error(fitted) if is_too_small else fitted])
    return {
        "Unadjusted": found.pop("Unadjusted"),
        **by_regression,
        **found,
        "TMLE": analysis.overall.inference,
    }


def balance_table(analysis: DidAnalysis) -> pd.DataFrame:
    """The treated against their controls, as means over the treated cells."""
    tables, control = [], analysis.panel.n_parts - 1
    for cell, run in _runs(analysis, analysis.panel):
        weighting = run.run.weighting()
        own = analysis.panel.rows_of(cell.units, min(cell.plan.base, cell.plan.period))
        as_drawn = replace(weighting.sample, weights=analysis.panel.rows.weights[own])
        found = balance(replace(weighting, sample=as_drawn))
        columns = {
            "before[0]": found.means[0, control],
            "before[1]": found.means[0, -1],
            "after[0]": found.means[1, control],
            "after[1]": found.means[1, -1],
            "variance": found.sds[control] ** 2,
            "size": cell.size,
        }
        tables.append(pd.DataFrame(columns, [column.name for column in found.columns]))
    rows = pd.concat(tables).rename_axis("covariate")
    sizes = rows.notna().mul(rows["size"], axis=0).groupby("covariate", sort=False).sum()
    table = rows.mul(rows["size"], axis=0).groupby("covariate", sort=False).sum() / sizes
    for stage in ("before", "after"):
        table[stage] = (table[f"{stage}[1]"] - table[f"{stage}[0]"]) / np.sqrt(table["variance"])
    return table[["before[0]", "before[1]", "before", "after[0]", "after[1]", "after"]]
