"""The cells of a panel: each cohort in each period, against the cohorts not yet treated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.did.cell_models import run_cell
from tmleformula.designs.did.cell_samples import SPARE_ROWS, Plan, cell_sample
from tmleformula.designs.did.lone_units import Lone, find_lone
from tmleformula.designs.did.panel.record import Panel
from tmleformula.designs.did.two_by_two import MODELS_USED
from tmleformula.designs.did.unit_levels import UnitLevels, find_unit_levels
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.units import Units
from tmleformula.nuisance.fit import Nuisances
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.run import Run
from tmleformula.targeting.extrapolation import residual_sd, unrepresented


@dataclass(frozen=True)
class Cell:
    """A cell's effect, and what the aggregates and the summary need of its fits."""

    plan: Plan
    estimates: tuple[Estimate, ...]  # One for each repeated cross-fit.
    weights: Array  # For each of its rows: positive if treated, negative if a control, else 0.
    lone: tuple[Lone, ...]
    nuisances: Nuisances  # Its predictions are kept only if learners made them.
    fluctuation: str | None
    uncovered: float  # The share of the treated who have almost no counterpart.
    allowance: float  # For extrapolating to them.
    lacks_propensity: bool  # Whether it was too small for the treatment model that was asked for.
    lacks_folds: bool  # Likewise for cross-fitting.

    @property
    def units(self) -> Units:
        return self.estimates[0].units

    @cached_property
    def size(self) -> float:
        """The weight of its treated."""
        return float(np.maximum(self.weights, 0).sum())


@dataclass(frozen=True)
class CellRun:
    """A cell's run, and the levels that were taken off its outcome."""

    run: Run
    levels: UnitLevels | None

    def estimates(self) -> tuple[Estimate, ...]:
        return self._whole(self.run.estimates, "TMLE")

    def comparators(self) -> dict[str, tuple[Estimate, ...]]:
        found, sample = self.run.comparators(), self.run.sample
        if self.levels is not None and self.levels.slopes is not None:
            # The slopes are part of the outcome model, so an estimator without one gets them back.
            raw = replace(sample, outcome=sample.outcome + self.levels.explained)
            plain = replace(self.run, sample=raw).comparators()
            found |= {name: plain[name] for name in plain if "outcome" not in MODELS_USED[name]}
        return {name: self._whole(own, name) for name, own in found.items()}

    def _whole(self, estimates: tuple[Estimate, ...], estimator: str) -> tuple[Estimate, ...]:
        if self.levels is None:
            return estimates
        return self.levels.added_to(estimates, self.run, MODELS_USED[estimator])


@dataclass(frozen=True)
class Omitted:
    plan: Plan
    reason: str


# The reasons to omit a cell.
NOT_SEEN, NO_CONTROLS, TOO_FEW = "no treated unit", "no control", "too few rows"


def plan_cells(panel: Panel, cohorts: Array, control: str, anticipation: int) -> list[list[Plan]]:
    """Every cell with a control cohort, in batches that have the same cohort and controls."""
    batches, never, n_periods = [], panel.never, len(panel.periods)
    sizes = np.bincount(panel.cohort + 1)[1:]
    for cohort in cohorts[(cohorts > anticipation) & (cohorts < n_periods)].tolist():
        base, plans = cohort - 1 - anticipation, []
        for period in range(n_periods):
            earliest = min(max(period, base) + anticipation + 1, never)
            is_untreated = cohorts >= (never if control == "never" else earliest)
            controls = cohorts[is_untreated & (cohorts != cohort)]
            if panel.eligible is not None:
                # Cohorts may have their own trends, so a mix of them would have to be the same
                # among the eligible and the ineligible (Ortiz-Villavicencio and Sant'Anna 2025).
                controls = controls[np.argsort(sizes[controls], kind="stable")[-1:]]
            if period != base and len(controls):
                plans.append(Plan(cohort, period, base, tuple(controls.tolist())))
        batches += [list(own) for _, own in groupby(plans, lambda plan: plan.controls)]
    return batches


