"""Several arms and populations, against longhand arithmetic."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.data import assert_same, load, simulated
from tmleformula import TMLEError, tmle

DATA = simulated(600)
N = len(DATA)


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
    effects = tmle("y ~ arm | g", DATA, outcome_model="arm * g", vcov="eif", reference="peer")
    assert effects.params.to_dict() == approx(
        {f"arm[T.{arm}]": means[arm] - means["peer"] for arm in ("drug", "talk")}
    )
    expected = influence[["drug", "talk"]].sub(influence["peer"], axis=0).cov() / N
    np.testing.assert_allclose(effects.cov_params(), expected, 1e-7)


def test_doses_as_arms():
    data = DATA.assign(dose=DATA.arm.map({"drug": 0, "peer": 10, "talk": 20}))
    result = tmle("y ~ C(dose) | x", data, outcome_model="C(dose) * x")
    assert list(result.params.index) == ["C(dose)[T.10]", "C(dose)[T.20]"]
    assert_same(result, tmle("y ~ arm | x", data, outcome_model="arm * x"))


@pytest.mark.parametrize("population", ["drug", "peer", "talk"])
def test_an_arms_population_by_cell_arithmetic(population):
    cells, shares = DATA.groupby(["arm", "g"]).y.mean().unstack(), DATA.g[DATA.arm == population]
    means = cells @ shares.value_counts(normalize=True)
    options = {"outcome_model": "arm", "estimand": "means", "fluctuation": "weighted"}
    result = tmle("y ~ arm | g", DATA, population=population, **options)
    assert list(result.params) == approx(list(means))
    assert f"the rows with arm = {population}" in " ".join(str(result).split())


def test_the_overlap_population_by_cell_arithmetic():
    g, cells = DATA.groupby("g").a.mean(), DATA.groupby(["a", "g"]).y.mean()
    expected = np.average(cells[1] - cells[0], weights=g * (1 - g) * DATA.g.value_counts())
    result = tmle("y ~ a | g", DATA, outcome_model="a * g", population="overlap")
    assert result.params.item() == approx(expected)
    # With a saturated propensity those are the weights of a regression (Angrist 1998).
    assert list(result.compare().estimate[1:]) == approx([expected] * 5)


@pytest.mark.parametrize("folds", [None, 5])
def test_the_overlap_population_drops_levels_that_hold_one_arm(folds):
    data, formula = load("wagepan"), "lwage ~ union | expersq + married + C(year) + C(nr)"
    result = tmle(formula, data, population="overlap", cluster="nr", folds=folds)
    assert result.params.item() == approx(0.08, abs=0.01)  # The fixed-effects regression's.
    never_changes = data.groupby("nr").union.transform("nunique") == 1
    assert result.predictions.weight[never_changes].max() < 1e-6
    assert result.df.item() == data.nr[~never_changes].nunique() - 1


def test_every_name_for_a_population():
    treated = tmle("y ~ a | x", DATA, estimand="att")
    for name in ("treated", "Treated", 1, "1"):
        assert_same(tmle("y ~ a | x", DATA, population=name), treated, rtol=0)
    everyone = tmle("y ~ a | x", DATA)
    assert_same(everyone.with_estimand(population="treated"), treated, rtol=0)
    assert_same(treated.with_estimand(population="everyone"), everyone, rtol=0)
    assert_same(treated.with_estimand("ate"), everyone, rtol=0)
    ratio = tmle("y ~ a | x", DATA, population="overlap").with_estimand("rr")
    assert_same(ratio, tmle("y ~ a | x", DATA, population="overlap", estimand="rr"), rtol=0)
    assert_same(tmle("event ~ a | x", DATA, estimand="rd"), tmle("event ~ a | x", DATA), rtol=0)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"population": "compliers"}, "not known.*'overlap'.*'0', '1'"),
        ("y ~ a", {"population": ["treated"]}, "one word"),
        ("y ~ a", {"population": "overlap", "estimand": "att"}, "contradicts"),
        ("y ~ arm", {"population": "overlap"}, "ambiguous with the 3 arms.*population='talk'"),
        ("y ~ [took ~ offer]", {"population": "treated"}, "compliers"),
        ("y ~ a", {"estimand": "rd"}, 'binary outcome.*estimand="ate"'),
        ("y ~ a", {"estimand": "rmst"}, "Surv"),
        ("y ~ a", {"times": 5}, "Surv"),
        ("y ~ arm", {"estimand": "slope"}, "needs a dose"),
    ],
)
def test_populations_and_estimands_without_meaning(formula, options, message):
    with pytest.raises(TMLEError, match=message):
        tmle(formula, DATA, **options)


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
