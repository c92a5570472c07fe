"""The cells of a panel: each cohort in each period, against the cohorts not yet treated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.did.cell_models import estimated, fit_cell
from tmleformula.designs.did.cell_samples import CHANGE_IN, SPARE_ROWS, Plan, cell_sample
from tmleformula.designs.did.lone_units import Lone, find_lone
from tmleformula.designs.did.panel.record import Panel
from tmleformula.designs.did.regular import as_regular, regular_effect
from tmleformula.designs.did.two_by_two import MODELS_USED
from tmleformula.designs.did.unit_levels import UnitLevels, find_unit_levels
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.units import Units
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Nuisances
from tmleformula.nuisance.tasks import model_treatment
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
    nuisances: Nuisances  # Its predictions are kept only if learners made them.
    fluctuation: str | None
    lone: tuple[Lone, ...] = ()
    uncovered: float = 0.0  # The share of the treated who have almost no counterpart.
    allowance: float = 0.0  # For extrapolating to them.
    lacks_propensity: bool = False  # Whether it was too small for its treatment model.
    lacks_folds: bool = False  # Likewise for cross-fitting.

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
    """Every cell with a control cohort, in a batch for each cohort."""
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
        batches += [plans] * bool(plans)
    return batches


def fit_cells(
    shared: tuple[Panel, Options, Mapping[Plan, Nuisances]], plans: Sequence[Plan]
) -> list[Cell | Omitted]:
    panel, options, fitted = shared
    found: dict[Plan, Cell | Omitted] = dict(_regular_cells(panel, plans, options))
    others = [plan for plan in plans if plan not in found]
    for plan, run in zip(others, run_cells(panel, others, options, fitted), strict=True):
        found[plan] = run if isinstance(run, Omitted) else _cell(panel, plan, run, options)
    return [found[plan] for plan in plans]


def _regular_cells(
    panel: Panel, plans: Sequence[Plan], options: Options
) -> Iterator[tuple[Plan, Cell]]:
    is_independent = not (panel.design.clusters or panel.design.strata or panel.within_units)
    if not is_independent or options.learning.folds is not None or options.vcov == "eif":
        return
    regular = None
    for _, alike in groupby(plans, lambda plan: plan.controls if panel.is_steady else plan):
        first, *others = alike
        sample = cell_sample(panel, first)
        if (own := as_regular(sample, regular)) is None:
            continue
        regular, weights = own, _net_weights(panel, first, sample)
        models = {"outcome": Gaussian.name}
        if regular.propensity is not None:
            models["treatment"] = model_treatment(sample).family.name
        blank = Estimate.of(["effect"], np.zeros(1), np.zeros((1, 1)), sample.units)
        for plan in (first, *others):
            outcome = sample.outcome
            if plan is not first:
                start, end = (panel.rows_of(sample.units, t) for t in (plan.base, plan.period))
                outcome = panel.rows.outcome[end] - panel.rows.outcome[start]
            if (found := regular_effect(regular, outcome, options.vcov)) is not None:
                estimates = (
                    replace(blank, value=np.array(found[:1]), influence=(found[1][None],)),
                )
                yield (
                    plan,
                    Cell(plan, estimates, weights, Nuisances((), models), regular.fluctuation),
                )


def _net_weights(panel: Panel, plan: Plan, sample: Sample) -> Array:
    weights = panel.rows.weights[panel.rows_of(sample.units, min(plan.base, plan.period))]
    is_treated, is_control = (sample.arm == panel.n_parts * group - 1 for group in (2, 1))
    return np.asarray(weights * is_treated - weights * is_control)


def run_cells(
    panel: Panel,
    batch: Sequence[Plan],
    options: Options,
    fitted: Mapping[Plan, Nuisances],
    *,
    estimates: bool = True,
) -> Iterator[CellRun | Omitted]:
    """Each cell's run, from any nuisances that were `fitted` before. Checks need no `estimates`."""
    twin = None
    for plan in batch:
        sample = cell_sample(panel, plan)
        if reason := reason_to_omit(sample, panel):
            yield Omitted(plan, reason)
            continue
        try:
            if (levels := find_unit_levels(sample, panel)) is not None:
                sample = replace(sample, outcome=levels.net - levels.values)
            twin = fit_cell(sample, options, twin, fitted.get(plan), has_periods=panel.grid is None)
            twin = estimated(twin) if estimates else twin
        except TMLEError as error:
            advice = ""
            if CHANGE_IN in str(error):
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
    is_cross_fitted = run.options.learning.folds is not None
    has_covariates = max(panel.rows.outcome_design.width, panel.rows.treatment_design.width) > 1
    uncovered, allowance = _extrapolation(run, has_periods=panel.grid is None)
    return Cell(
        plan=plan,
        estimates=estimates * (asked.repeats // len(estimates)),
        weights=_net_weights(panel, plan, sample),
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
