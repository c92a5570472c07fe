"""The summary's part for an instrument: the two stages, and a weak instrument's exact set."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tmleformula.designs.arms import describe as arms
from tmleformula.designs.dose import describe as dose
from tmleformula.report.layout import Fact
from tmleformula.report.phrases import model_kind
from tmleformula.report.ratios import strengths, weakness_notes
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Part


def describe(analysis: Analysis, alpha: float) -> Part:
    sample, labels = analysis.study.sample, analysis.study.sample.labels
    assert sample.uptake is not None
    treatment, instrument = labels.treatment, labels.exposure
    if sample.dose is None:
        base, described = (
            arms.describe(analysis, alpha, "instrument"),
            arms.described_arms(instrument),
        )
    else:
        base = dose.describe(analysis, alpha, "instrument")
        described = dose.described_dose(instrument.name, sample.dose)
    facts = [("Instrument", described), *base.facts]
    first_model = f"{model_kind(analysis, 'first stage')}: the outcome model's terms"
    facts.insert(3, ("First-stage model", first_model))
    who = f"the compliers, whose {treatment.name} follows {instrument.name}"
    part = replace(
        base,
        estimand="LATE",
        effect="average effect",
        population=who if base.estimand != "ATO" else f"{who}, in {base.population}",
        facts=(*facts, *_stages(analysis)),
        notes=(*base.notes, *weakness_notes(analysis.analytic, alpha)),
    )
    if treatment.levels:
        treated = sum(
            np.count_nonzero(run.sample.uptake)
            for run in analysis.runs
            if run.sample.uptake is not None
        )
        return replace(
            part, treatment=arms.described_arms(treatment), size=("No. treated", str(treated))
        )
    return replace(
        part,
        estimand="Local slope",
        treatment=dose.described_dose(treatment.name, sample.uptake),
        size=dose.count_of_doses(sample.uptake),
        effect=f"average effect of one more unit of {treatment.name}",
        population=f"{part.population}, in proportion to how far it does",
    )


def _stages(analysis: Analysis) -> Iterator[Fact]:
    pair, groups = analysis.analytic.pair, analysis.study.groups
    assert pair is not None
    for group, strength in enumerate(strengths(analysis.analytic)):
        where = "" if groups is None else f", for {groups.described(group)}"
        reduced, first = (
            f"{value:.4g} (std err {error:.3g})"
            for value, error in zip(pair.values[:, group], pair.errors[:, group], strict=True)
        )
        yield "First stage", f"{first}, F = {strength:.1f}{where}"
        yield "Reduced form", reduced + where
