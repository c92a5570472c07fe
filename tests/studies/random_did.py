"""Random differences in differences, for python -m tests.studies.random_designs did

Units choose a cohort by a multinomial logit in x, and their trend depends on x. One of those two
may have a square that its model lacks. The other model is written out, so no check mends it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from tests.studies.random_designs import RandomDesign
from tmleformula import tmle_did
from tmleformula.designs.did.fixed_effects import two_way
from tmleformula.inference.sources import infer
from tmleformula.report import frames

KINDS = {"panel": 0.3, "small cohorts": 0.2, "clusters": 0.1, "sections": 0.1, "triple": 0.15}
KINDS["few treated"] = 1 - sum(KINDS.values())


@dataclass(frozen=True)
class World:
    traits: dict
    slopes: np.ndarray  # Of each cohort's log odds against the never treated: (cohorts, covariates)

    @property
    def starts(self):
        return np.arange(self.traits["periods"] - len(self.slopes), self.traits["periods"]) + 1

    def units(self, rng, n):
        """Their covariates, and their first treated period, which is 0 for never."""
        traits, count = self.traits, len(self.slopes)
        x = rng.normal(size=(self.slopes.shape[1], n))
        if traits["kind"] == "few treated":
            return x, np.where(np.arange(n) < traits["size"], np.resize(self.starts, n), 0)
        share = traits["size"] / traits["n"]
        bend = (traits["wrong"] == "treatment") * 0.3 * (np.abs(x[0]) - 0.8)
        log_odds = np.log(share / (1 - count * share)) + self.slopes @ x + bend
        chances = softmax(np.vstack([0 * bend, log_odds]), axis=0).cumsum(axis=0)
        return x, np.append(0, self.starts)[(rng.random(n) > chances[:-1]).sum(axis=0)]

    def effect(self, x, event_time):
        varies = 0.2 * (self.traits["kind"] != "few treated")
        return (1 + self.traits["growth"] * event_time + varies * x) * (event_time >= 0)

    def truth(self):
        if self.traits["kind"] == "few treated":  # Its effect does not grow.
            return 1.0
        x, first = self.units(np.random.default_rng(0), 1_000_000)
        times = np.arange(1, self.traits["periods"] + 1)[:, None] - first[first > 0]
        return self.effect(x[0, first > 0], times).sum() / (times >= 0).sum()

    def noise(self, rng, n):
        traits = self.traits
        shape = (traits["periods"], n)
        errors = (
            rng.standard_t(4, shape) / 2**0.5 if traits["heavy_tails"] else rng.normal(size=shape)
        )
        for t in range(1, len(errors)):
            errors[t] = traits["rho"] * errors[t - 1] + np.sqrt(1 - traits["rho"] ** 2) * errors[t]
        return errors

    def table(self, rng):
        traits, n = self.traits, self.traits["n"]
        members = {"clusters": 4, "triple": 2}.get(traits["kind"], 1)
        cluster = np.arange(n * members) // members
        x, first = (own[..., cluster] for own in self.units(rng, n))
        t = np.arange(1, traits["periods"] + 1)[:, None]
        is_eligible = (np.arange(len(cluster)) % 2 == 1) | (traits["kind"] != "triple")
        is_on = (first > 0) & (t >= first)
        trend = 0.2 * x[0] + (traits["wrong"] == "outcome") * 0.12 * x[0] ** 2
        y = x[0] + (first > 0) + t * trend * (1 + is_eligible) / 2 + self.noise(rng, len(cluster))
        y += is_on * is_eligible * self.effect(x[0], t - first)
        if members > 1:
            y += self.noise(rng, n)[:, cluster]
        if traits["kind"] == "triple":  # Each cohort has its own trend, as do the eligible.
            y += 0.3 * t * (first + is_eligible)
        moving = rng.normal(size=y.shape) + 0.4 * is_on
        columns = {f"x{j}": own for j, own in enumerate(x)} | {
            "y": y + traits["changing"] * moving,
            "moving": moving,
            "t": t,
            "first": first,
            "unit": np.arange(len(cluster)),
            "cluster": cluster,
            "eligible": is_eligible,
            "w": rng.lognormal(0, 0.7, n)[cluster],
        }
        copies = 3 if traits["kind"] == "sections" else 1
        table = pd.DataFrame(
            {
                name: np.broadcast_to(own, y.shape).ravel().repeat(copies)
                for name, own in columns.items()
            }
        )
        table["y"] += (copies > 1) * rng.normal(size=len(table))
        return table[rng.random(len(table)) >= traits["gaps"]]

    def analyse(self, rng, **changes):
        traits = self.traits
        terms = [f"x{j}" for j in range(self.slopes.shape[1])] + ["moving"] * traits["changing"]
        written = {f"{traits['wrong']}_model": " + ".join(terms)} if traits["wrong"] else {}
        return tmle_did(
            "y ~ first" + f" | {' + '.join(terms)}" * traits["adjusted"],
            self.table(rng),
            unit="unit",
            time="t",
            control=traits["control"],
            weights="w" if traits["weighted"] else None,
            cluster="cluster" if traits["kind"] in ("clusters", "triple") else None,
            triple="eligible" if traits["kind"] == "triple" else None,
            **written,
            **changes,
        )


def draw(rng):
    kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
    cohorts, n = int(rng.integers(1, 4)), int(np.exp(rng.uniform(np.log(100), np.log(1500))))
    size = int(n * rng.uniform(0.2, 0.7) / cohorts)
    if kind == "small cohorts":
        cohorts, size = int(rng.integers(3, 7)), int(rng.integers(5, 21))
        n = cohorts * size + int(rng.integers(50, 300))
    is_few = kind == "few treated"
    if is_few:
        n, size = int(rng.integers(30, 60)), int(rng.integers(2, 11))
    traits = {
        "kind": kind,
        "n": n,
        "size": size,  # Of a cohort, on average. Or of all the few treated.
        "periods": cohorts + int(rng.integers(1, 3)),
        "wrong": "" if is_few else str(rng.choice(["", "outcome", "outcome", "treatment"])),
        "adjusted": not is_few or bool(rng.random() < 0.5),
        "control": "never" if rng.random() < 0.2 else "not_yet",
        "changing": not is_few and bool(rng.random() < 0.3),
        "rho": round(rng.uniform(0, 0.9), 2),
        "growth": 0.0 if is_few else float(rng.choice([0, 0.3])),
        "heavy_tails": bool(rng.random() < 0.3),
        "weighted": bool(rng.random() < 0.3),
        "gaps": 0.0 if is_few else float(rng.choice([0, 0, 0.15])),
    }
    slopes = rng.normal(0, 0.25, (cohorts, rng.integers(1, 4)))
    slopes[:, 0] = rng.uniform(-0.3, 1, cohorts)
    world = World(traits, slopes)

    return RandomDesign(traits, world.analyse, np.array([world.truth()]), "TWFE", rival_of=twfe)


def twfe(result):
    (analysis,) = result._parts.values()
    return frames.estimates(infer([two_way(analysis.panel, "")]), 0.05)
