"""How far the arms' covariates differ, before and after weighting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from tmleformula.errors import TMLEError
from tmleformula.report import frames
from tmleformula.report.plots.canvas import (
    BLUE,
    GREY,
    LEGEND_ABOVE,
    ORANGE,
    axes,
    label_axes,
    label_rows,
)
from tmleformula.report.plots.names import readable
from tmleformula.study.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEVELS = 6  # A term with more columns gets one line, for its worst.
_MAX_BALANCE_ROWS = 80
_INCHES_PER_LABEL = 0.15


def plot_balance(analysis: Analysis, ax: Axes | None) -> Axes:
    table = frames.balance_with_terms(analysis)
    if table.empty:
        raise TMLEError("There are no covariates whose balance could be plotted.")
    title = "Absolute standardised mean difference"
    if table.index.nlevels > 1:
        title += " (largest of the contrasts)"
    table = _worst_by_line(table)
    if len(table) > _MAX_BALANCE_ROWS:
        title += f"\nThe {_MAX_BALANCE_ROWS} least balanced of {len(table):,} columns"
        table = table.loc[table.max(axis=1).nlargest(_MAX_BALANCE_ROWS).index]
    table = table.sort_values("before", ascending=False)
    ax = axes(ax, max(1.6 + 0.25 * min(len(table), 8), 1.2 + _INCHES_PER_LABEL * len(table)))
    places = label_rows(ax, list(table.index))
    ax.hlines(places, table["before"], table["after"], color="0.8", linewidth=1)
    style: dict[str, Any] = {"linestyle": "", "markersize": 5, "clip_on": False}
    ax.plot(
        table["before"],
        places,
        "o",
        mfc="white",
        mec=ORANGE,
        mew=1.3,
        label="Before weighting",
        **style,
    )
    ax.plot(table["after"], places, "D", color=BLUE, label="After weighting", **style)
    ax.axvline(0.1, color=GREY, linestyle="dashed", linewidth=1, label="0.1")
    ax.set_xlim(0, None)
    label_axes(ax, x=title, y="Covariate")
    ax.legend(ncols=3, **LEGEND_ABOVE)
    return ax


def _worst_by_line(table: pd.DataFrame) -> pd.DataFrame:
    """The largest absolute differences for each column, or for each term that has many."""
    names = pd.Series(table.index.get_level_values("covariate"), dtype=object)
    terms = pd.Series(table["model_term"].to_numpy(), dtype=object)
    widths = names.groupby(terms).transform("nunique")
    is_wide = widths > _MAX_LEVELS
    labels = names.map(readable).mask(
        is_wide, terms.map(readable) + widths.map(" (worst of {})".format)
    )
    lines = [names.mask(is_wide, terms).to_numpy(), labels.to_numpy()]
    return table[["before", "after"]].abs().groupby(lines, sort=False).max().droplevel(0)
