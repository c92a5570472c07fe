"""What the covariates leave of the outcome, against what they leave of a dose."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tmleformula.arrays import sum_by
from tmleformula.errors import TMLEError
from tmleformula.report.plots.canvas import (
    STYLES,
    add_legend,
    axes,
    label_axes,
)
from tmleformula.report.plots.names import readable
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import offered

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESIDUAL_BINS = 20


def plot_residuals(analysis: Analysis, ax: Axes | None) -> Axes:
    sample, labels = analysis.study.sample, analysis.study.sample.labels
    if sample.dose is None:
        raise TMLEError(
            f"The plot of residuals is for a dose, and {labels.exposure.name} has arms. "
            "See plot_overlap() and plot_balance()."
        )
    ax, groups = axes(ax, 3.8), analysis.study.groups
    points, names = [], []
    for group, run in enumerate(analysis.runs):
        dose, outcome = offered(run.design.residuals)(run.sample, run.nuisances.averaged())
        weights, n_bins = run.sample.weights, min(_RESIDUAL_BINS, max(len(dose) // 10, 2))
        # Rows with one residual share a bin, whatever their order in the table.
        cuts = np.quantile(dose, np.arange(1, n_bins) / n_bins)
        bins = np.unique(cuts.searchsorted(dose), return_inverse=True)[1]
        sums = sum_by(np.array([dose, outcome, np.ones(len(dose))]) * weights, bins)
        x, y = sums[:2] / sums[2]
        colour, marker = STYLES[group % len(STYLES)]
        names.append("Mean of a bin" if groups is None else groups.described(group))
        points += ax.plot(x, y, marker, color=colour, markersize=5)
        slope = (weights * dose) @ outcome / (weights @ dose**2)
        ax.plot(x[[0, -1]], slope * x[[0, -1]], color=colour, linewidth=1)
    add_legend(
        ax,
        points,
        names,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2,
        frameon=False,
        borderpad=0,
    )
    label_axes(
        ax,
        x=f"{readable(labels.exposure.name)}, less what the covariates predict",
        y=f"{readable(labels.outcome)}, less what they predict",
    )
    return ax
