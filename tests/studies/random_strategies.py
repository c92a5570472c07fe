"""The random designs with two arms, asked for three rules. Their rival is OLS."""

from functools import partial

import numpy as np

from tests.studies import random_arms as arms
from tests.studies.random_designs import Beside, beside, error_of, ols, wald
from tmleformula import tmle

RULES = {"nobody": 0, "by x": "x0 > 0", "on top": "maximum(a, x0 > 0.5)"}


def draw_traits(rng, **excluded):
    """Those of a design with arms that has none of the excluded values."""
    traits, excluded = arms.draw_traits(rng), {"instrument": [True], "by": [True], **excluded}
    if any(traits[name] in values for name, values in excluded.items()):
        return draw_traits(rng, **excluded)
    return traits | {"estimand": traits["estimand"] if traits["estimand"][0] == "a" else "ate"}


def population_shares(traits, chances):
    """Of being in each arm and in the population."""
    return chances * {"att": [[0], [1]], "atc": [[1], [0]]}.get(traits["estimand"], 1)


def _plans(x, arm):
    return np.array([0 * x, x > 0, np.maximum(arm, x > 0.5)]).astype(int)


def draw(rng):
    traits = draw_traits(rng, arms=[3], overlap=[True], never_treated=[0.1, 0.2, 0.3])
    world = arms.draw_world(rng, traits)
    table, chances, means = arms.population(world, rng, arms.TRUTH_ROWS)
    shares = population_shares(traits, chances) * table.w.to_numpy()
    changes = sum((_plans(table.x0.to_numpy(), a) - a) * shares[a] for a in (0, 1))
    truth = changes @ (means[1] - means[0]) / shares.sum()
    return beside(traits, partial(_analyse, world), truth, "OLS")


def _analyse(world, rng, **changes):
    (formula, options), data = arms.call(world.traits), arms.simulate(world, rng)
    found = tmle(formula, data, **options | changes).strategies(RULES)
    members = data.w * population_shares(world.traits, np.array([1 - data.a, data.a])).sum(axis=0)
    moved = np.average(_plans(data.x0, data.a) - data.a.to_numpy(), axis=1, weights=members)
    data = data.dropna().astype({"level": "category"})
    terms = ["a", *data.filter(regex=r"^x\d"), "level"]
    slopes, influence = ols(data, "y", terms, data.w.to_numpy())
    clusters = data.site if world.traits["clusters"] else np.arange(len(data))
    return Beside(found, wald(slopes[1] * moved, error_of(influence[1:2], clusters) * abs(moved)))
