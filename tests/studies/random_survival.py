"""Random designs with a censored time. The event's model is right, or both the others are.

Hazards are proportional and Weibull. Censoring depends on the covariates, differently in each arm.
Some designs have a competing cause, late entries, or events that are mostly dated at visits.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, logit, ndtr, softmax

from tests.studies.random_arms import BENDS, SHAPES
from tests.studies.random_designs import RandomDesign
from tmleformula import tmle

HORIZONS = np.array([0.5, 1.0])
PERIODS = 24  # Up to the last horizon, where times are rounded up.
VISITS, AT_A_VISIT = 4, 0.9  # Likewise, and the share of the events that heaped times date at one.
MOST_HAZARD = 100  # A row with more could enter only at once.
TRUTH_ROWS = 200_000
FEWEST_ROWS, FEWEST_EVENTS = 60, 8  # Expected in the smallest arm of a group, by the first horizon.


@dataclass(frozen=True)
class World:
    """All that is drawn once for a design."""

    traits: dict
    shapes: tuple
    treatment_slopes: np.ndarray  # (arms - 1, covariates)
    event_slopes: np.ndarray
    censoring_slopes: np.ndarray  # (arms, covariates)
    competing_slopes: np.ndarray
    entry_slopes: np.ndarray


def draw_traits(rng):
    def sometimes(chance, *values):
        return values[rng.integers(len(values))] if rng.random() < chance else None

    traits = {
        "n": int(np.exp(rng.uniform(np.log(300), np.log(2000)))),
        "covariates": int(rng.integers(1, 9)),
        "treated": round(rng.uniform(0.2, 0.7), 2),
        "confounding": round(rng.uniform(0.3, 1.0), 1),
        "risk": round(rng.uniform(0.15, 0.7), 2),
        "weibull": sometimes(1, 0.7, 1.0, 1.5),
        "censored": sometimes(0.9, 0.05, 0.2, 0.4, 0.6),
        "wrong": sometimes(0.8, "event", "others"),
        "bend": sometimes(1, *BENDS),
        "estimand": sometimes(1, "ate", "ate", "ate", "att", "rr", "means", "rmst", "rmst"),
        "rounded": sometimes(0.25, True),
        "overlap": sometimes(0.1, True),
        "arms": sometimes(0.12, 3) or 2,
        "weights": sometimes(0.2, True),
        "clusters": sometimes(0.2, 30, 100),
        "folds": sometimes(0.1, 5),
        "by": sometimes(0.1, True),
        "competing": sometimes(0.45, 0.1, 0.3, 0.5),  # Its risk, were there no event.
        "late": sometimes(0.35, 0.3, 0.6, 0.8),  # The share who would enter late.
        "heaped": sometimes(0.25, True),
    }
    smallest = min(traits["treated"] / (traits["arms"] - 1), 1 - traits["treated"])
    rows = traits["n"] * smallest / (2 if traits["by"] else 1)
    rows *= 1 - (traits["late"] or 0) / 2
    is_sound = (
        not (traits["heaped"] and (traits["late"] or traits["rounded"]))
        and rows >= FEWEST_ROWS
        and rows * traits["risk"] * 0.6 * HORIZONS[0] ** traits["weibull"] >= FEWEST_EVENTS
        and not (traits["estimand"] == "att" and traits["overlap"])
        and (traits["arms"] == 2 or not (traits["estimand"] == "att" or traits["overlap"]))
    )
    return traits if is_sound else draw_traits(rng)


def draw_world(rng, **fixed):
    """`fixed` overrides some of the drawn traits."""
    traits = draw_traits(rng) | fixed
    p, arms = traits["covariates"], traits["arms"]
    shapes = (rng.choice(list(SHAPES)[:4]), *rng.choice(list(SHAPES), p - 1))

    def directions(*shape):
        slopes = rng.normal(size=(*shape, p)) + 2 * (np.arange(p) == 0)
        return slopes / np.linalg.norm(slopes, axis=-1, keepdims=True)

    return World(
        traits,
        shapes,
        traits["confounding"] * directions(arms - 1),
        rng.uniform(0.4, 0.9) * directions(),
        rng.uniform(0.2, 0.5, (arms, 1)) * directions(arms),
        rng.uniform(0.3, 0.8) * directions() * rng.choice([-1, 1]),
        rng.uniform(0, 0.4) * directions() * rng.choice([-1, 1]),
    )


def draw(rng, **fixed):
    world = draw_world(rng, **fixed)
    is_ratio = world.traits["estimand"] == "rr"
    return RandomDesign(world.traits, partial(analyse, world), truth(world, rng), "IPW", is_ratio)


def population(world, rng, n):
    """The covariates, and by arm: its chance, and the two causes' and censoring's hazards."""
    traits, arms = world.traits, np.arange(world.traits["arms"])[:, None]
    x = np.array([SHAPES[shape](rng, n) for shape in world.shapes])
    table = pd.DataFrame({f"x{j}": values for j, values in enumerate(x)})
    table["bend"] = bend = BENDS[traits["bend"]](x[0])
    table["group"] = group = rng.integers(2 if traits["by"] else 1, size=n)
    table["w"] = np.exp(0.4 * rng.normal(size=n) + 0.3 * np.tanh(x[0])) if traits["weights"] else 1
    bend = bend * (traits["wrong"] is not None)

    start = logit(traits["treated"]) - np.log(len(arms) - 1)
    log_odds = start + world.treatment_slopes @ x + 0.4 * bend
    chances = softmax(np.vstack([np.zeros(n), log_odds]), axis=0)
    effect = -0.4 + 0.3 * np.tanh(x[0]) * (traits["wrong"] == "event") + 0.3 * group
    index = world.event_slopes @ x + 0.5 * bend + arms * effect / (len(arms) - 1)
    rate = np.log(1 / (1 - (traits["censored"] or 0)))
    censoring = rate * np.exp(world.censoring_slopes @ x + 0.2 * bend)
    other = world.competing_slopes @ x - 0.3 * bend + 0.3 * arms / (len(arms) - 1)
    rates = -np.log1p(-np.array([traits["risk"], traits["competing"] or 0]))[:, None, None]
    table["lateness"] = np.exp(world.entry_slopes @ x)
    return table, chances, rates * np.exp([index, other]), censoring


def risks_by(time, hazards, traits):
    """Of the event, for each arm and row."""

    def exact(time):
        total = hazards.sum(axis=0)
        return hazards[0] / total * -np.expm1(-total * time ** traits["weibull"])

    if not traits["heaped"]:
        return exact(time)
    return AT_A_VISIT * exact(np.floor(time * VISITS) / VISITS) + (1 - AT_A_VISIT) * exact(time)


def truth(world, rng):
    traits, rows = world.traits, []
    table, chances, hazards, _ = population(world, rng, TRUTH_ROWS)
    share = chances[1] if traits["estimand"] == "att" else 1.0
    share = chances[0] * chances[1] if traits["overlap"] else share
    for group in range(2 if traits["by"] else 1):
        weights = (share * table.w * (table.group == group)).to_numpy()

        def risks(time, weights=weights):
            return risks_by(time, hazards, traits) @ weights / weights.sum()

        for horizon in HORIZONS:
            means = risks(horizon)
            if traits["estimand"] == "rmst":  # Exact for rounded times, and else by midpoints.
                starts = np.arange(horizon * PERIODS) + (0 if traits["rounded"] else 0.5)
                lost = sum(map(risks, starts / PERIODS)) / PERIODS
                means = lost if traits["competing"] else horizon - lost
            by_estimand = {"means": means, "rr": means[1:] / means[0]}
            rows.append(by_estimand.get(traits["estimand"], means[1:] - means[0]))
    return np.concatenate(rows)


def simulate(world, rng):
    traits, n = world.traits, world.traits["n"]
    table, chances, hazards, censoring = population(world, rng, n)
    sizes = rng.lognormal(0, 0.8, traits["clusters"] or 1)
    table["site"] = rng.choice(len(sizes), n, p=sizes / sizes.sum())

    def noise(shared):
        """Standard normal, with this correlation within clusters."""
        shared *= bool(traits["clusters"])
        own = rng.normal(size=len(sizes))[table.site]
        return np.sqrt(shared) * own + np.sqrt(1 - shared) * rng.normal(size=n)

    table["a"] = a = (ndtr(noise(0.5)) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
    own, shape = hazards[:, a, np.arange(n)], traits["weibull"]
    total, entry = own.sum(axis=0), np.zeros(n)
    is_waiting = np.full(n, bool(traits["late"]))
    while is_waiting.any():  # An entry is seen only if it comes before the event.
        ranks = rng.random(n) ** (1 / table.lateness.to_numpy())
        drawn = np.maximum(1 - (1 - ranks) / traits["late"], 0)
        entry[is_waiting] = (np.floor(drawn * PERIODS) / PERIODS if traits["rounded"] else drawn)[
            is_waiting
        ]
        is_waiting &= (rng.exponential(size=n) < total * entry**shape) & (total < MOST_HAZARD)
    entry[total >= MOST_HAZARD] = 0
    event = (entry**shape - log_ndtr(noise(0.15)) / total) ** (1 / shape)
    with np.errstate(divide="ignore"):
        lost = np.minimum(entry - log_ndtr(noise(0)) / censoring[a, np.arange(n)], 1.5)
    if traits["rounded"]:
        event, lost = np.ceil(np.array([event, lost]) * PERIODS) / PERIODS
    if traits["heaped"]:
        event = np.where(rng.random(n) < AT_A_VISIT, np.ceil(event * VISITS) / VISITS, event)
    cause = (event <= lost) * (1 + (rng.random(n) * total > own[0]))
    time = np.minimum(event, lost)
    return table.assign(entry=entry, time=time, died=cause == 1, other=cause == 2)


def call(traits):
    """The formula and the options, as a user who has one side right would write them."""
    covariates = " + ".join(f"x{j}" for j in range(traits["covariates"]))
    a, wrong = "a" if traits["arms"] == 2 else "C(a)", traits["wrong"]
    options = {
        "times": HORIZONS,
        "estimand": traits["estimand"],
        "population": traits["overlap"] and "overlap",
        "outcome_model": f"{a} + {covariates} + bend" if wrong == "others" else None,
        # The default model of censoring takes in any term of the other two.
        "treatment_model": f"{covariates} + bend" if wrong == "event" else None,
        "missing_model": a if wrong == "others" else None,
        "weights": traits["weights"] and "w",
        "cluster": traits["clusters"] and "site",
        "folds": traits["folds"],
        "by": traits["by"] and "group",
    }
    outcome = (
        "entry, " * bool(traits["late"])
        + "time, died"
        + ", competing=other" * bool(traits["competing"])
    )
    return f"Surv({outcome}) ~ {a} | {covariates}", options


def analyse(world, rng, **changes):
    formula, options = call(world.traits)
    return tmle(formula, simulate(world, rng), **options | changes)
