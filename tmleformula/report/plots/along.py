"""Estimates along doses or along quantiles, with a band that holds at all at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.simultaneous import band
from tmleformula.report.plots.canvas import (
    GREY,
    LEGEND_ABOVE,
    LINES,
    STYLES,
    add_legend,
    axes,
    label_axes,
)
from tmleformula.report.plots.names import readable
from tmleformula.study.contract import Answer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 40
_STRIP = 0.18  # The share of the height that the doses' spread takes.


def plot_dose_response(answer: Answer, ax: Axes | None, alpha: float) -> Axes:
    ax, sample, groups = axes(ax, 4.2), answer.analysis.study.sample, answer.analysis.study.groups
    assert sample.dose is not None
    names = [""] if groups is None else [*map(groups.described, range(len(groups.levels)))]
    _draw(ax, answer, np.arange(len(answer.inference.names)).reshape(len(names), -1), names, alpha)
    _draw_spread(ax, sample.dose, np.array(answer.places))
    what = f"{'Risk' if sample.is_binary else 'Mean'} of {readable(sample.labels.outcome)}"
    label_axes(ax, x=readable(sample.labels.exposure.name), y=f"{what}\n({_band(alpha)})")
    return ax


def plot_quantiles(answer: Answer, ax: Axes | None, alpha: float) -> Axes:
    ax, analysis, inference = axes(ax, 3.8), answer.analysis, answer.inference
    places = np.arange(len(inference.names)).reshape(len(analysis.runs), len(answer.places), -1)
    curves = places.swapaxes(1, 2).reshape(-1, len(answer.places))
    level = f":quantile[{answer.places[0]:g}]"
    _draw(
        ax,
        answer,
        curves,
        [readable(inference.names[j].replace(level, "")) for j in curves[:, 0]],
        alpha,
    )
    labels, what = analysis.study.sample.labels, "Quantile of"
    if analysis.options.estimand.is_contrast:
        ax.axhline(0, color=GREY, linestyle="dashed", linewidth=1)
        what = f"Effect of {readable(labels.treatment.name)} on"
    label_axes(ax, x="Quantile", y=f"{what} {readable(labels.outcome)}\n({_band(alpha)})")
    return ax


def _band(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}% simultaneous band"


def _draw(ax: Axes, answer: Answer, curves: Array, names: Sequence[str], alpha: float) -> None:
    """`curves` has the rows of each. Only the marked points are estimated."""
    x, inference, lines = answer.places, answer.inference, []
    low, high = band(inference, alpha)
    for place, rows in enumerate(curves):
        colour, marker = STYLES[place % len(STYLES)]
        ax.fill_between(x, low[rows], high[rows], color=colour, alpha=0.15, linewidth=0)
        ax.vlines(x, low[rows], high[rows], colour, linewidth=0.8, alpha=0.5)
        style = LINES[place % len(LINES)]
        lines += ax.plot(x, inference.estimate[rows], marker=marker, ms=4, color=colour, ls=style)
    if len(curves) > 1:
        add_legend(ax, lines, names, ncols=2, **LEGEND_ABOVE)


def _draw_spread(ax: Axes, dose: Array, points: Array) -> None:
    """A histogram in a strip under the curve. A long tail is cut, so that the curve has room."""
    room = np.ptp(points) / 4 or np.inf
    shown = dose[(dose >= points.min() - room) & (dose <= points.max() + room)]
    places, counts = np.unique(shown, return_counts=True)
    width = np.ptp(places) / _BINS
    if len(places) > _BINS:
        counts, edges = np.histogram(shown, _BINS)
        places = (edges[1:] + edges[:-1]) / 2
    else:
        width = np.diff(places).min(initial=width)
    heights, (low, high) = 0.9 * _STRIP * counts / counts.max(), ax.get_ylim()
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]
    ax.bar(places, heights, 0.9 * width, color="0.75", transform=ax.get_xaxis_transform())
    ax.set_yticks(ticks)
    ax.set_ylim(high - (high - low) / (1 - _STRIP), high)
    ax.annotate(
        "Rows",
        (0, _STRIP / 2),
        (-4, 0),
        "axes fraction",
        "offset points",
        ha="right",
        va="center",
        color=GREY,
    )
