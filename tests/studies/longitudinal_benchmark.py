"""A treatment over time beside cleverly: python -m tests.studies.longitudinal_benchmark"""

import warnings
from functools import partial

import numpy as np
from tabulate import tabulate

from tests.studies.benchmark import peak_bytes, seconds
from tests.studies.random_longitudinal import draw_traits, simulate
from tmleformula import tmle_longitudinal

TRAITS = dict.fromkeys(draw_traits(np.random.default_rng(0)))
TRAITS |= {
    "outcome": "continuous",
    "adherence": 0.5,
    "confounding": 0.5,
    "effect": 0.3,
    "bend": "kink",
}


def panel(periods, n):
    table = simulate(TRAITS | {"periods": periods}, np.random.default_rng(0), n)
    return table[["id", "t", "z", "x", "a", "y"]]


def ours(data):
    return tmle_longitudinal("y ~ a | z + x", data, unit="id", time="t")


def cleverly(data):
    """The same two strategies, with linear and logistic models and no folds."""
    from cleverly.longitudinal import LTMLE
    from sklearn.linear_model import LinearRegression, LogisticRegression

    wide, periods = data.pivot(index="id", columns="t"), range(1, data.t.max() + 1)
    wide.columns = [f"{name}{period}" for name, period in wide.columns]
    learners = dict.fromkeys(["outcome_learner", "pseudo_learner"], LinearRegression())
    model = LTMLE(
        {"never": 0, "always": 1},
        treatment_learner=LogisticRegression(),
        n_folds=1,
        simultaneous=False,
        **learners,
    )
    return model.fit(
        wide,
        outcome=f"y{periods[-1]}",
        treatment=[f"a{t}" for t in periods],
        baseline=["z1"],
        time_varying=[[f"x{t}", *[f"y{t - 1}"] * (t > 1)] for t in periods],
    )


def main():
    warnings.simplefilter("ignore")
    cases = {
        "cleverly, 50,000 units in 5 periods": (cleverly, 5, 50_000),
        "tmle_longitudinal, the same": (ours, 5, 50_000),
        "Ten times the units": (ours, 5, 500_000),
        "Ten times the periods": (ours, 50, 50_000),
    }
    times = seconds(
        *(partial(method, panel(*shape)) for method, *shape in cases.values()), rounds=3
    )
    sizes = [
        peak_bytes(method, n, partial(panel, size)) / 1e6 for method, size, n in cases.values()
    ]
    rows = zip(cases, times, sizes, strict=True)
    print(tabulate(rows, ["Call", "Seconds", "MB"], "pipe", floatfmt=("", ".2f", ".0f")))


if __name__ == "__main__":
    main()
