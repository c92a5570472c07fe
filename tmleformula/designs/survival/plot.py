"""The adjusted risk curves, over a table of the numbers at risk."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.curves import ArmCurve, arm_curves
from tmleformula.designs.survival.reading.horizons import count_at_risk
from tmleformula.report.plots.canvas import (
    LINES,
    STYLES,
    add_legend,
    axes,
    label_axes,
    plain,
    round_steps,
)
from tmleformula.report.plots.names import readable
from tmleformula.report.plots.shortening import distinct
from tmleformula.study.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_OVERHANG = 0.03  # Of the axis, so that the step at the last horizon can be seen.
_TABLE_TOP, _TABLE_LINE = 42, 12  # In points: below the axis's label, and for each curve.


def plot_curves(analysis: Analysis, ax: Axes | None, alpha: float, *, simultaneous: bool) -> Axes:
    curves, groups = list(arm_curves(analysis, alpha)), analysis.study.groups
    labels, end = analysis.study.sample.labels, curves[0].grid.cuts[-1]
    ax = axes(ax, 4.0 + (1.5 if groups is None else 3) * len(curves) * _TABLE_LINE / 72)
    ticks = np.array([tick for tick in round_steps(7).tick_values(0, end) if 0 <= tick <= end])
    _write_row(ax, 0, "At risk", ticks[:0], ticks[:0], "black")
    limits = ["band_low", "band_high"] if simultaneous else ["conf_low", "conf_high"]
    names = [
        labels.arm(curve.arm) + ("" if groups is None else f", {groups.described(curve.group)}")
        for curve in curves
    ]
    lines = []
    for place, (curve, name) in enumerate(zip(curves, distinct(names, 26), strict=True), 1):
        colour = STYLES[curve.arm % len(STYLES)][0]
        line = LINES[(curve.arm if groups is None else curve.group) % len(LINES)]
        lines.append(_draw(ax, curve, limits, colour, line))
        at_risk = count_at_risk(curve.sample, ticks)[curve.arm]
        _write_row(ax, place, name, ticks, at_risk, colour)
    ax.set(
        xlim=(0, end * (1 + _OVERHANG * curves[0].grid.is_exact)),
        ylim=(0, None),
        xticks=ticks,
    )
    shaded = f"{100 * (1 - alpha):g}% {'simultaneous band' if simultaneous else 'interval'}"
    risk = f"Adjusted risk of {readable(labels.outcome)} ({shaded})"
    label_axes(ax, x=readable(str(labels.time)), y=risk)
    add_legend(
        ax,
        lines,
        names,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2 if groups is None else 1,
        frameon=False,
        borderpad=0,
    )
    return ax


def _draw(ax: Axes, curve: ArmCurve, limits: list[str], colour: str, line: str) -> Line2D:
    """Steps between exact times, and straight lines between quantiles."""
    times, is_exact = np.append(0, curve.grid.cuts), curve.grid.is_exact
    risk, low, high = (np.append(0, curve.table[column]) for column in ("risk", *limits))
    step = "post" if is_exact else None
    if is_exact:
        times = np.append(times, times[-1] * (1 + _OVERHANG))
        risk, low, high = (np.append(values, values[-1]) for values in (risk, low, high))
    ax.fill_between(times, low, high, step=step, color=colour, alpha=0.2, linewidth=0)  # type: ignore[arg-type]
    style = "steps-post" if is_exact else "default"
    return ax.plot(times, risk, drawstyle=style, color=colour, linestyle=line)[0]


def _write_row(ax: Axes, row: int, name: str, times: Array, counts: Array, colour: str) -> None:
    def write(text: str, time: float, across: float, alignment: str, colour: str) -> None:
        offset = (across, -_TABLE_TOP - row * _TABLE_LINE)
        place = ax.get_xaxis_transform()
        ax.annotate(
            text, (time, 0), offset, place, "offset points", ha=alignment, size=9, color=colour
        )

    write(plain(name), 0, -24, "right", colour)
    for time, count in zip(times, counts, strict=True):
        write(f"{count:,}", time, 0, "center", "black")
