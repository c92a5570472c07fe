"""The notes that any design may have, in words that an applied user can act on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import counted, listed, shortened
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.sources import FromResamples
from tmleformula.nuisance.fit import mean_over_repeats
from tmleformula.study.analysis import Analysis
from tmleformula.targeting.extrapolation import CHANCE

_DOMINANT_SHARE = 0.4
_MAX_DOMINANT_NOTES = 3


def row_notes(analysis: Analysis) -> Iterator[str]:
    yield from analysis.study.notes
    if count := analysis.study.sample.n_rows - analysis.units.n_rows:
        yield (
            f"trim={analysis.options.trim:g} dropped {counted(count, 'row')} with an extreme "
            "propensity. The population has changed: the estimate is for the rows that remain."
        )


def fit_notes(analysis: Analysis) -> Iterator[str]:
    # A column counts as dropped only if no subgroup could use it.
    runs, groups = analysis.runs, analysis.study.groups
    dropped = {
        c.name: None for c in runs[0].nuisances.dropped if not (groups and c.term in groups.terms)
    }
    for run in runs[1:]:
        own = {column.name for column in run.nuisances.dropped}
        dropped = {name: None for name in dropped if name in own}
    if dropped:
        count = counted(len(dropped), "column")
        yield f"{count} dropped as constant or collinear: {listed(dropped)}."
    yield from dict.fromkeys(note for run in runs for note in run.nuisances.notes)
    if terms := dict.fromkeys(term for run in runs for term in run.sample.labels.terms_as_means):
        which = "outcome model has" if analysis.options.learning.folds is None else "models have"
        note = (
            f"Most levels of {listed(terms)} have too few rows to learn an effect for each. In "
            f"place of their dummies, the {which} their means of the treatment and the covariates."
        )
        if analysis.study.sample.missing_design is not None:
            note += " Dropout that differs between such levels is not fully adjusted for."
        yield note


def inference_notes(analysis: Analysis) -> Iterator[str]:
    resampled = analysis.resampled
    if isinstance(resampled, FromResamples) and resampled.failed:
        tried = len(resampled.draws) + resampled.failed
        yield f"{resampled.failed} of {tried} bootstrap resamples failed and were left out."
    by_group = [run.estimates for run in analysis.runs]
    yield from dominance_notes(by_group, analysis.inference.names, analysis.study.index)


def dominance_notes(
    parts: Sequence[Sequence[Estimate]],
    names: Sequence[str],
    index: pd.Index[Any],
    row: str = "The row with the index",
) -> list[str]:
    """Name any row or cluster that carries much of a variance, and more than chance would.

    `parts` holds each part's repeats, and `names` are those of all the parts' estimates.
    """
    found: dict[str, tuple[float, str]] = {}
    remaining = iter(names)
    for repeats in parts:
        units = repeats[0].units
        by_estimate = zip(*(estimate.each_influence() for estimate in repeats), strict=True)
        for by_repeat, df in zip(by_estimate, repeats[0].degrees_of_freedom(), strict=True):
            influence = mean_over_repeats(by_repeat)
            name, (codes, shares) = next(remaining), units.variance_shares(influence)
            if (share := shares[codes].max()) > max(_DOMINANT_SHARE, _by_chance(codes, df)):
                position = units.positions[shares[codes].argmax()]
                who = f"{row} {index[position : position + 1].tolist()[0]!r}"
                if units.is_clustered:
                    way = units.design.clusters[0]
                    who = f"The cluster {way.name} = {way.labels[way.codes[position]]}"
                found[who] = max(found.get(who, (0.0, "")), (share, name))
    return [
        f"{shortened(who)} carries {share:.0%} of the variance of {name}. Check its values, and "
        "see how the result changes without it."
        for who, (share, name) in sorted(found.items(), key=lambda item: -item[1][0])
    ][:_MAX_DOMINANT_NOTES]


def _by_chance(units: Array, df: float) -> float:
    """The share of a sum of squares that normal noise seldom gives to one unit (Cochran 1941).

    Larger clusters have larger squares, so unequal ones count as fewer.
    """
    from scipy.special import betainccinv

    variances = np.bincount(units) ** 2.0
    count = max(min(df + 1, variances.sum() ** 2 / (variances @ variances)), 2)
    return float(betainccinv(0.5, (count - 1) / 2, CHANCE / count))
