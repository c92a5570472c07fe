"""The summary's part for an instrument: the two stages, and a weak instrument's exact set."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.analysis import Analysis
from tmleformula.inference.intervals import Inference
from tmleformula.report.layout import Fact
from tmleformula.report.parts import arms, dose
from tmleformula.report.parts.part import Part, model_kind

_WEAK_F = 10


def describe(analysis: Analysis, alpha: float) -> Part:
    sample, labels = analysis.study.sample, analysis.study.sample.labels
    assert sample.uptake is not None
    treatment, instrument = labels.treatment, labels.exposure
    if sample.dose is None:
        base, described = arms.describe(analysis, alpha), arms.described_arms(instrument)
    else:
        base = dose.describe(analysis, alpha)
        described = dose.described_dose(instrument.name, sample.dose)
    renamed = {"Treatment model": "Instrument model", "Dose model": "Instrument model"}
    facts = [("Instrument", described), *((renamed.get(k, k), text) for k, text in base.facts)]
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


def strengths(inference: Inference) -> Array:
    """The first stage's F statistic in each subgroup."""
    pair = inference.pair
    assert pair is not None
    with np.errstate(divide="ignore"):
        return np.asarray((pair.values[1] / pair.errors[1]) ** 2)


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


def weakness_notes(inference: Inference, alpha: float) -> Iterator[str]:
    (lows, highs), is_bounded = inference.anderson_rubin_set(alpha)
    lows, highs = lows + inference.allowance, highs - inference.allowance  # The rays' ends.
    for j, strength in enumerate(strengths(inference)):
        weak = f"The instrument is weak for {inference.names[j]} (F = {strength:.3g})"
        if not is_bounded[j]:
            rays = f"(-inf, {lows[j]:.4g}] and [{highs[j]:.4g}, inf)"
            exact = rays if lows[j] < highs[j] else "the whole line"
            yield f"{weak}, and the {100 * (1 - alpha):g}% confidence set is {exact}."
        elif strength < _WEAK_F:
            yield f"{weak}. Trust the interval and the p-value, not the standard error."
