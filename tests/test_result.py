"""The result object, its comparisons and diagnostics, and other packages' tables."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.iolib.summary2 import summary_col

from tests.data import simulated
from tmleformula import datasets, table_stats, tmle

DATA = simulated(400)
FORMULA = "y ~ a | x + z + g"
HANDED_OUT = [
    *(lambda r, name=name: getattr(r, name) for name in ("params", "bse", "tvalues", "pvalues")),
    lambda r: r.predictions,
    lambda r: r.influence,
    lambda r: r.learner_weights,
    lambda r: r.conf_int(),
    lambda r: r.cov_params(),
    lambda r: r.summary_frame(),
    lambda r: r.compare(),
    lambda r: r.balance(means=True),
    lambda r: r.heterogeneity("x").params,
    lambda r: r.sensitivity("x").benchmarks,
    lambda r: r.with_estimand("att").params,
    lambda r: r.outcome_fit().params,
]


def test_nothing_changes_a_result():
    data = DATA.set_axis(pd.Index(np.arange(400) + 5)).copy()
    result = tmle(FORMULA, data, weights="w", cluster="site")
    before = [read(result).copy(deep=True) for read in HANDED_OUT]
    for read in HANDED_OUT:
        table = read(result)
        table.iloc[:] = 0.0
        table.index.names = ["changed"] * table.index.nlevels
    result.notes.append("changed")
    result.model.exog_names.append("changed")
    data.loc[:, ["y", "x", "w"]] = 1.0
    data.loc[:, ["a", "site"]] = 1
    data.index.name = "changed"
    for copy in (result, pickle.loads(pickle.dumps(result))):
        for read, expected in zip(HANDED_OUT, before, strict=True):
            pd.testing.assert_frame_equal(pd.DataFrame(read(copy)), pd.DataFrame(expected))
        assert "changed" not in str(copy)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.params = None


def test_layout_follows_statsmodels():
    result, ols = tmle(FORMULA, DATA), smf.ols("y ~ a", DATA).fit()
    assert list(result.conf_int().columns) == list(ols.conf_int().columns)
    assert result.cov_params().loc["a", "a"] == approx(result.bse["a"] ** 2)
    assert (result.model.endog_names, result.model.exog_names, result.nobs) == ("y", ["a"], 400)
    columns = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    assert list(result.summary_frame().columns) == list(result.compare().columns) == columns
    assert str(result) == repr(result) == str(result.summary()) == result.summary().as_text()


@pytest.mark.parametrize(("treatment", "row"), [("a", "a"), ("arm", "arm[T.talk]")])
def test_summary_col_and_maketables_put_both_effects_on_one_line(treatment, row):
    from maketables import ETable

    fits = [smf.ols(f"y ~ {treatment} + x", DATA).fit(), tmle(f"y ~ {treatment} | x", DATA)]
    line = summary_col(fits, stars=False).tables[0].loc[row]
    assert list(line) == [f"{fit.params[row]:.4f}" for fit in fits]
    lines = ETable(fits, coef_fmt="b:.4f").make(type="tex").splitlines()
    assert any(all(f"{fit.params[row]:.4f}" in line for fit in fits) for line in lines)
    assert fits[1].params.index.name is None


def test_the_foot_of_a_maketables_table():
    from maketables import ETable

    fits = [smf.ols("y ~ a", DATA).fit(), tmle("y ~ a | x", DATA), tmle("event ~ a", DATA, by="b")]
    controls, treated = DATA[DATA.a == 0], DATA[DATA.a == 1]
    assert table_stats(fits) == {
        "Reference mean": ["-", f"{controls.y.mean():.2f}", f"{controls.event.mean():.4f}"],
        "Events (reference)": ["-", "-", f"{controls.event.sum()} of {len(controls)}"],
        "Events (treated)": ["-", "-", f"{treated.event.sum()} of {len(treated)}"],
    }
    latex = ETable(fits, custom_model_stats=table_stats(fits)).make(type="tex")
    assert f"Reference mean & - & {controls.y.mean():.2f} & " in latex


@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize("vcov", ["hc0", "hc3"])
def test_unadjusted_and_ols_are_statsmodels(estimand, vcov):
    table = tmle(
        FORMULA, DATA, weights="w", estimand=estimand, vcov=vcov, outcome_model="a * x"
    ).compare()
    for name, formula in (("Unadjusted", "y ~ a"), ("OLS", "y ~ a + x + z + g")):
        expected = smf.wls(formula, DATA, weights=DATA.w).fit(cov_type=vcov.upper())
        assert table.estimate[name] == approx(expected.params["a"])
        assert table.std_error[name] == approx(expected.bse["a"] * np.sqrt(400 / 399), rel=1e-6)


def test_comparators_for_the_treated_by_hand():
    result = tmle(FORMULA, DATA, estimand="att", outcome_model="a * x")
    p, treated = result.predictions, DATA.a == 1
    odds = (p.propensity / (1 - p.propensity))[~treated]
    plug_in = (p["initial[1]"] - p["initial[0]"])[treated].mean()
    expected = {
        "G-computation": plug_in,
        "IPW": DATA.y[treated].mean() - np.average(DATA.y[~treated], weights=odds),
        "AIPW": plug_in - (odds * (DATA.y - p["initial[0]"])).sum() / treated.sum(),
        "TMLE": result.params.item(),
    }
    assert result.compare().estimate[2:].to_dict() == approx(expected)


def test_what_compare_leaves_out():
    table = tmle("event ~ a | x", DATA, learner="super", folds=2, estimand="rr").compare()
    assert "OLS" not in table.index
    assert list(table.index[table.std_error.isna()]) == ["G-computation", "IPW"]
    assert list(table.estimate[1:]) == approx([table.estimate["TMLE"]] * 4, rel=0.15)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_balance_by_hand(estimand):
    result = tmle(FORMULA, DATA, estimand=estimand, learner="glm")
    g, arms = result.predictions.propensity, [DATA.a == 0, DATA.a == 1]
    weights = {"ate": 1, "att": g, "atc": 1 - g}[estimand] / np.where(DATA.a, g, 1 - g)
    assert list(result.predictions.weight) == approx(list(weights))
    x_name, z_name, east, *others = result.balance().index
    assert [x_name, z_name, *others] == ["x", "z", "g[T.north]", "g[T.south]"]
    for name, x in (("x", DATA.x), (east, DATA.g == "east"), ("g[T.south]", DATA.g == "south")):
        variances = [x[arm].var() for arm in arms]
        spread = np.sqrt(
            {"ate": np.mean(variances), "att": variances[1], "atc": variances[0]}[estimand]
        )
        means = [[x[arm].mean(), np.average(x[arm], weights=weights[arm])] for arm in arms]
        assert list(result.balance().loc[name]) == approx(np.diff(means, axis=0)[0] / spread)
        columns = ["before[0]", "after[0]", "before[1]", "after[1]"]
        assert list(result.balance(means=True).loc[name, columns]) == approx(np.ravel(means))
    sizes = [
        f"{weights[arm].sum() ** 2 / (weights[arm] ** 2).sum():.0f} of {arm.sum()}" for arm in arms
    ]
    assert f"{sizes[0]} (a = 0), {sizes[1]} (a = 1)" in str(result)


def test_a_saturated_propensity_balances_every_contrast():
    table = tmle("y ~ arm | g", DATA, by="b", treatment_model="g * b").balance()
    assert table.index.get_level_values("term").nunique() == 4
    assert table.after.abs().max() < 1e-9 < 0.1 < table.before.abs().max()


def test_the_simulated_dataset():
    data = datasets.exercise_depression(300_000, seed=1)
    outcome = smf.ols("depression ~ exercise * antidepressant + sex + therapy", data).fit()
    assert list(outcome.params) == approx([24, -3, -6, -1.5, 3, -4], abs=0.15)
    assert outcome.scale == approx(4.5**2, rel=0.01)
    treatment = smf.logit("exercise ~ sex + therapy + antidepressant", data).fit(disp=False)
    assert list(treatment.params) == approx([-0.5, 0.75, 1, 1.5], abs=0.04)
    assert datasets.exercise_depression(9, seed=1).equals(datasets.exercise_depression(9, seed=1))


def test_heavy_libraries_are_imported_only_when_used():
    code = (
        "import sys, tmleformula as t; print(t.tmle('depression ~ exercise | .', "
        "t.datasets.exercise_depression()), file=sys.stderr); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"statsmodels", "sklearn", "matplotlib", "joblib", "scipy.stats", "tqdm"}
    assert heavy.isdisjoint(loaded.stdout.split())
