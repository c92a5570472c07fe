"""Random designs with a dose, in which the outcome's model or the dose's is right."""

from functools import partial

import numpy as np

from tests.studies.designs import table
from tests.studies.random_arms import BENDS, SHAPES
from tests.studies.random_designs import RandomDesign
from tmleformula import tmle


def draw(rng):
    traits = {
        "n": int(np.exp(rng.uniform(np.log(300), np.log(3000)))),
        "shapes": tuple(map(str, rng.choice(list(SHAPES)[:4], rng.integers(1, 8)))),
        "noise": str(rng.choice(list(SHAPES)[:4])),
        "bend": str(rng.choice(list(BENDS))),
        "right": str(rng.choice(["outcome_model", "treatment_model"])),
        "rows_per_level": int(rng.choice([0, 0, 10, 30])),
        "first_stage": float(rng.choice([0, 0, 0.3, 0.6])),
        "weights": bool(rng.random() < 0.25),
        "clusters": int(rng.choice([0, 0, 20, 60])),
        "folds": int(rng.choice([0, 0, 0, 5])),
    }
    slopes = rng.normal(0, 0.6, (2, len(traits["shapes"])))
    rival = "2SLS" if traits["first_stage"] else "OLS"
    return RandomDesign(traits, partial(_analyse, traits, slopes), np.ones(1), rival)


def _analyse(traits, slopes, rng, **changes):
    n, terms = traits["n"], [f"x{j}" for j in range(len(traits["shapes"]))]
    x = np.array([SHAPES[shape](rng, n) for shape in traits["shapes"]])
    level, site = (
        np.arange(n) // (traits["rows_per_level"] or n),
        rng.integers(traits["clusters"] or n, size=n),
    )
    bend = BENDS[traits["bend"]](x[0])
    confounders = 0.5 * bend + rng.normal(size=n)[level]

    def noise():
        return (
            SHAPES[traits["noise"]](rng, n)
            + 0.4 * bool(traits["clusters"]) * rng.normal(size=n)[site]
        )

    z, error = confounders + noise(), noise()
    a = slopes[0] @ x + confounders + noise() + traits["first_stage"] * (z + error)
    y = a + slopes[1] @ x + confounders + error * np.exp(0.3 * np.tanh(x[0]))
    data = table(x, y=y, a=a, z=z, bend=bend, level=level, site=site, w=rng.lognormal(0, 0.4, n))
    covariates = " + ".join(terms + ["C(level)"] * bool(traits["rows_per_level"]))
    return tmle(
        f"y ~ {'[a ~ z]' if traits['first_stage'] else 'a'} | {covariates}",
        data,
        **{traits["right"]: f"{covariates} + bend"},
        weights="w" if traits["weights"] else None,
        cluster="site" if traits["clusters"] else None,
        folds=traits["folds"] or None,
        **changes,
    )
