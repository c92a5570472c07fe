"""Reads a long table into a `Panel`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.did.panel.cohorts import UNKNOWN, Layout, read_cohorts, varying_unit
from tmleformula.designs.did.panel.eligibility import read_eligible, split_by_eligibility
from tmleformula.designs.did.panel.record import Panel, is_frozen
from tmleformula.designs.did.panel.sampling import design_of_units, without_periods_as_clusters
from tmleformula.designs.did.panel.waves import notes_on_gaps
from tmleformula.errors import DataError, FormulaError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.factors import Categories
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.quoting import literal
from tmleformula.formula.roles import ARM
from tmleformula.formula.terms import Term, columns_of, label, ordered
from tmleformula.inference.units import Grouping, SamplingDesign, Units
from tmleformula.sample import variables
from tmleformula.sample.build import Groups, wording_of
from tmleformula.sample.columns import Read, level_name, read_column
from tmleformula.sample.periods import read_periods
from tmleformula.sample.record import Labels, Sample
from tmleformula.sample.sampling import read_units, row_weights
from tmleformula.sample.settle import Settled

# If no more of the unit-periods than this have several rows, the table was meant as a panel.
_SHARE_OF_SLIPS = 0.2
_SHARE_THAT_RETURNS = 0.5


def read_panel(settled: Settled, time_dtype: Any, anticipation: int, *, for_glm: bool) -> Panel:
    """From a table that was settled with the extras "time" and "unit", and with its gaps kept."""
    written, settled = settled.roles, _without_the_time_in_products(settled)
    _check_roles(settled)
    name, time = settled.roles.treatment.label, settled.extras["time"]
    periods, period = read_periods(time.whole, time.name, time_dtype)
    unit = _unit(settled)
    layout = Layout(periods, period, unit, anticipation)
    # Rows that lack an outcome or a covariate still show when their unit's treatment began.
    cohorts = read_cohorts(_treatment(settled), name, _where_treatment_is_read(settled, layout))
    kept = slice(None) if settled.rows is None else settled.rows
    cohort, period = cohorts.codes[kept].astype(np.int32), period[kept]
    notes = list(cohorts.notes)
    gaps = {name: cohort == UNKNOWN}
    if settled.observed is not None:
        gaps[settled.roles.outcome.label] = ~settled.observed & ~gaps[name]
    for column, is_gap in gaps.items():
        if count := int(is_gap.sum()):
            notes.append(f"{counted(count, 'row')} dropped for a missing value of {column}.")
            cohort[is_gap] = UNKNOWN

    sampling, sampling_notes = without_periods_as_clusters(settled)
    is_declared = unit is not None
    if not is_declared:
        unit = _recurring_clusters(replace(settled, extras=sampling), period, cohort)
        layout = replace(layout, unit=unit)
    eligible = read_eligible(settled)
    if unit is not None and eligible is not None:
        unit, sampling = split_by_eligibility(unit, settled.extras["triple"], sampling)
        layout = replace(layout, unit=unit)
    grid, own_unit = None, None
    if unit is not None:
        own_unit = replace(unit, codes=unit.codes[kept])
        grid, repeated = _grid(own_unit, period, cohort != UNKNOWN, layout, is_declared=is_declared)
        if repeated is not None:
            notes.append(
                f"{repeated}, so the rows are read as repeated cross-sections. If those are "
                "duplicates, drop them."
            )
    if grid is None:
        if unit is not None and "cluster" not in sampling:
            sampling["cluster"] = sampling["unit"]
        units = read_units(replace(settled, extras=sampling))
        design, drawn, index = units.design, units.positions, settled.index
    else:
        assert own_unit is not None
        design = design_of_units(read_units(replace(settled, extras=sampling)).design, layout)
        drawn, index = own_unit.codes, own_unit.labels
    if grid is None and (frozen := [t for _, t in settled.roles.terms() if is_frozen(label(t))]):
        raise FormulaError(
            f"{label(frozen[0])} needs a panel, and these rows are cross-sections. For a state's "
            "earlier value, make a column that holds it in all of the state's rows."
        )
    return Panel(
        rows=_rows(
            settled, _arms(is_panel=grid is not None, is_triple=eligible is not None), for_glm
        ),
        periods=periods,
        period=period,
        cohort=cohort,
        never=layout.never,
        late=cohorts.late,
        unit=own_unit,
        design=design,
        drawn=drawn,
        index=index,
        grid=grid,
        within_units=grid is None and _mostly_return(own_unit, period, cohort != UNKNOWN),
        reading=cohorts.reading,
        notes=(*notes_on_gaps(settled, layout, is_panel=grid is not None), *notes, *sampling_notes),
        roles=written,
        eligible=eligible,
        triple="" if eligible is None else settled.extras["triple"].name,
    )


def _arms(*, is_panel: bool, is_triple: bool) -> tuple[str, ...]:
    """The last is always the treated cohort's eligible, in the period whose effect is wanted."""
    eligibility = ("ineligible ", "") if is_triple else ("",)
    periods = ("",) if is_panel else (" in the base period", "")
    return tuple(
        e + group + when for group, e, when in product(("control", "treated"), eligibility, periods)
    )


