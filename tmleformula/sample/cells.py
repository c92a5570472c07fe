"""Whether each arm, in each group, holds enough to estimate its mean and a standard error."""

import numpy as np

from tmleformula.errors import DataError, counted, listed
from tmleformula.sample.record import Sample
from tmleformula.sample.variables import level_name

MIN_ARM_ROWS = 5


def check_cells(sample: Sample, *, min_rows: int = MIN_ARM_ROWS, min_clusters: int = 2) -> None:
    labels = sample.labels
    counts = sample.cell_totals(sample.observed).astype(int)
    with_outcome = "" if sample.observed is None else " with an observed outcome"
    for group, arm in np.argwhere(counts < min_rows):
        others = (f"{labels.arm(a)}: {count:,}" for a, count in enumerate(counts[group]))
        raise DataError(
            f"The arm {labels.cell(group, arm)} has {counted(counts[group, arm], 'row')}"
            f"{with_outcome}, and needs at least {min_rows} ({listed(others)})."
        )
    if sample.outcome_values:
        is_event = sample.outcome == sample.outcome_values[1]
        events = sample.cell_totals(is_event & (sample.observed_weights > 0))
        for group, arm in np.argwhere((events == 0) | (events == counts)):
            every = bool(events[group, arm])
            raise DataError(
                f"The arm {labels.cell(group, arm)} has {'only' if every else 'no'} events: "
                f"{labels.outcome} is {level_name(sample.outcome_values[every])} in all its "
                f"{counts[group, arm]:,} rows, so no standard error can be estimated. "
                "Use an exact method, such as Fisher's test."
            )
    if sample.clusters is not None and min_clusters > 1:
        for group, arm in np.argwhere(sample.cell_clusters() < min_clusters):
            raise DataError(
                f"The arm {labels.cell(group, arm)} lies in one cluster of {labels.cluster!r}, "
                "so its effect cannot be told from that cluster's. Each arm needs at least 2."
            )
