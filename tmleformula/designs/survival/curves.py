"""Each arm's adjusted curve, with its intervals, its band and the numbers at risk.

They are those of one analysis, or of several on imputed tables.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.survival.estimate import by_tmle, horizons_of, targeted_curves
from tmleformula.designs.survival.reading import risk_sets
from tmleformula.designs.survival.reading.horizons import time_label, written_time
from tmleformula.designs.survival.risks import shape_of
from tmleformula.designs.survival.shape import Measure
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import Rule
from tmleformula.inference.intervals import Inference
from tmleformula.inference.simultaneous import band
from tmleformula.inference.sources import from_imputations, infer
from tmleformula.sample.build import Groups
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.run import Run

_MOST_TIMES = 200  # With more events, a curve is read at so many quantiles of their times.


@dataclass(frozen=True)
class Jumps:
    """One arm's adjusted curves, as their rises at each event."""

    times: Array
    causes: Array
    rises: Array

    def at(self, measure: Measure) -> Array:
        own = self.rises * np.isin(self.causes, measure.causes)
        passed = self.times.searchsorted(measure.times, "right")
        risks, moments = (np.append(0, np.cumsum(x))[passed] for x in (own, own * self.times))
        return np.asarray(measure.times * risks - moments if measure.is_area else risks)


def jumps_of(run: Run) -> list[list[Jumps]]:
    """For each arm, those of each repeat."""
    found: list[list[Jumps]] = [[] for _ in range(run.sample.n_arms)]
    for fits in run.nuisances.repeats:
        for own, curve in zip(found, targeted_curves(run.sample, fits, run.options), strict=True):
            shape = shape_of(curve)
            own.append(Jumps(shape.times, shape.causes, shape.exact_rises(curve.rises)))
    return found


@dataclass(frozen=True)
class ArmCurve:
    """One arm's, in one subgroup."""

    sample: Sample
    group: int
    arm: int
    table: pd.DataFrame  # With a row for each time.


def competing_columns(sample: Sample) -> list[str]:
    causes = (sample.labels.surv and sample.labels.surv.competing) or ()
    return ["competing"] if len(causes) == 1 else [f"competing[{own.label}]" for own in causes]


def arm_curves(
    analyses: Sequence[Analysis], alpha: float, until: float | None, *, of_any_event: bool = False
) -> Iterator[ArmCurve]:
    """The risk and its limits are those of the event, unless they are to be `of_any_event`."""
    for group, runs in enumerate(zip(*(analysis.runs for analysis in analyses), strict=True)):
        sample, others = runs[0].sample, competing_columns(runs[0].sample)
        times, causes = _times(runs, until), tuple(range(1, len(others) + 2))
        measure = Measure(times, causes if of_any_event else (1,))
        statistic = partial(by_tmle, measures=[measure] * sample.n_arms)
        by_table, jumps = [run.apply(statistic) for run in runs], [jumps_of(run) for run in runs]
        for arm, follow_up in enumerate(risk_sets.by_arm(sample)):
            value = partial(_value, [own[arm] for own in jumps])
            places = arm * len(times) + np.flatnonzero(value(measure) > 0)
            found = [infer([e[places].with_rule(Rule.RISK) for e in own]) for own in by_table]
            columns = _columns(
                from_imputations(found) if found[1:] else found[0], len(times), alpha
            )
            competing = {name: value(Measure(times, (c,))) for c, name in enumerate(others, 2)}
            left = 1 - columns["risk"] - (0 if of_any_event else sum(competing.values()))
            columns |= {**competing, "survival": left.clip(0)}
            lost = value(Measure(times, is_area=True))
            columns |= {"time_lost": lost} if others else {"rmst": times - follow_up.start - lost}
            columns["at_risk"] = risk_sets.count_at_risk(follow_up, times)
            yield ArmCurve(sample, group, arm, pd.DataFrame(columns, pd.Index(times, name="time")))


def _value(by_table: Sequence[Sequence[Jumps]], measure: Measure) -> Array:
    """The median over repeats, and the mean over imputed tables."""
    medians = [np.median([own.at(measure) for own in repeats], axis=0) for repeats in by_table]
    return np.asarray(np.mean(medians, axis=0))


def _times(runs: Sequence[Run], until: float | None) -> Array:
    """The events' times and the horizons, for as long as every arm has enough rows at risk."""
    sample, horizons = runs[0].sample, np.array(horizons_of(runs[0].options))
    follow_up, end = (
        risk_sets.follow_up_of(sample),
        min(risk_sets.end_of(run.sample) for run in runs),
    )
    arms = risk_sets.by_arm(sample)
    if until is None:
        until = max(min(end, *(risk_sets.well_followed(own)[1] for own in arms)), horizons[-1])
    first = max(own.exit[own.cause == 1].min() for own in arms)
    if not first <= until <= end:
        raise TMLEError(
            f"until must be a {time_label(sample)} from {written_time(first)}, when every "
            f"arm{sample.labels.within} has had an event, to {written_time(end)}, when one has "
            f"nobody left. It is {until!r}."
        )
    events = follow_up.exit[(follow_up.cause > 0) & (follow_up.exit <= until)]
    if len(times := np.unique(events)) > _MOST_TIMES:
        shares = np.arange(1, _MOST_TIMES + 1) / _MOST_TIMES
        times = np.quantile(events, shares, method="inverted_cdf")
    ends = [until] if float(written_time(until)) == until else []  # And not just before an event.
    return np.unique([*times, *horizons[horizons <= until], *ends])


def _columns(inference: Inference, size: int, alpha: float) -> dict[str, Array]:
    """`inference` is for the last times. Before an arm's first event its risk is estimated as 0."""

    def padded(values: Array, before: float = 0.0) -> Array:
        return np.pad(values, (size - len(values), 0), constant_values=before)

    (low, high), (band_low, band_high) = inference.limits(alpha), band(inference, alpha)
    # A risk never falls. So a band that holds at all times bounds it by its later upper limits,
    # and by its earlier lower ones.
    band_low = np.maximum.accumulate(padded(band_low))
    band_high = np.minimum.accumulate(padded(band_high, 1)[::-1])[::-1]
    return {
        "risk": padded(inference.estimate),
        "std_error": padded(inference.std_error),
        "conf_low": np.maximum(padded(low), band_low),
        "conf_high": np.minimum(padded(high, high[0]), band_high),
        "band_low": band_low,
        "band_high": band_high,
    }


def curves_table(curves: Sequence[ArmCurve], groups: Groups | None) -> pd.DataFrame:
    treatment, tables = curves[0].sample.labels.treatment, {}
    for curve in curves:
        suffix = "" if groups is None else groups.suffix(curve.group)
        tables[f"{treatment.name}[{treatment.levels[curve.arm]}]{suffix}"] = curve.table
    return pd.concat(tables, names=["term", "time"])
