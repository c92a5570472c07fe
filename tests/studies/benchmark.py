"""Speed and memory, as ratios within one run: python -m tests.studies.benchmark [parts]

The peers come from the dependency group "benchmark". Memory is measured on Linux.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from tests.data import expit, load
from tmleformula import tmle

COVARIATES = [f"x{j}" for j in range(20)]
TERMS = " + ".join(COVARIATES)
FORMULA = f"y ~ a | {TERMS}"
SPAWN = multiprocessing.get_context("spawn")


def table(n):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=n) for name in COVARIATES}
    a = rng.binomial(1, expit(0.5 * columns["x0"] - 0.3 * columns["x1"]))
    y = a + columns["x0"] + 0.3 * columns["x1"] + rng.normal(size=n)
    return pd.DataFrame(columns | {"a": a, "y": y, "firm": rng.integers(500, size=n)})


def ours(data, formula=FORMULA, **options):
    return tmle(formula, data, **options).bse


def with_factor(data):
    return ours(data, f"{FORMULA} + C(firm)")


def ols(data):
    import statsmodels.formula.api as smf

    return smf.ols(f"y ~ a + {TERMS}", data).fit(cov_type="HC1").bse


def cleverly(data):
    from cleverly import ATE, CausalStudy, PointTreatment
    from sklearn.linear_model import LinearRegression, LogisticRegression

    study = CausalStudy(
        data, design=PointTreatment(outcome="y", treatment="a", adjustment=COVARIATES)
    )
    learners = {"outcome_learner": LinearRegression(), "treatment_learner": LogisticRegression()}
    return study.identify(ATE()).estimate(**learners, cross_fit=False)["ate"].ci


def doubleml(data):
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.linear_model import LinearRegression, LogisticRegression

    model = DoubleMLIRM(
        DoubleMLData(data, "y", "a", COVARIATES), LinearRegression(), LogisticRegression()
    )
    return model.fit().se


def seconds(*calls, rounds=5, clock=time.perf_counter):
    """Each call's best time.

    The calls take turns, so that all meet the same conditions. Each runs twice in its turn,
    because memory that a process has just freed is cheaper to use again.
    """
    times = np.empty((rounds, len(calls), 2))
    for place in np.ndindex(times.shape):
        start = clock()
        calls[place[1]]()
        times[place] = clock() - start
    return times.min(axis=(0, 2))


def _peak(function, n):
    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    warnings.simplefilter("ignore")
    function(table(5000))  # So that imports do not count.
    data = table(n)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's own high-water mark.
    before = status("VmRSS")
    function(data)
    return status("VmHWM") - before


def peak_bytes(function, n):
    """Peak memory above the table's, in a fresh process."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(_peak, function, n).result()


def peers():
    methods = {"tmle": ours, "smf.ols": ols, "cleverly": cleverly, "DoubleML": doubleml}
    for n, rounds in ((1000, 15), (100_000, 5), (1_000_000, 2)):
        data = table(n)
        own, *others = seconds(
            *(partial(method, data) for method in methods.values()), rounds=rounds
        )
        cells = [f"{other:.3g} s ({other / own:.1f}x)" for other in others]
        yield {"Rows": f"{n:,}"} | dict(zip(methods, [f"{own:.3g} s", *cells], strict=True))
    peaks = {name: peak_bytes(method, 1_000_000) for name, method in methods.items()}
    yield {"Rows": "Memory at 1,000,000"} | {
        name: f"{peak / 1e6:.0f} MB" for name, peak in peaks.items()
    }


def ratio(what, pair, target):
    detail = f"{pair[0]:.3g} s / {pair[1]:.3g} s"
    return {"Measure": what, "Ratio": f"{pair[0] / pair[1]:.2f}", "Target": target, "From": detail}


def _spin():
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        pass


