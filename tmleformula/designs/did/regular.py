"""A cell that needs none of the engine's care, worked out directly, in a fraction of the time.

It is regular if its models are small GLMs of full rank, no probability is floored, and its rows are
many and independent. The estimate and its influence values are then those of two_by_two.py, to
rounding, and the tests hold that. Any other cell goes to the engine.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from tmleformula.arrays import Array, expit, logit
from tmleformula.designs.did.cell_models import has_room_for_propensity
from tmleformula.designs.did.lone_units import FEW_IN_A_CELL, effective_count
from tmleformula.designs.did.two_by_two import (
    FEW_EFFECTIVE_ROWS,
    MIN_PER_COEFFICIENT,
    SIGNS,
    treatment_task,
)
from tmleformula.engine.influence import OWN_TERM_REMOVED, one_less
from tmleformula.nuisance.penalties import penalised
from tmleformula.sample.record import Sample
from tmleformula.targeting.clever import default_floors
from tmleformula.targeting.fluctuation import MAX_REACH, PADDING

_MOST_COLUMNS = 40
_MOST_STEPS = 12
_LEAST_PIVOT = 1e-5  # Of a correlation matrix's eigenvalues.
_CONVERGED = 1e-15  # Of Newton's decrement, for each row.


@dataclass(frozen=True)
class Propensity:
    coefficients: Array  # Of each arm's log odds against the first: (arms - 1, columns)
    covariance: Array  # The inverse of their information.
    scores: Array  # (arms - 1, rows)
    pull: Array  # The penalty's score, for each unit of weight.
    kept: Array  # One less each row's leverage.
    own_moves: Array  # How far each row's score has moved its own log odds: (arms - 1, rows)
    clever: Array  # The last arm's probability over each other's: (arms - 1, rows)


@dataclass(frozen=True)
class Regular:
    """All that does not depend on the outcome. Its rows stand in the order of their arms."""

    order: Array
    arms: Sequence[slice]
    x: Array
    weights: Array
    inverses: Sequence[Array]  # Of the Gram matrix of each arm but the last.
    kept: Sequence[Array]  # One less the leverages in those.
    propensity: Propensity | None
    fluctuation: str | None


def as_regular(sample: Sample, earlier: Regular | None) -> Regular | None:
    """None unless the cell is regular. An `earlier` one gives Newton's method its start."""
    design, counts = sample.outcome_design, sample.arm_totals()
    if (
        sample.treatment_design is not design
        or design.width > _MOST_COLUMNS
        or not has_room_for_propensity(sample)
        or counts[:-1].min() < MIN_PER_COEFFICIENT * design.width
    ):
        return None
    penalty = np.zeros(design.width)
    if design.width > 1 and (task := treatment_task(sample)).shrinks:
        if (task := penalised(task, ())).design is not design:
            return None
        penalty = np.asarray(task.penalty)
    order, ends = sample.arm.argsort(kind="stable"), np.append(0, counts.cumsum()).astype(int)
    arms = [slice(start, stop) for start, stop in pairwise(ends)]
    x, weights = design.take(order).matrix(), sample.weights[order]
    if effective_count(weights[arms[-1]]) < FEW_IN_A_CELL:
        return None
    inverses = (_inverse((x[:, own] * weights[own]) @ x[:, own].T) for own in arms[:-1])
    if len(known := [inverse for inverse in inverses if inverse is not None]) < len(arms) - 1:
        return None
    kept = [
        one_less(weights[own] * np.einsum("pn,pn->n", inverse @ x[:, own], x[:, own]))
        for own, inverse in zip(arms, known, strict=False)
    ]
    if design.width == 1:
        return Regular(order, arms, x, weights, known, kept, None, None)
    floors = default_floors(sample, np.arange(len(arms)) < len(arms) - 1)
    start = earlier.propensity if earlier else None
    if (propensity := _propensity(x, weights, arms, penalty, floors, start)) is None:
        return None
    reach = 1.0
    for own, clever in zip(arms, propensity.clever, strict=False):
        balancing = weights[own] * clever[own]
        if balancing.sum() ** 2 < FEW_EFFECTIVE_ROWS * (balancing @ balancing):
            return None
        reach = max(reach, weights[arms[-1]] @ clever[arms[-1]] / (balancing @ clever[own]))
    fluctuation = "arms" if reach <= MAX_REACH else "weighted"
    return Regular(order, arms, x, weights, known, kept, propensity, fluctuation)


