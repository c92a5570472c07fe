"""A censored time: against R's Kaplan-Meier, a known truth, and every option of the call."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pytest import approx

from tests.data import as_written, assert_same
from tests.peers.stored import stored
from tests.studies import random_survival
from tests.studies.survival_coverage import PLAIN
from tests.survival_data import PEER_TABLES, censored, prisoners
from tmleformula import TMLEError, pool, tmle

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

# Rounded times make few intervals, and so quick tests.
DATA = censored(400).assign(time=lambda d: np.ceil(4 * d.time))
FORMULA = "Surv(time, died) ~ a | x + z"


def fit(formula=FORMULA, data=DATA, **options):
    return as_written(formula, data, **{"times": [2, 6]} | options)


@pytest.mark.parametrize("name", ["prisoners", "transplants", "untied", "retirees"])
def test_without_covariates_it_is_kaplan_meier_with_greenwoods_error(name):
    data, known = PEER_TABLES[name](), stored("r_survival")[name]
    outcome = "entry, exit, event, start=816" if name == "retirees" else "time, event"
    res = tmle(f"Surv({outcome}) ~ arm", data, times=known["times"], estimand="means")
    factor = np.sqrt(res.nobs / (res.nobs - 1))  # Every variance here divides by n - 1.
    assert_allclose(res.params, np.ravel(known["risk"], "F"), rtol=1e-9)
    assert_allclose(res.bse / factor, np.ravel(known["error"], "F"), rtol=1e-9)
    assert_allclose(res.quantiles(known["level"]).params, known["quantile"], rtol=1e-12)

    at_horizons = res.curves().query("time in @known['times']")
    assert_allclose(at_horizons.std_error / factor, np.ravel(known["error"]), rtol=1e-9)
    assert_allclose(at_horizons.rmst, np.ravel(known["rmst"]), rtol=1e-9)
    at_risk = np.ravel(known["at_risk"]).tolist()
    if name == "retirees":  # R gives the rows at risk at the next exit, and some enter before it.
        at_risk = [
            ((own.entry < time) & (time <= own.exit)).sum()
            for _, own in data.groupby("arm")
            for time in known["times"]
        ]
    assert at_horizons.at_risk.tolist() == at_risk

    rmst = res.with_estimand("rmst")
    assert_allclose(rmst.params, np.diff(known["rmst"], axis=0)[0], rtol=1e-7)
    assert_allclose(rmst.bse / factor, np.hypot(*known["rmst_error"]), rtol=1e-9)


def test_compare_holds_kaplan_meier_whatever_the_covariates():
    data, known = prisoners().assign(x=lambda d: d.index % 7), stored("r_survival")["prisoners"]
    table = as_written("Surv(time, event) ~ arm | x", data, times=known["times"]).compare()
    assert list(table.index.unique(0)) == ["Kaplan-Meier", "G-computation", "IPW", "TMLE"]
    assert_allclose(table.estimate["Kaplan-Meier"], np.diff(known["risk"], axis=0)[0])
    assert_allclose(table.std_error["Kaplan-Meier"], np.hypot(*known["error"]), rtol=1e-3)


@pytest.mark.parametrize(("wrong", "fails"), [("event", "G-computation"), ("others", "IPW")])
def test_it_finds_the_truth_where_one_side_is_wrong(wrong, fails):
    traits = PLAIN | {"n": 30_000, "wrong": wrong, "rounded": True, "covariates": 1}
    design = random_survival.draw(np.random.default_rng(0), **traits | {"estimand": "means"})
    table = design.analyse(np.random.default_rng(0), learner="glm").compare()

    def worst(name):
        return np.abs((table.estimate[name] - design.truth) / table.std_error[name]).max()

    assert worst("TMLE") < 3
    assert worst(fails) > 4
    assert worst("Kaplan-Meier") > 4


def test_one_period_without_censoring_is_the_binary_outcome():
    data = DATA.assign(time=1)
    options = {"vcov": "hc0", "estimand": "rr", "fluctuation": "weighted", "weights": "w"}
    res = fit("Surv(time, event) ~ a | x + z", data, times=1, **options)
    assert_same(res, as_written("event ~ a | x + z", data, **options), rtol=1e-6)


def test_a_sample_with_no_censoring_is_ordinary():
    res = as_written("Surv(time, died) ~ a", DATA.assign(died=True), estimand="means")
    horizon = res.curves().index[-1][1]
    assert_allclose(res.curves().risk[:, horizon], (DATA.time <= horizon).groupby(DATA.a).mean())
    assert res.notes == []
    assert "none" in dict(res.summary().facts)["Censoring model"]
    assert (res.predictions.filter(like="uncensored") == 1).all(axis=None)


def test_rows_are_named_by_horizon_arm_and_group():
    assert list(fit().params.index) == ["a:time[2]", "a:time[6]"]
    res = fit("Surv(time, died) ~ arm | x", times=2.5, reference="peer")
    assert list(res.params.index) == ["arm[T.drug]:time[2.5]", "arm[T.talk]:time[2.5]"]
    assert list(fit(times=6, by="b").params.index) == ["a:time[6]:b[0]", "a:time[6]:b[1]"]


def test_estimands_are_functions_of_the_risks():
    res = fit()
    control, treated = res.with_estimand("means").params.to_numpy().reshape(2, 2).T
    assert_allclose(res.params, treated - control)
    assert_allclose(res.with_estimand("rr").params, treated / control)
    assert_allclose(
        res.predictions[["targeted[0]", "targeted[1]"]].mean(), [control[1], treated[1]]
    )
    assert_same(res.with_estimand("att"), fit(population="treated"))


def test_a_subgroup_is_its_own_call_even_where_time_is_cut_at_quantiles():
    data = censored(700)
    res, alone = fit(data=data, times=1.5, by="b"), fit(data=data[data.b == 1], times=1.5)
    assert "22 intervals" in dict(alone.summary(details=True).facts)["Time"]
    assert (res.params.iloc[1], res.bse.iloc[1]) == approx((*alone.params, *alone.bse))


def test_whole_weights_count_as_copies():
    copies = 1 + DATA.b + DATA.event
    options = {"missing_model": "a + x", "propensity_bound": 0.01}
    repeated = fit(data=DATA.loc[DATA.index.repeat(copies)], **options)
    assert_allclose(fit(weights=copies, **options).params, repeated.params)


def test_trimming_refits_on_the_rows_that_remain():
    res = fit(trim=0.25)
    assert res.nobs < len(DATA)
    assert_same(res, fit(data=DATA.loc[res.predictions.index]))


def test_the_sampling_design_reaches_the_errors():
    data = DATA.assign(psu=DATA.site % 8, stratum=DATA.site % 2, other=DATA.age % 10)
    options = {"propensity_bound": 0.01, "times": 4}
    res = fit(data=data, cluster="psu", strata="stratum", **options)
    changes = [
        fit(
            data=data,
            weights=(data.psu != psu) * np.where(data.stratum == psu % 2, 4 / 3, 1),
            **options,
        ).params
        - res.params
        for psu in range(8)
    ]
    by_stratum = np.reshape(changes, (4, 2))
    assert res.bse.item() == approx(np.sqrt(3 * by_stratum.var(axis=0).sum()), rel=1e-4)
    assert res.curves().std_error["a[1]", 4] == approx(res.with_estimand("means").bse.iloc[1])

    ways = (["site", "other"], "site", "other")
    both, *each = (fit(data=data, cluster=way, **options).bse.item() for way in ways)
    assert max(each) * (1 - 1e-9) <= both < np.hypot(*each)


def test_the_bootstrap_agrees_with_the_sandwich():
    res = fit(times=3, estimand="rmst")
    assert res.bootstrap(reps=60).bse.item() == approx(res.bse.item(), rel=0.25)


def test_cross_fitting_and_repeats():
    from sklearn.neighbors import KNeighborsClassifier  # It takes no weights.

    plain, crossed = fit(), fit(folds=4, repeats=2, learner={"missing": KNeighborsClassifier(40)})
    assert_allclose(crossed.params, plain.params, atol=plain.bse.min() / 2)
    assert_allclose(crossed.bse, plain.bse, rtol=0.15)
    assert ("censoring", "KNeighborsClassifier") in crossed.learner_weights.index
    assert crossed.compare().std_error["IPW"].isna().all()
    assert crossed.curves().risk["a[0]"].is_monotonic_increasing


def test_the_super_learner_finds_what_the_glm_leaves_out():
    data = censored(1000).assign(time=lambda d: np.ceil(2 * d.time))
    res = fit(data=data, times=2, learner={"outcome": "super"}, folds=2)
    right = fit(data=data, times=2, outcome_model="a + x + I(z**2)").predictions["initial[1]"]
    errors = [
        (own.predictions["initial[1]"] - right).std() for own in (res, fit(data=data, times=2))
    ]
    assert errors[0] < 0.7 * errors[1]


def test_beside_other_outcomes():
    res = fit("y + Surv(time, died) ~ a | x + z")
    assert list(res.params.index) == ["y:a", "died:a:time[2]", "died:a:time[6]"]
    assert_same(res["died"], fit())
    assert_same(res["y"], as_written("y ~ a | x + z", DATA))


def test_results_pool_and_pickle():
    results = [fit(data=DATA.assign(z=np.roll(DATA.z, shift))) for shift in (1, 2)]
    assert_allclose(pool(results).params, (results[0].params + results[1].params) / 2)
    restored = pickle.loads(pickle.dumps(results[0]))
    pd.testing.assert_frame_equal(restored.curves(), results[0].curves())
    with pytest.raises(TMLEError, match="hazard"):
        restored.outcome_fit()


def test_curves_rise_and_their_bands_hold_the_intervals():
    res = fit(data=censored(), times=1.5, estimand="means")
    table = res.curves()
    ordered = table[["band_low", "conf_low", "risk", "conf_high", "band_high"]]
    assert (np.diff(ordered, axis=1) >= 0).all()
    assert ((ordered >= 0) & (ordered < 1)).all(axis=None)
    for term in ("a[0]", "a[1]"):
        assert (table.loc[term, ["band_low", "risk", "band_high"]].diff().dropna() >= 0).all(
            axis=None
        )
    last = table.xs(1.5, level="time")
    assert_allclose(last[["conf_low", "conf_high"]], res.conf_int())
    assert (last.band_high > last.conf_high + 0.02).all()


def test_a_band_is_not_too_sure_of_the_first_event():
    data = pd.DataFrame({"time": np.arange(1.0, 401), "died": 1, "a": np.arange(400) % 2})
    first = tmle("Surv(time, died) ~ a", data, times=200).curves().iloc[0]
    assert first.risk == pytest.approx(1 / 200)
    # At the lower limit, an event among 200 rows is as rare as one tail of the band's level. That
    # lies between Bonferroni's for 200 times, and for 4. At Wilson's limit the chance is 0.08.
    assert 0.025 / 200 < 1 - (1 - first.band_low) ** 200 < 0.025 / 4


def test_the_summary_and_the_plot_count_the_rows():
    data = pd.DataFrame(
        {
            "$t$": [1, 2, 2, 3, 5, 6, 1, 1, 3, 4, 4, 7],
            "d": [1, 0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 0],
            "a": [0] * 6 + [1] * 6,
        }
    )
    res = as_written("Surv(`$t$`, d) ~ a", data, times=[2, 4])
    facts = dict(res.summary().facts)
    assert facts["Events"] == "3 (a = 0) and 2 (a = 1), by time 4"
    assert facts["Censored"] == "1 (a = 0) and 2 (a = 1), before time 4"
    assert facts["At risk"] == "5, 2 (a = 0) and 4, 3 (a = 1), at time 2, 4"
    assert any("a = 0 has only 2 at risk" in note for note in res.notes)

    ax = res.plot_curves(simultaneous=True)
    assert ax.get_xlabel() == r"\$t\$"
    assert ax.lines[0].get_ydata() == approx([0, 1 / 6, 1 / 3, 5 / 9, 5 / 9, 5 / 9])
    assert [text.get_text() for text in ax.texts[1:7]] == ["a = 0", "6", "6", "5", "3", "2"]
    pyplot.close(ax.figure)


def test_a_kind_of_row_that_is_never_followed_long_enough_is_noted():
    is_cut = (DATA.b == 1) & (DATA.time > 3)
    data = DATA.assign(time=DATA.time.mask(is_cut, 3), died=DATA.died.mask(is_cut, 0))
    formula = "Surv(time, died) ~ a | x + b"
    assert any("chance of being followed" in note for note in fit(formula, data).notes)
    assert fit(formula, data, times=3).notes == []


def test_no_copy_of_a_row_is_in_the_folds_that_predict_it():
    from sklearn.tree import DecisionTreeClassifier  # It would look up a row by its w.

    res = fit("Surv(time, died) ~ a | w", learner={"outcome": DecisionTreeClassifier()})
    own = np.where(DATA.a, res.predictions["initial[1]"], res.predictions["initial[0]"])
    assert abs(np.corrcoef(own, DATA.died * (DATA.time <= 6))[0, 1]) < 0.15


def test_blocks_of_rows_and_of_cuts_change_nothing(monkeypatch):
    data = censored(1300).assign(time=lambda d: np.ceil(4 * d.time))
    whole = fit(data=data).curves()
    monkeypatch.setattr("tmleformula.designs.survival.spells._BLOCK_VALUES", 0)
    monkeypatch.setattr("tmleformula.designs.survival.shape._BLOCK_VALUES", 0)
    monkeypatch.setattr("tmleformula.engine.derivatives._MOST_VALUES", 0)
    monkeypatch.setattr("tmleformula.engine.derivatives._BLOCK_VALUES", 0)
    monkeypatch.setattr("tmleformula.engine.derivatives._FEWEST_ROWS", 100)
    assert_allclose(fit(data=data).curves(), whole, rtol=1e-6)
