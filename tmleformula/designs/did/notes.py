"""What a difference in differences left out, and what its estimate leans on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.did.analysis import DidAnalysis
from tmleformula.designs.did.averages import Averages
from tmleformula.designs.did.cells import NO_CONTROLS, NOT_SEEN, TOO_FEW, Cell
from tmleformula.errors import counted, listed
from tmleformula.inference.intervals import critical_value
from tmleformula.inference.units import Grouping, Units
from tmleformula.report.notes import dominance_notes
from tmleformula.report.overlap import allowing
from tmleformula.sample.columns import level_name
from tmleformula.sample.sampling import sampling_notes
from tmleformula.targeting.extrapolation import MAX_SHARE

_FEW_DF = 3  # With no more, a 95% interval is over 1.6 times as wide as the normal one.
_OMISSIONS = {
    NOT_SEEN: "no treated unit is seen in both the period and its base",
    NO_CONTROLS: "no control is seen in both the period and its base",
    TOO_FEW: "too few rows are there to fit the outcome model",
}


def all_notes(analysis: DidAnalysis) -> tuple[str, ...]:
    return (
        *analysis.panel.notes,
        *_dropped_notes(analysis),
        *_model_notes(analysis),
        *filter(None, [overlap_warning(analysis)]),
        *sampling_notes(analysis.units),
        *lone_notes(analysis, analysis.treated_cells, analysis.overall),
        *few_units_notes(analysis),
        *_dominance_notes(analysis),
    )


def _dropped_notes(analysis: DidAnalysis) -> Iterator[str]:
    panel, names, is_used = analysis.panel, analysis.panel.periods.names, analysis.is_used
    is_known = panel.cohort >= 0
    is_early = is_known & (panel.cohort <= analysis.anticipation)
    if is_early.any():
        yield (
            f"{_who(analysis, is_early)} dropped, as treated by {names[analysis.anticipation]}, "
            "with no earlier period to compare with."
        )
    is_late = np.isin(panel.cohort, list(panel.late))
    if is_late.any():
        use = "dropped" if analysis.control == "never" else "controls only before they may"
        yield (
            f"{_who(analysis, is_late)} may anticipate a treatment that begins after {names[-1]}. "
            f"They are {use}."
        )
    if panel.never not in analysis.cohorts:
        last = analysis.cohorts[-1]
        yield (
            f"Everyone is treated in the end, so the cohort {panel.cohort_name(last)} is only a "
            f"control, and the periods from {names[last - analysis.anticipation]} on are dropped."
        )
    if panel.unit is not None:
        has_use = np.bincount(panel.unit.codes, is_used) > 0
        if (is_idle := is_known & ~is_early & ~is_late & ~has_use[panel.unit.codes]).any():
            yield f"{_who(analysis, is_idle)} dropped, as not seen in both periods of any cell."
        if panel.grid is not None:
            yield from _unseen_base_notes(analysis, has_use)
    for reason, text in _OMISSIONS.items():
        if own := [
            cell.plan.described(panel) for cell in analysis.omitted if cell.reason == reason
        ]:
            yield f"{counted(len(own), 'cell')} left out, as {text}: {listed(own, 4)}."


def _unseen_base_notes(analysis: DidAnalysis, has_use: Array) -> Iterator[str]:
    panel = analysis.panel
    assert panel.grid is not None
    base, units = panel.cohort - 1 - analysis.anticipation, panel.drawn
    is_treated = (panel.period >= panel.cohort) & (base >= 0) & has_use[units]
    if (lacks_base := is_treated & (panel.grid[np.maximum(base, 0), units] < 0)).any():
        yield f"{_who(analysis, lacks_base)} used only as a control: the base period is missing."


def _who(analysis: DidAnalysis, is_meant: Array) -> str:
    """Such as "2 units (sid = 4, 9)"."""
    if (unit := analysis.panel.unit) is None:
        return counted(analysis.panel.count(np.flatnonzero(is_meant)), "row")
    codes = np.unique(unit.codes[is_meant])
    named = listed(level_name(unit.labels[code]) for code in codes)
    return f"{counted(len(codes), 'unit')} ({unit.name} = {named})"


def _model_notes(analysis: DidAnalysis) -> Iterator[str]:
    cells = analysis.cells
    if small := [cell for cell in cells if cell.lacks_propensity]:
        yield (
            f"{_where(analysis, small)}, the treated or the controls are too few for a treatment "
            "model. The propensity is constant there, and the outcome model alone adjusts."
        )
    if small := [cell for cell in cells if cell.lacks_folds]:
        yield f"{_where(analysis, small)}, there are too few units to cross-fit, so GLMs are used."
    always = set.intersection(*({c.name for c in cell.nuisances.dropped} for cell in cells))
    if dropped := [c.name for c in cells[0].nuisances.dropped if c.name in always]:
        count = counted(len(dropped), "column")
        yield f"{count} dropped as constant or collinear: {listed(dropped)}."
    yield from dict.fromkeys(note for cell in cells for note in cell.nuisances.notes)


def _where(analysis: DidAnalysis, cells: Sequence[Cell]) -> str:
    cohorts = analysis.panel.periods.listed(np.unique([cell.plan.cohort for cell in cells]))
    return f"In {len(cells)} of {counted(len(analysis.cells), 'cell')} (cohort {cohorts})"


def overlap_warning(analysis: DidAnalysis) -> str | None:
    """The warning for treated units that no control resembles."""
    if analysis.uncovered <= MAX_SHARE:
        return None
    worst = max(analysis.treated_cells, key=lambda cell: cell.uncovered).plan
    within = analysis.panel.rows.labels.within
    return (
        f"Poor overlap: {analysis.uncovered:.1%} of the treated{within} have almost no control "
        f"like them, most of all for {worst.described(analysis.panel)}, so the estimate leans on "
        f"the outcome model's extrapolation. {allowing(analysis.options.vcov)} The others alone "
        "need none."
    )


def lone_notes(analysis: DidAnalysis, cells: Sequence[Cell], rows: Averages) -> Iterator[str]:
    unit = "cluster" if analysis.units.is_clustered else "unit"
    if names := [
        n for n, count in zip(rows.inference.names, rows.treated, strict=True) if count == 1
    ]:
        yield (
            f"One treated {unit} is behind {listed(names)}. The standard error assumes that it is "
            "as noisy as a control, and is too small if it is noisier."
        )
    if names := list(compress(rows.inference.names, rows.borrows & (rows.treated > 1))):
        yield (
            f"A few treated {unit}s carry {listed(names)}. They are taken to be at least as noisy "
            "as the controls, and the interval is somewhat short if they are far noisier."
        )
    if count := sum(not lone.is_treated for cell in cells for lone in cell.lone):
        yield (
            f"One control {unit} is behind {counted(count, 'cell')}. The standard error assumes "
            f"that it is as noisy as the other {unit}s."
        )


def few_units_notes(analysis: DidAnalysis) -> Iterator[str]:
    overall, unit = analysis.overall, "cluster" if analysis.units.is_clustered else "unit"
    df, n_treated = overall.inference.df[0], int(overall.treated[0])
    if df > _FEW_DF:
        return
    few = f"only {n_treated} treated {unit}s"
    if overall.borrows[0] or not 1 <= n_treated - 1 <= _FEW_DF:
        few = f"few controls, or on a few {unit}s that carry most of the weight"
    yield (
        f"The overall effect rests on {few}, which tell little of their own noise. That is why the "
        f"interval is wide: at df = {df:.2g}, its 95% limits lie {critical_value(0.05, df):.1f} "
        "standard errors from the estimate, and not 2."
    )


def _dominance_notes(analysis: DidAnalysis) -> list[str]:
    panel, overall, units = analysis.panel, analysis.overall.inference, analysis.units
    if overall.noise.any() or analysis.overall.borrows[0]:
        return []  # The influence values hold only a part of the variance.
    if panel.grid is not None and panel.unit is not None and not units.is_clustered:
        each = Grouping(panel.unit.name, np.arange(len(panel.index)), panel.index)
        units = Units(replace(units.design, clusters=(each,)), units.rows)
    repeats = [replace(estimate, units=units) for estimate in analysis.overall.repeats]
    return dominance_notes([repeats], overall.names, panel.index)