def scale():
    million, large = table(1_000_000), table(10_000_000)
    sizes = [partial(ours, data) for data in (large, million)]
    yield ratio("Time, 10,000,000 rows to 1,000,000", seconds(*sizes, rounds=2), 12)
    pair = seconds(*sizes, rounds=2, clock=lambda: os.times().user)
    yield ratio("The same, without the kernel's time", pair, "")
    del large, sizes
    peak, design = peak_bytes(ours, 10_000_000), 10_000_000 * 22 * 8
    detail = f"{peak / 1e9:.2f} GB / {design / 1e9:.2f} GB"
    what = "Memory to design matrix, 10,000,000 rows"
    yield {"Measure": what, "Ratio": f"{peak / design:.2f}", "Target": 2, "From": detail}
    row = ratio(
        "Time with a 500-level factor, 1,000,000 rows",
        seconds(partial(with_factor, million), partial(ours, million), rounds=3),
        15,
    )
    yield row | {"From": f"{row['From']}, in {peak_bytes(with_factor, 1_000_000) / 1e9:.2f} GB"}

    data = table(100_000)
    unused = pd.DataFrame(np.zeros((len(data), 2000), "float32")).add_prefix("unused")
    plain, wide = partial(ours, data), partial(ours, pd.concat([data, unused], axis=1))
    yield ratio("Time with 2,000 unused columns, 100,000 rows", seconds(wide, plain, rounds=15), 1)
    rng = np.random.default_rng(0)
    for count in (50, 50_000):
        site = rng.permutation(len(data)) % count
        yield ratio(
            f"Time with {count:,} clusters, 100,000 rows",
            seconds(partial(ours, data, cluster=site), plain),
            5,
        )
    shares = rng.lognormal(0, 0.8, 50)
    site = rng.choice(50, len(data), p=shares / shares.sum())
    by_site = data.assign(a=site % 2)
    pair = seconds(partial(ours, by_site, cluster=site), partial(ours, by_site))
    yield ratio("The same, 50 unequal clusters that assign the treatment", pair, 5)

    with threadpool_limits(1):
        (alone,) = seconds(partial(ours, million))
    spinner = SPAWN.Process(target=_spin, daemon=True)
    spinner.start()
    (busy,) = seconds(partial(ours, million))
    spinner.terminate()
    yield ratio("Time with another core busy, to one thread", (busy, alone), 1.5)
    imports = (
        partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        for name in ("tmleformula", "formulaic")
    )
    yield ratio("Time to import, to formulaic's", seconds(*imports, rounds=8), 1.25)


def learners():
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    data, formula = load("pension"), "nettfa ~ e401k | inc + age + marr + fsize + male"
    forests = {"outcome": RandomForestRegressor(), "treatment": RandomForestClassifier()}
    stacked = partial(ours, data, formula, learner="super")
    pair = seconds(stacked, partial(ours, data, formula, learner=forests), rounds=1)
    yield ratio("Time of the super learner to random forests, 401(k)", pair, 0.33)
    # Exact copies would let a flexible learner look up a held-out row, so they get noise.
    rng = np.random.default_rng(0)
    tenfold = pd.concat([data] * 10, ignore_index=True)
    tenfold[["inc", "nettfa"]] *= rng.lognormal(0, 0.2, (len(tenfold), 2))
    pair = seconds(partial(ours, tenfold, formula, learner="super"), stacked, rounds=1)
    yield ratio("Time of the super learner on 10 times the rows", pair, 12)


def refusals():
    from tests.formula.test_limits import CASES, oversized_table, refusal

    data = oversized_table()
    slowest = seconds(*(partial(refusal, terms, data) for terms in CASES), rounds=1).max()
    yield {
        "Measure": "Slowest refusal of an oversized formula",
        "Seconds": f"{slowest:.2f}",
        "Target": 1,
    }


def main():
    parts = {part.__name__: part for part in (peers, scale, learners, refusals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    warnings.simplefilter("ignore")
    for name in parser.parse_args().parts or parts:
        print(
            tabulate(parts[name](), "keys", "pipe", disable_numparse=True), end="\n\n", flush=True
        )


if __name__ == "__main__":
    main()
