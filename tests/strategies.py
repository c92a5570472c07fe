"""A treatment in three periods, and the sequence's estimate of always taking it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tests.data import as_written, coin
from tmleformula.design_matrix import Column, Design
from tmleformula.engine.equations import predicted
from tmleformula.engine.estimates import influence
from tmleformula.engine.sequence import Stage, products, sequence
from tmleformula.inference.estimate import Estimate
from tmleformula.inference.sources import infer

PERIODS = range(3)


def over_time(n, seed=0, always=False):
    """x responds to the last treatment, and moves the next. `ended` is an event in any period."""
    rng = np.random.default_rng(seed)
    data, x, a, ended = {}, np.zeros(n), 0, np.zeros(n, bool)
    for t in PERIODS:
        x = 0.5 * x - 0.6 * a + rng.normal(size=n)
        a = np.maximum(coin(rng, 0.8 + 0.6 * x), always)
        ended = ended | (coin(rng, -1.5 + 0.5 * x - 0.4 * a) == 1)
        data |= {f"x{t}": x, f"a{t}": a, f"ended{t}": 1.0 * ended}
    y = x + 0.5 * x**2 + a + rng.normal(size=n)
    return pd.DataFrame(data).assign(y=y, w=rng.uniform(0.5, 2, n), site=rng.integers(30, size=n))


def always_treated(data, outcome, vcov="hc3", cap=np.inf, **options):
    """Each period's propensity is that of a call of `tmle`."""
    stages, ones, is_risk = [], np.ones((1, len(data)), float), outcome != "y"
    for t in PERIODS:
        (run,) = as_written(f"y ~ a{t} | x{t}", data, vcov="eif", **options)._analysis.runs
        x, a = (data[[f"{name}{t}"]].to_numpy(float).T for name in "xa")
        history = Design((Column("", ""),) * 3, (ones, x), (a,), ((a,), (ones,)))
        g = np.array([[0.0, 1.0]]) @ predicted(run.nuisances.repeats[0]["treatment"])
        has_ended = data[f"ended{t - 1}"].to_numpy() == 1 if is_risk and t else ones[0] == 0
        stages.append(Stage(history, ~has_ended, a / g, np.where(has_ended, 1.0, np.nan)))
    sample = run.sample
    omegas = products([stage.omega for stage in stages], len(data))
    stages = [replace(stage, omega=omega) for stage, omega in zip(stages, omegas, strict=True)]
    found = sequence(
        stages, data[outcome].to_numpy(), sample.weights, is_risk=is_risk, cap=cap
    ).under(vcov)
    by_clusters = influence(found, sample, vcov)
    return infer([Estimate.of(["always"], found.value[0], by_clusters, sample.units)])
