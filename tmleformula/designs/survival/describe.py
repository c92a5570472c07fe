"""The summary's part for a time to an event."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tmleformula.designs.arms import describe as arms
from tmleformula.designs.survival import estimate
from tmleformula.designs.survival.hazards.tasks import timeline_in
from tmleformula.designs.survival.reading import risk_sets
from tmleformula.designs.survival.reading.horizons import time_label, written_time
from tmleformula.engine.rows import worked_out
from tmleformula.report import baseline
from tmleformula.report.layout import Detail, Fact
from tmleformula.report.overlap import overlap_notes
from tmleformula.report.phrases import added_facts, described_model
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Part
from tmleformula.study.run import Run

_MOST_COUNTED = 6  # Horizons, of which the summary gives the rows at risk.
_MAX_FLOORED_SHARE = 0.05  # Of an arm's population, by censoring at the last horizon.
_DIFFERENCES = ("ate", "att", "atc", "rd")
_EFFECTS = {
    "rr": "ratio of the risks",
    "or": "marginal odds ratio of the event",
    "means": "risk under each arm",
    "rmst": "difference in the mean time without the event",
}


def describe(analysis: Analysis, alpha: float) -> Part:
    sample, name = analysis.study.sample, analysis.options.estimand.name
    part, surv = arms.outline(analysis), sample.labels.surv
    entry = f"{surv.entry.label}, " if surv and surv.entry else ""
    title = {"means": "Risks"}.get(
        name, "Risk difference" if name in _DIFFERENCES else part.estimand
    )
    effect = _EFFECTS.get(name, "difference in the risk")
    horizon = written_time(estimate.horizons_of(analysis.options)[0])
    kind = "odds" if name == "or" else "risk"
    measure = f"the {kind} of {sample.labels.outcome}, up to time {horizon},"
    if name == "rmst":
        measure = f"the mean time without the event, up to time {horizon},"
    if name == "rmst" and estimate.has_competing(sample):
        title, effect = "Difference in time lost", "difference in the mean time lost to the event"
        measure = f"the mean time lost to the event, up to time {horizon},"
    who = part.population
    if surv and surv.start is not None:
        who = f"{who or 'those'} with no event by the start"
    return replace(
        part,
        estimand=title,
        measure=measure,
        population=who,
        outcome=f"Surv({entry}{time_label(sample)}, {sample.labels.outcome})",
        effect=f"{effect}, {'up to' if name == 'rmst' else 'by'} each time,",
        facts=(
            *_follow_up_facts(sample),
            *_model_facts(analysis),
            *arms.weight_facts(analysis),
            *_counts(analysis),
        ),
        notes=(*_follow_up_notes(analysis), *overlap_notes(analysis)),
    )


def _follow_up_facts(sample: Sample) -> Iterator[Fact]:
    surv, start = sample.labels.surv, written_time(risk_sets.follow_up_of(sample).start)
    assert surv is not None
    if surv.competing:
        causes = " and ".join(cause.label for cause in surv.competing)
        yield "Competing", f"{causes}. The risk is the chance that the event comes first"
    if surv.start is not None:
        yield "Start", f"{surv.time.label} = {start}, among those who reach it without an event"
    if surv.entry is not None:
        since = "" if surv.start is not None else f" Risks count from {start}."
        assumed = "given the arm and the covariates, when a row enters says nothing of its risk"
        yield "Delayed entry", f"at {surv.entry.label}.{since} It is assumed that, {assumed}"


def _model_facts(analysis: Analysis) -> Iterator[Fact]:
    sample, labels = analysis.study.sample, analysis.runs[0].sample.labels
    assert sample.missing_design is not None
    by_cause = ", for each cause" if estimate.has_competing(sample) else ""
    by_arm = "" if sample.missing_design.arms else ", in each arm"
    yield "Event model", described_model(analysis, "event", labels.outcome_terms) + by_cause
    yield from arms.assignment_facts(analysis)
    fitted = {name for run in analysis.runs for name in run.nuisances.models}
    if "censoring" in fitted:
        yield (
            "Censoring model",
            described_model(analysis, "censoring", labels.missing_terms) + by_arm,
        )
    else:
        yield "Censoring model", "none, as nobody is censored before the last event that counts"
    if "entry" in fitted:
        yield "Entry model", described_model(analysis, "entry", labels.missing_terms) + by_arm
    yield from added_facts(analysis, outcome="event", missing="censoring")
    counts = {timeline_in(run.nuisances.repeats[0]).intervals[-1] + 1 for run in analysis.runs}
    size = " to ".join(dict.fromkeys(map(str, (min(counts), max(counts)))))
    yield Detail("Time"), f"cut into {size} interval{'s' * (size != '1')} for the models"


def _counts(analysis: Analysis) -> Iterator[Fact]:
    sample, horizons = (
        baseline.rows_used(analysis),
        np.array(estimate.horizons_of(analysis.options)),
    )
    follow_up, last = risk_sets.follow_up_of(sample), written_time(horizons[-1])
    has_ended, cause = risk_sets.left_until(follow_up) < horizons[-1], follow_up.cause
    competing = [("Competing events", cause > 1, "by")] * estimate.has_competing(sample)
    for label, is_so, when in (
        ("Events", cause == 1, "by"),
        *competing,
        ("Censored", cause == 0, "before"),
    ):
        counts = (f"{count:.0f}" for count in sample.arm_totals(has_ended & is_so))
        yield label, f"{_by_arm(sample, counts)}, {when} time {last}"
    shown = horizons if len(horizons) <= _MOST_COUNTED else horizons[[0, -1]]
    at_risk = (
        ", ".join(map(str, risk_sets.count_at_risk(own, shown))) for own in risk_sets.by_arm(sample)
    )
    yield "At risk", f"{_by_arm(sample, at_risk)}, at time {', '.join(map(written_time, shown))}"


def _by_arm(sample: Sample, figures: Iterable[str]) -> str:
    return " and ".join(f"{own} ({sample.labels.arm(arm)})" for arm, own in enumerate(figures))


def _follow_up_notes(analysis: Analysis) -> Iterator[str]:
    """Of the arm, in any subgroup, that is worst off at the last horizon."""
    last, runs = estimate.horizons_of(analysis.options)[-1], analysis.runs
    labels = [run.sample.labels for run in runs]
    names = [
        f"{own.arm(arm)}{own.within}" for own in labels for arm in range(runs[0].sample.n_arms)
    ]
    by_arm = [own for run in runs for own in risk_sets.by_arm(run.sample)]
    left = np.array([risk_sets.count_at_risk(own, np.array(last)) for own in by_arm])
    if left.min() < risk_sets.ENOUGH_AT_RISK:
        yield (
            f"The arm {names[left.argmin()]} has only {left.min()} at risk at time "
            f"{written_time(last)}, so the interval there is rough. Earlier times= are safer."
        )
    shares = [share for run in runs for share in _floored_by_censoring(run, last)]
    if max(shares) > _MAX_FLOORED_SHARE:
        yield (
            f"{max(shares):.0%} of the population has almost no chance of being followed to time "
            f"{written_time(last)} in the arm {names[int(np.argmax(shares))]}, so its weights were "
            "capped, and the estimate leans on the event model. Earlier times= are safer."
        )


def _floored_by_censoring(run: Run, time: float) -> Iterator[float]:
    """For each arm, the share of the population whose g G is below the floor, and g is not."""
    for arm, weighted in enumerate(
        estimate.weighted_arms(run.sample, run.nuisances.averaged(), run.options)
    ):
        weighting = weighted.weighting
        below = worked_out(weighting.formulas.below, run.sample.n_rows)
        followed = below[arm % len(below)] * estimate.followed_at(weighted, time)
        is_floored = followed < weighted.floors[estimate.step_at(weighted, time)]
        yield float(np.average(is_floored & ~weighting.is_floored[arm], weights=weighting.members))
