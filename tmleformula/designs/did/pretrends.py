"""The joint test that the event study is 0 before the treatment."""

from __future__ import annotations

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


def pretrend_test(analysis: DidAnalysis) -> PretrendTest:
    study = analysis.event_study
    inference, names = study.inference, np.array(study.inference.names)
    plans = [cells[0].plan for cells in analysis.event_times().values()]
    is_earlier = np.array([plan.period < plan.base for plan in plans])
    is_tested = is_earlier & (study.treated >= MIN_TREATED) & (inference.std_error > 0)
    ordered = np.sort(inference.p_value()[is_tested])
    simes = ordered * len(ordered) / np.arange(1, len(ordered) + 1)
    return PretrendTest(
        float(simes.min()) if len(simes) else np.nan,
        tuple(names[is_tested].tolist()),
        tuple(names[is_earlier & ~is_tested].tolist()),
    )