def subgroups(panel: Panel, groups: Groups | None) -> Iterator[Panel]:
    if groups is None:
        yield panel
        return
    if panel.grid is not None and panel.unit is not None:
        unit = varying_unit(groups.codes, panel.unit.codes, panel.cohort != UNKNOWN)
        if unit is not None:
            raise DataError(
                f"by={listed(groups.columns)} changes over time for {panel.unit.name} = "
                f"{level_name(panel.unit.labels[unit])}, and the treatment may be why. Group the "
                "units by a value from before any was treated."
            )
    for group, rows in enumerate(groups.rows()):
        own = panel.take(rows)
        yield replace(own, rows=replace(own.rows, labels=groups.labels(own.rows.labels, group)))


def _without_the_time_in_products(settled: Settled) -> Settled:
    """Each pair of periods has its own models, so every term is multiplied by the time already."""
    time, unit = settled.extras["time"].name, settled.extras.get("unit")

    def without(terms: tuple[Term, ...] | None) -> tuple[Term, ...] | None:
        found = []
        for term in terms or ():
            others = tuple(factor for factor in term if factor.columns != (time,))
            if unit and others != term and columns_of(others) == (unit.name,):
                raise FormulaError(
                    f"The term {label(term)} gives each unit its own trend, which no control could "
                    "then tell. To allow for trends that differ, see sensitivity()."
                )
            found.append(others or term)
        return terms and ordered(found)

    roles = settled.roles
    models: dict[str, Any] = {
        name: without(getattr(roles, name))
        for name in ("covariates", "outcome_model", "treatment_model")
    }
    return replace(settled, roles=replace(roles, **models))


def _check_roles(settled: Settled) -> None:
    roles = settled.roles
    if roles.instrument is not None or roles.surv is not None:
        raise FormulaError("tmle_did takes neither an instrument nor Surv(). Use tmle for those.")
    for place, term in roles.terms():
        if ARM in columns_of(term):
            raise FormulaError(
                f"{place} is fitted on the untreated alone, so it cannot hold the treatment "
                f"{roles.treatment.label}. Leave that out."
            )
    for option in ("time", "unit"):
        if option in settled.extras:
            _check_no_fixed_effects(settled, settled.extras[option].name, option)


def _check_no_fixed_effects(settled: Settled, column: str, role: str) -> None:
    for _, term in settled.roles.terms():
        is_plain = label(term).startswith("C(") or all(factor.column is not None for factor in term)
        if is_plain and columns_of(term) == (column,):
            raise FormulaError(
                f"The term {label(term)} is the {role}, whose fixed effects the differences "
                "already remove. Leave it out."
            )


def _recurring_clusters(settled: Settled, period: Array, cohort: Array) -> Grouping | None:
    """Clusters that each lie in one cohort, and that return, are units in all but name.

    Pooled, their levels would enter the effect as soon as their shares of the rows changed.
    """
    kept, is_usable = slice(None) if settled.rows is None else settled.rows, cohort != UNKNOWN
    for way in sorted(read_units(settled).design.clusters, key=lambda way: -len(way.labels)):
        own = replace(way, codes=way.codes[kept])
        is_in_one_cohort = varying_unit(cohort, own.codes, is_usable) is None
        if is_in_one_cohort and _mostly_return(own, period, is_usable):
            _check_no_fixed_effects(settled, way.name, "unit")
            return way
    return None


def _mostly_return(unit: Grouping | None, period: Array, is_usable: Array) -> bool:
    """Whether most rows lie in units that are seen in several periods.

    If each wave drew other units, as other villages, those can only be clusters.
    """
    if unit is None:
        return False
    units, period = unit.codes[is_usable], period[is_usable]
    example = np.zeros(len(unit.labels), period.dtype)
    example[units] = period
    returns = np.bincount(units, period != example[units]) > 0
    return bool(np.count_nonzero(returns[units]) > _SHARE_THAT_RETURNS * len(units))


