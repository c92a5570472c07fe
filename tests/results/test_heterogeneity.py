"""The effect's linear fit: against DoubleML, derivatives, refits and known truths."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from pytest import approx

from tests.data import as_written, assert_same, coin, simulated
from tests.peers.stored import stored
from tmleformula import DataError, FormulaError, TMLEError

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(300, seed=2)
DATA = DATA.assign(gappy=DATA.y.where(DATA.seen), few=DATA.site % 6, stratum=DATA.site % 3)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(("case", "treatment"), [("ate", "a"), ("dose", "count")])
def test_doubleml_agrees_given_our_predictions(case, treatment):
    floor = {"propensity_bound": 0} if case == "ate" else {}
    result = as_written(
        f"y ~ {treatment} | x + z", simulated(2000, 3), folds=5, vcov="eif", **floor
    )
    fit, peer = result.heterogeneity("x + z"), stored("doubleml_sensitivity")[case]
    assert list(fit.params.index) == [treatment, f"{treatment}:x", f"{treatment}:z"]
    assert list(fit.params) == approx(peer["fit"], rel=1e-6)
    assert list(fit.bse * np.sqrt(1999 / 2000)) == approx(peer["fit errors"], rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a", {}),
        ("y ~ a", {"vcov": "eif", "by": ["b"], "trim": 0.2}),
        ("event ~ a", {"estimand": "att", "weights": "w"}),
        ("y ~ a", {"population": "overlap"}),
        ("y ~ arm", {"estimand": "means", "cluster": "site"}),
        ("y ~ a", {"cluster": "few"}),
        ("y ~ a", {"cluster": ["site", "age"]}),
        ("y ~ a", {"cluster": "few", "strata": "stratum"}),
        ("gappy ~ a", {"missing": "model"}),
        ("y ~ a", {"folds": 3, "repeats": 3}),
        ("y ~ arm", {"folds": 3, "cluster": "site"}),
        ("y ~ age", {"weights": "w"}),
        ("y ~ age", {"cluster": "site"}),
        ("y ~ age", {"folds": 3}),
    ],
)
def test_with_no_terms_it_gives_back_the_estimate(formula, options):
    result = as_written(f"{formula} | x + z + g", DATA, **options)
    assert_same(result.heterogeneity(), result, rtol=1e-6)
    assert list(result.heterogeneity().params.index) == list(result.params.index)


@pytest.mark.parametrize("wrong", ["outcome", "treatment"])
@pytest.mark.parametrize("is_dose", [False, True])
def test_either_model_may_be_wrong(wrong, is_dose):
    rng = np.random.default_rng(0)
    x, noise, wobble = rng.uniform(-2, 2, (3, 40_000))
    index = 0.5 * x + 0.5 * (x**2 - 1) * (wrong == "treatment")
    a = index + wobble if is_dose else coin(rng, index)
    y = a * (1 + 0.5 * x) + x + x**2 * (wrong == "outcome") + noise
    model = "a * x" if wrong == "treatment" and not is_dose else None
    result = as_written("y ~ a | x", {"y": y, "a": a, "x": x}, outcome_model=model)
    fit = result.heterogeneity("x")
    assert (abs(fit.params - [1, 0.5]) < 3 * fit.bse).all()
    assert fit.bse.max() < 0.03


def test_saturated_models_give_ols_with_interactions():
    result = as_written("y ~ arm | g", DATA, outcome_model="arm * g", vcov="hc0")
    fit, ols = result.heterogeneity("g"), smf.ols("y ~ arm * g", DATA).fit(cov_type="HC0")
    assert list(fit.params) == approx(list(ols.params[fit.params.index]))
    assert list(fit.bse * np.sqrt(299 / 300)) == approx(list(ols.bse[fit.params.index]))
    slopes = ", ".join(name for name in fit.params.index if ":" in name)
    statistic = ols.wald_test(slopes, scalar=True).statistic * 299 / 300
    assert f"All slopes zero:   chi2(4) = {statistic:.3f}" in str(fit)
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_each_subgroup_has_its_own_fit_and_the_callers_names_are_seen():
    def decades(age):
        return age / 10

    fit = as_written("y ~ a | x + age", DATA, by="b").heterogeneity("decades(age) + b")
    own = as_written("y ~ a | x + age", DATA[DATA.b == 1]).heterogeneity("decades(age)")
    assert list(fit.params.index[2:]) == ["a:b[1]", "a:decades(age):b[1]"]
    assert [*fit.params[2:], *fit.bse[2:]] == approx([*own.params, *own.bse])
    assert "constant or collinear: b in the group b = 0" in fit.notes[-1]


def test_after_a_bootstrap_it_says_whose_errors_they_are():
    result = as_written("y ~ a | x", DATA)
    fit = result.bootstrap(20).heterogeneity("x")
    assert_same(fit, result.heterogeneity("x"))
    assert (fit.cov_type, fit.notes) == ("HC3", [fit.notes[-1]])
    assert "not the bootstrap's" in fit.notes[-1]


@pytest.mark.parametrize("call", ["heterogeneity", "plot_heterogeneity"])
def test_what_is_refused(call):
    def ask(formula, terms, data=DATA, **options):
        return getattr(as_written(formula, data, **options), call)(terms)

    with pytest.raises(TMLEError, match="own compliers.*by="):
        ask("y ~ [took ~ offer] | x", "x")
    assert len(as_written("y ~ [took ~ offer] | x", DATA, by="b").params) == 2
    with pytest.raises(TMLEError, match=r'with_estimand\("ate"\)'):
        ask("event ~ a | x", "x", estimand="rr")
    assert getattr(as_written("event ~ a | x", DATA, estimand="rr").with_estimand("ate"), call)("x")
    with pytest.raises(FormulaError, match="'y' was not among the call's covariates"):
        ask("y ~ a | x", "y")
    lonely = DATA[
        (DATA.g != "north")
        | (DATA.a == 0)
        | (DATA.index == DATA.query("a == 1 and g == 'north'").index[0])
    ]
    with pytest.raises(DataError, match="values of g, at most one row has an outcome where a = 1"):
        ask("y ~ a | g", "g", lonely)
    with pytest.raises(DataError, match="at most one cluster"):
        ask("y ~ age | C(few)", "C(few)" if call == "heterogeneity" else "few", cluster="few")
    with pytest.raises(TMLEError, match="limit is 60"):
        ask("y ~ age | k", "k", DATA.assign(k=pd.Categorical(DATA.index % 70)))


def test_with_two_knots_the_curve_is_the_linear_fit_in_a_wider_band():
    result = as_written("y ~ a | x + z", DATA)
    ax, fit = result.plot_heterogeneity("x", knots=2), result.heterogeneity("x")
    x, drawn = ax.lines[0].get_data()
    pointwise = fit.t_test(np.column_stack([np.ones(len(x)), x]))
    assert drawn == approx(pointwise.params.to_numpy())
    assert x[[0, -1]] == approx(DATA.x.quantile([0.025, 0.975]), abs=0.1)
    vertices = ax.collections[0].get_paths()[0].vertices
    tops = pd.Series(vertices[:, 1]).groupby(vertices[:, 0]).max().to_numpy()
    widening = (tops - drawn) / (pointwise.conf_int()[1].to_numpy() - drawn)
    # Between a single interval and Scheffe's band for a whole line, sqrt(5.99) / 1.96.
    assert 1.15 < widening.min() < widening.max() < 1.32


def test_the_curve_follows_a_known_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 20_000)
    a = coin(rng, 0.5 * x)
    data = {"y": x + a * np.cos(x) + 0.3 * rng.normal(size=len(x)), "a": a, "x": x}
    grid, drawn = as_written("y ~ a | x", data).plot_heterogeneity("x", knots=5).lines[0].get_data()
    assert drawn == approx(np.cos(grid), abs=0.06)


def test_the_curve_is_for_the_rows_that_have_the_covariate():
    data = DATA.assign(x=DATA.x.where(DATA.seen))
    result = as_written("y ~ a | impute(x) + z", data)
    x, drawn = result.plot_heterogeneity("x", knots=2).lines[0].get_data()
    intercept, slope, _ = result.heterogeneity("impute(x)").params
    assert drawn == approx(intercept + slope * x)


def test_levels_get_a_point_each():
    result = as_written("y ~ a | x + g", DATA, by="b")
    ax, fit = result.plot_heterogeneity("g"), result.heterogeneity("g").params
    assert [label.get_text() for label in ax.get_xticklabels()] == ["east", "north", "south"]
    assert ax.lines[1].get_ydata() == approx(fit.iloc[3] + np.array([0, *fit[4:]]))
    assert [text.get_text() for text in ax.get_legend().texts] == ["a, b = 0", "a, b = 1"]


def test_dates_and_a_mostly_constant_covariate_are_drawn():
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.age, unit="D")
    result = as_written("y ~ a | day + spike", DATA.assign(day=day, spike=DATA.x.clip(lower=1)))
    ax = result.plot_heterogeneity("day")
    in_days = as_written("y ~ a | age + spike", DATA.assign(spike=DATA.x.clip(lower=1)))
    ages, expected = in_days.plot_heterogeneity("age").lines[0].get_data()
    assert ax.lines[0].get_ydata() == approx(expected)
    assert ax.lines[0].get_xdata()[0] == day[DATA.age == ages[0]].iloc[0]
    assert result.plot_heterogeneity("spike").lines[0].get_xdata()[0] == 1
