"""Random designs with poor overlap and curved models, for the super learner."""

from functools import partial

import numpy as np
from scipy.special import expit

from tests.studies.designs import table
from tests.studies.random_designs import RandomDesign
from tmleformula import tmle

CURVES = {
    "line": lambda x, other: x,
    "square": lambda x, other: (x**2 - 1) / 1.4,
    "wave": lambda x, other: 1.4 * np.sin(1.5 * x),
    "step": lambda x, other: 2.0 * (x > 0.3) - 0.8,
    "product": lambda x, other: x * other,
    "growth": lambda x, other: (np.exp(0.6 * x) - 1.2) / 0.8,
}
TRUTH_ROWS = 400_000


def draw(rng):
    traits = {
        "n": int(rng.choice([500, 1000, 2000])),
        "covariates": int(rng.integers(3, 9)),
        "start": round(rng.uniform(-1.5, 0.5), 1),
        "confounding": round(rng.uniform(1.8, 3), 1),  # The SD of the log odds.
        "binary": bool(rng.random() < 0.3),
        "curves": tuple(map(str, rng.choice(list(CURVES), 3))),
    }
    slopes = rng.normal(size=(2, 3)) + 1
    population = partial(_population, traits, slopes / np.linalg.norm(slopes, axis=1)[:, None])
    means = population(rng, TRUTH_ROWS)[2].mean(axis=1)
    return RandomDesign(traits, partial(_analyse, traits, population), np.diff(means))


def _population(traits, slopes, rng, n):
    x = rng.normal(size=(traits["covariates"], n))
    curves = np.array([CURVES[name](x[j], x[j - 1]) for j, name in enumerate(traits["curves"])])
    log_odds, index = slopes @ curves
    means = np.array([1.5 * index, 1.5 * index + 1 + 0.5 * np.tanh(x[0])])
    chance = expit(traits["start"] + traits["confounding"] * log_odds)
    return x, chance, expit(0.6 * means - 0.5) if traits["binary"] else means


def _analyse(traits, population, rng, learner="super"):
    x, chance, means = population(rng, traits["n"])
    a = rng.binomial(1, chance)
    mean = np.where(a, means[1], means[0])
    y = rng.binomial(1, mean) if traits["binary"] else mean + rng.normal(size=len(a))
    return tmle("y ~ a | .", table(x, a=a, y=y), learner=learner)
