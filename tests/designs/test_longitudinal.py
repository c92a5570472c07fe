"""A treatment over time: against R, a known truth, `tmle`, and its own options."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pytest import approx

from tests.data import as_written, assert_same
from tests.longitudinal_data import PLAIN, long_table, wages, with_events
from tests.peers.stored import stored
from tests.studies import random_longitudinal
from tests.survival_data import censored
from tmleformula import OverlapWarning, TMLEError, pool, tmle, tmle_longitudinal

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = long_table(dropout=0.2, weights=True, clusters=30)
EVENTS = long_table(outcome="event", dropout=0.2)
AS_IN_R = {"history": "all", "learner": "glm", "vcov": "eif", "estimand": "means"}
WAGES = "lwage ~ union | educ + black + hisp + union83 + married + last"


def fit(formula="y ~ a | z + x", data=DATA, **options):
    return tmle_longitudinal(formula, data, **{"unit": "id", "time": "t"} | options)


def of_wages(**options):
    by_man = (data := wages()).groupby("nr")
    data = data.assign(union83=by_man.union.transform("first"), last=by_man.lwage.shift())
    return fit(WAGES, data.query("year > 1983"), unit="nr", time="year", **AS_IN_R, **options)


def test_with_its_settings_it_is_rs_ltmle():
    """The values are those of ltmle 1.3, with the settings of docs/coming-from.md."""
    res = of_wages(
        strategies={"always": 1, "never": 0, "low": "last < 1.5"},
        propensity_bound=0.01,
        family="binomial",
    )
    assert_allclose(res.params, [1.914571, 1.863904, 1.884904], atol=1e-6)
    assert_allclose(res.bse, [0.057501, 0.026222, 0.051730], atol=1e-6)


def test_it_is_near_rs_lmtp():
    """lmtp's weights come from a classifier of the density ratio, so the two are not the same."""
    risks = fit("Surv(t, y, competing=other) ~ a | z + x", with_events(), **AS_IN_R)
    for name, res, values in (("wages", of_wages(), None), ("events", risks, 1 - risks.params)):
        known = stored("r_lmtp")[name]
        gaps = ((res.params if values is None else values) - known["mean"]) / known["error"]
        assert np.abs(gaps).max() < 0.25
    assert_allclose(risks.bse, known["error"], rtol=0.15)  # There, both have the right weights.


@pytest.mark.parametrize(
    ("traits", "fails"),
    [
        ({"wrong": "outcome", "dropout": 0.3}, "G-formula"),
        ({"wrong": "others", "dropout": 0.3}, "IPW"),
        ({"wrong": "outcome", "outcome": "event", "competing": 0.2, "dropout": 0.3}, "G-formula"),
        ({"wrong": "outcome", "other": "once high"}, "G-formula"),
        ({"wrong": "others", "other": "high", "outcome": "binary", "confounding": 0.7}, "IPW"),
        ({"periods": 6}, "Regression"),
    ],
    ids=str,
)
def test_it_finds_the_truth_where_one_side_is_wrong(traits, fails):
    design = random_longitudinal.draw(np.random.default_rng(0), **PLAIN | {"n": 20_000} | traits)
    table = design.analyse(np.random.default_rng(0)).compare()
    worst = {
        name: np.abs((own.estimate - design.truth) / own.std_error).max()
        for name, own in table.groupby("estimator")
    }
    assert worst["TMLE"] < 3
    assert min(worst[fails], worst["Unadjusted"]) > 4


def test_the_checks_mend_two_wrong_models():
    design = random_longitudinal.draw(
        np.random.default_rng(0),
        **PLAIN | {"n": 20_000, "wrong": "outcome", "confounding": 0.7, "estimand": "ate"},
    )
    unwritten = {"outcome_model": None, "treatment_model": None}
    checked, plain = (
        design.analyse(np.random.default_rng(0), learner=own, **unwritten)
        for own in ("auto", "glm")
    )
    assert "of x" in dict(checked.summary().facts)["Added terms"]
    assert np.abs((checked.params - design.truth) / checked.bse).max() < 3
    assert np.abs((plain.params - design.truth) / plain.bse).max() > 4


