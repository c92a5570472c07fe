"""The stacking, and each member of the library by itself, against known truths."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.linear_model import LogisticRegression, Ridge

from tests.data import expit
from tmleformula.nuisance.families import Binomial, Gaussian
from tmleformula.nuisance.library.curves import strongest
from tmleformula.nuisance.library.members import LIBRARY
from tmleformula.nuisance.library.ridge import ridge
from tmleformula.nuisance.library.training import Training, select_forward
from tmleformula.nuisance.stacking import _stack
from tmleformula.nuisance.task import Predicts, Task
from tmleformula.parallel import computing


@pytest.fixture(autouse=True)
def _as_in_a_call():
    with computing():
        yield


@pytest.mark.parametrize("is_class", [False, True])
@pytest.mark.parametrize(("weights", "mean"), [([1, 1, 1, 1], 0.5), ([1, 1, 3, 3], 0.75)])
def test_two_constants_are_mixed_to_the_weighted_mean(is_class, weights, mean):
    y, family = np.array([0.0, 0, 1, 1]), Binomial() if is_class else Gaussian()
    arm, supplies = np.zeros(4, int), np.ones(1, bool)
    task = Task(
        "",
        "",
        "",
        None,
        family,
        y,
        np.array(weights),
        arm,
        Predicts.AS_OBSERVED,
        supplies,
        is_class,
    )
    members = {"low": np.full((1, 4), 0.1), "high": np.full((1, 4), 0.8)}
    mixture = _stack(task, members, np.zeros(4, bool))
    assert mixture.weights == approx({"low": (0.8 - mean) / 0.7, "high": (mean - 0.1) / 0.7}, 1e-4)
    assert_allclose(mixture.predictions, mean, 1e-5)
    at_0, at_1 = (-np.log(0.9), -np.log(0.1)) if is_class else (0.01, 0.81)
    assert mixture.losses["low"] == approx((1 - mean) * at_0 + mean * at_1)
    members["high"][:] = 0.3  # Both are now too low, and no weight may be negative.
    assert _stack(task, members, np.zeros(4, bool)).weights == approx({"low": 0, "high": 1})


def training(truth, is_class, n=2000, n_columns=3):
    rng = np.random.default_rng(0)
    features, new = rng.normal(size=(2, n, n_columns))
    signal = truth(features)
    response = rng.binomial(1, expit(signal)) if is_class else signal + rng.normal(size=n)
    return Training(features, response, np.ones(n), is_class, 0), new


def bend(x):
    return 2 * np.sin(1.5 * x[:, 0])


def product(x):
    return 1.5 * x[:, 0] * x[:, 1]


def box(x):
    return 4.0 * ((x[:, 0] > 0) & (x[:, 1] < 0.5)) - 1.5


@pytest.mark.parametrize("is_class", [False, True])
@pytest.mark.parametrize(
    ("member", "truth"),
    [
        ("splines", bend),
        ("splines", product),
        ("selection", bend),
        ("selection", product),
        ("rules", box),
        ("boosting", box),
        ("boosting", bend),
    ],
)
def test_each_member_learns_its_kind_of_function(member, truth, is_class):
    rows, new = training(truth, is_class)
    predicted, expected = LIBRARY[member](rows)(new), truth(new)
    if is_class:
        predicted, expected = predicted[:, 1], expit(expected)
    # A straight line leaves over a third of each of these functions' variance.
    assert np.mean((predicted - expected) ** 2) < 0.1 * expected.var()


@pytest.mark.parametrize("member", LIBRARY)
def test_each_member_uses_the_weights(member):
    rows, new = training(lambda x: 2 * np.sign(x[:, 0]), is_class=False, n=1000)
    is_heavy = np.arange(1000) % 2 == 0
    response, weights = rows.response * (2 * is_heavy - 1), np.where(is_heavy, 1.9, 0.1)
    predicted = LIBRARY[member](replace(rows, response=response, weights=weights))(new)
    assert np.mean(predicted * np.sign(new[:, 0])) == approx(1.8, abs=0.3)  # Unweighted, it is 0.


@pytest.mark.parametrize("member", LIBRARY)
def test_no_member_learns_noise(member):
    rows, new = training(lambda x: 0 * x[:, 0], is_class=False, n=500, n_columns=10)
    assert LIBRARY[member](rows)(new).var() < 0.1


@pytest.mark.parametrize("member", ["splines", "selection"])
def test_beyond_the_data_a_curve_goes_on_as_a_line(member):
    rows, _ = training(bend, is_class=False, n=500)
    far = LIBRARY[member](rows)(np.outer([10, 20, 30], [1, 0, 0]))
    assert far[2] - far[1] == approx(far[1] - far[0], abs=1e-9)


def test_the_columns_that_matter_are_found_among_many():
    rows, _ = training(
        lambda x: x[:, 35] + x[:, 31] ** 2 + x[:, 22] * x[:, 27], False, n_columns=40
    )
    assert {22, 27, 31, 35} <= set(strongest(rows))
    rows, _ = training(lambda x: x[:, 35] - 0.3 * x[:, 4], False, n_columns=40)
    assert list(select_forward(rows.features, rows, np.full(40, 40))) == [35, 4]


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_ridge_is_scikit_learns(n_classes):
    rows, new = training(lambda x: x[:, 0] - x[:, 1], is_class=False, n=200)
    weights = np.linspace(0.5, 1.5, 200)
    rows = replace(rows, weights=weights)
    if n_classes:
        classes = np.digitize(rows.response, [-1, 0.5][: n_classes - 1])
        rows, shares = (
            replace(rows, response=classes, is_class=True),
            np.bincount(classes, weights) / 200,
        )
        model = LogisticRegression(C=1 / (30 * np.mean(shares * (1 - shares))), tol=1e-10)
        expected = model.fit(rows.features, classes, weights).predict_proba(new)
    else:
        expected = Ridge(30).fit(rows.features, rows.response, weights).predict(new)
    assert_allclose(ridge(rows.features, rows, 30)(new), expected, atol=1e-6)


@pytest.mark.parametrize("member", LIBRARY)
def test_separated_and_collinear_features_give_no_warning(member):
    rows, _ = training(lambda x: 1e3 * x[:, 0], is_class=True, n=60)
    features = rows.features[:, [0, 0, 1]]
    predicted = LIBRARY[member](replace(rows, features=features))(features)
    assert np.mean(predicted.argmax(axis=1) == rows.response) > 0.85
