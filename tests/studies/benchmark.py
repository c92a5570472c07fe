"""Speed and memory, as ratios within one run: python -m tests.studies.benchmark [parts]

The peers come from the dependency group "benchmark". Memory is measured on Linux.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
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


def panel(n, n_levels=50_000):
    """Five covariates, and firms whose effects confound the treatment."""
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=n) for name in COVARIATES[:5]}
    firm = rng.integers(min(n_levels, n // 20), size=n)
    effect = rng.normal(size=n_levels)[firm]
    a = rng.binomial(1, expit(0.5 * columns["x0"] - 0.3 * columns["x1"] + 0.5 * effect))
    y = a + columns["x0"] + effect + rng.normal(size=n)
    return pd.DataFrame(columns | {"a": a, "y": y, "firm": firm})


def ours(data, formula=FORMULA, **options):
    return tmle(formula, data, **options).bse


def with_factor(data):
    return ours(data, f"{FORMULA} + C(firm)")


def with_fixed_effects(data):
    return ours(data, "y ~ a | x0 + x1 + x2 + x3 + x4 + C(firm)", cluster="firm")


def feols(data, absorbed="firm"):
    import pyfixest

    formula = f"y ~ a + x0 + x1 + x2 + x3 + x4 | {absorbed}"
    return pyfixest.feols(formula, data, vcov={"CRV1": "firm"}).se()


def on_one_thread(data):
    with threadpool_limits(1):
        return ours(data)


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


def _peak(function, n, make):
    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    warnings.simplefilter("ignore")
    function(make(5000))  # So that imports do not count.
    data = make(n)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's own high-water mark.
    before = status("VmRSS")
    function(data)
    return status("VmHWM") - before


def peak_bytes(function, n, make=table):
    """Peak memory above the table's, in a fresh process."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(_peak, function, n, make).result()


def peers():
    methods = {"tmle": ours, 'learner="glm"': partial(ours, learner="glm"), "smf.ols": ols}
    methods |= {"cleverly": cleverly, "DoubleML": doubleml}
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


def memory_ratio(what, pair, target):
    detail = f"{pair[0] / 1e9:.2f} GB / {pair[1] / 1e9:.2f} GB"
    return ratio(what, pair, target) | {"From": detail}


def checks():
    for n, rounds in ((1000, 30), (3000, 30), (10_000, 20), (100_000, 8), (1_000_000, 3)):
        data = table(n)
        assert "(" not in tmle(FORMULA, data).formulas["outcome_model"]
        pair = seconds(partial(ours, data), partial(ours, data, learner="glm"), rounds=rounds)
        yield ratio(f'Time to "glm", with nothing added, {n:,} rows', pair, 1.5)


def fixed_effects():
    many, fewer = panel(1_000_000), panel(1_000_000, 5000)
    calls = (partial(with_fixed_effects, many), partial(with_fixed_effects, fewer))
    own, with_fewer, peer = seconds(*calls, partial(feols, many), rounds=3)
    yield ratio("Time to feols, 1,000,000 rows, 50,000 clustered levels", (own, peer), 3)
    peak = peak_bytes(with_fixed_effects, 1_000_000, panel)
    yield memory_ratio("Its memory beyond the table, to 1 GB", (peak, 1e9), 1)
    yield ratio("Time, 50,000 levels to 5,000", (own, with_fewer), 2)


def crossed(n):
    """The panel, with a second factor that also confounds."""
    data, rng = panel(n), np.random.default_rng(1)
    market = rng.integers(500 if n <= 100_000 else 10_000, size=n)
    effect = rng.normal(size=10_000)[market]
    a = np.where(rng.random(n) < 0.2, effect > 0, data.a)
    return data.assign(market=market, a=a, y=data.y + a - data.a + effect)


def with_two_factors(data, **options):
    formula = "y ~ a | x0 + x1 + x2 + x3 + x4 + C(firm) + C(market)"
    return ours(data, formula, cluster="firm", **options)


