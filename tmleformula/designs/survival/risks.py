"""One arm's risks as an `Estimate`, from a curve or by a weighted Kaplan-Meier.

An estimate is a weighted sum of the curve's values, such as one risk or an area: a row of
`combinations` (estimates, cuts).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.censoring import WeightedArm, staying_through
from tmleformula.designs.survival.hazards.model import Hazard
from tmleformula.designs.survival.targeting import Curve, running_scores
from tmleformula.engine.equations import Average
from tmleformula.engine.estimates import influence
from tmleformula.engine.rows import Block
from tmleformula.inference.estimate import Estimate
from tmleformula.sample.cells import cluster_df


def mean_risks(curve: Curve, combinations: Array, vcov: str) -> Estimate:
    """Step 4: the population's mean of each row's own risks."""
    weighted, weighting = curve.weighted, curve.weighted.weighting
    members, total = weighting.members, np.zeros(combinations.shape[1])
    for rows, survival in curve.survival(members > 0):
        total += survival @ members[rows]
    value = combinations @ (1 - total / members.sum())[:, None]
    risks = combinations.sum(axis=1, keepdims=True) - combinations @ staying_through(curve.hazards)
    scores = None
    if vcov == "eif" and curve.steps:
        own = weighted.weights * (weighting.sample.arm == weighted.arm)
        scores = combinations @ running_scores(
            curve.hazards, own, weighted.at_risk, weighted.events
        )
    errors = weighting.formulas.members * (risks - value)
    counted = None if scores is not None or members.all() else np.flatnonzero(members)
    average = Average(value, errors, members, scores, rows=counted, steps=curve.steps)
    return _estimate(average, weighted, vcov)


def weighted_kaplan_meier(weighted: WeightedArm, combinations: Array, vcov: str) -> Estimate:
    """IPW: each interval's hazard is its weighted events over its weighted rows at risk."""
    is_own = weighted.weighting.sample.arm == weighted.arm
    at_risk, events = np.zeros((2, len(weighted.floors), 1))
    for block in map(Block, weighted.spells.blocks(is_own)):
        at_risk += block[weighted.weights * weighted.at_risk].value.sum(axis=1, keepdims=True)
        events += block[weighted.weights * weighted.events].value.sum(axis=1, keepdims=True)
    hazards = events / at_risk
    survival = staying_through(hazards)
    # Greenwood's weights: a risk moves by S(t) / (1 - h_k) times the error of each h_k up to t.
    factors = (combinations * survival.T)[:, ::-1].cumsum(axis=1)[:, ::-1] / (at_risk - events).T
    errors = factors @ (weighted.weights * (weighted.events - weighted.at_risk * hazards))
    information = factors * (hazards * (1 - hazards)).T @ (weighted.weights * weighted.at_risk)
    sizes = np.zeros((len(combinations), len(is_own)))
    for rows in weighted.spells.blocks(is_own):
        sizes[:, rows] = Block(rows)[information].value
    shares = np.nan_to_num(sizes / sizes.sum(axis=1, keepdims=True), nan=1 / len(is_own))
    average = Average(combinations @ (1 - survival), errors, shares, rows=weighted.rows)
    return _estimate(average, weighted, vcov)


def _estimate(average: Average, weighted: WeightedArm, vcov: str) -> Estimate:
    weighting, sample = weighted.weighting, weighted.weighting.sample
    has_clusters, has_propensity = sample.units.is_clustered, "treatment" in weighting.fits
    by_rows = not (has_clusters or (has_propensity and sample.tiny_levels is not None))
    own = "hc0" if vcov == "hc3" and by_rows and _is_kaplan_meier(average, weighted) else vcov
    by_clusters = influence(average, sample, own, leaves_levels_out=has_propensity)
    found = Estimate.of(
        [str(j) for j in range(len(average.value))],
        average.value[:, 0],
        by_clusters,
        sample.units,
        df=cluster_df(sample, vcov)[weighted.arm],
        sizes=weighting.overlap.effective_sizes[weighted.arm],
    )
    if vcov != "hc3" or has_clusters:
        return found
    # Values of the same sign and total size, each in proportion to the row's weight.
    values, weights = found.row_influence(), weighting.balancing_weights(slice(None))[weighted.arm]
    sizes = np.linalg.norm(values, axis=1, keepdims=True) / np.linalg.norm(weights)
    return replace(found, evened=np.where(values < 0, -sizes, sizes) * weights)


def _is_kaplan_meier(average: Average, weighted: WeightedArm) -> bool:
    """With no covariates or weights, no row has more leverage than another at risk.

    Greenwood's standard error then stands as it is.
    """
    weighting, sources = weighted.weighting, (*average.errors.sources, *weighted.weights.sources)
    hazards = [source.fitted for source in sources if isinstance(source, Hazard)]
    return (
        np.ptp(weighting.sample.weights) == 0
        and np.ptp(weighting.clever[weighted.arm]) == 0
        and all(np.ptp(model.offsets.values, axis=2).max() == 0 for model in hazards)
    )
