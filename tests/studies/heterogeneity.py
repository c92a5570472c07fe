"""Coverage of `heterogeneity()` on designs that a seed draws: python -m tests.studies.heterogeneity

The designs cycle through the kind of treatment and the model that is wrong. The rival is OLS with
interactions and HC3 errors. The truth is the linear fit to the known effect on a million rows.
"""

import argparse
from dataclasses import dataclass
from itertools import cycle, product

import numpy as np
import pandas as pd
import statsmodels.api as sm

from tests.data import coin, expit
from tests.studies.runner import repeat
from tmleformula import tmle

KINDS, WRONG = ("continuous", "binary", "dose"), ("outcome", "treatment", "neither")


@dataclass(frozen=True)
class Design:
    kind: str
    wrong: str
    n: int
    slopes: np.ndarray  # Of x1, x2 and b, in the treatment, the outcome and the effect.
    is_weighted: bool
    n_clusters: int
    is_att: bool

    def draw(self, rng, n):
        """A table, and each row's true effect."""
        cluster = np.arange(n) % (self.n_clusters if self.n_clusters and n == self.n else n)
        shared = rng.normal(size=(2, n))[:, cluster]
        x1, x2 = 0.8 * rng.normal(size=n) + 0.6 * shared[0], rng.uniform(-1.7, 1.7, n)
        b = rng.binomial(1, 0.4, n)
        index, base, effect = self.slopes @ [x1, x2, b]
        curve = x2**2 - 1
        index = index + 0.4 * curve * (self.wrong == "treatment")
        base = base + curve * (self.wrong == "outcome")
        effect = effect + 0.6
        noise = rng.normal(size=n) * (0.7 + 0.5 * b) + 0.5 * shared[1]
        a = index + rng.normal(size=n) if self.kind == "dose" else coin(rng, index - 0.3)
        y = base + a * effect + noise
        if self.kind == "binary":
            y = coin(rng, base + a * effect - 0.5)
            effect = expit(base + effect - 0.5) - expit(base - 0.5)
        w = np.exp(0.3 * x1 + 0.3 * rng.normal(size=n)) if self.is_weighted else np.ones(n)
        return pd.DataFrame(
            {"y": y, "a": a, "x1": x1, "x2": x2, "b": b, "w": w, "c": cluster}
        ), effect

    def truth(self):
        data, effect = self.draw(np.random.default_rng(0), 1_000_000)
        weights = data.w * (data.a if self.is_att else 1)
        return sm.WLS(effect, sm.add_constant(data[["x1", "x2", "b"]]), weights).fit().params.values

    def limits(self, rng, learner):
        """Ours and the rival's: (2, terms, lower and upper)."""
        data = self.draw(rng, self.n)[0]
        is_right = self.kind != "dose" and self.wrong != "outcome" and learner != "super"
        result = tmle(
            "y ~ a | x1 + x2 + b",
            data,
            estimand="att" if self.is_att else "ate",
            outcome_model="a * (x1 + x2 + b)" if is_right else None,
            learner=learner,
            weights="w",
            cluster="c" if self.n_clusters else None,
        )
        z = sm.add_constant(data[["x1", "x2", "b"]].to_numpy())
        errors = {"cov_type": "HC3"}
        if self.n_clusters:
            errors = {"cov_type": "cluster", "cov_kwds": {"groups": data.c}, "use_t": True}
        columns = np.hstack([z * data.a.to_numpy()[:, None], z])
        rival = sm.WLS(data.y.to_numpy(), columns, data.w.to_numpy()).fit(**errors)
        return [result.heterogeneity("x1 + x2 + b").conf_int(), rival.conf_int()[:4]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=36)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--learner", default="auto")
    parser.add_argument("--jobs", type=int, default=-1)
    given, rows = parser.parse_args(), []
    seeds = range(1000, 1000 + given.designs)
    for seed, (wrong, kind) in zip(seeds, cycle(product(WRONG, KINDS))):
        rng = np.random.default_rng(seed)
        design = Design(
            kind,
            wrong,
            n=int(rng.choice([400, 1000, 2500])),
            slopes=rng.uniform(-0.6, 0.6, (3, 3)),
            is_weighted=bool(rng.random() < 0.3),
            n_clusters=int(rng.choice([0, 0, 0, 25, 100])),
            is_att=bool(kind != "dose" and rng.random() < 0.3),
        )
        limits, refused = repeat(
            f"heterogeneity {seed}",
            lambda rng, design=design: design.limits(rng, given.learner),
            given.runs,
            given.jobs,
        )
        truth = design.truth()
        ours, rival = ((limits[..., 0] <= truth) & (truth <= limits[..., 1])).mean(axis=0)
        traits = {name: value for name, value in vars(design).items() if name != "slopes"}
        figures = {"coverage": ours.mean(), "worst term": ours.min(), "OLS": rival.mean()}
        rows.append(traits | figures | {"refused": refused})
    table = pd.DataFrame(rows, seeds)
    print(table.to_markdown(floatfmt=".3f"), end="\n\n")
    by_wrong = table.groupby("wrong")[["coverage", "OLS"]].agg(["min", "median", "max"])
    print(by_wrong.round(3))


if __name__ == "__main__":
    main()
