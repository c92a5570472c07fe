"""Each instrument's own effects, on the treatment and on the outcome, and the tests of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.dose import estimate as dose
from tmleformula.designs.instrument import estimate as one
from tmleformula.designs.instrument.several import index_in, with_instruments
from tmleformula.errors import TMLEError
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.joint import JointTest
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.fit import Fits
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.leave_out import leave_clusters_out, leave_rows_out
from tmleformula.report.ratios import squared_divisors
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Options
from tmleformula.study.run import Run

_MOST_VALUES = 2**25  # Instruments times rows, in an array of 270 MB.
_ANGLES = 16


@dataclass(frozen=True)
class _Columns:
    """The instruments that add something, less what the covariates explain of them."""

    names: list[str]
    values: Array  # (instruments, rows)


def effects(sample: Sample, fits: Fits, options: Options, *, on_treatment: bool) -> Estimate:
    """With several, they are the coefficients of least squares."""
    if sample.instruments is not None:
        response = sample.uptake if on_treatment else sample.outcome
        return _coefficients(replace(sample, dose=response), options)
    own_fits, names = one.by_stage(fits)[on_treatment], sample.labels.exposure.effect_names
    if on_treatment:
        sample, options = one.with_treatment_as_outcome(sample, options)
    return one.base_of(sample).estimate(sample, own_fits, options).named(names)


def _columns(sample: Sample) -> _Columns:
    assert sample.instruments is not None
    if not _is_small(sample):
        raise TMLEError(
            f"{sample.instruments.width - 1:,} instruments in {sample.n_rows:,} rows are too many "
            f"to take one by one: the limit of their product is {_MOST_VALUES:,}."
        )
    basis = find_basis(sample.treatment_design, sample.weights)
    whole = sample.instruments.matrix()[1:]
    left = basis.residuals(whole, sample.weights)
    # In their order, so that of instruments that repeat each other the last goes.
    sizes = np.sqrt((whole**2) @ sample.weights)
    scaled = left * np.sqrt(sample.weights) / np.where(sizes > 0, sizes, 1)[:, None]
    gram, kept = scaled @ scaled.T, []
    for j in range(len(gram)):
        if gram[j, j] > 1e-10:
            kept.append(j)
            gram = gram - np.outer(gram[j], gram[j] / gram[j, j])
    return _Columns([sample.instruments.columns[j + 1].name for j in kept], left[kept])


def _is_small(sample: Sample) -> bool:
    return sample.instruments is None or sample.instruments.width * sample.n_rows <= _MOST_VALUES


def _coefficients(sample: Sample, options: Options) -> Estimate:
    """Of the sample's `dose`. Under "hc3", each residual is from the fit without it."""
    columns, task = _columns(sample), dose.tasks(sample, options)[0]
    glm = fit_glm(replace(task, design=with_instruments(sample.treatment_design, sample)))
    loadings = np.linalg.solve((columns.values * sample.weights) @ columns.values.T, columns.values)

    def influence(clusters: Array | None) -> Array:
        if options.vcov != "hc3":
            return np.asarray(sample.n_rows * loadings * glm.scores(slice(None)))
        left = leave_rows_out(glm) if clusters is None else leave_clusters_out(glm, clusters)
        count = sample.n_rows if clusters is None else clusters.max() + 1
        kept = np.sqrt(1 - 1 / count) if clusters is None else 1 - 1 / count
        return np.asarray(sample.n_rows * kept * loadings * left.residual)

    value = loadings @ (sample.weights * task.response)
    return Estimate.of(columns.names, value, influence, sample.units)


def strengths(analysis: Analysis) -> Array:
    if analysis.study.sample.instruments is not None:
        return np.array([strength(run)[0] for run in analysis.runs])
    return squared_divisors(analysis.analytic)


def strength(run: Run) -> tuple[float, str]:
    """Wald's F where it can be had, and else the effective one. Also which it is."""
    index, sample = index_in(run.nuisances.repeats[0]), run.sample
    if not (_is_small(sample) and _has_enough_units(sample, index.count)):
        return index.effective_f, "effective F"
    found = _coefficients(sample, run.options)
    precision = _precision(found.covariance())
    return float(found.value @ precision @ found.value / index.count), "F"


def _has_enough_units(sample: Sample, count: int) -> bool:
    """With fewer than twice as many, a covariance's inverse is mostly noise."""
    return 2 * count <= min(sample.units.df, sample.n_rows)


def _precision(covariance: Array) -> Array:
    scales = 1 / np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    return np.asarray(
        np.linalg.pinv(covariance * scales * scales[:, None], 1e-10, hermitian=True)
        * scales
        * scales[:, None]
    )


def overidentification(analysis: Analysis) -> JointTest:
    """Hansen's J, summed over any subgroups."""
    from scipy.special import chdtrc

    statistics, dfs = zip(*map(hansen, analysis.runs), strict=True)
    return JointTest(sum(statistics), float(chdtrc(sum(dfs), sum(statistics))), sum(dfs), np.inf)


def hansen(run: Run) -> tuple[float, int]:
    """The least of the GMM objective, and its degrees of freedom.

    Its weights are those of 2SLS's residuals under plain GLMs. Else they are continuously updated,
    as weak instruments would bias those.
    """
    sample, fits = run.sample, run.nuisances.repeats[0]
    if sample.instruments is None or (count := index_in(fits).count) < 2:
        raise TMLEError("The over-identification test needs two or more instruments.")
    if not _has_enough_units(sample, count):
        raise TMLEError(
            f"The over-identification test of {count:,} instruments needs at least twice as many "
            "rows, or clusters if there are any."
        )
    assert sample.uptake is not None
    z, plain = _columns(sample).values * sample.weights, index_in(fits).plain * sample.weights
    basis = find_basis(sample.treatment_design, sample.weights)
    outcome, treatment = basis.residuals(np.array([sample.outcome, sample.uptake]), sample.weights)
    units, n_rows, totals = sample.units, sample.n_rows, np.array([z @ outcome, z @ treatment])
    factor = n_rows**2 * (1 if units.design.strata is not None else 1 - 1 / min(units.counts))
    slope = (plain @ outcome) / (plain @ treatment)
    errors = outcome - slope * treatment
    if run.options.learning.is_plain:
        precision = _precision(units.covariance([z * errors] * len(units.partitions)) * factor)
        top, bottom = totals
        left = top - bottom * (bottom @ precision @ top) / (bottom @ precision @ bottom)
        return float(left @ precision @ left), count - 1
    scale = errors.std() / treatment.std()
    scores = np.vstack([z * errors, z * (scale * treatment)])
    covariance = units.covariance([scores] * len(units.partitions)) * factor
    return _least_updated(scores.sum(axis=1), covariance), count - 1


def _least_updated(totals: Array, covariance: Array) -> float:
    """Over the mixes of two sets of moments, each judged by its own covariance."""
    from scipy.optimize import minimize_scalar

    def objective(angle: float) -> float:
        mix = np.array([np.cos(angle), np.sin(angle)])
        size = len(totals) // 2
        own = np.einsum("a,aibj,b->ij", mix, covariance.reshape(2, size, 2, size), mix)
        left = mix @ totals.reshape(2, size)
        return float(left @ _precision(own) @ left)

    step = np.pi / _ANGLES
    best = min(np.arange(_ANGLES) * step, key=objective)
    found = minimize_scalar(objective, bounds=(best - step, best + step), options={"xatol": 1e-7})
    return min(float(found.fun), objective(best))
