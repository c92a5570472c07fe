"""The caption of an analysis: its design's part, and what all designs say."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tmleformula.errors import TMLEError, counted
from tmleformula.inference.intervals import Inference
from tmleformula.inference.joint import equal_groups, joint_test
from tmleformula.inference.units import Units
from tmleformula.nuisance.fit import Learning
from tmleformula.report import notes
from tmleformula.report.caption import Caption
from tmleformula.report.flow import loss_facts
from tmleformula.report.layout import Fact, Lead
from tmleformula.report.origin import origin_of
from tmleformula.report.phrases import measure_of, reading
from tmleformula.report.summary import described_test
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Part, offered


def cov_type(vcov: str, units: Units) -> str:
    """Such as "HC3" or "cluster bootstrap"."""
    name = vcov if vcov == "bootstrap" else vcov.upper()
    if units.design.strata is not None:
        return f"survey {name}"
    return ("", "cluster ", "two-way ")[len(units.design.clusters)] + name


def analysis_cov_type(analysis: Analysis) -> str:
    return cov_type("bootstrap" if analysis.resampled else analysis.options.vcov, analysis.units)


def describe(analysis: Analysis, alpha: float) -> Caption:
    part = offered(analysis.design.describe)(analysis, alpha)
    caption = _caption(analysis, part, analysis.inference, notes.inference_notes(analysis))
    sample, estimand = analysis.study.sample, analysis.options.estimand
    treatment = sample.labels.treatment
    cause = f"one more unit of {treatment.name}"
    if treatment.levels:
        cause = f"{treatment.name} = {treatment.levels[1]}, against {treatment.levels[0]},"
    measure = part.measure or measure_of(sample, estimand)
    is_for_all = part.population is None and analysis.units.n_rows == len(analysis.study.index)
    return replace(caption, reading=reading(cause, measure, estimand, is_for_all=is_for_all))


def describe_derived(
    analysis: Analysis, part: Part, inference: Inference, own_notes: Sequence[str]
) -> Caption:
    """For other estimates from the same fits, whose standard errors are never a bootstrap's."""
    analytic = replace(analysis, resampled=None)
    if analysis.resampled:
        kind = analysis_cov_type(analytic)
        own_notes = [*own_notes, f"These standard errors are {kind}, and not the bootstrap's."]
    return _caption(analytic, part, inference, own_notes)


def _caption(
    analysis: Analysis, part: Part, inference: Inference, last_notes: Iterable[str]
) -> Caption:
    study = analysis.study
    nobs, covariance = analysis.units.n_rows, analysis_cov_type(analysis)
    is_contrast = analysis.options.estimand.is_contrast
    observations = f"{nobs:,} of {len(study.index):,}" if study.n_incomplete else str(nobs)
    n_compared = len(analysis.runs) if part.compares_groups else 1
    return Caption(
        outcome=study.sample.labels.outcome,
        nobs=nobs,
        cov_type=covariance,
        estimand=part.estimand,
        heading=(
            (("Outcome", part.outcome), ("No. observations", observations)),
            (("Treatment", part.treatment), part.size),
            (("Estimand", part.estimand), ("Covariance type", covariance)),
        ),
        facts=(
            (Lead("Estimated"), _population(analysis, part)),
            *part.facts,
            *cross_fitting_facts(analysis.options.learning),
            *sampling_facts(analysis.units),
            *loss_facts(analysis),
            *equality_facts(inference, n_compared, "effects" if is_contrast else "means"),
        ),
        notes=(
            *notes.row_notes(analysis),
            *notes.fit_notes(analysis),
            *part.notes,
            *last_notes,
        ),
        is_contrast=is_contrast,
        origin=origin_of(analysis),
    )


def cross_fitting_facts(learning: Learning) -> Iterator[Fact]:
    if learning.folds is not None:
        repeats = f", median of {learning.repeats} repeats" if learning.repeats > 1 else ""
        yield "Cross-fitting", f"{learning.folds} folds{repeats}, seed {learning.seed}"


def sampling_facts(units: Units) -> Iterator[Fact]:
    design = units.design
    if design.strata is not None:
        sizes = design.stratum_sizes
        drawn = counted(int(sizes.sum()), "cluster" if design.clusters else "row")
        of = "".join(f" of {way.name}" for way in design.clusters)
        yield "Strata", f"{np.count_nonzero(sizes):,} of {design.strata.name}, with {drawn}{of}"
    elif design.clusters:
        ways = zip(units.counts, design.clusters, strict=False)
        yield "Clusters", ", and ".join(f"{count} of {way.name}" for count, way in ways)


def _population(analysis: Analysis, part: Part) -> str:
    study, who = analysis.study, part.population
    if study.n_incomplete:
        who = "the complete rows" if who is None else f"{who}, among the complete rows"
    who = who or "everyone"
    if analysis.units.n_rows < study.sample.n_rows:
        who += ", among the rows left by trimming"
    if study.groups is not None:
        who += f", within each level of {' and '.join(study.groups.columns)}"
    if (weights := study.sample.labels.weights) is not None:
        who += f", weighted by {weights}"
    return f"{part.effect} for {who}"


def equality_facts(inference: Inference, n_groups: int, what: str) -> Iterator[Fact]:
    if n_groups == 1:
        return
    matrix = equal_groups(n_groups, len(inference.names))
    try:
        described = described_test(joint_test(inference, matrix, np.zeros(len(matrix))))
    except TMLEError:
        described = "too few clusters or resamples to test"
    yield f"Equal {what}", described
