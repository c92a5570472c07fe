"""Random designs with 2 to 60 instruments, or judges, whose first stage has an F of 1 to 30."""

from functools import partial

import numpy as np
import pandas as pd

from tests.studies.random_designs import RandomDesign
from tmleformula import tmle


def draw(rng):
    traits = {
        "n": int(np.exp(rng.uniform(np.log(600), np.log(3000)))),
        "instruments": int(rng.choice([2, 3, 5, 10, 30, 60])),
        "judges": bool(rng.random() < 0.5),
        "f": float(rng.choice([1, 1.5, 3, 10, 30])),
        "endogeneity": float(rng.choice([0.2, 0.6, 0.95])),
        "binary": bool(rng.random() < 0.4),
        "levels": int(rng.choice([0, 0, 20])),
        "weights": bool(rng.random() < 0.2),
        "clusters": int(rng.choice([0, 0, 150])),
        "folds": int(rng.choice([0, 0, 0, 0, 3])),
    }
    slopes = rng.normal(size=traits["instruments"] + traits["judges"])
    slopes -= slopes.mean() * traits["judges"]
    slopes /= slopes.std() if traits["judges"] else np.linalg.norm(slopes)
    slopes *= np.sqrt((traits["f"] - 1) * traits["instruments"] / traits["n"])
    return RandomDesign(traits, partial(_analyse, traits, slopes), np.ones(1), "2SLS")


def _analyse(traits, slopes, rng, **changes):
    n, rho = traits["n"], traits["endogeneity"]
    site, level = (rng.integers(traits[name] or n, size=n) for name in ("clusters", "levels"))
    x, z = rng.normal(size=n), rng.normal(size=(len(slopes), n))

    def noise():
        shared = 0.5 * bool(traits["clusters"])
        return (rng.normal(size=n) + shared * rng.normal(size=n)[site]) / np.hypot(1, shared)

    z = (z + 0.5 * bool(traits["clusters"]) * rng.normal(size=z.shape)[:, site]) + 0.3 * x
    data = pd.DataFrame(z.T).add_prefix("z").assign(judge=z.argmax(axis=0))
    hidden = noise()
    a = (slopes[data.judge] if traits["judges"] else slopes @ z) + 0.5 * x + hidden
    a = 1 * (a > 0) if traits["binary"] else a
    error = (rho * hidden + np.sqrt(1 - rho**2) * noise()) * np.exp(0.3 * np.tanh(x))
    y = a + x + error + bool(traits["levels"]) * rng.normal(size=n)[level]
    instruments = "C(judge)" if traits["judges"] else " + ".join(data.columns[:-1])
    return tmle(
        f"y ~ [a ~ {instruments}] | x" + " + C(level)" * bool(traits["levels"]),
        data.assign(y=y, a=a, x=x, site=site, level=level, w=rng.lognormal(0, 0.4, n)),
        weights="w" if traits["weights"] else None,
        cluster="site" if traits["clusters"] else None,
        folds=traits["folds"] or None,
        **changes,
    )
