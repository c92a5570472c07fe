"""Each row's part in the error of an `Average`: by the sandwich, or by a one-step jackknife.

The equations are triangular. So one pass backwards, from the average to the first model, finds how
much each equation counts, and a row's part is the sum of its scores, each times that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tmleformula.arrays import BLOCK_ROWS, Array, Selection, map_blocks, sum_by, take_rows
from tmleformula.engine.derivatives import Sums, differentiate, sources_of
from tmleformula.engine.equations import Average, Model, Step, Unknown
from tmleformula.engine.rows import Block, Operand, Source, worked_out
from tmleformula.nuisance.leave_out import LeftOut

_MAX_LEVERAGE = 0.75  # So that a category with one row cannot divide by zero.
# A row's score moves its own weight, and so seems to cancel part of its own residual. Leaving
# that term in covers too little under fixed effects, and taking all of it out too much.
OWN_TERM_REMOVED = 0.5
_ROUNDING = 1e-9  # A share of a sum that counts as none.


def sandwich(average: Average, n_rows: int, vcov: str) -> Array:
    """Each row's part (lines * columns, rows). "eif" takes every model as fixed.

    It takes the steps so too, if a correction stands for their scores.
    """
    steps = () if vcov == "eif" and average.correction is not None else average.steps
    models = [] if vcov == "eif" else models_of(average)
    whole = Block(slice(0, n_rows), {*models, *(step.unknown for step in steps)})
    kept, shifts = dict[Source, Array](), dict[Source, Array]()  # `kept` is 1 - leverage.
    power = _power(average) if vcov == "hc3" else 0.0
    for model in (model for model in models if power and not model.is_stand_in):
        hats, own_moves = model.leverages()
        kept[model] = one_less(hats)
        if own_moves is not None:
            shifts[model] = own_moves * (-OWN_TERM_REMOVED / kept[model] ** power)

    last, residuals = _sums_of(average), _sums_of(average, only_residuals=True)
    by_step = {step.unknown: _sums_of_step(step) for step in steps}
    has_residuals = power and average.correction is not None
    differentiate([*by_step.values(), last, *[residuals] * bool(has_residuals)], whole, shifts)
    factors = {model: 1 / own**power for model, own in kept.items()}
    for step in steps if power else ():
        sums, refined = by_step[step.unknown], [m for m in sources_of(step.refines) if m in kept]
        kept[step.unknown] = _correct_step(sums, _factor(refined, kept, power), power)
        factors |= dict.fromkeys(refined, _factor([*refined, step.unknown], kept, power))
    if has_residuals:
        own = [s for s in sources_of(average.correction) if not getattr(s, "is_weight", False)]
        last.values += residuals.values * (_factor(own, kept, power) - 1)
    total = _backwards(last, steps, by_step, models, {}, factors, whole)
    if not (power and (average.has_leverage or average.columns is not None)):
        return _solved(average, total)
    sizes = worked_out(average.sizes, n_rows)
    # A regression on predictions has leverage too, apart from the intercept's share of it.
    apart = 1 / n_rows if average.has_leverage else sizes / sizes.sum()
    return np.asarray(_solved_without(average, total, sizes, None) * (1 - apart))


def jackknife(average: Average, n_rows: int, clusters: Array | None) -> Array:
    """Each row's part in how far the coefficients fall without its cluster, or without itself.

    Going forwards, each fit takes one Newton step without the cluster. That is exact for a linear
    one. The cluster's own terms are taken at those fits.
    """
    models, by_step = models_of(average), dict[Unknown, Sums]()
    steps = {step.unknown: step for step in average.steps}
    left_out, shifts = dict[Model, LeftOut](), dict[Source, Array]()

    whole = Block(slice(0, n_rows), {*models, *steps})

    def differentiated(sums: Sums) -> Sums:
        differentiate([sums], whole, shifts)
        return sums

    in_order: list[Model | Unknown] = [*models, *steps]
    for source in sorted(in_order, key=lambda own: own.number):
        if isinstance(source, Model):
            moves = None
            if sources_of(source.response):
                moves = differentiated(Sums(source.response, 1)).moves
            left = left_out[source] = source.left_out(clusters, None if moves is None else moves[0])
            if source.own_share and not source.is_stand_in:
                shifts[source] = (
                    left.shift if source.own_share == 1 else left.shift * source.own_share
                )
        else:
            by_step[source] = differentiated(_sums_of_step(steps[source]))
            shifts[source] = _leave_step(by_step[source], left_out, clusters)

    last, sizes = differentiated(_sums_of(average)), worked_out(average.sizes, n_rows)
    total = _backwards(last, average.steps, by_step, models, left_out, {}, whole)
    own_sizes = sizes
    if any(source in shifts for source in sources_of(average.sizes)):
        own_sizes = _moved(differentiated(Sums(average.sizes, len(sizes))))
    return _solved_without(average, total, sizes, clusters, own_sizes)


def _backwards(
    last: Sums,
    steps: Sequence[Step],
    by_step: Mapping[Unknown, Sums],
    models: Sequence[Model],
    left_out: Mapping[Model, LeftOut],
    factors: Mapping[Source, Array],
    whole: Block,
) -> Array:
    """Each row's part in the last sums, with what it does to them through every earlier fit."""
    total, wanted = _moved(last), dict(last.gradients)
    in_order: list[Model | Unknown] = [model for model in models if not model.is_held]
    in_order += [step.unknown for step in steps if not step.is_held]
    for source in sorted(in_order, key=lambda own: -own.number):
        if (gradients := wanted.pop(source, None)) is None:
            continue
        earlier: Mapping[Source, Array] = {}
        if isinstance(source, Unknown):
            sums = by_step[source]
            counts = -gradients @ _inverse(sums)
            total += counts @ _moved(sums)
            earlier = {own: counts @ g for own, g in sums.gradients.items() if own is not source}
        else:
            source.add_influence(total, gradients, left_out.get(source), factors.get(source))
            if sources_of(source.response):
                earlier = _through_response(source, gradients, whole)
        for own, gradient in earlier.items():
            wanted[own] = wanted.get(own, 0) + gradient
    return total


