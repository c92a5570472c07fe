"""What is read off a survival curve: any horizons, areas, quantiles, slopes and pictures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pytest import approx

from tests.data import as_written, assert_same
from tests.survival_data import censored, prisoners, with_causes
from tmleformula import TMLEError, pool, tmle

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = with_causes(600)
FORMULA = "Surv(time, died) ~ a | x + z"
COMPETING = "Surv(time, cause == 1, competing=cause == 2) ~ a | x + z"


def fit(formula=FORMULA, data=DATA, **options):
    return as_written(formula, data, **{"times": [0.5, 1.5]} | options)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "b", "estimand": "rr"},
        {"cluster": ["site", "age"], "estimand": "rmst"},
        {"strata": "g", "weights": "w", "estimand": "means"},
        {"formula": "y + Surv(time, died) ~ arm | x"},
    ],
    ids=str,
)
def test_a_risk_does_not_depend_on_the_other_horizons(options):
    few, many = fit(**options), fit(times=np.arange(25, 151) / 100, **options)
    assert_allclose(many.summary_frame().loc[few.params.index], few.summary_frame(), rtol=1e-8)
    assert_allclose(many.df[few.params.index], few.df)
    assert many.notes == few.notes
    if "cluster" not in options:
        names = few.params.index
        assert_allclose(many.cov_params().loc[names, names], few.cov_params(), atol=1e-12)


def test_the_allowance_of_a_horizon_is_its_own():
    is_cut = (DATA.g == DATA.g[0]) & (DATA.a == 1)
    data = DATA.assign(time=DATA.time.mask(is_cut, 0.7), died=DATA.died.mask(is_cut, 0))
    alone, both = (
        fit("Surv(time, died) ~ a | x + g", data, times=own) for own in (0.5, [0.5, 1.5])
    )
    assert_allclose(both.conf_int().iloc[0], alone.conf_int().iloc[0])
    assert (np.diff(both.conf_int())[:, 0] / both.bse > 4.5).tolist() == [False, True]


def test_too_many_horizons():
    with pytest.raises(
        TMLEError, match="2,001 horizons, and the limit for these rows and arms is 2,000"
    ):
        fit(times=np.linspace(0.5, 1.5, 2001))


@pytest.mark.parametrize("kind", ["heaps", "gap"])
def test_a_restricted_mean_without_censoring_is_a_mean(kind):
    data, rng = censored(3000), np.random.default_rng(0)
    days = 1000 + 100 * data.time
    if kind == "heaps":
        days = np.where(
            rng.random(3000) < 0.02, 900 * data.time, 365 * np.ceil(900 * data.time / 365)
        )
    data = data.assign(time=days, died=1)
    res = tmle("Surv(time, died) ~ a", data, times=1200, estimand="rmst")
    by_arm = data.time.clip(upper=1200).groupby(data.a)
    assert res.params.item() == approx(by_arm.mean().diff()[1])
    assert res.bse.item() == approx(np.hypot(*by_arm.sem()), rel=1e-3)


def test_curves_run_for_as_long_as_enough_are_at_risk():
    res = fit(times=0.2)
    last = res.curves().groupby("term").tail(1)
    assert 10 <= last.at_risk.min() <= 12
    assert res.curves(until=1).index[-1][1] == 1
    with pytest.raises(TMLEError, match="until must be a time from"):
        res.curves(until=100)


def test_quantiles_without_censoring_are_the_samples():
    data = censored(2000).assign(died=1)
    res, levels = tmle("Surv(time, died) ~ a", data), [0.25, 0.5]
    expected = [
        np.quantile(own, levels, method="averaged_inverted_cdf")
        for _, own in data.time.groupby(data.a)
    ]
    found = res.quantiles(levels)
    assert list(found.params.index) == ["a:quantile[0.25]", "a:quantile[0.5]"]
    assert_allclose(found.params, np.diff(expected, axis=0)[0])
    rng = np.random.default_rng(0)
    draws = [
        np.median(rng.choice(own, (2000, len(own))), axis=1) for _, own in data.time.groupby(data.a)
    ]
    assert found.bse.iloc[1] == approx((draws[1] - draws[0]).std(), rel=0.15)


def test_a_quantile_on_a_heap_reaches_the_next_one():
    data = pd.DataFrame(
        {"t": np.tile(np.repeat([1, 2, 3], [102, 58, 40]), 2), "a": np.repeat([0, 1], 200)}
    )
    found = tmle("Surv(t, t > 0) ~ a", data, times=1, estimand="means").quantiles()
    assert found.params.tolist() == [1, 1]
    assert_allclose(found.conf_int()[1], 2)


def test_quantiles_that_cannot_be_had():
    res = tmle("Surv(time, event) ~ arm", prisoners())
    with pytest.raises(TMLEError, match="reaches only 0.3.* no quantile 0.5"):
        res.quantiles()
    with pytest.raises(TMLEError, match="between 0 and 1"):
        res.quantiles(50)
    assert "ends before the upper limit" in res.quantiles(0.37).notes[-1]


def test_quantiles_in_subgroups_are_those_of_their_own_calls():
    both, alone = fit(by="b").quantiles(0.3), fit(data=DATA[DATA.b == 1]).quantiles(0.3)
    assert_allclose(both.summary_frame().loc["a:quantile[0.3]:b[1]"], alone.summary_frame().iloc[0])
    assert "Equal effects" in dict(both.summary().facts)


@pytest.mark.parametrize("formula", [FORMULA, COMPETING, "Surv(entry, time, died) ~ arm | x"])
def test_the_fit_on_an_intercept_is_the_result(formula):
    res = fit(formula, vcov="hc0")
    found = res.heterogeneity("1")
    assert list(found.params.index) == list(res.params.index)
    assert_allclose([found.params, found.bse], [res.params, res.bse], rtol=1e-7)


def test_in_one_period_slopes_and_bounds_are_a_binary_outcomes():
    data, options = DATA.assign(time=1), {"vcov": "hc0", "fluctuation": "weighted"}
    res = fit("Surv(time, event) ~ a | x + z", data, times=1, **options)
    binary = as_written("event ~ a | x + z", data, **options)
    assert_same(res.heterogeneity("x"), binary.heterogeneity("x"), rtol=1e-6)
    found, expected = res.sensitivity("x"), binary.sensitivity("x")
    assert_allclose(
        [found.e_value, found.e_value_ci], [expected.e_value, expected.e_value_ci], rtol=1e-6
    )
    assert_allclose(found.robustness_value, expected.robustness_value, rtol=0.02)
    assert_allclose(found.benchmarks.change, expected.benchmarks.change, rtol=1e-5)


def test_an_e_value_for_each_horizon():
    ratios = 1 / fit(COMPETING, estimand="rr").params
    assert_allclose(fit(COMPETING).sensitivity().e_value, ratios + np.sqrt(ratios * (ratios - 1)))


def test_curves_pool_by_rubins_rules():
    results = [fit(COMPETING, DATA.assign(z=np.roll(DATA.z, shift))) for shift in (0, 1, 2)]
    pooled = pickle.loads(pickle.dumps(pool(results)))
    risks, errors = (np.array([r.curves()[c] for r in results]) for c in ("risk", "std_error"))
    assert_allclose(pooled.curves().risk, risks.mean(axis=0))
    total = (errors**2).mean(axis=0) + 4 / 3 * risks.var(axis=0, ddof=1)
    assert_allclose(pooled.curves().std_error, np.sqrt(total))
    assert_allclose(pooled.plot_curves().lines[0].get_ydata()[1:-1], pooled.curves().risk["a[0]"])


def test_survival_is_drawn_free_of_every_cause():
    res = fit(COMPETING)
    ax = res.plot_curves(kind="survival")
    assert ax.lines[1].get_drawstyle() == "steps-post"
    assert_allclose(ax.lines[1].get_ydata()[:-1], [1, *res.curves().survival["a[1]"]])
    assert "any event" in ax.get_ylabel()


def test_panels_for_subgroups_and_for_stacked_causes():
    res = fit(COMPETING, by="b")
    assert [ax.get_title() for ax in res.plot_curves().figure.axes] == ["b = 0", "b = 1"]
    figure, (_, mine) = pyplot.subplots(2)
    assert res.plot_curves(mine, kind="stacked") is mine
    assert [ax.get_title() for ax in figure.axes[1:3]] == ["a = 0, b = 0", "a = 1, b = 0"]
    top = mine.collections[1].get_paths()[0].vertices[:, 1].max()
    assert top == approx(1 - res.curves().survival["a[0]:b[0]"].iloc[-1])
