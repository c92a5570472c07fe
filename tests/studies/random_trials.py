"""Random trials of 40 to 400 rows, with 3 to 40 covariates: outright, in blocks, or by cluster."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from tests.studies.random_designs import RandomDesign
from tmleformula import tmle

SCHEMES = ("outright", "outright", "blocks", "unequal shares", "pairs", "4 + 4", "cluster pairs")


@dataclass(frozen=True)
class World:
    traits: dict
    slopes: np.ndarray

    @staticmethod
    def draw(rng):
        n = 16 * round(np.exp(rng.uniform(np.log(40), np.log(400))) / 16 + 0.25)
        scheme = str(rng.choice(SCHEMES))
        most = min(40, n // (4 if scheme == "pairs" else 2))
        traits = {
            "n": n,
            "covariates": int(np.exp(rng.uniform(np.log(3), np.log(most + 1)))),
            "outcome": str(rng.choice(["normal", "skewed", "binary", "survival"])),
            "scheme": scheme,
            "r2": float(rng.choice([0, 0.1, 0.3, 0.6])),
            "is_sparse": bool(rng.random() < 0.5),
            "varies": bool(rng.random() < 0.3),
        }
        slopes = rng.normal(size=traits["covariates"])
        slopes[2 if traits["is_sparse"] else len(slopes) :] = 0
        return World(traits, slopes / np.linalg.norm(slopes) * np.sqrt(traits["r2"]))

    @property
    def cluster(self):
        return "site" if self.traits["scheme"] in ("4 + 4", "cluster pairs") else None

    @property
    def has_blocks(self):
        return self.traits["scheme"] not in ("outright", "4 + 4")

    def simulate(self, rng, n=None, *, has_effect=True):
        n, scheme = n or self.traits["n"], self.traits["scheme"]
        counts = {"outright": 1, "4 + 4": 1, "pairs": n // 2, "cluster pairs": 8}
        n_blocks, n_sites = counts.get(scheme, 4), {"4 + 4": 8, "cluster pairs": 16}.get(scheme, n)
        site, block = np.arange(n) * n_sites // n, np.arange(n) * n_blocks // n
        shares = np.resize([0.25, 0.5] if scheme == "unequal shares" else 0.5, (n_blocks, 1))
        ranks = rng.random((n_blocks, n_sites // n_blocks)).argsort(axis=1)
        a = (ranks < shares * ranks.shape[1]).ravel()[site].astype(int)
        x = rng.normal(size=(n, len(self.slopes)))
        if self.cluster:  # A third of the covariates are the cluster's own.
            x[:, ::3] = rng.normal(size=(n_sites, len(self.slopes)))[site][:, ::3]
        index = x @ self.slopes + (np.linspace(-0.7, 0.7, n_blocks)[block] if n_blocks > 1 else 0)
        index += 0.25 * rng.normal(size=n_sites)[site] * bool(self.cluster)
        data = pd.DataFrame(x).add_prefix("x").assign(a=a, site=site, block=block)
        effect = has_effect * (0.5 + 0.4 * self.traits["varies"] * x[:, 1])
        return data.assign(**self._outcome(rng, index + a * effect))

    def _outcome(self, rng, index):
        noise, kind = np.sqrt(1 - self.traits["r2"]), self.traits["outcome"]
        if kind == "binary":
            return {"y": 1 * (rng.random(len(index)) < expit(1.7 * index / noise - 0.8))}
        if kind == "survival":
            event = rng.exponential(size=len(index)) / (0.45 * np.exp(index / noise))
            censoring = rng.uniform(0.3, 4, len(index))
            return {
                "t": np.minimum(event, censoring),
                "y": 1 * (event <= censoring),
                "event": event,
            }
        y = index + noise * rng.normal(size=len(index))
        return {"y": np.exp(0.7 * y) if kind == "skewed" else y}

    def truth(self):
        """The mean of each block's effect on its treated. Clusters are drawn anew in each trial."""
        effects, n = [], 64 if self.cluster else 400_000
        for seed in range(2000 if self.cluster else 1):
            one, none = (
                self.simulate(np.random.default_rng(seed), n, has_effect=own)
                for own in (True, False)
            )
            change = (
                (one.event <= 1) * 1.0 - (none.event <= 1) if "event" in one else one.y - none.y
            )
            treated = one.a.to_numpy() == 1
            shares = np.bincount(one.block, treated) / np.bincount(one.block)
            effects.append(np.mean(change.to_numpy() * treated / shares[one.block]))
        return float(np.mean(effects))

    def analyse(self, data, **options):
        terms = " + ".join(f"x{j}" for j in range(len(self.slopes)))
        if is_timed := self.traits["outcome"] == "survival":
            options["times"] = 1
        formula = f"{'Surv(t, y)' if is_timed else 'y'} ~ a | {terms}"
        blocks = "block" if self.has_blocks else True
        return tmle(formula, data, randomized=blocks, cluster=self.cluster, **options)


def least_squares_widths(world, data):
    """With and without the covariates, each with the blocks: by HC2, or with clusters CR2."""
    blocks = pd.get_dummies(data.block).to_numpy(float)
    widths = []
    for x in (data.filter(regex=r"^x").to_numpy(), np.zeros((len(data), 0))):
        x = np.column_stack([data.a, blocks, x])
        loadings = np.linalg.pinv(x)
        left = np.eye(len(x)) - x @ loadings
        residuals = left @ data.y.to_numpy()
        if world.cluster is None:
            error = np.linalg.norm(loadings[0] * residuals / np.sqrt(left.diagonal()))
            df = len(x) - x.shape[1]
        else:
            error, df = _bell_mccaffrey(loadings[0], left, residuals, data.site.to_numpy())
        is_identified = np.linalg.matrix_rank(x) > np.linalg.matrix_rank(x[:, 1:]) and df > 0.5
        widths.append(2 * error * stats.t.isf(0.025, df) if is_identified else np.inf)
    return widths


def _bell_mccaffrey(loadings, left, residuals, clusters):
    parts = np.zeros((clusters.max() + 1, len(clusters)))
    for cluster, part in enumerate(parts):
        rows = clusters == cluster
        sizes, axes = np.linalg.eigh(left[np.ix_(rows, rows)])
        part[rows] = (
            (axes * np.where(sizes > 1e-9, sizes, np.inf) ** -0.5) @ axes.T @ loadings[rows]
        )
    sizes = np.linalg.eigvalsh(parts @ left @ parts.T)
    if sizes.sum() < 1e-3 * loadings @ loadings:  # No residual is left between the clusters.
        return np.inf, 0
    return np.linalg.norm(parts @ residuals), sizes.sum() ** 2 / (sizes @ sizes)


def draw(rng):
    world = World.draw(rng)
    rival = "Kaplan-Meier" if world.traits["outcome"] == "survival" else "OLS"

    def analyse(rng, **options):
        return world.analyse(world.simulate(rng), **options)

    return RandomDesign(world.traits, analyse, np.array([world.truth()]), rival)
