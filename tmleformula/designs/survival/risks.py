"""One arm's risks as an `Estimate`: on the grid by the engine, and then at any times."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.survival.hazards.model import Hazard
from tmleformula.designs.survival.shape import Measure, Shape
from tmleformula.designs.survival.targeting import Curve
from tmleformula.engine.derivatives import sources_of
from tmleformula.engine.equations import Average
from tmleformula.engine.estimates import influence
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.factored import Factored
from tmleformula.sample.cells import cluster_df


def shape_of(curve: Curve) -> Shape:
    weighted = curve.weighted
    return Shape.of(weighted.weighting.sample, weighted.rows, weighted.timeline)


def on_risks(shares: Array) -> Array:
    """From the shares of each step's rise, those of the risk of any event by each step."""
    return -np.diff(shares, axis=1, append=0)


def measured(
    curve: Curve, measure: Measure, vcov: str, unrepresented: Array | None = None
) -> Estimate:
    """With the share of the population that is `unrepresented` by each time, it allows for that."""
    weighted, shape = curve.weighted, shape_of(curve)
    weighting, sample, shares = weighted.weighting, weighted.weighting.sample, shape.shares(measure)
    on_grid, loadings, count = _on_grid(curve, vcov), on_risks(shares), len(shares)
    slopes, is_few = shape.slopes(measure, shares, curve.rises), count <= len(on_grid)
    slopes *= sample.n_rows
    inside = Factored.of(slopes, weighted.rows, sample.n_rows)
    by_partition = [Factored.of(own).combined(loadings) + inside for own in on_grid.influence]
    evened = None
    if vcov == "hc3" and not sample.units.is_clustered:
        # Values of the same total size, each in proportion to the row's weight.
        values, weights = (
            on_grid.row_influence(),
            weighting.balancing_weights(slice(None))[weighted.arm],
        )
        sizes = np.sqrt(((loadings @ (values @ values.T)) * loadings).sum(axis=1).clip(0))
        evened = Factored.of(weights[None] / np.linalg.norm(weights)).combined(sizes[:, None])
    value = shares @ curve.rises
    found = replace(
        replace(on_grid, influence=())[[0] * count],
        value=value if measure.is_area else value.clip(max=1),
        influence=tuple(own.toarray() if is_few else own for own in by_partition),
        evened=evened.toarray() if evened and is_few else evened,
    )
    if (
        _takes_greenwoods(curve, vcov)
        and weighted.timeline.entry
        and len(weighted.timeline.causes) == 1
    ):
        # Without late entries the two are the same. With them, Greenwood's is the steadier.
        own = np.array([values @ values for values in found.each_influence()]) / sample.n_rows**2
        found = found.mapped(found.value, np.sqrt(shape.greenwood(measure) / np.where(own, own, 1)))
    if unrepresented is None or not unrepresented.any():
        return found
    return found.allowing(unrepresented * residual_sds(curve, shape, measure))


def _on_grid(curve: Curve, vcov: str) -> Estimate:
    """The risk of any event by each step."""
    weighted, weighting = curve.weighted, curve.weighted.weighting
    sample, members, value = weighting.sample, weighting.members, curve.rises.cumsum()[:, None]
    scores = None
    if vcov == "eif" and curve.steps:
        scores = curve.steps[0].scores * (sample.arm == weighted.arm)
    errors = weighting.formulas.members * (1 - value - curve.survival)
    counted = None if scores is not None or members.all() else np.flatnonzero(members)
    average = Average(value, errors, members, scores, rows=counted, steps=curve.steps)

    own = "hc0" if _takes_greenwoods(curve, vcov) else vcov
    return Estimate.of(
        [""] * len(value),
        value[:, 0],
        influence(average, sample, own, leaves_levels_out="treatment" in weighting.fits),
        sample.units,
        df=cluster_df(sample, vcov)[weighted.arm],
        sizes=weighting.overlap.effective_sizes[weighted.arm],
    )


def _takes_greenwoods(curve: Curve, vcov: str) -> bool:
    """With no covariates, weights or clusters, no row has more leverage than another at risk."""
    weighted, weighting = curve.weighted, curve.weighted.weighting
    sample, sources = weighting.sample, (*sources_of(curve.hazards), *sources_of(weighted.weights))
    hazards = [source.fitted for source in sources if isinstance(source, Hazard)]
    return (
        vcov == "hc3"
        and not sample.units.is_clustered
        and not ("treatment" in weighting.fits and sample.tiny_levels is not None)
        and np.ptp(sample.weights) == 0
        and np.ptp(weighting.clever[weighted.arm]) == 0
        and all(np.ptp(model.offsets.values, axis=2).max() == 0 for model in hazards)
    )


def residual_sds(curve: Curve, shape: Shape, measure: Measure) -> Array:
    """How far a row's own value of a measure lies from its predicted one."""
    shares, squares = shape.shares(measure), shape.shares(measure, power=2)
    members, products = curve.weighted.weighting.members, np.zeros((shares.shape[1],) * 2)
    for rows, rises in curve.each_rises(members > 0):
        products += (rises * members[rows]) @ rises.T
    variances = squares @ curve.rises - (shares @ products * shares).sum(axis=1) / members.sum()
    return np.asarray(np.sqrt(variances.clip(0)))


def by_row(curve: Curve, measure: Measure) -> Array:
    """Each row's own predicted value of a measure: (times, rows)."""
    shares, n_rows = shape_of(curve).shares(measure), curve.weighted.weighting.sample.n_rows
    return np.hstack([shares @ rises for _, rises in curve.each_rises(np.ones(n_rows, bool))])
