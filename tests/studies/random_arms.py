"""Random designs with arms, in which the outcome's model or the treatment's is right."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, softmax

from tests.studies.random_designs import RandomDesign
from tmleformula import tmle

SHAPES = {  # Each has mean 0 and variance 1.
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.uniform(-1, 1, n) * 3**0.5,
    "skewed": lambda rng, n: (rng.gamma(4, size=n) - 4) / 2,
    # Uncut, its exponential would have no mean, and a count's effect no true value.
    "heavy": lambda rng, n: np.clip(rng.standard_t(6, n) / 1.5**0.5, -8, 8),
    "binary": lambda rng, n: (rng.binomial(1, 0.3, n) - 0.3) / 0.21**0.5,
}
BENDS = {  # What a wrong model leaves out.
    "kink": lambda x: (np.abs(x) - 0.8) / 0.6,
    "wave": lambda x: 1.4 * np.sin(2 * x),
    "step": lambda x: 2.2 * ((x > 0.5) - 0.3),
}
TRUTH_ROWS = 400_000
FEWEST_ROWS, FEWEST_EVENTS = 30, 8  # Expected in the smallest arm of a group.


@dataclass(frozen=True)
class World:
    """All that is drawn once for a design. Slopes have a row for each group of `by`."""

    traits: dict
    shapes: tuple
    treatment_slopes: np.ndarray  # (groups, arms, covariates)
    outcome_slopes: np.ndarray  # (groups, covariates)
    level_effects: np.ndarray  # (2, levels): on the treatment, and on the outcome.
    dropout_slopes: np.ndarray  # For each arm.


def draw_traits(rng):
    def sometimes(chance, *values):
        return values[rng.integers(len(values))] if rng.random() < chance else None

    traits = {
        "n": int(np.exp(rng.uniform(np.log(300), np.log(3000)))),
        "covariates": int(rng.integers(1, 11)),
        "treated": round(float(np.exp(rng.uniform(np.log(0.06), np.log(0.7)))), 2),
        "confounding": round(rng.uniform(0.3, 1.5), 1),
        "rows_per_level": sometimes(0.3, 10, 15, 30, 100),
        "never_treated": sometimes(0.25, 0.1, 0.2, 0.3),
        "wrong": sometimes(0.75, "outcome", "treatment"),
        "bend": sometimes(1, *BENDS),
        "outcome": sometimes(1, "normal", "normal", "skewed", "binary", "binary", "count"),
        "risk": round(rng.uniform(0.08, 0.5), 2),
        "estimand": sometimes(1, "ate", "ate", "ate", "att", "att", "atc", "rr", "or", "means"),
        "overlap": sometimes(0.1, True),
        "arms": sometimes(0.12, 3) or 2,
        "instrument": sometimes(0.1, True),
        "weights": sometimes(0.2, True),
        "clusters": sometimes(0.2, 20, 50, 100, "levels"),
        "missing": sometimes(0.2, 0.02, 0.15, 0.3),
        "folds": sometimes(0.12, 5),
        "by": sometimes(0.12, True),
    }
    is_binary, is_count = traits["outcome"] == "binary", traits["outcome"] == "count"
    groups = 2 if traits["by"] else 1
    smallest = min(traits["treated"] / (traits["arms"] - 1), 1 - traits["treated"]) / groups
    rows = traits["n"] * smallest * (1 - (traits["never_treated"] or 0))
    is_sound = (
        rows >= FEWEST_ROWS
        and (not is_binary or rows * traits["risk"] >= FEWEST_EVENTS)
        and (is_binary or traits["estimand"] != "or")
        and (is_binary or is_count or traits["estimand"] != "rr")
        and (traits["estimand"] not in ("att", "atc") or not traits["overlap"])
        and (traits["arms"] == 2 or not (traits["estimand"] in ("att", "atc") or traits["overlap"]))
        and (traits["clusters"] != "levels" or traits["rows_per_level"] in (10, 15, 30))
        and not (traits["by"] and traits["rows_per_level"] in (10, 15))
        # Only a right outcome model says what the treatment would do to those who never get it.
        and not (
            traits["never_treated"]
            and traits["wrong"] == "outcome"
            and not (traits["estimand"] == "att" or traits["overlap"])
        )
        and not (
            traits["instrument"]
            and (is_binary or is_count or traits["arms"] > 2 or traits["estimand"] != "ate")
        )
    )
    if not is_sound:
        return draw_traits(rng)
    return traits | {"risk": traits["risk"] if is_binary else None}


def draw_world(rng, traits):
    p, groups = traits["covariates"], 2 if traits["by"] else 1
    shapes = (rng.choice(list(SHAPES)[:4]), *rng.choice(list(SHAPES), p - 1))

    def directions(*shape):
        slopes = rng.normal(size=(*shape, p)) + 2 * (np.arange(p) == 0)
        return slopes / np.linalg.norm(slopes, axis=-1, keepdims=True)

    levels = traits["n"] // (traits["rows_per_level"] or traits["n"])
    shared = rng.normal(size=levels) * (levels > 1)
    return World(
        traits,
        shapes,
        traits["confounding"] * directions(groups, traits["arms"] - 1),
        directions(groups) * rng.uniform(0.5, 1.5, (groups, 1)),
        np.array([rng.uniform(0.3, 1) * shared, 0.7 * (shared + rng.normal(size=levels))]),
        rng.normal(0, 0.6, traits["arms"]),
    )


def draw(rng):
    world = draw_world(rng, traits := draw_traits(rng))
    is_ratio = traits["estimand"] in ("rr", "or")
    return RandomDesign(traits, partial(analyse, world), truth(world, rng), is_ratio=is_ratio)


def population(world, rng, n):
    """The covariates, each row's chance of each arm, and its mean outcome in each."""
    traits, arms = world.traits, np.arange(world.traits["arms"])[:, None]
    x = np.array([SHAPES[shape](rng, n) for shape in world.shapes])
    table = pd.DataFrame({f"x{j}": values for j, values in enumerate(x)})
    table["bend"] = bend = BENDS[traits["bend"]](x[0])
    table["group"] = group = rng.integers(len(world.outcome_slopes), size=n)
    table["level"] = level = rng.integers(world.level_effects.shape[1], size=n)
    table["ok"] = ok = 1 * (rng.random(n) >= (traits["never_treated"] or 0))
    table["w"] = np.exp(0.4 * rng.normal(size=n) + 0.3 * np.tanh(x[0])) if traits["weights"] else 1

    is_bent = traits["wrong"] is not None
    start = logit(traits["treated"]) * np.hypot(1, traits["confounding"] / 1.7)
    log_odds = np.einsum("nap,pn->an", world.treatment_slopes[group], x)
    log_odds += start - np.log(len(arms) - 1) + 0.4 * is_bent * bend + world.level_effects[0, level]
    chances = softmax(np.vstack([np.zeros(n), np.where(ok, log_odds, -np.inf)]), axis=0)

    index = np.einsum("np,pn->n", world.outcome_slopes[group], x) + world.level_effects[1, level]
    effect = 1 + 0.5 * np.tanh(x[0]) * (traits["wrong"] == "outcome") + 0.5 * group
    index = index + 0.5 * is_bent * bend + 0.3 * ok + arms * effect / (len(arms) - 1)
    if traits["outcome"] == "binary":
        return table, chances, expit(logit(traits["risk"]) + 0.6 * index)
    return table, chances, np.exp(0.5 + 0.3 * index) if traits["outcome"] == "count" else index


