"""Tests that rest on a trial's own assignment, and on no model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array, sum_by
from tmleformula.errors import TMLEError
from tmleformula.inference.permutations import Permuted, permuted
from tmleformula.nuisance.basis import find_basis
from tmleformula.nuisance.families import Gaussian
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.shrinkage import with_ridge
from tmleformula.nuisance.task import Predicts
from tmleformula.nuisance.tasks import model_outcome, ridge_of
from tmleformula.sample.record import Sample, Trial
from tmleformula.study.analysis import Analysis, subgroups


def trial_of(analysis: Analysis, what: str) -> Trial:
    if (trial := analysis.study.sample.trial) is None:
        raise TMLEError(
            f"{what} is for a randomised trial. If this is one, say so with randomized=."
        )
    return trial


def permute_effects(analysis: Analysis, reps: int, seed: int) -> tuple[list[str], Permuted]:
    """The responses' suffixes, and their statistics.

    Each is a residual from a model without the arms, so no assignment would have changed it.
    """
    trial_of(analysis, "randomization_test()")
    study, suffixes, residuals, weights = analysis.study, [], [], []
    for group, sample in enumerate(subgroups(study)):
        places = sample.units.places_in(study.sample.units)
        for own in analysis.design.observed(sample, analysis.options):
            suffixes.append(own.suffix + (study.groups.suffix(group) if study.groups else ""))
            residuals.append(np.zeros(study.sample.n_rows))
            weights.append(np.zeros(study.sample.n_rows))
            residuals[-1][places] = _residuals(sample, own.scores)
            weights[-1][places] = sample.observed_weights
    return suffixes, _permuted(study.sample, np.array(residuals), np.array(weights), reps, seed)


def permute_characteristics(
    sample: Sample, columns: Sequence[Array], is_known: Sequence[Array], reps: int = 999
) -> Permuted:
    assert sample.trial is not None
    blocks, weights = sample.trial.blocks, np.array(is_known) * sample.weights
    means = sum_by(columns * weights, blocks) / np.maximum(sum_by(weights, blocks), 1e-300)
    return _permuted(sample, columns - means[:, blocks], weights, reps, 0)


def _residuals(sample: Sample, scores: Array) -> Array:
    task = replace(
        model_outcome(sample, Gaussian()),
        design=sample.additive_design.without_arms(),
        response=scores,
        predicts=Predicts.AS_OBSERVED,
        ridge=ridge_of(sample),
    )
    basis = find_basis(task.design, task.weights)
    return np.asarray(scores - fit_glm(with_ridge(task, basis)).predictions[0])


def _permuted(sample: Sample, values: Array, weights: Array, reps: int, seed: int) -> Permuted:
    assert sample.trial is not None
    totals, arm, blocks = values * weights, sample.arm, sample.trial.blocks
    if sample.trial.is_by_cluster:
        # A cluster that spans blocks cannot have been assigned within them.
        clusters = sample.units.clusters[0]
        firsts = np.unique(clusters, return_index=True)[1]
        if (blocks[firsts][clusters] != blocks).any():
            raise TMLEError(
                f"Each cluster of {sample.units.design.clusters[0].name} lies in one arm, but some "
                "lie in several blocks, so it is not clear what was assigned."
            )
        totals, weights = sum_by(totals, clusters), sum_by(weights, clusters)
        arm, blocks = arm[firsts], blocks[firsts]
    return permuted(totals, weights, arm, blocks, reps, seed)
