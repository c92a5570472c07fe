"""The `Origin` of a finished analysis, which all the estimates made from it carry."""

from __future__ import annotations

from tmleformula.design_matrix import Column
from tmleformula.designs.analysis import Analysis
from tmleformula.designs.contract import Options
from tmleformula.designs.did.analysis import DidAnalysis
from tmleformula.inference.units import Units
from tmleformula.report.caption import Origin
from tmleformula.report.parts.instrument import strengths
from tmleformula.report.plots.names import is_only_levels, readable
from tmleformula.sample.record import Labels, Sample


def origin_of(analysis: Analysis) -> Origin:
    sample = analysis.study.sample
    return Origin(
        _call(analysis.options, sample.labels),
        _fixed_effects(sample),
        _clusters(analysis.units),
        () if sample.labels.instrument is None else tuple(strengths(analysis.analytic).tolist()),
    )


def origin_of_did(analysis: DidAnalysis) -> Origin:
    """Differencing removes the effects of units, or of cohorts, and those of periods.

    A categorical covariate enters each period's change, so its levels have an effect in each.
    """
    panel, units, time = analysis.panel, analysis.units, analysis.panel.periods.column
    who, clusters = "cohort", _clusters(units)
    if panel.unit is not None and (panel.grid is not None or panel.within_units):
        who = panel.unit.name
        clusters = clusters or ((who, units.n_rows),)
    trends = (f"{name} \N{MULTIPLICATION SIGN} {time}" for name in _fixed_effects(panel.rows))
    return Origin(_call(analysis.options, panel.rows.labels), (who, time, *trends), clusters)


def _call(options: Options, labels: Labels) -> dict[str, str]:
    """The terms are those that the user wrote, whatever a fit has added or dropped."""
    return {
        "follow-up time": str(labels.time),
        "treatment": labels.treatment.name,
        "reference": str(next(iter(labels.treatment.levels), None)),
        "instrument": str(labels.instrument and labels.instrument.name),
        "outcome model": " + ".join(sorted(labels.outcome_terms)) or "1",
        "treatment model": " + ".join(sorted(labels.treatment_terms)) or "1",
        "estimand": options.estimand.name,
        "population": str(options.population),
        **dict(options.call),
    }


def _fixed_effects(sample: Sample) -> tuple[str, ...]:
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


def _clusters(units: Units) -> tuple[tuple[str, int], ...]:
    ways = zip(units.design.clusters, units.counts, strict=False)
    return tuple((way.name, count) for way, count in ways)
