"""Simulated designs whose true effect is known. Each turns a generator into a table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tests.data import coin, expit
from tmleformula import datasets, pool, tmle


@dataclass(frozen=True)
class Study:
    simulate: Callable
    truth: float | tuple[float, ...]
    formula: str = "y ~ a | ."
    options: dict = field(default_factory=dict)
    analyse: Callable = tmle


def table(x, **columns):
    return pd.DataFrame({**columns, **{f"x{j}": values for j, values in enumerate(x)}})


def normal_mean(function):
    """E[f(X)] for a standard normal X, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    return float(function(nodes) @ weights / weights.sum())


def depression(rng):
    return datasets.exercise_depression(1000, int(rng.integers(2**32)))


def linear(n, covariates, intercept, slope, effect=1.0, noise=1.0):
    def simulate(rng):
        x = rng.normal(size=(covariates, n))
        a = rng.binomial(1, expit(intercept + slope * x[0]))
        return table(x, a=a, y=effect * a + x[0] + 0.3 * x[1] + noise * rng.normal(size=n))

    return simulate


def varying_effects(rng, n=1000):
    x = rng.normal(size=(3, n))
    a = rng.binomial(1, expit(-0.5 + 0.8 * x[0]))
    return table(x, a=a, y=a * (1 + x[0]) + x[0] + 0.3 * x[1] + rng.normal(size=n))


ATT = 1 + normal_mean(lambda x: x * expit(-0.5 + 0.8 * x)) / normal_mean(
    lambda x: expit(-0.5 + 0.8 * x)
)


def events(n, treated, intercept, effect):
    """A binary outcome, and its true risks in the control and the treated arm."""

    def simulate(rng):
        x = rng.normal(size=(3, n))
        a = rng.binomial(1, expit(treated + 0.5 * x[0]))
        return table(x, a=a, y=rng.binomial(1, expit(intercept + effect * a + 0.5 * x[0])))

    return simulate, [
        normal_mean(lambda x, a=a: expit(intercept + effect * a + 0.5 * x)) for a in (0, 1)
    ]


rare_outcome, RARE_RISKS = events(2000, 0, -3.3, 0.4)
few_events, FEW_RISKS = events(1000, -2.3, -3.4, 0.35)


def informative_weights(rng, n=4000):
    """Rows with a large effect and a large outcome are likelier to be sampled."""
    x, gain = rng.normal(size=(3, n)), rng.normal(size=n)
    a = rng.binomial(1, expit(0.5 * x[0]))
    y = a * (1 + gain) + x[0] + 0.3 * x[1] + rng.normal(size=n)
    chance = 0.08 + 0.4 * expit(gain + 0.5 * (y - 1))
    return table(x, a=a, y=y, w=1 / chance)[rng.random(n) < chance]


def clustered(count, treated=None):
    """Log-normal sizes near 35, an intra-cluster correlation of 0.2, and treatment by cluster."""

    def simulate(rng):
        sizes = np.ceil(rng.lognormal(3.2, 0.8, count)).astype(int)
        site, level = np.repeat(np.arange(count), sizes), rng.normal(size=count)
        a = rng.binomial(1, expit(0.5 * level))
        if treated:
            a = rng.permutation(count) < treated
        x = rng.normal(size=(2, len(site)))
        x[0] = 0.6 * level[site] + 0.8 * x[0]
        noise = 0.5 * rng.normal(size=count)[site] + rng.normal(size=len(site))
        return table(x, a=a[site] * 1, y=a[site] + x[0] + 0.3 * x[1] + noise, site=site)

    return simulate


def attrition(n, intercept):
    """The default outcome model lacks the square and the interaction."""

    def simulate(rng):
        x = rng.normal(size=(3, n))
        a = rng.binomial(1, expit(intercept + 0.5 * x[0]))
        y = a * (1 + 0.5 * x[0]) + x[0] + 0.3 * x[0] ** 2 + 0.3 * x[1] + rng.normal(size=n)
        seen = rng.random(n) < expit(1.2 + 0.6 * x[0] - 0.4 * a)
        return table(x, a=a, y=np.where(seen, y, np.nan))

    return simulate


def instrument(n, compliers):
    """The effect is 1 for compliers and 3 for always-takers, whose outcomes are higher anyway."""

    def simulate(rng):
        x, kind = rng.normal(size=(3, n)), rng.random(n)
        z = rng.binomial(1, expit(0.5 * x[0]))
        always = kind > (1 + compliers) / 2
        a = np.where(kind < compliers, z, always)
        y = a * (1 + 2 * always) + always + x[0] + 0.3 * x[1] + rng.normal(size=n)
        return table(x, z=z, a=a, y=y)

    return simulate


