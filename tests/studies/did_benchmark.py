"""tmle_did beside diff-diff, in one run: python -m tests.studies.did_benchmark

Both give the doubly robust overall effect and event study, against those not yet treated.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from tests.data import expit
from tests.studies.benchmark import seconds
from tmleformula import tmle_did

COVARIATES = [f"x{j}" for j in range(5)]


def table(n, periods=10, cohorts=(4, 6, 8), drift=0.0):
    """With `drift` the covariates change over time."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(len(COVARIATES), n))
    first = rng.choice(cohorts, n) * (rng.random(n) < expit(0.4 + 0.5 * x[0]))
    unit, t = np.divmod(np.arange(n * periods), periods)
    data = pd.DataFrame({"unit": unit, "t": t + 1, "first": first[unit]})
    for name, values in zip(COVARIATES, x, strict=True):
        data[name] = values[unit] + drift * rng.normal(size=len(data))
    is_treated = (data["first"] > 0) & (data.t >= data["first"])
    return data.assign(y=0.1 * data.t * data.x0 + is_treated + rng.normal(size=len(data)))


def sections(n, periods=15, cohorts=range(5, 13)):
    """Each row is another person, in one of 50 states."""
    rng = np.random.default_rng(0)
    state, first = rng.integers(50, size=n), np.resize([*cohorts, 0, 0, 0], 50)
    data = pd.DataFrame(rng.normal(size=(n, len(COVARIATES))), columns=COVARIATES)
    data = data.assign(unit=np.arange(n), state=state, t=rng.integers(periods, size=n) + 1)
    is_treated = (first[state] > 0) & (data.t >= first[state])
    y = 0.1 * data.t * data.x0 + is_treated + rng.normal(size=50)[state] + rng.normal(size=n)
    return data.assign(first=first[state], y=y)


def ours(data, unit="unit", terms=COVARIATES):
    formula = "y ~ first" + f" | {' + '.join(terms)}" * bool(terms)
    result = tmle_did(formula, data, unit=unit, time="t")
    return result.bse, result.event_study().bse


def diff_diff(data, **options):
    from diff_diff import CallawaySantAnna

    model = CallawaySantAnna(control_group="not_yet_treated", base_period="universal", **options)
    return model.fit(data, "y", "unit", "t", "first", COVARIATES, aggregate="event_study")


def pairs():
    """Each case's name, our call, and the call that it is measured against."""
    for name, data in {
        "100,000 units, 10 periods, 3 cohorts": table(100_000),
        "The same, with covariates that change": table(100_000, drift=0.3),
        "2,000 units, 40 periods, 30 cohorts": table(2000, 40, range(6, 36)),
    }.items():
        yield f"{name}. Beside diff-diff", partial(ours, data), partial(diff_diff, data)
    data = sections(60_000)
    name = "Cross-sections: 60,000 rows, 15 periods, 8 cohorts. Beside diff-diff"
    yield name, partial(ours, data, None), partial(diff_diff, data, panel=False)
    large, panel = sections(2_000_000, 10, (4, 6, 8)), table(200_000)
    for terms in ([], COVARIATES):
        name = f"2,000,000 rows in 50 states, {len(terms)} covariates. Beside a panel of as many"
        yield name, partial(ours, large, "state", terms), partial(ours, panel, "unit", terms)


def rows():
    for name, *calls in pairs():
        with threadpool_limits(1):
            own, other = seconds(*calls, rounds=2, clock=time.process_time)
        yield {
            "Table": name,
            "Seconds": f"{own:.2f}",
            "The other's": f"{other:.2f}",
            "Ratio": f"{own / other:.2f}",
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(tabulate(rows(), "keys", "pipe", disable_numparse=True))
