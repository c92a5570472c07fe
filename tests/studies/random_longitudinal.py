"""Random designs with a treatment over time. The outcome's models are right, or the others are.

A marker x responds to the last treatment, and moves the next, the outcome and dropout. For an event
or a binary outcome, no sequence of logistic regressions is exactly right.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tests.studies.random_arms import BENDS
from tests.studies.random_designs import RandomDesign
from tmleformula import Estimates, tmle_longitudinal
from tmleformula.designs.longitudinal.analysis import means_by
from tmleformula.designs.longitudinal.estimate import by_sequence

TRUTH_UNITS = 300_000
FEWEST_FOLLOWERS, FEWEST_EVENTS = 50, 6  # Expected under a strategy, in a group.
RULES = {
    "never": (0, lambda x, last, own: 0),
    "always": (1, lambda x, last, own: 1),
    "high": (2, lambda x, last, own: 2),
    "as observed": ("a", lambda x, last, own: own),
    "once high": ("(lag(a).fillna(0) == 1) | (x > 0.5)", lambda x, last, own: last | (x > 0.5)),
}


def draw_traits(rng):
    def sometimes(chance, *values):
        return values[rng.integers(len(values))] if rng.random() < chance else None

    traits = {
        "n": int(np.exp(rng.uniform(np.log(300), np.log(10_000)))),
        "periods": round(np.exp(rng.uniform(np.log(2), np.log(24)))),
        "outcome": sometimes(1, "continuous", "continuous", "binary", "event", "event"),
        "risk": sometimes(1, 0.04, 0.15, 0.4),
        "competing": sometimes(0.4, 0.2),
        "adherence": round(rng.uniform(0.3, 0.7), 2),  # The share who never switch.
        "confounding": round(rng.uniform(0.2, 0.7), 1),
        "effect": sometimes(0.8, 0.3, 0.6) or 0,
        "dropout": sometimes(0.6, 0.1, 0.3),
        "wrong": sometimes(0.8, "outcome", "others"),
        "bend": sometimes(1, *BENDS),
        "other": sometimes(1, "always", "always", "always", "as observed", "once high", "high"),
        "starts": sometimes(0.25, True),  # Whether the treatment can only start.
        "estimand": sometimes(1, "ate", "ate", "means"),
        "weights": sometimes(0.2, True),
        "clusters": sometimes(0.2, 40, 100),
        "by": sometimes(0.1, True),
    }
    followers = traits["n"] * traits["adherence"] * (1 - (traits["dropout"] or 0))
    followers /= (2 if traits["by"] else 1) * {"high": 4, "once high": 5}.get(traits["other"], 2)
    is_sound = (
        followers >= FEWEST_FOLLOWERS
        and (traits["outcome"] == "continuous" or followers * traits["risk"] >= FEWEST_EVENTS)
        and not (traits["starts"] and traits["other"] in ("always", "high"))
        and not (
            traits["other"] == "once high"
            and (traits["wrong"] == "others" or traits["periods"] > 4)
        )
    )
    return traits if is_sound else draw_traits(rng)


def draw(rng, **fixed):
    traits = draw_traits(rng) | fixed
    return RandomDesign(
        traits,
        partial(analyse, traits),
        truth(traits, int(rng.integers(2**32))),
        "IPW",
        rival_of=ipw,
    )


def ipw(result):
    (analysis,) = result._analyses
    method = partial(by_sequence, options=analysis.options, method="IPW")
    means = [
        means_by(method, own.followings(analysis.options), analysis.horizons)
        for own in analysis.parts
    ]
    return Estimates(analysis.inference(means), result._caption).summary_frame()


def simulate(traits, rng, n=None, rule=None):
    """A long table. Under a `rule`, nobody drops out."""
    n, size, slope = n or traits["n"], traits["periods"], traits["confounding"]
    z, group = rng.normal(size=n), rng.integers(2, size=n)
    site = rng.integers(traits["clusters"] or 1, size=n)
    shared = rng.normal(size=n) if rule else rng.normal(size=n)[site]
    z += 0.4 * shared * bool(traits["clusters"])
    w = np.exp(0.3 * rng.normal(size=n) + 0.2 * np.tanh(z)) if traits["weights"] else np.ones(n)
    x, a, is_in, rows = np.zeros(n), np.zeros(n, int), np.ones(n, bool), []

    def each_period(share):
        return logit(1 - (1 - share) ** (1 / size)) if share else -np.inf

    for t in range(size):
        x, last = 0.5 * x - traits["effect"] * (a > 0) + 0.3 * z + 0.8 * rng.normal(size=n), a
        bend = 0.5 * BENDS[traits["bend"]](x) * (traits["wrong"] == "outcome")
        index, switch = slope * (x + 0.5 * z + bend), each_period(1 - traits["adherence"])
        log_odds = np.where(last > 0, np.inf if traits["starts"] else -switch, switch) + index
        is_on = rng.random(n) < expit(log_odds if t or traits["starts"] else index)
        is_high = np.where(last > 0, last == 2, rng.random(n) < 0.5)
        a = is_on * (1 + (is_high & (traits["other"] == "high")))
        a = a if rule is None else np.zeros(n, int) + rule(x, last, a)
        effect = traits["effect"] * (a + 0.3 * last) * (1 + 0.5 * group * bool(traits["by"]))
        mean, noise = 0.6 * x + 0.3 * z + bend - effect, rng.random((3, n))
        y = mean + rng.normal(size=n)
        if traits["outcome"] != "continuous":
            start = (
                each_period(traits["risk"])
                if traits["outcome"] == "event"
                else logit(traits["risk"])
            )
            y = 1.0 * (noise[0] < expit(start + mean))
        is_event = traits["outcome"] == "event"
        other = is_event * (y == 0) & (noise[1] < expit(each_period(traits["competing"]) - 0.3 * x))
        columns = {"z": z, "x": x, "bend": bend, "a": a, "y": y, "other": other, "w": w}
        rows.append(
            pd.DataFrame({"id": range(n), "t": t + 1, "site": site, "group": group, **columns})[
                is_in
            ]
        )
        leaves = noise[2] < expit(
            each_period(traits["dropout"]) + 0.4 * x + 0.3 * np.tanh(y) - 0.3 * a
        )
        is_in = is_in & ~(leaves & (rule is None)) & ~(is_event & ((y == 1) | other))
    return pd.concat(rows, ignore_index=True)


def truth(traits, seed):
    by_strategy = []
    for name in ("never", traits["other"]):
        table = simulate(traits, np.random.default_rng(seed), TRUTH_UNITS, RULES[name][1])
        last = table.drop_duplicates("id", keep="last")
        groups = last.group * bool(traits["by"])
        by_strategy.append((last.y * last.w).groupby(groups).sum() / last.w.groupby(groups).sum())
    means = np.transpose(by_strategy)
    return (means if traits["estimand"] == "means" else np.diff(means)).ravel()


def call(traits):
    """The formula and the options, as a user who has one side right would write them."""
    wrong, outcome = traits["wrong"], "y"
    if traits["outcome"] == "event":
        outcome = "Surv(t, y, competing=other)" if traits["competing"] else "Surv(t, y)"
    a = "C(a)" if traits["other"] == "high" else "a"
    options = {
        "unit": "id",
        "time": "t",
        "strategies": {name: RULES[name][0] for name in ("never", traits["other"])},
        "estimand": traits["estimand"],
        "outcome_model": f"{a} + z" if wrong == "outcome" else None,
        "treatment_model": {"outcome": "z + x + bend", "others": "z"}.get(wrong),
        "missing_model": "z | a" if wrong == "others" else None,
        "weights": traits["weights"] and "w",
        "cluster": traits["clusters"] and "site",
        "by": traits["by"] and "group",
    }
    return f"{outcome} ~ {a} | z + x", options


def analyse(traits, rng, **changes):
    formula, options = call(traits)
    return tmle_longitudinal(formula, simulate(traits, rng), **options | changes)
