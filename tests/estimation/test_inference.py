"""Intervals, p-values, joint tests and the bootstrap."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import special, stats

from tests.data import NHEFS, assert_same, load, simulated
from tmleformula import EstimationError, TMLEError, tmle

DATA = simulated(400)


def test_normal_quantiles():
    result = tmle("y ~ a | x", DATA)
    estimate, error = result.params.item(), result.bse.item()
    assert list(result.conf_int(0.1).iloc[0]) == approx(stats.norm.interval(0.9, estimate, error))
    assert result.pvalues.item() == approx(2 * stats.norm.sf(estimate / error), rel=1e-9, abs=0)


def test_degrees_of_freedom_follow_the_arm_with_the_fewest_clusters():
    result = tmle("y ~ a | x", DATA.assign(a=1 * (DATA.site < 7)), cluster="site")
    estimate, error = result.params.item(), result.bse.item()
    assert list(result.conf_int().iloc[0]) == approx(stats.t.interval(0.95, 6, estimate, error))
    assert result.pvalues.item() == approx(2 * stats.t.sf(abs(estimate) / error, 6))
    assert result.wald_test().pvalue == approx(result.pvalues.item())
    assert "P>|t|" in str(result)


def test_a_ratio_is_tested_on_the_log_scale():
    result = tmle("event ~ a | x", DATA, estimand="rr")
    log, error = np.log(result.params.item()), result.bse.item() / result.params.item()
    assert list(result.conf_int().iloc[0]) == approx(np.exp(stats.norm.interval(0.95, log, error)))
    assert result.tvalues.item() == approx(log / error)
    assert (
        result.wald_test().pvalue
        == result.wald_test("a = 1").pvalue
        == approx(result.pvalues.item())
    )
    assert result.wald_test(f"2 * a = {2 * result.conf_int().iloc[0, 0]}").pvalue == approx(0.05)
    with pytest.raises(TMLEError, match="log scale"):
        result.wald_test("a = -1")


def test_a_risk_difference_combines_the_arms_logit_limits():
    means = tmle("event ~ a", DATA, estimand="means")
    risks, errors = means.params.to_numpy(), means.bse.to_numpy()
    low, high = special.expit(
        stats.norm.interval(0.95, special.logit(risks), errors / (risks * (1 - risks)))
    )
    np.testing.assert_allclose(means.conf_int(), np.column_stack([low, high]))
    difference = risks[1] - risks[0]
    expected = [
        difference - np.hypot(risks[1] - low[1], high[0] - risks[0]),
        difference + np.hypot(high[1] - risks[1], risks[0] - low[0]),
    ]
    assert list(tmle("event ~ a", DATA, fluctuation="arms").conf_int().iloc[0]) == approx(expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tmle("event ~ a | x + z", DATA),
        lambda: tmle("I(age > 66) ~ a | x", DATA, cluster="site", estimand="att"),
        lambda: tmle("event ~ arm | x", DATA, folds=3, repeats=3),
        lambda: tmle("z ~ [took ~ offer] | x", DATA, cluster="site"),
        lambda: tmle("z ~ b | x", DATA).bootstrap(99),
    ],
)
def test_the_p_value_agrees_with_the_interval(make):
    result = make()
    for name, p_value in result.pvalues.items():
        assert result.conf_int(p_value).loc[name].abs().min() == approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "given", [None, [1, -1], ([[1, 0], [1, 1]], [0.1, -0.2]), "arm[T.none] = 2 * arm[T.talk] + 0.1"]
)
def test_wald_test_is_statsmodels(given):
    ols = smf.ols("y ~ arm", DATA).fit(cov_type="HC0")
    padded = {
        type(None): np.eye(3)[1:],
        list: [0, 1, -1],
        tuple: ([[0, 1, 0], [0, 1, 1]], [0.1, -0.2]),
        str: given,
    }[type(given)]
    expected = ols.wald_test(padded, cov_p=ols.cov_params() * 400 / 399, scalar=True)
    test = tmle("y ~ arm", DATA, vcov="hc0").wald_test(given)
    assert (test.statistic, test.pvalue) == approx((expected.statistic, expected.pvalue))
    assert "chi2" in str(test)


@pytest.mark.parametrize("given", [[1, 2, 3], "dose = 0", "", [0, 0], ([[1, 0], [1, 0]], [0, 1])])
def test_restrictions_without_meaning(given):
    with pytest.raises(TMLEError, match="r_matrix|contradict"):
        tmle("y ~ arm", DATA).wald_test(given)


@pytest.mark.parametrize("alpha", [0, 95, "0.05"])
def test_alpha_is_a_probability(alpha):
    with pytest.raises(TMLEError, match="alpha"):
        tmle("y ~ a", DATA).conf_int(alpha)


def test_the_bootstrap_agrees_with_hc3_on_nhefs():
    result = tmle(f"wt82_71 ~ qsmk | {NHEFS}", load("nhefs_complete"))
    drawn = result.bootstrap()
    assert drawn.bse.item() == approx(result.bse.item(), rel=0.1)
    assert drawn.params.item() == result.params.item()
    assert (result.cov_type, drawn.cov_type) == ("HC3", "bootstrap")


@pytest.mark.parametrize("unit", ["row", "site"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + g", {"trim": 0.3, "weights": "w"}),
        ("lost ~ [took ~ offer] | x", {"missing": "model", "by": "b"}),
        ("event ~ arm | x", {"estimand": "rr"}),
    ],
)
@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
def test_the_bootstrap_repeats_the_whole_call(formula, options, unit):
    data = DATA.assign(lost=DATA.y.where(DATA.seen), row=DATA.index)
    codes, units = data[unit].factorize()
    draws = []
    for rep in range(39):
        picked = np.random.default_rng([5, rep]).integers(len(units), size=len(units))
        rows = np.concatenate([np.flatnonzero(codes == code) for code in picked])
        draws.append(tmle(formula, data.iloc[rows], **options).params)
    cluster = None if unit == "row" else unit
    result = tmle(formula, data, cluster=cluster, **options).bootstrap(39, seed=5)
    # With 39 resamples, the 95% limits are the smallest and the largest.
    np.testing.assert_allclose(result.conf_int().T, [np.min(draws, 0), np.max(draws, 0)], 1e-6)


def test_the_bootstrap_of_cross_fitted_glms():
    result = tmle("y ~ a | x + z", DATA, folds=3)
    assert result.bootstrap(100).bse.item() == approx(result.bse.item(), rel=0.25)
    assert_same(result.bootstrap(5).with_estimand("ate"), result)


def test_failed_resamples_are_counted_or_refused():
    def with_events(count):
        return tmle(
            "event ~ a",
            DATA.assign(event=DATA.event * ((DATA.event * DATA.a).cumsum() * DATA.a <= count)),
        )

    assert "bootstrap resamples failed" in with_events(4).bootstrap(300).notes[0]
    with pytest.raises(EstimationError, match="over 5%.*no events"):
        with_events(1).bootstrap(100)


def test_the_bootstrap_is_refused_where_it_is_invalid():
    with pytest.raises(TMLEError, match="not valid with machine learners"):
        tmle("y ~ a | x", DATA, learner={"outcome": "super"}, folds=2).bootstrap()
    with pytest.raises(EstimationError, match="unbounded"):
        tmle("y ~ [took ~ b]", DATA).bootstrap()
