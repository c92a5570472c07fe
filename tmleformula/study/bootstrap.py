"""The nonparametric bootstrap of a whole analysis, from its design matrices."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import EstimationError, TMLEError
from tmleformula.inference.sources import from_resamples
from tmleformula.inference.units import Grouping, Units
from tmleformula.parallel import parallel_map
from tmleformula.sample.small_levels import find_tiny_factors
from tmleformula.study.analysis import Analysis
from tmleformula.study.run import rerun

_MAX_FAILED = 0.05


def bootstrap(analysis: Analysis, reps: int, seed: int, n_jobs: int | None) -> Analysis:
    _check_valid(analysis)
    shared = (analysis, _drawn_units(analysis), seed)
    outputs = parallel_map(_resample, shared, range(reps), n_jobs, "Bootstrap")
    failures = Counter(output for output in outputs if isinstance(output, str))
    if failures.total() > _MAX_FAILED * reps:
        raise EstimationError(
            f"{failures.total()} of {reps} resamples failed, which is over {_MAX_FAILED:.0%}, so "
            f"the rest would understate the uncertainty. One said: {failures.most_common(1)[0][0]}"
        )
    draws = np.array([output for output in outputs if not isinstance(output, str)])
    drawn = from_resamples(analysis.analytic, draws, failures.total())
    return replace(analysis, resampled=drawn)


def _check_valid(analysis: Analysis) -> None:
    if not analysis.options.learning.is_glm:
        raise TMLEError(
            "The bootstrap is not valid with machine learners: they fit a resample's repeated "
            "rows differently from new ones. Use the cross-fitted standard errors, and "
            "repeats= to average over the splits."
        )
    if len(analysis.units.clusters) > 1:
        raise TMLEError(
            "The bootstrap draws whole clusters, and two-way clusters cut across each other. "
            "Use the default jackknife."
        )
    if np.isinf(analysis.analytic.limits(0.05)).any():
        raise EstimationError(
            "The instrument is so weak that the confidence set is unbounded. A bootstrap "
            "interval is always bounded, so it would be wrong."
        )


def _drawn_units(analysis: Analysis) -> Units:
    """The sampling design, in which tiny levels are drawn whole, as "hc3" leaves them out."""
    sample = analysis.study.sample
    units, tiny = sample.units, find_tiny_factors(sample.outcome_design)
    if not tiny or units.is_clustered or units.design.strata is not None:
        return units
    codes = np.full(units.design.n_rows, -1)
    codes[units.positions] = tiny[0].codes
    levels = Grouping(tiny[0].term, codes, pd.RangeIndex(codes.max() + 1))
    return Units(replace(units.design, clusters=(levels,)), units.rows)


def _resample(data: tuple[Analysis, Units, int], rep: int) -> Array | str:
    """One resample's estimates, or why it has none."""
    analysis, units, seed = data
    copies, factors = units.resample(np.random.default_rng([seed, rep]))
    values = []
    for run in analysis.runs:
        places = run.untrimmed.units.places_in(units)
        rows = np.repeat(np.arange(len(places)), copies[places])
        try:
            repeats = rerun(
                run, run.untrimmed.take(rows, factors[places][rows]), run.design.estimate
            )
        except TMLEError as error:
            return str(error)
        values.append(np.median([estimate.value for estimate in repeats], axis=0))
    return np.concatenate(values)
