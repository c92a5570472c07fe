"""Random designs with mediators, in which the outcomes' models are right, or the weights' are.

It measures the direct and the indirect effect. The rival is the difference of two OLS slopes.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from tests.studies.random_arms import BENDS, SHAPES, TRUTH_ROWS
from tests.studies.random_designs import Beside, beside, error_of, ols, wald
from tmleformula import tmle

KINDS = {  # From a normal score.
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(0.5 * z),
    "binary": lambda z: 2.0 * (z > 0.3),
    "levels": lambda z: np.digitize(z, [-0.5, 0.6]).astype(float),
}


def draw(rng):
    traits = {
        "n": int(np.exp(rng.uniform(np.log(400), np.log(3000)))),
        "shapes": tuple(map(str, rng.choice(list(SHAPES)[:4], rng.integers(1, 7)))),
        "mediators": tuple(map(str, rng.choice(list(KINDS), rng.choice([1, 1, 2, 3])))),
        "treated": round(rng.uniform(0.25, 0.65), 2),
        "confounding": float(rng.choice([0, 0.5, 0.9])),
        "interaction": float(rng.choice([0, 0.3])),
        "right": str(rng.choice(["", "outcome_model", "treatment_model"])),
        "bend": str(rng.choice(list(BENDS))),
        "binary": bool(rng.random() < 0.35),
        "estimand": str(rng.choice(["ate", "ate", "att"])),
        "weights": bool(rng.random() < 0.25),
        "clusters": int(rng.choice([0, 0, 0, 30, 100])),
        "missing": bool(rng.random() < 0.15),
        "folds": int(rng.choice([0] * 7 + [5])),
    }
    count = len(traits["mediators"])
    slopes = rng.normal(size=(2 + count, len(traits["shapes"])))
    slopes[:, 0] += 2
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
    paths = rng.uniform(0, 0.8, (2, count)) / np.sqrt(count)
    table, mean, _ = _population(traits, slopes, paths, rng, TRUTH_ROWS)
    weights = table.g if traits["estimand"] == "att" else None
    means = [np.average(mean(*arms), weights=weights) for arms in ((0, 0), (1, 0), (1, 1))]
    return beside(traits, partial(_analyse, traits, slopes, paths), np.diff(means), "OLS")


def _population(traits, slopes, paths, rng, n):
    """The table, Y(a, M(b))'s mean and the mediators as functions of the arms."""
    x = np.array([SHAPES[shape](rng, n) for shape in traits["shapes"]])
    table = pd.DataFrame({f"x{j}": values for j, values in enumerate(x)})
    table["bend"] = BENDS[traits["bend"]](x[0])
    table["site"] = site = rng.integers(traits["clusters"] or n, size=n)
    table["w"] = np.exp(0.4 * rng.normal(size=n)) if traits["weights"] else 1.0
    bend, indices = 0.4 * bool(traits["right"]) * table.bend.to_numpy(), slopes @ x
    shared = 0.15 * bool(traits["clusters"])
    errors = np.sqrt(1 - shared) * rng.normal(size=indices.shape)
    errors += np.sqrt(shared) * rng.normal(size=indices.shape)[:, site]
    table["g"] = expit(logit(traits["treated"]) + traits["confounding"] * (indices[0] + bend))
    table["a"], table["error"] = 1 * (ndtr(errors[0]) < table.g), errors[1]

    def mediators(arm):
        scores = 0.5 * (indices[2:] + bend) + paths[0][:, None] * arm + errors[2:]
        return np.array([KINDS[k](z) for k, z in zip(traits["mediators"], scores, strict=True)])

    def mean(arm, giver):
        through = paths[1] @ mediators(giver) * (1 + traits["interaction"] * arm)
        index = 0.7 * indices[1] + bend + 0.4 * arm + through
        return expit(0.8 * index - 1) if traits["binary"] else index

    return table, mean, mediators


class _Parts:
    def __init__(self, found):
        self.summary_frame = lambda: found.summary_frame().loc[["direct", "indirect"]]


def _analyse(traits, slopes, paths, rng, **changes):
    data, mean, mediators = _population(traits, slopes, paths, rng, traits["n"])
    a, names = data.a.to_numpy(), [f"m{j}" for j in range(len(traits["mediators"]))]
    data[names] = mediators(a).T
    data["y"] = (
        1.0 * (ndtr(data.error) < mean(a, a)) if traits["binary"] else mean(a, a) + data.error
    )
    if traits["missing"]:
        data["y"] = data.y.where(rng.random(len(a)) < expit(1.5 + 0.5 * data.x0 - 0.3 * a))
    terms = list(data.filter(regex=r"^x\d"))
    options = {"estimand": traits["estimand"], "weights": "w", "folds": traits["folds"] or None}
    options |= {"cluster": "site" if traits["clusters"] else None, "missing": "model"}
    if right := traits["right"]:
        options[right] = " + ".join(["a"] * (right == "outcome_model") + [*terms, "bend"])
    result = tmle(f"y ~ a | {' + '.join(terms)}", data, **options | changes)
    kinds = zip(names, traits["mediators"], strict=True)
    found = result.mediation(" + ".join(f"C({m})" if k == "levels" else m for m, k in kinds))
    data = data.dropna()
    (total, by_total), (direct, by_direct) = (
        [own[1] for own in ols(data, "y", ["a", *terms, *more], data.w.to_numpy())]
        for more in ([], names)
    )
    clusters = data.site if traits["clusters"] else np.arange(len(data))
    errors = error_of([by_direct, by_total - by_direct], clusters)
    return Beside(_Parts(found), wald([direct, total - direct], errors))