def test_a_late_start_with_no_effect_gives_no_immortal_time():
    rng, n = np.random.default_rng(0), 20_000
    death, start = rng.exponential(200, n), rng.exponential(150, n)
    before = pd.DataFrame(
        {"start": 0.0, "stop": np.minimum(death, start), "a": 0, "died": death <= start}
    )
    after = pd.DataFrame({"start": start, "stop": death, "a": 1, "died": True})[death > start]
    table = pd.concat([before, after]).rename_axis("id").query("start < 400")
    table = table.assign(died=table.died & (table.stop < 400), stop=table.stop.clip(upper=400))
    strategies = {"never": 0, "as observed": "a"}
    res = fit(
        "Surv(start, stop, died) ~ a", table, time=None, every=30, times=300, strategies=strategies
    )
    assert abs(res.tvalues.item()) < 3
    assert res.bse.item() < 0.01
    assert res.with_estimand("means").params.iloc[1] == approx((death <= 300).mean())
    ever = pd.DataFrame({"time": death, "died": True, "a": death > start})
    assert tmle("Surv(time, died) ~ a", ever, times=300).params.item() < -0.2


def test_the_first_period_is_a_call_of_tmle():
    options = {"family": "binomial", "outcome_bounds": (-9, 9), "learner": "glm", "vcov": "hc0"}
    res = fit(times=1, history="all", weights="w", **options)
    unit = DATA[DATA.t == 1].assign(y=lambda d: (d.y + 9) / 18)
    expected = as_written(
        "y ~ a | z + x",
        unit,
        weights="w",
        fluctuation="weighted",
        vcov="hc0",
        family="binomial",
        outcome_bounds=(0, 1),
    )
    assert_allclose([res.params, res.bse], [18 * expected.params, 18 * expected.bse], rtol=1e-6)


def test_a_treatment_that_never_changes_is_kaplan_meier():
    people = censored(500).assign(time=lambda d: np.ceil(3 * d.time).clip(upper=6))
    long = people.loc[people.index.repeat(people.time)].rename_axis("id")
    long["t"] = long.groupby("id").cumcount() + 1
    long["died"] *= long.t == long.time
    options = {"times": [2, 4], "estimand": "means", "vcov": "hc0"}
    res = fit("Surv(t, died) ~ a", long, missing_model="1 | a", outcome_model="a", **options)
    assert_same(res, tmle("Surv(time, died) ~ a", people, **options), rtol=1e-6)


def test_the_observed_course_is_the_mean_and_a_rule_on_it_is_reweighted():
    data = long_table()
    plans = {"observed": "a", "never": 0, "stop": "a * (t < 1)", "first only": "a * (t < 2)"}
    res = fit(
        data=data, strategies=plans, estimand="means", vcov="hc0", times=[1, 3]
    ).summary_frame()
    last = data.y[data.t == 3]
    assert_allclose(res.loc["a[observed]:time[3]"].iloc[:2], [last.mean(), last.sem()])
    assert_allclose(res.loc["a[stop]:time[3]"], res.loc["a[never]:time[3]"], rtol=1e-7)
    assert_allclose(res.loc["a[first only]:time[1]"], res.loc["a[observed]:time[1]"])


def test_the_naive_regression_is_ols_on_the_history():
    wide = long_table().pivot(index="id", columns="t")
    wide.columns = [f"{name}{t}" for name, t in wide.columns]
    slopes = smf.ols("y3 ~ a1 + a2 + a3 + z1 + x1 + x2 + x3 + y1 + y2", wide).fit().params
    table = fit(data=long_table(), learner="glm").compare().estimate
    assert table["Regression"] == approx(slopes[["a1", "a2", "a3"]].sum())
    treated = wide.a1 + wide.a2 + wide.a3
    assert table["Unadjusted"] == approx(
        wide.y3[treated == 3].mean() - wide.y3[treated == 0].mean()
    )


def test_support_counts_the_followers():
    res = fit("Surv(t, y) ~ a | z + x", EVENTS)
    follows = EVENTS.groupby("id").a.cummin() == 1
    table = res.support().loc["a[always]"]
    assert table.followers.tolist() == EVENTS[follows].groupby("t").size().tolist()
    assert table.events.tolist() == EVENTS[follows].groupby("t").y.sum().tolist()
    assert (table.effective_size / table.followers).between(0.5, 1).all()
    assert res.plot_support().lines[2].get_ydata().tolist() == table.followers.tolist()
    line = res.plot_curves(kind="survival").lines[1]
    assert_allclose(line.get_ydata()[:-1], [1, *(1 - res.curves().risk["a[always]"])])
    pyplot.close("all")


def test_those_who_cannot_follow_get_an_allowance():
    data = long_table(n=2000)
    data = data.assign(a=data.a * (data.group == 0))
    with pytest.warns(OverlapWarning, match=r"Poor support: [45]\d\.\d% .* 'always'"):
        res = fit("y ~ a | z + x + group", data)
    lost = res.support().unrepresented
    assert lost["a[always]"].iloc[0] == approx(data.group.mean(), abs=0.03)
    assert lost["a[never]"].max() < 0.01
    assert np.diff(res.conf_int()).item() / 2 > 2 * res.bse.item() + 0.4


