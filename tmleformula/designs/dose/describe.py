"""The summary's part for a numeric treatment, or a numeric instrument."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.dose.estimate import variance_left
from tmleformula.designs.dose.spread import Spread
from tmleformula.report.layout import Fact
from tmleformula.report.phrases import added_facts, described_model, described_outcome
from tmleformula.sample.columns import level_name
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Part

_LITTLE_LEFT = 0.01


def describe(analysis: Analysis, alpha: float, role: str = "dose") -> Part:
    """`role` is that of the numeric variable."""
    sample, labels = analysis.study.sample, analysis.study.sample.labels
    assert sample.dose is not None
    name = labels.exposure.name
    left = [variance_left(run.sample, run.nuisances.averaged()) for run in analysis.runs]
    shares = " to ".join(dict.fromkeys(f"{share:.1%}" for share in (min(left), max(left))))
    facts: tuple[Fact, ...] = (
        ("Outcome model", described_model(analysis, "outcome", labels.outcome_terms)),
        (f"{role.title()} model", described_model(analysis, "treatment", labels.treatment_terms)),
        *added_facts(analysis, treatment=role),
        ("Variance left", f"{shares} of that of {name}, given the covariates"),
    )
    return Part(
        estimand="Slope",
        outcome=described_outcome(analysis),
        treatment=described_dose(name, sample.dose),
        size=count_of_doses(sample.dose),
        effect=f"average effect of one more unit of {name}",
        population=f"rows in proportion to the variance of their {name}, given the covariates",
        facts=facts,
        notes=tuple(_notes(name, min(left))),
    )


def describe_moves(analysis: Analysis, spreads: Sequence[Spread], weights: str) -> Part:
    """For doses that are set or shifted. `weights` says what their model does."""
    part, sample = describe(analysis, 0.05), analysis.study.sample
    name, terms = sample.labels.exposure.name, " + ".join(sample.labels.outcome_terms)
    outcome = f"a spline in {name}"
    if terms:
        outcome += f", with a slope that varies with its expected value, and {terms}"
    learning = analysis.options.learning
    kinds = ("logistic" if sample.is_binary else "linear", "logistic")
    kinds = kinds if learning.is_glm else ("the call's learners",) * 2
    facts: tuple[Fact, ...] = (
        ("Outcome model", f"{kinds[0]}: {outcome}"),
        ("Weights' model", f"{kinds[1]}: it {weights}"),
        *added_facts(analysis, treatment="weights'"),
    )
    for run, spread in zip(analysis.runs, spreads, strict=True):
        if shapes := ", ".join(f"a {kind} at {at:.4g}" for kind, at in sorted(spread.more)):
            facts += (("Added shapes", f"in {name}{run.sample.labels.within}: {shapes}"),)
    return replace(part, population=None, facts=facts, notes=())


def described_dose(name: str, values: Array) -> str:
    low, high = (level_name(float(f"{end:.4g}")) for end in (values.min(), values.max()))
    return f"{name} (dose, {low} to {high})"


def count_of_doses(values: Array) -> Fact:
    return "No. doses", str(len(np.unique(values)))


def _notes(name: str, left: float) -> Iterator[str]:
    if left < _LITTLE_LEFT:
        yield (
            f"The covariates leave only {left:.2%} of the variance of {name}, so a small error "
            "in a model moves the slope far. Check that none of them is computed from it."
        )