def three_arms(rng, n=1500):
    x = rng.normal(size=(3, n))
    utility = np.array([0 * x[0], 0.5 * x[0], -0.4 * x[0] + 0.4 * x[1]])
    a = (utility + rng.gumbel(size=(3, n))).argmax(axis=0)
    return table(x, a=a, y=a * (1 + 0.5 * x[0]) + 0.5 * x[0] ** 2 + x[1] + rng.normal(size=n))


def subgroups(step):
    """The default treatment model lacks the square, and the outcome model is exact."""

    def simulate(rng, n=1500):
        x, group = rng.normal(size=(3, n)), rng.integers(3, size=n)
        a = rng.binomial(1, expit(-0.5 + 0.5 * x[0] + 0.5 * x[0] ** 2 - 0.3 * group))
        y = a * (1 + step * group) + group + x[0] + 0.3 * x[1] + rng.normal(size=n)
        return table(x, a=a, y=y, group=group)

    return simulate


def curved(rng, n=2000):
    x = rng.uniform(-2, 2, (5, n))
    a = rng.binomial(1, expit(0.6 * x[0] ** 2 - 0.8 + 0.4 * x[1] * x[2]))
    y = a * (1 + 0.5 * x[3]) + x[0] ** 2 + x[1] * x[2] + np.sin(2 * x[3]) + rng.normal(size=n)
    return table(x, a=a, y=y)


def steps(rng, n=2000):
    """Jumps and a three-way interaction drive both the treatment and the outcome."""
    x = rng.uniform(-2, 2, (6, n))
    jump, corner = x[0] > 0.7, (x[1] > -0.5) & (x[2] > -0.5) & (x[3] < 0.5)
    a = rng.binomial(1, expit(-0.7 + 1.2 * jump + 1.2 * corner - 0.5 * (x[4] > 0)))
    y = a * (0.5 + (x[5] > 0)) + 1.5 * jump + 2 * corner + (x[4] > 0) + rng.normal(size=n)
    return table(x, a=a, y=y)


def sparse(rng, n=1000):
    """Of 60 covariates, each correlated 0.5 with the next, five matter."""
    x = rng.normal(size=(60, n))
    for j in range(1, 60):
        x[j] = 0.5 * x[j - 1] + np.sqrt(0.75) * x[j]
    a = rng.binomial(1, expit(-0.3 + 0.6 * x[0] - 0.5 * x[10] + 0.3 * x[20] ** 2))
    y = a + x[0] - 0.7 * x[10] + 0.5 * x[20] ** 2 + 0.5 * x[30] * x[40] + rng.normal(size=n)
    return table(x, a=a, y=y)


def fixed_effects(rng, sizes, start=0.0, slope=0.5, strength=1.0, effect=1.0):
    """Levels of the given sizes, whose effect u moves both the treatment and the outcome."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    u, (x, noise) = rng.normal(size=len(sizes))[g], rng.normal(size=(2, len(g)))
    a = coin(rng, start + strength * u + slope * x)
    return pd.DataFrame({"g": g, "x": x, "a": a, "y": effect * a + u + x + noise})


def unequal_levels(rng):
    return fixed_effects(rng, np.ceil(rng.lognormal(2.9, 1.2, 80)).astype(int), strength=0.5)


def matched_pairs(rng):
    g, a = np.divmod(np.arange(600), 2)
    x = rng.normal(size=600)
    return pd.DataFrame({"g": g, "x": x, "a": a, "y": coin(rng, a + rng.normal(size=300)[g] + x)})


PAIRS = normal_mean(lambda u: expit(1 + 2**0.5 * u) - expit(2**0.5 * u))


def binary_panel(rng, units=1000, length=3):
    """Each unit's level drives its treatment, and strongly its binary outcome."""
    g = np.repeat(np.arange(units), length)
    u, x = 2 * rng.normal(size=units)[g], rng.normal(size=len(g))
    a = coin(rng, 0.7 * u + 0.5 * x)
    return pd.DataFrame({"g": g, "x": x, "a": a, "y": coin(rng, a + u + x)})


BINARY_PANEL = normal_mean(lambda u: expit(1 + 5**0.5 * u) - expit(5**0.5 * u))


def dropout_by_firm(rng, firms=100, size=20):
    """A trial in which the firms that gain most lose most outcomes. Q is wrong, and pi is right."""
    g = np.repeat(np.arange(firms), size)
    u, (x, noise) = rng.normal(size=firms)[g], rng.normal(size=(2, len(g)))
    a = rng.integers(2, size=len(g))
    y = np.where(coin(rng, 1 - u), a * (1 + u) + u + x + noise, np.nan)
    return pd.DataFrame({"g": g, "x": x, "a": a, "y": y})


def followed_pairs(rng, pairs=300):
    """A trial within pairs that share a frailty, with censoring at random."""
    g, a = np.divmod(np.arange(2 * pairs), 2)
    event = rng.exponential(np.exp(1.2 * a - 0.5 * rng.normal(size=pairs)[g]))
    lost = rng.exponential(3, len(g))
    return pd.DataFrame({"g": g, "a": a, "time": np.minimum(event, lost), "died": event < lost})


