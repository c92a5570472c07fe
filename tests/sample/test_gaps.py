"""A row goes only if a term's value is unknown, and impute() keeps it even then."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.data import assert_same, load, simulated
from tmleformula import DataError, FormulaError, tmle

CLEAN = simulated()
NO_X, NO_G, NO_AGE = CLEAN.index % 11 == 0, CLEAN.index % 17 == 0, CLEAN.index % 4 == 0
GAPS = CLEAN.assign(
    x=CLEAN.x.mask(NO_X), g=CLEAN.g.mask(NO_G), age=CLEAN.age.astype("Int64").mask(NO_AGE)
)
BY_HAND = CLEAN.assign(
    x=GAPS.x.fillna(GAPS.x.mean()),
    no_x=NO_X,
    g=GAPS.g.fillna("none"),
    no_g=NO_G,
    age=CLEAN.age.mask(NO_AGE, 1),
    no_age=NO_AGE,
)


def test_survivors_have_no_year_of_death():
    data = load("nhefs")
    result = tmle("I((death == 1) & (yrdth <= 87)) ~ qsmk", data, estimand="means")
    known = data[(data.death == 0) | data.yrdth.notna()]
    assert result.nobs == len(known)
    assert result.params.to_numpy() == approx((known.yrdth <= 87).groupby(known.qsmk).mean())


X, AGE, B = GAPS.x.astype("Float64"), GAPS.age, GAPS.b == 1


@pytest.mark.parametrize(
    ("term", "expected"),  # pandas' nullable types have the three-valued logic of R.
    [
        ("I(x > 0.5)", X > 0.5),
        ("I(x != 0.5) + I(x > 0)", X > 0),
        ("I((x > 0) & b)", (X > 0) & B),
        ("I((x > 0) | (age > 40))", (X > 0) | (AGE > 40)),
        ("I(~((x > 0) & (age > 40)) | (b == 1))", ~((X > 0) & (AGE > 40)) | B),
        ("I((center(x) > 0) & b)", (X.mean() < X) & B),
        ("I(z * ((x > 0) & b))", GAPS.z * ((X > 0) & B)),
        ("I(x.isna())", X.isna()),
        ("pd.notna(g)", GAPS.g.notna()),
        ("np.isnan(log(age))", AGE.isna()),
        ("I(x.fillna(0))", X.fillna(0)),
        ("I(x.fillna(x.median()))", X.fillna(X.median())),
        ("I(x.fillna(age))", X.fillna(AGE)),
        ("g.fillna('none')", BY_HAND.g),
        ("np.where(b == 1, x, 0)", X.where(B, 0)),
        ("np.where(x.isna(), x.mean(), x)", X.fillna(X.mean())),
        ("np.where(x > 0, 'up', 'down')", X > 0),
        ("x.where(b == 1, z)", X.where(B, GAPS.z)),
        ("x.mask(b == 1, z)", X.mask(B, GAPS.z)),
        ("age.map(lambda v: (v > 30) & (v < 50))", (AGE > 30) & (AGE < 50)),
    ],
)
def test_a_row_goes_only_if_the_term_is_unknown(term, expected):
    result = tmle(f"y ~ a | {term}", GAPS)
    assert result.nobs == expected.notna().sum()
    assert_same(result, tmle("y ~ a | v", CLEAN.assign(v=expected)))


@pytest.mark.parametrize(
    ("written", "by_hand"),
    [
        ("impute(x)", "x + no_x"),
        ("impute(g)", "g"),
        ("impute(x) * b", "(x + no_x) * b"),
        ("impute(g):z", "g:z"),
        ("impute(log(age))", "log(age) + no_age"),
        ("impute(poly(x, 2))", "x + I(x**2) + no_x"),
        ("impute(x) + I(impute(x)**2)", "x + I(x**2) + no_x"),
        ("impute(x > 0)", "I(x > 0) + no_x"),
        ("impute(C(age // 20))", "C(age // 20 + 9 * no_age)"),
        ("C(impute(age) // 20)", "C(age // 20 + 9 * no_age)"),
        ("I(impute(g) == 'east')", "I(g == 'east') + no_g"),
    ],
)
def test_impute(written, by_hand):
    result = tmle(f"y ~ a | {written}", GAPS, missing="raise", learner="glm")
    assert result.nobs == len(GAPS)
    assert_same(result, tmle(f"y ~ a | {by_hand}", BY_HAND, learner="glm"))


def test_impute_fills_with_the_mean():
    # Elsewhere the indicator absorbs the filling. Inside a product it does not.
    expected = tmle("y ~ a | I(x * z) + no_x", BY_HAND)
    assert_same(tmle("y ~ a | I(impute(x) * z)", GAPS), expected)


def test_impute_with_the_treatment():
    result = tmle("y ~ a | impute(x)", GAPS, outcome_model="a * impute(x)")
    assert_same(result, tmle("y ~ a | x + no_x", BY_HAND, outcome_model="a * (x + no_x)"))
    assert result.notes == [
        "Missing values were imputed, and are marked as such in the models: x (28)."
    ]
    result = tmle("y ~ a", GAPS, outcome_model="a + I(a * x.fillna(x.mean()))")
    assert_same(result, tmle("y ~ a", BY_HAND, outcome_model="a + a:x"))


def test_impute_does_nothing_to_a_complete_column():
    result = tmle("y ~ a | impute(x) + impute(g)", CLEAN)
    assert_same(result, tmle("y ~ a | x + g", CLEAN))
    assert result.notes == []


def test_impute_does_not_hide_an_undefined_value():
    with pytest.raises(DataError, match=f"undefined .NaN. in {(GAPS.x < 0).sum()} rows"):
        tmle("y ~ a | impute(log(x))", GAPS)
    with pytest.raises(DataError, match="no value of x"):
        tmle("y ~ a | impute(x)", GAPS.assign(x=np.nan))


@pytest.mark.parametrize(
    ("formula", "role"),
    [
        ("impute(y) ~ a", "outcome"),
        ("y ~ I(impute(x) > 0)", "treatment"),
        ("y ~ [took ~ impute(offer)]", "instrument"),
    ],
)
def test_impute_is_for_covariates(formula, role):
    with pytest.raises(FormulaError, match=f"filling the {role}"):
        tmle(formula, GAPS)


def test_the_callers_impute_comes_first():
    def impute(values):
        return values**2

    assert_same(tmle("y ~ a | impute(x)", GAPS), tmle("y ~ a | I(x**2)", GAPS))


def test_impute_is_offered_when_a_tenth_of_the_rows_go():
    assert "impute" not in tmle("y ~ a | x", GAPS).notes[0]  # 28 of 300
    data = GAPS.rename(columns={"age": "my age"})
    note = tmle("y ~ a | `my age`", data).notes[0]
    assert note.endswith(
        "75 that lack only covariates, put those inside impute(), as in impute(`my age`)."
    )
    assert tmle("y ~ a | impute(`my age`)", data).nobs == 300
    assert "impute" not in tmle("age ~ a | z", GAPS).notes[0]


def test_imputed_dates():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(GAPS.age.astype(float), "D")
    expected = tmle("y ~ a | age + no_age", BY_HAND)
    assert_same(tmle("y ~ a | impute(day)", GAPS.assign(day=days)), expected)
