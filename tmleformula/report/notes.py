"""The notes under a summary, in words that an applied user can act on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tmleformula.errors import counted
from tmleformula.estimation.diagnostics import overlap
from tmleformula.estimation.inference import AndersonRubin, Percentile
from tmleformula.estimation.population import Problem
from tmleformula.report.analysis import Analysis

_MAX_FLOORED_SHARE = 0.01
_WEAK_F = 10


def notes(analysis: Analysis, alpha: float = 0.05) -> tuple[str, ...]:
    return (
        *analysis.row_notes,
        *_population_notes(analysis),
        *analysis.nuisances.notes,
        *_inference_notes(analysis, alpha),
    )


def overlap_warning(analysis: Analysis) -> str | None:
    """What to tell a user whose target population the data do not cover."""
    shares, labels = analysis.overlap.floored_shares, analysis.sample.labels
    if shares.max() <= _MAX_FLOORED_SHARE:
        return None
    within = "" if labels.by is None else f" with {labels.by} = {labels.groups[shares.argmax()]}"
    observed = "" if analysis.sample.observed is None else " with an observed outcome"
    return (
        f"Poor overlap: {shares.max():.1%} of the target population{within} has almost no chance "
        f"of being in some arm of {labels.exposure.name}{observed}, so the estimate leans on the "
        f"outcome model's extrapolation. {_overlap_advice(analysis)}"
    )


def _overlap_advice(analysis: Analysis) -> str:
    def is_covered(problem: Problem) -> bool:
        return bool(overlap(problem).floored_shares.max() <= _MAX_FLOORED_SHARE)

    problem, sample, trim = analysis.problem(), analysis.sample, analysis.procedure.trim
    if "missing" in problem.fits and is_covered(
        replace(problem, fits={"treatment": problem.fits["treatment"]})
    ):
        return "Keep to the kinds of row whose outcome is sometimes observed."
    option = "trim=0.1" if (trim or 0) < 0.1 else "a larger trim"
    advice = f"{option} to keep to the rows that could be in any arm."
    if problem.among is None and sample.n_arms == 2 and sample.uptake is None:
        for name, arm in (("att", 1), ("atc", 0)):
            if is_covered(replace(problem, among=arm)):
                return f'The data support estimand="{name}". Or use {advice}'
    return f"Use {advice}"


def _population_notes(analysis: Analysis) -> Iterator[str]:
    sample, procedure = analysis.sample, analysis.procedure
    if procedure.trim is not None and (count := procedure.sample.n_rows - sample.n_rows):
        yield (
            f"trim={procedure.trim:g} dropped {counted(count, 'row')} with an extreme propensity. "
            "The population has changed: the estimate is for the rows that remain."
        )
    if sample.observed is not None:
        count = int((~sample.observed).sum())
        yield (
            f"{counted(count, 'row')} with a missing outcome kept, on the assumption that it is "
            "missing at random given the outcome model's terms."
        )
    if not sample.outcome_design.varying:
        yield (
            f"outcome_model leaves out {sample.labels.exposure.name}, so the estimate rests on "
            "the treatment model alone. Add it there to be doubly robust."
        )
    if count := analysis.overlap.floored_rows:
        low, high = analysis.overlap.floors.min(), analysis.overlap.floors.max()
        floor = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
        yield f"{counted(count, 'row')} had an arm's probability floored, at {floor}."
    if warning := overlap_warning(analysis):
        yield warning


def _inference_notes(analysis: Analysis, alpha: float) -> Iterator[str]:
    inference = analysis.inference
    if isinstance(inference, Percentile) and inference.failed:
        tried = len(inference.draws) + inference.failed
        yield f"{inference.failed} of {tried} bootstrap resamples failed and were left out."
    if isinstance(inference, AndersonRubin):
        ends = zip(
            analysis.row_names, inference.first_stage_f(), *inference.roots(alpha), strict=True
        )
        for name, strength, low, high, is_bounded in ends:
            weak = f"The instrument is weak for {name} (F = {strength:.3g})"
            if not is_bounded:
                exact = (
                    "the whole line"
                    if np.isnan(low)
                    else f"(-inf, {low:.4g}] and [{high:.4g}, inf)"
                )
                yield f"{weak}, and the {100 * (1 - alpha):g}% confidence set is {exact}."
            elif strength < _WEAK_F:
                yield f"{weak}. Trust the interval and the p-value, not the standard error."
