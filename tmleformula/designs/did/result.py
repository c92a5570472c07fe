"""The result of `tmle_did`: the overall effect, and its parts by event time, cohort and period."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from tmleformula import options
from tmleformula.designs.did import describe as report
from tmleformula.designs.did.analysis import DidAnalysis, event_times, grouped
from tmleformula.designs.did.bounds import TrendSensitivity, find_trend
from tmleformula.designs.did.cells import Cell
from tmleformula.designs.did.comparison import balance_table, compare
from tmleformula.designs.did.not_offered import NOT_OFFERED, NotOfferedError
from tmleformula.designs.did.notes import few_units_notes, lone_notes, overlap_warning
from tmleformula.designs.did.plot import plot_event_study
from tmleformula.designs.did.pretrends import PretrendTest, pretrend_test
from tmleformula.designs.did.robustness import robustness
from tmleformula.errors import TMLEError
from tmleformula.inference.intervals import Inference, check_alpha
from tmleformula.inference.joining import side_by_side
from tmleformula.inference.units import SamplingDesign, Units
from tmleformula.parallel import computing
from tmleformula.report import added, frames
from tmleformula.report.caption import Caption, attributed, joined_caption
from tmleformula.report.describe import equality_facts
from tmleformula.results.estimates import Estimates
from tmleformula.results.robustness.table import Robustness
from tmleformula.sample.build import Groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Value = TypeVar("_Value")
_Rows: TypeAlias = Mapping[str, Sequence[Cell]]  # The cells that each row of a table averages.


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
    _not_offered: ClassVar = tuple(NOT_OFFERED)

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
        is_used = np.concatenate(
            [
                own.is_used[own.panel.merged.into] if own.panel.merged else own.is_used
                for own in parts
            ]
        )
        rows = np.flatnonzero(is_used) if groups is None else np.concatenate(groups.rows())[is_used]
        return Units(SamplingDesign(len(is_used)), np.sort(rows))

    if not TYPE_CHECKING:  # So that a type checker still refuses names that do not exist.

        def __getattr__(self, name):
            name = "with_estimand" if name == "_retargeted" else name
            if name in NOT_OFFERED:
                raise NotOfferedError(f"tmle_did offers no {name}: {NOT_OFFERED[name]}.")
            return object.__getattribute__(self, name)

    @property
    def formulas(self) -> dict[str, str]:
        """Each model's right-hand side as fitted. As options, they give the same estimate."""
        return added.formulas([own.panel.rows.labels for own in self._parts.values()])

    def event_study(
        self, window: tuple[float, float] | None = None, balanced: bool = False
    ) -> EventStudy:
        """The effect by the number of periods since the treatment began.

        Parameters
        ----------
        window : (low, high), optional
            The first and the last event time to show. By default all.
        balanced : bool
            Whether to keep only the cohorts that are seen through the whole window, so that the
            rows do not differ in whom they are for.

        Returns
        -------
        EventStudy
            `Estimates` with rows such as `event_time[0]`, and their `counts`. The base period has
            no row. For the simultaneous band, call its `simultaneous()`.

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
        rows_of = partial(event_times, window=window, is_balanced=balanced)
        found = self._averaged(rows_of, "ATT by event time")
        cohorts = [
            len({cell.plan.cohort for cell in cells})
            for analysis in self._parts.values()
            for cells in rows_of(analysis).values()
        ]
        caption = replace(found._caption, counts={**found._caption.counts, "cohorts": cohorts})
        if balanced:
            names = self._by_group(_cohorts_in(own, rows_of(own)) for own in self._parts.values())
            facts = (
                ("Balanced", f"cohorts {text}")
                for text in attributed({g: [n] for g, n in names.items()})
            )
            caption = replace(caption, facts=(*caption.facts, *facts))
        return EventStudy(found._inference, caption)

    def sensitivity(
        self,
        M: Any = (0.5, 1, 2),
        event_time: int | None = None,
        window: tuple[float, float] | None = None,
        balanced: bool = False,
        alpha: float = 0.05,
    ) -> TrendSensitivity:
        """How far trends may be from parallel, before the interval holds 0.

        Parameters
        ----------
        M : number or list
            Each step of the trend after the base period is at most so many times the largest step
            before it.
        event_time : int, optional
            The one whose effect is bounded. By default it is the overall effect.
        window, balanced
            As in `event_study`, whose rows give both the earlier steps and the effect.
        alpha : float
            The confidence level is 1 - `alpha`.

        Returns
        -------
        TrendSensitivity
            With `bounds()`, `breakdown` and `plot()`.
        """
        check_alpha(alpha)
        sizes = np.ravel(M)
        if not (
            sizes.dtype.kind in "iuf" and len(sizes) and (np.isfinite(sizes) & (sizes >= 0)).all()
        ):
            raise TMLEError(f"M must be one or more numbers from 0 up, not {M!r}.")
        name = next(iter(self._parts.values())).panel.rows.labels.treatment.name
        if event_time is not None:
            name = f"event_time[{options.whole_number('event_time', event_time, 0)}]"
        with computing():
            trends = {
                name + suffix: find_trend(own, event_times(own, window, balanced), event_time)
                for suffix, own in self._parts.items()
            }
        return TrendSensitivity(trends, tuple(np.unique(sizes) * 1.0), alpha, self._caption.outcome)

    def robustness(self, alpha: float = 0.05, n_jobs: int | None = None) -> Robustness:
        """The robustness appendix for this design. It is called as `TMLEResult.robustness` is."""
        check_alpha(alpha)
        with computing():
            return robustness(self, self._parts, alpha, options.read_jobs(n_jobs))

    def balance(self, means: bool = False) -> pd.DataFrame:
        """How the treated differ from their controls, `before` and `after` weighting.

        Each is a mean over the treated cells, in standard deviations of the controls. With `means`,
        it also has those of the controls, as `before[0]`, and of the treated, as `before[1]`.
        """
        with computing():
            tables = {suffix: balance_table(own) for suffix, own in self._parts.items()}
        table = tables.get("")
        if table is None:
            table = pd.concat(tables.values(), keys=self.params.index, names=["term"])
        return table if means else table[["before", "after"]]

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
        """The overall effect by the familiar estimators.

        Returns
        -------
        pandas.DataFrame
            The columns of `summary_frame`, by estimator. `TWFE`, `Imputation` and `Sun-Abraham`
            are regressions with fixed effects and the covariates, with their usual standard errors.
            They have none with few treated units or one control, where those are far too small.

        Examples
        --------
        >>> from causaldata import castle
        >>> from tmleformula import tmle_did
        >>> df = castle.load_pandas().data
        >>> df["law"] = df.groupby("sid").lag0.cummax()
        >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
        >>> list(res.compare().index)
        ['Unadjusted', 'TWFE', 'Imputation', 'Sun-Abraham', 'G-computation', 'IPW', 'AIPW', 'TMLE']
        """
        with computing():
            found = {suffix: compare(own) for suffix, own in self._parts.items()}
            names = next(iter(found.values()))
            joined = {name: _joined({s: own[name] for s, own in found.items()}) for name in names}
            return frames.comparison(joined, alpha)

    def plot_event_study(
        self,
        ax: Axes | None = None,
        alpha: float = 0.05,
        window: tuple[float, float] | None = None,
        balanced: bool = False,
    ) -> Axes:
        """Draw `event_study`, with pointwise intervals, the simultaneous band and the counts.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, that of a new figure.
        alpha : float
            The confidence level is 1 - `alpha`.
        window, balanced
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
        rows = (event_times(own, window, balanced).values() for own in parts)
        times = self._by_group(
            np.array([cells[0].plan.event_time for cells in own]) for own in rows
        )
        study, base = self.event_study(window, balanced), -1 - next(iter(parts)).anticipation
        with computing():
            return plot_event_study(study._inference, times, base, study._caption, ax, alpha)

    def _averaged(self, rows_of: Callable[[DidAnalysis], _Rows], estimand: str) -> Estimates:
        inferences, notes, counts = {}, [], []
        with computing():
            for suffix, analysis in self._parts.items():
                found = analysis.averaged(rows := rows_of(analysis))
                counts += found.treated.tolist()
                cells, inferences[suffix] = list(chain(*rows.values())), found.inference
                notes.append([*lone_notes(analysis, cells, found), *few_units_notes(analysis)])
            inference = _joined(inferences)
        said = tuple(attributed(self._by_group(notes)))
        caption = self._caption.derived(estimand, report.base_fact(analysis), notes=said)
        return Estimates(
            inference, replace(caption, title=self._caption.title, counts={"treated": counts})
        )


class EventStudy(Estimates):
    """What `DiDResult.event_study` returns."""

    @property
    def counts(self) -> pd.DataFrame:
        """For each row, the number of `treated` units or clusters, and of `cohorts`."""
        return pd.DataFrame(self._caption.counts, self.params.index)


def _cohorts_in(analysis: DidAnalysis, rows: _Rows) -> str:
    cohorts = np.unique([cell.plan.cohort for cells in rows.values() for cell in cells])
    return analysis.panel.periods.listed(cohorts)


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
