"""The rows that an analysis leaves out: why, and from which arm."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import TMLEError
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.factors import Categories, categories
from tmleformula.formula.table import Table
from tmleformula.sample.columns import gappy_integers
from tmleformula.sample.record import Sample
from tmleformula.sample.rows import find_gaps
from tmleformula.sample.settle import Settled


@dataclass(frozen=True)
class Loss:
    cause: str
    counts: Array  # In each arm, and then in none that is known.

    @staticmethod
    def of(cause: str, arms: Array, n_arms: int) -> Loss:
        return Loss(cause, np.bincount(arms, minlength=n_arms + 1))


def find_losses(settled: Settled, sample: Sample) -> tuple[Loss, ...]:
    if not settled.causes:
        return ()
    arms = np.full(len(settled.index), sample.n_arms)
    if sample.dose is None:
        with suppress(TMLEError):  # Such as for a treatment that is undefined in those rows.
            _fill_arms(arms, settled, sample)
    return tuple(Loss.of(cause, arms[rows], sample.n_arms) for cause, rows in settled.causes)


def _fill_arms(arms: Array, settled: Settled, sample: Sample) -> None:
    """A row is in the arm of the kept rows that have its value."""
    exposure, reads, scope = settled.roles.exposure.core(), settled.exposure, settled.table.scope
    gaps = [np.zeros(len(arms), bool), *find_gaps([exposure], reads, scope).values()]
    known = np.flatnonzero(~np.logical_or.reduce(gaps))
    values = {name: read.on_rows(known) for name, read in reads.items()}
    table = Table(values, len(known), len(arms), scope, gappy_integers(reads))
    factor = Evaluator(exposure).factor(table)
    found = factor if isinstance(factor, Categories) else categories(*factor.columns.values())
    by_value = np.full(len(found.levels), sample.n_arms)
    by_value[found.codes[known.searchsorted(settled.positions)]] = sample.arm
    arms[known] = by_value[found.codes]
