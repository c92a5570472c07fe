"""A dose's slope as a linear function z' beta of terms (Robins, Mark and Newey 1992).

The coefficients solve

    the sum of w z r_A e = 0,   where e = r_Y - D' beta,

and D is what the covariates leave of A z. Cross-fitted, D is z r_A. With GLMs on all rows it is
the residual of A z on the outcome model's columns. That makes beta right if either the dose's
model is, or the outcome's model at the mean dose, from which A is measured.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.contract import Options
from tmleformula.designs.dose import cluster_df, evened_slope, left_out, residuals
from tmleformula.designs.heterogeneity.projection import Terms, solve_without_each
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fit, Fits
from tmleformula.nuisance.glm import fit_glm
from tmleformula.sample.record import Sample
from tmleformula.targeting.jackknife import by_tiny_levels, jackknife_influence


def project(terms: Terms, sample: Sample, fits: Fits, options: Options) -> Estimate:
    z, weights, n_rows = terms.at(sample.units), sample.weights, sample.n_rows
    dose, outcome = residuals(sample, fits)
    instruments, regressors = z * dose, z * dose
    if is_linear := bool(fits["outcome"].glms):
        assert sample.dose is not None
        products = z * (sample.dose - sample.dose.mean())
        regressor_fits = [_refit(fits["outcome"], column) for column in products]
        regressors = products - np.vstack([fit.predictions for fit in regressor_fits])
        # The outcome's coefficients move with each row. Taking its columns out allows for that.
        instruments = instruments - _explained(fits["outcome"], instruments)
    derivative = instruments @ (weights * regressors).T
    coefficients = np.linalg.solve(derivative, instruments @ (weights * outcome))
    errors = outcome - coefficients @ regressors
    # The equations' derivative in the dose's predictions, as far as its model can move them.
    through_dose = _explained(fits["treatment"], z * errors) if is_linear else 0.0

    def influence(clusters: Array | None) -> Array:
        if options.vcov != "hc3":
            parts = weights * (instruments * errors - through_dose * dose)
            return np.asarray(n_rows * terms.readout @ np.linalg.solve(derivative, parts))
        dose_out = left_out(fits["treatment"], weights * dose, clusters)
        regressors_out = z * dose_out
        if is_linear:
            pairs = zip(regressor_fits, weights * regressors, strict=True)
            regressors_out = np.array([left_out(fit, own, clusters) for fit, own in pairs])
        errors_out = left_out(fits["outcome"], weights * outcome, clusters)
        errors_out = errors_out - coefficients @ regressors_out
        parts = instruments * errors_out - through_dose * dose_out
        changes = terms.readout @ solve_without_each(
            derivative, instruments, regressors_out, parts, clusters
        )
        if clusters is not None:
            return jackknife_influence(changes, clusters)
        return np.asarray(changes * np.sqrt(n_rows * (n_rows - 1.0)))  # As for the slope itself.

    loadings = terms.readout @ np.linalg.solve(derivative, weights * instruments)
    return Estimate.of(
        terms.names(list(sample.labels.treatment.effect_names)),
        terms.readout @ coefficients,
        by_tiny_levels(influence, sample, options.vcov),
        sample.units,
        df=cluster_df(sample, weights * dose**2),
        evened=evened_slope(loadings, errors, options),
    )


def _refit(fit: Fit, response: Array) -> Fit:
    """The same linear model, of another response."""
    (glm,) = fit.glms
    new = fit_glm(replace(glm.task, response=response), glm.basis)
    return Fit(new.predictions, (new,))


def _explained(fit: Fit, responses: Array) -> Array:
    return np.vstack([_refit(fit, response).predictions for response in responses])
