"""The regression of each arm's doubly robust risk by a horizon on terms z, as for a plain mean."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.estimate import compared, horizons_of, measure_of, targeted_curves
from tmleformula.designs.survival.reading.risk_sets import follow_up_of
from tmleformula.designs.survival.risks import on_risks, residual_sds, shape_of
from tmleformula.designs.survival.spells import each_block
from tmleformula.designs.survival.targeting import Curve
from tmleformula.engine.equations import Average
from tmleformula.engine.estimates import influence
from tmleformula.engine.rows import Block
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.nuisance.fit import Fits
from tmleformula.sample.cells import cluster_df
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options
from tmleformula.study.projection import Terms


def project(terms: Terms, sample: Sample, fits: Fits, options: Options) -> Estimate:
    by_arm = [_in_arm(curve, terms, options) for curve in targeted_curves(sample, fits, options)]
    found = compared(stack(by_arm), sample, options, terms.suffixes)
    # Each of the result's rows comes with all its terms.
    places = np.arange(len(found)).reshape(len(horizons_of(options)), len(terms.suffixes), -1)
    return found[places.swapaxes(1, 2).ravel()]


def _in_arm(curve: Curve, terms: Terms, options: Options) -> Estimate:
    """For each horizon, each of the terms' estimates."""
    weighted, weighting = curve.weighted, curve.weighted.weighting
    sample, members, measure = weighting.sample, weighting.members, measure_of(options)
    z, shape = terms.at(sample.units), shape_of(curve)
    shares, information = shape.shares(measure), (members * z) @ z.T
    risks, scores = 1 - curve.survival, curve.steps[0].scores * (sample.arm == weighted.arm)
    totals, both = np.zeros((len(z), shares.shape[1])), members * risks + scores
    for rows in each_block(np.ones(sample.n_rows, bool), shares.shape[1]):
        totals += z[:, rows] @ Block(rows)[both].value.T
    rises = np.diff(np.linalg.solve(information, totals), prepend=0)  # (columns, steps)
    coefficients = shares @ rises.T
    average = Average(
        coefficients,
        errors=weighting.formulas.members * (on_risks(shares) @ risks - coefficients @ z),
        sizes=members,
        correction=on_risks(shares) @ scores,
        columns=z,
        steps=curve.steps,
    )
    by_clusters, inside = (
        influence(average, sample, options.vcov),
        np.zeros((*coefficients.shape, sample.n_rows)),
    )
    for column, own in enumerate(rises):
        inside[:, column, weighted.rows] = sample.n_rows * shape.slopes(measure, shares, own)
    readout = np.kron(np.eye(len(shares)), terms.readout)
    loadings = terms.readout @ np.linalg.solve(information, z)  # How far a row moves each estimate.
    found = Estimate.of(
        [""] * len(readout),
        readout @ coefficients.ravel(),
        lambda clusters: readout @ (by_clusters(clusters) + inside.reshape(-1, sample.n_rows)),
        sample.units,
        df=cluster_df(sample, options.vcov)[weighted.arm],
    )
    if options.vcov == "hc3" and not sample.units.is_clustered:
        evened = loadings * weighting.balancing_weights(slice(None))[weighted.arm]
        found = replace(found, evened=np.tile(evened, (len(shares), 1)))
    if options.unrepresented is None:
        return found
    moves = np.abs(loadings) @ (options.unrepresented[weighted.arm] * members)
    return found.allowing(np.outer(residual_sds(curve, shape, measure), moves).ravel())


def support(sample: Sample, fits: Fits, options: Options) -> tuple[Array, dict[str, Array]]:
    """A row bears on the fit if its outcome by the last horizon is known."""
    weighting, follow_up = options.weighting(sample, fits), follow_up_of(sample)
    is_known = (follow_up.cause > 0) | (follow_up.exit >= horizons_of(options)[-1])
    by_arm = enumerate(weighting.own_weights(slice(None)) * is_known)
    return weighting.members, {sample.labels.arm(arm): own for arm, own in by_arm}
