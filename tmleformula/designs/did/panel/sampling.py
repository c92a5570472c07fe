"""The sampling design of a long table, whose independent draws are its units."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.designs.did.panel.cohorts import Layout, varying_unit
from tmleformula.errors import DataError, TMLEError
from tmleformula.inference.units import Grouping, SamplingDesign
from tmleformula.sample.sampling import CLUSTER_OPTIONS
from tmleformula.sample.settle import Extra, Settled


def without_periods_as_clusters(settled: Settled) -> tuple[dict[str, Extra], list[str]]:
    """The residuals of each period sum to 0, so clustering on periods adds no variance."""
    extras, time = dict(settled.extras), settled.extras["time"].name
    ways = [extras.pop(option) for option in CLUSTER_OPTIONS if option in extras]
    others = [way for way in ways if way.name != time]
    extras.update(zip(CLUSTER_OPTIONS, others, strict=False))
    if len(others) == len(ways):
        return extras, []
    reason = "a shock to all units in a period cancels in every comparison"
    if not others:
        raise TMLEError(f"cluster= cannot be the time, {time}, alone: {reason}. Leave it out.")
    return extras, [f"The clusters are those of {others[0].name}. {time} adds nothing: {reason}."]


def design_of_units(by_row: SamplingDesign, layout: Layout) -> SamplingDesign:
    """The sampling design with one row for each unit."""
    assert layout.unit is not None
    units, n_units = layout.unit.codes, len(layout.unit.labels)

    def of_units(grouping: Grouping) -> Grouping:
        is_known = (units >= 0) & (grouping.codes >= 0)
        if (unit := varying_unit(grouping.codes, units, is_known)) is not None:
            raise DataError(
                f"{layout.who(unit)} lies in more than one {grouping.name}. A unit's periods are "
                "compared with each other, so its cluster and stratum must stay the same. Use "
                "those of its first period."
            )
        codes = np.full(n_units, -1)
        codes[units[is_known]] = grouping.codes[is_known]
        return replace(grouping, codes=codes)

    clusters = tuple(map(of_units, by_row.clusters))
    if len(clusters) == 1 and np.bincount(clusters[0].codes + 1)[1:].max() == 1:
        clusters = ()  # They are the units.
    return SamplingDesign(n_units, clusters, by_row.strata and of_units(by_row.strata))
