"""Ordinary designs on which a plain TMLE is wrong, each with its known truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

from tests.data import coin, expit, load, simulated
from tests.studies.designs import fixed_effects, unequal_levels
from tmleformula import DataError, TMLEError, tmle

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")


def assert_near(result, truth, widest):
    """Within 3.5 standard errors, which are themselves no larger than they need be."""
    assert (abs(result.params - truth) < 3.5 * result.bse).all()
    assert result.bse.max() < widest


def never_treated(n):
    """30% of the rows can never be treated. Each outcome's default model is right."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, n))
    ok = 1 * (rng.random(n) < 0.7)
    a = ok * coin(rng, 0.8 * x)
    arm, took = a * rng.integers(1, 3, n), np.where(rng.random(n) < 0.7, a, rng.integers(2, size=n))
    columns = {
        "x": x,
        "ok": ok,
        "a": a,
        "arm": arm,
        "took": took,
        "y": a * (1 + 0.5 * x) + x + noise,
    }
    return pd.DataFrame(columns).assign(
        level=rng.integers(4, size=n) + 4 * ok,
        lost=lambda d: d.y.where(coin(rng, 1.5 + 0.3 * x) == 1),
        positive=lambda d: d.y + 10,
        through_took=took * (1 + 0.5 * x) + x + noise,
    )


@pytest.mark.parametrize(
    ("formula", "options", "truth"),
    [
        ("y ~ a | x + ok", {}, 1),
        ("y ~ a | x + C(level)", {"weights": "level"}, 1),
        ("positive ~ a | x + ok", {"estimand": "rr"}, 1.1),
        ("y ~ C(arm) | x + ok", {}, 1),
        ("through_took ~ [took ~ a] | x + ok", {}, 1),
        ("lost ~ a | x + ok", {"missing": "model"}, 1),
        ("y ~ a | x + ok", {"folds": 2}, 1),
    ],
)
def test_rows_that_can_never_be_treated(formula, options, truth):
    # The additive model is a little off where it must extrapolate, and AIPW with it.
    result = tmle(formula, never_treated(50_000), **options)
    assert list(result.params) == approx([truth] * len(result.params), abs=0.08)
    assert list(result.params) == approx(list(result.compare().loc[["AIPW"]].estimate), abs=0.06)
    facts = dict(result.summary(details=True).facts)
    assert "weighted by the clever covariate, as some" in facts["Targeting"]


def test_rows_that_can_never_be_treated_under_the_super_learner():
    result = tmle("y ~ a | x + ok", never_treated(4000), learner="super", folds=2)
    assert result.params.item() == approx(1, abs=0.15)


def test_an_explicit_fluctuation_is_obeyed():
    result = tmle("y ~ a | x + ok", never_treated(50_000), fluctuation="clever", learner="glm")
    assert result.params.item() < 0


def many(simulate, runs, formula="y ~ a | x + C(g)", **options):
    """Each run's estimate, standard error and limits."""
    results = (
        tmle(formula, simulate(np.random.default_rng(run)), **options) for run in range(runs)
    )
    return pd.concat([result.summary_frame() for result in results])


@pytest.mark.parametrize("start", [0, -2])
def test_small_fixed_effects_are_covered(start):
    runs = many(lambda rng: fixed_effects(rng, [10] * 40, start), 250)
    assert ((runs.conf_low < 1) & (runs.conf_high > 1)).mean() > 0.92
    assert runs.std_error.mean() == approx(runs.estimate.std(), rel=0.15)


