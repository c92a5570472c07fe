"""A cell's sample: its rows, their weights, and its models' columns."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.designs.did.panel.record import Panel, TwoPeriods, two_periods
from tmleformula.inference.units import Units
from tmleformula.nuisance.basis import find_basis
from tmleformula.sample.record import Sample

CHANGE_IN = "change in "  # Begins the name of a covariate's change since the base period.
SPARE_ROWS = 2  # An outcome model needs residuals, and so more rows than coefficients.
_ROUNDING = 1e-6  # A share of a column's size that is no change, as for an age kept in float32.


@dataclass(frozen=True)
class Plan:
    """What one cell compares."""

    cohort: int
    period: int
    base: int
    controls: tuple[int, ...]  # Their cohorts.

    @property
    def event_time(self) -> int:
        return self.period - self.cohort

    def described(self, panel: Panel) -> str:
        names = panel.periods.names
        return f"the cohort {names[self.cohort]} in {names[self.period]}"


def cell_sample(panel: Panel, plan: Plan) -> Sample:
    is_wanted = np.zeros(panel.never + 1, bool)
    is_wanted[[plan.cohort, *plan.controls]] = True
    compared = two_periods(panel, is_wanted, plan.base, plan.period)
    cohorts = panel.cohort[compared.rows]
    sample = replace(
        panel.rows.take(compared.rows),
        units=Units(panel.design, panel.drawn[compared.rows]),
        outcome=compared.outcome,
        arm=(cohorts == plan.cohort).view(np.int8) * np.int8(panel.n_parts) + compared.part,
    )
    if not sample.arm_totals().all():
        return sample
    if panel.cohort_slopes is not None and len(plan.controls) > 1:
        weights = sample.weights * _unmixing(panel.cohort_slopes, plan, sample, cohorts)
        sample = replace(sample, weights=weights / weights.mean())
    outcome, treatment = sample.outcome_design, sample.treatment_design
    outcome = _for_cell(outcome, panel.rows.outcome_design, panel, compared, sample)
    if panel.rows.treatment_design is panel.rows.outcome_design:
        treatment = outcome
    else:
        treatment = _for_cell(treatment, panel.rows.treatment_design, panel, compared, sample)
    return replace(sample, outcome_design=outcome, treatment_design=treatment)


def _unmixing(slopes: Array, plan: Plan, sample: Sample, cohorts: Array) -> Array:
    """Factors for the controls' weights, under which their cohorts together act as one.

    If each cohort's log odds are linear, those against several are not: they lack the logarithm
    of a sum. These factors turn that sum into a geometric mean, whose logarithm is linear again.
    """
    is_control = cohorts != plan.cohort
    sizes = np.bincount(cohorts, sample.weights, len(slopes))[list(plan.controls)]
    log_odds = sample.treatment_design.dot(slopes[list(plan.controls)])
    log_odds -= sizes @ log_odds / sizes.sum()
    factors = 1 / np.exp(log_odds.clip(max=50)).sum(axis=0)
    return np.where(is_control, factors / factors[is_control].mean(), 1)


def _for_cell(
    own: Design, whole: Design, panel: Panel, compared: TwoPeriods, cell: Sample
) -> Design:
    """With each changing column's change, and in a small cell without the columns it cannot use."""
    changes = {}
    for column, values in whole.dense_covariates() if panel.changing else ():
        if column in panel.changing:
            earlier = values[compared.rows]
            change = values[compared.later] - earlier
            if np.ptp(change) > _ROUNDING * (np.ptp(earlier) + abs(column.centre)):
                name = CHANGE_IN + column.name
                changes[Column(name, name, sources=(column.term, *column.sources))] = change
    if changes:
        own = own.with_shared(np.array(list(changes.values())), list(changes))
    if own.width > 1 and cell.arm_totals()[:-1].min() < own.width + SPARE_ROWS:
        kept = np.delete(np.arange(own.width), find_basis(own, cell.weights).aliased)
        if len(kept) + SPARE_ROWS <= cell.n_rows:  # Or it is the want of rows that aliases them.
            own = Design(tuple(own.columns[j] for j in kept), (own.matrix()[kept],))
    return own
