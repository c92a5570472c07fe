"""Checked models: fit, test for missing terms, add them, and fit again.

See docs/method/models.md.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeAlias

import numpy as np

from tmleformula.arrays import Array, Selection
from tmleformula.errors import TMLEError, listed
from tmleformula.nuisance.checks.candidates import Candidates
from tmleformula.nuisance.checks.selection import Demand, demanded
from tmleformula.nuisance.fit import Learning, Nuisances
from tmleformula.nuisance.glm import GLM
from tmleformula.sample.added import CURVES, Extra, with_terms
from tmleformula.sample.cells import arm_clusters
from tmleformula.sample.record import Sample

MOST_TERMS = 25
ROWS_PER_TERM = 10  # Or events, where the response is a class.
# The chance that right models get any term. Once some model is known to be wrong, a term that is
# missed costs bias, and a needless one only a little width, so the second level is lenient.
_ALPHA, _ALPHA_ONCE_WRONG = 0.05, 0.5
_MOST_ROUNDS = 3
# A bias is the product of two models' errors. Errors that m rows do not show leave one of the
# order 1 / m, beside a standard error of the order 1 / sqrt(n). So the first look takes this many
# times sqrt(n) rows, and only if it finds something does the choice take more.
FIRST_LOOK, _FULL_LOOK = 40, 300
_ROWS_PER_LEVEL = 4  # More rows for each level of a second large factor, which would absorb them.
_MOST_VALUES = 2**25  # Of the candidates' columns: 270 MB.

# Some samples, each with its GLMs on all rows. Difference-in-differences has one for a few cells.
Fitted: TypeAlias = Sequence[tuple[Sample, Nuisances]]


def checked(
    sample: Sample,
    refit: Callable[[Sample], Fitted],
    models: frozenset[str],
    find_rooms: Callable[[], Mapping[str, int]],
) -> tuple[Sample, Fitted]:
    """The sample with the terms that the data demand in `models`, and what `refit` gives for it.

    Each model takes the others' terms too. `find_rooms` gives the most terms for each.
    """
    fitted = refit(sample)
    if not all(_demands(fitted, models, look, 1, _ALPHA) for look in (FIRST_LOOK, _FULL_LOOK)):
        return sample, fitted
    rooms, wider = find_rooms(), sample
    wanted: dict[Extra, set[str]] = {}  # In the order of finding, with the models that want each.
    taken: dict[str, list[Extra]] = {model: [] for model in sorted(models)}
    spare = 1 / ROWS_PER_TERM  # Of the clusters' degrees of freedom.
    for _ in range(_MOST_ROUNDS):
        for model, extra, demand in _demands(
            fitted, models, _FULL_LOOK, MOST_TERMS, _ALPHA_ONCE_WRONG
        ):
            if (cost := 0 if extra in wanted else demand.cost) < spare:
                wanted.setdefault(extra, set()).add(model)
                spare -= cost
        if taken == (taken := {model: _share(wanted, model, rooms[model]) for model in taken}):
            break
        with suppress(TMLEError):  # Another model's terms may separate the arms, by chance.
            wider, fitted = _widened(sample, taken, refit)
            continue
        own = {model: [e for e in extras if model in wanted[e]] for model, extras in taken.items()}
        return _widened(sample, own, refit)
    return wider, fitted


def _widened(
    sample: Sample, by_model: Mapping[str, Sequence[Extra]], refit: Callable[[Sample], Fitted]
) -> tuple[Sample, Fitted]:
    wider = with_terms(sample, by_model)
    try:
        return wider, refit(wider)
    except TMLEError as error:
        words = dict.fromkeys(term.words for own in wider.labels.added.values() for term in own)
        raise type(error)(f"The data demand more terms ({listed(words)}). {error}") from None


def demanded_columns(glm: GLM, columns: Array, sample: Sample) -> list[int]:
    """Which of some columns, of a design's own making, the data demand in one model."""
    none, everyone = columns[:0], slice(0, sample.n_rows)
    candidates = Candidates(np.zeros(1, int), 1, columns, none, none)
    for alpha, most in ((_ALPHA, 1), (_ALPHA_ONCE_WRONG, MOST_TERMS)):
        most = min(most, rooms_in(sample)["outcome"])
        if not (found := demanded(glm, everyone, candidates, sample.units.clusters, alpha, most)):
            break
    return [extra.curve for extra in found if extra.curve is not None]


