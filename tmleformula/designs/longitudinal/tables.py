"""Each strategy over time: its mean outcome, and its support."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from tmleformula.designs.longitudinal.analysis import Analysis, means_by
from tmleformula.designs.longitudinal.estimate import by_sequence
from tmleformula.designs.longitudinal.support import Following
from tmleformula.inference.estimate import Rule
from tmleformula.inference.simultaneous import band
from tmleformula.inference.sources import from_imputations, infer


def _each(analysis: Analysis) -> Iterator[tuple[str, Following]]:
    groups = analysis.reading.groups
    for group, part in enumerate(analysis.parts):
        name, suffix = (
            part.cohort.rows.labels.treatment.name,
            groups.suffix(group) if groups else "",
        )
        for following in part.followings(analysis.options):
            yield f"{name}[{following.strategy.name}]{suffix}", following


def _index(analysis: Analysis, periods: Sequence[int]) -> pd.Index:
    cohort = analysis.reading.cohort
    return cohort.periods.values.take(cohort.first + np.array(periods)).rename("time")


def curves(analyses: Sequence[Analysis], alpha: float) -> pd.DataFrame:
    """Up to the last horizon, from one table or from several imputed ones."""
    first, tables = analyses[0], {}
    cohort, options = first.reading.cohort, first.options
    periods = np.flatnonzero(cohort.is_measured[: first.horizons[-1] + 1]).tolist()
    rule = Rule.RISK if cohort.rows.is_binary and options.vcov == "hc3" else Rule.WALD
    for by_table in zip(*map(_each, analyses), strict=True):
        means = (
            means_by(partial(by_sequence, options=options), [own], periods) for _, own in by_table
        )
        found = [infer([own.with_rule(rule)]) for own in means]
        inference, (term, following) = (
            from_imputations(found) if found[1:] else found[0],
            by_table[0],
        )
        columns = {
            "risk" if cohort.is_survival else "mean": inference.estimate,
            "std_error": inference.std_error,
            **dict(zip(("conf_low", "conf_high"), inference.limits(alpha), strict=True)),
            **dict(zip(("band_low", "band_high"), band(inference, alpha), strict=True)),
            "followers": [following.followers(period).sum() for period in periods],
        }
        tables[term] = pd.DataFrame(columns, _index(first, periods))
    return pd.DataFrame(pd.concat(tables, names=["term", "time"]))


def support(analysis: Analysis) -> pd.DataFrame:
    periods, tables = range(analysis.horizons[-1] + 1), {}
    for term, following in _each(analysis):
        cohort, followers = following.history.cohort, np.array([*map(following.followers, periods)])
        columns = {
            "units": cohort.is_seen[periods].sum(axis=1),
            "followers": followers.sum(axis=1),
            "effective_size": [following.effective_followers(period) for period in periods],
            "unrepresented": following.unrepresented(periods[-1]).cumsum(),
        }
        if cohort.is_survival:
            columns["events"] = (followers & (cohort.outcome[periods] == 1)).sum(axis=1)
        tables[term] = pd.DataFrame(columns, _index(analysis, periods))
    return pd.DataFrame(pd.concat(tables, names=["term", "time"]))
