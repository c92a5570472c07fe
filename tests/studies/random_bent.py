"""Random designs in which neither main-terms model is right.

Only the square and the plain product, of all these shapes, are among the checks' candidates.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, logit, ndtr

from tests.studies.designs import table
from tests.studies.random_designs import RandomDesign
from tmleformula import tmle

MARGINS = {  # From a standard normal to the column that the user has.
    "normal": lambda z: z,
    "uniform": ndtr,
    "skewed": lambda z: np.exp(0.5 * z),
    "income": lambda z: np.exp(0.9 * z),
    "whole": lambda z: np.round(2.5 * z),
    "binary": lambda z: 1.0 * (z > 0.3),
}
# Of the column in SDs (x), its normal score (z, which is a skewed one's log) and another score.
SHAPES = {
    "square": lambda x, z, other, at: (np.clip(x, -4, 4) - at) ** 2,
    "log": lambda x, z, other, at: z,
    "wave": lambda x, z, other, at: np.sin(1.4 * z + 2 * at),
    "kink": lambda x, z, other, at: np.abs(z - at),
    "plateau": lambda x, z, other, at: np.tanh(2 * (z - at)),
    "hump": lambda x, z, other, at: np.exp(-((z - at) ** 2)),
    "step": lambda x, z, other, at: (z > at) + 0.4 * z,
    "product": lambda x, z, other, at: z * other,
    "switch": lambda x, z, other, at: np.tanh(z) * (other > at),
}
TRUTH_ROWS = 400_000


@dataclass(frozen=True)
class World:
    traits: dict
    terms: list  # Each one's shape, its two covariates, and where it bends.
    slopes: np.ndarray  # (treatment and outcome, covariates and then terms)
    moments: tuple = ()  # Of the covariates, and of the terms.


def draw(rng):
    p = int(rng.integers(2, 11))
    margins = [*rng.choice(list(MARGINS)[:4], 2), *rng.choice(list(MARGINS), p - 2)]
    numeric, terms = [j for j in range(p) if margins[j] != "binary"], []
    while len(terms) < 1 + p // 3:
        shape, j = str(rng.choice(list(SHAPES))), int(rng.choice(numeric))
        if shape != "log" or margins[j] in ("skewed", "income"):
            terms.append((shape, j, (j + rng.integers(1, p)) % p, rng.uniform(-0.8, 0.8)))
    traits = {
        "n": int(np.exp(rng.uniform(np.log(300), np.log(20_000)))),
        "margins": tuple(map(str, margins)),
        "shapes": tuple(term[0] for term in terms),
        "treated": round(rng.uniform(0.2, 0.6), 2),
        "risk": round(rng.uniform(0.15, 0.5), 2) if rng.random() < 0.4 else None,
        "estimand": str(rng.choice(["ate", "ate", "att"])),
        "weights": bool(rng.random() < 0.2),
        "clusters": int(rng.choice([30, 100])) if rng.random() < 0.2 else None,
    }
    lines = rng.normal(0, 0.5 / np.sqrt(p), (2, p))
    bends = rng.choice([-1, 1], len(terms)) * rng.uniform(0.4, 1, (2, len(terms)))
    world = World(traits, terms, np.hstack([lines, bends * [[0.8], [1]] / np.sqrt(len(terms))]))
    world = World(traits, terms, world.slopes, _features(world, rng, TRUTH_ROWS)[3])
    data, chance, means = _population(world, rng, TRUTH_ROWS)
    members = data.w * (chance if traits["estimand"] == "att" else 1)
    truth = np.diff(np.average(means, axis=1, weights=members))
    return RandomDesign(traits, partial(_analyse, world), truth, "OLS")


def _features(world, rng, n):
    """The columns, their normal scores, the standardised lines and terms, and the moments."""
    margins = world.traits["margins"]
    z = 0.5 * rng.normal(size=n) + np.sqrt(0.75) * rng.normal(size=(len(margins), n))
    columns = np.array([MARGINS[margin](own) for margin, own in zip(margins, z, strict=True)])
    moments = list(world.moments)

    def standardised(values, which):
        if len(moments) == which:
            moments.append((values.mean(axis=1)[:, None], values.std(axis=1)[:, None]))
        return (values - moments[which][0]) / moments[which][1]

    x = standardised(columns, 0)
    # A coarse column's score is the column, so that nothing is hidden from the user.
    z = np.where(np.isin(margins, ("whole", "binary"))[:, None], x, z)
    bends = np.array([SHAPES[shape](x[j], z[j], z[k], at) for shape, j, k, at in world.terms])
    return columns, z, np.vstack([x, standardised(bends, 1)]), tuple(moments)


def _population(world, rng, n):
    traits, (columns, z, features, _) = world.traits, _features(world, rng, n)
    log_odds, index = world.slopes @ features
    means = index + np.array([[0], [1]]) * (0.5 + 0.3 * np.tanh(z[0]))
    weights = np.exp(0.4 * rng.normal(size=n) + 0.3 * np.tanh(z[1])) if traits["weights"] else 1.0
    chance = expit(logit(traits["treated"]) + log_odds)
    means = expit(logit(traits["risk"]) + means) if traits["risk"] else means
    return table(columns).assign(w=weights), chance, means


def _analyse(world, rng, **changes):
    traits, n = world.traits, world.traits["n"]
    data, chance, means = _population(world, rng, n)
    sizes = rng.lognormal(0, 0.5, traits["clusters"] or 1)
    site, shared = rng.choice(len(sizes), n, p=sizes / sizes.sum()), 0.1 * (len(sizes) > 1)

    def noise():
        own = rng.normal(size=len(sizes))[site]
        return np.sqrt(shared) * own + np.sqrt(1 - shared) * rng.normal(size=n)

    a = 1 * (ndtr(noise()) < chance)
    mean, error = means[a, np.arange(n)], noise()
    data = data.assign(a=a, y=1 * (ndtr(error) < mean) if traits["risk"] else mean + error, g=site)
    return tmle(
        "y ~ a | " + " + ".join(f"x{j}" for j in range(len(traits["margins"]))),
        data,
        estimand=traits["estimand"],
        weights="w" if traits["weights"] else None,
        cluster="g" if traits["clusters"] else None,
        **changes,
    )
