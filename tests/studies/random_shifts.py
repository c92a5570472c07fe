"""The random designs for a dose's curve, asked for a capped shift, a floor and a partial shift."""

from functools import partial

import numpy as np

from tests.studies.random_arms import TRUTH_ROWS
from tests.studies.random_curves import draw_world
from tests.studies.random_designs import Beside, beside, error_of, wald


def draw(rng):
    world = draw_world(rng)
    table = world.population(rng, TRUTH_ROWS)
    floor, cap = np.quantile(table.a, [0.45, 0.95], method="nearest")
    is_whole = world.traits["dose"] in ("few", "heaped")
    step = 1.0 if is_whole else round(rng.uniform(0.25, 0.6) * table.a.std(), 2)
    rules = [
        f"minimum(a + {step}, maximum(a, {cap}))",
        f"maximum(a, {floor})",
        f"where((x0 < 0) & (a + {step} <= {cap}), a + {step}, a)",
    ]
    observed = world.mean(table, table.a.to_numpy())
    truth = [(world.mean(table, doses) - observed).mean() for doses in _doses(rules, table)]
    return beside(world.traits, partial(_analyse, world, rules), np.array(truth), "OLS")


def _doses(rules, table):
    names = vars(np) | {"a": table.a.to_numpy(), "x0": table.x0.to_numpy()}
    return np.array([eval(rule, names) for rule in rules])


def _analyse(world, rules, rng, **changes):
    result, data, slope, by_slope, clusters = world.fit(rng, **changes)
    shares, moves = (data.w / data.w.sum()).to_numpy(), _doses(rules, data) - data.a.to_numpy()
    moved = moves @ shares
    influence = np.outer(moved, by_slope) + slope * shares * (moves - moved[:, None])
    return Beside(result.strategies(rules), wald(slope * moved, error_of(influence, clusters)))
