"""The result of `tmle_did`: the overall effect, and its parts by event time, cohort and period."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tmleformula.designs.did.analysis import DidAnalysis, compare, grouped
from tmleformula.designs.did.cells import Cell
from tmleformula.designs.did.pretrends import PretrendTest, pretrend_test
from tmleformula.errors import TMLEError
from tmleformula.parallel import computing
from tmleformula.report import added, frames
from tmleformula.report.caption import Caption
from tmleformula.report.parts import did as report
from tmleformula.report.parts.did_notes import few_units_notes, lone_notes
from tmleformula.report.plots.event_study import plot_event_study
from tmleformula.results.estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_EACH_CELL = "each cohort and period has its own rows and models. See the summary's notes"
# What the result of `tmle` has and this one lacks, and why.
_NOT_OFFERED = {
    "bootstrap": "a resample can lose a small cohort. The default standard error is a jackknife",
    "sensitivity": "its bounds are for one pair of models, not for many cells. See pretrend_test()",
    "with_estimand": "parallel trends identify only a difference, and only for the treated",
    "plot_comparison": "the estimators are compared in a table. Use compare()",
    "influence": "influence values lack the noise of a lone unit. Use cov_params() or t_test()",
    **dict.fromkeys(
        ("heterogeneity", "plot_heterogeneity"),
        "each cell has its own effects. Use by_cohort(), or one call for each group",
    ),
    **dict.fromkeys(("balance", "plot_balance", "plot_overlap", "plot_residuals"), _OF_EACH_CELL),
    **dict.fromkeys(
        ("predictions", "learner_weights", "outcome_fit", "treatment_fit"), _OF_EACH_CELL
    ),
}


class NotOfferedError(TMLEError, AttributeError):
    """A refusal that `hasattr`, and `getattr` with a default, take for a missing attribute."""


@dataclass(frozen=True, repr=False, eq=False)
class DiDResult(Estimates):
    """What `tmle_did` returns. Its one row is the ATT over all treated unit-periods.

    Examples
    --------
    >>> from causaldata import castle
    >>> from tmleformula import tmle_did
    >>> df = castle.load_pandas().data
    >>> df["law"] = df.groupby("sid").lag0.cummax()
    >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
    >>> res.params.round(4).to_dict()
    {'law': 0.0968}
    """

    _analysis: DidAnalysis

    def _full_caption(self, alpha: float = 0.05) -> Caption:
        return report.full_caption(self._analysis)

    if not TYPE_CHECKING:  # So that a type checker still refuses names that do not exist.

        def __getattr__(self, name):
            if name in _NOT_OFFERED:
                raise NotOfferedError(f"tmle_did offers no {name}: {_NOT_OFFERED[name]}.")
            return object.__getattribute__(self, name)

    @property
    def formulas(self) -> dict[str, str]:
        """Each model's right-hand side as fitted. As options, they give the same estimate."""
        return added.formulas([self._analysis.panel.rows.labels])

    def event_study(self, window: tuple[float, float] | None = None) -> Estimates:
        """The effect by the number of periods since the treatment began.

        Parameters
        ----------
        window : (low, high), optional
            The first and the last event time to show. By default all.

        Returns
        -------
        Estimates
            With rows such as `event_time[0]`. The base period has none. For the simultaneous
            band, call its `simultaneous()`.

        Examples
        --------
        >>> from causaldata import castle
        >>> from tmleformula import tmle_did
        >>> df = castle.load_pandas().data
        >>> df["law"] = df.groupby("sid").lag0.cummax()
        >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
        >>> list(res.event_study((-2, 1)).params.index)
        ['event_time[-2]', 'event_time[0]', 'event_time[1]']
        """
        return self._averaged(self._event_times(window), "ATT by event time")

    def by_cohort(self) -> Estimates:
        """Each cohort's effect over its treated periods, in rows such as `cohort[2007]`."""
        names, cells = self._analysis.panel.periods.names, self._analysis.treated_cells
        rows = grouped(cells, lambda cell: cell.plan.cohort, lambda g: f"cohort[{names[g]}]")
        return self._averaged(rows, "ATT by cohort")

    def by_period(self) -> Estimates:
        """The effect on those treated by each period, in rows such as `period[2008]`."""
        names, cells = self._analysis.panel.periods.names, self._analysis.treated_cells
        rows = grouped(cells, lambda cell: cell.plan.period, lambda t: f"period[{names[t]}]")
        return self._averaged(rows, "ATT by period")

    def cells(self) -> Estimates:
        """Each cohort's effect in each period, in rows such as `cohort[2007]:period[2008]`."""
        names = self._analysis.panel.periods.names
        rows = {
            f"cohort[{names[cell.plan.cohort]}]:period[{names[cell.plan.period]}]": [cell]
            for cell in self._analysis.cells
        }
        return self._averaged(rows, "ATT by cohort and period")

    def pretrend_test(self) -> PretrendTest:
        """Test that the trends were parallel before the treatment.

        Returns
        -------
        PretrendTest
            With `pvalue`, by Simes's rule, and the `rows` that were tested or `left_out`.

        Examples
        --------
        >>> from causaldata import castle
        >>> from tmleformula import tmle_did
        >>> df = castle.load_pandas().data
        >>> df["law"] = df.groupby("sid").lag0.cummax()
        >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
        >>> res.pretrend_test().left_out
        ('event_time[-9]', 'event_time[-8]')
        """
        with computing():
            return pretrend_test(self._analysis)

    def compare(self, alpha: float = 0.05) -> pd.DataFrame:
        """The overall effect by the familiar estimators, on the same cells and nuisance fits.

        Returns
        -------
        pandas.DataFrame
            The columns of `summary_frame`, by estimator. `TWFE` is the regression with two-way
            fixed effects and the covariates, on all complete rows, with its usual standard error.
            It has none with one treated unit or one control, where that is far too small.

        Examples
        --------
        >>> from causaldata import castle
        >>> from tmleformula import tmle_did
        >>> df = castle.load_pandas().data
        >>> df["law"] = df.groupby("sid").lag0.cummax()
        >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
        >>> list(res.compare().index)
        ['Unadjusted', 'TWFE', 'G-computation', 'IPW', 'AIPW', 'TMLE']
        """
        with computing():
            return frames.comparison(compare(self._analysis), alpha)

    def plot_event_study(
        self, ax: Axes | None = None, alpha: float = 0.05, window: tuple[float, float] | None = None
    ) -> Axes:
        """Draw `event_study(window)`, with pointwise intervals and the simultaneous band.

        An interval that rests on two to four units can be very wide, and may run past the axis.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, that of a new figure.
        alpha : float
            The confidence level is 1 - `alpha`.
        window : (low, high), optional
            As in `event_study`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from causaldata import castle
        >>> from tmleformula import tmle_did
        >>> df = castle.load_pandas().data
        >>> df["law"] = df.groupby("sid").lag0.cummax()
        >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
        >>> res.plot_event_study().get_ylabel()
        'Effect on l_homicide'
        """
        times = np.array([cells[0].plan.event_time for cells in self._event_times(window).values()])
        inference, base = self.event_study(window)._inference, -1 - self._analysis.anticipation
        with computing():
            return plot_event_study(inference, times, base, self._caption.outcome, ax, alpha)

    def _event_times(self, window: tuple[float, float] | None) -> dict[str, list[Cell]]:
        rows = self._analysis.event_times()
        if window is None:
            return rows
        ends = list(window) if isinstance(window, list | tuple) else []
        if len(ends) != 2 or not all(isinstance(end, Real) for end in ends):
            raise TMLEError(f"window must be two event times, such as (-3, 3), not {window!r}.")
        times = {name: cells[0].plan.event_time for name, cells in rows.items()}
        if kept := {name: rows[name] for name, time in times.items() if ends[0] <= time <= ends[1]}:
            return kept
        raise TMLEError(
            f"window={window!r} holds no row. The event times run from {min(times.values())} to "
            f"{max(times.values())}, without the base period."
        )

    def _averaged(self, rows: Mapping[str, Sequence[Cell]], estimand: str) -> Estimates:
        analysis, cells = self._analysis, [cell for own in rows.values() for cell in own]
        with computing():
            found = analysis.averaged(rows)
        notes = (*lone_notes(analysis, cells, found), *few_units_notes(analysis))
        caption = self._caption.derived(estimand, report.base_fact(analysis), notes=notes)
        return Estimates(found.inference, replace(caption, title=self._caption.title))
