"""Oversized requests are refused before they allocate: here, under a cap on memory."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tmleformula import TMLEError, tmle

SUM = " + ".join(f"x{j}" for j in range(40))
CASES = {
    f"({SUM})**10": "limit of 5,000 design columns",
    SUM.replace("+", "*"): "limit of 5,000 design columns",
    f"({SUM})**2 : ({SUM})**2": "limit of 5,000 design columns",
    "x0 + " * 25_000 + "x0": "limit is 100,000",
    "(" * 51 + "x0" + ")" * 51: "limit of 50 levels",
    "I(" * 51 + "x0" + ")" * 51: "limit of 50 levels",
    "poly(x0, 1000000)": "limit of 5,000 design columns",
    "bs(x0, df=10**6)": "limit of 5,000 design columns",
    "person": "person has 1,000,000 different labels in 1,000,000 rows",
    "C(x0)": "C(x0), has 999,999",
    "C(firm):C(year)": "C(firm):C(year), has 100,000",
    "C(firm + 1000 * year, Sum)": "the limit is 5,000",
    "C(firm + 1000 * year) + C(firm, Sum)": "the limit is 500 others",
    "C(firm + 1000 * year) + C(firm + 1000 * (year % 6), Sum)": "limit is 5,000, besides factors",
}


def oversized_table():
    rng, rows = np.random.default_rng(0), np.arange(1_000_000)
    x = rng.normal(size=len(rows))
    columns = {"y": x[::-1], "a": rows % 2, "firm": rows % 1000, "year": rows // 10_000}
    columns["person"] = [f"person-{row}" for row in rng.permutation(len(rows))]
    return pd.DataFrame(columns | {f"x{j}": x for j in range(40)}, copy=False)


def refusal(terms, data):
    try:
        tmle(f"y ~ a | {terms}", data)
    except TMLEError as error:
        return str(error)
    return "no error"


def test_limits_under_a_memory_cap():
    run = subprocess.run([sys.executable, __file__], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    for message, expected in zip(run.stdout.splitlines(), CASES.values(), strict=True):
        assert expected in message


def test_a_glm_takes_one_factor_of_many_labels():
    """Each of 6,000 people has two rows in each arm, so the effect is the difference of means."""
    rng, rows = np.random.default_rng(0), np.arange(24_000)
    person, a = rows % 6000, rows // 12_000
    y = a + rng.normal(size=6000)[person] + rng.normal(size=len(rows))
    data = pd.DataFrame({"y": y, "a": a, "person": [f"person {k}" for k in person]})
    result = tmle("y ~ a | person", data)
    differences = y[a == 1] - y[a == 0]
    assert result.params.item() == approx(differences.mean(), rel=1e-9)
    # The 12,000 pairs of rows are independent, and HC3 inflates by at most 1 / (1 - 1 / 4).
    assert 0.95 < result.bse.item() / np.sqrt(2 / 12_000) < 4 / 3
    with pytest.raises(TMLEError, match="the limit is 5,000"):
        tmle("y ~ a | person", data, learner="super")


def test_a_long_formula_within_the_limits():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["y", "x"])
    data["a"] = np.arange(50) % 2
    assert (
        tmle("y ~ a | " + "x + " * 5000 + "x", data).bse.item()
        == tmle("y ~ a | x", data).bse.item()
    )


if __name__ == "__main__":
    table = oversized_table()
    if sys.platform == "linux":
        import resource

        import psutil

        cap = psutil.Process().memory_info().data + 400 * 2**20
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for case in CASES:
        print(refusal(case, table))
