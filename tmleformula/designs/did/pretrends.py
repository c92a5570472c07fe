"""The joint test that the event study is 0 before the treatment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.did.analysis import DidAnalysis, event_times
from tmleformula.designs.did.averages import FEW_TREATED
from tmleformula.errors import counted, listed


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
        Those with no variance, or with fewer than five treated units while others have more.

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
        if not self.rows:
            return "no test, as no earlier event time has any variance"
        left_out = ""
        if self.left_out:
            left_out = f" Left out, for few treated units or no variance: {listed(self.left_out)}"
        tested = counted(len(self.rows), "earlier event time")
        return (
            f"p = {self.pvalue:.3f}, by a joint test of {tested}{'.' if left_out else ''}{left_out}"
        )


def pretrend_test(by_suffix: Mapping[str, DidAnalysis]) -> PretrendTest:
    """One test of every subgroup's rows, whose names end in its suffix."""
    tested, left_out = dict[str, float](), list[str]()
    for suffix, analysis in by_suffix.items():
        study, p_values = analysis.event_study, analysis.event_study.inference.p_value()
        plans = [cells[0].plan for cells in event_times(analysis).values()]
        leads = np.flatnonzero([plan.period < plan.base for plan in plans])
        varies = study.inference.std_error[leads] > 0
        for row, is_tested in zip(
            leads, varies & are_firm(study.treated[leads] * varies), strict=True
        ):
            if is_tested:
                tested[study.inference.names[row] + suffix] = p_values[row]
            else:
                left_out.append(study.inference.names[row] + suffix)
    simes = np.sort(list(tested.values())) * len(tested) / np.arange(1, len(tested) + 1)
    return PretrendTest(float(simes.min()) if tested else np.nan, tuple(tested), tuple(left_out))


def are_firm(treated: Array) -> Array:
    """Whether each earlier event time has five treated units, or else as many as any has."""
    return np.asarray(treated >= min(FEW_TREATED, treated.max(initial=0)))
