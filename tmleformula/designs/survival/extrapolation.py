"""The part of a population that is never followed as far as a horizon, or never in an arm."""

from __future__ import annotations

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.censoring import WeightedArm
from tmleformula.designs.survival.hazards.tasks import timeline_in
from tmleformula.designs.survival.reading.risk_sets import follow_up_of
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.targeting.extrapolation import MAX_SHARE, Gaps, unrepresented


def _known_until(sample: Sample, fits: Fits) -> Array:
    """For each row, the last horizon by which its outcome is known."""
    follow_up, times = follow_up_of(sample), np.append(timeline_in(fits).times, np.inf)
    next_event = times[times.searchsorted(follow_up.exit, "right")]
    return np.where(follow_up.cause > 0, np.inf, np.nextafter(next_event, -np.inf))


def censored(sample: Sample, fits: Fits, options: Options) -> Gaps | None:
    """By the last horizon. A row's expected censoring is its arm's hazard, while it is followed."""
    assert options.times is not None
    is_known, timeline = _known_until(sample, fits) >= options.times[-1], timeline_in(fits)
    if is_known.all():
        return None
    spells, excess = timeline.censoring, np.zeros(sample.n_rows)
    counts = np.arange(spells.n_intervals) <= timeline.intervals_at(options.times[-1]) + 1
    for arm in range(sample.n_arms):
        at_risk, leaving = spells.totals(1.0 * (is_own := sample.arm == arm))
        expected = spells.while_at_risk(counts * leaving / np.where(leaving > 0, at_risk, 1))
        excess += is_own * (spells.on_leaving(1.0 * counts) - expected)
    return Gaps(is_known, excess)


def unrepresented_by(weighted: WeightedArm, times: Array, options: Options) -> Array | None:
    """The share of the population that an arm's weights leave out, at each time."""
    if options.unrepresented is None:
        return None
    weighting, sample = weighted.weighting, weighted.weighting.sample
    in_arms = sample.arm == np.arange(sample.n_arms)[:, None]
    always = unrepresented(weighting, in_arms).rows
    known = np.where(in_arms, _known_until(sample, weighting.fits), -np.inf)
    until = np.full(in_arms.shape, np.inf)  # For how long each of a row's levels has an example.
    for factor in sample.factors:
        for own, in_arm in zip(until, known, strict=True):
            by_level = np.full(factor.codes.max() + 1, -np.inf)
            np.maximum.at(by_level, factor.codes, in_arm)
            np.minimum(own, by_level[factor.codes], out=own)

    def shares(always: Array, until: Array) -> Array:
        order, members = until.argsort(), weighting.members / weighting.members.sum()
        lost = np.append(0, np.cumsum((members * (1 - always))[order]))
        return np.asarray(members @ always + lost[until[order].searchsorted(times)])

    fails = shares(always.max(axis=0), until.min(axis=0)) > MAX_SHARE
    return np.asarray(fails * shares(always[weighted.arm], until[weighted.arm]))
