"""The caption of a difference in differences: what was compared, and by which models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.did.analysis import DidAnalysis
from tmleformula.designs.did.notes import all_notes
from tmleformula.designs.did.panel.record import Panel, is_frozen
from tmleformula.designs.did.pretrends import pretrend_test
from tmleformula.errors import counted, listed, shortened
from tmleformula.inference.units import Units
from tmleformula.report import describe
from tmleformula.report.added import described_additions
from tmleformula.report.caption import Caption, Origin
from tmleformula.report.layout import Detail, Fact, Lead
from tmleformula.report.origin import counted_clusters, fixed_effects, recorded_call
from tmleformula.report.phrases import measure_of, reading
from tmleformula.study.estimands import ESTIMANDS

TITLE = "Difference-in-Differences by TMLE"
_MAX_MODEL_CHARACTERS = 500


def brief_caption(by_group: Sequence[DidAnalysis]) -> Caption:
    analysis, units = by_group[0], Units.union([own.units for own in by_group])
    cov_type = describe.cov_type(analysis.options.vcov, units)
    if analysis.panel.grid is not None and not units.is_clustered and units.design.strata is None:
        cov_type = f"cluster {cov_type}"
    nobs = sum(own.nobs for own in by_group)
    outcome, origin = analysis.panel.rows.labels.outcome, _origin(analysis, units)
    return Caption(outcome, nobs, cov_type, "ATT", title=TITLE, origin=origin)


def _origin(analysis: DidAnalysis, units: Units) -> Origin:
    """Differencing removes the effects of units, or of cohorts, and those of periods.

    A categorical covariate enters each period's change, so its levels have an effect in each.
    """
    panel, time = analysis.panel, analysis.panel.periods.column
    who, clusters = "cohort", counted_clusters(units)
    if panel.unit is not None and (panel.grid is not None or panel.within_units):
        who = panel.unit.name
        clusters = clusters or ((who, units.n_rows),)
    trends = (f"{name} \N{MULTIPLICATION SIGN} {time}" for name in fixed_effects(panel.rows))
    call = recorded_call(analysis.options, panel.rows.labels)
    del call["reference"]  # That is no choice of the user's here.
    return Origin(call, (who, time, *trends), clusters)


def full_caption(analysis: DidAnalysis, by_group: Sequence[DidAnalysis]) -> Caption:
    """One subgroup's facts and notes, under the heading of them all."""
    panel, brief, labels = analysis.panel, brief_caption(by_group), analysis.panel.rows.labels
    estimand = ESTIMANDS["att"]
    weighted = "" if labels.weights is None else f", weighted by {labels.weights}"
    treated = "eligible " * bool(panel.triple) + ("rows" if panel.grid is None else "unit-periods")
    n_treated = sum(
        own.panel.count(own.panel.rows_of(cell.units, cell.plan.period)[cell.weights > 0])
        for own in by_group
        for cell in own.treated_cells
    )
    return Caption(
        outcome=brief.outcome,
        nobs=brief.nobs,
        cov_type=brief.cov_type,
        estimand=brief.estimand,
        heading=(
            (("Outcome", brief.outcome), ("No. observations", str(brief.nobs))),
            (
                ("Treatment", f"{labels.treatment.name} ({panel.reading})"),
                ("No. treated", str(n_treated)),
            ),
            (("Estimand", brief.estimand), ("Covariance type", brief.cov_type)),
        ),
        facts=(
            (Lead("Estimated"), f"average effect over the treated {treated}{weighted}"),
            *_layout_facts(analysis),
            *_model_facts(analysis),
            *describe.sampling_facts(analysis.units),
            ("Pre-trends", repr(pretrend_test({"": analysis}))),
        ),
        notes=all_notes(analysis),
        title=TITLE,
        reading=reading(
            "the treatment", measure_of(panel.rows, estimand), estimand, is_for_all=False
        ),
        origin=brief.origin,
    )


def base_fact(analysis: DidAnalysis) -> Fact:
    text = f"event time {-1 - analysis.anticipation}, for earlier periods too"
    return Detail("Base period"), text


