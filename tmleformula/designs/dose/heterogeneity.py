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
from tmleformula.designs.dose.estimate import (
    as_least_squares,
    cluster_df,
    evened_slope,
    residual,
    residuals,
)
from tmleformula.engine.equations import Average, Regression
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fits
from tmleformula.nuisance.glm import GLM, fit_glm
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.projection import Terms


def project(terms: Terms, sample: Sample, fits: Fits, options: Options) -> Estimate:
    assert sample.dose is not None
    z, weights, glms = terms.at(sample.units), sample.weights, fits["outcome"].glms
    dose, outcome = residuals(sample, fits)
    instruments = regressors = z * dose
    products = z * (sample.dose - sample.dose.mean())
    if glms:
        regressors = products - np.vstack([_refit(glms[0], own).predictions for own in products])
    information = instruments @ (weights * regressors).T
    coefficients = np.linalg.solve(information, instruments @ (weights * outcome))
    left_of_dose = residual(sample, fits, "treatment")
    if glms:
        net = sample.outcome - coefficients @ products
        as_weight = sample.dose - Regression(fits["treatment"].glms[0], own_share=0).predictions
        errors = weights * as_weight * (net - Regression(_refit(glms[0], net)).predictions)
    else:
        errors = (
            weights * dose * (residual(sample, fits, "outcome") - coefficients @ z * left_of_dose)
        )
    average = Average(
        coefficients[None],
        errors,
        weights * dose * left_of_dose,
        columns=z,
        information=information,
    )
    by_clusters = as_least_squares(average, sample, options)
    loadings = terms.readout @ np.linalg.solve(information, weights * instruments)
    return Estimate.of(
        terms.names(list(sample.labels.treatment.effect_names)),
        terms.readout @ coefficients,
        lambda clusters: terms.readout @ by_clusters(clusters),
        sample.units,
        df=cluster_df(sample, weights * dose**2),
        evened=evened_slope(loadings, outcome - coefficients @ regressors, options),
    )


def support(sample: Sample, fits: Fits, options: Options) -> tuple[Array, dict[str, Array]]:
    weights = sample.weights * residuals(sample, fits)[0] ** 2
    return weights, {f"{sample.labels.exposure.name} varies, given the covariates": weights}


def _refit(glm: GLM, response: Array) -> GLM:
    """The same linear model, of another response."""
    return fit_glm(replace(glm.task, response=response), glm.basis)