def fit_cells(
    shared: tuple[Panel, Options, Mapping[Plan, Nuisances]], batch: Sequence[Plan]
) -> list[Cell | Omitted]:
    panel, options, fitted = shared
    return [
        found if isinstance(found, Omitted) else _cell(panel, plan, found, options)
        for plan, found in zip(batch, run_cells(panel, batch, options, fitted), strict=True)
    ]


def run_cells(
    panel: Panel, batch: Sequence[Plan], options: Options, fitted: Mapping[Plan, Nuisances]
) -> Iterator[CellRun | Omitted]:
    """Each cell's run, from the nuisances that were `fitted` before, where those were kept."""
    twin = None
    for plan in batch:
        sample = cell_sample(panel, plan)
        if reason := reason_to_omit(sample, panel):
            yield Omitted(plan, reason)
            continue
        try:
            if (levels := find_unit_levels(sample, panel)) is not None:
                sample = replace(sample, outcome=levels.net - levels.values)
            twin = run_cell(sample, options, twin, fitted.get(plan), has_periods=panel.grid is None)
        except TMLEError as error:
            advice = ""
            if "change in " in str(error):
                advice = " A covariate x that the treatment moves can be frozen, as baseline(x)."
            raise type(error)(f"This arose for {plan.described(panel)}. {error}{advice}") from None
        yield CellRun(twin, levels)


def reason_to_omit(sample: Sample, panel: Panel) -> str | None:
    counts, width = sample.arm_totals(), sample.outcome_design.width
    controls, treated = np.split(counts, 2)
    if not treated.all():
        return NOT_SEEN
    if not controls.all():
        return NO_CONTROLS
    # A single row of a cross-section shows no noise, and is no unit that could borrow some.
    is_noiseless = panel.grid is None and not sample.units.is_clustered and counts.min() < 2
    is_saturated = width > 1 and counts[:-1].min() < width + SPARE_ROWS
    return TOO_FEW if is_noiseless or is_saturated else None


def _cell(panel: Panel, plan: Plan, found: CellRun, options: Options) -> Cell:
    run, estimates = found.run, found.estimates()
    sample, nuisances, asked = run.sample, run.nuisances, options.learning
    is_treated = sample.arm == sample.n_arms - 1
    is_control = sample.arm == sample.n_arms // 2 - 1
    weights = panel.rows.weights[panel.rows_of(sample.units, min(plan.base, plan.period))]
    is_cross_fitted = run.options.learning.folds is not None
    has_covariates = max(panel.rows.outcome_design.width, panel.rows.treatment_design.width) > 1
    uncovered, allowance = _extrapolation(run, has_periods=panel.grid is None)
    return Cell(
        plan=plan,
        estimates=estimates * (asked.repeats // len(estimates)),
        weights=weights * is_treated - weights * is_control,
        lone=find_lone(run, panel, plan.base, plan.period),
        nuisances=nuisances if is_cross_fitted else replace(nuisances, repeats=()),
        fluctuation=run.options.fluctuation if sample.treatment_design.width > 1 else None,
        uncovered=uncovered,
        allowance=allowance,
        lacks_propensity=sample.treatment_design.width == 1 < panel.rows.treatment_design.width,
        lacks_folds=asked.folds is not None and has_covariates and not is_cross_fitted,
    )


def _extrapolation(run: Run, *, has_periods: bool) -> tuple[float, float]:
    """The share of the treated who have almost no counterpart, and the allowance for them."""
    assert run.overlap is not None
    if not (run.overlap.floored_rows or run.sample.factors):
        return 0.0, 0.0
    weighting, n_arms = run.weighting(), run.sample.n_arms
    groups = np.arange(n_arms) // (1 + has_periods)  # A level that tells the period lacks nothing.
    found = unrepresented(weighting, groups[run.sample.arm] == groups[:, None])
    spread = residual_sd(weighting, weighting.fits["outcome"].predictions, slice(-1))
    return found.share, float(found.totals.sum() * spread)