def _inverse(information: Array) -> Array | None:
    scales = np.sqrt(information.diagonal())
    if not (np.isfinite(scales).all() and scales.min() > 0):
        return None
    sizes, axes = np.linalg.eigh(information / scales / scales[:, None])
    axes /= scales[:, None]
    return (axes / sizes) @ axes.T if sizes[0] > _LEAST_PIVOT else None


def _propensity(
    x: Array,
    weights: Array,
    arms: Sequence[slice],
    penalty: Array,
    floors: Array,
    earlier: Propensity | None,
) -> Propensity | None:
    """The multinomial logit, unless it separates the arms or falls below a floor."""
    count, (width, n_rows) = len(arms) - 1, x.shape
    is_in, totals = np.zeros((count, n_rows)), np.array([weights[own].sum() for own in arms])
    for line, own in zip(is_in, arms[1:], strict=True):
        line[own] = 1
    coefficients = np.zeros((count, width))
    if earlier is not None and earlier.coefficients.shape == coefficients.shape:
        coefficients[:, 1:] = earlier.coefficients[:, 1:]
    odds = np.exp(coefficients @ x)
    coefficients[:, 0] = np.log(totals[1:] / (odds[:, arms[0]] @ weights[arms[0]]))
    ridge = np.diag(np.tile(penalty, count))
    for _ in range(_MOST_STEPS):
        odds = np.exp(coefficients @ x)
        chances = odds / (1 + odds.sum(axis=0))
        scores = (is_in - chances) * weights
        hessian = (np.eye(count)[:, :, None] - chances) * (chances * weights)[:, None]
        information = np.empty((count, width, count, width))
        for j, k in combinations_with_replacement(range(count), 2):
            information[j, :, k] = information[k, :, j] = (x * hessian[j, k]) @ x.T
        if (covariance := _inverse(information.reshape(count * width, -1) + ridge)) is None:
            return None
        step = covariance @ (gradient := (scores @ x.T - penalty * coefficients).ravel())
        if step @ gradient < _CONVERGED * n_rows:
            break
        coefficients = coefficients + step.reshape(count, width)
    else:
        return None
    others = np.vstack([1 - chances.sum(axis=0), chances[:-1]])
    if (others < floors[:-1, None]).any() or chances[-1].min() < _CONVERGED**0.5:
        return None
    spread = np.einsum("jpkn,pn->jkn", covariance.reshape(count, width, count, width) @ x, x)
    kept = one_less(np.einsum("jkn,jkn->n", hessian, spread) / count)
    own_moves = np.einsum("jkn,kn->jn", spread, scores)
    pull = (penalty * coefficients).ravel() / totals.sum()
    return Propensity(coefficients, covariance, scores, pull, kept, own_moves, chances[-1] / others)


