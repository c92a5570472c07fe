"""The phrases of a summary that designs share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tmleformula.report.added import described_additions
from tmleformula.report.baseline import figure
from tmleformula.report.caption import Reading
from tmleformula.report.layout import Fact
from tmleformula.report.plots.names import readable
from tmleformula.sample.record import Labels, Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.estimands import Estimand

_MAX_TERMS = 40
_MAX_GROUPS = 6


def described_model(analysis: Analysis, nuisance: str, terms: Sequence[str]) -> str:
    more = [f"{len(terms) - _MAX_TERMS} more terms"] if len(terms) > _MAX_TERMS else []
    written = " + ".join([*terms[:_MAX_TERMS], *more]) or "intercept only"
    return f"{model_kind(analysis, nuisance)}: {written}"


def added_facts(analysis: Analysis, **names: str) -> Iterator[Fact]:
    """`names` says what this design calls any of the three models."""
    if analysis.options.learning.checked_in(analysis.study.sample):
        yield from described_additions([run.sample.labels for run in analysis.runs], names)


def model_kind(analysis: Analysis, nuisance: str) -> str:
    """Such as "logistic", from the first subgroup that has this model."""
    return next(
        r.nuisances.models[nuisance] for r in analysis.runs if nuisance in r.nuisances.models
    )


def described_outcome(analysis: Analysis) -> str:
    sample = analysis.study.sample
    return f"{sample.labels.outcome} ({'binary' if sample.is_binary else 'continuous'})"


def measure_of(sample: Sample, estimand: Estimand) -> str:
    """Such as "the mean of y"."""
    kind = "odds" if estimand.name == "or" else "chance" if sample.is_binary else "mean"
    return f"the {kind} of {sample.labels.outcome}"


def reading(cause: str, measure: str, estimand: Estimand, *, is_for_all: bool) -> Reading | None:
    """Unless the effect `is_for_all`, the line before this says whom it is for."""
    if not (estimand.is_ratio or estimand.is_difference):
        return None
    verb, whom = "multiply" if estimand.is_ratio else "change", "" if is_for_all else "for them, "
    is_in_points = estimand.is_difference and measure.startswith(("the chance", "the risk"))
    return Reading(f"{whom}{cause} is estimated to {verb} {measure} by", is_in_points)


def observed_facts(analysis: Analysis) -> Iterator[Fact]:
    """The plain mean outcome of each subgroup's population, where that is known in every row."""
    groups, means = analysis.study.groups, []
    for group, run in enumerate(analysis.runs[:_MAX_GROUPS]):
        if (sample := run.sample).observed is not None:
            return
        members = sample.weights if run.overlap is None else run.weighting().members
        where = "" if groups is None else f" ({groups.described(group)})"
        means.append(figure(float(np.average(sample.outcome, weights=members))) + where)
    yield "Observed mean", "; ".join(means + ["and more"] * (len(analysis.runs) > _MAX_GROUPS))


def arm_titles(labels: Labels) -> list[str]:
    """An arm's label alone, where that is a word that says what it is."""
    levels = labels.exposure.levels
    is_bare = any(re.fullmatch(r"(?i)[-\d.]+|true|false|yes|no|.?", level) for level in levels)
    return [f"{readable(labels.exposure.name)} = {own}" if is_bare else own for own in levels]
