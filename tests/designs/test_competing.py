"""Competing events and delayed entry: against R, and against a known truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from tests.data import as_written, assert_same
from tests.peers.stored import stored
from tests.studies import random_survival
from tests.studies.survival_coverage import PLAIN
from tests.survival_data import PEER_TABLES, crossing, from_r, with_causes
from tmleformula import TMLEError, tmle

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = with_causes(600)
OUTCOME = "Surv(time, cause == 1, competing=cause == 2)"


def fit(outcome=OUTCOME, data=DATA, right="a | x + z", **options):
    return as_written(f"{outcome} ~ {right}", data, **{"times": [0.5, 1.5]} | options)


@pytest.mark.parametrize("name", ["melanoma", "gammopathy"])
def test_without_covariates_it_is_aalen_johansen(name):
    data, known = PEER_TABLES[name](), stored("r_survival")[name]
    res = tmle(f"{OUTCOME} ~ arm", data, times=known["times"], estimand="means")
    assert_allclose(res.params, np.ravel(known["risk"], "F"), rtol=1e-9)
    assert_allclose(res.bse * np.sqrt(1 - 1 / len(data)), np.ravel(known["error"], "F"), rtol=1e-9)
    curves = res.curves().query("time in @known['times']")
    for column in ("risk", "competing", "survival", "time_lost"):
        assert_allclose(curves[column], np.ravel(known[column]), rtol=1e-9)
    lost = res.with_estimand("rmst")
    assert_allclose(lost.params, np.diff(known["time_lost"], axis=0)[0], rtol=1e-8)
    assert "time lost" in str(lost)


@pytest.mark.parametrize("name", ["melanoma", "gammopathy"])
def test_with_covariates_it_is_near_riskregression(name):
    known = stored("r_survival")["augmented"][name]
    res = fit(
        data=PEER_TABLES[name](),
        right=f"arm | {known['covariates']}",
        times=known["time"],
        vcov="hc0",
    )
    assert res.params.item() == approx(known["estimate"], abs=0.05 * known["error"])
    assert res.bse.item() == approx(known["error"], rel=0.03)
    assert res.compare().index[0] == "Aalen-Johansen"


@pytest.mark.parametrize("times", ["time", "entry, time"])
def test_each_causes_own_call_gives_the_other_calls_competing_risk(times):
    first, second = (
        fit(f"Surv({times}, cause == {own}, competing=cause == {3 - own})", weights="w").curves()
        for own in (1, 2)
    )
    assert_allclose(first.competing, second.risk, atol=1e-9)
    assert_allclose(first.risk + second.risk + first.survival, 1)


def test_several_competing_causes_each_have_a_hazard():
    data = DATA.assign(cause=DATA.cause + (DATA.cause == 2) * DATA.b)
    apart = fit("Surv(time, cause == 1, competing=[cause == 2, cause == 3])", data, "a").curves()
    together = fit(data=DATA, right="a").curves()
    assert_allclose(apart.filter(like="competing[").sum(axis=1), together.competing)
    assert_allclose(apart.std_error, together.std_error)


def test_a_competing_event_that_never_happens_or_is_rare_changes_little():
    plain = fit("Surv(time, died)")
    assert_same(fit(data=DATA.assign(cause=DATA.died)), plain)
    rare = DATA.died.mask(DATA.index == DATA.x.idxmax(), 2)  # Its covariates foretell it.
    assert_allclose(fit(data=DATA.assign(cause=rare)).params, plain.params, atol=0.01)


def test_entry_at_the_start_is_no_delay():
    assert_same(fit("Surv(0 * entry, time, died)"), fit("Surv(time, died)"))
    later = fit("Surv(time, died, start=0.25)", estimand="rmst")
    shifted = DATA[DATA.time > 0.25].assign(time=lambda d: d.time - 0.25)
    assert_same(later, fit("Surv(time, died)", shifted, times=[0.25, 1.25], estimand="rmst"))


@pytest.mark.parametrize("trait", [{"competing": 0.4}, {"late": 0.7}], ids=str)
@pytest.mark.parametrize(("wrong", "fails"), [("event", "G-computation"), ("others", "IPW")])
def test_it_finds_the_truth_where_one_side_is_wrong(trait, wrong, fails):
    traits = PLAIN | trait | {"n": 40_000, "wrong": wrong, "covariates": 1, "estimand": "means"}
    design = random_survival.draw(np.random.default_rng(0), **traits)
    table = design.analyse(np.random.default_rng(0), learner="glm").compare()
    worst = {
        name: np.abs((own.estimate - design.truth) / own.std_error).max()
        for name, own in table.groupby("estimator")
    }
    assert worst["TMLE"] < 3
    assert worst[fails] > 4


@pytest.mark.parametrize(
    "options",
    [
        {"folds": 3},
        {"learner": "super", "folds": 2},
        {"by": "b"},
        {"cluster": "site", "weights": "w"},
    ],
    ids=str,
)
def test_both_work_with_the_calls_options(options):
    outcome = "Surv(entry, time, cause == 1, competing=cause == 2)"
    res, plain = fit(outcome, times=1.5, **options), fit(outcome, times=1.5)
    assert (np.abs(res.params - plain.params.item()) < 2 * res.bse).all()
    assert (res.bse / plain.bse.item()).between(0.75, 1.75).all()
    assert_allclose(res.curves().query("time == 1.5").risk.diff().iloc[1::2], res.params)


def test_slopes_that_change_over_time_are_found():
    data, formula = crossing(100_000), "Surv(entry, time, died) ~ a | x"
    truth = 1 - np.average(
        np.exp([-((2 / 6) ** 2), -((2 / 4) ** 0.6)]), weights=np.bincount(data.x)
    )
    checked, plain = (
        tmle(formula, data, times=2, estimand="means", learner=own) for own in ("auto", "glm")
    )
    assert "slopes that change over time" in dict(checked.summary().facts)["Event model"]
    assert np.abs((checked.params - truth) / checked.bse).max() < 3
    assert np.abs((plain.params - truth) / plain.bse).min() > 4
    assert_same(tmle(formula, data, times=2, estimand="means", **checked.formulas), checked)


def test_a_covariate_that_fixes_the_entry_is_refused():
    data = from_r("survival", "flchain").eval("exit = age + futime / 365.25")
    formula = "Surv(age, exit, death) ~ sex | born"
    data["born"] = data["sample.yr"] - data.age
    with pytest.raises(TMLEError, match="nearly fix when a row enters, mostly through born"):
        tmle(formula, data, times=70)
    assert 0.01 < tmle(formula, data, times=70, missing_model="1").bse.item() < 0.05