@pytest.mark.parametrize("written", ["C(g)", "by hand", "nested"])
def test_a_clusters_own_fixed_effect_is_learned_under_folds(written):
    def simulate(rng):
        data = fixed_effects(rng, [40] * 20, slope=0, strength=0.8, effect=0)
        dummies = pd.get_dummies(data.g, prefix="is", drop_first=True)
        return data.assign(state=data.g // 2).join(dummies)

    terms = " + ".join(f"is_{g}" for g in range(1, 20)) if written == "by hand" else "C(g)"
    cluster = "state" if written == "nested" else "g"
    runs = many(simulate, 12, f"y ~ a | x + {terms}", cluster=cluster, folds=5)
    assert abs(runs.estimate.mean()) < 0.07
    assert runs.std_error.mean() == approx(0.08, rel=0.25)


def test_a_clusters_own_fixed_effect_is_learned_by_the_super_learner():
    data = fixed_effects(np.random.default_rng(0), [40] * 20, slope=0, strength=0.8, effect=0)
    assert_near(tmle("y ~ a | x + C(g)", data, cluster="g", learner="super", folds=3), 0, 0.11)


def test_small_levels_do_not_inflate_a_cross_fitted_standard_error():
    crossed, plain = many(unequal_levels, 10, folds=5), many(unequal_levels, 10)
    assert list(crossed.std_error) == approx(list(plain.std_error), rel=0.15)
    assert (abs(crossed.estimate - plain.estimate) < plain.std_error).all()


@pytest.mark.parametrize("far", [30, 1e3, 1e6])
@pytest.mark.parametrize("options", [{}, {"family": "poisson"}, {"learner": "super"}])
def test_a_far_out_covariate_under_folds(far, options):
    data = simulated(600).assign(x=lambda d: d.x.mask(d.index == 7, far))
    plain = tmle("y ~ a | I(x) + z", data, family=options.get("family"), vcov="eif")
    crossed = tmle("y ~ a | I(x) + z", data, folds=3, **options)
    assert crossed.bse.item() < 1.2 * plain.bse.item()
    # The super learner still finds the slope that the far row hides from a straight line.
    expected = tmle("y ~ a | x + z", data.drop(7)) if "learner" in options else plain
    assert abs(crossed.params.item() - expected.params.item()) < 1.5 * plain.bse.item()


@pytest.mark.filterwarnings("error::tmleformula.OverlapWarning")
@pytest.mark.parametrize("folds", [None, 5])
@pytest.mark.parametrize("seed", range(6))
def test_a_few_missing_outcomes_change_little(seed, folds):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(500, 17))).add_prefix("x")
    data["a"] = coin(rng, 0.3 * data.x0)
    data["y"] = (data.a + data.x0 + rng.normal(size=500)).mask(data.index < 3)
    kept, complete = (tmle("y ~ a | .", data, missing=m, folds=folds) for m in ("model", "drop"))
    assert kept.bse.item() == approx(complete.bse.item(), rel=0.1 if folds else 0.01)
    assert (
        abs(kept.params.item() - complete.params.item())
        < (0.7 if folds else 0.05) * kept.bse.item()
    )


def dropout(chance):
    rng, n = np.random.default_rng(0), 60_000
    x, a = rng.normal(size=n), rng.integers(2, size=n)
    y = np.where(coin(rng, chance(a, x)), a * (1 + 2 * x) + rng.normal(size=n), np.nan)
    return pd.DataFrame({"x": x, "a": a, "y": y})


@pytest.mark.parametrize("options", [{"outcome_model": "a"}, {}, {"folds": 2}])
@pytest.mark.parametrize("chance", [lambda a, x: 1 + x, lambda a, x: 1 + a * x])
def test_dropout_has_its_own_model_in_each_arm(chance, options):
    assert_near(tmle("y ~ a | x", dropout(chance), missing="model", **options), 1, 0.025)


def test_a_missing_model_is_fitted_as_written():
    data = dropout(lambda a, x: 1 + x)[:2000]
    result = tmle("y ~ a | x", data, missing="model", missing_model="a + I(x**3)")
    fit = smf.logit("I(1 * y.notna()) ~ a + I(x**3)", data).fit(disp=False)
    for arm in (0, 1):
        np.testing.assert_allclose(
            result.predictions[f"observed[{arm}]"], fit.predict(data.assign(a=arm)), 1e-6
        )
    with pytest.raises(TMLEError, match='missing_model applies only with missing="model"'):
        tmle("y ~ a | x", data, missing_model="x")


def test_the_default_model_of_dropout_is_scikit_learns_ridge():
    from sklearn.linear_model import LogisticRegression

    data = simulated(500).assign(y=lambda d: d.y.where(d.seen | (d.a == 0)))
    predictions = tmle("y ~ a | x + age + g", data, missing="model").predictions
    numeric = data[["x", "age"]]
    features, own = (numeric / numeric.std(ddof=0)).join(pd.get_dummies(data.g)), data.a == 1
    penalty = 4 * 4 / data.y.isna().sum()
    ridge = LogisticRegression(C=1 / penalty, tol=1e-12, solver="newton-cholesky")
    expected = ridge.fit(features[own], data.seen[own]).predict_proba(features)[:, 1]
    np.testing.assert_allclose(predictions["observed[1]"], expected, 1e-7)
    assert (predictions["observed[0]"] == 1).all()


