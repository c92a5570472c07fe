"""How a GLM changes when each cluster is left out: one Newton step from the full fit.

In the notation of bordered.py, take from each row's other columns x the means of its level:
z = x - v G, where v is its entry in the factor. The whole sample's information is then
diag(D, S). With Hessians H and scores r, a cluster's part in it, and its scores, are the sums

    D_c = sum v H v,   B_c = sum z H v,   C_c = sum z H z',   s_c = sum v r,   t_c = sum z r.

Without the cluster its levels keep the information E = D - D_c, which is still diagonal. So

    (S - C_c - B_c E^-1 B_c') step = -(t_c + B_c E^-1 s_c)

for the other columns, and the levels move by E^-1 (B_c' step - s_c). A design without a large
factor has v = 0. With several, that is done for the largest. Each smaller one then adds the move
that its levels would make if it stood alone, which is right to first order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array, map_in_threads
from tmleformula.design_matrix import Design
from tmleformula.design_parts import Sparse
from tmleformula.nuisance.bordered import times, with_places
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.glm import GLM
from tmleformula.nuisance.task import Predicts

# A cluster's own fixed effect is unidentified without it. The score has no part in that
# direction, so a slight ridge gives what a pseudo-inverse would.
_RIDGE = 1e-7
# One step is no guide to a nonlinear model's level that loses most of its information: what is left
# of it is nearly separated, and the step then runs far out. So it keeps at least this share.
_LEAST_KEPT = 0.25
_SERIES_TERMS = 8
_BATCH_VALUES = 2**17  # Of the design, in one batch of clusters: 1 MB, which stays in the cache.


@dataclass(frozen=True)
class LeftOut:
    """For each row, under the fit without the row's cluster."""

    residual: Array  # Its weighted score, (predictors, rows).
    shift: Array  # The change in its linear predictors: (designs predicted at, predictors, rows).


