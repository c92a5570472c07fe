"""The random designs with arms, asked for the quartiles. A third have a mass at the lowest value.

Their rival is Firpo's weighting, with limits from Kish's size.
"""

from functools import partial

import numpy as np

from tests.studies import random_arms as arms
from tests.studies.random_designs import Beside, beside, wald
from tests.studies.random_strategies import draw_traits, population_shares
from tmleformula import tmle

LEVELS = np.array([0.25, 0.5, 0.75])


def weighted_quantiles(values, weights, levels):
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    return values[order][shares.searchsorted(levels).clip(max=len(values) - 1)]


def draw(rng):
    traits = draw_traits(rng, outcome=["binary"], arms=[3], never_treated=[0.1, 0.2, 0.3])
    traits["mass"] = rng.random() < 1 / 3 and round(rng.uniform(0.15, 0.45), 2)
    world = arms.draw_world(rng, traits)
    table, chances, means = arms.population(world, rng, arms.TRUTH_ROWS)
    share = chances.prod(axis=0) if traits["overlap"] else population_shares(traits, chances).sum(0)
    weights, error = share * table.w.to_numpy(), rng.normal(size=len(table))
    y = [arms.outcomes(traits["outcome"], means[a], error, a, rng) for a in (0, 1)]
    floor = weighted_quantiles(y[0], weights, traits["mass"]) if traits["mass"] else -np.inf
    low, high = (np.maximum(weighted_quantiles(own, weights, LEVELS), floor) for own in y)
    return beside(traits, partial(_analyse, world, floor), high - low, "Weighting")


def _analyse(world, floor, rng, **changes):
    (formula, options), data = arms.call(world.traits), arms.simulate(world, rng)
    result = tmle(formula, data.assign(y=np.maximum(data.y, floor)), **options | changes)
    weights, by_arm = result.predictions.weight.to_numpy(), []
    for arm in (0, 1):
        own = ((data.a == arm) & data.y.notna()).to_numpy()
        size = weights[own].sum() ** 2 / (weights[own] @ weights[own])
        levels = LEVELS + np.outer([0, -1.96, 1.96], np.sqrt(LEVELS * (1 - LEVELS) / size))
        values = np.maximum(data.y.to_numpy()[own], floor)
        middle, low, high = weighted_quantiles(values, weights[own], levels)
        by_arm.append([middle, (high - low) / 3.92])
    (low, low_error), (high, high_error) = by_arm
    return Beside(result.quantiles(LEVELS), wald(high - low, np.hypot(low_error, high_error)))
