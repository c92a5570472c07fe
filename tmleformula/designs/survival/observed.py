"""Each row's event by each horizon, and its log-rank score."""

from __future__ import annotations

import numpy as np

from tmleformula.designs.survival.estimate import horizons_of
from tmleformula.designs.survival.reading import risk_sets
from tmleformula.designs.survival.reading.horizons import time_label, written_time
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Observed, Options


def by_horizon(sample: Sample, options: Options) -> list[Observed]:
    """A score is the event, less the hazard that all arms together had while it was at risk."""
    follow_up = risk_sets.follow_up_of(sample)
    times, counts = np.unique(follow_up.exit[follow_up.cause == 1], return_counts=True)
    hazard = np.append(0, (counts / risk_sets.count_at_risk(follow_up, times)).cumsum())
    entry = np.full(sample.n_rows, -np.inf) if follow_up.entry is None else follow_up.entry
    found = []
    for horizon in horizons_of(options):
        events = 1.0 * ((follow_up.cause == 1) & (follow_up.exit <= horizon))
        first, last = hazard[
            times.searchsorted(np.minimum([entry, follow_up.exit], horizon), "right")
        ]
        time = written_time(horizon)
        when = f"Up to {time_label(sample)} {time}"
        found.append(Observed(f":time[{time}]", when, events, events - (last - first)))
    return found
