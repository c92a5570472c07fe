"""The regression of each arm's doubly robust score on terms z (Semenova and Chernozhukov 2021).

With the plug-in term p and the score s of targeting/means.py, an arm's coefficients solve

    the sum of z (p + s) = 0,   where now p = w M (Q* - z' beta).

So they are the least squares fit to that arm's conditional mean, in the result's population.
"""

from __future__ import annotations

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.arms.estimate import targeting
from tmleformula.engine.equations import Average
from tmleformula.engine.estimates import influence
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.cells import cluster_df, contrast_df
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.projection import Terms
from tmleformula.targeting.extrapolation import residual_sd
from tmleformula.targeting.means import Estimator, evened_scores, refits


def project(terms: Terms, sample: Sample, fits: Fits, options: Options) -> Estimate:
    z, method = terms.at(sample.units), targeting(sample, fits, options)
    weighting, arms = options.weighting(sample, fits), np.eye(sample.n_arms)
    contrasts = arms[1:] - arms[0] if options.estimand.is_contrast else arms
    estimator = method(weighting)
    coefficients = contrasts @ _coefficients(estimator, z)
    average = Average(
        coefficients,
        errors=weighting.formulas.members * (contrasts @ estimator.formula - coefficients @ z),
        sizes=weighting.members,
        correction=contrasts @ weighting.scores(estimator.formula),
        columns=z,
        steps=estimator.steps,
    )
    again = refits(weighting, lambda without: contrasts @ _coefficients(method(without), z))
    by_clusters = influence(average, sample, options.vcov, refits=again)
    readout = np.kron(np.eye(len(contrasts)), terms.readout)
    # How far a row's score moves each estimate.
    loadings = terms.readout @ np.linalg.solve((weighting.members * z) @ z.T, z)

    def evened() -> Array:
        scores = contrasts @ evened_scores(estimator) * weighting.members.sum()
        return np.asarray((scores[:, None] * loadings).reshape(-1, sample.n_rows))

    df = (contrast_df if options.estimand.is_contrast else cluster_df)(sample, options.vcov)
    found = Estimate.of(
        terms.names(options.estimand.names(sample.labels)),
        readout @ coefficients.ravel(),
        lambda clusters: readout @ by_clusters(clusters),
        sample.units,
        df=df.repeat(len(terms.readout)),
        evened=evened if options.vcov == "hc3" else None,
    )
    if options.unrepresented is None:
        return found
    moves = (np.abs(contrasts) @ options.unrepresented * weighting.members) @ np.abs(loadings).T
    return found.allowing(moves.ravel() * residual_sd(weighting, estimator.predictions))


def support(sample: Sample, fits: Fits, options: Options) -> tuple[Array, dict[str, Array]]:
    weighting = options.weighting(sample, fits)
    by_arm = enumerate(weighting.own_weights(slice(None)))
    return weighting.members, {sample.labels.arm(arm): own for arm, own in by_arm}


def _coefficients(estimator: Estimator, z: Array) -> Array:
    """Beta: (arms, columns)."""
    weighting = estimator.weighting
    scores = weighting.balancing_weights(slice(None)) * (
        weighting.sample.outcome - estimator.predictions
    )
    scores += weighting.members * estimator.predictions
    return np.asarray(np.linalg.solve((weighting.members * z) @ z.T, z @ scores.T).T)
