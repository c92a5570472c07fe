"""What a formula's names and terms mean."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from formulaic import model_matrix
from pytest import approx

from tests.data import assert_same, simulated
from tmleformula import FormulaError, tmle

CLEAN = simulated()


@pytest.mark.parametrize(
    "name",
    [
        "my age",
        "age.years",
        "âge (µ)",
        "2020",
        "class",
        ".",
        "a:b",
        "x^2",
        "it's",
        "__import__('os')",
    ],
)
def test_back_ticked_names(name):
    data = CLEAN.rename(columns={"age": name})
    result = tmle(f"y ~ a | `{name}` + log(`{name}`)", data)
    assert_same(result, tmle("y ~ a | age + log(age)", CLEAN))


@pytest.mark.parametrize(
    "name", ["C", "I", "Q", "log", "scale", "any", "Intercept", "np", "age.years", "µg"]
)
def test_columns_named_like_functions(name):
    formula = "y ~ a | {0} + log({0}) + I({0}**2) + C({0} > 40) + scale({0}):x + np.sqrt({0})"
    result = tmle(formula.format(name), CLEAN.rename(columns={"age": name}))
    assert_same(result, tmle(formula.format("age"), CLEAN))


def test_the_callers_names():
    C, I, x, cutoff, knots = 3, np.eye(2), "not the column", 40, [30, 50]  # noqa: E741, F841

    def halved(values):
        values /= 2  # In place, which must not reach the table.
        return values

    data = CLEAN.copy()
    result = tmle("y ~ a | C(g) + halved(x) + I(age > cutoff) + bs(age, knots=knots)", data)
    assert_same(result, tmle("y ~ a | g + x + I(age > 40) + bs(age, knots=[30, 50])", CLEAN))
    pd.testing.assert_frame_equal(data, CLEAN)


@pytest.mark.parametrize("name", ["formula", "data", "seed", "options", "table", "self"])
def test_the_packages_own_names_are_not_visible(name):
    with pytest.raises(FormulaError, match=f"no column '{name}'"):
        tmle(f"y ~ a | I(x + {name})", CLEAN)


def test_the_callers_arrays_are_refused():
    outside = CLEAN.z  # noqa: F841
    with pytest.raises(FormulaError, match="add it to the table"):
        tmle("y ~ a | outside", CLEAN)
    with pytest.raises(FormulaError, match="outside has a value for each row"):
        tmle("y ~ a | I(x * outside)", CLEAN)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("I(age^2)", "I(age * age)"),
        ("I(2 * x^2 + z)", "I(2 * x * x + z)"),
        ("factor(age // 20)", "C(age // 20)"),
        ("log(age) + sqrt(age)", "np.log(age) + np.sqrt(age)"),
        ("poly(x, 2)", "x + I(x**2)"),
        ("(x + z + age)^2", "x + z + age + x:z + x:age + z:age"),
        ("(x + z)**99", "x * z"),
        ("g/x", "g + g:x"),
        ("x %in% g", "g:x"),
        ("x * z - z", "x + x:z"),
        ("{x * z}", "x:z"),
        ("exp10(x)", "I(10**x)"),
        ("C(g, contr.sum) * x", "g * x"),
        ("C(g, levels=['south', 'east', 'north'])", "g"),
        ("I(x.sort_values())", "x"),
        ("age.map(lambda v: v > 40)", "I(age > 40)"),
        ("1", "x - x"),
    ],
)
def test_habits_from_r_and_statsmodels(written, meant):
    assert_same(tmle(f"y ~ a | {written}", CLEAN), tmle(f"y ~ a | {meant}", CLEAN))


def test_dot_leaves_out_every_role():
    data = CLEAN[["y", "z", "took", "offer", "w", "site", "x", "age", "g"]].assign(id=np.nan)
    formula = "I(y - z) ~ [I(took > 0) ~ offer] | "
    expected = tmle(formula + "x + age + g", data, weights="w", cluster="site")
    assert_same(tmle(formula + ". - id", data, weights="w", cluster="site"), expected)
    options = {"weights": data.w[::-1], "cluster": data.site, "outcome_model": "offer + . - id"}
    assert_same(tmle(formula + ". - id", data, **options), expected)


def test_dot_keeps_a_column_that_the_weights_are_computed_from():
    data, weights = CLEAN[["y", "a", "x", "age"]], 1 + (CLEAN.age > 50)
    assert weights.name == "age"
    expected = tmle("y ~ a | x + age", data, weights=weights)
    assert_same(tmle("y ~ a | .", data, weights=weights), expected)


@pytest.mark.parametrize(
    "terms",
    [
        "C(a) + x",
        "a + a:x + z",
        "a * bs(x, df=4)",
        "center(a) * x",
        "scale(a) + I(a * x**2)",
        "C(a) * g + g:x",
        "a + C(site) + a:C(site % 26):x",
        "C(a):C(b):z + a + cr(x, df=3, constraints='center')",
        "C(g, contr.helmert) * a",
    ],
)
def test_counterfactuals_agree_with_formulaic(terms):
    data = simulated(2000)
    design = model_matrix(terms, data)
    coefficients = np.linalg.lstsq(design, data.y, rcond=None)[0]
    predictions = tmle("y ~ a | x", data, outcome_model=terms).predictions
    for arm in (0, 1):
        expected = design.model_spec.get_model_matrix(data.assign(a=arm)) @ coefficients
        assert predictions[f"initial[{arm}]"].to_numpy() == approx(expected.to_numpy(), rel=1e-8)


def test_a_treatment_expression_in_the_outcome_model():
    expected = tmle(
        "y ~ a | x", CLEAN.assign(a=CLEAN.age > CLEAN.age.median()), outcome_model="a * x"
    )
    formula = "y ~ I(age > age.median()) | x"
    assert_same(tmle(formula, CLEAN, outcome_model="C(age>age.median()) * x"), expected)
    with pytest.raises(FormulaError, match="exactly as in the formula"):
        tmle(formula, CLEAN, outcome_model="age * x")


def test_a_change_may_adjust_for_its_baseline():
    result = tmle("I(y - z) ~ a | z + x", CLEAN)
    assert result.params.item() == approx(tmle("y ~ a | z + x", CLEAN).params.item(), rel=1e-2)


@pytest.mark.parametrize(
    "treatment",
    ["a", "C(a)", "seen", "I(age>40)", 'I(g=="east")', "arm", "C(arm, Treatment('peer'))"],
)
def test_rows_are_named_as_in_ols(treatment):
    ols = smf.ols(f"y ~ {treatment}", CLEAN).fit().params.drop("Intercept")
    assert tmle(f"y ~ {treatment}", CLEAN).params.to_dict() == approx(ols.to_dict())
