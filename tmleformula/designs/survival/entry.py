"""Refuses covariates that nearly fix when a row enters, as a year of birth does an age at entry."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.designs.survival.hazards.tasks import timeline_in
from tmleformula.designs.survival.reading.horizons import time_label, written_time
from tmleformula.designs.survival.reading.risk_sets import follow_up_of
from tmleformula.errors import DataError, listed
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.fit import Fits
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.task import Predicts
from tmleformula.nuisance.tasks import model_outcome
from tmleformula.sample.record import Sample

_KINDS = 5  # Of row, by how late their covariates say that they enter.
_MOST_UNSEEN = 0.25  # Of the hazard up to a horizon, that may pass before some kind has entered.
_ENTERED = 0.02  # The share of a kind that has then.


def check_entry_is_free(sample: Sample, fits: Fits, horizon: float) -> None:
    """No weight can find the early risk of a kind of row that is never there so early."""
    timeline, follow_up = timeline_in(fits), follow_up_of(sample)
    enters, design = timeline.events[0].enters, sample.missing_design
    if enters is None or design is None or design.without_arms().width == 1:
        return
    task = replace(model_outcome(sample, Gaussian()), design=design.without_arms(), response=enters)
    glm = fit_glm(replace(task, predicts=Predicts.AS_OBSERVED))
    lateness = glm.predictions[0].round(9)
    is_latest = lateness >= np.quantile(lateness, 1 - 1 / _KINDS)
    assert follow_up.entry is not None
    first = float(np.quantile(follow_up.entry[is_latest], _ENTERED, method="lower"))
    at_risk, events = timeline.events[0].totals(sample.weights)
    hazard = np.append(0, np.cumsum(events / at_risk))
    unseen, whole = (
        hazard[timeline.intervals_at(t) + (t >= timeline.times[0])]
        for t in (min(first, horizon), horizon)
    )
    if unseen > _MOST_UNSEEN * whole and np.count_nonzero(is_latest) * _ENTERED >= 1:
        raise DataError(
            f"The covariates nearly fix when a row enters, mostly through "
            f"{listed(glm.main_terms(), 4)}: of the {is_latest.mean():.0%} who enter latest, "
            f"almost none is there before {time_label(sample)} = {written_time(first)}. So "
            f"their risk since {written_time(follow_up.start)} is not known{sample.labels.within}. "
            "Leave out such terms if they only restate the time, as age groups do. Or pass "
            'missing_model="1", to take that risk from the event model alone.'
        )
