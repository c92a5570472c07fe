"""An effect along one covariate, with a band that holds everywhere at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tmleformula.inference.intervals import Inference
from tmleformula.inference.simultaneous import simultaneous
from tmleformula.report.plots.canvas import (
    GREY,
    LEGEND_ABOVE,
    LINES,
    STYLES,
    add_legend,
    axes,
    label_axes,
    label_columns,
)
from tmleformula.report.plots.names import readable
from tmleformula.study.analysis import Analysis
from tmleformula.study.heterogeneity import Curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DODGE = 0.4  # The width, in levels, over which several effects' points are spread.


def plot_heterogeneity(
    analysis: Analysis,
    covariate: str,
    fitted: tuple[Inference, Sequence[Curve]],
    ax: Axes | None,
    alpha: float,
) -> Axes:
    ax, (inference, by_group) = axes(ax, 3.8), fitted
    names = analysis.analytic.names
    curves = [curve for curve in by_group for _ in range(len(names) // len(by_group))]
    values = np.vstack([inference.estimate, simultaneous(inference).limits(alpha)])
    pieces = np.split(values, np.cumsum([len(curve) for curve in curves])[:-1], axis=1)
    levels = list(dict.fromkeys(level for curve in curves for level in curve.levels))
    grids = [curve.grid for curve in curves if curve.grid is not None]
    is_smooth = bool(grids)
    lines = []
    for place, (curve, (estimate, low, high)) in enumerate(zip(curves, pieces, strict=True)):
        colour, marker = STYLES[place % len(STYLES)]
        if curve.grid is not None:
            ax.fill_between(curve.grid, low, high, color=colour, alpha=0.2, linewidth=0)
            lines += ax.plot(curve.grid, estimate, color=colour, ls=LINES[place % len(LINES)])
            continue
        if is_smooth:  # A subgroup in which the number has few values shares the others' axis.
            x = np.array(curve.levels, grids[0].dtype)
        else:
            shift = _DODGE * ((place + 0.5) / len(curves) - 0.5)
            x = np.array([levels.index(level) for level in curve.levels]) + shift
        ax.vlines(x, low, high, colour, linewidth=1.5)
        lines += ax.plot(x, estimate, marker, color=colour)
    if not is_smooth:
        label_columns(ax, levels)
    elif grids[0].dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        dates = ConciseDateFormatter(ax.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates)
    labels, is_contrast = analysis.study.sample.labels, analysis.options.estimand.is_contrast
    if is_contrast:
        ax.axhline(0, color=GREY, linestyle="dashed", linewidth=1)
    if len(names) > 1:
        add_legend(ax, lines, [readable(name) for name in names], ncols=2, **LEGEND_ABOVE)
    what = f"Effect of {readable(labels.treatment.name)} on" if is_contrast else "Mean of"
    band = f"{100 * (1 - alpha):g}% simultaneous {'band' if is_smooth else 'intervals'}"
    label_axes(ax, x=covariate, y=f"{what} {readable(labels.outcome)}\n({band})")
    return ax
