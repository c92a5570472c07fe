"""The result of `subgroups()`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import pandas as pd

from tmleformula.parallel import computing
from tmleformula.report.caption import Caption
from tmleformula.report.describe import describe_derived
from tmleformula.report.paper.subgroups import Findings, plot_subgroups, subgroup_table
from tmleformula.report.paper.table import PaperTable
from tmleformula.report.phrases import arm_titles
from tmleformula.results.estimates import Estimates
from tmleformula.sample.characteristics import Characteristic
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import offered
from tmleformula.study.one_at_a_time import analyse_levels, interaction_p_value, joined

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Subgroups(Estimates):
    """The overall effect, and that in each level that is not too thin. It prints as its table.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
    >>> list(res.subgroups("sex").params.index)
    ['exercise', 'exercise:sex[0]', 'exercise:sex[1]']
    """

    _findings: Findings

    def table(self, alpha: float = 0.05) -> PaperTable:
        """With counts, each variable's test of interaction, and a blank row for a thin level."""
        with computing():
            return subgroup_table(self._findings, self._inference, self._caption, alpha)

    def frame(self) -> pd.DataFrame:
        """The table's numbers."""
        return self.table().frame()

    def as_text(self) -> str:
        """The table as plain text."""
        return self.table().as_text()

    def as_markdown(self) -> str:
        """The table in Markdown."""
        return self.table().as_markdown()

    def as_latex(self) -> str:
        """The table in LaTeX."""
        return self.table().as_latex()

    def as_html(self) -> str:
        """The table in HTML."""
        return self.table().as_html()

    def plot_effects(self, ax: Axes | None = None, alpha: float = 0.05) -> Axes:
        """Draw the table as a forest plot."""
        with computing():
            return plot_subgroups(self._findings, self._inference, self._caption, ax, alpha)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def subgroups(analysis: Analysis, variables: Sequence[Characteristic]) -> Subgroups:
    found, terms = analyse_levels(analysis, variables), analysis.analytic.names
    p_values: dict[tuple[str, str], float] = {}
    for variable, members in groupby(found[1:], lambda own: own.variable):
        levels = list(members)
        p_values |= {(t, variable): interaction_p_value(levels, j) for j, t in enumerate(terms)}
    inference, part = joined(found), offered(analysis.design.describe)(analysis, 0.05)
    notes = [f"No estimate for {s.variable} = {s.level}. {s.reason}" for s in found if s.reason]
    caption: Caption = describe_derived(analysis, part, inference, notes)
    titles = tuple(arm_titles(analysis.study.sample.labels)) or ("N",)
    return Subgroups(inference, caption, Findings(found, terms, titles, p_values))
