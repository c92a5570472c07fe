"""The event study: effects by time since the treatment began."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.intervals import Inference, check_alpha
from tmleformula.inference.simultaneous import simultaneous
from tmleformula.report.plots.canvas import BLUE, GREY, ORANGE, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_DF = 4  # Fewer than five units give intervals so wide that they would flatten all others.
_MARGIN = 0.08


def plot_event_study(
    inference: Inference, times: Array, base: int, outcome: str, ax: Axes | None, alpha: float
) -> Axes:
    check_alpha(alpha)
    ax = axes(ax, 4.0)
    from matplotlib.ticker import MaxNLocator

    pointwise, band = inference.limits(alpha), simultaneous(inference).limits(alpha)
    level = f"{100 * (1 - alpha):g}%"
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.axvline(-0.5, color=GREY, linewidth=0.8, linestyle=":")
    for chosen, colour in ((times < 0, ORANGE), (times >= 0, BLUE)):
        own, is_last = times[chosen], colour == BLUE
        labels = [f"{level} simultaneous band", f"{level} interval"] if is_last else ["", ""]
        low, high = band[:, chosen]
        ax.bar(own, high - low, 0.5, low, color=colour, alpha=0.2, label=labels[0])
        ax.vlines(own, *pointwise[:, chosen], color=colour, label=labels[1])
        ax.plot(own, inference.estimate[chosen], "o", color=colour)
    ax.plot([base], [0], "o", color=GREY, markerfacecolor="white", label="Base period")

    is_firm = inference.df >= min(_FEW_DF, inference.df.max())
    shown = np.concatenate([band[:, is_firm].ravel(), inference.estimate, [0]])
    margin = _MARGIN * np.ptp(shown)
    ax.set_ylim(shown.min() - margin, shown.max() + margin)
    ax.set_xlim(min(times.min(), base) - 0.7, max(times.max(), base) + 0.7)
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 5, 10]))
    label_axes(ax, x="Periods since the treatment began", y=f"Effect on {outcome}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=9)
    return ax
