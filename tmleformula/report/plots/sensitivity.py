"""The contours of an effect's bound, over the two strengths of a hidden confounder."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tmleformula.report.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    add_legend,
    axes,
    label_axes,
    round_steps,
)
from tmleformula.report.plots.names import readable
from tmleformula.report.plots.shortening import distinct
from tmleformula.report.sensitivity import Findings
from tmleformula.study.sensitivity import Confounding, equal_shares, strength

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 200
_LEAST_RANGE, _MOST_RANGE = 0.02, 0.98
_MARKERS = "Ds^vPX*o"


def plot_sensitivity(
    confounding: Confounding, findings: Findings, row: int, ax: Axes | None
) -> Axes:
    ax, own, term = axes(ax, 4.6), confounding.only(row), confounding.names[row]
    side, strengths = int(own.estimates[0] < 0), findings.strengths[:, row]
    benchmarks = findings.benchmarks_of(term)
    has_bound = benchmarks["lower"].notna()
    marks = benchmarks.loc[has_bound, ["treatment_r2", "outcome_r2"]]
    # Each axis shows twice the robustness value, and every benchmark.
    ends = np.maximum(1.2 * marks.to_numpy().max(axis=0, initial=0), 2 * equal_shares(strengths[0]))
    ends = ends.clip(_LEAST_RANGE, _MOST_RANGE)
    x, y = (end * np.linspace(0, 1, _GRID) ** 2 for end in ends)  # Finest where contours crowd.
    bounds = own.bound(strength(y[:, None], x)[..., None], side)[..., 0]
    shown = bounds[:, x < 0.9]  # The bound grows without limit as the treatment's share nears 1.
    levels = round_steps(8).tick_values(shown.min(), shown.max())
    levels = [level for level in levels if abs(level) > 1e-9 * np.ptp(shown)]
    contours = ax.contour(x, y, bounds, levels, colors=GREY, linewidths=0.7, linestyles="solid")
    ax.clabel(contours, fmt="%g", fontsize=8)
    handles, labels = [], []
    short = dict(zip(benchmarks.index, distinct(list(map(str, benchmarks.index)), 25), strict=True))
    zeros = (
        ("Bound at 0", BLUE, "solid"),
        (f"{100 * (1 - own.alpha):g}% limit at 0", ORANGE, "dashed"),
    )
    for size, (label, colour, line) in zip(strengths, zeros, strict=True):
        if size > 0:
            needed = size**2 * (1 - x[1:]) / x[1:]
            handles += ax.plot(x[1:], needed, color=colour, linestyle=line, linewidth=2)
            labels.append(label)
    for place, (name, point) in enumerate(marks.iterrows()):
        marker = _MARKERS[place % len(_MARKERS)]
        handles += ax.plot(*np.minimum(point, ends), marker, color="black", clip_on=False)
        labels.append(short[name])
    for name in benchmarks.index[~has_bound]:
        handles += ax.plot([], [], linestyle="")
        labels.append(f"{short[name]}: no bound")
    add_legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set(xlim=(0, ends[0]), ylim=(0, ends[1]))
    ax.xaxis.set_major_locator(round_steps(5))
    label_axes(
        ax,
        x=f"Share of the {readable(findings.treatment_variance)}",
        y=f"Share of the residual variance of {readable(findings.labels.outcome)}",
        title=f"{('Lower', 'Upper')[side]} bound on the effect of {readable(term)}",
    )
    return ax
