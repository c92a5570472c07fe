"""The summary of any estimates: their table, and what it says of their intervals."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from tmleformula.errors import listed
from tmleformula.inference.estimate import Rule
from tmleformula.inference.intervals import Inference
from tmleformula.inference.joint import JointTest
from tmleformula.inference.simultaneous import Simultaneous
from tmleformula.inference.sources import FromResamples
from tmleformula.report import frames
from tmleformula.report.caption import Caption, Reading
from tmleformula.report.layout import Detail, Fact, Lead, Summary

_FEW_DF = 60  # From here on, Student's quantile is within about 2% of the normal one.
_INTERVALS = {
    Rule.LOG: "made on the log scale, as is the test of a ratio of 1",
    Rule.RISK: "Wilson's, which holds with few events",
    **{
        rule: "from each arm's Wilson interval, as is the test"
        for rule in Rule
        if rule.compares_risks
    },
    Rule.FRACTION: "made on the log of one less the fraction, as is the test",
    Rule.ANDERSON_RUBIN: "Fieller's, which is unbounded if the divisor may be 0",
}
_FOR_INSTRUMENTS = {
    Rule.ANDERSON_RUBIN: "Anderson-Rubin, valid under a weak instrument, as is the test"
}


def summarise(inference: Inference, caption: Caption, alpha: float, *, details: bool) -> Summary:
    table = frames.estimates(inference, alpha)
    letter = "z" if np.isinf(inference.df).all() else "t"
    # Where the test is not that of the estimate over its error, the column says so.
    plain = table.estimate / table.std_error
    is_plain = np.allclose(table.statistic, plain, equal_nan=True)
    test = [letter if is_plain else f"{letter} from p", f"P>|{letter}|"]
    header = ["", "ratio" if inference.is_log else "coef", "std err", *test]
    rows = []
    for row, (name, values) in enumerate(zip(inference.names, table.to_numpy(), strict=True)):
        estimate, error, statistic, p_value, low, high = values
        figures = _figures([estimate, error, low, high], error)
        test = [
            f"{statistic:.3f}" if abs(statistic) < 1e4 else f"{statistic:.2e}",
            f"{p_value:.3f}",
        ]
        counts = (f"{own[row]:,}" for own in caption.counts.values())
        rows.append((name, *figures[:2], *test, *figures[2:], *counts))
    plain_heading = (
        (("Outcome", caption.outcome), ("No. observations", str(caption.nobs))),
        (("Estimand", caption.estimand), ("Covariance type", caption.cov_type)),
    )
    facts = (*caption.facts, *_interval_facts(inference, caption))
    if caption.reading and len(rows) == 1:
        facts += ((Lead("Result"), _in_words(caption.reading, rows[0], alpha)),)
    if not is_plain:
        meaning = f"the {letter} with this p-value, as the test is not {header[1]} / std err"
        facts += ((header[3], meaning),)
    hidden = Lead if details else Lead | Detail
    return Summary(
        title=caption.title,
        heading=caption.heading or plain_heading,
        leads=tuple(fact for fact in facts if isinstance(fact[0], Lead)),
        facts=tuple(fact for fact in facts if not isinstance(fact[0], hidden)),
        header=(*header, f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]", *caption.counts),
        rows=tuple(rows),
        notes=caption.notes,
    )


def _in_words(reading: Reading, row: Sequence[str], alpha: float) -> str:
    (size, *_, low, high), level = row[1:7], f"{100 * (1 - alpha):g}%"
    if (low, high) == ("-inf", "inf"):
        return f"the data cannot bound it, as the {level} confidence set has no ends"
    points = f", or {100 * float(size):.3g} percentage points" * reading.is_in_points
    return f"{reading.words} {size} ({level} interval: {low} to {high}){points}"


def described_test(test: JointTest) -> str:
    is_f = math.isfinite(test.df_denom)
    name = f"F({test.df_num}, {_df(test.df_denom)})" if is_f else f"chi2({test.df_num})"
    return f"{name} = {test.statistic:.3f}, p = {test.p_value:.3f}"


def _df(df: float) -> str:
    return f"{round(df, 1):g}" if df < 10 else f"{df:.0f}"


def _figures(values: Sequence[float], error: float) -> list[str]:
    """Numbers in one format, with at least three significant digits of their standard error."""
    if not 0 < error < math.inf:
        return [f"{value:.4g}" for value in values]
    largest = max(abs(value) for value in values if math.isfinite(value))
    decimals = max(2 - math.floor(math.log10(error)), 4 if error < 100 else 1)
    if largest < 1e7 and decimals <= 6:
        return [f"{value:.{decimals}f}" for value in values]
    digits = min(max(math.floor(math.log10(largest / error)) + 2, 3), 9)
    return [f"{value:.{3 if value == error else digits}e}" for value in values]


def _interval_facts(inference: Inference, caption: Caption) -> Iterator[Fact]:
    if (df := inference.df).min() < _FEW_DF:
        ends = dict.fromkeys(map(_df, (df.min(), df[np.isfinite(df)].max())))
        yield "Small sample", f"Student's t, with {' to '.join(ends)} degrees of freedom"
    if (sizes := inference.natural(inference.allowance[inference.allowance > 0])).size:
        size = " to ".join(dict.fromkeys(f"{end:.3g}" for end in (sizes.min(), sizes.max())))
        by = f"a factor of {size}" if inference.is_log else size
        nearest = "the p-value is the largest for any estimate within so much of this one"
        yield "Allowance", f"for extrapolation, each limit moves out by {by}, and {nearest}"
    if isinstance(inference, Simultaneous):
        yield "Simultaneous", "the intervals hold for all rows at once, as do the p-values"
        inference = inference.pointwise
    if isinstance(inference, FromResamples):
        yield "Interval", f"percentile, from {len(inference.draws)} resamples, as is the p-value"
        return
    texts = _INTERVALS | (_FOR_INSTRUMENTS if caption.origin.first_stages else {})
    for rule in dict.fromkeys(inference.rules):
        if rule in texts:
            names = list(compress(inference.names, inference.follows(rule)))
            which = f"for {listed(names)}: " if len(names) < len(inference.names) else ""
            label = "Interval" if rule is Rule.ANDERSON_RUBIN else Detail("Interval")
            yield label, which + texts[rule]