def excusing_glms(learning: Learning) -> AbstractContextManager[None]:
    """A cross-fit goes on unchecked if no GLM fits all rows, since a learner may still do so."""
    return nullcontext() if learning.folds is None else suppress(TMLEError)


def _share(wanted: Mapping[Extra, set[str]], model: str, room: int) -> list[Extra]:
    """A model's own terms come first, and then the others', as far as it has room."""
    possible = [extra for extra in wanted if extra.arm is None or model == "outcome"]
    kept = sorted(possible, key=lambda extra: model not in wanted[extra])[: max(room, 0)]
    return [extra for extra in possible if extra in kept]


def _demands(
    fitted: Fitted, models: frozenset[str], look: int, most: int, alpha: float
) -> list[tuple[str, Extra, Demand]]:
    """Each model's missing terms, the most significant first."""
    found: list[tuple[str, Extra, Demand]] = []
    for sample, nuisances in fitted:
        fits = nuisances.repeats[0].values()
        glms = [glm for fit in fits for glm in fit.regressions if glm.task.model in models]
        if not glms:
            continue
        rows = _rows_to_look_at(sample, glms, look)
        candidates = Candidates.of(sample, rows, nuisances.dropped, in_full=look == _FULL_LOOK)
        if candidates is None:
            continue
        ways = sample.units.clusters or (() if sample.tiny_levels is None else [sample.tiny_levels])
        clusters = [codes[rows] for codes in ways]
        for glm in glms:
            # A model that is fitted in each of many arms shares one level among them.
            n_fits = sum(other.task.name == glm.task.name for other in glms)
            level = alpha / len(fitted) / (n_fits if n_fits > 2 else 1)
            own = demanded(glm, rows, candidates, clusters, level, most)
            found += [(glm.task.model, extra, demand) for extra, demand in own.items()]
    return sorted(found, key=lambda entry: -entry[2].statistic)


def _rows_to_look_at(sample: Sample, glms: Sequence[GLM], look: int) -> Selection:
    """Rows at even steps in the order of their residuals, which the table's order does not move.

    A large factor's small levels are taken whole, since one row of each would show nothing.
    """
    n_rows, n_curves = sample.n_rows, len(CURVES) * sample.additive_design.without_factors().width
    count = int(min(look * n_rows**0.5, max(_MOST_VALUES / n_curves, FIRST_LOOK * n_rows**0.5)))
    factors = glms[0].design.factors
    count += _ROWS_PER_LEVEL * sum(own.width for own in factors[1:])
    if count >= n_rows:
        return slice(0, n_rows)
    sizes = np.concatenate(glms[0].design.map_blocks(lambda rows, _: _residual_sizes(glms, rows)))
    if not factors or ROWS_PER_TERM * factors[0].width < count:
        return np.sort(evenly(sizes.argsort(), count))
    levels = np.where(factors[0].values != 0, factors[0].codes + 1, 0)
    order = np.bincount(levels, sizes).argsort()
    return np.flatnonzero(np.isin(levels, evenly(order, -(-len(order) * count // n_rows))))


def _residual_sizes(glms: Sequence[GLM], rows: slice) -> Array:
    """Of the outcome's models if they are among these. No choice of reference changes them."""
    scores = next((glm for glm in glms if glm.task.model == "outcome"), glms[0]).scores(rows)
    return np.asarray(np.abs(scores).sum(axis=0) + np.abs(scores.sum(axis=0)))


def evenly(order: Array, count: int) -> Array:
    return np.asarray(order[((np.arange(count) + 0.5) * (len(order) / count)).astype(np.intp)])


def rooms_in(sample: Sample) -> dict[str, int]:
    """How many more terms each model has the rows or the events for."""
    is_known = sample.observed_weights > 0
    outcomes = int(is_known.sum()) - sample.outcome_design.width
    if sample.is_binary:
        outcomes = min(outcomes, *np.bincount(sample.outcome[is_known].astype(int), minlength=2))
    rooms = {"outcome": outcomes, "treatment": outcomes, "missing": sample.n_rows}
    if sample.dose is None:
        rooms["treatment"] = fewest_in_an_arm(sample)
    return {model: min(count // ROWS_PER_TERM, MOST_TERMS) for model, count in rooms.items()}


def fewest_in_an_arm(sample: Sample) -> int:
    """Of rows, or of clusters if those are treated whole, and so lie in half the arms at most."""
    counts = [sample.arm_totals()]
    for codes in sample.units.clusters:
        if (own := arm_clusters(sample, codes)).mean() <= (codes.max() + 1) / 2:
            counts.append(own)
    return int(np.min(counts))
