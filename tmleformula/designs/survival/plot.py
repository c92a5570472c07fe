"""The adjusted curves, each panel over a table of the numbers at risk."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.curves import ArmCurve, competing_columns
from tmleformula.designs.survival.reading import risk_sets
from tmleformula.designs.survival.reading.horizons import time_label
from tmleformula.report.plots.canvas import (
    LINES,
    STYLES,
    add_legend,
    label_axes,
    panels,
    plain,
    round_steps,
)
from tmleformula.report.plots.names import readable
from tmleformula.report.plots.shortening import distinct
from tmleformula.sample.build import Groups

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

KINDS = ("risk", "survival", "stacked")
_OVERHANG = 0.02  # Of the axis, so that the last step can be seen.
_TABLE_TOP, _TABLE_LINE = 42, 12  # In points: below the axis's label, and for each curve.


def plot_curves(
    curves: Sequence[ArmCurve],
    groups: Groups | None,
    ax: Axes | None,
    alpha: float,
    kind: str,
    *,
    simultaneous: bool,
) -> Axes:
    sample, is_stacked = curves[0].sample, kind == "stacked"
    labels, surv = sample.labels, sample.labels.surv
    assert surv is not None
    by_panel = [[*own] for _, own in groupby(curves, lambda c: (c.group, is_stacked * c.arm))]
    height = 3.8 + 1.5 * len(by_panel[0]) * _TABLE_LINE / 72
    all_axes = panels(ax, len(by_panel), height, sample.n_arms if is_stacked else 3)
    arms = distinct([labels.arm(arm) for arm in range(sample.n_arms)], 26)
    start, end = risk_sets.follow_up_of(sample).start, max(c.table.index[-1] for c in curves)
    ticks = np.array(
        [
            t
            for t in round_steps(7 if len(by_panel) == 1 else 5).tick_values(start, end)
            if start <= t <= end
        ]
    )
    overhang, limits = _OVERHANG * (end - start), "band" if simultaneous else "conf"
    handles: list[Artist] = []
    for panel, own in zip(all_axes, by_panel, strict=True):
        if not is_stacked:
            _write_row(panel, 0, "At risk", ticks[:0], ticks[:0], "black")
        handles = []
        for place, curve in enumerate(own, not is_stacked):
            colour = "black" if is_stacked else STYLES[curve.arm % len(STYLES)][0]
            times = np.array([start, *curve.table.index, curve.table.index[-1] + overhang])
            handles += (
                _stack(panel, curve, times)
                if is_stacked
                else _draw(panel, curve, times, limits, kind)
            )
            just_after = (
                np.where(ticks == start, np.nextafter(start, np.inf), ticks) if start else ticks
            )
            at_risk = risk_sets.count_at_risk(risk_sets.by_arm(curve.sample)[curve.arm], just_after)
            _write_row(
                panel, place, "At risk" if is_stacked else arms[curve.arm], ticks, at_risk, colour
            )
        panel.set(xlim=(start, end + overhang), xticks=ticks)
        title = [
            *[arms[own[0].arm]] * is_stacked,
            *([groups.described(own[0].group)] if groups else []),
        ]
        label_axes(panel, x=readable(time_label(sample)), title=", ".join(title))

    shaded = f"({100 * (1 - alpha):g}% {'simultaneous band' if simultaneous else 'interval'})"
    event = readable(labels.outcome)
    any_event = "any event" if surv.competing else event
    what = {
        "risk": f"Adjusted risk of {event} {shaded}",
        "survival": f"Adjusted survival, free of {any_event}\n{shaded}",
        "stacked": "Adjusted risk, by cause",
    }
    all_axes[0].set_ylim(0, 1.02 if kind == "survival" else min(all_axes[0].get_ylim()[1], 1.02))
    label_axes(all_axes[0], y=what[kind])
    causes = [event, *(readable(cause.label) for cause in surv.competing or ())]
    corner = "lower left" if kind == "survival" else "upper left"
    add_legend(all_axes[0], handles, causes if is_stacked else arms, loc=corner, frameon=False)
    return all_axes[0]


def _steps(curve: ArmCurve, column: str) -> Array:
    """From the start, and on past the last time."""
    return np.array([0, *curve.table[column], curve.table[column].iloc[-1]])


def _draw(ax: Axes, curve: ArmCurve, times: Array, limits: str, kind: str) -> list[Artist]:
    values = np.array([_steps(curve, name) for name in ("risk", f"{limits}_low", f"{limits}_high")])
    line, low, high = 1 - values if kind == "survival" else values
    colour, style = STYLES[curve.arm % len(STYLES)][0], LINES[curve.arm % len(LINES)]
    ax.fill_between(times, low, high, step="post", color=colour, alpha=0.2, linewidth=0)
    return [*ax.plot(times, line, drawstyle="steps-post", color=colour, linestyle=style)]


def _stack(ax: Axes, curve: ArmCurve, times: Array) -> list[Artist]:
    risks = [_steps(curve, name) for name in ("risk", *competing_columns(curve.sample))]
    colours = [colour for colour, _ in STYLES]
    return [*ax.stackplot(times, risks, step="post", colors=colours, alpha=0.8, linewidth=0)]


def _write_row(ax: Axes, row: int, name: str, times: Array, counts: Array, colour: str) -> None:
    def write(text: str, x: float, across: float, alignment: str, colour: str) -> None:
        offset = (across, -_TABLE_TOP - row * _TABLE_LINE)
        place = ax.transAxes if across else ax.get_xaxis_transform()
        ax.annotate(
            text, (x, 0), offset, place, "offset points", ha=alignment, size=9, color=colour
        )

    write(plain(name), 0, -24, "right", colour)
    for time, count in zip(times, counts, strict=True):
        write(f"{count:,}", time, 0, "center", "black")