FOLLOWED_PAIRS = normal_mean(lambda u: np.exp(-np.exp(u / 2)) - np.exp(-np.exp(u / 2 - 1.2)))


def curved_survival(rng, n=1000):
    """The first covariate's size drives the treatment, the event and censoring."""
    x = rng.normal(size=(3, n))
    size = np.abs(x[0]) - 0.8
    a = coin(rng, 1.2 * size + 0.4 * x[1])
    event, lost = rng.exponential(np.exp([0.7 * a - size, 1 - 0.5 * size]))
    return table(x, a=a, time=np.minimum(event, lost), died=event < lost)


_SIZES = np.abs(ndtri((np.arange(100_000) + 0.5) / 100_000)) - 0.8  # The kink defeats quadrature.
CURVED_SURVIVAL = np.mean(np.exp(-np.exp(_SIZES)) - np.exp(-np.exp(_SIZES - 0.7)))


def centres(rng):
    """Ten centres of 500, with very different risks, that each hold both arms."""
    site, a = np.repeat(np.arange(10), 500), rng.integers(2, size=5000)
    y = coin(rng, -1 + 0.3 * a + rng.normal(size=10)[site])
    return pd.DataFrame({"y": y, "a": a, "site": site})


CENTRES = normal_mean(lambda u: expit(-0.7 + u) - expit(-1 + u))


