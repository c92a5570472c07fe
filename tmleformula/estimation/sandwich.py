"""Arm means and their influence values, for any estimator that updates the outcome model.

Each arm has two sums over rows: the plug-in term, which averages the updated prediction,
and the score, which weights its residual by the clever covariate. An estimator says only
what its updated prediction is and how that depends on its inputs. docs/method.md derives
the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tmleformula.design import Array, blocks
from tmleformula.estimation.estimate import Estimate, cluster_sums
from tmleformula.estimation.population import Block, Population, Problem
from tmleformula.nuisance.glm import GLM
from tmleformula.nuisance.leave_out import LeftOut, leave_clusters_out

_MAX_LEVERAGE = 0.75


@dataclass(frozen=True)
class Updated:
    """Updated predictions (arms, rows), and their derivatives."""

    value: Array
    by_step: Array | float = 0.0
    by_outcome: Array | float = 0.0
    by_clever: Array | float = 0.0


@dataclass(frozen=True)
class Update:
    """An estimator, in one population."""

    apply: Callable[[Block], Updated]
    # Entry (a, b) is +1 or -1 where one fitted step moves arms a and b, with that relative sign.
    coupling: Array
    adds_score: bool = False  # Whether the score is added to the plug-in term, as in AIPW.
    at_least_efficient: bool = False  # Whether the score counts no less than it does in the EIF.


@dataclass(frozen=True)
class _Sums:
    """One population's sums. The first axis of an array is (plug-in term, score)."""

    means: Array  # (arms,)
    by_step: Array  # (2, arms)
    gradients: dict[str, Array]  # For each GLM: (2, arms, coefficients)


def arm_means(
    problem: Problem, estimator: Callable[[Population], Update], vcov: str
) -> tuple[Estimate, Array]:
    """The means, with the shape (groups, arms), and the updated predictions (arms, rows)."""
    sample = problem.sample
    glms = {name: fit.glm for name, fit in problem.fits.items() if fit.glm and vcov != "eif"}
    populations = problem.populations()
    updates = [estimator(population) for population in populations]
    updated = np.empty((sample.n_arms, sample.n_rows))
    if vcov == "hc3" and sample.clusters is not None:
        left_out = {name: leave_clusters_out(glm, sample.clusters) for name, glm in glms.items()}
        pairs = zip(populations, updates, strict=True)
        means, influence = zip(
            *(_jackknife(*p, glms, left_out, updated) for p in pairs), strict=True
        )
        return Estimate(np.array(means), np.array(influence)), updated
    return _by_row(problem, populations, updates, glms, vcov, updated), updated


def _sum_rows(
    population: Population,
    update: Update,
    glms: Mapping[str, GLM],
    updated: Array,
    keep: Callable[[Block, Array, Array, dict[str, Array]], None],
) -> _Sums:
    """Go through the rows once. `keep` gets each block's scores and derivatives."""
    n_arms = len(updated)
    total, by_step = np.zeros(n_arms), np.zeros((2, n_arms))
    gradients = {n: np.zeros((2, n_arms, len(glm.solution.covariance))) for n, glm in glms.items()}
    for block in population.blocks():
        new = update.apply(block)
        updated[:, block.rows] = new.value
        residual = block.seen * (block.sample.outcome[block.rows] - new.value)
        score = residual * block.clever
        total += new.value @ block.members + (score.sum(axis=1) if update.adds_score else 0)
        by_value = np.empty((2, *score.shape))
        by_value[0], by_value[1] = block.members, -block.seen * block.clever
        step_slopes = by_value * new.by_step
        by_step += step_slopes.sum(axis=2)
        by_clever = by_value * new.by_clever
        by_clever[1] += residual
        slopes = {}
        for name, glm in glms.items():
            is_outcome = name == "outcome"
            slopes[name] = (
                by_value * new.by_outcome if is_outcome else by_clever * block.clever_slope(name)
            )
            gradients[name] += glm.gradient(block.rows, slopes[name])
        keep(block, score, step_slopes, slopes)
    return _Sums(total / population.size, by_step, gradients)


def _multipliers(update: Update, by_step: Array, whole: Array) -> Array:
    """How much each arm's score counts towards each arm's mean: (arms, arms, ...).

    `by_step` are the two sums' derivatives in the step, and `whole` those of the whole sample.
    """
    coupling = update.coupling.reshape(*update.coupling.shape, *[1] * (by_step.ndim - 2))
    if update.adds_score:
        return np.eye(len(coupling)).reshape(coupling.shape)
    shared = np.abs(update.coupling)
    multipliers = (
        -by_step[0][:, None] * coupling * _inverse(np.tensordot(shared, by_step[1], 1))[:, None]
    )
    if update.at_least_efficient:
        size = -(shared @ whole[0]) * _inverse(shared @ whole[1])
        multipliers *= np.maximum(_inverse(size), 1).reshape(-1, *[1] * (multipliers.ndim - 1))
    return np.asarray(multipliers)


