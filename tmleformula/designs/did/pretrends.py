"""The joint test that the event study is 0 before the treatment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tmleformula.designs.did.analysis import DidAnalysis
from tmleformula.errors import counted, listed

MIN_TREATED = 5  # With fewer, a p-value rests on normal noise, or on equal noise.


@dataclass(frozen=True, repr=False)
class PretrendTest:
    """Simes's test that every event time before the base period has an effect of 0.

    Attributes
    ----------
    pvalue : float
        NaN if no row could be tested.
    rows : tuple of str
        The rows of the event study that were tested.
    left_out : tuple of str
        Those with fewer than five treated units, or with no variance.

    Examples
    --------
    >>> from causaldata import castle
    >>> from tmleformula import tmle_did
    >>> df = castle.load_pandas().data
    >>> df["law"] = df.groupby("sid").lag0.cummax()
    >>> res = tmle_did("l_homicide ~ law", df, unit="sid", time="year")
    >>> len(res.pretrend_test().rows)
    6
    """

    pvalue: float
    rows: tuple[str, ...]
    left_out: tuple[str, ...]

    def __repr__(self) -> str:
        if not self.rows and not self.left_out:
            return "no test, as no period comes before the base period"
        few = f"fewer than {MIN_TREATED} treated units"
        if not self.rows:
            return f"no test, as each earlier event time has {few}, or no variance"
        left_out = (
            f" Left out, for {few} or no variance: {listed(self.left_out)}" if self.left_out else ""
        )
        tested = counted(len(self.rows), "earlier event time")
        return (
            f"p = {self.pvalue:.3f}, by Simes's test of {tested}{'.' if left_out else ''}{left_out}"
        )


def pretrend_test(by_suffix: Mapping[str, DidAnalysis]) -> PretrendTest:
    """One test of every subgroup's rows, whose names end in its suffix."""
    tested, left_out = dict[str, float](), list[str]()
    for suffix, analysis in by_suffix.items():
        study, p_values = analysis.event_study, analysis.event_study.inference.p_value()
        is_testable = (study.treated >= MIN_TREATED) & (study.inference.std_error > 0)
        for row, (name, (cell, *_)) in enumerate(analysis.event_times().items()):
            if cell.plan.period < cell.plan.base and is_testable[row]:
                tested[name + suffix] = p_values[row]
            elif cell.plan.period < cell.plan.base:
                left_out.append(name + suffix)
    simes = np.sort(list(tested.values())) * len(tested) / np.arange(1, len(tested) + 1)
    return PretrendTest(float(simes.min()) if tested else np.nan, tuple(tested), tuple(left_out))
