"""A randomised trial: its blocks, and what follows from how the arms were dealt out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, TMLEError, counted, listed
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.factors import Categories, categories
from tmleformula.sample.cells import arm_clusters
from tmleformula.sample.columns import level_name
from tmleformula.sample.record import Sample, Trial
from tmleformula.sample.settle import Settled


def with_trial(settled: Settled, sample: Sample) -> Sample:
    if sample.dose is not None:
        raise TMLEError(
            f"randomized= gives each arm's share, and {sample.labels.exposure.name} was not read "
            "as two or more arms of a treatment, or two of an instrument. Leave it out, and put "
            "any blocks among the covariates, inside C()."
        )
    blocks, term = _blocks(settled), settled.roles.blocks
    counts = _counts(blocks.codes, sample)
    clusters = sample.units.clusters
    is_by_cluster = bool(clusters) and (
        arm_clusters(replace(sample, observed=None), clusters[0]).sum() == clusters[0].max() + 1
    )
    trial = Trial(term.label if term else "", blocks.codes, counts / counts.sum(0), is_by_cluster)
    if is_by_cluster and term:
        # Without their code the checks pass over the blocks: an arm in one may be one cluster.
        design = sample.additive_design
        bare = (
            replace(c, code="", omitted_code="") if c.term == term.label else c
            for c in design.columns
        )
        sample = replace(sample, additive_design=replace(design, columns=tuple(bare)))
    return replace(sample, trial=trial)


def with_whole_blocks(settled: Settled, sample: Sample) -> Settled:
    """Without the blocks that lack an arm, where the arms cannot be compared."""
    assert sample.trial is not None
    is_whole = sample.trial.shares.min(axis=0) > 0
    if (is_kept := is_whole[sample.trial.blocks]).all():
        return settled
    assert settled.roles.blocks is not None
    name, levels = " and ".join(settled.roles.blocks.columns), _blocks(settled).levels
    lacking = (
        f"{np.count_nonzero(~is_whole):,} of the {len(levels):,} blocks of {name} "
        f"({listed(map(level_name, levels[~is_whole]), 4)})"
    )
    if is_kept.mean() <= 0.5:
        advice = ""
        if (sample.trial.shares.max(axis=0) == 1).all() and len(settled.roles.blocks.columns) == 1:
            advice = f" If each was assigned whole, pass randomized=True and cluster={name!r}."
        raise DataError(
            f"An arm of {sample.labels.exposure.name} is absent from {lacking}, which hold "
            f"{1 - is_kept.mean():.0%} of the rows. Blocks are the groups within which it was "
            f"assigned.{advice}"
        )
    note = (
        f"{counted(np.count_nonzero(~is_kept), 'row')} dropped, as an arm is absent from {lacking}."
    )
    return settled.keeping(is_kept, "In a block that lacks an arm", note)


def jackknife_factors(sample: Sample, *, has_blocks: bool) -> Array:
    """For each row of a cluster trial, what turns the jackknife into Bell and McCaffrey's CR2.

    The jackknife's (G - 1) / G allows for one mean. An arm has its own, as has a model's block.
    """
    assert sample.trial is not None
    clusters = sample.units.clusters[0]
    firsts = np.unique(clusters, return_index=True)[1]
    arm, block, whole = sample.arm[firsts], sample.trial.blocks[firsts], 1 / len(firsts)
    leverages = 1 / np.bincount(arm)[arm]
    if has_blocks:  # A cluster alone in its block, as in a subgroup, has no residual to scale.
        leverages += 1 / np.maximum(np.bincount(block), 2)[block] - whole
    return np.asarray(np.sqrt(np.maximum(1 - leverages, 1 / 4) / (1 - whole))[clusters])


def _blocks(settled: Settled) -> Categories:
    if settled.roles.blocks is None:
        return categories(np.zeros(settled.table.n_rows, np.int8))
    found = Evaluator(settled.roles.blocks).factor(settled.table)
    assert isinstance(found, Categories)
    return found


def _counts(blocks: Array, sample: Sample) -> Array:
    """Of rows: (arms, blocks)."""
    size = int(blocks.max()) + 1
    cells = sample.arm.astype(np.intp) * size + blocks
    return np.bincount(cells, minlength=sample.n_arms * size).reshape(sample.n_arms, size)
