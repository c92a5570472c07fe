"""Studentised contrasts between arms, under the assignments that a trial could have drawn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from tmleformula.arrays import Array

_BATCH_VALUES = 2**20
_ROUNDING = 1e-9  # Statistics that differ by a smaller share are tied.


@dataclass(frozen=True)
class Permuted:
    observed: Array  # Each arm against the reference: (arms - 1, responses)
    draws: Array  # (assignments, arms - 1, responses)
    is_exact: bool  # Whether the draws are all the assignments.

    def p_value(self, responses: slice = slice(None), arms: slice = slice(None)) -> float:
        """Of the largest of some statistics, whichever its sign."""
        largest = np.abs(self.draws[:, arms, responses]).max(axis=(1, 2))
        count = np.count_nonzero(
            largest >= np.abs(self.observed[arms, responses]).max() * (1 - _ROUNDING) - _ROUNDING
        )
        return float((count + (not self.is_exact)) / (len(largest) + (not self.is_exact)))


def permuted(
    totals: Array, weights: Array, arm: Array, blocks: Array, reps: int, seed: int
) -> Permuted:
    """`totals` and `weights` are (responses, units), for the units that were assigned."""
    # The order of the table's rows then changes nothing.
    order = np.lexsort((arm, *np.vstack([weights, totals]).astype(np.float32), blocks))
    arm, blocks = arm[order].astype(np.int8), np.unique(blocks[order], return_inverse=True)[1]
    counts = np.array([np.bincount(blocks, arm == own) for own in range(arm.max() + 1)])
    totals, weights = totals[:, order], weights[:, order]
    moments = []
    for inverse in (counts.sum(axis=0) / np.maximum(counts, 1))[:, blocks]:
        t, w = totals * inverse, weights * inverse
        moments.append(np.concatenate([t, w, t * t, t * w, w * w, w > 0]).T.copy())

    def statistics(arms: Array) -> Array:
        sums = np.array([(arms == own).astype(float) @ m for own, m in enumerate(moments)])
        t, w, tt, tw, ww, n = np.split(sums, 6, axis=2)
        with np.errstate(all="ignore"):
            means = t / w
            variances = (tt - 2 * means * tw + means**2 * ww).clip(_ROUNDING * tt) / w**2
            variances *= n / np.maximum(n - 1, 1)
            found = (means[1:] - means[0]) / np.sqrt(variances[1:] + variances[0])
        return np.asarray(np.nan_to_num(found, posinf=1e300, neginf=-1e300).swapaxes(0, 1))

    from scipy.special import gammaln

    ways = gammaln(counts.sum(axis=0) + 1).sum() - gammaln(counts + 1).sum()
    is_exact = bool(ways < np.log(reps + 1.5))
    batches = _every(arm, blocks) if is_exact else _drawn(arm, blocks, reps, seed)
    draws = np.concatenate([statistics(arms) for arms in batches])
    return Permuted(statistics(arm[None])[0], draws, is_exact)


def _drawn(arm: Array, blocks: Array, reps: int, seed: int) -> Iterator[Array]:
    """Units stand in the order of their blocks. Blocks of one size are shuffled together."""
    rng, sizes = np.random.default_rng(seed), np.bincount(blocks)[blocks]
    by_size = [np.flatnonzero(sizes == size).reshape(-1, size) for size in np.unique(sizes)]
    step = max(_BATCH_VALUES // len(arm), 1)
    for start in range(0, reps, step):
        arms = np.empty((count := min(step, reps - start), len(arm)), np.int8)
        for units in by_size:
            # Sorted, so that the draws do not depend on which assignment was made.
            dealt = np.broadcast_to(np.sort(arm[units], axis=1), (count, *units.shape))
            arms[:, units] = rng.permuted(dealt.astype(np.intp), axis=2)
        yield arms


def _every(arm: Array, blocks: Array) -> Iterator[Array]:
    by_block = [list(_orders(arm[blocks == block])) for block in range(blocks.max() + 1)]
    yield np.array([np.concatenate(parts) for parts in product(*by_block)])


def _orders(arms: Array) -> Iterator[Array]:
    """Each distinct order of some arms."""
    if (is_first := arms == arms[0]).all():
        yield arms
        return
    places = combinations(range(len(arms)), int(is_first.sum()))
    for chosen, others in product(places, _orders(arms[~is_first])):
        order = np.full(len(arms), arms[0])
        order[np.delete(np.arange(len(arms)), chosen)] = others
        yield order
