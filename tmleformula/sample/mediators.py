"""Mediators: columns that a call did not name, as more terms of its models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.errors import DataError, FormulaError, counted, listed
from tmleformula.formula.expression import Scope
from tmleformula.formula.matrix import DesignBuilder
from tmleformula.formula.parse import read_terms
from tmleformula.formula.terms import Term, columns_of, label
from tmleformula.sample import checks, text
from tmleformula.sample.build import Study
from tmleformula.sample.covariates import NewColumns
from tmleformula.sample.record import Sample
from tmleformula.sample.rows import tally


@dataclass(frozen=True)
class Mediators:
    study: Study  # Without the rows that lack a mediator.
    design: Design  # On that study's rows.
    terms: tuple[str, ...]


def read_mediators(study: Study, right_side: str, caller: Mapping[str, Any]) -> Mediators:
    covariates, rows = study.covariates, study.sample.units.positions
    scope = Scope(dict.fromkeys(covariates.table_names), caller)
    terms = read_terms(right_side, "mediation()", scope, [])
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    _check_are_new(study, terms)
    if imputed := [factor.label for factor in factors if factor.imputed_columns(scope)]:
        raise FormulaError(
            f"Filling a mediator, as {imputed[0]} does, would weaken its effect. Remove impute(), "
            "and the rows that lack it are dropped."
        )
    columns = NewColumns.of(covariates, factors, rows, scope)
    if gaps := columns.gaps():
        if study.missing == "raise":
            raise DataError(f'Values are missing, and missing="raise": {tally(gaps)}.')
        kept = np.flatnonzero(~np.logical_or.reduce(list(gaps.values())))
        if not len(kept):
            raise DataError(f"No row has every mediator. Values are missing in {tally(gaps)}.")
        count = len(rows) - len(kept)
        note = (
            f"{counted(count, 'more row')} dropped for a missing mediator: {tally(gaps)}. All the "
            "effects, and so the total too, are fitted on the rest."
        )
        study, rows = (
            replace(
                study.take(kept, "Missing mediator", note), n_incomplete=study.n_incomplete + count
            ),
            rows[kept],
        )
    table = columns.table(rows)
    text.check_covariate_ids(table, factors)
    study = replace(study, notes=(*study.notes, *checks.covariate_notes(table, factors)))
    design = DesignBuilder(table, np.zeros(0, int), 0, for_glm=True).design(terms)
    return Mediators(study, design, tuple(map(label, terms)))


def _check_are_new(study: Study, terms: tuple[Term, ...]) -> None:
    if not terms:
        raise FormulaError('mediation() needs a mediator, as in mediation("m1 + m2").')
    for term, (role, variable) in product(terms, study.roles.variables().items()):
        if shared := set(columns_of(term)) & set(variable.columns):
            raise FormulaError(
                f"The mediator {label(term)} uses {listed(shared)}, which is the {role}. Name the "
                "mediators alone: their products with the treatment are added."
            )
    for term in terms:
        if set(columns_of(term)) <= set(study.covariates.columns):
            raise FormulaError(
                f"{label(term)} is among the call's covariates or by=, so the result holds it "
                "fixed. If the treatment changes it, fit without it, and then name it here."
            )


def with_mediators(sample: Sample, mediators: Design, indices: Mapping[str, Array]) -> Sample:
    """The sample with them among its covariates, and times each arm in its outcome model.

    The covariates' own terms are settled. So checks look only at the mediators, and at `indices`
    that stand for the covariates.
    """
    first, *others = mediators.shared
    assert isinstance(first, np.ndarray)  # The dense columns, after the intercept.
    dense, columns = first[1:], mediators.columns[1:]

    def widened(design: Design) -> Design:
        split, parts = design.without_arms().width, [dense] * bool(len(dense)) + others
        named = (*design.columns[:split], *columns, *design.columns[split:])
        return replace(design, columns=named, shared=(*design.shared, *parts))

    outcome, arms = widened(sample.outcome_design), np.arange(1, sample.n_arms)
    if len(dense):
        names = sample.labels.exposure.effect_names
        products = [
            Column(f"{arm}:{own.name}", f"{arm}:{own.term}", sources=(own.term,))
            for arm, own in product(names, columns[: len(dense)])
        ]

        def times(arm: Array | int) -> Array:
            return np.concatenate([dense * (arm == own) for own in arms])

        outcome = Design(
            (*outcome.columns, *products),
            outcome.shared,
            (*outcome.varying, times(sample.arm)),
            tuple((*old, times(arm)) for arm, old in enumerate(outcome.arms)),
        )
    for name, values in indices.items():
        mediators = mediators.with_shared(values[None], [Column(name, name, code=name)])
    wording = sample.labels.wording
    if sample.trial:
        wording = replace(wording, defaults=wording.defaults | {"treatment"})
    return replace(
        sample,
        outcome_design=outcome,
        treatment_design=widened(sample.treatment_design),
        additive_design=mediators,
        missing_design=sample.missing_design and widened(sample.missing_design),
        labels=replace(sample.labels, added={}, wording=wording),
        trial=None,  # Given a mediator, the arm is no longer random.
    )
