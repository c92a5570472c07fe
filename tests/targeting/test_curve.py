"""A curve's targeting and influence values, against longhand versions, derivatives and refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.data import as_written
from tests.survival_data import censored

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = censored()
FORMULA = "Surv(time, died) ~ a | x + z"


def derivative_and_influence(read, formula=FORMULA, data=DATA, weighted=False, **options):
    """What `read` gives, differentiated as all weights move along a random direction."""
    # The influence function holds floors fixed, so the derivative must too.
    options = {"times": [0.5, 1.5], "propensity_bound": 0.001, "vcov": "hc0"} | options
    weights = data.w.to_numpy() if weighted else np.ones(len(data))
    direction, step = np.random.default_rng(0).normal(size=len(data)), 1e-4
    low, middle, high = (
        read(as_written(formula, data, weights=weights * (1 + size * direction), **options))
        for size in (-step, 0, step)
    )
    return (high[0] - low[0]) / (2 * step), middle[1] @ direction / len(data)


def assert_exact(read=lambda res: (res.params.to_numpy(), res.influence.to_numpy().T), **options):
    derivative, influence = derivative_and_influence(read, **options)
    assert_allclose(influence, derivative, atol=2e-5 * np.abs(derivative).max())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimand": "rr", "weighted": True},
        {"estimand": "rmst", "weighted": True},
        {"estimand": "att", "propensity_bound": 0.45},
        {"estimand": "means", "propensity_bound": 0.25},
        {"population": "overlap", "weighted": True},
        {"missing_model": "a * x", "outcome_model": "a * x + g", "treatment_model": "z"},
        {"formula": "Surv(time, died) ~ arm | x + g", "estimand": "or", "population": "talk"},
        {"formula": "Surv(np.ceil(4 * time) / 4, died) ~ a | x", "by": "b", "estimand": "rmst"},
        {"data": censored(600), "estimand": "rmst"},  # Its cuts are quantiles.
    ],
    ids=lambda options: ",".join(options),
)
def test_hc0_is_the_derivative(options):
    assert_exact(**options)


def test_so_it_is_for_the_comparators_and_the_whole_curve():
    from tmleformula.designs import survival
    from tmleformula.inference.estimate import stack

    def read(res):
        (run,) = res._analysis.runs
        arguments = (run.sample, run.nuisances.repeats[0], run.options)
        found = stack(
            [*survival.comparators(*arguments).values(), survival.risk_curves(*arguments)]
        )
        return found.value, found.row_influence()

    assert_exact(read, weighted=True, propensity_bound=0.2)


def longhand(data, n_periods):
    """The recipe on a table with a row for each person and period, by statsmodels."""
    long = data.merge(pd.DataFrame({"k": range(1, n_periods + 1)}), how="cross")
    long["y"] = 1.0 * ((long.time == long.k) & (long.died == 1))
    long["lost"] = 1.0 * ((long.time == long.k) & (long.died == 0))
    at_risk = long[long.k <= long.time]
    event = smf.logit("y ~ C(k) * a + x + z", at_risk).fit(disp=0)
    staying = at_risk[(at_risk.y == 0) & (at_risk.k < n_periods)]
    censoring = smf.logit("lost ~ C(k) * a + x", staying).fit(disp=0)
    propensity, risks = smf.logit("a ~ x + z", data).fit(disp=0).predict(), []
    for arm in (0, 1):

        def by_period(model, table, arm=arm):
            return model.predict(table.assign(a=arm)).to_numpy().reshape(len(data), -1)

        initial = by_period(event, long)
        uncensored = np.cumprod(1 - by_period(censoring, long[long.k < n_periods]), axis=1)
        weights = 1 / np.c_[np.ones(len(data)), uncensored].T / np.abs(1 - arm - propensity)
        own, hazard = ((long.a == arm) & (long.k <= long.time)).to_numpy(), initial
        offset = np.log(initial / (1 - initial)).ravel()
        for _ in range(12):
            survival = np.cumprod(1 - hazard, axis=1)
            clever = survival[:, None] / survival[:, :, None] * np.triu(np.ones(n_periods))
            clever = clever.reshape(len(long), n_periods)
            step = sm.GLM(
                long.y[own],
                clever[own],
                sm.families.Binomial(),
                offset=offset[own],
                var_weights=weights.T.ravel()[own],
            ).fit()
            hazard = step.predict(clever, offset=offset).reshape(initial.shape)
        risks.append(1 - np.cumprod(1 - hazard, axis=1).mean(axis=0))
    return np.array(risks)


def test_the_curves_are_the_recipe_on_person_periods():
    data = censored(600).assign(time=lambda d: np.ceil(2 * d.time))
    formula, options = "Surv(time, died) ~ a | x + z", {"times": 4, "propensity_bound": 0}
    res = as_written(formula, data, missing_model="a + x", **options)
    assert_allclose(res.curves().risk, longhand(data, 4).ravel(), atol=1e-7)


@pytest.mark.parametrize(
    ("covariates", "assigned"), [("x + z", False), ("x + z + size", True), ("x + C(site)", False)]
)
def test_cluster_hc3_is_close_to_real_refits(covariates, assigned):
    rng = np.random.default_rng(0)
    data = censored(900).assign(time=lambda d: np.ceil(4 * d.time))
    shares = rng.lognormal(0, 0.6, 20)
    data["site"] = rng.choice(20, len(data), p=shares / shares.sum())
    data["size"] = np.log(shares)[data.site]
    data["time"] += data.site % 3  # So that the clusters differ.
    if assigned:
        data["a"] = data.site % 2
    formula = f"Surv(time, died) ~ a | {covariates}"
    options = {"times": 6, "propensity_bound": 0.01}
    without = [
        as_written(formula, data[data.site != site], vcov="eif", **options).params
        for site in range(20)
    ]
    expected = np.sqrt(19 * np.var(without))
    assert_allclose(as_written(formula, data, cluster="site", **options).bse, expected, rtol=0.08)


def test_hc3_goes_half_way_to_leaving_out_each_row():
    data = censored(90).assign(time=lambda d: np.ceil(2 * d.time))
    formula = "Surv(time, died) ~ a | x + z + age + g"
    options = {"times": 3, "propensity_bound": 0.01, "missing_model": "x"}
    without = [
        as_written(formula, data.drop(row), vcov="eif", **options).params for row in data.index
    ]
    expected = np.sqrt((len(data) - 1) * np.var(without))
    hc0, hc3 = (
        as_written(formula, data, vcov=vcov, **options).bse.item() for vcov in ("hc0", "hc3")
    )
    assert hc0 < 0.9 * expected
    assert_allclose(hc3, np.sqrt(hc0 * expected), rtol=0.05)


def test_the_default_floor_falls_with_the_share_that_is_still_followed():
    # 99% are lost at random, so g G is near 0.005, under a floor that ignores censoring.
    data = censored(6000).assign(time=lambda d: np.ceil(d.time) + 1)
    is_lost = data.index % 100 > 0
    data = data.assign(time=data.time.mask(is_lost, 1), died=data.died.mask(is_lost, 0))
    options = {"times": 2, "outcome_model": "a", "missing_model": "a", "treatment_model": "b"}
    found, unfloored = (as_written(FORMULA, data, propensity_bound=b, **options) for b in (None, 0))
    assert_allclose(found.params, unfloored.params)


def test_kaplan_meiers_jackknife_of_a_few_unequal_clusters():
    data = censored(900).assign(time=lambda d: np.ceil(4 * d.time) + d.site % 3)
    data["site"] = np.sqrt(data.site * 2).astype(int)
    formula, options = "Surv(time, died) ~ a", {"times": 6, "estimand": "means"}
    without = [
        as_written(formula, data[data.site != s], **options).params for s in data.site.unique()
    ]
    expected = np.sqrt((len(without) - 1) * np.var(without, axis=0))
    errors = as_written(formula, data, cluster="site", **options).compare().std_error
    for name in ("Kaplan-Meier", "TMLE"):
        assert_allclose(errors[name], expected, rtol=0.05)
