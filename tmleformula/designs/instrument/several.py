"""Several instruments: their best linear index of the treatment, as one numeric instrument.

A row's own treatment helps to fit its index, which draws 2SLS towards OLS. With k instruments,
(k - 1) / k of that part is taken out. See docs/method/instruments.md.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.designs.dose import estimate as dose
from tmleformula.designs.instrument import estimate as one
from tmleformula.errors import DataError, EstimationError, TMLEError
from tmleformula.inference.estimate import Estimate, Rule
from tmleformula.nuisance import degenerate
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.fit import Fit, Fits, Nuisances
from tmleformula.nuisance.fitting import fit_nuisances
from tmleformula.nuisance.glm import GLM, fit_glm
from tmleformula.nuisance.leave_out import leave_clusters_out, leave_rows_out
from tmleformula.nuisance.task import Task
from tmleformula.sample.factors import find_factors
from tmleformula.sample.record import Sample
from tmleformula.sample.without import with_columns
from tmleformula.study.contract import Options, undefined

_ROUNDING = 1e-12  # A share of the treatment's variance that counts as none.


@dataclass(frozen=True, kw_only=True)
class Index(Fit):
    """Its predictions are the index, less what the covariates alone predict."""

    plain: Array  # That of 2SLS.
    count: int  # Of the instruments that the covariates and each other do not span.
    effective_f: float  # The variance that they explain, over what noise alone would.


def prepare(sample: Sample, options: Options) -> Options:
    name = sample.labels.exposure.name
    no_arms = f"it needs the two arms of one instrument, and {name} is several"
    options.refuse("fluctuation", "trim", "propensity_bound", "outcome_bounds", reason=no_arms)
    if sample.observed is not None:
        raise TMLEError(f'missing="model" cannot apply: {no_arms}. Leave it out, or use pool().')
    assert sample.instruments is not None
    for way, clusters in zip(sample.units.design.clusters, sample.units.clusters, strict=True):
        for factor in find_factors(sample.instruments):
            if len(factor.columns) > 1 and factor.is_uniform(clusters).mean() > 0.5:
                raise DataError(
                    f"Most levels of the instrument {factor.term} lie in one cluster of "
                    f"{way.name!r}, so their first stage cannot be told from the clusters' noise. "
                    "Cluster by the units that were assigned to those levels, or leave it out."
                )
    return one.prepare(sample, options)


def tasks(sample: Sample, options: Options) -> list[Task]:
    """The index's own model comes after the index."""
    return [task for task in one.tasks(sample, options) if task.name != "treatment"]


def more_fits(sample: Sample, nuisances: Nuisances, options: Options) -> Nuisances:
    index = find_index(sample, sample.treatment_design, options)
    task = replace(dose.tasks(sample, options)[0], response=index.predictions[0])
    joined = nuisances.joined(fit_nuisances([task], sample, options.learning))
    return replace(joined, repeats=tuple({**fits, "index": index} for fits in joined.repeats))


def with_instruments(covariates: Design, sample: Sample) -> Design:
    assert sample.instruments is not None
    own = with_columns(sample.instruments, np.arange(sample.instruments.width) > 0)
    return Design((*covariates.columns, *own.columns), (*covariates.shared, *own.shared))


def find_index(sample: Sample, covariates: Design, options: Options) -> Index:
    assert sample.uptake is not None
    task = replace(dose.tasks(sample, options)[0], name="first-stage", design=covariates)
    wider = replace(task, design=with_instruments(covariates, sample))
    basis = find_basis(wider.design, wider.weights)
    degenerate.check_not_saturated(wider, basis)
    short, long = fit_glm(task), fit_glm(wider, basis)
    count = int(long.basis.active.sum() - short.basis.active.sum())
    plain, labels = long.predictions[0] - short.predictions[0], sample.labels
    if not count or not (explained := sample.weights @ plain**2) > (
        _ROUNDING * sample.n_rows * sample.uptake.var()
    ):
        raise EstimationError(
            f"The first stage is 0: given the covariates, {labels.exposure.name} does not change "
            f"{labels.treatment.name}{labels.within}, so the LATE is undefined."
        )
    (_, left_short), (by_long, left_long) = (_residuals(g, sample) for g in (short, long))
    own_part = plain - (left_short - left_long)
    noise = max(sample.weights @ (own_part * by_long), _ROUNDING * explained)
    index = plain - (count - 1) / count * own_part
    return Index(
        index[None], family=task.family, plain=plain, count=count, effective_f=explained / noise
    )


def _residuals(glm: GLM, sample: Sample) -> tuple[Array, Array]:
    """As they are, and under the fit without each row or its cluster."""
    clusters = sample.units.clusters
    left = leave_clusters_out(glm, clusters[0]) if clusters else leave_rows_out(glm)
    residuals = glm.task.response - glm.predictions[0]
    return residuals, residuals - left.shift[0, 0]


def index_in(fits: Fits) -> Index:
    index = fits["index"]
    assert isinstance(index, Index)
    return index


def indexed(sample: Sample, fits: Fits) -> Sample:
    """With the index as its one instrument, if it has several."""
    return (
        sample if sample.instruments is None else replace(sample, dose=fits["index"].predictions[0])
    )


def estimate(sample: Sample, fits: Fits, options: Options) -> Estimate:
    index, found = index_in(fits), one.estimate(indexed(sample, fits), fits, options)
    # The index's noise meets the outcome's twice, and the second time adds at most this much.
    factor = np.sqrt(1 + (1 - 1 / index.count) / max(index.effective_f, 1))
    assert found.pair is not None
    top, bottom = (own.mapped(own.value, factor) for own in found.pair)
    found = found.mapped(found.value, factor)
    if options.learning.is_plain and options.learning.folds is None:
        found = _two_stage(sample, sample.outcome_design, index, options)
    return found.with_rule(Rule.ANDERSON_RUBIN, (top, bottom))


def _two_stage(sample: Sample, covariates: Design, index: Index, options: Options) -> Estimate:
    own = replace(sample, dose=index.plain, outcome_design=covariates, tiny_levels=None)
    glms = [fit_glm(task) for task in one.tasks(own, options)]
    fits = {glm.task.name: Fit(glm.predictions, (glm,)) for glm in glms}
    return one.estimate(own, fits, options).with_rule(Rule.WALD)


def comparators(sample: Sample, fits: Fits, options: Options) -> dict[str, Estimate]:
    covariates = sample.additive_design
    try:
        plain = _two_stage(sample, covariates, find_index(sample, covariates, options), options)
    except TMLEError:
        plain = undefined(sample.labels.treatment.effect_names, sample)
    return {"OLS": one.least_squares(sample, options), "2SLS": plain}


def predictions(sample: Sample, fits: Fits, options: Options) -> dict[str, Array]:
    return one.predictions(indexed(sample, fits), fits, options)


def residuals(sample: Sample, fits: Fits) -> tuple[Array, Array]:
    return dose.residuals(indexed(sample, fits), fits)