def test_a_strategy_that_nobody_follows_names_how_far_it_can_go():
    data = long_table().assign(a=lambda d: d.a * (d.t < 3))
    with pytest.raises(
        TMLEError, match="'always' is followed up to t = 3 by 0 units.* as far as 2"
    ):
        fit(data=data)
    assert len(fit(data=data, times=2).params) == 1


def test_followers_without_an_event():
    data = EVENTS.assign(y=EVENTS.y * (EVENTS.a == 0))
    res = fit("Surv(t, y) ~ a | z + x", data, estimand="means")
    assert res.params.iloc[1] == 0
    assert 0.01 < res.conf_int().iloc[1, 1] < 0.06
    with pytest.raises(TMLEError, match="ratio needs positive means"):
        res.with_estimand("rr")


def test_curves_and_ratios_are_those_of_the_means():
    res = fit("Surv(t, y) ~ a | z + x", EVENTS, times=[2, 3])
    means, curves = res.with_estimand("means").summary_frame(), res.curves()
    later = curves.query("time > 1").swaplevel().sort_index(level=0, sort_remaining=False)
    assert_allclose(later[["risk", "conf_low"]], means[["estimate", "conf_low"]])
    assert_allclose(
        res.with_estimand("rr").params, means.estimate[1::2] / means.estimate[::2].values
    )
    assert (curves.band_high > curves.conf_high).all()
    assert_same(
        *(fit("Surv(t, y) ~ a | z + x", own, times=2) for own in (EVENTS, EVENTS.query("t < 3")))
    )


def test_a_subgroup_is_its_own_call():
    res, alone = fit(by="group", cluster="site"), fit(data=DATA[DATA.group == 1], cluster="site")
    assert_allclose([res.params.iloc[1], res.bse.iloc[1]], [alone.params.item(), alone.bse.item()])
    assert len(res.plot_curves().figure.axes) == 2
    pyplot.close("all")


def test_learners_have_folds_of_whole_units():
    from sklearn.dummy import DummyClassifier

    plain, learned = fit(data=long_table()), fit(data=long_table(), learner="super", folds=2)
    assert learned.params.item() == approx(plain.params.item(), abs=0.6 * plain.bse.item())
    assert learned.bse.item() == approx(plain.bse.item(), rel=0.25)

    class Forgetful(DummyClassifier):
        def fit(self, x, y):
            self.seen_ = set(x[:, 0])
            return super().fit(x, y)

        def predict_proba(self, x):
            assert self.seen_.isdisjoint(x[:, 0])  # Each unit has its own z.
            return super().predict_proba(x)

    assert fit(learner={"treatment": Forgetful()}, treatment_model="z").bse.item() > 0


def test_the_weights_undo_dropout():
    data = long_table(n=20_000)
    leaves = np.random.default_rng(0).random(len(data)) < 0.5 / (1 + np.exp(-data.y))
    seen = data[(leaves.groupby(data.id).cumsum() - leaves) == 0]
    options = {"estimand": "means", "outcome_model": "a"}
    whole, found = fit(data=data, **options), fit(data=seen, **options)
    assert (np.abs(found.params - whole.params) < 2 * found.bse).all()
    assert (
        whole.params - fit(data=seen, missing_model="1", **options).params > 3 * found.bse
    ).all()


@pytest.mark.parametrize("history", [1, "all"])
def test_a_period_that_serves_only_as_history_is_adjusted_for(history):
    rng, y, rows = np.random.default_rng(0), np.zeros(5000), []
    for t in range(3):  # The treatment has no effect, and follows the last outcome.
        a, y = rng.random(5000) < 1 / (1 + np.exp(-y)), y + rng.normal(size=5000)
        rows.append(
            pd.DataFrame({"id": range(5000), "t": t, "m": rng.normal(size=5000), "a": a, "y": y})
        )
    res = fit("y ~ a | m + lag(m)", pd.concat(rows), history=history)
    assert abs(res.params.item()) < 3 * res.bse.item() < 0.4
    assert "with 0 only as history" in dict(res.summary().facts)["Periods"]


def test_results_pool_and_pickle():
    results = [fit(data=DATA.assign(x=DATA.x + np.roll(DATA.z, k) / 3)) for k in (1, 2)]
    pooled = pickle.loads(pickle.dumps(pool(results)))
    assert_allclose(pooled.params, (results[0].params + results[1].params) / 2)
    assert_allclose(pooled.curves()["mean"], sum(own.curves()["mean"] for own in results) / 2)
    with pytest.raises(TMLEError, match="differ in their strategies"):
        pool([results[0], fit(strategies={"never": 0, "always": "x < 9"})])
