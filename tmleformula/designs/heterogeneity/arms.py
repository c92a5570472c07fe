"""The regression of each arm's doubly robust score on terms z (Semenova and Chernozhukov 2021).

With the plug-in term p and the score s of targeting/estimator.py, an arm's coefficients solve

    the sum of z (p + s) = 0,   where now p = w M (Q* - z' beta).

So they are the least squares fit to that arm's conditional mean, in the result's population.
Their influence values are those of targeting/sandwich.py and jackknife.py, with this sum in the
place of the plug-in term. With z = 1 they are the very same.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array, own_arm, sum_by
from tmleformula.designs.arms import targeting
from tmleformula.designs.contract import Options
from tmleformula.designs.heterogeneity.projection import Terms, solve_without_each
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fits
from tmleformula.nuisance.glm import GLM, leverage
from tmleformula.nuisance.leave_out import leave_clusters_out
from tmleformula.sample.cells import cluster_df, contrast_df
from tmleformula.sample.record import Sample
from tmleformula.targeting.estimator import Estimator, RowTerms, inverse, row_terms
from tmleformula.targeting.extrapolation import residual_sd
from tmleformula.targeting.jackknife import by_tiny_levels, jackknife_influence, refit_heavy
from tmleformula.targeting.means import evened_scores
from tmleformula.targeting.sandwich import OWN_TERM_REMOVED, leverage_power, one_less

_ALL = slice(None)


@dataclass(frozen=True)
class _Equations:
    """The estimating equations at their solution. Derivatives have the axes (columns, arms)."""

    estimator: Estimator
    z: Array  # (columns, rows)
    terms: RowTerms

    @property
    def gram(self) -> Array:
        """The sum of w M z z', which is minus the equations' derivative in beta."""
        return np.asarray((self.estimator.weighting.members * self.z) @ self.z.T)

    def solve_without_each(self, parts: Array, clusters: Array | None) -> Array:
        weighted = self.estimator.weighting.members * self.z
        return solve_without_each(self.gram, weighted, self.z, parts, clusters)

    def gradients(self, glm: GLM, by_predictors: Array) -> tuple[Array, Array]:
        """In a GLM's coefficients: of the sums of z (p + s), and of each arm's summed score."""
        both = by_predictors.sum(axis=0)
        by_column = np.array([glm.gradient(_ALL, column * both) for column in self.z])
        return by_column, glm.gradient(_ALL, by_predictors[1])

    def multipliers(self, by_step: Array, score_by_step: Array) -> Array:
        """How much each arm's score counts through the step, from the derivatives in that step.

        (..., columns, arms) and (..., arms) give (..., columns, arms, the score's arm).
        """
        estimator = self.estimator
        sizes = -by_step * inverse(estimator.step_information(score_by_step))[..., None, :]
        if estimator.at_least_efficient:
            # Where the step on all rows would shrink the variance, only a cluster's effect on
            # that step counts. For z = 1 this is what `Estimator.multipliers` does.
            plug_in, score = estimator.step_information(self.terms.by_step.sum(axis=2))
            on_all_rows = -(self.z @ self.terms.by_step.sum(axis=0).T) / score
            sizes = np.where(plug_in < -score, (sizes - on_all_rows) * -score / plug_in, sizes)
        return np.asarray(sizes[..., None] * (estimator.directions @ estimator.directions.T))


def project(terms: Terms, sample: Sample, fits: Fits, options: Options) -> Estimate:
    z, method = terms.at(sample.units), targeting(sample, fits, options)
    estimator = method(options.weighting(sample, fits))
    coefficients = _coefficients(estimator, z)
    glms = [] if options.vcov == "eif" else estimator.glms
    equations = _Equations(estimator, z, _centred_terms(estimator, coefficients @ z, glms))
    arms = np.eye(sample.n_arms)
    contrasts = arms[1:] - arms[0] if options.estimand.is_contrast else arms
    readout = np.kron(contrasts, terms.readout)

    def influence(clusters: Array | None) -> Array:
        if options.vcov != "hc3" or clusters is None:
            by_row = _sandwich(equations, glms, options.vcov)
            return np.asarray(readout @ by_row.reshape(-1, sample.n_rows))
        changes = _one_step(equations, clusters).reshape(-1, sample.n_rows)
        refit_heavy(
            estimator,
            clusters,
            changes,
            lambda w: (coefficients - _coefficients(method(w), z)).ravel(),
        )
        return jackknife_influence(readout @ changes, clusters)

    loadings = np.linalg.solve(equations.gram, z)  # How far a row's score moves each coefficient.

    def evened() -> Array:
        scores = evened_scores(estimator)[:, None] * estimator.weighting.members.sum()
        return np.asarray(readout @ (scores * loadings).reshape(-1, sample.n_rows))

    df = (contrast_df if options.estimand.is_contrast else cluster_df)(sample, options.vcov)
    found = Estimate.of(
        terms.names(options.estimand.names(sample.labels)),
        readout @ coefficients.ravel(),
        by_tiny_levels(influence, sample, options.vcov),
        sample.units,
        df=df.repeat(len(terms.readout)),
        evened=evened if options.vcov == "hc3" else None,
    )
    if options.unrepresented is None:
        return found
    left_out = np.abs(contrasts) @ options.unrepresented * estimator.weighting.members
    moves = left_out @ np.abs(terms.readout @ loadings).T
    return found.allowing(moves.ravel() * residual_sd(estimator.weighting, estimator.predictions))


def _coefficients(estimator: Estimator, z: Array) -> Array:
    """Beta: (arms, columns)."""
    weighting = estimator.weighting
    residuals = weighting.sample.outcome - estimator.predictions
    scores = (
        weighting.members * estimator.predictions + weighting.balancing_weights(_ALL) * residuals
    )
    return np.asarray(np.linalg.solve((weighting.members * z) @ z.T, z @ scores.T).T)


def _centred_terms(estimator: Estimator, fitted: Array, glms: list[GLM]) -> RowTerms:
    """Taking z' beta from both Q* and Y centres the plug-in term, and leaves the score alone."""
    weighting, sample = estimator.weighting, estimator.weighting.sample
    sample = replace(sample, outcome=sample.outcome - own_arm(fitted, sample.arm))
    centred = replace(
        estimator,
        weighting=replace(weighting, sample=sample),
        predictions=estimator.predictions - fitted,
    )
    return row_terms(centred, np.zeros(sample.n_arms), glms, _ALL)


def _sandwich(equations: _Equations, glms: list[GLM], vcov: str) -> Array:
    """Each row's influence on beta: (arms, columns, rows)."""
    z, terms, weighting = equations.z, equations.terms, equations.estimator.weighting
    sample, corrects, power = weighting.sample, vcov == "hc3", leverage_power(equations.estimator)
    score_by_step = terms.by_step[1].sum(axis=1)
    multipliers = equations.multipliers(z @ terms.by_step.sum(axis=0).T, score_by_step)
    if vcov == "eif":
        multipliers = np.zeros(multipliers.shape)
    # A row's score counts directly, in its own arm, and through the step.
    is_own = sample.arm == np.arange(sample.n_arms)[:, None]
    counts = z[:, None] * is_own + multipliers.take(sample.arm, axis=2)
    total, residual_part = z[:, None] * terms.values[0], counts * terms.values[1].sum(axis=0)
    outcome_leverage = np.zeros(sample.n_rows)
    for glm, by_predictors in zip(glms, terms.by_predictors, strict=True):
        direct, of_score = equations.gradients(glm, by_predictors)
        residual, hessian = glm.scores(_ALL)
        through_fit = glm.influence(_ALL, residual, glm.solve(direct + multipliers @ of_score))
        spread = glm.spread(_ALL) if corrects else np.zeros(hessian.shape)
        if glm.task.is_inverted:
            own_term = np.einsum("jn,jkn,akn->n", residual, spread, by_predictors[1])
            through_fit -= OWN_TERM_REMOVED * counts * own_term
            total += through_fit / one_less(leverage(hessian, spread)) ** power
        else:
            residual_part += through_fit
            outcome_leverage += leverage(hessian, spread)
    if corrects:
        step_shares = inverse(equations.estimator.step_information(score_by_step))
        step_leverage = terms.by_step[1].sum(axis=0) * step_shares.take(sample.arm)
        residual_part /= (one_less(outcome_leverage) * one_less(step_leverage)) ** power
    parts = (total + residual_part).swapaxes(0, 1) * sample.n_rows
    if not corrects:
        return np.asarray(np.linalg.inv(equations.gram) @ parts)
    # The regression has leverage too. The intercept's share of it is left out, as in a mean.
    others = 1 - weighting.members / weighting.members.sum()
    return np.asarray(equations.solve_without_each(parts, None) * others)


def _one_step(equations: _Equations, clusters: Array) -> Array:
    """Each row's part in how far beta falls without its cluster: (arms, columns, rows)."""
    z, terms, glms = equations.z, equations.terms, equations.estimator.glms
    parts, scores = z[:, None] * terms.values.sum(axis=0), terms.values[1].copy()
    for glm, by_predictors in zip(glms, terms.by_predictors, strict=True):
        left = leave_clusters_out(glm, clusters)
        direct, of_score = equations.gradients(glm, by_predictors)
        parts += glm.influence(_ALL, left.residual, glm.solve(direct))
        scores += glm.influence(_ALL, left.residual, glm.solve(of_score))
        if not glm.task.is_inverted or glm.task.unshrunk:
            shifts = (by_predictors * left.shift).sum(axis=2)
            parts += z[:, None] * shifts.sum(axis=0)
            scores += shifts[1]

    def outside(values: Array) -> Array:
        """For each cluster, the sums over all the others: (clusters, ...)."""
        return np.asarray(values.sum(axis=-1) - np.moveaxis(sum_by(values, clusters), -1, 0))

    multipliers = equations.multipliers(
        outside(z[:, None] * terms.by_step.sum(axis=0)), outside(terms.by_step[1])
    )
    for arm, own in enumerate(scores):
        parts += np.moveaxis(multipliers[clusters, ..., arm], 0, -1) * own
    return equations.solve_without_each(parts.swapaxes(0, 1), clusters)
