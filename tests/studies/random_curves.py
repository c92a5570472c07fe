"""Random designs for a dose's curve, in which the outcome's model is right, or only the dose's.

Where it is wrong, the dose's effect varies with a curve of a covariate. The rival is OLS's line.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from tests.studies.random_arms import BENDS, SHAPES, TRUTH_ROWS
from tests.studies.random_designs import Beside, beside, error_of, ols, wald
from tmleformula import tmle

DOSES = {  # From a normal score.
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(0.6 * z),
    "zeros": lambda z: np.where(z < -0.4, 0, 0.2 + z + 0.4),
    "few": lambda z: np.digitize(z, [-0.8, 0, 0.8]).astype(float),
    "heaped": lambda z: np.where(abs(z) < 0.4, 0, np.round(2.5 * z)) + 12,
}
RESPONSES = {  # Of the dose in SDs.
    "straight": lambda u: 0.5 * u,
    "concave": lambda u: 1 - np.exp(-0.6 * u.clip(-2.5)),
    "threshold": lambda u: expit(2.5 * u),
    "hump": lambda u: -0.25 * u**2,
}


@dataclass(frozen=True)
class World:
    traits: dict
    slopes: np.ndarray  # Of the dose and of the outcome.

    def population(self, rng, n):
        traits = self.traits
        x = np.array([SHAPES[shape](rng, n) for shape in traits["shapes"]])
        table = pd.DataFrame({f"x{j}": values for j, values in enumerate(x)})
        table["site"] = site = rng.integers(traits["clusters"] or n, size=n)
        table["w"] = np.exp(0.4 * rng.normal(size=n)) if traits["weights"] else 1.0
        shared = 0.15 * bool(traits["clusters"])
        errors = np.sqrt(1 - shared) * rng.normal(size=(2, n))
        errors += np.sqrt(shared) * rng.normal(size=(2, n))[:, site]
        index, own = self.slopes @ x
        if traits["wrong"] == "dose":  # Its spread varies too, which no weights' model has.
            errors[0] *= np.exp(0.25 * np.tanh(x[-1]))
        share = traits["explained"]
        score = np.sqrt(share) * index + np.sqrt(1 - share) * errors[0]
        return table.assign(a=DOSES[traits["dose"]](score), own=own, error=errors[1])

    def mean(self, table, dose):
        traits, reference = self.traits, DOSES[self.traits["dose"]](np.linspace(-1.7, 1.7, 99))
        u = (dose - reference.mean()) / reference.std()
        index = table.own + RESPONSES[traits["response"]](u) + 0.4 * (dose != 0) * self.has_zeros
        if traits["wrong"] == "outcome":
            index += 0.3 * BENDS[traits["bend"]](table.x0) * (1 + 0.5 * np.tanh(u))
        return (expit(0.7 * index - 0.5) if traits["binary"] else index).to_numpy()

    @property
    def has_zeros(self):
        return self.traits["dose"] == "zeros"

    def fit(self, rng, **changes):
        """The result, and OLS's slope and mean with their influence values."""
        traits, data = self.traits, self.population(rng, self.traits["n"])
        mean = self.mean(data, data.a.to_numpy())
        data["y"] = 1.0 * (ndtr(data.error) < mean) if traits["binary"] else mean + data.error
        terms, weights = list(data.filter(regex=r"^x\d")), data.w.to_numpy()
        options = {"weights": "w", "cluster": "site" if traits["clusters"] else None}
        options |= {"estimand": "slope", "folds": traits["folds"] or None}
        result = tmle(f"y ~ a | {' + '.join(terms)}", data, **options | changes)
        (_, slope, *_), (_, by_slope, *_) = ols(data, "y", ["a", *terms], weights)
        clusters = data.site if traits["clusters"] else np.arange(len(data))
        return result, data, slope, by_slope, clusters


def draw_world(rng):
    traits = {
        "n": int(np.exp(rng.uniform(np.log(400), np.log(4000)))),
        "shapes": tuple(map(str, rng.choice(list(SHAPES)[:4], rng.integers(1, 8)))),
        "dose": str(rng.choice(list(DOSES))),
        "response": str(rng.choice(list(RESPONSES))),
        "explained": round(rng.uniform(0.03, 0.3), 2),
        "wrong": str(rng.choice(["", "outcome", "dose"])),
        "bend": str(rng.choice(list(BENDS))),
        "binary": bool(rng.random() < 0.3),
        "weights": bool(rng.random() < 0.25),
        "clusters": int(rng.choice([0, 0, 0, 30, 100])),
        "folds": int(rng.choice([0] * 7 + [5])),
    }
    slopes = rng.normal(size=(2, len(traits["shapes"])))
    slopes[:, 0] += 2
    return World(traits, slopes / np.linalg.norm(slopes, axis=1, keepdims=True))


def draw(rng):
    world = draw_world(rng)
    table = world.population(rng, TRUTH_ROWS)
    at = np.unique(np.quantile(table.a, [0.1, 0.3, 0.5, 0.7, 0.9], method="nearest"))
    truth = np.array([world.mean(table, np.full(len(table), dose)).mean() for dose in at])
    return beside(world.traits, partial(_analyse, world, at), truth, "OLS")


def _analyse(world, at, rng, **changes):
    result, data, slope, by_slope, clusters = world.fit(rng, **changes)
    shares = (data.w / data.w.sum()).to_numpy()
    moves, left = at - shares @ data.a, (data.y - slope * data.a).to_numpy()
    influence = np.outer(moves, by_slope) + shares * (left - shares @ left)
    rival = wald(shares @ data.y + slope * moves, error_of(influence, clusters))
    return Beside(result.dose_response(at), rival)