def truth(world, rng):
    traits, rows = world.traits, []
    table, chances, means = population(world, rng, TRUTH_ROWS)
    share = {"att": chances[1], "atc": chances[0]}.get(traits["estimand"], 1.0)
    share = chances[0] * chances[1] if traits["overlap"] else share
    for group in range(len(world.outcome_slopes)):
        mean = np.average(means, axis=1, weights=share * table.w * (table.group == group))
        scaled = {"rr": np.log, "or": logit}.get(traits["estimand"], np.asarray)(mean)
        rows.append(mean if traits["estimand"] == "means" else scaled[1:] - scaled[0])
    return (np.exp if traits["estimand"] in ("rr", "or") else np.asarray)(np.concatenate(rows))


def outcomes(kind, mean, error, arm, rng):
    """From their means, and a standard normal error."""
    if kind == "binary":
        return 1.0 * (ndtr(error) < mean)
    if kind == "count":
        return 1.0 * rng.poisson(mean * np.exp(0.4 * error - 0.08))
    if kind == "skewed":
        return mean + (np.exp(0.5 * error - 0.125) - 1) * 1.9 * (1 + 0.5 * arm)
    return mean + error


def simulate(world, rng):
    traits, n = world.traits, world.traits["n"]
    table, chances, means = population(world, rng, n)
    table["site"] = table.level
    if traits["clusters"] not in (None, "levels"):
        sizes = rng.lognormal(0, 0.5, traits["clusters"])
        table["site"] = rng.choice(len(sizes), n, p=sizes / sizes.sum())

    def noise():
        """Standard normal, with a correlation of 0.15 within clusters that cross the levels."""
        shared = 0.15 * (traits["clusters"] not in (None, "levels"))
        own = rng.normal(size=table.site.max() + 1)[table.site]
        return np.sqrt(shared) * own + np.sqrt(1 - shared) * rng.normal(size=n)

    table["a"] = a = (ndtr(noise()) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
    if traits["instrument"]:  # 60% comply, 25% never take it, and 15% always do.
        kind = rng.random(n)
        table["took"] = a = np.where(kind < 0.6, a, kind > 0.85)
        means = means + 0.5 * (kind > 0.85)
    table["y"] = outcomes(traits["outcome"], means[a, np.arange(n)], noise(), a, rng)
    if traits["missing"]:
        seen = expit(-logit(traits["missing"]) + world.dropout_slopes[table.a] * table.x0)
        table["y"] = table.y.where(rng.random(n) < seen)
    return table


def call(traits):
    """The formula and the options, as a user who has one model right would write them."""
    terms = [f"x{j}" for j in range(traits["covariates"])]
    terms += ["C(level)"] * bool(traits["rows_per_level"]) + ["ok"] * bool(traits["never_treated"])
    covariates, a = " + ".join(terms), "a" if traits["arms"] == 2 else "C(a)"
    options = {
        "estimand": traits["estimand"],
        "population": traits["overlap"] and "overlap",
        "family": "poisson" if traits["outcome"] == "count" else None,
        "outcome_model": f"{a} + {covariates} + bend" if traits["wrong"] == "treatment" else None,
        "treatment_model": f"{covariates} + bend" if traits["wrong"] == "outcome" else None,
        "weights": traits["weights"] and "w",
        "cluster": traits["clusters"] and "site",
        "missing": "model" if traits["missing"] else "drop",
        "folds": traits["folds"],
        "by": traits["by"] and "group",
    }
    return f"y ~ {'[took ~ a]' if traits['instrument'] else a} | {covariates}", options


def analyse(world, rng, **changes):
    formula, options = call(world.traits)
    return tmle(formula, simulate(world, rng), **options | changes)
