"""The result of `tmle_did`: the overall effect, and its parts by event time, cohort and period."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Real
from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from tmleformula.designs.did import describe as report
from tmleformula.designs.did.analysis import DidAnalysis, compare, grouped
from tmleformula.designs.did.cells import Cell
from tmleformula.designs.did.notes import few_units_notes, lone_notes, overlap_warning
from tmleformula.designs.did.plot import plot_event_study
from tmleformula.designs.did.pretrends import PretrendTest, pretrend_test
from tmleformula.errors import TMLEError
from tmleformula.inference.intervals import Inference
from tmleformula.inference.joining import side_by_side
from tmleformula.inference.units import SamplingDesign, Units
from tmleformula.parallel import computing
from tmleformula.report import added, frames
from tmleformula.report.caption import Caption, attributed, joined_caption
from tmleformula.report.describe import equality_facts
from tmleformula.results.estimates import Estimates
from tmleformula.sample.build import Groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Value = TypeVar("_Value")
_Rows: TypeAlias = Mapping[str, Sequence[Cell]]  # The cells that each row of a table averages.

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
        "each cell has its own effects. Use by_cohort(), or by=",
    ),
    **dict.fromkeys(
        (
            "strategies",
            "dose_response",
            "plot_dose_response",
            "quantiles",
            "plot_quantiles",
            "mediation",
        ),
        "parallel trends identify only a difference in means, for the treated",
    ),
    **dict.fromkeys(
        ("baseline_table", "effect_table", "flow_table", "subgroups"),
        "its rows are units in periods, and not arms. See the summary, by_cohort() and by=",
    ),
    **dict.fromkeys(("randomization_test", "attrition_bounds"), "nothing was assigned at random"),
    **dict.fromkeys(
        ("first_stage", "reduced_form", "compliers", "overid_test"), "it has no instrument"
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
    """What `tmle_did` returns. Its row, or each subgroup's, is the ATT over treated unit-periods.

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

    _parts: Mapping[str, DidAnalysis]  # Each subgroup's, under what its rows' names end in.
    _groups: Groups | None
    _not_offered: ClassVar = tuple(_NOT_OFFERED)

    @classmethod
    def _of(cls, analyses: Sequence[DidAnalysis], groups: Groups | None) -> Self:
        parts = {groups.suffix(g) if groups else "": own for g, own in enumerate(analyses)}
        inference = _joined({suffix: own.overall.inference for suffix, own in parts.items()})
        return cls(inference, report.brief_caption(analyses), parts, groups)

    def _full_caption(self, alpha: float = 0.05) -> Caption:
        parts = list(self._parts.values())
        captions = self._by_group(report.full_caption(own, parts) for own in parts)
        joined = joined_caption(captions, self.nobs)
        facts = (*joined.facts, *equality_facts(self._inference, len(captions), "effects"))
        return replace(joined, facts=facts)

    def _by_group(self, values: Iterable[_Value]) -> dict[str, _Value]:
        return {self._groups.described(g) if self._groups else "": v for g, v in enumerate(values)}

    def _overlap_warning(self) -> str | None:
        return overlap_warning(max(self._parts.values(), key=lambda own: own.uncovered))

    @property
    def _rows(self) -> Units:
        """Among the rows that every outcome was read from."""
        parts, groups = list(self._parts.values()), self._groups
        is_used = np.concatenate([own.is_used for own in parts])
        rows = np.flatnonzero(is_used) if groups is None else np.concatenate(groups.rows())[is_used]
        return Units(SamplingDesign(len(is_used)), np.sort(rows))

    if not TYPE_CHECKING:  # So that a type checker still refuses names that do not exist.

        def __getattr__(self, name):
            name = "with_estimand" if name == "_retargeted" else name
            if name in _NOT_OFFERED:
                raise NotOfferedError(f"tmle_did offers no {name}: {_NOT_OFFERED[name]}.")
            return object.__getattribute__(self, name)

    @property
    def formulas(self) -> dict[str, str]:
        """Each model's right-hand side as fitted. As options, they give the same estimate."""
        return added.formulas([own.panel.rows.labels for own in self._parts.values()])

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
        return self._averaged(partial(_event_times, window=window), "ATT by event time")

    def by_cohort(self) -> Estimates:
        """Each cohort's effect over its treated periods, in rows such as `cohort[2007]`."""
        return self._averaged(partial(_by, field="cohort"), "ATT by cohort")

    def by_period(self) -> Estimates:
        """The effect on those treated by each period, in rows such as `period[2008]`."""
        return self._averaged(partial(_by, field="period"), "ATT by period")

    def cells(self) -> Estimates:
        """Each cohort's effect in each period, in rows such as `cohort[2007]:period[2008]`."""
        return self._averaged(_each_cell, "ATT by cohort and period")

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
            return pretrend_test(self._parts)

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
            found = {suffix: compare(own) for suffix, own in self._parts.items()}
            names = next(iter(found.values()))
            joined = {name: _joined({s: own[name] for s, own in found.items()}) for name in names}
            return frames.comparison(joined, alpha)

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
        parts = self._parts.values()
        rows = (_event_times(own, window).values() for own in parts)
        times = self._by_group(
            np.array([cells[0].plan.event_time for cells in own]) for own in rows
        )
        inference, base = self.event_study(window)._inference, -1 - next(iter(parts)).anticipation
        with computing():
            return plot_event_study(inference, times, base, self._caption.outcome, ax, alpha)

    def _averaged(self, rows_of: Callable[[DidAnalysis], _Rows], estimand: str) -> Estimates:
        inferences, notes = {}, []
        with computing():
            for suffix, analysis in self._parts.items():
                found = analysis.averaged(rows := rows_of(analysis))
                cells, inferences[suffix] = list(chain(*rows.values())), found.inference
                notes.append([*lone_notes(analysis, cells, found), *few_units_notes(analysis)])
            inference = _joined(inferences)
        said = tuple(attributed(self._by_group(notes)))
        caption = self._caption.derived(estimand, report.base_fact(analysis), notes=said)
        return Estimates(inference, replace(caption, title=self._caption.title))


def _joined(by_suffix: Mapping[str, Inference]) -> Inference:
    if "" in by_suffix:
        return by_suffix[""]
    names = [name + suffix for suffix, own in by_suffix.items() for name in own.names]
    return side_by_side(list(by_suffix.values()), names)


def _by(analysis: DidAnalysis, field: str) -> _Rows:
    names, cells = analysis.panel.periods.names, analysis.treated_cells
    return grouped(cells, attrgetter(f"plan.{field}"), lambda period: f"{field}[{names[period]}]")


def _each_cell(analysis: DidAnalysis) -> _Rows:
    names = analysis.panel.periods.names
    return {
        f"cohort[{names[cell.plan.cohort]}]:period[{names[cell.plan.period]}]": [cell]
        for cell in analysis.cells
    }


def _event_times(analysis: DidAnalysis, window: tuple[float, float] | None) -> _Rows:
    rows = analysis.event_times()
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
