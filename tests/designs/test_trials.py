"""Randomised trials: their estimates, the randomisation test, and attrition bounds."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

from tests.studies.random_trials import World, least_squares_widths
from tmleformula import DataError, FormulaError, TMLEError, tmle


def world(scheme="outright", n=96, outcome="normal", slopes=(0.5, 0, 0)):
    traits = {"n": n, "outcome": outcome, "scheme": scheme, "varies": False}
    return World(traits | {"r2": float(np.sum(np.square(slopes)))}, np.array(slopes))


def trial(scheme="outright", seed=0, **traits):
    return world(scheme, **traits).simulate(np.random.default_rng(seed))


def width(result):
    return np.ptp(result.conf_int().to_numpy())


def test_blocks_with_different_shares_give_the_mean_of_their_differences():
    data = trial("unequal shares")
    by_block = data.groupby(["block", "a"]).y.mean().unstack()
    res = tmle("y ~ a", data, randomized="block", fluctuation="weighted")
    assert res.compare().estimate["AIPW"] == approx((by_block[1] - by_block[0]).mean())
    assert res.params.item() == approx((by_block[1] - by_block[0]).mean(), abs=0.002)
    assert_allclose(res.predictions.propensity, np.where(data.block % 2, 0.5, 0.25))


def test_a_rare_arm_in_one_block_is_not_floored():
    rng = np.random.default_rng(0)
    a = np.r_[np.arange(200) < 2, np.arange(200) < 150] * 1
    data = pd.DataFrame({"a": a, "block": np.arange(400) // 200, "y": rng.normal(size=400)})
    assert tmle("y ~ a", data, randomized="block").predictions.weight.max() == approx(100)


def test_pairs_give_the_paired_t_test():
    data = trial("pairs", n=400)
    res, theirs = (
        tmle("y ~ a", data, randomized="block"),
        stats.ttest_rel(data.y[data.a == 1], data.y[data.a == 0]),
    )
    assert res.tvalues.item() == approx(theirs.statistic, rel=0.005)
    assert res.df.item() == theirs.df


@pytest.mark.parametrize("scheme", ["4 + 4", "cluster pairs"])
def test_clusters_that_were_assigned_give_cr2(scheme):
    data, own = trial(scheme), world(scheme)
    res = tmle("y ~ a", data, randomized="block" if own.has_blocks else True, cluster="site")
    assert width(res) == approx(least_squares_widths(own, data)[1], rel=0.01)


def test_as_written_it_is_ancova():
    data = trial(n=400)
    res = tmle("y ~ a | x0 + x1 + x2", data, randomized=True, learner="glm")
    theirs = smf.ols("y ~ a + x0 + x1 + x2", data).fit(cov_type="HC2")
    assert res.params.item() == approx(theirs.params.a)
    assert res.bse.item() == approx(theirs.bse.a, rel=0.005)
    assert_allclose(
        tmle("y ~ a | x0 + x1 + x2", data, randomized=True).outcome_fit().params, theirs.params
    )


@pytest.mark.parametrize("outcome", ["normal", "binary", "survival"])
def test_useless_covariates_cost_almost_nothing(outcome):
    own, ratios = world(n=64, outcome=outcome, slopes=[0] * 20), []
    for seed in range(12):
        data = own.simulate(np.random.default_rng(seed))
        formula, times = ("Surv(t, y) ~ a", 1) if outcome == "survival" else ("y ~ a", None)
        ratios.append(width(own.analyse(data)) / width(tmle(formula, data, times=times)))
    assert 0.95 < np.median(ratios) < 1.05


def test_a_strong_covariate_keeps_its_gain():
    own = world(n=160, slopes=[0.95, 0, 0, 0])
    data = own.simulate(np.random.default_rng(0))
    assert width(own.analyse(data)) == approx(least_squares_widths(own, data)[0], rel=0.03)


def test_a_shrunk_models_error_is_its_spread_over_trials():
    own = world(n=48, slopes=[0.18] * 20)
    found = [own.analyse(own.simulate(np.random.default_rng(seed))) for seed in range(400)]
    errors = [(res.params.item() - 0.5) / res.bse.item() for res in found]
    assert np.std(errors) == approx(1.02, abs=0.09)  # Student's, within 2.5 simulation errors.


def test_shrinkage_ignores_units_order_and_reference_levels():
    data = trial("blocks").assign(g=lambda d: np.resize(list("abcde"), len(d)))
    clean = tmle("y ~ a | x0 + x1 + g", data, randomized="block")
    other = data.assign(x0=1e6 - 1e3 * data.x0, g=data.g.replace("a", "z"), same=data.x1)
    found = tmle("y ~ a | g + block + x1 + same + x0", other.iloc[::-1], randomized="block")
    assert "Shrinkage" in str(clean)
    pd.testing.assert_frame_equal(found.summary_frame(), clean.summary_frame(), rtol=1e-6)
    again = tmle("y ~ a | x0 + x1 + g", data, randomized="block", **clean.formulas)
    assert again.params.item() == approx(clean.params.item())


def test_more_cluster_covariates_than_clusters_are_shrunk():
    own = world("4 + 4", slopes=[0] * 30)
    data = own.simulate(np.random.default_rng(0))
    res = own.analyse(data)
    assert width(res) == approx(least_squares_widths(own, data)[1], rel=0.25)
    assert res.notes == []


def test_several_columns_make_blocks_of_their_combinations():
    data = (
        trial("unequal shares")
        .eval("left = block // 2")
        .assign(right=lambda d: (d.block % 2).map({0: "x", 1: "y"}))
    )
    found = tmle("y ~ a | x0 + left", data, randomized=["left", "right"])
    clean = tmle("y ~ a | x0", data, randomized="block")
    pd.testing.assert_frame_equal(found.summary_frame(), clean.summary_frame())


def test_a_pair_that_lost_one_is_dropped_and_counted():
    data = trial("pairs")
    res = tmle("y ~ a | x0", data.assign(y=data.y.mask(data.index == 0)), randomized="block")
    assert res.params.item() == approx(
        tmle("y ~ a | x0", data[2:], randomized="block").params.item()
    )
    assert res.flow_table().frame().Total.tolist() == [96, 1, 1, 94]


def test_an_instrument_and_mediation_take_the_known_shares():
    data = trial("unequal shares", n=400).assign(
        took=lambda d: d.a * (d.x1 > -0.5), m=lambda d: d.a + d.x2
    )
    late, itt = (tmle(f"y ~ {t} | x0", data, randomized="block") for t in ("[took ~ a]", "a"))
    assert late.reduced_form().params.item() == approx(itt.params.item())
    assert late.randomization_test().pvalue == itt.randomization_test().pvalue
    parts = itt.mediation("m")
    assert parts.params.total == approx(itt.params.item())
    assert abs(parts.params.indirect) < 3 * parts.bse.indirect


def test_cluster_pairs_get_no_term_for_one_cluster():
    rng, site = np.random.default_rng(3), np.arange(400) // 20
    y = 0.4 * rng.normal(size=20)[site] + rng.normal(size=400)
    data = pd.DataFrame({"site": site, "pair": site // 2, "a": site % 2, "y": y})
    means = data.groupby("site").y.mean().to_numpy()
    res = tmle("y ~ a", data, cluster="site", randomized="pair")
    assert res.bse.item() == approx(stats.sem(means[1::2] - means[::2]), rel=0.01)


def test_one_sided_noncompliance_in_pairs_is_the_wald_ratio():
    data = trial("pairs").assign(took=lambda d: d.a * (d.x1 > -0.5))
    gaps = data.groupby("a")[["y", "took"]].mean().diff().iloc[1]
    res = tmle("y ~ [took ~ a]", data, randomized="block")
    assert res.params.item() == approx(gaps.y / gaps.took)


def welch(first, second):
    return abs(stats.ttest_ind(first, second, equal_var=False).statistic)


def test_few_clusters_get_every_assignment():
    data = trial("4 + 4")
    means, is_treated = data.groupby("site").y.mean().to_numpy(), data.groupby("site").a.max() == 1
    every = [welch(means[list(c)], np.delete(means, c)) for c in combinations(range(8), 4)]
    found = tmle("y ~ a", data, randomized=True, cluster="site").randomization_test()
    assert (found.is_exact, found.reps) == (True, 70)
    observed = welch(means[is_treated], means[~is_treated])
    assert found.pvalue == approx(np.mean(np.array(every) >= observed - 1e-9))


def test_pairs_are_permuted_as_scipy_flips_their_signs():
    data = trial("pairs", n=20)
    gaps = data.y[data.a == 1].to_numpy() - data.y[data.a == 0].to_numpy()
    theirs = stats.permutation_test([gaps], np.mean, permutation_type="samples").pvalue
    res = tmle("y ~ a", data, randomized="block")
    assert res.randomization_test(1024).pvalue == approx(theirs)
    assert res.randomization_test(999).pvalue == approx(theirs, abs=3 * np.sqrt(theirs / 999))


def test_the_test_has_its_size_where_blocks_differ_in_share_and_in_outcome():
    own, p_values = world("unequal shares", n=48), []
    for seed in range(200):
        data = own.simulate(np.random.default_rng(seed), has_effect=False)
        data = data.assign(y=np.exp(data.y) + 5 * (data.block % 2))
        p_values.append(own.analyse(data, vcov="eif").randomization_test(99, seed).pvalue)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_the_test_ignores_the_rows_order_and_names_each_row():
    data = trial(outcome="survival", n=160).assign(half=np.arange(160) % 2)
    first, second = (
        tmle("Surv(t, y) ~ a | x0", own, randomized=True, by="half", times=[0.5, 1])
        for own in (data, data.iloc[::-1])
    )
    found = first.randomization_test()
    assert list(found.pvalues.index) == list(first.params.index)
    assert found.pvalues.tolist() == second.randomization_test().pvalues.tolist()
    assert found.pvalues.min() <= found.pvalue <= 4 * found.pvalues.min() + 0.02


def test_survival_is_permuted_as_the_log_rank_test_is():
    from statsmodels.duration.survfunc import survdiff

    data = trial(outcome="survival", n=400, seed=3)
    cut = data.assign(y=data.y * (data.t <= 0.3), t=data.t.clip(upper=0.3))
    found = tmle("Surv(t, y) ~ a", data, randomized=True, times=0.3).randomization_test(9999)
    assert found.pvalue == approx(survdiff(cut.t, cut.y, cut.a)[1], abs=0.015)


def test_attrition_bounds_by_hand():
    y = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 2, 3, 4, 5, 6, 7, 8, 9, np.nan, np.nan]
    data = pd.DataFrame({"y": y, "a": [1] * 10 + [0] * 10, "x": [np.nan, *np.sin(range(19))]})
    for formula, missing in (("y ~ a", "model"), ("y ~ a | x", "drop")):
        found = tmle(formula, data, randomized=True, missing=missing).attrition_bounds().iloc[0]
        assert list(found[["lower", "upper", "trimmed_share"]]) == approx(
            [4.5 - 5.5, 6.5 - 5.5, 0.2]
        )


def test_without_attrition_the_bounds_are_the_estimate():
    for scheme, blocks in (("outright", True), ("pairs", "block"), ("unequal shares", "block")):
        res = tmle("y ~ a", trial(scheme, n=400), randomized=blocks)
        found = res.attrition_bounds().iloc[0]
        assert [found.lower, found.upper] == approx([res.params.item()] * 2, abs=0.002)
        assert found.conf_high - found.conf_low == approx(width(res), rel=0.03)


def test_attrition_limits_just_cover_an_effect_at_the_bound():
    gaps = []
    for seed in range(300):  # Only the treated with the lowest outcomes are kept by the treatment.
        rng = np.random.default_rng(seed)
        y, a = rng.normal(size=400), np.arange(400) % 2
        data = pd.DataFrame({"y": np.where((a == 1) | (y > -0.8), y, np.nan), "a": a})
        gaps.append(tmle("y ~ a", data, randomized=True).attrition_bounds().iloc[0])
    gaps = pd.DataFrame(gaps)
    assert gaps.upper.mean() == approx(0, abs=0.02)
    assert (gaps.conf_high >= 0).mean() == approx(0.95, abs=0.035)


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda d: tmle("y ~ a", d, randomized="site"), DataError, "cluster='site'"),
        (lambda d: tmle("y ~ a", d, randomized="a"), FormulaError, "randomized=True"),
        (lambda d: tmle("y ~ a", d, randomized="True"), FormulaError, "no column 'True'"),
        (lambda d: tmle("y ~ a", d, randomized=0.5), TMLEError, "must be True"),
        (lambda d: tmle("y ~ x0", d, randomized=True), TMLEError, "two or more arms"),
        (lambda d: tmle("y ~ a", d, randomized=True, treatment_model="x0"), TMLEError, "share"),
        (lambda d: tmle("y ~ a", d, randomized=True).treatment_fit(), TMLEError, "share"),
        (lambda d: tmle("y ~ a", d).randomization_test(), TMLEError, "randomized="),
        (lambda d: tmle("y ~ a", d).attrition_bounds(), TMLEError, "randomized="),
        (lambda d: tmle("y ~ a", d).baseline_table(tests=True), TMLEError, "randomized="),
    ],
)
def test_refusals_name_their_cause(call, error, says):
    with pytest.raises(error, match=says):
        call(trial("4 + 4"))
