"""Estimates with their intervals, one to a line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
    plain,
)
from tmleformula.report.plots.names import estimate_labels, readable
from tmleformula.report.plots.shortening import distinct

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Entry:
    label: str
    side: str
    numbers: pd.Series[float] | None = None  # A row of `summary_frame`, or None for a heading.
    is_main: bool = False
    is_title: bool = False  # Of a part that has headings of its own.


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


def annotated_forest(
    entries: Sequence[Entry], inference: Inference, caption: Caption, ax: Axes | None, alpha: float
) -> Axes:
    """With headings, and each line's text at the right."""
    blank = pd.Series(np.nan, ["estimate", "conf_low", "conf_high"])
    table = pd.DataFrame([blank if own.numbers is None else own.numbers for own in entries])
    ax = axes(ax, 1.2 + 0.26 * len(table), 8)
    names, is_main = [own.label for own in entries], [own.is_main for own in entries]
    _forest(inference, caption, table, names, is_main, ax, alpha, "")
    once = list(dict.fromkeys(names))  # A label may come again, under another heading.
    shown = dict(zip(once, distinct(once, 45), strict=True))
    ax.set_yticklabels([plain(shown[name]) for name in names])
    right = ax.secondary_yaxis("right")
    size = ax.get_yticklabels()[0].get_fontsize()
    right.set_yticks(range(len(entries)), [plain(own.side) for own in entries], fontsize=size)
    for side in (ax, right):
        side.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    right.spines["right"].set_visible(False)
    for label, own in zip(ax.get_yticklabels(), entries, strict=True):
        label.set_fontweight("bold" if own.numbers is None or own.is_main else "normal")
        label.set_color(BLUE if own.is_main or own.is_title else "black")
    if sum(is_main) == 1:
        ax.axvline(table["estimate"].iloc[is_main.index(True)], color=BLUE, lw=0.8, ls="dotted")
    return ax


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