def survey(rng):
    """15 strata of 2 clusters of about 60. The effect varies by stratum, cluster and weight."""
    site = np.repeat(np.arange(30), rng.poisson(60, 30))
    x, gain = rng.normal(size=(2, len(site))), rng.normal(size=len(site))
    x[0] += 0.5 * rng.normal(size=30)[site]
    a, level = coin(rng, 0.6 * x[0]), np.linspace(-1, 1, 15)[site // 2]
    effect = 1 + level + 0.3 * rng.normal(size=30)[site] + 0.5 * gain
    y = a * effect + x[0] + level + 0.4 * rng.normal(size=30)[site] + rng.normal(size=len(site))
    return table(x, a=a, y=y, stratum=site // 2, psu=site % 2, w=np.exp(0.6 * gain))


def firms_by_years(rng):
    """30 firms in 20 years. The treatment and the noise each have a firm's part and a year's."""
    firm, year = np.divmod(np.arange(600), 20)

    def shock():
        return 0.6 * (rng.normal(size=30)[firm] + rng.normal(size=20)[year])

    x = rng.normal(size=(2, 600))
    a = coin(rng, 0.5 * x[0] + 2 * shock())
    return table(x, a=a, y=a + x[0] + shock() + rng.normal(size=600), firm=firm, year=year)


def gappy_confounder(rng, n=600):
    """A third of the confounder is missing, more often where the outcome is high."""
    a, x = rng.integers(2, size=n), rng.normal(size=(2, n))
    x[0] += 0.8 * a
    y = a + x[0] + 0.3 * x[1] + rng.normal(size=n)
    x[0, coin(rng, -1.4 + 0.6 * y) == 1] = np.nan
    return table(x, a=a, y=y)


def imputed(formula, data, **options):
    """Pool ten tables, whose gaps are drawn from a Bayesian linear regression."""
    rng, gaps = np.random.default_rng(int(1e6 * abs(data.y[0]))), data.x0.isna().to_numpy()
    others, known = data.assign(x0=1.0).to_numpy(), data.x0[~gaps]
    slopes, (squares,), *_ = np.linalg.lstsq(others[~gaps], known, rcond=None)
    inverse, results = np.linalg.inv(others[~gaps].T @ others[~gaps]), []
    for _ in range(10):
        variance = squares / rng.chisquare(len(known) - len(slopes))
        drawn = rng.normal(
            others @ rng.multivariate_normal(slopes, variance * inverse), variance**0.5
        )
        results.append(tmle(formula, data.assign(x0=data.x0.mask(gaps, drawn)), **options))
    return pool(results)


def curved_dose(strength=None):
    """Curves confound a dose. With a `strength` so does an unseen u, and z is an instrument."""

    def simulate(rng, n=1000):
        x, (u, z, own, noise) = rng.uniform(-2, 2, (4, n)), rng.normal(size=(4, n))
        curve = x[0] ** 2 + np.sin(2 * x[1])
        if strength is None:
            a = 0.6 * curve + own
            return table(x, a=a, y=a + curve + x[2] + noise)
        a = strength * z + 0.6 * curve + u + own
        return table(x, a=a, z=z + 0.5 * curve, y=a + curve + x[2] + u + noise)

    return simulate


LEVELS = "y ~ a | x + C(g)"
DEPRESSION = "depression ~ exercise | sex + therapy + antidepressant"
EXACT = "exercise * antidepressant + sex + therapy"
LATE = "y ~ [a ~ z] | ."

GLM_STUDIES = {
    "depression": Study(depression, -3.375, DEPRESSION),
    "outcome_model_wrong": Study(
        depression, -3.375, DEPRESSION, {"outcome_model": "exercise + sex + therapy"}
    ),
    "treatment_model_wrong": Study(
        depression, -3.375, DEPRESSION, {"outcome_model": EXACT, "treatment_model": "sex + therapy"}
    ),
    "large_effect": Study(linear(500, 2, 0, -1.5, effect=5, noise=0.1), 5),
    "poor_overlap": Study(linear(1000, 3, 0, 2.5), 1),
    "rare_treatment": Study(linear(2000, 3, -3.7, 0.7), 1),
    "small_sample": Study(linear(100, 10, 0, 0.5), 1),
    "att_varying_effects": Study(varying_effects, ATT, options={"estimand": "att"}),
    "risk_ratio": Study(rare_outcome, RARE_RISKS[1] / RARE_RISKS[0], options={"estimand": "rr"}),
    "informative_weights": Study(informative_weights, 1, options={"weights": "w"}),
    "unequal_clusters": Study(clustered(30), 1, options={"cluster": "site"}),
    "missing_outcomes": Study(attrition(1000, 0), 1, options={"missing": "model"}),
    "missing_rare_treatment": Study(attrition(2000, -3), 1, options={"missing": "model"}),
    "few_treated_clusters": Study(clustered(50, treated=5), 1, options={"cluster": "site"}),
    "few_events": Study(few_events, FEW_RISKS[1] - FEW_RISKS[0]),
    "strong_instrument": Study(instrument(1000, 0.5), 1, LATE),
    "weak_instrument": Study(instrument(1000, 0.046), 1, LATE),
    "three_arms": Study(three_arms, (1, 2), "y ~ C(a) | ."),
    "subgroups": Study(subgroups(0.5), (1, 1.5, 2), options={"by": "group"}),
    "equal_subgroups": Study(subgroups(0), (1, 1, 1), options={"by": "group"}),
    "fixed_effects": Study(partial(fixed_effects, sizes=[10] * 40), 1, LEVELS),
    "rare_in_fixed_effects": Study(partial(fixed_effects, sizes=[10] * 40, start=-2), 1, LEVELS),
    "short_panel": Study(partial(fixed_effects, sizes=[3] * 200), 1, LEVELS),
    "matched_pairs": Study(matched_pairs, PAIRS, LEVELS),
    "binary_panel": Study(binary_panel, BINARY_PANEL, LEVELS),
    "twins_in_folds": Study(
        partial(binary_panel, units=400, length=2), BINARY_PANEL, LEVELS, {"folds": 5}
    ),
    "followed_pairs": Study(
        followed_pairs, FOLLOWED_PAIRS, "Surv(time, died) ~ a | C(g)", {"times": 1}
    ),
    "dropout_by_firm": Study(dropout_by_firm, 1, LEVELS, {"missing": "model", "cluster": "g"}),
    "folds_in_clusters": Study(
        partial(fixed_effects, sizes=[40] * 20, slope=0, strength=0.8),
        1,
        LEVELS,
        {"cluster": "g", "folds": 5},
    ),
    "folds_in_small_levels": Study(unequal_levels, 1, LEVELS, {"folds": 5}),
    "centres": Study(centres, CENTRES, "y ~ a", {"cluster": "site"}),
    # Under the weights exp(0.6 gain), the mean of the standard normal gain is 0.6.
    "survey": Study(survey, 1.3, options={"strata": "stratum", "cluster": "psu", "weights": "w"}),
    "firms_by_years": Study(firms_by_years, 1, options={"cluster": ["firm", "year"]}),
    "imputations": Study(gappy_confounder, 1, analyse=imputed),
}

SUPER = {"learner": "super"}
LEARNER_STUDIES = {
    "curved": Study(curved, 1, options=SUPER),
    "poor_overlap": Study(GLM_STUDIES["poor_overlap"].simulate, 1, options=SUPER),
    "depression": Study(depression, -3.375, DEPRESSION, SUPER),
    "steps": Study(steps, 1, options=SUPER),
    "sparse": Study(sparse, 1, options=SUPER),
    "survival": Study(
        curved_survival, CURVED_SURVIVAL, "Surv(time, died) ~ a | .", SUPER | {"times": 1}
    ),
    "dose": Study(curved_dose(), 1, options=SUPER),
    "dose_with_instrument": Study(curved_dose(0.5), 1, LATE, SUPER),
    "dose_with_weak_instrument": Study(curved_dose(0.07), 1, LATE, SUPER),
}
