"""The event study: effects by time since the treatment began."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.intervals import Inference, check_alpha
from tmleformula.inference.simultaneous import simultaneous
from tmleformula.report.caption import Caption
from tmleformula.report.plots.canvas import BLUE, GREY, ORANGE, STYLES, add_legend, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_DF = 4  # Fewer than five units give intervals so wide that they would flatten all others.
_MARGIN = 0.08
_MOST_COUNTS = 25
_WIDTH = 0.5  # Of one period's bands together.


def plot_event_study(
    inference: Inference,
    by_group: Mapping[str, Array],
    base: int,
    caption: Caption,
    ax: Axes | None,
    alpha: float,
) -> Axes:
    """`by_group` has each subgroup's event times. Without subgroups, colour marks the treatment."""
    check_alpha(alpha)
    ax = axes(ax, 4.0)
    from matplotlib.ticker import MaxNLocator

    pointwise, band = inference.limits(alpha), simultaneous(inference).limits(alpha)
    level = f"{100 * (1 - alpha):g}%"
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.axvline(-0.5, color=GREY, linewidth=0.8, linestyle=":")
    times = np.concatenate(list(by_group.values()))
    group = np.repeat(np.arange(len(by_group)), [len(own) for own in by_group.values()])
    width = _WIDTH / len(by_group)
    places = times + (group - (len(by_group) - 1) / 2) * width
    series = [(group == g, *STYLES[g % len(STYLES)], name) for g, name in enumerate(by_group)]
    if len(by_group) == 1:
        series = [(times < 0, ORANGE, "o", ""), (times >= 0, BLUE, "o", "")]
    marks, names = list[Any](), list[str]()
    for chosen, colour, marker, name in series:
        own, (low, high) = places[chosen], band[:, chosen]
        bars: Any = ax.bar(own, high - low, width, low, color=colour, alpha=0.2)
        lines = ax.vlines(own, *pointwise[:, chosen], color=colour)
        points = ax.plot(own, inference.estimate[chosen], marker, color=colour)
        marks += points * bool(name)
        names += [name] * bool(name)
    marks += ax.plot([base], [0], "o", color=GREY, markerfacecolor="white")
    names = [f"{level} interval", f"{level} simultaneous band", *names, "Base period"]

    is_firm = inference.df >= min(_FEW_DF, inference.df.max())
    shown = np.concatenate([band[:, is_firm].ravel(), inference.estimate, [0]])
    margin = _MARGIN * np.ptp(shown)
    ax.set_ylim(shown.min() - 2 * margin, shown.max() + margin)
    if len(times) <= _MOST_COUNTS:
        along_foot: dict[str, Any] = {
            "transform": ax.get_xaxis_transform(),
            "size": 7,
            "color": GREY,
        }
        for place, count in zip(places, caption.counts["treated"], strict=True):
            ax.text(place, 0.015, f"{count:,}", ha="center", **along_foot)
    ax.set_xlim(min(times.min(), base) - 0.7, max(times.max(), base) + 0.7)
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 5, 10]))
    label_axes(
        ax,
        x="Periods since the treatment began"
        + ", with the number treated" * (len(times) <= _MOST_COUNTS),
        y=f"Effect on {caption.outcome}",
    )
    add_legend(
        ax,
        [lines, bars, *marks],
        names,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    return ax
