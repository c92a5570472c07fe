"""Many arms: their shortcuts, their checks, and what the summary says of them."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.data import assert_same, expit
from tmleformula import OverlapWarning, tmle
from tmleformula.engine.rows import Rows


def with_arms(n_arms, n, seed=0, confounding=0.4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    liking = np.outer(x, np.linspace(-confounding, confounding, n_arms))
    a = (liking + rng.gumbel(size=(n, n_arms))).argmax(axis=1)
    y = a / n_arms + x + rng.normal(size=n)
    lost = np.where(rng.random(n) < expit(0.7 * x - 1.5), np.nan, y)
    return pd.DataFrame({"x": x, "a": a, "y": y, "lost": lost, "site": rng.integers(40, size=n)})


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"fluctuation": "weighted"}])
def test_one_line_for_each_arm_gives_what_all_pairs_do(options, monkeypatch):
    data, options = with_arms(7, 2000), options | {"missing": "model"}
    by_line = tmle("lost ~ C(a) | x", data, **options)
    monkeypatch.setattr(Rows, "is_mixed", property(lambda _: True, lambda *_: None), raising=False)
    assert_same(tmle("lost ~ C(a) | x", data, **options), by_line, 1e-10)


@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
def test_a_model_in_each_of_many_arms_seldom_gains_terms_by_chance():
    fits = (tmle("lost ~ C(a) | x", with_arms(20, 4000, s), missing="model") for s in range(12))
    gained = sum("(" in fit.formulas["treatment_model"] for fit in fits)
    assert gained <= 2  # At 5% in each arm, about 5 of them would.


def test_the_advised_trim_leaves_rows_and_ends_the_warning():
    data = with_arms(12, 4000, confounding=1.5)
    with pytest.warns(OverlapWarning) as caught:
        res = tmle("y ~ C(a) | x", data)
    trim = float(re.search(r"trim=([\d.]+\d)", str(caught[0].message))[1])
    assert tmle("y ~ C(a) | x", data, trim=trim).nobs > len(data) / 4
    assert dict(res.summary().facts)["Effective size"].count("(C(a) = ") == 2
    assert dict(res.summary(details=True).facts)["In each arm"].count("(C(a) = ") == 12