def _inverse(values: Array) -> Array:
    """1 / x, and 0 for an arm that takes no step."""
    return np.asarray(np.divide(1, values, out=np.zeros(values.shape), where=values != 0))


def _by_row(
    problem: Problem,
    populations: list[Population],
    updates: list[Update],
    glms: Mapping[str, GLM],
    vcov: str,
    updated: Array,
) -> Estimate:
    sample = problem.sample
    scores, score_slopes = np.empty((2, sample.n_rows))

    def keep(block: Block, score: Array, step_slopes: Array, _: object) -> None:
        scores[block.rows], score_slopes[block.rows] = score.sum(axis=0), step_slopes[1].sum(axis=0)

    pairs = list(zip(populations, updates, strict=True))
    sums = [_sum_rows(population, update, glms, updated, keep) for population, update in pairs]
    means = np.array([group.means for group in sums])
    multipliers = np.array(
        [
            np.eye(sample.n_arms) if vcov == "eif" else _multipliers(update, s.by_step, s.by_step)
            for update, s in zip(updates, sums, strict=True)
        ]
    )
    step_shares = np.ravel(
        [_inverse(np.abs(u.coupling) @ s.by_step[1]) for u, s in zip(updates, sums, strict=True)]
    )
    directions = {}
    for name, glm in glms.items():
        plug_in, score = np.stack([group.gradients[name] for group in sums], axis=1)
        directions[name] = (plug_in + multipliers @ score) @ glm.solution.covariance
    scales = np.array([sample.n_rows / population.size for population in populations])
    cells = sample.cells()

    influence = np.empty((*means.shape, sample.n_rows))
    for rows in blocks(sample.n_rows):
        arm, members = sample.arm[rows], sample.weights[rows]
        inside: Array | float = 1.0
        if sample.groups is not None:
            inside = (sample.groups[rows] == np.arange(sample.n_groups)[:, None])[:, None]
        if problem.among is not None:
            members = members * (arm == problem.among)
        total = (updated[:, rows] - means[:, :, None]) * (inside * members)
        corrected = multipliers.take(arm, axis=2) * (inside * scores[rows])
        for name, glm in glms.items():
            residual, hessian = glm.scores(rows)
            through_fit = glm.influence(rows, residual, directions[name])
            spare = _spare(glm.leverage(rows, hessian)) if vcov == "hc3" else 1.0
            if name == "outcome":
                corrected = (corrected + through_fit) / spare
            else:
                total += through_fit / spare
        if vcov == "hc3":
            corrected /= _spare(score_slopes[rows] * step_shares.take(cells[rows]))
        influence[..., rows] = (total + corrected) * scales[:, None, None]
    return Estimate(means, influence)


def _spare(leverage: Array) -> Array:
    return np.asarray(1 - np.clip(leverage, 0, _MAX_LEVERAGE))


def _jackknife(
    population: Population,
    update: Update,
    glms: Mapping[str, GLM],
    left_out: Mapping[str, LeftOut],
    updated: Array,
) -> tuple[Array, Array]:
    """Means, and row values whose sum in a cluster is the change from leaving it out."""
    sample = population.problem.sample
    clusters, n_rows = sample.clusters, sample.n_rows
    assert clusters is not None
    terms, step_slopes = np.zeros((2, 2, sample.n_arms, n_rows))
    members = np.zeros(n_rows)

    def keep(block: Block, score: Array, by_step: Array, slopes: dict[str, Array]) -> None:
        own = np.stack([np.zeros(score.shape), score])
        for name, slope in slopes.items():
            own += slope * left_out[name].shift[:, block.rows]
        terms[..., block.rows], step_slopes[..., block.rows] = own, by_step
        members[block.rows] = block.members

    sums = _sum_rows(population, update, glms, updated, keep)
    own_rows = slice(None) if population.rows is None else population.rows
    terms[0][:, own_rows] += members[own_rows] * (updated[:, own_rows] - sums.means[:, None])
    for name, glm in glms.items():
        directions = sums.gradients[name] @ glm.solution.covariance
        for rows in blocks(n_rows):
            terms[..., rows] += glm.influence(rows, left_out[name].residual[:, rows], directions)
    remaining = sums.by_step[..., None] - cluster_sums(step_slopes, clusters)
    multipliers = _multipliers(update, remaining, sums.by_step)
    if multipliers.shape[2] > 1:
        multipliers = multipliers.take(clusters, axis=2)
    sizes = np.bincount(clusters)
    scales = n_rows * (1 - 1 / len(sizes)) / (population.size - cluster_sums(members, clusters))
    influence = (terms[0] + (multipliers * terms[1]).sum(axis=1)) * scales[clusters]
    # The jackknife is centred on the mean cluster, not on the mean row.
    return sums.means, influence - influence.sum(axis=1)[:, None] / (len(sizes) * sizes[clusters])
