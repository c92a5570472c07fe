"""Bounds on an effect, if trends need not be parallel (after Rambachan and Roth 2023).

Each step of the trend after the base period is at most M times the largest step before it. A bound
is then the estimate plus or minus a multiple of one earlier step, so the union of all such
combinations' intervals holds it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.did.analysis import DidAnalysis
from tmleformula.designs.did.cells import Cell
from tmleformula.designs.did.pretrends import are_firm
from tmleformula.errors import TMLEError
from tmleformula.inference.intervals import imbens_manski
from tmleformula.keywords import checking_methods
from tmleformula.report.baseline import figure
from tmleformula.report.plots.canvas import GREY, STYLES, add_legend, axes, label_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_M = 1e6


@dataclass(frozen=True)
class Trend:
    """An effect, and then each step of the trend before the base period."""

    values: Array
    covariance: Array
    df: Array
    allowance: Array
    reach: float  # The mean number of steps from the base period to the effect's.

    def bounds(self, m: float, alpha: float) -> tuple[float, float, float, float]:
        """The two bounds, and their confidence limits."""
        slopes = np.array([[-1], [1]]) * m * self.reach
        centres = self.values[0] + slopes * self.values[1:]
        own, earlier = self.covariance[0, 0], slopes**2 * self.covariance.diagonal()[1:]
        errors = np.sqrt((own + earlier + 2 * slopes * self.covariance[0, 1:]).clip(0))
        with np.errstate(divide="ignore"):
            df = (own + earlier) / (own / self.df[0] + earlier / self.df[1:])
        widest = errors.flat[[centres.argmin(), centres.argmax()]].max()
        margins = imbens_manski(np.ptp(centres) / widest, df, alpha) * errors
        margins += self.allowance[0] + np.abs(slopes) * self.allowance[1:]
        return centres.min(), centres.max(), (centres - margins).min(), (centres + margins).max()

    def breakdown(self, alpha: float) -> float:
        """The least M at which the interval holds 0."""
        from scipy.optimize import brentq

        def gap(m: float) -> float:
            *_, low, high = self.bounds(m, alpha)
            return max(low, -high)

        if gap(0) <= 0:
            return 0.0
        return float(brentq(gap, 0, MOST_M)) if gap(MOST_M) < 0 else np.inf


def find_trend(
    analysis: DidAnalysis, rows: Mapping[str, Sequence[Cell]], event_time: int | None
) -> Trend:
    """`rows` are an event study's. The effect is over its treated cells, or one event time's."""
    base = -1 - analysis.anticipation
    leads = {name: cells for name, cells in rows.items() if cells[0].plan.event_time < base}
    cells = [cell for own in rows.values() for cell in own if cell.plan.event_time >= 0]
    cells = [cell for cell in cells if event_time in (None, cell.plan.event_time)]
    if not leads:
        raise TMLEError(
            "sensitivity() measures a later break by the earlier ones, and no period comes before "
            f"the base period{analysis.panel.rows.labels.within}. Any window= must hold one."
        )
    if not cells:
        raise TMLEError(
            f"No treated period has that event time{analysis.panel.rows.labels.within}. Any "
            "window= must hold it."
        )
    # A step between two rows of a few units each would be mostly their noise.
    leads = dict(compress(leads.items(), are_firm(analysis.averaged(leads).treated)))
    found = analysis.averaged({"effect": cells, **leads}).inference
    times = [*(own[0].plan.event_time for own in leads.values()), base]
    matrix = np.eye(len(times))
    matrix[1:] = (np.eye(len(times), k=1) - matrix)[1:] / np.diff(times)[:, None]
    reach = np.average([c.plan.event_time - base for c in cells], weights=[c.size for c in cells])
    return Trend(
        matrix @ found.estimate,
        matrix @ found.covariance @ matrix.T,
        np.where(matrix != 0, found.df, np.inf).min(axis=1),
        np.abs(matrix) @ found.allowance,
        float(reach),
    )


@checking_methods
@dataclass(frozen=True, repr=False, eq=False)
class TrendSensitivity:
    """What `DiDResult.sensitivity` returns. It prints as a short report.

    Examples
    --------
    >>> from causaldata import organ_donations
    >>> from tmleformula import tmle_did
    >>> df = organ_donations.load_pandas().data.eval("first = 4 * (State == 'California')")
    >>> res = tmle_did("Rate ~ first", df, unit="State", time="Quarter_Num")
    >>> list(res.sensitivity(M=[1, 2]).bounds().index)
    [1.0, 2.0]
    """

    _trends: Mapping[str, Trend]  # By the effect's name, which differs between subgroups.
    _m: tuple[float, ...]
    _alpha: float
    _outcome: str

    @property
    def breakdown(self) -> float | pd.Series[float]:
        """The least M at which the interval holds 0. Under `by`, a Series."""
        found = {name: trend.breakdown(self._alpha) for name, trend in self._trends.items()}
        return pd.Series(found) if len(found) > 1 else next(iter(found.values()))

    def bounds(self) -> pd.DataFrame:
        """For each M: the `estimate`, `lower`, `upper`, `conf_low` and `conf_high`."""
        table = pd.concat({name: self._table(own, self._m) for name, own in self._trends.items()})
        return table.rename_axis(["term", "M"]) if len(self._trends) > 1 else table.droplevel(0)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the bounds and their interval, from M = 0 to the largest that was asked for."""
        ax, marks = axes(ax, 3.8), []
        grid = np.linspace(0, max(self._m) or 1, 41)
        ax.axhline(0, color=GREY, linestyle="dashed", linewidth=1)
        for number, trend in enumerate(self._trends.values()):
            table, colour = self._table(trend, grid.tolist()), STYLES[number % len(STYLES)][0]
            band = ax.fill_between(
                grid, table.conf_low, table.conf_high, color=colour, alpha=0.2, lw=0
            )
            marks.append(ax.plot(grid, table[["lower", "upper"]], color=colour)[0])
            if 0 < (breakdown := trend.breakdown(self._alpha)) <= grid[-1]:
                ax.plot(breakdown, 0, "o", color=colour)
        names = list(self._trends) if len(marks) > 1 else ["Bounds"]
        level = f"{100 * (1 - self._alpha):g}% interval"
        add_legend(ax, [*marks, band], [*names, level], loc="upper left", frameon=False)
        ax.set_xlim(0, grid[-1])
        x = "M: each later step of the trend, over the largest earlier one"
        label_axes(ax, x=x, y=f"Effect on {self._outcome}")
        return ax

    def _table(self, trend: Trend, values: Sequence[float]) -> pd.DataFrame:
        rows = [(trend.values[0], *trend.bounds(m, self._alpha)) for m in values]
        columns = ["estimate", "lower", "upper", "conf_low", "conf_high"]
        return pd.DataFrame(rows, pd.Index(values, name="M"), columns)

    def __repr__(self) -> str:
        lines = [
            "Bounds, if each later step of the trend is at most M times the largest earlier one"
        ]
        for name, trend in self._trends.items():
            largest, breakdown = (
                figure(np.abs(trend.values[1:]).max()),
                trend.breakdown(self._alpha),
            )
            verdict = f"holds 0 from M = {breakdown:.3g}" if breakdown else "holds 0 even at M = 0"
            lines.append(f"{name}: the largest earlier step is {largest}. The interval {verdict}.")
        return "\n".join([*lines, self.bounds().to_string(float_format=figure)])
