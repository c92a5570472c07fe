"""Each arm's adjusted risk curve, with its intervals, its band and the numbers at risk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.survival.estimate import on_grid, risk_curves
from tmleformula.designs.survival.reading.horizons import count_at_risk
from tmleformula.designs.survival.reading.intervals import Grid
from tmleformula.inference.intervals import Inference, check_alpha
from tmleformula.inference.simultaneous import simultaneous
from tmleformula.inference.sources import infer
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis


@dataclass(frozen=True)
class ArmCurve:
    """One arm's, in one subgroup."""

    sample: Sample
    group: int
    arm: int
    grid: Grid
    table: pd.DataFrame  # With a row for each cut.


def arm_curves(analysis: Analysis, alpha: float) -> Iterator[ArmCurve]:
    check_alpha(alpha)
    for group, run in enumerate(analysis.runs):
        options = on_grid(run.untrimmed, run.options)
        grid, repeats = options.grid, replace(run, options=options).apply(risk_curves)
        at_risk, size = count_at_risk(run.sample, grid.cuts), len(grid.cuts)
        for arm in range(run.sample.n_arms):
            own = [estimate[arm * size : (arm + 1) * size] for estimate in repeats]
            has_risk = np.flatnonzero(own[0].value > 0)
            columns = _columns(infer([estimate[has_risk] for estimate in own]), size, alpha)
            columns["rmst"] = grid.cuts - grid.areas_to(grid.cuts.tolist()) @ columns["risk"]
            table = pd.DataFrame(
                columns | {"at_risk": at_risk[arm]}, pd.Index(grid.cuts, name="time")
            )
            yield ArmCurve(run.sample, group, arm, grid, table)


def _columns(inference: Inference, size: int, alpha: float) -> dict[str, Array]:
    """`inference` is for the last cuts. Before an arm's first event its risk is estimated as 0."""

    def padded(values: Array, before: float = 0.0) -> Array:
        return np.pad(values, (size - len(values), 0), constant_values=before)

    (low, high), (band_low, band_high) = (
        inference.limits(alpha),
        simultaneous(inference).limits(alpha),
    )
    # A risk never falls. So a band that holds at all times bounds it by its later upper limits,
    # and by its earlier lower ones.
    band_low = np.maximum.accumulate(padded(band_low))
    band_high = np.minimum.accumulate(padded(band_high, 1)[::-1])[::-1]
    return {
        "risk": padded(inference.estimate),
        "std_error": padded(inference.std_error),
        "conf_low": np.maximum(padded(low), band_low),
        "conf_high": np.minimum(padded(high, high[0]), band_high),
        "band_low": band_low,
        "band_high": band_high,
    }


def curves_table(analysis: Analysis, alpha: float) -> pd.DataFrame:
    groups, treatment = analysis.study.groups, analysis.study.sample.labels.treatment
    tables = {}
    for curve in arm_curves(analysis, alpha):
        suffix = "" if groups is None else groups.suffix(curve.group)
        tables[f"{treatment.name}[{treatment.levels[curve.arm]}]{suffix}"] = curve.table
    return pd.concat(tables, names=["term", "time"])
