"""Clustered cross-sections without covariates need only each cluster's mean in each period."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from tmleformula.designs.did.panel.record import Merged, Panel


def merged(panel: Panel) -> Panel:
    """With one row for all that are alike, where that changes no estimate and no standard error."""
    rows, design = panel.rows, panel.design
    widths = (rows.outcome_design.width, rows.treatment_design.width, rows.additive_design.width)
    if panel.grid is not None or panel.merged or not design.clusters or max(widths) > 1:
        return panel
    keys = [panel.cohort + 1, *(way.codes[panel.drawn] for way in design.clusters)]
    keys += [] if panel.eligible is None else [panel.eligible]
    keys += [panel.unit.codes] if panel.unit else []
    into = panel.period.astype(np.intp)
    for key in keys:
        into = pd.factorize(into * (int(key.max()) + 1) + key)[0]
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(into), prepend=-1))
    counts, weights = np.bincount(into), np.bincount(into, rows.weights)
    means = np.bincount(into, rows.weights * rows.outcome) / weights
    squares = np.bincount(into, (rows.outcome - means[into]) ** 2)
    is_used = panel.cohort[firsts] >= 0
    within = squares[is_used].sum() / max((counts[is_used] - 1).sum(), 1)
    inverse_sizes = np.bincount(into, rows.weights**2) / weights**2
    own = panel.take(firsts)
    return replace(
        own,
        rows=replace(own.rows, outcome=means, weights=weights / weights.mean()),
        merged=Merged(into, counts, inverse_sizes, float(within)),
    )
