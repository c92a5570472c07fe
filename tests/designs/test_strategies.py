"""Strategies for arms and for doses, the attributable fraction, and a dose's curve."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.data import as_written, coin, expit, hand_table, load, simulated
from tests.peers.stored import stored
from tmleformula import OverlapWarning, TMLEError, tmle

DATA = simulated(600)
SATURATED = {"outcome_model": "a * w"}


def test_rules_by_hand():
    """The risks are 0.1 and 0.3 where w is 0, and 0.4 and 0.8 where it is 1. 43 of 100 have it."""
    result = tmle("y ~ a | w", hand_table(), **SATURATED)
    rules = {"nobody": 0, "all": 1, "by w": "w == 1", "on top": "maximum(a, w)", "same": "a"}
    expected = np.array([0.25, 0.55, 0.45, 0.47, 0.43])
    assert_allclose(result.strategies(rules).params, expected - 0.43, atol=1e-9)
    assert_allclose(result.with_estimand("means").strategies(rules).params, expected)
    assert_allclose(result.with_estimand("rr").strategies(rules).params, expected / 0.43)
    assert_allclose(result.with_estimand("att").strategies(0).params, -(0.2 * 0.2 + 0.8 * 0.4))


def test_the_fraction_by_hand():
    result = tmle("y ~ a | w", hand_table(), estimand="paf", **SATURATED)
    assert_allclose(result.params, 1 - 0.25 / 0.43)
    assert_allclose(result.with_estimand(population="treated").params, 1 - 0.34 / 0.7)
    assert_allclose(result.compare().estimate["Unadjusted"], 1 - 0.16 / 0.43)


def test_the_crude_fraction_has_walters_limits():
    """The variance of log(1 - fraction) in a cross-section, as Fleiss gives it."""
    result = tmle("y ~ a", hand_table(), estimand="paf", vcov="hc0")
    fraction, (exposed_case, exposed_free, unexposed_case, unexposed_free) = (
        1 - 0.16 / 0.43,
        (0.35, 0.15, 0.08, 0.42),
    )
    error = np.sqrt(
        (exposed_free + fraction * (exposed_case + unexposed_free)) / (99 * unexposed_case)
    )
    limits = 1 - (1 - fraction) * np.exp(stats.norm.ppf([0.975, 0.025]) * error)
    assert_allclose(result.conf_int().iloc[0], limits, rtol=1e-6)
    assert_allclose(result.conf_int(result.pvalues.item()).iloc[0, 0], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "formula", "rule"),
    [
        ("rule", "qsmk | wt71 +", "maximum(qsmk, age > 50)"),
        ("shift", "wt71 |", "maximum(0.95 * wt71, 39.58)"),
    ],
)
def test_near_lmtp(name, formula, rule):
    """Its weights are from another model, and its outcome's has no spline."""
    data, theirs = load("nhefs_complete"), stored("r_questions")[name]
    result = as_written(f"wt82_71 ~ {formula} sex + race + age + smokeyrs", data)
    found = result.strategies(rule)
    observed = data.wt82_71.mean()
    assert_allclose(found.params + observed, theirs["mean"], atol=theirs["error"] / 4)


def confounded(n, dose_of):
    """The outcome's model lacks a product and a curve. The dose's is right."""
    rng = np.random.default_rng(0)
    x, noise, error = rng.normal(size=(3, n))
    data = pd.DataFrame({"x": x, "a": dose_of(0.5 * x + noise)})

    def mean(dose):
        return np.tanh(dose) * (1 + np.abs(x)) + np.sin(2 * x) + (dose > 0) * (data.a == 0).any()

    return data.assign(y=mean(data.a) + 0.3 * error), mean


DOSES = {
    "normal": lambda z: z,
    "zeros": lambda z: np.where(z < -0.3, 0, z + 0.5),
    "few": lambda z: np.digitize(z, [-0.6, 0.2, 0.9]) * 0.5,
    "heaps": lambda z: np.round(2 * z).clip(-5, 5) / 2,
}


