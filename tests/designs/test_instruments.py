"""Several instruments, the two stages, and the compliers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx

from tests.peers.linearmodels_iv import CASES, COVARIATES, card
from tests.peers.stored import stored
from tmleformula import DataError, EstimationError, FormulaError, TMLEError, pool, tmle

CARD = card()


def judged(seed, n=1500, judges=50, spread=0.15):
    rng = np.random.default_rng(seed)
    judge, hidden, x = rng.integers(judges, size=n), rng.normal(size=n), rng.normal(size=n)
    a = np.linspace(-1.7, 1.7, judges)[judge] * spread + hidden + x
    y = a + x + hidden + 0.3 * rng.normal(size=n)
    return pd.DataFrame({"y": y, "a": a, "x": x, "judge": judge, "court": judge // 5})


@pytest.mark.parametrize("case", CASES)
def test_two_stage_least_squares_and_its_tests_are_linearmodels(case):
    (instruments, options), theirs = CASES[case], stored("linearmodels_iv")[case]
    formula = f"lwage ~ [educ ~ {instruments}] | {COVARIATES}"
    res = tmle(formula, CARD, learner="glm", vcov="hc0", **options)
    count = CARD[options["cluster"]].nunique() if "cluster" in options else len(CARD)
    factor, first = np.sqrt(count / (count - 1)), res.first_stage()
    for estimate, error in [(res.params.item(), res.bse.item()), res.compare().loc["2SLS"][:2]]:
        assert (estimate, error) == approx((theirs["estimate"], theirs["std_error"] * factor))
    assert sorted(first.params) == approx(sorted(theirs["first_stage"]))
    assert sorted(first.bse / factor) == approx(sorted(theirs["first_stage_errors"]))
    assert f"F = {theirs['wald'] / factor**2 / len(first.params):.1f}" in str(res)
    assert res.overid_test().statistic == approx(theirs["hansen"])
    assert res.overid_test().df_denom == len(first.params) - 1


def test_the_stages_and_ols_are_statsmodels_hc3():
    res = tmle(f"lwage ~ [educ ~ nearc2 + nearc4] | {COVARIATES}", CARD, learner="glm")
    for found, response in ((res.first_stage(), "educ"), (res.reduced_form(), "lwage")):
        ols = smf.ols(f"{response} ~ nearc2 + nearc4 + {COVARIATES}", CARD).fit(cov_type="HC3")
        assert_allclose(found.params, ols.params[["nearc2", "nearc4"]])
        assert_allclose(found.bse, ols.bse[["nearc2", "nearc4"]], rtol=1e-5)
        assert found.model.endog_names == response
    ols = smf.ols(f"lwage ~ educ + {COVARIATES}", CARD).fit(cov_type="HC3")
    for result in (res, tmle(f"lwage ~ [educ ~ nearc4] | {COVARIATES}", CARD)):
        assert list(result.compare().loc["OLS"][:2]) == approx([ols.params.educ, ols.bse.educ])


def test_one_instruments_stages_are_its_own_effects():
    res = tmle(f"lwage ~ [educ ~ nearc4] | {COVARIATES}", CARD, learner="glm")
    for found, response in ((res.first_stage(), "educ"), (res.reduced_form(), "lwage")):
        alone = tmle(f"{response} ~ nearc4 | {COVARIATES}", CARD, learner="glm")
        pd.testing.assert_frame_equal(found.summary_frame(), alone.summary_frame())
    means = CARD.groupby("nearc4")[["lwage", "educ"]].mean().diff().iloc[1]
    assert res.compare().estimate["Wald ratio"] == approx(means.lwage / means.educ)


@pytest.mark.parametrize("cluster", [None, "cell"])
def test_the_default_is_the_blend_with_refits_that_leave_each_out(cluster):
    data = judged(0, n=120, judges=6, spread=1).assign(cell=np.arange(120) // 4)
    short, long = (smf.ols(f"a ~ x{more}", data).exog for more in ("", " + C(judge)"))

    def fitted(x, response, rows):
        return x @ np.linalg.lstsq(x[rows], data[response][rows], rcond=None)[0]

    units, every = data[cluster].to_numpy() if cluster else np.arange(120), np.ones(120, bool)
    index = (fitted(long, "a", every) - fitted(short, "a", every)) / 5
    for unit in np.unique(units):
        rows = units != unit
        index += 4 / 5 * (fitted(long, "a", rows) - fitted(short, "a", rows)) * ~rows
    y, a = (data[name] - fitted(short, name, every) for name in "ya")
    res = tmle("y ~ [a ~ C(judge)] | x", data, outcome_model="x", cluster=cluster)
    assert res.params.item() == approx(index @ y / (index @ a), rel=1e-5)


def test_many_weak_instruments_draw_2sls_to_ols_and_not_the_default():
    tables = pd.concat(
        tmle("y ~ [a ~ C(judge)] | x", judged(s, spread=0.25)).compare() for s in range(40)
    )
    covers = ((tables.conf_low <= 1) & (tables.conf_high >= 1)).groupby(level=0).mean()
    assert covers["2SLS"] < 0.3
    assert covers["TMLE"] >= 0.875
    assert tables.estimate["TMLE"].median() == approx(1, abs=0.08)


def test_the_interval_allows_for_the_indexs_noise():
    res = tmle("y ~ [a ~ C(judge)] | x", data := judged(1), outcome_model="x", vcov="hc0")
    v = res.predictions.instrument
    fits = [smf.ols(f"a ~ x{more}", data).fit() for more in ("", " + C(judge)")]
    short, long = (fit.resid / (1 - fit.get_influence().hat_matrix_diag) for fit in fits)
    plain = fits[0].resid - fits[1].resid
    index = plain / 49 + 48 / 49 * (short - long)
    index -= v
    errors = smf.ols("e ~ x", data.assign(e=data.y - res.params.item() * data.a)).fit().resid
    effective_f = (plain @ plain) / ((plain - short + long) @ fits[1].resid)
    error = np.linalg.norm(index * errors) / (index @ data.a) * np.sqrt(1 + 48 / 49 / effective_f)
    assert res.bse.item() == approx(error, rel=1e-3)


def test_an_instrument_that_repeats_others_changes_nothing():
    formula = "lwage ~ [educ ~ nearc2 + nearc4{}] | exper"
    clean, other = (tmle(formula.format(t), CARD) for t in ("", " + I(nearc2 - nearc4 + exper)"))
    pd.testing.assert_frame_equal(other.summary_frame(), clean.summary_frame())
    assert other.overid_test().pvalue == approx(clean.overid_test().pvalue)
    assert list(other.first_stage().params.index) == ["nearc2", "nearc4"]


def test_a_covariate_among_the_instruments_stays_a_covariate():
    found, clean = (
        tmle(f"lwage ~ [educ ~ {own}] | {COVARIATES}", CARD).summary_frame()
        for own in ("nearc4 * black", "nearc4 + nearc4:black")
    )
    pd.testing.assert_frame_equal(found, clean)


def test_the_defaults_j_is_linearmodels_continuously_updated_one():
    formula = f"lwage ~ [educ ~ nearc2 + nearc4] | {COVARIATES}"
    found = tmle(formula, CARD, outcome_model=COVARIATES).overid_test().statistic
    assert found == approx(stored("linearmodels_iv")["two"]["updated"], rel=0.002)


def test_formulas_give_the_same_estimate_and_pooling_keeps_f():
    formula = f"lwage ~ [educ ~ nearc2 + nearc4] | {COVARIATES}"
    res = tmle(formula, CARD)
    assert tmle(formula, CARD, **res.formulas).params.item() == approx(res.params.item())
    assert pool([res, res])._foot()["First-stage F"] == res._foot()["First-stage F"]


def test_without_covariates_compliers_are_weighted_by_their_own_first_stage():
    data = CARD.assign(college=1 * (CARD.educ > 12))
    found = tmle("lwage ~ [college ~ nearc4]", data).compliers("age + C(region) + IQ")

    rates, share = data.groupby("nearc4").college.mean(), data.nearc4.mean()
    signs = np.where(data.nearc4, 1 / share, -1 / (1 - share))
    moved = rates[1] - rates[0] + signs * (data.college - data.nearc4.map(rates))
    assert found.params["age"] == approx(np.average(data.age, weights=moved))
    assert found.params["C(region)[2]"] == approx(np.average(data.region == 2, weights=moved))
    assert found.params["IQ"] == approx((moved * data.IQ).sum() / (moved @ data.IQ.notna()))


@pytest.mark.parametrize("instruments", ["z", "I(z + noise)", "z + noise"])
def test_compliers_have_their_true_mean(instruments):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(size=20_000), rng.normal(size=20_000)
    z = rng.binomial(1, 0.3 + 0.4 * x)
    a = np.where(rng.random(len(x)) < x, z, rng.binomial(1, 0.3, len(x)))  # Their density is 2x.
    data = pd.DataFrame({"y": a + rng.normal(size=len(x)), "a": a, "z": z, "x": x, "noise": noise})
    found = tmle(f"y ~ [a ~ {instruments}] | x", data).compliers("x")
    truth = np.average(
        x, weights=x * (1 if instruments == "z" else (0.3 + 0.4 * x) * (0.7 - 0.4 * x))
    )
    assert abs(found.params.item() - truth) < 3 * found.bse.item() < 0.04


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda d: tmle("y ~ [a ~ C(judge)] | x", d, cluster="court"), DataError, "one cluster"),
        (lambda d: tmle("y ~ [a ~ C(court)] | C(judge)", d), EstimationError, "first stage is 0"),
        (lambda d: tmle("y ~ [a ~ x] | x", d), FormulaError, "x in the covariates uses"),
        (lambda d: tmle("y ~ [a ~ 1] | x", d), FormulaError, "no instrument"),
        (lambda d: tmle("y ~ [a ~ C(judge)]", d, trim=0.1), TMLEError, "is several"),
        (lambda d: tmle("y ~ [a ~ C(judge)]", d, randomized=True), TMLEError, "Leave it out"),
        (lambda d: tmle("y ~ [a ~ court]", d).overid_test(), TMLEError, "two or more"),
        (lambda d: tmle("y ~ a", d).first_stage(), TMLEError, "needs an instrument"),
        (lambda d: tmle("y ~ [a ~ court]", d).compliers("a"), FormulaError, "uses the treatment"),
    ],
)
def test_refusals_name_their_cause(call, error, says):
    with pytest.raises(error, match=says):
        call(judged(0))
