"""Influence values from a curve's terms: the sandwich, and the jackknife of clusters.

They are those of sandwich.py and jackknife.py, with hazards in the place of two of the GLMs. A
hazard's leverages are those of its working regression, which holds the shape in time fixed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.glm import GLM, leverage
from tmleformula.nuisance.hazard.pooled import HazardModel
from tmleformula.nuisance.leave_out import leave_clusters_out
from tmleformula.sample.cells import cluster_df
from tmleformula.targeting.estimator import inverse
from tmleformula.targeting.jackknife import by_tiny_levels, jackknife_influence
from tmleformula.targeting.sandwich import OWN_TERM_REMOVED, one_less
from tmleformula.targeting.survival.terms import CurveTerms

_ALL = slice(None)


def curve_estimate(terms: CurveTerms, vcov: str) -> Estimate:
    """One arm's estimates, named by their numbers."""
    sample = terms.weighted.weighting.sample

    def influence(clusters: Array | None) -> Array:
        if vcov == "hc3" and clusters is not None:
            return _jackknife(terms, clusters)
        total = terms.plug_in.values + terms.score.values
        if vcov != "eif":
            total = _sandwich(terms, corrects=vcov == "hc3" and not _is_kaplan_meier(terms))
        return np.asarray(total * (sample.n_rows / terms.weighted.weighting.members.sum()))

    has_propensity = "treatment" in terms.weighted.weighting.fits
    whole = by_tiny_levels(influence, sample, vcov) if has_propensity else influence
    arm = terms.weighted.arm
    return Estimate.of(
        [str(j) for j in range(len(terms.estimates))],
        terms.estimates,
        whole,
        sample.units,
        df=cluster_df(sample, vcov)[arm],
        evened=(lambda: _evened_scores(terms)) if vcov == "hc3" else None,
        sizes=terms.weighted.weighting.overlap.effective_sizes[arm],
    )


def _evened_scores(terms: CurveTerms) -> Array:
    """Scores of the same sign and total size, each in proportion to the row's weight."""
    weighting, scores = terms.weighted.weighting, terms.score.values
    weights = weighting.balancing_weights(_ALL)[terms.weighted.arm]
    sizes = np.linalg.norm(scores, axis=1, keepdims=True) / np.linalg.norm(weights)
    return np.asarray(np.where(scores < 0, -sizes, sizes) * (weights / weighting.members.mean()))


def _is_kaplan_meier(terms: CurveTerms) -> bool:
    """With no covariates or weights, no row has more leverage than another at risk.

    Greenwood's standard error then stands as it is.
    """
    weighting = terms.weighted.weighting
    hazards = [model for model in (terms.model, terms.weighted.censoring) if model is not None]
    return (
        np.ptp(weighting.sample.weights) == 0
        and np.ptp(weighting.clever[terms.weighted.arm]) == 0
        and all(np.ptp(model.offsets.values, axis=2).max() == 0 for model in hazards)
    )


def _sandwich(terms: CurveTerms, *, corrects: bool) -> Array:
    weighted, plug_in, score = terms.weighted, terms.plug_in, terms.score
    residual_part, total = score.values.copy(), plug_in.values.copy()
    power = 0.5 if terms.model is not None and score.values.any() else 1.0
    if terms.model is not None:
        residual_part += terms.model.influence(weighted.arm, plug_in.by_event + score.by_event)
    if corrects:
        residual_part /= one_less(_shares(score.by_event.by_row)) ** power
        if terms.model is not None:
            residual_part /= one_less(_leverages(terms.model.working_regression)) ** power
    total += residual_part
    if weighted.censoring is not None:
        through_fit = weighted.censoring.influence(weighted.arm, score.by_censoring)
        if corrects:
            through_fit /= one_less(_leverages(weighted.censoring.working_regression)) ** power
        total += through_fit
    for glm in _propensity_glms(terms):
        residual = glm.scores(_ALL)[0]
        through_fit = _through_propensity(terms, glm, residual)
        if corrects:
            own_term = np.einsum("jn,jkn,skn->sn", residual, glm.spread(_ALL), score.by_treatment)
            through_fit -= OWN_TERM_REMOVED * own_term
            through_fit /= one_less(_leverages(glm)) ** power
        total += through_fit
    return total


def _jackknife(terms: CurveTerms, clusters: Array) -> Array:
    weighted, arm = terms.weighted, terms.weighted.arm
    plug_in, score = terms.plug_in.values.copy(), terms.score.values.copy()
    if terms.model is not None:
        shifts = leave_clusters_out(terms.model.working_regression, clusters).shift[:, 0]
        for total, sums in ((plug_in, terms.plug_in), (score, terms.score)):
            total += sums.by_event.by_row * shifts[arm]
            total += terms.model.influence(arm, sums.by_event, _own_shift(terms.model, shifts))
    if (censoring := weighted.censoring) is not None:
        shifts = leave_clusters_out(censoring.working_regression, clusters).shift[:, 0]
        own = _own_shift(censoring, shifts)
        score += censoring.influence(arm, terms.score.by_censoring, own)
        if censoring.likelihood.task.unshrunk:
            score += terms.score.by_censoring.by_row * own
    for glm in _propensity_glms(terms):
        score += _through_propensity(terms, glm, leave_clusters_out(glm, clusters).residual)
    members = np.bincount(clusters, weighted.weighting.members)
    step_shares = _shares(sum_by(terms.score.by_event.by_row, clusters))
    changes = plug_in / (members.sum() - members)[clusters]
    changes += score / (members.sum() * one_less(step_shares))[:, clusters]
    return jackknife_influence(changes, clusters)


def _own_shift(model: HazardModel, shifts: Array) -> Array:
    """From a shift for each design that a model predicts at, each row's as it was observed."""
    return np.asarray(model.likelihood.task.fitted_means(shifts)[0])


def _propensity_glms(terms: CurveTerms) -> Sequence[GLM]:
    fits = terms.weighted.weighting.fits
    return fits["treatment"].glms + fits["treatment"].stand_ins if "treatment" in fits else ()


def _through_propensity(terms: CurveTerms, glm: GLM, residual: Array) -> Array:
    gradient = glm.gradient(_ALL, terms.plug_in.by_treatment + terms.score.by_treatment)
    return glm.influence(_ALL, residual, glm.solve(gradient))


def _leverages(glm: GLM) -> Array:
    return leverage(glm.scores(_ALL)[1], glm.spread(_ALL))


def _shares(by_unit: Array) -> Array:
    """Each unit's share of a score's derivative: its leverage in the targeting step."""
    return np.asarray(by_unit * inverse(by_unit.sum(axis=1, keepdims=True)))