@pytest.mark.parametrize("kind", DOSES)
def test_weights_repair_a_wrong_outcome_model(kind):
    data, mean = confounded(30_000, DOSES[kind])
    result = as_written("y ~ a | x", data, estimand="slope")
    rules = {
        "minimum(a + 0.5, maximum(a, 1.5))": np.minimum(data.a + 0.5, np.maximum(data.a, 1.5)),
        "maximum(a, 0.5)": np.maximum(data.a, 0.5),
        "where(x < 0, 0.5, a)": np.where(data.x < 0, 0.5, data.a),
        "where(x < 0, 0.5, 1)": np.where(data.x < 0, 0.5, 1),
    }
    shifts, curve = result.strategies(list(rules)), result.dose_response([0, 0.5, 1])
    truths = [(mean(doses) - mean(data.a)).mean() for doses in rules.values()]
    truths += [mean(np.full(len(data), dose)).mean() for dose in (0, 0.5, 1)]
    estimates, errors = (np.append(shifts.params, curve.params), np.append(shifts.bse, curve.bse))
    assert errors.max() < 0.025
    assert_allclose((estimates - truths) / errors, 0, atol=3.3)


def test_the_curve_finds_a_sharp_bend_and_a_jump():
    rng = np.random.default_rng(0)
    x, error, a = *rng.normal(size=(2, 20_000)), rng.uniform(0, 10, 20_000)
    years = np.round(12 + 2 * rng.normal(size=20_000)).clip(4, 20)
    for dose, mean, at in (
        (a, lambda a: 2 * (1 - np.exp(-2 * a)), np.array([0.1, 0.5, 1])),
        (years, lambda a: 0.03 * a + 0.5 * (a >= 9), np.array([7, 8, 9])),
    ):
        data = pd.DataFrame({"x": x, "a": dose, "y": mean(dose) + x + error})
        found = tmle("y ~ a | x", data).dose_response(at)
        assert_allclose((found.params - mean(at) - x.mean()) / found.bse, 0, atol=3)


def test_true_is_the_label_that_says_so():
    data = DATA.assign(a=np.where(DATA.a, "yes", "no"), x=DATA.x.where(DATA.seen))
    found, expected = (
        as_written("y ~ a | impute(x)", data, reference=own).strategies("impute(x) > 0")
        for own in ("yes", "no")
    )
    assert_allclose(found.params, expected.params)


