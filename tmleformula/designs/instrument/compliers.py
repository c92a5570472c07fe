"""Who the compliers are: each variable's mean, weighted by how far the instrument moves a row.

That is the instrument's effect on the variable times the treatment, over its effect on the
treatment (Abadie 2003).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms.estimate import targeting
from tmleformula.designs.dose import estimate as dose
from tmleformula.designs.instrument import estimate as one
from tmleformula.designs.instrument.describe import describe
from tmleformula.designs.instrument.several import indexed
from tmleformula.engine.equations import Average
from tmleformula.engine.estimates import influence
from tmleformula.engine.rows import Operand, worked_out
from tmleformula.errors import listed
from tmleformula.inference.estimate import Estimate, Rule
from tmleformula.nuisance.fit import Fits
from tmleformula.report.baseline import figure
from tmleformula.sample import characteristics
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Answer, Names, Options

_CONTRAST = np.array([[-1.0, 1.0]])


def compliers(analysis: Analysis, terms: str, caller: Names) -> Answer:
    whole = analysis.study.sample
    variables = characteristics.of_terms(analysis.study, terms, "compliers()", caller)
    columns = {
        variable.name + f"[{level}]" * bool(level): (values, 1.0 * variable.is_known)
        for variable in variables
        for level, values in variable.columns().items()
    }
    values, known = map(np.array, zip(*columns.values(), strict=True))
    means = values @ whole.weights / (known @ whole.weights)

    def statistic(sample: Sample, fits: Fits, options: Options) -> Estimate:
        places, count = sample.units.places_in(whole.units), len(columns)
        moved = _moved(np.vstack([values, known])[:, places], indexed(sample, fits), fits, options)
        top, bottom = moved[:count].named(list(columns)), moved[count:]
        return (top / bottom).with_rule(Rule.ANDERSON_RUBIN, (top, bottom))

    part, overall = describe(analysis, 0.05), zip(columns, map(figure, means), strict=True)
    notes = []
    if gappy := [variable.name for variable in variables if not variable.is_known.all()]:
        notes.append(f"Described only where it is known: {listed(gappy)}.")
    part = replace(
        part,
        estimand="Compliers' means",
        outcome=listed(columns, 4),
        effect="mean of each variable",
        facts=(*part.facts, ("In all rows", listed(map(" ".join, overall), 40))),
        notes=(*part.notes, *notes),
    )
    return Answer(analysis, analysis.apply(statistic), part, outcome="compliers")


def _moved(values: Array, sample: Sample, fits: Fits, options: Options) -> Estimate:
    """The mean of each line of values times the row's own first stage."""
    first, first_options = one.with_treatment_as_outcome(sample, options)
    first_fits, n_rows = one.by_stage(fits)[1], sample.n_rows
    if sample.dose is None:
        weighting = first_options.weighting(first, first_fits)
        estimator = targeting(first, first_fits, first_options)(weighting)
        sizes, members = weighting.members, weighting.formulas.members
        effects: Operand = members * (_CONTRAST @ estimator.formula) * values
        scores: Operand = (_CONTRAST @ weighting.scores(estimator.formula)) * values
        totals = worked_out(effects + scores, n_rows).sum(axis=1, keepdims=True) / sizes.sum()
        average = Average(totals, effects - members * totals, sizes, scores, steps=estimator.steps)
    else:
        left = [
            dose.residual(first, first_fits, name, is_held=False)
            for name in ("treatment", "outcome")
        ]
        effects = left[0] * left[1] * (sample.weights * values)
        totals = worked_out(effects, n_rows).mean(axis=1, keepdims=True)
        average = Average(totals, effects - sample.weights * totals, sample.weights)
    by_clusters = influence(average, sample, options.vcov)
    return Estimate.of([""] * len(values), totals[:, 0], by_clusters, sample.units)