@pytest.mark.parametrize("options", [{}, {"folds": 2}, {"estimand": "att"}, {"vcov": "hc0"}])
def test_only_clusters_that_hold_both_arms_identify_the_effect(options):
    def fit(mixed):
        data = fixed_effects(np.random.default_rng(0), [40] * 20)
        data["a"] = data.a.where(data.g < mixed, data.g % 2)
        return tmle("y ~ a | x + C(g)", data, cluster="g", **options)

    with pytest.raises(DataError, match=r"Given C\(g\).*in 1 cluster of 'g'"):
        fit(1)
    assert [fit(mixed).df.item() for mixed in (2, 3)] == [1, 2]


def test_a_covariate_that_stays_imbalanced_is_named():
    data = simulated(2000)
    result = tmle("y ~ a | x + z", data, treatment_model="z")
    assert f"still differ in x ({result.balance().after['x']:.2f} SD)" in result.notes[-1]
    assert not any("still differ" in note for note in tmle("y ~ a | x + z", data).notes)


def test_the_header_says_how_many_rows_are_complete():
    data = load("nhefs")
    text = " ".join(str(tmle("wt82_71 ~ qsmk | age + I(1 * yrdth)", data)).split())
    assert f"observations: {len(data.dropna(subset=['wt82_71', 'yrdth']))} of 1,629" in text
    assert "average effect for the complete rows" in text


def short_panel(units, length, seed=0):
    """`coin` has no effect. `took` has one of 1 on `y`, and `a` one of `effect` on `event`."""
    rng = np.random.default_rng(seed)
    i = np.repeat(np.arange(units), length)
    u, (x, noise) = rng.normal(size=units)[i], rng.normal(size=(2, len(i)))
    a = np.arange(len(i)) % 2
    z = coin(rng, 0.5 * u)
    took = coin(rng, -1 + 2 * z + u + noise)
    columns = {"i": i, "x": x, "a": a, "z": z, "took": took, "coin": rng.integers(2, size=len(i))}
    return pd.DataFrame(columns).assign(
        y=took + u + x + noise, event=coin(rng, a + u + x), effect=expit(1 + u + x) - expit(u + x)
    )


@pytest.mark.parametrize("length", [5, 8, 10])
@pytest.mark.parametrize("seed", [0, 1])
def test_folds_do_not_tie_a_row_to_its_levels_training_rows(length, seed):
    result = tmle("event ~ coin | x + C(i)", short_panel(3000, length, seed), folds=5)
    assert_near(result, 0, 0.012)
    said = "C(i) have too few rows to learn" if length < 8 else "too few rows in each level of C(i)"
    assert any(said in note for note in result.notes)


@pytest.mark.parametrize("options", [{}, {"cluster": "i"}])
def test_matched_pairs_with_a_binary_outcome(options):
    data = short_panel(20_000, 2)
    assert_near(tmle("event ~ a | x + C(i)", data, **options), data.effect.mean(), 0.006)


def test_an_instrument_in_a_short_panel():
    assert_near(tmle("y ~ [took ~ z] | x + C(i)", short_panel(20_000, 2), cluster="i"), 1, 0.05)


def test_matched_pairs_have_the_paired_standard_error():
    data = short_panel(300, 2)
    differences = data.y.diff()[1::2]
    result = tmle("y ~ a | C(i)", data)
    assert result.params.item() == approx(differences.mean())
    assert result.bse.item() == approx(differences.sem(), rel=0.02)


def test_the_recipe_is_kept_up_to_a_reach_of_one_and_a_fifth():
    reaches = []
    for seed in range(15):
        data = fixed_effects(np.random.default_rng(seed), [400], slope=1.8, strength=0)
        result = tmle("y ~ a | x", data, propensity_bound=0.02)
        g = result.predictions.propensity
        controls, treated = 1 / (1 - g).clip(0.02), 1 / g.clip(0.02)
        reaches.append(
            (controls + treated).sum() / (treated.where(data.a == 1, controls) ** 2).sum()
        )
        chosen = "clever" if reaches[-1] <= 1.2 else "weighted"
        expected = tmle("y ~ a | x", data, propensity_bound=0.02, fluctuation=chosen)
        assert result.params.item() == expected.params.item()
    assert min(reaches) < 1.2 < max(reaches) < 2


def test_a_level_of_one_row_stays_out_of_a_cross_fitted_targeting():
    data = fixed_effects(np.random.default_rng(0), [1] * 5 + [60] * 5)
    predictions = tmle("y ~ a | x + C(g)", data, folds=3).predictions
    assert list(predictions.weight == 0) == list(data.g < 5)
    own = predictions["initial[1]"].where(data.a == 1, predictions["initial[0]"])
    assert list(own[:5]) == approx(list(data.y[:5]), abs=0.01)  # As the fit on all rows has it.
