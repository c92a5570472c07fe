"""What `settle` hands on: each outcome's rows, a survival time, and the covariates for later."""

import pickle

import numpy as np
import pytest
from formulaic import model_matrix
from pytest import approx

from tests.data import assert_same, expit, simulated
from tmleformula import DataError, FormulaError, tmle
from tmleformula.formula.evaluate import Evaluator
from tmleformula.sample.covariates import covariate_design, covariate_values
from tmleformula.sample.settle import Request, settle

CLEAN = simulated()
ROW = CLEAN.index


def settled(formula, data=CLEAN, caller=None, **options):
    return settle(Request(formula, **options), data, caller or {})


def test_each_outcome_has_its_own_rows():
    data = CLEAN[["y", "z", "a", "x"]].assign(y=CLEAN.y.mask(ROW < 5), z=CLEAN.z.mask(ROW > 289))
    first, second = settled("y + I(z * 2) ~ a | .", data)
    assert [one.roles.outcome.label for one in (first, second)] == ["y", "I(z * 2)"]
    assert first.rows.tolist() == list(range(5, 300))
    assert second.rows.tolist() == list(range(290))
    assert list(first.table.columns) == ["y", "a", "x"]
    assert list(second.table.columns) == ["z", "a", "x"]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y + z + y ~ a", "y is given twice"),
        ("y + z ~ a | x + z", "uses the outcome, z"),
        ("y - z ~ a", r"I\(post - pre\)"),
        ("y + a ~ a", "same columns"),
        ("Surv(x, z, age, event) ~ a", "Cannot read"),
        ("Surv(x, time2=age, event=event) ~ a | x", "uses the entry, x"),
        ("Surv(age) ~ a", r"Surv\(age, age >= 0\)"),
        ("Surv(age, event, type='left') ~ a", "are not supported"),
        ("Surv(age, event) ~ a | log(age)", "uses the time, age"),
        ("Surv(impute(age), event) ~ a", "filling the time"),
    ],
)
def test_refused_outcomes(formula, words):
    with pytest.raises(FormulaError, match=words):
        settled(formula)


@pytest.mark.parametrize(
    ("left", "time", "event"),
    [
        ("Surv(age, event)", CLEAN.age, CLEAN.event),
        ("Surv(event=event, time=`age`)", CLEAN.age, CLEAN.event),
        ("Surv(event, time=age, type='right')", CLEAN.age, CLEAN.event),
        ("Surv(age - site, g == 'east')", CLEAN.age - CLEAN.site, CLEAN.g == "east"),
        ("Surv(age, age >= 0)", CLEAN.age, ROW >= 0),
    ],
)
def test_survival(left, time, event):
    (one,) = settled(f"{left} ~ a | x")
    for expression, expected in ((one.roles.surv.time, time), (one.roles.outcome, event)):
        assert Evaluator(expression).factor(one.table).columns[""].tolist() == list(expected)


@pytest.mark.parametrize("missing", ["drop", "model"])
def test_a_gap_in_a_time_or_an_event_drops_the_row(missing):
    data = CLEAN[["a", "x"]].assign(t=CLEAN.age.mask(ROW == 0), d=CLEAN.event.mask(ROW == 1))
    (one,) = settled("Surv(t, d) ~ a | .", data, missing=missing)
    assert one.observed is None
    assert one.notes == ("2 rows dropped for missing values: d (1), t (1).",)
    assert one.covariates.term_columns == {"x": ("x",)}


def test_the_callers_surv_comes_first():
    (one,) = settled("Surv(age, event) ~ a", caller={"Surv": np.add})
    assert one.roles.surv is None
    assert one.roles.outcome.columns == ("age", "event")


def test_logit():
    data = CLEAN.assign(p=expit(CLEAN.x))
    assert_same(tmle("y ~ a | logit(p)", data), tmle("y ~ a | x", data))


def test_a_role_that_allows_gaps():
    first = np.where(ROW < 3, np.nan, np.where(ROW < 6, np.inf, 2004))
    data = CLEAN.assign(first=first, site=CLEAN.site.mask(ROW == 10))
    options = {"extras": {"unit": "site", "time": CLEAN.age}, "allows_gaps": ("treatment",)}
    (one,) = settled("y ~ first | x", data, **options)
    assert one.table.n_rows == 299
    np.testing.assert_array_equal(one.table.columns["first"], np.delete(first, 10))
    np.testing.assert_array_equal(one.with_gaps["treatment"].values, first)
    assert one.extras["time"].values.tolist() == CLEAN.age.drop(10).tolist()
    with pytest.raises(DataError, match="infinite in 3 rows"):
        settled("y ~ I(first > 0) | x", data, **options)


@pytest.mark.parametrize("as_dict", [False, True])
def test_new_terms_on_the_covariates(as_dict):
    data = {name: CLEAN[name].to_numpy(copy=True) for name in CLEAN} if as_dict else CLEAN.copy()
    (one,) = settled("y ~ a | log(age) + x:z", data, {"unpicklable": lambda: 0}, by=("g",))
    if as_dict:
        data["age"][:] = 0
    else:
        data.loc[:, "age"] = 0
    covariates, rows = pickle.loads(pickle.dumps(one.covariates)), np.arange(50, 200)
    assert covariates.term_columns == {"log(age)": ("age",), "x:z": ("x", "z")}
    assert covariate_values(covariates, "age", rows).tolist() == CLEAN.age[rows].tolist()
    design = covariate_design(covariates, "g + half(age)", rows, {"half": lambda v: v / 2})
    expected = model_matrix("g + I(age / 2)", CLEAN.iloc[rows]).to_numpy()
    assert design.matrix().T + design.centres == approx(expected)


def test_new_terms_that_are_refused():
    (one,) = settled("y ~ a | impute(x)", CLEAN.assign(x=CLEAN.x.mask(ROW < 4)))
    with pytest.raises(FormulaError, match="'age' was not among the call's covariates"):
        covariate_design(one.covariates, "I(x * age)", None, {"age": 3})
    with pytest.raises(FormulaError, match="'y' was not among"):
        covariate_values(one.covariates, "y", None)
    with pytest.raises(DataError, match=r"x \(4\).*impute\(x\)"):
        covariate_design(one.covariates, "x", None, {})
    design = covariate_design(one.covariates, "impute(x)", None, {})
    assert [c.name for c in design.columns] == ["Intercept", "impute(x)", "impute(x)[missing]"]