def _through_response(model: Model, gradients: Array, whole: Block) -> dict[Source, Array]:
    slopes = model.by_response(gradients)[:, None]
    sums = Sums(model.response, len(slopes), lambda rows: take_rows(slopes, rows))
    differentiate([sums], whole, {})
    return sums.gradients


def _leave_step(sums: Sums, left_out: Mapping[Model, LeftOut], clusters: Array | None) -> Array:
    """How the unknowns change without each row's cluster. Its scores are then taken there."""
    scores = _moved(sums).copy()
    for source, gradients in sums.gradients.items():
        if isinstance(source, Model) and not source.is_held:
            source.add_influence(scores, gradients, left_out[source], None)
    shares = _shares(sums)
    lacking = _over(_totals(scores, clusters), 1 - _totals(shares, clusters))
    sums.values += shares * lacking
    return np.asarray(_inverse(sums) @ lacking)


def models_of(average: Average) -> list[Model]:
    found: dict[Model, None] = {}
    terms = [average.errors, average.sizes, average.correction, *(s.scores for s in average.steps)]
    while terms:
        for source in sources_of(terms.pop()):
            if isinstance(source, Model) and source not in found:
                found[source] = None
                terms.append(source.response)
    return list(found)


def _sums_of(average: Average, *, only_residuals: bool = False) -> Sums:
    terms: Operand = average.correction
    if not only_residuals:
        terms = average.errors if terms is None else average.errors + terms
    lines, z = np.eye(len(average.value)), average.columns

    def weights(rows: Selection) -> Array:
        assert z is not None
        by_line = lines[:, None, :, None] * take_rows(z, rows)[:, None]
        return np.asarray(by_line.reshape(average.value.size, len(lines), -1))

    own = None if z is None else weights
    return Sums(terms, average.value.size, own, average.rows, are_varied=not only_residuals)


def _sums_of_step(step: Step) -> Sums:
    return Sums(step.scores, step.unknown.width, rows=step.rows, own=step.unknown)


def _moved(sums: Sums) -> Array:
    """The values, once the shifts have moved them."""
    if sums.moves is not None:
        sums.values, sums.moves = np.add(sums.values, sums.moves, out=sums.values), None
    return sums.values


def _inverse(sums: Sums) -> Array:
    """Of the sums' derivative in their own unknowns. One that no row moves counts as fixed."""
    assert sums.own is not None
    slopes = sums.gradients[sums.own]
    if len(slopes) == 1:
        return _over(np.ones((1, 1)), slopes, 0)
    scales = _over(np.ones(len(slopes)), np.sqrt(np.abs(slopes.diagonal())), 0)
    return np.asarray(np.linalg.pinv(slopes * scales * scales[:, None]) * scales * scales[:, None])


