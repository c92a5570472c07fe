"""Each strategy's curve, and its support, with a panel for each subgroup."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.longitudinal.analysis import Analysis
from tmleformula.report.plots.canvas import (
    LINES,
    STYLES,
    add_legend,
    label_axes,
    label_columns,
    panels,
)
from tmleformula.report.plots.names import readable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _each(
    analysis: Analysis, table: pd.DataFrame, all_axes: list[Axes]
) -> Iterator[tuple[Axes, int, Array, pd.DataFrame]]:
    """Each curve's panel, strategy, places along the axis, and rows."""
    from matplotlib.ticker import MaxNLocator

    cohort, groups = analysis.reading.cohort, analysis.reading.groups
    for place, (_, own) in enumerate(table.groupby("term", sort=False)):
        group, strategy = divmod(place, len(cohort.strategies))
        ax, times = all_axes[group], own.index.get_level_values("time")
        label_axes(
            ax, x=readable(cohort.periods.column), title=groups.described(group) if groups else ""
        )
        if not cohort.periods.are_numbers:
            label_columns(
                ax, [cohort.periods.names[j] for j in cohort.periods.values.get_indexer(times)]
            )
        else:
            ax.xaxis.set_major_locator(
                MaxNLocator(7, steps=[1, 2, 5, 10], integer=bool((times.to_numpy() % 1 == 0).all()))
            )
        yield (
            ax,
            strategy,
            times.to_numpy(float) if cohort.periods.are_numbers else np.arange(len(times)),
            own,
        )


def plot_curves(
    analysis: Analysis,
    table: pd.DataFrame,
    ax: Axes | None,
    alpha: float,
    *,
    simultaneous: bool,
    as_survival: bool,
) -> Axes:
    cohort, all_axes, lines = analysis.reading.cohort, panels(ax, len(analysis.parts), 3.8, 3), {}
    limits, is_steps = "band" if simultaneous else "conf", cohort.is_survival
    for panel, strategy, x, own in _each(analysis, table, all_axes):
        values = own[[own.columns[0], f"{limits}_low", f"{limits}_high"]].to_numpy().T
        if is_steps:  # From the start of the first period, and a little past the end of the last.
            step = x[1] - x[0] if len(x) > 1 else 1
            x, values = (
                np.array([x[0] - step, *x, x[-1] + step / 4]),
                np.pad(np.pad(values, ((0, 0), (1, 0))), ((0, 0), (0, 1)), "edge"),
            )
        line, low, high = 1 - values if as_survival else values
        colour, marker = STYLES[strategy % len(STYLES)]
        panel.fill_between(
            x, low, high, step="post" if is_steps else None, color=colour, alpha=0.2, linewidth=0
        )
        style: dict[str, Any] = {"drawstyle": "steps-post"} if is_steps else {"marker": marker}
        (lines[strategy],) = panel.plot(
            x, line, color=colour, linestyle=LINES[strategy % len(LINES)], **style
        )
    outcome = readable(cohort.rows.labels.outcome)
    what = (
        f"Survival, free of {outcome}"
        if as_survival
        else f"Risk of {outcome}"
        if is_steps
        else f"Mean of {outcome}"
    )
    shaded = f"{100 * (1 - alpha):g}% {'simultaneous band' if simultaneous else 'interval'}"
    label_axes(all_axes[0], y=f"{what} ({shaded})")
    add_legend(
        all_axes[0], [*lines.values()], [own.name for own in cohort.strategies], frameon=False
    )
    return all_axes[0]


def plot_support(analysis: Analysis, table: pd.DataFrame, ax: Axes | None) -> Axes:
    cohort, all_axes, lines = analysis.reading.cohort, panels(ax, len(analysis.parts), 3.8, 3), {}
    for panel, strategy, x, own in _each(analysis, table, all_axes):
        colour, marker = STYLES[strategy % len(STYLES)]
        (lines[strategy],) = panel.plot(x, own.followers, color=colour, marker=marker, markersize=4)
        panel.plot(x, own.effective_size, color=colour, linestyle="dashed")
    all_axes[0].set_ylim(0, None)
    label_axes(all_axes[0], y="Followers, and their effective size (dashed)")
    add_legend(
        all_axes[0], [*lines.values()], [own.name for own in cohort.strategies], frameon=False
    )
    return all_axes[0]
