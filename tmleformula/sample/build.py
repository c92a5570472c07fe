"""From a settled table to the `Sample`: the variables, and each model's design."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import DataError, TMLEError, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Categories
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.table import Table
from tmleformula.formula.terms import Term, label
from tmleformula.formula.writing import is_level, operand, written_terms
from tmleformula.sample import variables
from tmleformula.sample.counts import notes_on_weights
from tmleformula.sample.covariates import Covariates
from tmleformula.sample.doses import dose_terms, read_dose
from tmleformula.sample.losses import Loss, find_losses
from tmleformula.sample.record import FollowUp, Labels, Sample, Wording
from tmleformula.sample.rows import KEEP_OUTCOMES
from tmleformula.sample.sampling import (
    merge_absorbed_pairs,
    read_units,
    row_weights,
    sampling_notes,
)
from tmleformula.sample.settle import Request, Settled
from tmleformula.sample.trial import with_trial, with_whole_blocks


@dataclass(frozen=True)
class Groups:
    """The subgroups of `by`."""

    columns: tuple[str, ...]
    codes: Array
    levels: tuple[tuple[str, ...], ...]  # For each group, its level of each column.
    terms: frozenset[str]  # The models' terms that use those columns.
    conditions: tuple[str, ...]  # For each group, the code for whether a row is in it.

    def described(self, group: int) -> str:
        return ", ".join(map(" = ".join, zip(self.columns, self.levels[group], strict=True)))

    def rows(self) -> list[Array]:
        """Each group's."""
        sizes = np.bincount(self.codes, minlength=len(self.levels))
        return np.split(self.codes.argsort(kind="stable"), sizes.cumsum()[:-1])

    def labels(self, whole: Labels, group: int) -> Labels:
        wording = replace(whole.wording, among=self.conditions[group])
        within = f" in the group {self.described(group)}"
        return replace(whole, group=group, within=within, wording=wording)

    def suffix(self, group: int) -> str:
        return "".join(map(":{}[{}]".format, self.columns, self.levels[group]))


@dataclass(frozen=True)
class Study:
    """A sample, and how it came from the user's table."""

    sample: Sample
    groups: Groups | None
    index: pd.Index[Any]  # Of all the table's rows.
    notes: tuple[str, ...]
    n_incomplete: int  # Rows that went for a missing value.
    covariates: Covariates
    roles: Roles
    missing: str  # The call's option.
    losses: tuple[Loss, ...]
    mean_weight: float  # By which the sample's weights were divided.
    assigned: Study | None = None  # For a trial that lost rows: with them, and no covariates.

    def take(self, rows: Array, cause: str, *notes: str) -> Study:
        """With only some of the sample's rows, and why: in a few words, and in notes."""
        groups = self.groups and replace(self.groups, codes=self.groups.codes[rows])
        loss = Loss.of(cause, np.delete(self.sample.arm, rows), self.sample.n_arms)
        return replace(
            self,
            sample=self.sample.take(rows),
            groups=groups,
            notes=self.notes + notes,
            losses=(*self.losses, loss),
            mean_weight=self.mean_weight * float(self.sample.weights[rows].mean()),
        )


def build_study(
    request: Request,
    settled: Settled,
    *,
    for_glm: bool,
    as_dose: bool = False,
    read_follow_up: Callable[[Settled], FollowUp] | None = None,
) -> Study:
    """`as_dose` takes any numeric treatment or instrument as a dose.

    `read_follow_up` is for an outcome that is a time to an event.
    """
    n_complete = settled.table.n_rows
    try:
        sample = _assemble(request, settled, for_glm, as_dose, read_follow_up)
        if sample.trial and (whole := with_whole_blocks(settled, sample)) is not settled:
            settled, sample = whole, _assemble(request, whole, for_glm, as_dose, read_follow_up)
    except DataError as error:
        raise DataError(" ".join([str(error), *settled.notes])) from None
    groups = read_groups(settled, request.by)
    labels = sample.labels
    notes = (*settled.notes, *labels.treatment.notes, *sampling_notes(sample.units))
    if sample.dose is not None:  # Which has no model of being observed.
        notes = tuple(note.replace(KEEP_OUTCOMES, "Impute, and use pool(),") for note in notes)
    if sample.units.design.strata is not None:
        units, merged = merge_absorbed_pairs(sample.units, sample.factors)
        sample, notes = replace(sample, units=units), (*notes, *merged)
    n_incomplete, mean_weight, assigned = len(settled.index) - n_complete, 1.0, None
    if settled.assigned is not None and read_follow_up is None:
        with suppress(TMLEError):
            assigned = build_study(request, settled.assigned, for_glm=for_glm)
    if "weights" in settled.extras:
        mean_weight = float(np.mean(np.asarray(settled.extras["weights"].values, float)))
        weights = settled.extras["weights"].whole
        if not sample.units.is_clustered and sample.units.design.strata is None:
            own = settled.extras["weights"]
            notes = (*notes, *notes_on_weights(own.name, own.values, settled.table.columns))
        is_known = True if weights.missing is None else ~weights.missing
        n_incomplete -= int(np.count_nonzero((weights.values == 0) & is_known))
    return Study(
        sample,
        groups,
        settled.index,
        notes,
        n_incomplete,
        settled.covariates,
        settled.roles,
        request.missing,
        find_losses(settled, sample),
        mean_weight,
        assigned,
    )


def read_groups(settled: Settled, names: Sequence[str]) -> Groups | None:
    if not (by := tuple(map(settled.table.scope.require, names))):
        return None
    codes, levels = variables.read_groups(settled.table, by)
    terms = frozenset(
        label(term)
        for _, term in settled.roles.terms()
        if any(name in by for factor in term for name in factor.columns)
    )
    firsts = np.unique(codes, return_index=True)[1]
    conditions = tuple(_is_like(settled.table, by, int(row)) for row in firsts)
    return Groups(by, codes, tuple(levels), terms, conditions)


