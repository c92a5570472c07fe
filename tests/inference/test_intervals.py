"""Intervals, p-values, combinations and joint tests."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

from tests.data import as_written, coin, load, simulated
from tests.studies import notes
from tmleformula import TMLEError

DATA = simulated(400)


def test_normal_quantiles():
    result = as_written("y ~ a | x", DATA, vcov="hc0")
    estimate, error = result.params.item(), result.bse.item()
    assert list(result.conf_int(0.1).iloc[0]) == approx(stats.norm.interval(0.9, estimate, error))
    assert result.pvalues.item() == approx(2 * stats.norm.sf(estimate / error), rel=1e-9, abs=0)


@pytest.mark.parametrize(("treated", "sites"), [(4, 8), (7, 30), (2, 30)])
def test_treated_clusters_have_welchs_degrees_of_freedom(treated, sites):
    data = DATA.assign(site=DATA.index % sites, a=lambda d: 1 * (d.site < treated))
    result = as_written("y ~ a | x", data, cluster="site")
    equally_noisy = (stats.zscore(np.arange(n), ddof=1) for n in (treated, sites - treated))
    df = stats.ttest_ind(*equally_noisy, equal_var=False).df
    estimate, error = result.params.item(), result.bse.item()
    assert list(result.conf_int().iloc[0]) == approx(stats.t.interval(0.95, df, estimate, error))
    assert result.pvalues.item() == approx(2 * stats.t.sf(abs(estimate) / error, df))
    assert result.wald_test().pvalue == approx(result.pvalues.item())
    assert "P>|t|" in str(result)


def test_a_ratio_is_tested_on_the_log_scale():
    result = as_written("event ~ a | x", DATA, estimand="rr", vcov="hc0")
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


@pytest.mark.parametrize(
    "make",
    [
        lambda: as_written("event ~ a | x + z", DATA),
        lambda: as_written("I(age > 66) ~ a | x", DATA, cluster="site", estimand="att"),
        lambda: as_written("event ~ arm | x", DATA, folds=3, repeats=3),
        lambda: as_written("z ~ [took ~ offer] | x", DATA, cluster="site"),
        lambda: as_written("z ~ b | x", DATA).bootstrap(99),
    ],
)
def test_the_p_value_agrees_with_the_interval(make):
    result = make()
    for (name, p_value), row in zip(
        result.pvalues.items(), np.eye(len(result.params)), strict=True
    ):
        assert result.conf_int(p_value).loc[name].abs().min() == approx(0, abs=1e-9)
        assert result.wald_test(row).pvalue == approx(p_value) == result.t_test(row).pvalues.item()
        for limit in result.conf_int(0.1).loc[name]:
            assert result.wald_test((-2 * row, -2 * limit)).pvalue == approx(0.1)


@pytest.mark.parametrize(
    "given", [None, [1, -1], ([[1, 0], [1, 1]], [0.1, -0.2]), "arm[T.peer] = 2 * arm[T.talk] + 0.1"]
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
    test = as_written("y ~ arm", DATA, vcov="hc0").wald_test(given)
    assert (test.statistic, test.pvalue) == approx((expected.statistic, expected.pvalue))
    assert "chi2" in str(test)


@pytest.mark.parametrize("given", [[1, 2, 3], "dose = 0", "", [0, 0], ([[1, 0], [1, 0]], [0, 1])])
def test_restrictions_without_meaning(given):
    with pytest.raises(TMLEError, match="r_matrix|contradict"):
        as_written("y ~ arm", DATA).wald_test(given)


@pytest.mark.parametrize("alpha", [0, 95, "0.05"])
def test_alpha_is_a_probability(alpha):
    with pytest.raises(TMLEError, match="alpha"):
        as_written("y ~ a", DATA).conf_int(alpha)


def test_degrees_of_freedom_count_the_rows_that_carry_the_weight():
    result = as_written("y ~ a | x", DATA)
    squares = result.predictions.weight**2
    df = squares.sum() ** 2 / (squares**2).sum() - 1
    assert result.df.item() == approx(df)
    expected = stats.t.interval(0.95, df, result.params.item(), result.bse.item())
    assert list(result.conf_int().iloc[0]) == approx(expected)
    assert "degrees of freedom" not in str(result)


def test_a_skewed_outcome_costs_no_degrees_of_freedom():
    result = as_written("I(exp(2 * z)) ~ b", DATA[:100].assign(b=np.arange(100) % 2))
    assert result.df.item() == approx(99)


def test_one_household_carries_the_variance_of_the_401k_effect():
    data = load("pension").rename(index="household {}".format)
    result = as_written("nettfa ~ e401k | inc + age + marr + fsize", data)
    squares = result.influence["e401k"] ** 2
    note = (
        f"The row with the index {squares.idxmax()!r} carries {squares.max() / squares.sum():.0%}"
    )
    assert any(found.startswith(note) for found in result.notes)


def test_a_cluster_that_carries_the_variance_is_named():
    data = DATA.assign(y=DATA.y + 9 * DATA.a * (DATA.site == 17), site="s" + DATA.site.astype(str))
    assert (
        "The cluster site = s17 carries"
        in as_written("y ~ a | x", data[3:], cluster="site").notes[-1]
    )


@pytest.mark.parametrize("centres", [4, 10])
def test_what_the_arms_share_does_not_widen_a_risk_difference(centres):
    rng, site = np.random.default_rng(centres), np.repeat(np.arange(centres), 500)
    a = rng.integers(2, size=len(site))
    y = coin(rng, -1 + 0.3 * a + 1.2 * rng.normal(size=centres)[site])
    result = as_written("y ~ a", pd.DataFrame({"y": y, "a": a, "site": site}), cluster="site")
    for _, row in result.compare().iterrows():
        plain = stats.t.interval(0.95, centres - 1, row.estimate, row.std_error)
        assert [row.conf_low, row.conf_high] == approx(plain, abs=0.1 * row.std_error)
    assert result.wald_test().pvalue == approx(result.pvalues.item(), rel=1e-12)


def test_t_test_is_statsmodels():
    ols, given = smf.ols("y ~ arm", DATA).fit(cov_type="HC0"), "2 * arm[T.talk] - arm[T.peer] = 1"
    expected = ols.t_test(given, cov_p=ols.cov_params() * 400 / 399)
    result = as_written("y ~ arm", DATA, vcov="hc0").t_test(given)
    np.testing.assert_allclose(result.summary_frame(), expected.summary_frame())
    assert list(result.params.index) == ["2 * arm[T.talk] - arm[T.peer]"]
    assert result.wald_test().pvalue == approx(expected.pvalue)


@pytest.mark.parametrize("estimand", ["ate", "rr"])
@pytest.mark.parametrize("resampled", [False, True])
def test_a_contrast_of_two_arms_is_a_change_of_reference(estimand, resampled):
    first, second = (
        as_written("y ~ arm | x", DATA, estimand=estimand, reference=name)
        for name in ("drug", "peer")
    )
    if resampled:
        first, second = first.bootstrap(19), second.bootstrap(19)
    contrast = first.t_test("arm[T.talk] - arm[T.peer]")
    np.testing.assert_allclose(contrast.summary_frame(), second.summary_frame()[1:], rtol=1e-6)
    assert contrast.params.index[0] == f"arm[T.talk] {'-/'[estimand == 'rr']} arm[T.peer]"


def test_simultaneous_intervals_of_independent_rows_are_sidaks():
    result = as_written("z ~ a | x", DATA, by="g")
    joint, ordered = result.simultaneous(), result.pvalues.sort_values()
    np.testing.assert_allclose(joint.conf_int(), result.conf_int(1 - 0.95 ** (1 / 3)), atol=2e-3)
    stepped = np.maximum.accumulate(1 - (1 - ordered) ** np.array([3, 2, 1]))
    assert list(joint.pvalues[ordered.index]) == approx(list(stepped), rel=0.02)
    pd.testing.assert_frame_equal(joint.summary_frame(), joint.simultaneous().summary_frame())
    pd.testing.assert_series_equal(joint.bse, result.bse)


def test_simultaneous_intervals_of_correlated_rows_cover_together():
    result = as_written("y ~ arm | x", DATA, vcov="hc0")
    joint = result.simultaneous()
    margins = joint.conf_int()[1] - joint.params
    errors = stats.multivariate_normal(cov=result.cov_params())
    assert errors.cdf(margins, lower_limit=-margins) == approx(0.95, abs=0.001)
    name = joint.pvalues.idxmin()
    assert joint.conf_int(joint.pvalues[name]).loc[name].abs().min() == approx(0, abs=1e-6)
    twice = result.t_test([[1, 0], [2, 0]])
    np.testing.assert_allclose(twice.simultaneous().conf_int(), twice.conf_int(), atol=3e-3)


def test_labelled_weights_are_matched_by_name():
    result, weights = as_written("y ~ arm", DATA), pd.Series({"arm[T.talk]": 1, "arm[T.peer]": 0})
    for given in (weights, weights.to_frame().T, {"arm[T.talk]": 1}):
        assert result.t_test(given).params.to_dict() == {"arm[T.talk]": result.params.iloc[1]}
    with pytest.raises(TMLEError, match="r_matrix"):
        result.t_test(weights.rename(str.upper))


def test_noise_alone_seldom_names_one_of_a_few_clusters():
    samples = (notes.clean(np.random.default_rng(seed), 240, clusters=8) for seed in range(40))
    assert sum(bool(as_written("y ~ a", data, cluster="site").notes) for data in samples) <= 3


def test_a_joint_test_does_not_take_its_worst_rows_degrees_of_freedom():
    data = simulated(800).assign(rare=lambda d: 1 * (d.index < 10))
    data["y"] += 0.3 * data.a * data.x
    fit = as_written("y ~ a | x + rare", data).heterogeneity("x + rare")
    slopes, covariance = fit.params[1:], fit.cov_params().iloc[1:, 1:]
    assert fit.df["a:rare"] < 10
    assert stats.chi2.sf(slopes @ np.linalg.solve(covariance, slopes), 2) < 1e-5
    assert fit.wald_test(np.eye(3)[1:]).pvalue < 1e-3
