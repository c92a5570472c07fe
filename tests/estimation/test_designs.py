"""Instruments, several arms and subgroups, against longhand arithmetic."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.data import assert_same, numbers, simulated
from tmleformula import tmle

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
    result = tmle("y ~ [took ~ offer]", DATA.assign(took=uptake), vcov="hc0")
    assert numbers(result) == approx([slopes[0], errors[0]], rel=1e-8)
    assert list(result.params.index) == ["took"]
    assert "LATE" in str(result)
    table = result.compare()  # With nothing to adjust for, every estimator is the Wald ratio.
    assert list(table.estimate) == approx([slopes[0]] * 6)
    assert list(table.std_error) == approx([errors[0]] * 6)


@pytest.mark.parametrize("uptake", [DATA.took, DATA.took * DATA.offer])
def test_the_late_is_a_ratio_of_two_ates(uptake):
    data = DATA.assign(took=uptake)
    result, reduced = (
        tmle("y ~ [took ~ offer] | b", data, outcome_model="offer * b"),
        tmle("y ~ offer | b", data, outcome_model="offer * b"),
    )
    rates = data.groupby(["offer", "b"]).took.mean()
    first_stage = (rates[1] - rates[0]) @ data.b.value_counts(normalize=True)
    assert result.params.item() == approx(reduced.params.item() / first_stage)
    assert result.pvalues.item() == approx(reduced.pvalues.item())


def test_2sls_takes_the_place_of_ols():
    table = tmle("y ~ [took ~ offer] | x + z", DATA, vcov="hc0").compare()
    slopes, errors = two_stage(DATA.y, [DATA.took, DATA.x, DATA.z], [DATA.offer, DATA.x, DATA.z])
    assert "OLS" not in table.index
    assert list(table.loc["2SLS", ["estimate", "std_error"]]) == approx([slopes[0], errors[0]])


def test_2sls_by_group():
    table = tmle("y ~ [took ~ offer] | x", DATA, by="b", vcov="hc0").compare().loc["2SLS"]
    columns = ([v * (1 - DATA.b), v * DATA.b, DATA.b, DATA.x] for v in (DATA.took, DATA.offer))
    slopes, errors = two_stage(DATA.y, *columns)
    assert list(table.estimate) == approx(slopes[:2])
    assert list(table.std_error) == approx(errors[:2])


def test_anderson_rubin_limits_are_where_the_reduced_form_test_turns():
    result = tmle("y ~ [took ~ offer]", DATA, vcov="hc0")
    for limit in result.conf_int(0.1).iloc[0]:
        net = tmle("y ~ offer", DATA.assign(y=DATA.y - limit * DATA.took), vcov="hc0")
        assert net.pvalues.item() == approx(0.1)
        assert result.wald_test(([1], limit)).pvalue == approx(0.1)


@pytest.mark.parametrize(("effect", "words"), [(0, "the whole line"), (1, "(-inf, ")])
def test_a_weak_instrument_has_an_unbounded_set(effect, words):
    data = DATA.assign(offer=np.arange(N) % 2, y=lambda d: d.y + effect * d.offer)
    result = tmle("y ~ [took ~ offer]", data)
    assert list(result.conf_int().iloc[0]) == [-np.inf, np.inf]
    assert words in result.notes[-1]
    assert "-inf" in str(result)


def test_saturated_models_give_the_cell_arithmetic_for_three_arms():
    cells = DATA.groupby(["arm", "g"]).y
    means = cells.mean().unstack() @ DATA.g.value_counts(normalize=True)
    chance = cells.transform("size") / DATA.groupby("g").y.transform("size")
    residual = (DATA.y - cells.transform("mean")) / chance
    influence = pd.DataFrame(
        {arm: (DATA.arm == arm) * residual + DATA.g.map(cells.mean()[arm]) for arm in means.index}
    )
    result = tmle("y ~ arm | g", DATA, outcome_model="arm * g", vcov="eif", estimand="means")
    assert result.params.to_dict() == approx({f"arm[{arm}]": mean for arm, mean in means.items()})
    np.testing.assert_allclose(result.cov_params(), influence.cov() / N, 1e-7)
    effects = tmle("y ~ arm | g", DATA, outcome_model="arm * g", vcov="eif", reference="none")
    assert effects.params.to_dict() == approx(
        {f"arm[T.{arm}]": means[arm] - means["none"] for arm in ("drug", "talk")}
    )
    expected = influence[["drug", "talk"]].sub(influence["none"], axis=0).cov() / N
    np.testing.assert_allclose(effects.cov_params(), expected, 1e-7)


def test_doses_as_arms():
    data = DATA.assign(dose=DATA.arm.map({"drug": 0, "none": 10, "talk": 20}))
    result = tmle("y ~ C(dose) | x", data, outcome_model="C(dose) * x")
    assert list(result.params.index) == ["C(dose)[T.10]", "C(dose)[T.20]"]
    assert_same(result, tmle("y ~ arm | x", data, outcome_model="arm * x"))


@pytest.mark.parametrize("estimand", ["ate", "att", "rr"])
def test_fully_interacted_groups_are_separate_analyses(estimand):
    options = {"estimand": estimand, "propensity_bound": 0.01, "outcome_bounds": (0, 30)}
    result = tmle(
        "y ~ a | x", DATA, by="g", outcome_model="g * (a + x)", treatment_model="g * x", **options
    )
    for group, rows in DATA.groupby("g"):
        alone = tmle("y ~ a | x", rows, **options)
        correction = np.sqrt((1 - 1 / len(rows)) / (1 - 1 / N))
        assert result.params[f"a:g[{group}]"] == approx(alone.params.item())
        assert result.bse[f"a:g[{group}]"] == approx(alone.bse.item() * correction, rel=1e-4)


@pytest.mark.parametrize("covariates", ["x", "x + b", "x + C(b)", "."])
def test_the_group_joins_the_covariates_once(covariates):
    result = tmle(f"y ~ a | {covariates}", DATA[["y", "a", "x", "b"]], by="b")
    assert_same(result, tmle("y ~ a | x + b", DATA, by="b", outcome_model="a * b + x"))
    assert result.notes == []
    assert f"p = {result.wald_test([1, -1]).pvalue:.3f}" in str(result)


def test_difference_in_differences_from_long_data():
    long = pd.concat([DATA.assign(year=2020, wage=DATA.z), DATA.assign(year=2021, wage=DATA.y)])
    means = long.groupby(["a", "year"]).wage.mean()
    wide = (
        long.rename_axis("id").reset_index().pivot(index=["id", "a"], columns="year", values="wage")
    )
    result = tmle("I(`2021` - `2020`) ~ a", wide.reset_index(), estimand="att")
    assert result.params.item() == approx(
        means[1, 2021] - means[1, 2020] - means[0, 2021] + means[0, 2020]
    )