def _unit(settled: Settled) -> Grouping | None:
    if "unit" not in settled.extras:
        return None
    as_cluster = replace(settled, extras={"cluster": settled.extras["unit"]})
    return read_units(as_cluster).design.clusters[0]


def _treatment(settled: Settled) -> Read:
    """The treatment on all the user's rows. An expression has a value only on the settled ones."""
    if "treatment" in settled.with_gaps:
        return settled.with_gaps["treatment"]
    expression = settled.roles.treatment
    factor = Evaluator(expression).factor(settled.table)
    values: Any
    if isinstance(factor, Categories):
        values = pd.Categorical.from_codes(factor.codes, factor.levels)
    elif len(factor.columns) == 1:
        values = next(iter(factor.columns.values())).astype(float)
    else:
        raise FormulaError(f"The treatment must be one column, and {expression.label} is several.")
    whole = pd.Series(values, settled.rows).reindex(range(len(settled.index)))
    return read_column(whole, expression.label)


def _where_treatment_is_read(settled: Settled, layout: Layout) -> Layout:
    """Without the rows on which an expression has no value, so that they are not read as gaps."""
    if "treatment" in settled.with_gaps or settled.rows is None:
        return layout
    period = np.full_like(layout.period, -1)
    period[settled.rows] = layout.period[settled.rows]
    return replace(layout, period=period)


def _grid(
    unit: Grouping, period: Array, is_usable: Array, layout: Layout, *, is_declared: bool
) -> tuple[Array | None, str | None]:
    """Each period's and unit's row, or else an example of a unit with several in one period."""
    rows = np.flatnonzero(is_usable)
    places = period[rows], unit.codes[rows]
    grid = np.full((len(layout.periods), len(unit.labels)), -1)
    grid[places] = rows
    if (n_seen := np.count_nonzero(grid >= 0)) == len(rows):
        return grid, None
    if not is_declared:  # The user has said that they are cross-sections.
        return None, None
    is_extra = grid[places] != rows
    row, n_repeated = rows[is_extra.argmax()], len(np.unique(grid[places][is_extra]))
    when = layout.periods.names[period[row]]
    example = f"{layout.who(unit.codes[row])} has several rows in {when}"
    if n_repeated <= _SHARE_OF_SLIPS * n_seen:
        name, time = literal(unit.name), literal(layout.periods.column)
        raise DataError(
            f"{example}, but {n_seen - n_repeated:,} of the {n_seen:,} unit-periods have one, as "
            f"in a panel. Correct them, or keep the first of each: data.drop_duplicates([{name}, "
            f"{time}]). If the rows are cross-sections, pass cluster={name} in place of unit=, "
            "with the first treated period as the treatment."
        )
    return None, example


def _rows(settled: Settled, arms: tuple[str, ...], for_glm: bool) -> Sample:
    roles, table, weights = settled.roles, settled.table, settled.extras.get("weights")
    outcome = variables.read_outcome(roles.outcome, settled.outcome_table())[0]
    outcome = settled.with_stand_ins(outcome)
    no_arms = np.zeros(table.n_rows, np.int8)
    builder = DesignBuilder(table, no_arms, 0, for_glm=for_glm)
    outcome_terms = roles.covariates if roles.outcome_model is None else roles.outcome_model
    models = {"outcome": outcome_terms, "treatment": roles.treatment_terms}
    return Sample(
        labels=Labels(
            outcome=roles.outcome.label,
            treatment=variables.Variable(roles.treatment.label, arms, (), True),
            instrument=None,
            outcome_terms=tuple(map(label, outcome_terms)),
            treatment_terms=tuple(map(label, roles.treatment_terms)),
            missing_terms=(),
            weights=None if weights is None else weights.name,
            wording=wording_of(roles, models),
        ),
        units=Units(SamplingDesign(len(settled.index)), settled.rows),
        weights=row_weights(settled),
        outcome=outcome,
        outcome_values=(),  # Trends are parallel on the outcome's own scale, even for 0 and 1.
        arm=no_arms,
        outcome_design=builder.design(outcome_terms),
        treatment_design=builder.design(roles.treatment_terms),
        additive_design=builder.design(roles.covariates),
    )
