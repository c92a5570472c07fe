"""Instruments, against longhand arithmetic and Card's estimates."""

import numpy as np
import pytest
from pytest import approx

from tests.data import CARD, as_written, load, numbers, simulated
from tests.peers.stored import stored
from tests.studies import widths
from tmleformula import EstimationError, tmle

DATA = simulated(600)
N = len(DATA)


def two_stage(y, regressors, instruments):
    """2SLS, with HC0 standard errors."""
    x, z = (
        np.column_stack([*columns, np.ones(N)]).astype(float)
        for columns in (regressors, instruments)
    )
    inverse = np.linalg.inv(z.T @ x)
    slopes = inverse @ z.T @ y
    influence = inverse @ (z.T * (y.to_numpy() - x @ slopes))
    return slopes, np.sqrt((influence**2).sum(axis=1) * N / (N - 1))


@pytest.mark.parametrize(
    "uptake",
    [DATA.took, DATA.took * DATA.offer, DATA.took | DATA.offer, 1 - DATA.took, DATA.offer],
    ids=["two-sided", "no always-takers", "no never-takers", "discouraged", "perfect"],
)
def test_without_covariates_the_late_is_2sls(uptake):
    slopes, errors = two_stage(DATA.y, [uptake], [DATA.offer])
    result = as_written("y ~ [took ~ offer]", DATA.assign(took=uptake), vcov="hc0")
    assert numbers(result) == approx([slopes[0], errors[0]], rel=1e-8)
    assert list(result.params.index) == ["took"]
    assert "LATE" in str(result)
    table = result.compare().drop("OLS")  # With nothing to adjust for, each is the Wald ratio.
    assert list(table.estimate) == approx([slopes[0]] * 6)
    assert list(table.std_error) == approx([errors[0]] * 6)


@pytest.mark.parametrize("uptake", [DATA.took, DATA.took * DATA.offer])
def test_the_late_is_a_ratio_of_two_ates(uptake):
    data = DATA.assign(took=uptake)
    result, reduced = (
        as_written("y ~ [took ~ offer] | b", data, outcome_model="offer * b"),
        as_written("y ~ offer | b", data, outcome_model="offer * b"),
    )
    rates = data.groupby(["offer", "b"]).took.mean()
    first_stage = (rates[1] - rates[0]) @ data.b.value_counts(normalize=True)
    assert result.params.item() == approx(reduced.params.item() / first_stage)
    assert result.pvalues.item() == approx(reduced.pvalues.item())


def test_2sls_is_among_the_comparators():
    table = as_written("y ~ [took ~ offer] | x + z", DATA, vcov="hc0").compare()
    slopes, errors = two_stage(DATA.y, [DATA.took, DATA.x, DATA.z], [DATA.offer, DATA.x, DATA.z])
    assert list(table.loc["2SLS", ["estimate", "std_error"]]) == approx([slopes[0], errors[0]])


def test_anderson_rubin_limits_are_where_the_reduced_form_test_turns():
    result = as_written("y ~ [took ~ offer]", DATA, vcov="hc0")
    for limit in result.conf_int(0.1).iloc[0]:
        net = as_written("y ~ offer", DATA.assign(y=DATA.y - limit * DATA.took), vcov="hc0")
        assert net.pvalues.item() == approx(0.1)
        assert result.wald_test(([1], limit)).pvalue == approx(0.1)


@pytest.mark.parametrize(("effect", "words"), [(0, "the whole line"), (1, "(-inf, ")])
def test_a_weak_instrument_has_an_unbounded_set(effect, words):
    data = DATA.assign(offer=np.arange(N) % 2, y=lambda d: d.y + effect * d.offer)
    result = as_written("y ~ [took ~ offer]", data)
    assert list(result.conf_int().iloc[0]) == [-np.inf, np.inf]
    assert words in result.notes[-1]
    assert "-inf" in str(result)


def test_2sls_takes_both_stages_from_the_rows_with_an_outcome():
    data = DATA.assign(y=DATA.y.where(DATA.seen))
    kept, dropped = (
        as_written("y ~ [took ~ offer] | x", data, missing=missing).compare().estimate["2SLS"]
        for missing in ("model", "drop")
    )
    assert kept == approx(dropped)


def test_a_joint_test_of_lates_does_not_divide_by_a_first_stage():
    result = as_written("y ~ [took ~ offer]", DATA, by="b", vcov="hc0")
    net = as_written(
        "y ~ offer", DATA.assign(y=DATA.y - (1 + DATA.b) * DATA.took), by="b", vcov="hc0"
    )
    assert result.wald_test((np.eye(2), [1, 2])).statistic == approx(net.wald_test().statistic)


def test_cards_estimates():
    card, formula = load("card"), f"lwage ~ [educ ~ nearc4] | {CARD}"
    assert as_written("lwage ~ [educ ~ nearc4]", card).params["educ"] == approx(0.188063, abs=5e-7)
    assert as_written(formula, card, estimand="slope").params["educ"] == approx(0.132289, abs=5e-7)
    result = as_written(formula, card)
    assert result.compare().estimate["2SLS"] == approx(0.132289, abs=5e-7)
    assert result.params["educ"] == approx(0.117, abs=0.001)
    ates = [
        as_written(f"{name} ~ nearc4 | {CARD}", card).params.item() for name in ("lwage", "educ")
    ]
    assert result.params["educ"] == approx(ates[0] / ates[1])
    assert "First stage:" in str(result)


@pytest.mark.parametrize("treatment", ["took", "count"])
def test_a_numeric_instrument_gives_2sls(treatment):
    data = DATA.assign(push=DATA.offer + DATA.x)
    slopes, errors = two_stage(data.y, [data[treatment], data.z], [data.push, data.z])
    result = as_written(f"y ~ [{treatment} ~ push] | z", data, vcov="hc0")
    assert numbers(result) == approx([slopes[0], errors[0]], rel=1e-8)
    for limit in result.conf_int().iloc[0]:
        net = as_written(
            "y ~ push | z", data.assign(y=data.y - limit * data[treatment]), vcov="hc0"
        )
        assert net.pvalues.item() == approx(0.05)


def test_doubleml_given_our_predictions():
    formula = f"lwage ~ [educ ~ nearc4] | {CARD}"
    result = as_written(formula, load("card"), estimand="slope", folds=5, vcov="eif")
    estimate, error = stored("python_peers")["partially_linear_instrument"]
    assert numbers(result) == approx([estimate, error * np.sqrt(3010 / 3009)], rel=1e-7)


def test_a_first_stage_of_zero_in_any_units():
    even = DATA.assign(took=np.arange(N) % 6 * 1e12, offer=np.arange(N) // 6 % 2)
    with pytest.raises(EstimationError, match="first stage is 0"):
        as_written("y ~ [took ~ offer]", even)
    small = as_written("y ~ [count ~ offer]", DATA.assign(count=DATA["count"] * 1e-12))
    assert small.params.item() * 1e-12 == approx(
        as_written("y ~ [count ~ offer]", DATA).params.item()
    )


def test_a_ratio_without_a_standard_error_has_no_limits():
    table = as_written("lwage ~ [educ ~ nearc4] | exper", load("card"), folds=2).compare()
    assert table.loc[["G-computation", "IPW"], ["conf_low", "conf_high"]].isna().all(axis=None)


def test_a_few_non_compliers_may_separate_the_first_stage():
    for seed in range(15):
        result = tmle("y ~ [a ~ z] | .", widths.few_noncompliers(np.random.default_rng(seed)))
        assert abs(result.params.item() - 1) < 4 * result.bse.item() < 1
