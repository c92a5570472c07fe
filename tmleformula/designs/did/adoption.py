"""The model of when a unit is first treated: a multinomial logit, fitted one cohort at a time."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tmleformula.designs.did.cell_samples import Plan
from tmleformula.designs.did.panel.record import Panel
from tmleformula.errors import EstimationError
from tmleformula.nuisance.families import Binomial
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.task import Predicts, Task

_PENALTY = 4.0  # On each standardised slope: a prior SD of a half, which only a small cohort feels.


def with_cohort_slopes(panel: Panel, plans: Iterable[Plan]) -> Panel:
    """Each control cohort's log odds against the largest, where some cell has several."""
    mixed = sorted({cohort for plan in plans if len(plan.controls) > 1 for cohort in plan.controls})
    if not mixed or panel.rows.treatment_design.width == 1:
        return panel
    rows = np.flatnonzero(panel.cohort >= 0)
    if panel.grid is not None:  # Each unit's first row.
        rows = panel.grid[(panel.grid >= 0).argmax(axis=0), np.arange(panel.grid.shape[1])]
        rows = rows[rows >= 0]
    cohorts, whole = panel.cohort[rows], panel.rows.treatment_design.take(rows)
    weights, penalty = panel.rows.weights[rows], _PENALTY * whole.variances()
    penalty[0], slopes = 0, np.zeros((panel.never + 1, whole.width))
    largest = mixed.pop(int(np.bincount(cohorts, weights, len(slopes))[mixed].argmax()))
    for cohort in mixed:
        pair = np.flatnonzero((cohorts == cohort) | (cohorts == largest))
        is_own, own = 1.0 * (cohorts[pair] == cohort), weights[pair] / weights[pair].mean()
        task = Task(
            name="cohort",
            model="treatment",
            learner="treatment",
            design=whole.take(pair),
            family=Binomial(),
            response=is_own,
            weights=own,
            arm=is_own,
            predicts=Predicts.AS_OBSERVED,
            supplies=np.ones(1, bool),
            is_class=True,
            penalty=penalty,
        )
        with suppress(EstimationError):  # It then counts as like the largest.
            slopes[cohort] = fit_glm(task).solution.coefficients[0, : whole.width]
    return replace(panel, cohort_slopes=slopes)
