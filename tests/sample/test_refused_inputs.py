"""Ambiguous and hopeless inputs get an error that names the cause."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.data import assert_same, simulated
from tmleformula import DataError, EstimationError, FormulaError, TMLEError, tmle

CLEAN = simulated()
FORMULA = "y ~ a | x + age + g"
FIRST = CLEAN.index < 3


def refused(error, words, data=CLEAN, formula=FORMULA, **options):
    with pytest.raises(error) as caught:
        tmle(formula, data, **options)
    message = str(caught.value)
    assert [word for word in words if word not in message] == [], message
    assert "\x1b" not in message


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ a | agee", ["'agee'", "Did you mean 'age'"]),
        ("y ~ a | . - agee", ["Did you mean 'age'"]),
        ("y ~ a | log(AGE)", ["Did you mean 'age'"]),
        ("Y ~ a | x", ["Did you mean 'y'"]),
        ("y ~ a | lgo(age)", ["lgo()"]),
        ("y ~ a + x", ["outcome ~ treatment | covariates", "after the bar"]),
        ("y ~ a |", ["outcome ~ treatment | covariates"]),
        ("y ~ a | x | g", ["more than one '|'", "inside C()"]),
        ("y ~ x | a ~ offer", ["[a ~ z]"]),
        ("a | x", ["outcome ~ treatment | covariates"]),
        ("~ a | x", ["needs an outcome"]),
        ("", ["empty"]),
        ("y ~ a | (x + z", ["outcome ~ treatment | covariates"]),
        ("y ~ a | (x + z]", ["brackets"]),
        ("y ~ a | x z", ["outcome ~ treatment | covariates"]),
        ("y ~ a | I(x +)", ["I(x +)", "not valid Python"]),
        ("y ~ a | x - 1", ["intercept"]),
        ("y ~ a | 2 * x", ["I(2 * x)"]),
        ("y - z ~ a | x", ["I(post - pre)"]),
        ("y ~ a | x^2", ["I(x**2)"]),
        ("y ~ a | z + x**3", ["I(x**3)"]),
        ("y ~ a | x:x", ["I(x**2)"]),
        ("y ~ a | x + a", ["term a ", "treatment"]),
        ("y ~ a | x + a:z", ["a:z", "treatment"]),
        ("y ~ I(x > 0) | x", ["term x ", "treatment"]),
        ("np.log(y) ~ a | I(y > 12)", ["I(y > 12)", "outcome"]),
        ("I(y - z) ~ a | z + y", ["term y ", "outcome"]),
        ("y ~ I(y > 12)", ["same columns"]),
        ("y ~ [took ~ offer] | offer", ["instrument"]),
        ("y ~ a | I(x.mean())", ["one value for each row"]),
        ("y ~ a | I(g > 2)", ["I(g > 2)", "TypeError"]),
        ("y ~ a | C(b, age)", ["contrasts of C(b, age)"]),
        ("poly(y, 2) ~ a", ["one column"]),
        (None, ["NoneType"]),
    ],
)
def test_formulas(formula, words):
    refused(FormulaError, words, CLEAN, formula)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"treatment_model": "x + a"}, ["term a ", "treatment_model"]),
        ({"outcome_model": "a + y"}, ["term y ", "outcome_model"]),
        ({"outcome_model": "y ~ a + x"}, ["right-hand side"]),
        ({"outcome_model": "I(a - a.mean()) * x"}, ["I(a - a.mean())", "other rows"]),
        ({"outcome_model": "a + I(a.groupby(g).transform('mean'))"}, ["groupby", "other rows"]),
        ({"outcome_model": "C(a > a.mean())"}, ["other rows"]),
        ({"weights": "ww"}, ["Did you mean 'w'"]),
        ({"by": "a"}, ["by=", "treatment"]),
    ],
)
def test_options_that_hold_terms(options, words):
    refused(FormulaError, words, **options)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (CLEAN.to_csv(index=False, sep=";"), "sep="),
        (CLEAN.to_csv(index=False, sep="\t"), "sep="),
        (CLEAN.to_csv(index=False, sep="|"), "sep="),
        ("My survey" + "," * 14 + "\n" + CLEAN.to_csv(index=False), "header="),
        (CLEAN.to_csv(index=False, header=False), "header="),
    ],
    ids=range(5),
)
def test_a_misread_file(text, word):
    refused(FormulaError, [word], pd.read_csv(io.StringIO(text)))


def test_a_saved_index_is_no_covariate():
    data = pd.read_csv(io.StringIO(CLEAN[["y", "a", "x"]].to_csv()))
    refused(FormulaError, ["Unnamed: 0", "index_col="], data, "y ~ a | .")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (CLEAN.age.astype(str), "'18'"),
        (CLEAN.age.astype(str) + ",5", "'18,5'"),
        ("$1,2" + CLEAN.age.astype(str), "'$1,218'"),
        (CLEAN.age.astype(str) + " years", "'18 years'"),
        (CLEAN.age.astype(str) + " %", "'18 %'"),
        (CLEAN.age.astype(object).mask(FIRST, "."), "'.'"),
        (CLEAN.age.astype(str).mask(FIRST, "n/a"), "'n/a'"),
        (CLEAN.z.astype(str).mask(FIRST, "n/a"), "'n/a'"),
        ("2020-01-" + (CLEAN.age // 7 + 10).astype(str), "pd.to_datetime"),
    ],
)
@pytest.mark.parametrize("term", ["age", "I(age * 2)", "log(age)", "I(age == 30)"])
def test_text_that_is_mostly_numbers(values, shown, term):
    refused(
        DataError,
        ["'age'", shown, "Convert", "C(age)"],
        CLEAN.assign(age=values),
        f"y ~ a | {term}",
    )


def test_both_fixes_for_numbers_as_text_work():
    data = CLEAN.astype({"site": str})
    assert_same(tmle("y ~ a | C(site % 5)", CLEAN), tmle("y ~ a | C(site.astype(int) % 5)", data))
    assert_same(tmle("y ~ a | C(b)", CLEAN), tmle("y ~ a | C(b)", CLEAN.astype({"b": str})))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {}),
        ("y ~ g", {}),
        ("y ~ a | C(g)", {}),
        ('I(g == "north") ~ a', {}),
        ("y ~ a", {"by": "g"}),
        ("y ~ a", {"cluster": "g"}),
    ],
)
def test_labels_that_differ_only_by_case(formula, options):
    data = CLEAN.assign(g=CLEAN.g.replace("east", "North"))
    refused(DataError, ["'North'", "'north'", "category"], data, formula, **options)


def test_a_categorical_is_taken_as_declared():
    assert_same(
        tmle(FORMULA, CLEAN.assign(g=CLEAN.g.replace("east", "North").astype("category"))),
        tmle(FORMULA, CLEAN),
    )


@pytest.mark.parametrize(
    ("changes", "formula", "options", "words"),
    [
        ({}, "g ~ a | x", {}, ['I(g == "south")']),
        ({}, 'y ~ a | I(g == "North")', {}, ["'North'", "'north'"]),
        ({}, 'y ~ a | I(b == "1")', {}, ["holds numbers"]),
        ({"b": CLEAN.b.astype(str).astype("category")}, "y ~ a | I(b == 1)", {}, ["labels '1'"]),
        ({"y": CLEAN.event + 1}, FORMULA, {"estimand": "rr"}, ["I(y == 2)"]),
        ({}, FORMULA, {"estimand": "or"}, ["binary outcome", "continuous"]),
        ({"x": CLEAN.x.mask(FIRST, np.inf)}, FORMULA, {}, ["'x'", "infinite in 3 rows"]),
        ({"y": CLEAN.y.mask(FIRST, -np.inf)}, FORMULA, {}, ["'y'", "infinite in 3 rows"]),
        ({"age": CLEAN.age.mask(FIRST, 0)}, "y ~ a | log(age)", {}, ["log(age)", "3 rows"]),
        ({"y": CLEAN.y.mask(FIRST, -1)}, "np.sqrt(y) ~ a", {}, ["np.sqrt(y)", "3 rows"]),
        ({}, "y ~ a | pd.cut(age, [20, 40, 90])", {}, ["pd.cut", "undefined"]),
        ({}, "y ~ [arm ~ offer]", {}, ["binary treatment", "drug"]),
        ({"a": 1}, FORMULA, {}, ["only one arm", "300 rows"]),
        ({"x": CLEAN.x.where(CLEAN.a == 0)}, FORMULA, {}, ["only one arm", f"x ({CLEAN.a.sum()})"]),
        ({"a": FIRST * 1}, FORMULA, {}, ["a = 1 has 3 rows", "a = 0: 297"]),
        ({"x": np.nan}, FORMULA, {}, ["No rows are left", "x (300)"]),
        ({"x": CLEAN.x.mask(FIRST)}, FORMULA, {"missing": "raise"}, ["x (3)"]),
        ({"y": 2.5}, FORMULA, {}, ["constant", "2.5", "300"]),
        (
            {"y": CLEAN.event * (1 - CLEAN.a)},
            FORMULA,
            {"estimand": "rr"},
            ["a = 1 has no events", str(CLEAN.a.sum())],
        ),
        ({"y": CLEAN.event | CLEAN.a}, FORMULA, {"vcov": "hc0"}, ["a = 1 has only events"]),
        ({"y": CLEAN.event * CLEAN.a + 1}, FORMULA, {}, ["a = 0 has no events"]),
        (
            {"a": CLEAN.a * (CLEAN.g != "east")},
            FORMULA,
            {"by": "g"},
            ["a = 1 in the group g = east", "0 rows"],
        ),
        ({"a": CLEAN.age > 40}, FORMULA, {}, ["complete separation", "through age."]),
        ({"a": CLEAN.g == "east"}, FORMULA, {}, ["complete separation", "through g."]),
        (
            {"a": CLEAN.age > 40},
            FORMULA,
            {"learner": "super"},
            ["complete separation", "through age."],
        ),
        (
            {"arm": CLEAN.arm.mask(CLEAN.age > 60, "old")},
            "y ~ arm | x + age",
            {},
            ["arm = old", "through age."],
        ),
        ({"a": CLEAN.g == "east"}, FORMULA, {"treatment_model": "x"}, ["determine a"]),
        ({"x": 3 * CLEAN.y}, FORMULA, {}, ["reproduces y", "through x,"]),
        ({"x": CLEAN.y.astype("float32")}, FORMULA, {"folds": 5}, ["reproduces y", "through x,"]),
        ({"y": CLEAN.age > 40}, FORMULA, {}, ["reproduces y", "through age,"]),
        ({"w": CLEAN.w.mask(FIRST, -1)}, FORMULA, {"weights": "w"}, ["'w'", "negative in 3 rows"]),
        ({"w": 0}, FORMULA, {"weights": "w"}, ["'w'", "all zero"]),
        ({}, FORMULA, {"weights": "arm"}, ["'arm'", "must be numbers"]),
        ({}, FORMULA, {"weights": np.ones(10)}, ["weights", "300 rows"]),
        ({}, FORMULA, {"weights": CLEAN.w[1:]}, ["index of weights"]),
        ({"site": 7}, FORMULA, {"cluster": "site"}, ["'site'", "1 cluster"]),
        (
            {"site": CLEAN.site * (1 - CLEAN.a)},
            FORMULA,
            {"cluster": "site"},
            ["a = 1 lies in one cluster", "'site'"],
        ),
        ({}, FORMULA, {"outcome_bounds": (0, 12)}, ["outside outcome_bounds"]),
        ({}, FORMULA, {"family": "binomial"}, ["between 0 and 1"]),
        ({}, "z ~ a | x", {"family": "poisson"}, ["0 or more"]),
        ({}, FORMULA, {"trim": 0.499}, ["trim=0.499 leaves"]),
        ({"x": [[1]] * 300}, FORMULA, {}, ["'x'", "lists"]),
        ({"x": CLEAN.x * 1j}, FORMULA, {}, ["'x'", "complex"]),
        ({"g": [f"id{i}" for i in range(300)]}, FORMULA, {}, ["term g", "ID", "300 rows"]),
        ({}, "y ~ a | C(age):C(site)", {}, ["C(age):C(site)", "300 rows"]),
    ],
)
def test_data(changes, formula, options, words):
    refused(DataError, words, CLEAN.assign(**changes), formula, **options)


def test_tables():
    refused(DataError, ["no rows"], CLEAN[:0])
    refused(DataError, ["pandas", "str"], "data.csv")
    refused(DataError, ["do not make a table"], {"y": [1, 2], "a": [1]}, "y ~ a")


def test_a_repeated_column_name_matters_only_if_used():
    refused(DataError, ["several columns named 'x'"], CLEAN.rename(columns={"z": "x"}))
    assert_same(tmle(FORMULA, CLEAN.rename(columns={"z": "w"})), tmle(FORMULA, CLEAN))


def test_fits_that_fail():
    refused(
        EstimationError, ["positive means", "a = 0"], formula="I(y - 13) ~ a | x", estimand="rr"
    )
    refused(EstimationError, ["overflow"], CLEAN.assign(x=CLEAN.x * 1e200))
    refused(EstimationError, ["not a finite"], CLEAN.assign(y=CLEAN.y * 1e200))
    even = CLEAN.assign(took=np.arange(300) % 2, offer=np.arange(300) // 2 % 2)
    refused(EstimationError, ["first stage is 0"], even, "y ~ [took ~ offer]")


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (FORMULA, {"estimand": "cate"}, ["'ate', 'att', 'atc', 'rr', 'or', 'means'"]),
        (FORMULA, {"vcov": "hc1"}, ["'hc3', 'hc0', 'eif'"]),
        (FORMULA, {"missing": None}, ["'drop', 'raise', 'model'"]),
        (FORMULA, {"family": "gamma"}, ["'poisson'", "statsmodels"]),
        (FORMULA, {"fluctuation": "linear"}, ["'weighted'"]),
        (FORMULA, {"fluctuation": "clever", "estimand": "rr"}, ["difference of two arms"]),
        (FORMULA, {"reference": 2}, ["reference=2", "0, 1"]),
        (FORMULA, {"reference": pd.NA}, ["not a level"]),
        (FORMULA, {"trim": 0.6}, ["trim", "0.5"]),
        (FORMULA, {"propensity_bound": (0.025, 0.975)}, ["one number"]),
        (FORMULA, {"outcome_bounds": (3, 1)}, ["(low, high)"]),
        (FORMULA, {"repeats": 3}, ["only to cross-fitting"]),
        (FORMULA, {"folds": 1}, ["at least 2"]),
        (FORMULA, {"folds": 5, "vcov": "hc0"}, ["hc0", "cross-fitting"]),
        (FORMULA, {"learner": "forest"}, ["'glm', 'super'"]),
        (FORMULA, {"learner": {"propensity": "super"}}, ["'treatment'"]),
        (FORMULA, {"learner": {"missing": "super"}}, ['missing="model"']),
        (FORMULA, {"seed": -1}, ["seed"]),
        (FORMULA, {"n_jobs": 0}, ["n_jobs"]),
        ("event ~ a", {"outcome_bounds": (0, 2)}, ["binary"]),
        ("y ~ arm", {"estimand": "att"}, ["ambiguous", "3 arms"]),
        ("y ~ [took ~ offer]", {"estimand": "rr"}, ['estimand="rr"', "instrument"]),
        ('y ~ np.where(a, "new", "old")', {"estimand": "atc"}, ["reference=", "'new'"]),
    ],
)
def test_options(formula, options, words):
    refused(TMLEError, words, formula=formula, **options)
