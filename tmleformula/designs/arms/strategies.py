"""`strategies` for arms: the call's own fits, targeted to each rule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tmleformula.arrays import Array, own_arm
from tmleformula.designs.arms.describe import model_facts, model_notes, outline
from tmleformula.designs.arms.rules import check_has_people, mean_under, observed_mean
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fits
from tmleformula.report.overlap import extrapolation_warning
from tmleformula.report.phrases import observed_facts
from tmleformula.sample.cells import check_events
from tmleformula.sample.record import Sample
from tmleformula.sample.strategies import Strategy, plan
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Answer, Names, Options
from tmleformula.study.estimands import find_population
from tmleformula.study.strategies import (
    against_observed,
    check_changes,
    described,
    read_rules,
    table_for,
)


def strategies(analysis: Analysis, given: Mapping[str, Any], caller: Names) -> Answer:
    study, asked = analysis.study, analysis.options
    whole, labels = study.sample, study.sample.labels
    check_has_people(find_population(asked.estimand, asked.population, labels), "strategies()")
    for run in analysis.runs:
        check_events(run.sample, "a strategy's risk has no standard error.")
    rules = read_rules(study, given, caller)
    table = table_for(study, rules.values(), labels.wording.arm_values[whole.arm], caller)
    planned = plan(given, rules, (study.roles.treatment, labels.treatment), table, whole.arm)
    for own in planned:
        changes = _given(own, whole) != whole.arm
        check_changes(own.name, rules.get(own.name), changes, labels.treatment.name)

    def statistic(sample: Sample, fits: Fits, options: Options) -> Estimate:
        weighting, rows = options.weighting(sample, fits), sample.units.places_in(whole.units)
        means = [mean_under(own.plans[:, rows], own.name, weighting, options) for own in planned]
        return against_observed(means, observed_mean(weighting, options), asked.estimand, sample)

    inference, (title, effect) = analysis.apply(statistic), described(asked.estimand)
    part = replace(
        outline(analysis),
        estimand=title,
        effect=effect,
        facts=(
            *(("Strategies", _described(own, analysis)) for own in planned),
            *observed_facts(analysis),
            *model_facts(analysis),
        ),
        notes=tuple(model_notes(analysis)),
    )
    return Answer(analysis, inference, part, warning=extrapolation_warning(inference, "an arm"))


def _given(strategy: Strategy, sample: Sample) -> Array:
    return own_arm(np.broadcast_to(strategy.plans, (sample.n_arms, sample.n_rows)), sample.arm)


def _described(strategy: Strategy, analysis: Analysis) -> str:
    sample, rows = analysis.study.sample, analysis.units.places_in(analysis.study.sample.units)
    given = _given(strategy, sample)[rows]
    text = (
        strategy.written
        if strategy.name == strategy.written
        else f"{strategy.name}: {strategy.written}"
    )
    text += f", which changes the arm of {np.mean(given != sample.arm[rows]):.1%} of the rows"
    if sample.n_arms == 2 and np.ptp(given):
        text += f", so that {given.mean():.1%} have {sample.labels.arm(1)}"
    return text
