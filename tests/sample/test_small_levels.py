"""Factors whose levels have few rows, against known truths and hand arithmetic."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.data import assert_same, coin
from tests.studies import designs
from tmleformula import TMLEError, tmle

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

FOLLOWED = "Surv(time, died) ~ a | C(g)"


def rng():
    return np.random.default_rng(0)


def test_a_binary_outcome_in_a_short_panel():
    """A linear model with the units' dummies is a third too large."""
    data = designs.binary_panel(rng(), units=20_000)
    result = tmle("y ~ a | x + C(g)", data)
    assert result.params.item() == approx(designs.BINARY_PANEL, abs=3 * result.bse.item())
    assert result.bse.item() < 0.006
    assert not any("dropped" in note for note in result.notes)


def test_the_means_are_those_that_a_user_would_write():
    data = designs.binary_panel(rng(), units=200, length=4)
    data[["share", "mean_x"]] = data.groupby("g")[["a", "x"]].transform("mean")
    result = tmle("y ~ a | x + C(g)", data, cluster="g")
    written = "a + x + share + mean_x + I(share == 0) + I(share == 1)"
    expected = tmle("y ~ a | x + C(g)", data, cluster="g", outcome_model=written)
    assert_same(result, expected)
    slope = expected.outcome_fit().params["mean_x"]
    assert result.outcome_fit().params["mean of x in C(g)"] == approx(slope)
    assert any("too few rows to learn an effect" in note for note in result.notes)


@pytest.mark.parametrize(("left_out", "rest"), [("x", "C(g)"), ("g", "x")])
def test_a_benchmark_takes_its_means_with_it(left_out, rest):
    data = designs.binary_panel(rng(), units=200, length=4)
    whole, short = (
        tmle(f"y ~ a | {terms}", data, fluctuation="weighted") for terms in ("x + C(g)", rest)
    )
    change = whole.sensitivity(left_out).benchmarks.change.item()
    assert change == approx(short.params.item() - whole.params.item())


def test_a_family_that_is_asked_for_keeps_the_dummies():
    data = designs.binary_panel(rng(), units=50)
    assert "C(g)[T.49]" in tmle("y ~ a | x + C(g)", data, family="gaussian").outcome_fit().params


def test_pairs_that_are_followed_over_time():
    """A hazard with the pairs' dummies is off by 0.04."""
    result = tmle(FOLLOWED, designs.followed_pairs(rng(), 10_000), times=1)
    assert result.params.item() == approx(designs.FOLLOWED_PAIRS, abs=3 * result.bse.item())
    assert result.bse.item() < 0.008


def test_followed_pairs_have_the_paired_standard_error():
    data = designs.followed_pairs(rng())
    data = data.assign(time=data.time * np.exp(3 * rng().normal(size=300))[data.g], died=True)
    differences = (1.0 * (data.time <= 1)).diff()[1::2]
    result = tmle(FOLLOWED, data, times=1)
    assert result.params.item() == approx(differences.mean())
    assert result.bse.item() == approx(differences.sem(), rel=0.02)


def test_the_bootstrap_draws_whole_pairs():
    data = designs.matched_pairs(rng()).eval("y = x + g % 7")[1:].drop(1)
    resampled = tmle("y ~ a | C(g)", data).bootstrap(199)
    assert resampled.bse.item() == approx(data.y.diff()[1::2].sem(), rel=0.15)


def test_dropout_that_differs_between_many_firms():
    """With the firms' dummies shrunk, the estimate is 0.14 too low."""
    data = designs.dropout_by_firm(rng(), firms=3000)
    result = tmle("y ~ a | x + C(g)", data, missing="model", cluster="g")
    assert result.params.item() == approx(1, abs=3 * result.bse.item())
    assert result.bse.item() < 0.025


def test_censoring_that_differs_between_levels_does_not_widen_the_interval():
    draws = rng()
    g, a = np.divmod(np.arange(4000), 8)
    u = draws.normal(size=500)[g]
    event, lost = draws.exponential(np.exp([a % 2 - 0.7 * u, 1 - 0.7 * u]))
    data = {"g": g, "a": a % 2, "time": np.minimum(event, lost), "died": event < lost}
    result = tmle(FOLLOWED, data, times=1, cluster="g")
    assert "Censoring model: pooled logistic: C(g)" in " ".join(str(result).split())
    assert result.bse.item() < 1.2 * result.compare().std_error["Kaplan-Meier"]


def test_tiny_levels_leave_the_model_of_being_observed():
    data = designs.fixed_effects(rng(), [4] * 250)
    data["y"] = data.y.where(coin(np.random.default_rng(1), 1 + data.x) == 1)
    observed = [
        tmle("y ~ a | x" + terms, data, missing="model").predictions["observed[1]"]
        for terms in (" + C(g)", "")
    ]
    np.testing.assert_allclose(*observed)


def test_a_few_gaps_among_many_levels_change_little():
    data = designs.fixed_effects(rng(), [20] * 25, strength=0)
    data.loc[[3, 150, 400], "y"] = np.nan
    modelled, dropped = (tmle("y ~ a | x + C(g)", data, missing=m) for m in ("model", "drop"))
    assert modelled.predictions.filter(like="observed").min(axis=None) > 0.95
    assert modelled.bse.item() == approx(dropped.bse.item(), rel=0.02)


