"""The summary's part for an instrument: the two stages, and a weak instrument's exact set."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from tmleformula.designs.arms import describe as arms
from tmleformula.designs.dose import describe as dose
from tmleformula.designs.instrument import stages
from tmleformula.designs.instrument.several import index_in
from tmleformula.errors import TMLEError, counted
from tmleformula.report.layout import Fact
from tmleformula.report.phrases import added_facts, described_model, described_outcome, model_kind
from tmleformula.report.ratios import weakness_notes
from tmleformula.report.summary import described_test
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Answer, Part


def describe(analysis: Analysis, alpha: float) -> Part:
    sample, labels = analysis.study.sample, analysis.study.sample.labels
    assert sample.uptake is not None
    treatment, base = labels.treatment, _of_instrument(analysis, alpha)
    is_one = sample.instruments is None
    facts = [("Instrument" if is_one else "Instruments", base.treatment), *base.facts]
    first_model = f"{model_kind(analysis, 'first stage')}: the outcome model's terms"
    facts.insert(3, ("First-stage model", first_model))
    who = f"the compliers, whose {treatment.name} follows {labels.exposure.name}"
    part = replace(
        base,
        estimand="LATE",
        effect="average effect",
        population=who if base.estimand != "ATO" else f"{who}, in {base.population}",
        facts=(*facts, *(_stages(analysis) if is_one else _tests(analysis))),
        notes=(*base.notes, *weakness_notes(analysis.analytic, stages.strengths(analysis), alpha)),
    )
    if treatment.levels:
        treated = sum(
            np.count_nonzero(run.sample.uptake)
            for run in analysis.runs
            if run.sample.uptake is not None
        )
        part = replace(
            part, treatment=arms.described_arms(treatment), size=("No. treated", str(treated))
        )
    else:
        part = replace(
            part,
            estimand="Local slope",
            treatment=dose.described_dose(treatment.name, sample.uptake),
            size=dose.count_of_doses(sample.uptake),
            effect=f"average effect of one more unit of {treatment.name}",
        )
    if is_one and treatment.levels:
        return part
    return replace(part, population=f"{part.population}, in proportion to how far it does")


def _of_instrument(analysis: Analysis, alpha: float) -> Part:
    """As if it were the treatment."""
    sample = analysis.study.sample
    if sample.dose is None:
        return arms.describe(analysis, alpha, "instrument")
    if sample.instruments is None:
        return dose.describe(analysis, alpha, "instrument")
    labels, count = sample.labels, index_in(analysis.runs[0].nuisances.repeats[0]).count
    facts = (
        ("Outcome model", described_model(analysis, "outcome", labels.outcome_terms)),
        ("Index model", described_model(analysis, "treatment", labels.treatment_terms)),
        *added_facts(analysis, treatment="index"),
    )
    described = f"{labels.exposure.name} ({counted(count, 'column')})"
    outcome, size = described_outcome(analysis), ("No. instruments", str(count))
    return Part("Coefficients", outcome, described, size, "least squares slopes", None, facts)


def first_stage(analysis: Analysis) -> Answer:
    name = analysis.study.sample.labels.treatment.name
    answer = _stage(analysis, "First stage", on_treatment=True)
    return replace(answer, part=replace(answer.part, outcome=name), outcome=name)


def reduced_form(analysis: Analysis) -> Answer:
    return _stage(analysis, "Reduced form", on_treatment=False)


def _stage(analysis: Analysis, title: str, *, on_treatment: bool) -> Answer:
    part, sample = _of_instrument(analysis, 0.05), analysis.study.sample
    facts = [fact for fact in part.facts if not (on_treatment and fact[0] == "Outcome model")]
    if sample.instruments is not None:
        facts = [
            ("Covariates", " + ".join(sample.labels.treatment_terms) or "none"),
            *facts[2 - on_treatment :],
        ]
    elif on_treatment:
        terms = analysis.runs[0].sample.labels.outcome_terms
        facts.insert(0, ("Outcome model", described_model(analysis, "first stage", terms)))
    part = replace(
        part, estimand=title, facts=tuple(facts), compares_groups=sample.instruments is None
    )
    return Answer(
        analysis, analysis.apply(partial(stages.effects, on_treatment=on_treatment)), part
    )


def _where(analysis: Analysis, group: int) -> str:
    groups = analysis.study.groups
    return "" if groups is None else f", for {groups.described(group)}"


def _stages(analysis: Analysis) -> Iterator[Fact]:
    pair = analysis.analytic.pair
    assert pair is not None
    for group, strength in enumerate(stages.strengths(analysis)):
        reduced, first = (
            f"{value:.4g} (std err {error:.3g})"
            for value, error in zip(pair.values[:, group], pair.errors[:, group], strict=True)
        )
        yield "First stage", f"{first}, F = {strength:.1f}{_where(analysis, group)}"
        yield "Reduced form", reduced + _where(analysis, group)


def _tests(analysis: Analysis) -> Iterator[Fact]:
    learning = analysis.options.learning
    combined = "a linear index, in which a row's own treatment has almost no part"
    if learning.is_plain and learning.folds is None:
        combined = "2SLS. The interval and the test allow for its bias, and the estimate does not"
    yield "Combined by", combined
    for group, run in enumerate(analysis.runs):
        strength, name = stages.strength(run)
        yield "First stage", f"{name} = {strength:.1f}{_where(analysis, group)}"
    with suppress(TMLEError):  # There may be one instrument, or too many.
        test = described_test(stages.overidentification(analysis))
        yield "Agreement", f"Hansen's J, that all give the same effect: {test}"
