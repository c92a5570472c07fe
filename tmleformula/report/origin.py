"""The `Origin` of a finished analysis, which all the estimates made from it carry."""

from __future__ import annotations

from tmleformula.design_matrix import Column
from tmleformula.inference.units import Units
from tmleformula.report.caption import Origin
from tmleformula.report.plots.names import is_only_levels, readable
from tmleformula.sample.record import Labels, Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Options


def origin_of(analysis: Analysis) -> Origin:
    sample, stages = analysis.study.sample, analysis.design.stages
    return Origin(
        recorded_call(analysis.options, sample.labels),
        fixed_effects(sample),
        counted_clusters(analysis.units),
        () if isinstance(stages, str) else tuple(stages.strengths(analysis).tolist()),
    )


def recorded_call(options: Options, labels: Labels) -> dict[str, str]:
    """The terms are those that the user wrote, whatever a fit has added or dropped."""
    return {
        "follow-up": str(labels.surv),
        "treatment": labels.treatment.name,
        "reference": str(next(iter(labels.treatment.levels), None)),
        "instrument": str(labels.instrument and labels.instrument.name),
        "outcome model": " + ".join(sorted(labels.outcome_terms)) or "1",
        "treatment model": " + ".join(sorted(labels.treatment_terms)) or "1",
        "estimand": options.estimand.name,
        "population": str(options.population),
        **dict(options.call),
    }


def fixed_effects(sample: Sample) -> tuple[str, ...]:
    """The categorical covariates of either model, other than those that are true or false."""
    firsts: dict[str, Column] = {}
    for design in (sample.outcome_design.without_arms(), sample.treatment_design):
        for column in design.columns:
            firsts.setdefault(column.term, column)
    return tuple(
        readable(term)
        for term, column in firsts.items()
        if (column.omitted or is_only_levels(column.name)) and not column.name.endswith("[T.True]")
    )


def counted_clusters(units: Units) -> tuple[tuple[str, int], ...]:
    ways = zip(units.design.clusters, units.counts, strict=False)
    return tuple((way.name, count) for way, count in ways)