def _shares(sums: Sums) -> Array:
    """Each row's share of each score's derivative: its leverage in a targeting step."""
    assert sums.own_slopes is not None
    return _over(sums.own_slopes, sums.own_slopes.sum(axis=1, keepdims=True), 0)


def _correct_step(sums: Sums, factors: Array, power: float) -> Array:
    """Scale a step's scores by their leverages. Gives 1 less each row's mean one."""
    assert sums.own_slopes is not None
    slopes, kept = sums.own_slopes, np.empty(sums.values.shape[1])
    inverses = _over(np.ones((len(slopes), 1)), slopes.sum(axis=1, keepdims=True), 0)
    factors = np.broadcast_to(factors, len(kept))

    def correct(rows: slice) -> None:
        shares = slopes[:, rows] * inverses
        sums.values[:, rows] *= factors[rows] / one_less(shares) ** power
        kept[rows] = one_less(shares.sum(axis=0) / np.maximum((shares != 0).sum(axis=0), 1))

    map_blocks(correct, len(kept), max(2 * BLOCK_ROWS // len(slopes), 1024))
    return kept


def _power(average: Average) -> float:
    """A residual that is fitted and then weighted has two leverages, and each counts by half."""
    fitted = (
        s
        for terms in (average.correction, *(step.refines for step in average.steps))
        for s in sources_of(terms)
    )
    has_two = any(isinstance(s, Model) and not (s.is_weight or s.is_stand_in) for s in fitted)
    return 0.5 if has_two else 1.0


def _factor(sources: Sequence[Source], kept: Mapping[Source, Array], power: float) -> Array:
    product: Operand = 1.0
    for source in sources:
        product = product * kept.get(source, 1.0)
    return np.asarray(1 / product**power)


def one_less(leverages: Array) -> Array:
    return np.asarray(1 - leverages.clip(0, _MAX_LEVERAGE))


def _over(above: Array, below: Array, least: float = _ROUNDING) -> Array:
    """The ratio, or 0 where nothing is left to divide by."""
    return np.asarray(above / np.where(np.abs(below) > least, below, np.inf))


def _totals(values: Array, clusters: Array | None) -> Array:
    """For each row, the total of its cluster."""
    return values if clusters is None else sum_by(values, clusters).take(clusters, axis=-1)


def _information(average: Average, sizes: Array) -> Array:
    assert average.columns is not None
    if average.information is not None:
        return average.information
    return np.asarray((sizes * average.columns) @ average.columns.T)


def _solved(average: Average, total: Array) -> Array:
    sizes = worked_out(average.sizes, total.shape[1])
    if average.columns is None:
        total /= sizes.sum(axis=1, keepdims=True)
        return total
    inverse = np.linalg.inv(_information(average, sizes))
    return np.asarray(inverse @ total.reshape(*average.value.shape, -1)).reshape(total.shape)


def _solved_without(
    average: Average,
    total: Array,
    sizes: Array,
    clusters: Array | None,
    own_sizes: Array | None = None,
) -> Array:
    """With the information of all other clusters, or rows. An only one keeps its own."""
    own_sizes, z = sizes if own_sizes is None else own_sizes, average.columns
    if z is None:
        whole = sizes.sum(axis=1, keepdims=True)
        others = whole - _totals(own_sizes, clusters)
        total /= np.where(others > _ROUNDING * whole, others, whole)
        return total
    whole, parts = _information(average, sizes), total.reshape(*average.value.shape, -1)
    if clusters is None:  # By Sherman and Morrison's formula.
        inverse = np.linalg.inv(whole)
        solved, along = inverse @ parts, inverse @ (own_sizes * z)
        remaining = np.maximum(1 - (z * along).sum(axis=0), _ROUNDING)
        solved += along * (z * solved).sum(axis=1, keepdims=True) / remaining
        return np.asarray(solved.reshape(total.shape))
    own = np.array([sum_by(column * z, clusters) for column in own_sizes * z]).transpose(2, 0, 1)
    inverses = np.linalg.inv(whole - own).transpose(1, 2, 0)
    by_column = [(row[:, clusters] * parts).sum(axis=1) for row in inverses]
    return np.stack(by_column, axis=1).reshape(total.shape)
