"""The summary's part for a time to an event."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tmleformula.designs.arms import describe as arms
from tmleformula.designs.survival.estimate import on_grid, weighted_arms
from tmleformula.designs.survival.reading.horizons import count_at_risk, is_left_at, written_time
from tmleformula.engine.rows import worked_out
from tmleformula.report import baseline
from tmleformula.report.layout import Fact
from tmleformula.report.overlap import overlap_notes
from tmleformula.report.phrases import added_facts, described_model
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Part
from tmleformula.study.run import Run

_FEW_LEFT = 10  # With fewer rows at a horizon, one more event moves the curve by over a tenth.
_MAX_FLOORED_SHARE = 0.05  # Of an arm's population, by censoring at the last horizon.
_DIFFERENCES = ("ate", "att", "atc", "rd")
_EFFECTS = {
    "rr": "ratio of the risks",
    "or": "marginal odds ratio of the event",
    "means": "risk under each arm",
    "rmst": "difference in the mean time without the event",
}


def describe(analysis: Analysis, alpha: float) -> Part:
    labels, name = analysis.study.sample.labels, analysis.options.estimand.name
    part = arms.outline(analysis)
    title = "Risk difference" if name in _DIFFERENCES else part.estimand
    effect = _EFFECTS.get(name, "difference in the risk")
    return replace(
        part,
        estimand="Risks" if name == "means" else title,
        outcome=f"Surv({labels.time}, {labels.outcome})",
        effect=f"{effect}, {'up to' if name == 'rmst' else 'by'} each time,",
        facts=(*_model_facts(analysis), *arms.weight_facts(analysis), *_counts(analysis)),
        notes=(*_follow_up_notes(analysis), *overlap_notes(analysis)),
    )


def _model_facts(analysis: Analysis) -> Iterator[Fact]:
    sample, labels = analysis.study.sample, analysis.runs[0].sample.labels
    yield "Event model", described_model(analysis, "event", labels.outcome_terms)
    yield "Treatment model", described_model(analysis, "treatment", labels.treatment_terms)
    if any("censoring" in run.nuisances.models for run in analysis.runs):
        assert sample.missing_design is not None
        model = described_model(analysis, "censoring", labels.missing_terms)
        yield "Censoring model", model + ("" if sample.missing_design.arms else ", in each arm")
    else:
        yield "Censoring model", "none, as nobody is censored before the last event that counts"
    yield from added_facts(analysis, outcome="event", missing="censoring")
    grids = [on_grid(run.untrimmed, run.options).grid for run in analysis.runs]
    is_exact = all(grid.is_exact for grid in grids)
    yield "Time", f"cut at {'every time' if is_exact else 'quantiles of the times'} of an event"


def _counts(analysis: Analysis) -> Iterator[Fact]:
    sample, horizons = baseline.rows_used(analysis), analysis.options.times
    assert sample.time is not None
    assert horizons is not None
    has_ended, last = ~is_left_at(sample, horizons[-1]), written_time(horizons[-1])
    for label, status in (("Events", 1), ("Censored", 0)):
        counts = sample.arm_totals(has_ended & (sample.outcome == status))
        when = f"{'by' if status else 'before'} time {last}"
        yield label, f"{_by_arm(sample, (f'{count:.0f}' for count in counts))}, {when}"
    at_risk = (", ".join(map(str, row)) for row in count_at_risk(sample, np.array(horizons)))
    yield "At risk", f"{_by_arm(sample, at_risk)}, at time {', '.join(map(written_time, horizons))}"


def _by_arm(sample: Sample, figures: Iterable[str]) -> str:
    return " and ".join(f"{own} ({sample.labels.arm(arm)})" for arm, own in enumerate(figures))


def _follow_up_notes(analysis: Analysis) -> Iterator[str]:
    """Of the arm, in any subgroup, that is worst off at the last horizon."""
    assert analysis.options.times is not None
    last = analysis.options.times[-1]
    cells = [(run, arm) for run in analysis.runs for arm in range(run.sample.n_arms)]
    names = [f"{run.sample.labels.arm(arm)}{run.sample.labels.within}" for run, arm in cells]
    left = np.concatenate([count_at_risk(run.sample, np.array([last])) for run in analysis.runs])
    if left.min() < _FEW_LEFT:
        yield (
            f"The arm {names[left.argmin()]} has only {left.min()} at risk at time "
            f"{written_time(last)}, so the interval there is rough. Earlier times= are safer."
        )
    shares = [_floored_by_censoring(run, arm) for run, arm in cells]
    if max(shares) > _MAX_FLOORED_SHARE:
        yield (
            f"{max(shares):.0%} of the population has almost no chance of being followed to time "
            f"{written_time(last)} in the arm {names[int(np.argmax(shares))]}, so its weights were "
            "capped, and the estimate leans on the event model. Earlier times= are safer."
        )


def _floored_by_censoring(run: Run, arm: int) -> float:
    """The share of the population whose g G ends below the floor, though its g is above it."""
    fits = run.nuisances.averaged()
    if "censoring" not in fits:
        return 0.0
    weighted = weighted_arms(run.sample, fits, run.options)[arm]
    below = worked_out(weighted.weighting.formulas.below, run.sample.n_rows)
    followed = below[arm % len(below)] * fits["censoring"].predictions[arm]
    is_floored = (followed < weighted.floors[-1]) & ~weighted.weighting.is_floored[arm]
    return float(np.average(is_floored, weights=weighted.weighting.members))
