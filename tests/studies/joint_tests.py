"""The size and the power of joint tests: python -m tests.studies.joint_tests

The rival is the F test of OLS with interactions, and HC3 errors.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from tabulate import tabulate

from tests.data import coin
from tests.studies.runner import repeat
from tmleformula import tmle

CASES = {  # The terms, and the one along which the effect may vary.
    "Normal terms": ("x + z", "x"),
    "A subgroup of 2%": ("x + rare", "x"),
    "Skewed terms": ("x + skewed + skewed_too", "x"),
    "The effect varies in the skewed one": ("x + skewed", "skewed"),
}


def rejects(terms, moderator, slope, rng, n=800):
    x, z, noise = rng.normal(size=(3, n))
    data = pd.DataFrame({"x": x, "z": z, "rare": 1 * (np.arange(n) < n // 50)})
    data["skewed"], data["skewed_too"] = rng.lognormal(0, 1, (2, n))
    data["a"] = coin(rng, 0.5 * x)
    data["y"] = data.a * (1 + slope * data[moderator] / data[moderator].std()) + x + noise
    fit = tmle(f"y ~ a | {terms}", data).heterogeneity(terms)
    ols = smf.ols(f"y ~ a * ({terms})", data).fit(cov_type="HC3", use_t=True)
    slopes = np.eye(len(ols.params))[ols.params.index.str.startswith("a:")]
    tests = fit.wald_test(np.eye(len(fit.params))[1:]), ols.wald_test(slopes, scalar=True)
    return [test.pvalue < 0.05 for test in tests]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    given, rows = parser.parse_args(), []
    for name, case in CASES.items():
        size, power = (
            repeat(name, partial(rejects, *case, slope), given.runs, given.jobs)[0].mean(axis=0)
            for slope in (0, 0.25)
        )
        rows.append([name, size[0], power[0], size[1], power[1]])
    print(tabulate(rows, ["Case", "Size", "Power", "OLS's size", "OLS's power"], "pipe", ".3f"))


if __name__ == "__main__":
    main()
