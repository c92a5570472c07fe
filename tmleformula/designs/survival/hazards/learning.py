"""Cross-fitted hazards. Learners see one copy of each row for each of a few long periods.

A copy for every interval would cost ten times as much, for a detail that the intervals' own
intercepts restore: the learners' predictions become the offsets of `fit_hazard`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, logit
from tmleformula.design_matrix import Column, Design
from tmleformula.designs.survival.hazards.pooled import HazardModel, Offsets, fit_hazard
from tmleformula.designs.survival.spells import Spells, each_block
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.fit import Learning, Performance
from tmleformula.nuisance.fitting import contest_for, performances_of, split_into_folds
from tmleformula.nuisance.stacking import cross_fit
from tmleformula.nuisance.task import Task
from tmleformula.sample.record import Sample

_MOST_PERIODS = 5
_EVENTS_PER_PERIOD = 20  # With fewer, a learner cannot tell how the periods differ.
_CLIP = 0.0005  # A forest can predict 0 or 1, which has no log odds.


def cross_fit_hazards(
    tasks: Sequence[Task], spells: Spells, sample: Sample, learning: Learning
) -> tuple[list[list[HazardModel]], list[Performance], list[str]]:
    """For each repeat, a model for each of one nuisance's tasks. Also the learners' record."""
    periods = _group_intervals(spells)
    long_tasks = [_by_period(task, spells, periods) for task in tasks]
    contests = [
        contest_for(task, find_basis(task.design, task.weights), sample, learning)
        for task in long_tasks
    ]
    splits = np.tile(split_into_folds(sample, learning), periods[-1] + 1)
    mixtures, notes = cross_fit(contests, splits, learning.seed, learning.n_jobs)

    by_repeat = [
        [
            fit_hazard(_without_slopes(task), spells, _offsets(mixture.predictions, periods, task))
            for task, mixture in zip(tasks, in_repeat, strict=True)
        ]
        for in_repeat in mixtures
    ]
    versions = [mixture for in_repeat in mixtures for mixture in in_repeat]
    return by_repeat, performances_of(tasks[0].name, versions), notes


def _group_intervals(spells: Spells) -> Array:
    """Each interval's period. About as many rows leave in each."""
    leaving = spells.totals(np.ones(len(spells.ends)))[1]
    count = int(np.clip(leaving.sum() // _EVENTS_PER_PERIOD, 1, _MOST_PERIODS))
    midpoints = (leaving.cumsum() - leaving / 2) / leaving.sum()
    # An interval that nobody leaves joins the period before it.
    periods = np.maximum.accumulate(np.where(leaving > 0, (midpoints * count).astype(int), 0))
    return np.unique(np.maximum(periods, periods[(leaving > 0).argmax()]), return_inverse=True)[1]


def _by_period(task: Task, spells: Spells, periods: Array) -> Task:
    """The task for whether a row leaves in a period, with the periods one after another.

    A row that stays counts if it was at risk while at least half of the period's leavers left.
    So no learner has to take fractional weights.
    """
    n_rows, n_periods = len(task.arm), int(periods[-1]) + 1
    members = 1.0 * (periods == np.arange(n_periods)[:, None])
    shares = members * spells.totals(np.ones(n_rows))[1]
    shares /= shares.sum(axis=1, keepdims=True)
    response, is_counted = np.empty((2, n_periods, n_rows))
    for rows in each_block(np.ones(n_rows, bool), spells.n_intervals):
        at_risk, leaving = spells.by_interval(rows)
        left = (members @ leaving).cumsum(axis=0)
        has_left = (left > 0) & (left >= left[-1] / 2)
        response[:, rows] = np.diff(1.0 * has_left, axis=0, prepend=0)
        is_counted[:, rows] = np.maximum(response[:, rows], shares @ at_risk >= 0.5)
    design = task.design.take(np.tile(np.arange(n_rows), n_periods))
    if n_periods > 1:
        columns = [Column(f"period {period}", "\0period") for period in range(1, n_periods)]
        design = design.with_shared(np.repeat(np.eye(n_periods)[1:], n_rows, axis=1), columns)
    return replace(
        task,
        design=design,
        response=response.ravel(),
        weights=(is_counted * task.weights).ravel(),
        arm=np.tile(task.arm, n_periods),
    )


def _offsets(predictions: Array, periods: Array, task: Task) -> Offsets:
    """From the chance of leaving in a period, the log odds in each of its intervals."""
    lengths = np.bincount(periods)[:, None]
    chances = np.clip(predictions, _CLIP, 1 - _CLIP).reshape(len(predictions), len(lengths), -1)
    log_odds = logit(-np.expm1(np.log1p(-chances) / lengths))
    log_odds -= log_odds.mean(axis=2, keepdims=True)  # The intercepts hold the level.
    return Offsets(np.broadcast_to(log_odds, (len(task.supplies), *log_odds.shape[1:])), periods)


def _without_slopes(task: Task) -> Task:
    arms = ((),) * len(task.design.arms)
    intercept = Design(task.design.columns[:1], (np.ones((1, len(task.arm))),), (), arms)
    return replace(task, design=intercept, shrinks=False)