def regular_effect(cell: Regular, outcome: Array, vcov: str) -> tuple[float, Array] | None:
    """The effect and its influence values, unless some arm's model leaves no residuals."""
    y, x, weights, last = outcome[cell.order], cell.x, cell.weights, cell.arms[-1]
    y = y - y[-1]
    slopes = [
        inverse @ (x[:, own] @ (weights[own] * y[own]))
        for own, inverse in zip(cell.arms, cell.inverses, strict=False)
    ]
    initial = np.array(slopes) @ x
    low, high = min(y.min(), initial.min()), max(y.max(), initial.max())
    low, span = low - PADDING * (high - low), (1 + 2 * PADDING) * (high - low)
    parts, errors, signs = np.zeros(len(y)), y[last].copy(), SIGNS[len(cell.arms)]
    by_log_odds = np.zeros((len(cell.arms), len(y)))  # The effect's derivative in each row's.
    for arm, own in enumerate(cell.arms[:-1]):
        residuals = y[own] - initial[arm, own]
        if not np.abs(residuals).max() > 1e-5 * span:
            return None
        kept, targeted = cell.kept[arm] if vcov == "hc3" else 1.0, initial[arm, last]
        scores, gradient = 0.0, x[:, last] @ weights[last]
        if cell.propensity is not None:
            step = _target(cell, arm, (y[own] - low) / span, (initial[arm] - low) / span)
            if step is None:
                return None
            targeted, scores, gradient = (
                low + span * step.targeted,
                span * step.scores,
                step.gradient,
            )
            kept = np.sqrt(kept * one_less(step.leverages)) if vcov == "hc3" else 1.0
            for rows, moves in zip((own, last), step.by_log_clever, strict=True):
                by_log_odds[-1, rows] += signs[arm] * span * moves
                by_log_odds[arm, rows] -= signs[arm] * span * moves
        through_model = weights[own] * residuals * (gradient @ cell.inverses[arm] @ x[:, own])
        parts[own] = signs[arm] * (scores + through_model) / kept
        errors += signs[arm] * targeted
    size = weights[last].sum()
    value = weights[last] @ errors / size
    parts[last] = weights[last] * (errors - value)
    if (model := cell.propensity) is not None:
        directions = model.covariance @ (by_log_odds[1:] @ x.T).ravel()
        through = np.einsum(
            "jn,jn->n", directions.reshape(model.coefficients.shape) @ x, model.scores
        )
        through -= (directions @ model.pull) * weights
        if vcov == "hc3":
            through -= OWN_TERM_REMOVED * np.einsum("jn,jn->n", by_log_odds[1:], model.own_moves)
            through /= np.sqrt(model.kept)
        parts += through
    if vcov == "hc3":
        parts[last] *= size / (size - weights[last])
    influence = np.empty(len(y))
    influence[cell.order] = parts * ((len(y) - (vcov == "hc3")) / size)
    return float(value), influence


@dataclass(frozen=True)
class _Step:
    """One arm's targeting step, on the unit scale, and how the treated's total depends on it."""

    targeted: Array  # On the treated's rows.
    scores: Array  # On the arm's own, each times how much it counts.
    leverages: Array
    gradient: Array  # In the outcome model's coefficients.
    by_log_clever: tuple[Array, Array]  # On the arm's rows, and on the treated's.


def _target(cell: Regular, arm: int, y: Array, initial: Array) -> _Step | None:
    assert cell.propensity is not None
    own, last, clever = cell.arms[arm], cell.arms[-1], cell.propensity.clever[arm]
    is_covariate, balancing = cell.fluctuation == "arms", cell.weights[own] * clever[own]
    on_own, on_last = (clever[own], clever[last]) if is_covariate else (1.0, 1.0)
    offsets, fitted, epsilon = logit(initial[own]), initial[own], 0.0
    for _ in range(_MOST_STEPS):
        slopes = fitted * (1 - fitted)
        shares, score = balancing * slopes * on_own, balancing @ (y - fitted)
        if score**2 < _CONVERGED**1.5 * len(y) * shares.sum():
            break
        epsilon += score / shares.sum()
        fitted = expit(offsets + epsilon * on_own)
    else:
        return None
    targeted = expit(logit(initial[last]) + epsilon * on_last)
    applied = cell.weights[last] * targeted * (1 - targeted)
    reach = (applied * on_last).sum() / shares.sum()
    scores, fitting = reach * balancing * (y - fitted), reach * balancing * slopes
    gradient = cell.x[:, last] @ (applied / (initial[last] * (1 - initial[last])))
    gradient -= cell.x[:, own] @ (fitting / (initial[own] * (1 - initial[own])))
    moved = epsilon * is_covariate
    by_log_clever = (scores - moved * fitting * on_own, moved * applied * on_last)
    return _Step(targeted, scores, shares / shares.sum(), gradient, by_log_clever)