def _is_like(table: Table, names: Sequence[str], row: int) -> str:
    """The code for whether a row has the same values in these columns as a given one."""
    tests = [
        is_level(Expression.of_column(n), pd.Series(table.columns[n]).iloc[row]) for n in names
    ]
    return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)


def wording_of(roles: Roles, terms: Mapping[str, Sequence[Term]]) -> Wording:
    """From the terms of each model that the call has."""
    given = {
        "outcome": roles.outcome_model,
        "treatment": roles.treatment_model,
        "missing": roles.missing_model,
    }
    written = {model: written_terms(own, roles.exposure) for model, own in terms.items()}
    by = operand(roles.exposure) if "missing" in terms and roles.is_missing_by_arm else ""
    defaults = frozenset(model for model in terms if given[model] is None)
    return Wording(written, defaults, missing_by=by)


def _assemble(
    request: Request,
    settled: Settled,
    for_glm: bool,
    as_dose: bool,
    read_follow_up: Callable[[Settled], FollowUp] | None,
) -> Sample:
    roles, table, weights = settled.roles, settled.table, settled.extras.get("weights")
    follow_up, outcome_values = None, tuple[float, ...]()
    if read_follow_up is None:
        outcome, outcome_values = variables.read_outcome(roles.outcome, settled.outcome_table())
    else:
        follow_up = read_follow_up(settled)
        outcome, outcome_values = 1.0 * (follow_up.cause == 1), (0, 1)
    outcome = settled.with_stand_ins(outcome)

    exposure, treatment = _read(roles, roles.treatment, table, request.reference, as_dose)
    uptake, instrument, has_several = None, None, _has_several_instruments(roles, table)
    if roles.instrument is not None:
        uptake = exposure.astype(float)
        _check_binary_or_dose(treatment)
        if has_several:
            name = " + ".join(map(label, roles.instruments))
            exposure, instrument = uptake, variables.Variable(name, (), (name,), True)
        else:
            exposure, instrument = _read(roles, roles.instrument, table, None, as_dose)
    n_arms = len((instrument or treatment).levels)
    arm, dose = (exposure, None) if n_arms else (np.zeros(table.n_rows, np.int8), exposure)

    table = table.with_column(ARM, variables.arm_column(roles.exposure, table))
    builder = DesignBuilder(table, arm, n_arms, for_glm=for_glm)
    outcome_terms, treatment_terms = roles.outcome_terms, roles.treatment_terms
    additive_terms = roles.arm_terms
    if dose is not None:
        outcome_terms = treatment_terms = dose_terms(roles)
        additive_terms = roles.covariates
    has_gaps = (settled.observed is not None or follow_up is not None) and dose is None
    missing_terms = roles.missing_terms if has_gaps else ()
    outcome_design = builder.design(outcome_terms, with_arms=dose is None)
    models = {"outcome": outcome_terms, "treatment": treatment_terms}
    if request.randomized is not None:
        del models["treatment"]
    wording = wording_of(roles, models | ({"missing": missing_terms} if has_gaps else {}))
    in_arms = table.columns[ARM][np.array([np.argmax(arm == own) for own in range(n_arms)], int)]
    arms = tuple(is_level(roles.exposure.core(), value) for value in in_arms)
    sample = Sample(
        labels=Labels(
            outcome=roles.outcome.label,
            treatment=treatment,
            instrument=instrument,
            outcome_terms=tuple(map(label, outcome_terms)),
            treatment_terms=tuple(map(label, treatment_terms)),
            missing_terms=tuple(map(label, missing_terms)),
            weights=None if weights is None else weights.name,
            surv=roles.surv,
            wording=replace(wording, arms=arms, arm_values=in_arms),
        ),
        units=read_units(settled),
        weights=row_weights(settled),
        outcome=outcome,
        outcome_values=outcome_values,
        arm=arm,
        outcome_design=outcome_design,
        treatment_design=builder.design(treatment_terms),
        additive_design=(
            outcome_design
            if additive_terms == outcome_terms
            else builder.design(additive_terms, with_arms=dose is None)
        ),
        observed=settled.observed,
        uptake=uptake,
        dose=dose,
        follow_up=follow_up,
        instruments=builder.design(roles.instruments) if has_several else None,
    )
    if has_gaps:
        design = builder.design(missing_terms, with_arms=not roles.is_missing_by_arm)
        sample = replace(sample, missing_design=design)
    if request.randomized is not None:
        sample = with_trial(settled, sample)
    return sample


def _read(
    roles: Roles, expression: Expression, table: Table, reference: object, as_dose: bool
) -> tuple[Array, variables.Variable]:
    """Each row's dose, or else its arm."""
    role = "treatment" if expression is roles.treatment else "instrument"
    dose = read_dose(roles, expression, table, reference, is_asked=as_dose)
    return dose or variables.read_arms(expression, table, reference, role)


def _has_several_instruments(roles: Roles, table: Table) -> bool:
    if roles.instrument is None or sum(map(len, roles.instruments)) > 1:
        return bool(roles.instruments)
    factor = Evaluator(roles.instrument).factor(table)
    return len(factor.levels) > 2 if isinstance(factor, Categories) else len(factor.columns) > 1


def _check_binary_or_dose(treatment: variables.Variable) -> None:
    if len(treatment.levels) > 2:
        raise DataError(
            f"An instrument's design needs a numeric or binary treatment, and {treatment.name} has "
            f"the levels {listed(treatment.levels)}."
        )