def two_factors():
    for n, levels in ((100_000, "5,000 and 500"), (1_000_000, "50,000 and 10,000")):
        data = crossed(n)
        calls = (partial(with_two_factors, data, learner=own) for own in ("auto", "glm"))
        own, plain, peer = seconds(*calls, partial(feols, data, "firm + market"), rounds=2)
        yield ratio(f"Time to feols, {n:,} rows, {levels} levels", (own, peer), 4)
        yield ratio('The same, with learner="glm"', (plain, peer), 4)
    peak = peak_bytes(with_two_factors, 1_000_000, crossed)
    yield memory_ratio("Its memory beyond the table, to 1.5 GB", (peak, 1.5e9), 1)


def with_arms(n_arms, n):
    """Five covariates, of which one bears on the arm."""
    data, rng = panel(n), np.random.default_rng(1)
    liking = np.outer(data.x0, rng.normal(0, 0.2, n_arms)) + rng.gumbel(size=(n, n_arms))
    return data.assign(a=liking.argmax(axis=1))


def of_arms(data):
    return ours(data, "y ~ C(a) | x0 + x1 + x2 + x3 + x4")


def arms():
    makers = [partial(with_arms, n_arms) for n_arms in (50, 5)]
    pair = seconds(*(partial(of_arms, make(20_000)) for make in makers), rounds=2)
    yield ratio("Time, 50 arms to 5, 20,000 rows", pair, 12)
    yield memory_ratio("Their memory", [peak_bytes(of_arms, 20_000, make) for make in makers], 12)


def surveys():
    data, rng = table(20_000), np.random.default_rng(1)
    weights, calls = rng.lognormal(0, 0.5, len(data)), []
    for count in (100, 60, 1000):
        site = rng.integers(count, size=len(data))
        calls.append(partial(ours, data, weights=weights, cluster=site, strata=site // 2))
    hundred, sixty, thousand = seconds(*calls, rounds=2)
    yield ratio("Time, a survey of 100 clusters to one of 1,000", (hundred, thousand), 2)
    yield ratio("The same with 60 clusters, which are refitted", (sixty, thousand), "")


def _spin():
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        pass


def scale():
    million, large = table(1_000_000), table(10_000_000)
    sizes = [partial(ours, data) for data in (large, million)]
    yield ratio("Time, 10,000,000 rows to 1,000,000", seconds(*sizes, rounds=2), 12)
    pair = seconds(*sizes, rounds=1, clock=lambda: os.times().user)
    yield ratio("The same, without the kernel's time", pair, "")
    del large, sizes
    peak, design = peak_bytes(ours, 10_000_000), 10_000_000 * 22 * 8
    pair = (peak, peak_bytes(ours, 1_000_000))
    yield memory_ratio("Memory, 10,000,000 rows to 1,000,000", pair, 12)
    yield memory_ratio("Memory to design matrix, 10,000,000 rows", (peak, design), 2)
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


def imports():
    """Both packages are compiled first, as pip leaves them."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        calls = (
            partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True, env=env)
            for name in ("tmleformula", "formulaic")
        )
        yield ratio("Time to import, to formulaic's", seconds(*calls, rounds=8), 1.25)


def threads():
    million = table(1_000_000)
    pair = seconds(partial(ours, million), partial(on_one_thread, million))
    yield ratio("Time to one thread, 1,000,000 rows", pair, "")
    spinner = SPAWN.Process(target=_spin, daemon=True)
    spinner.start()
    (busy,) = seconds(partial(ours, million))
    spinner.terminate()
    yield ratio("The same, while another process holds a core", (busy, pair[1]), 1.25)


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
    every = (peers, checks, fixed_effects, two_factors, arms, surveys, threads, scale)
    every += (imports, learners, refusals)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    warnings.simplefilter("ignore")
    for name in parser.parse_args().parts or parts:
        print(
            tabulate(parts[name](), "keys", "pipe", disable_numparse=True), end="\n\n", flush=True
        )


if __name__ == "__main__":
    main()