def test_a_dose_with_few_values_has_their_means():
    data = DATA.assign(dose=DATA.age // 15)
    curve = tmle("y ~ dose", data, estimand="slope").dose_response()
    assert list(curve.params.index) == ["dose[1]", "dose[2]", "dose[3]", "dose[4]"]
    assert_allclose(curve.params, data.groupby("dose").y.mean())


def test_a_fixed_dose_is_a_point_of_the_curve():
    result = tmle("y ~ age | x + z", DATA)
    found = result.strategies([40, "40.0"]).params + DATA.y.mean()
    assert_allclose(found, result.dose_response(40).params.item())


def test_a_shift_in_decimals_lands_on_the_doses():
    whole = DATA.assign(dose=DATA.age // 15)
    tenths = tmle("y ~ dose | x", whole.assign(dose=whole.dose / 10), estimand="slope")
    expected = tmle("y ~ dose | x", whole, estimand="slope").strategies("minimum(dose + 1, 4)")
    assert_allclose(tenths.strategies("minimum(dose + 0.1, 0.4)").params, expected.params)


def test_a_shift_past_the_range_is_allowed_for_until_it_is_capped():
    result = tmle("y ~ age | x", DATA)
    with pytest.warns(OverlapWarning, match="beyond the range") as caught:
        beyond = result.strategies("age + 10")
    capped = result.strategies(re.search(r"'(minimum.*?)'", str(caught[0].message))[1])
    share = (DATA.age + 10 > 69 + 0.03 * 46).mean()
    assert_allclose(beyond._inference.allowance, share * (DATA.y - DATA.x).std(), rtol=0.15)
    assert caught[0].filename == __file__
    assert not capped._inference.allowance.any()


def test_only_a_rule_that_needs_the_missing_overlap_has_an_allowance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    a = coin(rng, np.where(x < -0.5, -30, x))
    data = pd.DataFrame({"x": x, "a": a, "y": a + x + rng.normal(size=2000)})
    with pytest.warns(OverlapWarning):
        result = tmle("y ~ a | I(x < -0.5) + x", data)
    with pytest.warns(OverlapWarning, match="for all,"):
        found = result.strategies({"all": 1, "nobody": 0, "some": "x > 0"})
    assert_allclose(found._inference.allowance, [(x < -0.5).mean(), 0, 0], rtol=0.05)


def test_missing_outcomes_do_not_bias_the_observed_mean():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000)
    a = coin(rng, x)
    y = coin(rng, a + x - 1)
    data = pd.DataFrame({"x": x, "a": a, "y": np.where(coin(rng, 1 - x), y, np.nan)})
    result = as_written("y ~ a | x", data, missing="model", outcome_model="a", estimand="paf")
    truth = 1 - expit(x - 1).mean() / expit(a + x - 1).mean()
    assert abs(result.params.item() - truth) < 3 * result.bse.item() < 0.06


@pytest.mark.parametrize(
    ("formula", "ask", "reason"),
    [
        ("y ~ a | x", lambda r: r.strategies("z > 0"), "Add it to the covariates"),
        ("y ~ a | x", lambda r: r.strategies("y > 0"), "is the outcome"),
        ("y ~ a | x", lambda r: r.strategies(2), "levels of a are"),
        ("y ~ a | g", lambda r: r.strategies("g == 'East'"), "holds the labels"),
        (
            "y ~ arm | x",
            lambda r: r.strategies("where(arm == 'Drug', 'talk', arm)"),
            "compares arm",
        ),
        ("y ~ a | x", lambda r: r.strategies("minimum(a, 2)"), "as it is in every row"),
        ("y ~ arm | x", lambda r: r.strategies("maximum(arm, x > 0)"), "among labels"),
        ("y ~ a | x + z", lambda r: r.strategies("x > 0 and z > 0"), r"\(x > 0\) & \(z > 0\)"),
        ("y ~ x | z", lambda r: r.dose_response(DATA.x.max()), "Too few rows"),
        ("y ~ a | x", lambda r: r.strategies({}), "must be a dict"),
        ("y ~ a | x", lambda r: r.with_estimand(population="overlap").strategies(0), "everyone"),
        ("y ~ a | x", lambda r: r.dose_response(), "read as arms"),
        ("x ~ a | z", lambda r: r.with_estimand("paf"), "negative values"),
        ("y ~ arm | z", lambda r: r.with_estimand("paf"), "reference="),
        ("y ~ a | x", lambda r: r.with_estimand("paf").heterogeneity("x"), "no linear fit"),
        ("y ~ a | x", lambda r: r.with_estimand("paf").sensitivity(), "not a fraction"),
        ("y ~ age | x", lambda r: r.strategies("age + 30"), r"minimum\(age \+ 30, 69\)"),
        ("y ~ age | x", lambda r: r.strategies("x > 0"), "a number for each row"),
        ("y ~ log(age) | x", lambda r: r.strategies("age + 1"), r"treatment is log\(age\)"),
        ("y ~ age | x", lambda r: r.dose_response([30, 90]), "at age = 90"),
        ("y ~ age | x", lambda r: r.dose_response("30"), "at must be"),
        ("y ~ age | x", lambda r: r.quantiles(), "compares arms"),
        ("y ~ [took ~ offer]", lambda r: r.strategies(0), "compliers"),
        ("Surv(age, event) ~ a", lambda r: r.with_estimand("paf"), "tmle_longitudinal"),
    ],
)
def test_refusals(formula, ask, reason):
    result = tmle(formula, DATA)
    with pytest.raises(TMLEError, match=reason):
        ask(result)
