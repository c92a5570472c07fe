"""Difference-in-differences over many cohorts and periods (Callaway and Sant'Anna 2021)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.did.averages import Averages, averages
from tmleformula.designs.did.cell_samples import cell_sample
from tmleformula.designs.did.cells import (
    NO_CONTROLS,
    TOO_FEW,
    Cell,
    Omitted,
    fit_cells,
    plan_cells,
)
from tmleformula.designs.did.checking import checked_panel
from tmleformula.designs.did.panel.merging import merged
from tmleformula.designs.did.panel.record import Panel
from tmleformula.errors import DataError, EstimationError, TMLEError
from tmleformula.inference.units import Units
from tmleformula.nuisance.learners import read_learners
from tmleformula.parallel import parallel_map
from tmleformula.study.analysis import naming_group
from tmleformula.study.contract import Options
from tmleformula.targeting.extrapolation import MAX_SHARE

_ROUNDING = 1e-13  # A standard error below this share of the outcome's range is none.


@dataclass(frozen=True)
class DidAnalysis:
    """A finished call of `tmle_did`, for one outcome and subgroup. The reports read only this."""

    panel: Panel
    options: Options
    control: str
    anticipation: int
    cohorts: Array  # Those that have a row, in order.
    cells: tuple[Cell, ...]
    omitted: tuple[Omitted, ...]

    @property
    def treated_cells(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.plan.event_time >= 0]

    @cached_property
    def units(self) -> Units:
        return Units.union([cell.units for cell in self.cells])

    @cached_property
    def is_used(self) -> Array:
        """For each row of the panel, whether any cell holds it."""
        panel = self.panel
        is_used = np.zeros(len(panel.period), bool)
        if panel.grid is None:
            is_used[panel.rows_of(self.units, 0)] = True
            return is_used
        is_held = np.zeros(panel.grid.shape, bool)
        for cell in self.cells:
            for period in (cell.plan.base, cell.plan.period):
                is_held[period, cell.units.positions] = True
        is_used[panel.grid[is_held]] = True
        return is_used

    @property
    def nobs(self) -> int:
        return self.panel.count(np.flatnonzero(self.is_used))

    @cached_property
    def uncovered(self) -> float:
        """The share of the treated who have almost no control like them."""
        cells = self.treated_cells
        return float(np.average([c.uncovered for c in cells], weights=[c.size for c in cells]))

    @cached_property
    def overall(self) -> Averages:
        return self.averaged({self.panel.rows.labels.treatment.name: self.treated_cells})

    @cached_property
    def event_study(self) -> Averages:
        return self.averaged(event_times(self))

    def averaged(self, rows: Mapping[str, Sequence[Cell]]) -> Averages:
        allows = self.uncovered > MAX_SHARE and self.options.vcov == "hc3"
        return averages(rows, self.units, self.options.vcov, allows=allows)


def grouped(
    cells: Sequence[Cell], key: Callable[[Cell], int], name: Callable[[int], str]
) -> dict[str, list[Cell]]:
    """The cells that share each key, in its order and under its name."""
    groups: dict[str, list[Cell]] = {}
    for cell in sorted(cells, key=key):
        groups.setdefault(name(key(cell)), []).append(cell)
    return groups


def analyse_panel(panel: Panel, options: Options, control: str, anticipation: int) -> DidAnalysis:
    with naming_group(panel.rows):
        return _analysed(merged(panel), options, control, anticipation)


def _analysed(panel: Panel, options: Options, control: str, anticipation: int) -> DidAnalysis:
    cohorts = np.flatnonzero(np.bincount(panel.cohort + 1)[1:])
    _check_cohorts(panel, cohorts, control, anticipation)
    batches = plan_cells(panel, cohorts, control, anticipation)
    learning = options.learning
    # The workers go to the batches, unless there is only one, whose folds can then use them.
    outer, inner = (learning.n_jobs, 1) if len(batches) > 1 else (1, learning.n_jobs)
    panel, fitted = checked_panel(panel, [plan for batch in batches for plan in batch], options)
    shared = (panel, replace(options, learning=replace(learning, n_jobs=inner)), fitted)
    found = [c for own in parallel_map(fit_cells, shared, batches, outer, "Cells") for c in own]
    # A user's estimators may not pickle. Their predictions are kept, so they are not needed again.
    options = replace(options, learning=replace(learning, learners=read_learners("glm")))
    cells = tuple(cell for cell in found if isinstance(cell, Cell))
    omitted = tuple(cell for cell in found if isinstance(cell, Omitted))
    analysis = DidAnalysis(panel, options, control, anticipation, cohorts, cells, omitted)
    if not analysis.treated_cells:
        raise DataError(" ".join([_why_no_effect(analysis), *panel.notes]))
    lost = [cell for cell in omitted if cell.reason == TOO_FEW and cell.plan.event_time >= 0]
    if len(lost) > len(analysis.treated_cells):
        raise DataError(
            f"Only {len(analysis.treated_cells)} of {len(lost) + len(analysis.treated_cells)} "
            f"treated cells can be estimated, and they would not stand for the rest. "
            + _why_omitted(analysis, lost[0])
        )
    rounding = _ROUNDING * np.ptp(panel.rows.outcome)
    if not rounding < analysis.overall.inference.std_error[0] < np.inf:
        raise EstimationError(
            f"The standard error is not a finite, positive number. Does the change in "
            f"{panel.rows.labels.outcome} differ between units that are treated alike?"
        )
    return analysis


def _check_cohorts(panel: Panel, cohorts: Array, control: str, anticipation: int) -> None:
    name, periods = panel.rows.labels.treatment.name, panel.periods
    treated = cohorts[cohorts < len(periods)]
    if not len(cohorts):
        raise DataError(f"No row has a value of both {panel.rows.labels.outcome} and {name}.")
    if not len(treated):
        raise DataError(
            f"Nobody is treated from {periods.names[0]} to {periods.names[-1]}, with {name} read "
            f"as {panel.reading}."
        )
    if treated.max() <= anticipation:
        after = f", less anticipation={anticipation}" if anticipation else ""
        raise DataError(
            f"No period comes before the treatment{after}: with {name} read as {panel.reading}, "
            f"it begins in {periods.listed(treated)} or earlier, and the table starts in "
            f"{periods.names[0]}."
        )
    has_later_cohort = np.count_nonzero((cohorts > anticipation) & (cohorts < panel.never)) > 1
    if panel.never not in cohorts and (control == "never" or not has_later_cohort):
        advice = " Leave out control=, to use those not yet treated." if has_later_cohort else ""
        raise DataError(
            f"There is no control: everyone is treated by {panel.cohort_name(cohorts[-1])}.{advice}"
        )


def _why_no_effect(analysis: DidAnalysis) -> str:
    panel = analysis.panel
    omitted = [cell for cell in analysis.omitted if cell.plan.event_time >= 0]
    if not omitted:
        last = panel.cohort_name(analysis.cohorts[-1])
        return (
            f"No treated period has a control: everyone is treated by {last}, and "
            f"anticipation={analysis.anticipation} rules out the periods just before."
        )
    return f"No effect can be estimated. {_why_omitted(analysis, omitted[0])}"


def _why_omitted(analysis: DidAnalysis, cell: Omitted) -> str:
    panel, plan = analysis.panel, cell.plan
    both = f"both {panel.periods.names[plan.base]} and {panel.periods.names[plan.period]}"
    who = "control" if cell.reason == NO_CONTROLS else "treated unit"
    why = f"no {who} is seen in {both}."
    if panel.eligible is not None:
        why = (
            f"the {who}s seen in {both} lack a value of {panel.triple}. The treatment must be the "
            "law, which is on for the eligible and the ineligible alike."
        )
    if cell.reason == TOO_FEW:
        width = cell_sample(panel, plan).outcome_design.width
        why = f"too few rows are seen in {both} for an outcome model of {width:,} design columns."
        if panel.changing:
            why += " A covariate that changes has two, unless it is written baseline(x)."
    return f"For {plan.described(panel)}, for example, {why}"


def event_times(
    analysis: DidAnalysis, window: object = None, is_balanced: bool = False
) -> dict[str, list[Cell]]:
    """The cells of each event time in a window."""
    times = [cell.plan.event_time for cell in analysis.cells]
    ends = list(window) if isinstance(window, list | tuple) else []
    if window is None and is_balanced:
        raise TMLEError("balanced=True keeps the cohorts seen through a window. Pass window=.")
    if window is not None and (len(ends) != 2 or not all(isinstance(end, Real) for end in ends)):
        raise TMLEError(f"window must be two event times, such as (-3, 3), not {window!r}.")
    low, high = ends or (-np.inf, np.inf)
    if not (cells := [cell for cell in analysis.cells if low <= cell.plan.event_time <= high]):
        raise TMLEError(
            f"window={window!r} holds no row. The event times run from {min(times)} to "
            f"{max(times)}, without the base period."
        )
    if is_balanced:
        seen = Counter(cell.plan.cohort for cell in cells)
        wanted = np.floor(high) - np.ceil(low) + 1 - (low <= -1 - analysis.anticipation <= high)
        if not (cells := [cell for cell in cells if seen[cell.plan.cohort] == wanted]):
            raise TMLEError(
                f"No cohort{analysis.panel.rows.labels.within} is seen through all of "
                f"window={window!r}. Choose a shorter one."
            )
    return grouped(cells, lambda cell: cell.plan.event_time, "event_time[{}]".format)
