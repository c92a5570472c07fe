"""Bias and coverage with a censored time: python -m tests.studies.survival_coverage

One design, with four covariates. Censoring depends on them, and on the arm.
"""

import argparse

import numpy as np
import pandas as pd
from tabulate import tabulate

from tests.studies import random_survival
from tests.studies.runner import repeat

PLAIN = {
    "covariates": 4,
    "treated": 0.45,
    "confounding": 0.6,
    "risk": 0.45,
    "weibull": 1.5,
    "censored": 0.4,
    "bend": "kink",
    "estimand": "ate",
    "arms": 2,
} | dict.fromkeys(["wrong", "rounded", "overlap", "weights", "clusters", "folds", "by"])
PLAIN |= dict.fromkeys(["competing", "late", "heaped"])
CASES = {
    "Event model wrong, n = 300": {"n": 300, "wrong": "event"},
    "Other two wrong, n = 300": {"n": 300, "wrong": "others"},
    "Event model wrong, n = 2,000": {"n": 2000, "wrong": "event"},
    "Other two wrong, n = 2,000": {"n": 2000, "wrong": "others"},
    "Restricted mean, event model wrong, n = 300": {"n": 300, "wrong": "event", "estimand": "rmst"},
    "30 unequal clusters, n = 600": {"n": 600, "clusters": 30},
    "Competing cause, event models wrong, n = 2,000": {
        "n": 2000,
        "wrong": "event",
        "competing": 0.4,
    },
    "Late entry, event model wrong, n = 2,000": {"n": 2000, "wrong": "event", "late": 0.8},
    "Late entry, event model wrong, n = 20,000": {"n": 20_000, "wrong": "event", "late": 0.8},
}


def measure(name, seed, runs, jobs):
    """Each figure is for the two horizons."""
    design = random_survival.draw(np.random.default_rng(seed), **PLAIN | CASES[name])
    return figures(name, design.analyse, design.truth, seed, runs, jobs)


def figures(name, analyse, truth, seed, runs, jobs):
    def trial(rng):
        return analyse(rng).summary_frame()[["estimate", "std_error", "conf_low", "conf_high"]]

    outputs, refused = repeat(f"{name} {seed}", trial, runs, jobs)
    estimates, errors, lows, highs = np.moveaxis(outputs, -1, 0)
    found = {
        "Truth": truth,
        "Bias": estimates.mean(axis=0) - truth,
        "SD": estimates.std(axis=0),
        "Mean SE": errors.mean(axis=0),
        "Coverage": ((lows <= truth) & (truth <= highs)).mean(axis=0),
    }
    written = {key: ", ".join(f"{value:.3f}" for value in pair) for key, pair in found.items()}
    return {"Case": name, **written, "Refused": refused}


def true_curves(world, rng):
    times = np.linspace(0, 1.5, 301)
    hazards = random_survival.population(world, rng, random_survival.TRUTH_ROWS)[2]
    risks = [random_survival.risks_by(t, hazards, world.traits).mean(axis=1) for t in times]
    return times, np.transpose(risks)


def measure_quantiles(name, seed, runs, jobs):
    """The differences in the times by which a fifth, and two fifths, have had the event."""
    rng, levels = np.random.default_rng(seed), [0.2, 0.4]
    world = random_survival.draw_world(rng, **PLAIN | CASES[name])
    times, risks = true_curves(world, rng)
    truth = np.diff([np.interp(levels, own, times) for own in risks], axis=0)[0]

    def analyse(rng):
        return random_survival.analyse(world, rng).quantiles(levels)

    return figures(f"Quantiles: {name}", analyse, truth, seed, runs, jobs)


def measure_bands(seed, runs, jobs):
    """How often an arm's simultaneous band holds its whole true curve."""
    rng = np.random.default_rng(seed)
    world = random_survival.draw_world(rng, **PLAIN | {"n": 300, "wrong": "event"})
    times, risks = true_curves(world, rng)

    def trial(rng):
        curves = random_survival.analyse(world, rng).curves().groupby("term")
        return [
            pd.Series(np.interp(curve.index.get_level_values("time"), times, risk), curve.index)
            .between(curve.band_low, curve.band_high)
            .all()
            for (_, curve), risk in zip(curves, risks, strict=True)
        ]

    outputs, refused = repeat(f"bands {seed}", trial, runs, jobs)
    coverage = ", ".join(f"{share:.3f}" for share in outputs.mean(axis=0))
    return {"Case": "Each arm's band, n = 300", "Coverage": coverage, "Refused": refused}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000, help="draws the design's slopes")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=-1)
    given = parser.parse_args()
    rows = [measure(name, given.seed, given.runs, given.jobs) for name in CASES]
    rows += [measure_quantiles(name, given.seed, given.runs, given.jobs) for name in [*CASES][:3:2]]
    rows.append(measure_bands(given.seed, given.runs // 2, given.jobs))
    print(tabulate(rows, "keys", "pipe", disable_numparse=True))


if __name__ == "__main__":
    main()
