"""Times every public call and method, small and at ten times the size.

python -m tests.studies.entry_points

The table has skewed and categorical covariates, gaps, weights and clusters. Times are CPU seconds
on one thread. A method starts from a fresh result, with nothing cached, unless the call is slow.
"""

import argparse
import time
import warnings
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.special import expit
from threadpoolctl import threadpool_limits

from tmleformula import pool, tmle, tmle_did, tmle_longitudinal

TERMS = "age + log(income) + region + impute(score)"


def table(n):
    rng = np.random.default_rng(0)
    (u, v, noise, score), draws = rng.normal(size=(4, n)), rng.random((6, n))
    person, wave = np.divmod(np.arange(n), 5)
    offer = 1 * (draws[0] < 0.5)
    a = 1 * (draws[1] < expit(0.4 * u - 0.3 * v + 1.5 * offer - 1))
    return pd.DataFrame({"person": person, "wave": wave, "offer": offer, "a": a}).assign(
        age=(45 + 10 * u).round(),
        income=np.exp(10 + v),
        region=np.array(list("abcdefg"))[person % 7],
        score=np.where(draws[2] < 0.1, np.nan, score),
        y=a + u + 0.2 * v**2 + noise,
        lost=lambda d: d.y.where(draws[3] < 0.9),
        mediator=a + noise + rng.normal(size=n),
        dose=(10 + offer + u + rng.normal(size=n)).round(1),
        arm=np.array(["none", "low", "high"])[a + (draws[4] < 0.4)],
        years=rng.exponential(np.exp(0.3 * a - 0.2 * u)),
        died=draws[5] < 0.7,
        first=np.array([2, 3, 99])[person % 3],
        school=person // 6,
        stratum=person // 60,
        w=rng.lognormal(0, 0.5, n),
    )


def called(formula, function=tmle, **options):
    return partial(function, f"{formula} | {TERMS}", **options)


def plain(*names):
    return dict.fromkeys(names, ())


EVERY = plain("summary", "summary_frame", "compare")
DESIGNS = {  # The call, and its result's methods with their arguments.
    "two arms": (
        called("y ~ a"),
        EVERY
        | plain("balance", "sensitivity", "outcome_fit", "treatment_fit", "robustness")
        | plain("baseline_table", "effect_table", "flow_table", "plot_effects", "plot_overlap")
        | plain("plot_balance", "plot_comparison", "plot_quantiles")
        | {
            "with_estimand": ("att",),
            "bootstrap": (20,),
            "heterogeneity": ("age + region",),
            "plot_heterogeneity": ("age",),
            "subgroups": ("region",),
            "strategies": ("age > 50",),
            "quantiles": ([0.25, 0.5],),
            "mediation": ("mediator",),
        },
    ),
    "three arms": (called("y ~ arm"), EVERY | plain("simultaneous", "wald_test")),
    "two outcomes": (called("y + mediator ~ a"), EVERY | plain("simultaneous", "effect_table")),
    "by": (called("y ~ a", by="wave"), EVERY),
    "a survey": (called("y ~ a", weights="w", cluster="school", strata="stratum"), EVERY),
    "missing outcomes": (called("lost ~ a", missing="model"), EVERY),
    "super learner": (called("y ~ a", learner="super"), EVERY),
    "a trial": (
        called("lost ~ offer", randomized="region"),
        EVERY | plain("randomization_test", "attrition_bounds"),
    ),
    "a dose": (
        called("y ~ dose"),
        EVERY | plain("dose_response", "plot_residuals") | {"strategies": ("dose * 1.01",)},
    ),
    "an instrument": (
        called("y ~ [a ~ offer]"),
        EVERY | plain("first_stage", "reduced_form") | {"compliers": ("age",)},
    ),
    "instruments": (called("y ~ [dose ~ offer + w]"), EVERY | plain("overid_test")),
    "Surv()": (
        called("Surv(years, died) ~ a", times=1),
        EVERY | plain("curves", "plot_curves", "sensitivity") | {"quantiles": (0.3,)},
    ),
    "tmle_did": (
        called("y ~ first", tmle_did, unit="person", time="wave"),
        EVERY
        | plain("event_study", "by_cohort", "by_period", "cells", "pretrend_test", "balance")
        | plain("sensitivity", "plot_event_study"),
    ),
    "tmle_longitudinal": (
        called("y ~ a", tmle_longitudinal, unit="person", time="wave", times=[1, 2]),
        EVERY | plain("curves", "support", "plot_curves", "plot_support"),
    ),
}


def timed(function, *arguments):
    start = time.process_time()
    found = function(*arguments)
    pyplot.close("all")
    return found, time.process_time() - start


def seconds(call, methods, data):
    result, own = timed(call, data)
    found = {"the call": own, "pool": timed(pool, [result, result])[1]}
    for name, arguments in methods.items():
        fresh = call(data) if own < 3 else result
        found[name] = timed(getattr(fresh, name), *arguments)[1]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    rows = parser.parse_args().rows
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    tables, found = {"first": table(1000), "small": table(rows), "large": table(10 * rows)}, {}
    with threadpool_limits(1):
        for design, (call, methods) in DESIGNS.items():
            own = pd.DataFrame({size: seconds(call, methods, d) for size, d in tables.items()})
            found[design] = own.drop(columns="first").assign(  # That run pays for the imports.
                growth=own.large / own.small, calls=own.large / own.large["the call"]
            )
    print(pd.concat(found).to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