@pytest.mark.parametrize("outcome", ["y", "I(y + x)"])
def test_cross_fitted_twins_have_about_the_plain_standard_error(outcome):
    """With the dummies, a training fold's propensity says nothing, or the opposite, of a twin."""
    data = designs.binary_panel(rng(), units=2000, length=2)
    plain, crossed = (tmle(f"{outcome} ~ a | x + C(g)", data, folds=k) for k in (None, 5))
    assert crossed.params.item() == approx(plain.params.item(), abs=plain.bse.item())
    assert crossed.bse.item() == approx(plain.bse.item(), rel=0.15)
    assert crossed.predictions.propensity[data.groupby("g").a.transform("all")].min() > 0.9


def triples(n):
    """No arm has an effect on y, and the dose has one of 1 on `response`."""
    draws, g = rng(), np.arange(n) // 3
    u, (x, noise, dose) = draws.normal(size=n)[g], draws.normal(size=(3, n))
    a, arm = draws.integers(2, size=n), np.digitize(u + draws.logistic(size=n), [-0.8, 0.8])
    data = pd.DataFrame({"g": g, "x": x + u / 2, "a": a, "arm": arm, "dose": dose + u + x})
    data = data.assign(y=2 * u + data.x + noise, is_seen=coin(draws, 1 + u * a) == 1)
    return data.assign(response=data.y + data.dose, seen=data.y.where(data.is_seen))


@pytest.mark.parametrize(
    ("start", "options"),
    [("seen ~ a", {"missing": "model"}), ("y ~ C(arm)", {}), ("response ~ dose", {})],
)
def test_cross_fitting_cancels_the_levels_as_their_dummies_do(start, options):
    data = triples(18_000)
    plain, crossed = (tmle(f"{start} | x + C(g)", data, folds=k, **options) for k in (None, 5))
    assert (abs(crossed.params - plain.params) < plain.bse / 2).all()


def test_a_cross_fitted_dose_has_the_error_of_its_clustered_regression():
    data = triples(600)
    expected = tmle("response ~ dose | x + C(g)", data, cluster="g")
    result = tmle("response ~ dose | x + C(g)", data, folds=5)
    assert result.bse.item() == approx(expected.bse.item(), rel=0.05)


@pytest.mark.parametrize("start", ["y ~ a", "response ~ dose"])
def test_heterogeneity_leaves_out_whole_levels_too(start):
    data = triples(600)
    plain, clustered = (tmle(f"{start} | x + C(g)", data, folds=5, cluster=c) for c in (None, "g"))
    assert plain.heterogeneity().bse.item() == approx(plain.bse.item())
    np.testing.assert_allclose(plain.heterogeneity("x").bse, clustered.heterogeneity("x").bse, 0.1)


def test_larger_levels_keep_their_dummies():
    data = designs.binary_panel(rng(), units=300, length=2)
    data["g"] = data.g.where(data.g >= 120, data.g // 40)
    data[["share", "mean_x"]] = data.groupby("g")[["a", "x"]].transform("mean")
    means = "share + mean_x + I(share == 0) + I(share == 1)"
    written = f"a + x + C(g.clip(upper=3)) + I(g > 3):({means})"
    expected = tmle("y ~ a | x + C(g)", data, cluster="g", outcome_model=written)
    assert_same(tmle("y ~ a | x + C(g)", data, cluster="g"), expected)


@pytest.mark.parametrize("options", [{}, {"folds": 2}, {"folds": 2, "treatment_model": "C(h)"}])
def test_two_tiny_factors_in_either_order(options):
    data = triples(600)
    data = data.assign(h=rng().permutation(600) // 6, event=(data.seen > 0).where(data.is_seen))
    first, second = (
        tmle(f"event ~ a | x + {terms}", data, missing="model", **options).params.item()
        for terms in ("C(g) + C(h)", "C(h) + C(g)")
    )
    assert first == approx(second, abs=0.02 if options else 1e-6)


def test_a_cross_fitted_benchmark_without_the_levels_does_not_cancel_them():
    data = triples(3000)
    whole, short = (tmle(f"response ~ dose | {t}", data, folds=5) for t in ("x + C(g)", "x"))
    change = whole.sensitivity("g").benchmarks.change.item()
    assert change == approx(short.params.item() - whole.params.item(), rel=0.02)


def test_cross_fitting_needs_rows_with_a_counterpart():
    """One pair has both outcomes, and no other fold can speak for its rows."""
    data = designs.matched_pairs(rng()).eval("y = y + x")
    data["y"] = data.y.where((data.g == 0) | (data.g % 2 == data.a))
    with pytest.raises(TMLEError, match="is like enough others"):
        tmle("y ~ a | C(g)", data, folds=3, missing="model")


def test_a_curve_needs_rows_at_risk_in_its_population():
    """Only levels of one arm are followed beyond time 4, and overlap leaves those out."""
    data = designs.followed_pairs(rng(), 40).assign(time=lambda d: 2 + d.index % 3, died=True)
    data.loc[:3, ["a", "time"]] = [[1, 5], [1, 7], [0, 5], [0, 7]]
    with pytest.raises(TMLEError, match="rests on no row"):
        tmle(FOLLOWED, data, times=6, folds=2, population="overlap")