def leave_clusters_out(glm: GLM, clusters: Array) -> LeftOut:
    width, n_rows = glm.task.family.width, len(clusters)
    others, largest = glm.design.without_factors(), next(iter(glm.design.factors), None)
    if glm.is_stand_in:  # Its predictions are from outside the cluster already.
        unmoved = np.zeros((len(glm.task.designs(others)), width, n_rows))
        return LeftOut(glm.scores(slice(None)), unmoved)
    inverse = glm.solution.inverse
    covariance = inverse.corner / (1 + _RIDGE)
    is_bounded = isinstance(glm.task.family, Gaussian) or glm.task.penalty is not None
    least = _RIDGE if is_bounded else _LEAST_KEPT
    residuals = np.empty((width, n_rows))
    shift = np.empty((len(glm.task.designs(others)), width, n_rows))

    def leave_out(members: Array) -> None:
        rows = members.ravel()
        design, residual, hessian = glm.design.take(rows), glm.scores(rows), glm.hessians(rows)
        z, size = inverse.centred(design), members.shape[1]
        if largest is None:
            step = _steps(z, times(hessian, z), residual, covariance, len(members), least)
            moved = _moved(z, step)
        else:
            (first, _), *smaller = with_places(design)
            through_levels = _through_levels(first, size, hessian, inverse.roots, least)
            whole, by_score = z + through_levels(times(hessian, z)), through_levels(residual)
            score = residual + times(hessian, by_score)
            step = _steps(z, times(hessian, whole), score, covariance, len(members), least)
            moved = _moved(whole, step) - by_score
            for factor, own in smaller:
                moved -= _moved_alone(
                    factor, size, hessian, inverse.roots[..., own], least, residual
                )
        _put(residuals, rows, residual - times(hessian, moved))
        for target, version in zip(shift, glm.task.designs(design), strict=True):
            _put(target, rows, moved + _moved_by_arm(design, version, step))

    batch_rows = max(_BATCH_VALUES // (others.width * width**2), 1)
    mapper = map_in_threads if n_rows > batch_rows else map  # Else all together are one's work.
    for _ in mapper(leave_out, list(_batches(clusters, largest, batch_rows))):
        pass
    return LeftOut(residuals, shift)


def leave_rows_out(glm: GLM) -> LeftOut:
    """The same with each row as a cluster, which for one design needs only the row's spread."""
    n_rows, width = len(glm.task.arm), glm.task.family.width
    if glm.task.predicts is Predicts.EACH_ARM:
        return leave_clusters_out(glm, np.arange(n_rows))
    left = LeftOut(np.empty((width, n_rows)), np.empty((1, width, n_rows)))

    def leave_out(rows: slice) -> None:
        residual, hessian, spread = glm.scores(rows), glm.hessians(rows), glm.spread(rows)
        if width == 1:
            residual = residual / np.maximum(1 - hessian[0] * spread[0], _RIDGE)
        else:
            kept = (1 + _RIDGE) * np.eye(width) - np.einsum("jkn,kln->njl", hessian, spread)
            residual = np.linalg.solve(kept, residual.T[:, :, None])[:, :, 0].T
        left.residual[:, rows], left.shift[0, :, rows] = residual, -times(spread, residual)

    glm.map_blocks(leave_out)
    return left


def _put(target: Array, rows: Array, values: Array) -> None:
    """`target[:, rows] = values`, which is several times slower than this."""
    for line, own in zip(target, values, strict=True):
        line[rows] = own


def _batches(clusters: Array, factor: Sparse | None, batch_rows: int) -> Iterator[Array]:
    """Row numbers with the shape (clusters, size), for clusters of one size at a time.

    Within a cluster, the rows of each level stand together.
    """
    sizes = np.bincount(clusters)
    keys = sizes.argsort(kind="stable").argsort()[clusters]
    order = np.argsort(keys if factor is None else keys * factor.width + factor.codes)
    start = 0
    for size, count in zip(*np.unique(sizes[sizes > 0], return_counts=True), strict=True):
        members = order[start : start + size * count].reshape(count, size)
        start += members.size
        step = max(1, batch_rows // size)
        yield from (members[first : first + step] for first in range(0, count, step))


def _moved_alone(
    factor: Sparse, cluster_size: int, hessian: Array, roots: Array, least: float, residual: Array
) -> Array:
    """v E^-1 s_c, for a factor whose levels do not stand together."""
    by_cluster = factor.codes.reshape(-1, cluster_size).argsort(axis=1)
    order = (by_cluster + np.arange(0, by_cluster.size, cluster_size)[:, None]).ravel()
    in_order = Sparse(factor.codes[order], factor.values[order], factor.width)
    hessian = hessian.take(order, axis=2)
    through_levels = _through_levels(in_order, cluster_size, hessian, roots, least)
    moved = np.empty(residual.shape)
    _put(moved, order, through_levels(residual.take(order, axis=1)))
    return moved


def _through_levels(
    factor: Sparse, cluster_size: int, hessian: Array, roots: Array, least: float
) -> Callable[[Array], Array]:
    """The map from u (..., predictors, rows) to v E^-1 (sum of v u in the row's cell).

    A cell is the rows that share a cluster and a level. E is at least a share `least` of D.
    """
    is_first = np.diff(factor.codes, prepend=-1) != 0
    is_first[::cluster_size] = True
    starts = np.flatnonzero(is_first)
    sizes, width = np.diff(starts, append=len(is_first)), len(hessian)

    def cell_sums(values: Array) -> Array:
        return np.asarray(np.add.reduceat(values * factor.values, starts, axis=-1))

    # E^-1 = R' (1 - R D_c R')^-1 R, which is also right, at 0, for a level that is not fitted.
    roots = roots[..., factor.codes[starts]]
    shares = np.einsum("ijc,jkc,lkc->cil", roots, cell_sums(hessian * factor.values), roots)
    kept = (1 + _RIDGE) * np.eye(width) - shares
    if width == 1:
        inflation = 1 / np.maximum(kept, least)
    else:
        sizes_kept, axes = np.linalg.eigh(kept)
        inflation = axes / np.maximum(sizes_kept, least)[:, None] @ axes.swapaxes(1, 2)
    inverse = np.einsum("ijc,cil,lkc->jkc", roots, inflation, roots)
    return lambda values: times(inverse, cell_sums(values)).repeat(sizes, axis=-1) * factor.values


def _by_cluster(values: Array, count: int) -> Array:
    """From (coefficients, predictors, rows) to (clusters, coefficients, rows and predictors)."""
    return values.swapaxes(1, 2).reshape(len(values), count, -1).swapaxes(0, 1)


def _steps(
    z: Array, weighted: Array, score: Array, covariance: Array, count: int, least: float
) -> Array:
    """-(covariance^-1 - z weighted')^-1 z score, for each cluster: (clusters, coefficients).

    By Woodbury's identity the system has the size of the cluster's rows or of its
    coefficients, whichever is smaller. Where the lost information lengthens a step over 1 / `least`
    times, the inverse gives way to the first terms of its series, which cannot run far out.
    """
    to_steps = covariance
    if not (used := z.any(axis=(1, 2))).all():  # A batch meets few levels of a second factor.
        z, weighted, to_steps = z[used], weighted[used], covariance[used]
        covariance = to_steps[:, used]
    if not used.any():
        return np.zeros((count, to_steps.shape[1]))
    columns, score = _by_cluster(z, count), score.T.reshape(count, -1, 1)
    size = score.shape[1]
    whole = columns @ score
    if by_rows := size < len(z):
        shares = _by_cluster(np.tensordot(covariance, weighted, 1), count).swapaxes(1, 2) @ columns
    else:
        information, score = columns @ _by_cluster(weighted, count).swapaxes(1, 2), whole
        shares = (information.reshape(-1, len(z)) @ covariance).reshape(information.shape)
    inflated = np.linalg.solve(np.eye(shares.shape[1]) - shares, score)
    inflated = columns @ inflated if by_rows else inflated
    if least > _RIDGE:
        after, before = (((v[..., 0] @ covariance) * v[..., 0]).sum(1) for v in (inflated, whole))
        if len(far := np.flatnonzero(after * least**2 > before)):
            series = score[far]
            for _ in range(_SERIES_TERMS - 1):
                series = score[far] + shares[far] @ series
            inflated[far] = columns[far] @ series if by_rows else series
    return np.asarray(-inflated[:, :, 0] @ to_steps)


def _moved(z: Array, steps: Array) -> Array:
    """The change in each row's linear predictors under its cluster's step: (predictors, rows)."""
    return np.asarray((steps[:, None] @ _by_cluster(z, len(steps))).reshape(-1, z.shape[1]).T)


def _moved_by_arm(observed: Design, version: Design, steps: Array) -> Array | float:
    """How much more a predictor changes with every row set to one arm than as observed."""
    if version is observed or not observed.varying:
        return 0.0
    differences = version.varying_matrix() - observed.varying_matrix()
    return _moved(differences[:, None], steps[:, -len(differences) :])
