"""Estimates with their intervals, one to a line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tmleformula.inference.intervals import Inference
from tmleformula.inference.simultaneous import Simultaneous
from tmleformula.report import frames
from tmleformula.report.caption import Caption
from tmleformula.report.plots.canvas import (
    BLUE,
    GREY,
    axes,
    label_axes,
    label_log_axis,
    label_rows,
)
from tmleformula.report.plots.names import estimate_labels, readable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_effects(inference: Inference, caption: Caption, ax: Axes | None, alpha: float) -> Axes:
    table = frames.estimates(inference, alpha)
    names = estimate_labels(inference.names, caption.outcomes)
    return _forest(inference, caption, table, names, [True] * len(table), ax, alpha, "Term")


def plot_comparison(
    by_estimator: Mapping[str, Inference], caption: Caption, ax: Axes | None, alpha: float
) -> Axes:
    table, ours = frames.comparison(by_estimator, alpha), by_estimator["TMLE"]
    names = list(table.index)
    if table.index.nlevels > 1:
        table = table.iloc[np.arange(len(table)).reshape(-1, len(ours.names)).T.ravel()]
        names = [f"{readable(term)}: {estimator}" for estimator, term in table.index]
    is_ours = [name == "TMLE" for name in table.index.get_level_values("estimator")]
    return _forest(ours, caption, table, names, is_ours, ax, alpha, "Estimator")


def _forest(
    inference: Inference,
    caption: Caption,
    table: pd.DataFrame,
    names: list[str],
    is_ours: Sequence[bool],
    ax: Axes | None,
    alpha: float,
    ylabel: str,
) -> Axes:
    ax = axes(ax, 1.3 + (0.35 if len(table) <= 12 else 0.22) * len(table))
    is_ratio, places = inference.is_log, label_rows(ax, names)
    ax.set_xscale("log" if is_ratio else "linear")
    if caption.is_contrast:
        ax.axvline(int(is_ratio), color=GREY, linestyle="dashed", linewidth=1)
    rows = table[["estimate", "conf_low", "conf_high"]].to_numpy()
    for place, (estimate, low, high), ours in zip(places, rows, is_ours, strict=True):
        colour = BLUE if ours else GREY
        if np.isinf([low, high]).any():
            ax.axhline(place, color=colour, linestyle="dotted")
            ax.annotate(
                "unbounded",
                (1, place),
                (0, 3),
                ax.get_yaxis_transform(),
                "offset points",
                ha="right",
                size=8,
            )
        else:
            ax.plot([low, high], [place, place], color=colour, linewidth=1.5)
        ax.plot(
            estimate, place, "D" if ours else "o", color=colour, mfc=colour if ours else "white"
        )
    if is_ratio:
        label_log_axis(ax)
    outcome, level = readable(caption.outcome), f"{100 * (1 - alpha):g}%"
    title = caption.estimand if caption.outcomes else f"{caption.estimand}, {outcome}"
    if isinstance(inference, Simultaneous):
        label_axes(ax, x=f"{title}\n({level} simultaneous intervals)", y=ylabel)
    else:
        label_axes(ax, x=f"{title} ({level} confidence interval)", y=ylabel)
    return ax
