"""Trials, instruments and tables, each to its own call: python -m tests.studies.trials_benchmark"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

from tests.studies.questions_benchmark import TERMS, seconds, table
from tmleformula import tmle


def measure(n):
    import pyfixest

    rng = np.random.default_rng(2)
    data = table(n).assign(coin=rng.integers(2, size=n), block=rng.integers(20, size=n))
    data = data.assign(judge=rng.integers(50, size=n), gappy=data.y.where(data.x0 < 1.5))
    data["dose"] += data.judge / 50
    terms = " + ".join(TERMS)
    ordinary = partial(tmle, f"y ~ coin | {terms}", data)
    trial = partial(tmle, f"gappy ~ coin | {terms}", data, randomized="block")
    res, base = trial(), seconds(ordinary)
    work = {
        "A trial in 20 blocks, with gaps": trial,
        "999 permutations": res.randomization_test,
        "Attrition bounds": res.attrition_bounds,
        "The baseline table": res.baseline_table,
        "The effect table": res.effect_table,
        "Three variables' subgroups": lambda: res.subgroups("I(x1 > 0) + I(x2 > 0) + I(x3 > 0)"),
    }
    found = {f"{name}, to an ordinary call": seconds(own) / base for name, own in work.items()}
    ours = seconds(partial(tmle, f"z ~ [dose ~ C(judge)] | {terms}", data))
    theirs = seconds(partial(pyfixest.feols, f"z ~ {terms} | dose ~ C(judge)", data, "hetero"))
    return found | {"50 judges, to pyfixest's 2SLS": ours / theirs}


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        print(pd.DataFrame({n: measure(n) for n in (5000, 200_000)}).to_markdown(floatfmt=".2f"))
