"""Checked models: one choice of added terms serves every period and strategy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.designs.longitudinal.cohort import Cohort
from tmleformula.designs.longitudinal.history import History
from tmleformula.designs.longitudinal.models import Fitter, Models, fit_models
from tmleformula.nuisance.fit import Learning, Nuisances
from tmleformula.nuisance.tasks import model_outcome
from tmleformula.sample.record import Sample
from tmleformula.study.checking import MOST_TERMS, ROWS_PER_TERM, Fitted, checked, excusing_glms


def with_checked_models(plain: History, learning: Learning) -> tuple[History, Models]:
    """The checks look at the weights' models, and at that of a period's own outcome."""
    cohort, on_all_rows, fits = (
        plain.cohort,
        learning.on_all_rows(),
        dict[int, tuple[History, Models]](),
    )

    def refit(rows: Sample) -> Fitted:
        history, fitter = (
            replace(plain, cohort=replace(cohort, rows=rows)),
            Fitter(cohort, on_all_rows),
        )
        fits[id(rows.labels)] = history, (models := fit_models(history, fitter))
        found = [
            (_looked_at(cohort, own.periods, own.units), own.nuisances)
            for own in models.pieces()
            if own.model in wanted
        ]
        return [*found, _outcome_model(history, fitter)] if "outcome" in wanted else found

    rows = cohort.rows
    if wanted := learning.checked_in(rows):
        with excusing_glms(learning):
            rows, _ = checked(rows, refit, wanted, lambda: _rooms(cohort))
            if learning.folds is None:
                return fits[id(rows.labels)]
    history = replace(plain, cohort=replace(cohort, rows=rows))
    return history, fit_models(history, Fitter(cohort, learning))


def _looked_at(cohort: Cohort, periods: Array, units: Array) -> Sample:
    """Only what a check reads of some rows."""
    rows = cohort.latest[periods, units]
    design = cohort.rows.additive_design.take(rows)
    return replace(
        cohort.rows,
        additive_design=design,
        arm=cohort.rows.arm[rows],
        units=cohort.units.take(units),
    )


def _outcome_model(history: History, fitter: Fitter) -> tuple[Sample, Nuisances]:
    """For an event all periods are pooled, as each has few. Else it is the last well-filled one."""
    cohort, is_fitted = history.cohort, history.cohort.has_outcome.copy()
    if not cohort.is_survival or history.depth is None:
        sizes = is_fitted.sum(axis=1)
        is_fitted &= np.arange(len(sizes))[:, None] == np.flatnonzero(2 * sizes >= sizes.max())[-1]
    else:
        is_fitted &= (cohort.outcome == 1).any(axis=1)[:, None]
    periods, units = np.nonzero(is_fitted)
    sample, own = (
        _looked_at(cohort, periods, units),
        cohort.rows.outcome_design.take(cohort.latest[periods, units]),
    )
    whole = history.weights_design("outcome", periods, units, after=False)
    first, count = own.without_arms().width, len(own.shared)  # The treatment's parts go last again.
    columns = (*whole.columns[:first], *whole.columns[own.width :], *own.columns[first:])
    design = Design(
        columns, (*own.shared, *whole.shared[count + len(own.varying) :]), own.varying, own.arms
    )
    response = cohort.outcome[periods, units]
    task = replace(
        model_outcome(sample, None),
        name="period's outcome",
        design=design,
        response=1.0 * (response == 1) if cohort.is_survival else response,
        weights=cohort.weights[units],
        shrinks=sample.is_binary and np.ptp(response) > 0,
    )
    return sample, fitter.nuisances(task)


def _rooms(cohort: Cohort) -> dict[str, int]:
    """The outcome's model is fitted in each period, and so has only the last one's rows."""
    switches = np.count_nonzero(cohort.is_present[1:] & (cohort.arm[1:] != cohort.arm[:-1]))
    outcomes = int(np.median(cohort.is_seen.sum(axis=1))) - cohort.rows.outcome_design.width
    if cohort.rows.is_binary:
        outcomes = min(outcomes, int((cohort.outcome == 1).any(axis=0).sum()))
    first = np.bincount(cohort.arm[0], minlength=cohort.rows.n_arms).min()
    rooms = {"outcome": outcomes, "treatment": max(switches // 2, first), "missing": cohort.n_units}
    return {model: min(count // ROWS_PER_TERM, MOST_TERMS) for model, count in rooms.items()}