def _layout_facts(analysis: DidAnalysis) -> Iterator[Fact]:
    panel, is_used, names = analysis.panel, analysis.is_used, analysis.panel.periods.names
    periods = np.flatnonzero(np.bincount(panel.period[is_used]))
    kind = "repeated cross-sections" if panel.grid is None else "a panel"
    members = np.arange(len(is_used)) if panel.unit is None else panel.unit.codes
    sizes = _cohort_sizes(members[is_used], panel.cohort[is_used], panel.never)
    if panel.unit is None and panel.merged:
        sizes = np.bincount(panel.cohort[is_used], panel.merged.counts[is_used], len(sizes)).astype(
            int
        )
    if panel.unit is not None:
        kind += f" of {counted(int(sizes.sum()), 'unit')} ({panel.unit.name})"
    span = f"{names[periods[0]]} to {names[periods[-1]]}"
    yield "Data", f"{kind} in {len(periods)} periods ({panel.periods.column}, {span})"
    if panel.within_units:
        yield "Unit effects", "each outcome is taken less its unit's level in the base period"
    elif panel.grid is None and panel.unit is not None:
        yield "Unit effects", "none, as most rows are of units that are seen in only one period"
    cohorts = (
        f"{panel.cohort_name(g)} ({sizes[g]:,})" for g in np.flatnonzero(sizes[:-1]).tolist()
    )
    yield "Start (how many)", f"{listed(cohorts, 12)}, never ({sizes[-1]:,})"
    controls = "the never treated" if analysis.control == "never" else "the not yet treated"
    if panel.eligible is not None:
        controls += ", of whom the largest cohort" * (analysis.control != "never")
        yield "Triple difference", f"the eligible ({panel.triple}) less the others, in each group"
    yield "Controls", controls
    yield base_fact(analysis)


def _cohort_sizes(members: Array, cohorts: Array, never: int) -> Array:
    cohort_of = np.full(members.max(initial=0) + 1, never + 1)
    cohort_of[members] = cohorts
    return np.bincount(cohort_of, minlength=never + 2)[:-1]


def _model_facts(analysis: DidAnalysis) -> Iterator[Fact]:
    cells, labels = analysis.cells, analysis.panel.rows.labels

    def described(nuisance: str, terms: Sequence[str]) -> str:
        fitted = [cell for cell in cells if nuisance in cell.nuisances.models]
        if not terms or not fitted:
            return "constant: " + ("as every cell is small" if terms else "intercept only")
        kind = min(fitted, key=lambda cell: cell.lacks_folds).nuisances.models[nuisance]
        return f"{kind}: {shortened(' + '.join(terms), _MAX_MODEL_CHARACTERS)}"

    yield "Outcome model", described("outcome", labels.outcome_terms)
    yield "Treatment model", described("treatment", labels.treatment_terms)
    yield from _change_facts(analysis.panel)
    if analysis.options.learning.checked_in(analysis.panel.rows):
        yield from described_additions([labels], {})
    if weighted := sum(cell.fluctuation == "weighted" for cell in cells):
        yield (
            Detail("Targeting"),
            f"weighted by the clever covariate in {weighted} of {len(cells)} cells",
        )
    if any(cell.nuisances.repeats for cell in cells):
        yield from describe.cross_fitting_facts(analysis.options.learning)


def _change_facts(panel: Panel) -> Iterator[Fact]:
    if panel.grid is None:
        return
    designs = (panel.rows.outcome_design, panel.rows.treatment_design)
    columns = (column for design in designs for column in design.columns if not column.sources)
    if terms := dict.fromkeys(column.term for column in columns if column in panel.changing):
        yield "Changes", f"those in {listed(terms, 12)} are adjusted for too"
    large: dict[str, None] = {}
    for design in designs:
        for factor, span in zip(design.factors, design.level_columns, strict=True):
            if panel.varies(factor.codes):
                large[design.columns[span.start].term] = None
    if frozen := [term for term in large if not is_frozen(term)]:
        yield "Changes", f"none in {listed(frozen)}, which has too many levels, and is frozen"
