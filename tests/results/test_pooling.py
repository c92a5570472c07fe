"""`pool` takes the results of one call, whatever the imputed values did to it, and no others."""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression, Ridge

from tests.data import load, simulated
from tmleformula import TMLEError, pool, tmle, tmle_did

DATA = simulated(400).assign(t=lambda d: 1 + d.age % 9, half=lambda d: d.site % 2)
CASTLE = load("castle").assign(region=lambda d: d.sid % 8, half=lambda d: d.sid % 2)


def fit(formula="y ~ a | x", data=DATA, **options):
    return tmle(formula, data, **options)


def did(formula="l_homicide ~ post", **options):
    data = CASTLE.assign(state=CASTLE.sid, wave=CASTLE.year)
    if "triple" in options:  # Each state's larceny stands for its ineligible.
        data = pd.concat([data.assign(odd=1), data.assign(odd=0, l_homicide=data.l_larceny)])
        data = pd.concat([data, data], ignore_index=True)
    return tmle_did(formula, data, **({"unit": "sid", "time": "year"} | options))


def assert_refused(first, second, message):
    with pytest.raises(TMLEError, match=f"Results 1 and 3 differ in their {message}"):
        pool([first, first, second])


# For each option, two calls that differ in nothing else: what they share, and the two values.
OF_TMLE = {
    "estimand": ({}, "ate", "att"),
    "population": ({}, "everyone", "overlap"),
    "reference": ({"estimand": "means"}, 0, 1),
    "by": ({}, "b", "half"),
    "times": ({"formula": "Surv(t, b) ~ a"}, 3, 4),
    "missing_model": ({"missing": "model"}, "x", "z"),
    "family": ({"formula": "count ~ a | x"}, "gaussian", "poisson"),
    "learner": ({}, {"outcome": Ridge()}, {"outcome": LinearRegression()}),
    "folds": ({}, 2, 3),
    "repeats": ({"folds": 2}, 1, 2),
    "weights": ({}, "w", DATA.age),
    "cluster": ({}, "site", "age"),
    "strata": ({"weights": "w"}, "g", "half"),
    "missing": ({}, "drop", "model"),
    "vcov": ({}, "hc3", "hc0"),
    "fluctuation": ({}, "clever", "weighted"),
    "trim": ({}, 0.2, 0.25),
    "propensity_bound": ({}, 0.01, 0.02),
    "outcome_bounds": ({}, (0, 30), (0, 40)),
}
OF_DID = {
    "control": ("not_yet", "never"),
    "anticipation": (0, 1),
    "triple": (None, "odd"),
    "unit": ("sid", "state"),
    "time": ("year", "wave"),
    "cluster": ("sid", "region"),
    "weights": (None, "popwt"),
}


@pytest.mark.parametrize("option", OF_TMLE)
def test_calls_that_differ_in_one_option_are_refused(option):
    shared, *values = OF_TMLE[option]
    assert_refused(*(fit(**shared, **{option: value}) for value in values), f"{option}: ")


@pytest.mark.parametrize("option", OF_DID)
def test_so_are_differences_in_differences(option):
    results = [did(**{option: value}) for value in OF_DID[option]]
    message = "{}: {} against {}".format(option, *OF_DID[option])
    assert_refused(*results, message)
    assert_refused(*(result.event_study((0, 1)).simultaneous() for result in results), message)


def test_each_option_that_only_tmle_did_has_is_tried():
    own = inspect.signature(tmle_did).parameters.keys() - inspect.signature(tmle).parameters.keys()
    assert own <= OF_DID.keys()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"formula": "z ~ a | x"}, "outcome: y against z"),
        ({}, {"formula": "y ~ b | x"}, "treatment: a against b"),
        ({}, {"formula": "y ~ a | z"}, r"outcome model: a \+ x against a \+ z"),
        ({}, {"treatment_model": "z"}, "treatment model: x against z"),
        ({"formula": "y ~ a | .", "data": DATA[["y", "a", "z"]]}, {}, "outcome model"),
        ({"formula": "y ~ [took ~ offer]"}, {"formula": "y ~ [took ~ b]"}, "instrument"),
        ({"cluster": ["site", "t"]}, {"cluster": ["site", "age"]}, "cluster 2: t against age"),
        (
            {"formula": "y + Surv(t, b) ~ a", "times": 5},
            {"formula": "y + Surv(I(t + 1), b) ~ a", "times": 5},
            "follow-up",
        ),
    ],
)
def test_calls_that_differ_in_their_variables_are_refused(first, second, message):
    assert_refused(fit(**first), fit(**second), message)


@cache
def plain():
    return fit("y ~ a | x + z")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (lambda r: r, lambda r: r.with_estimand(population="controls"), "population"),
        (lambda r: r, lambda r: r.bootstrap(9), "covariance type"),
        (lambda r: r, lambda r: r.simultaneous(), "kind of interval"),
        (lambda r: r, lambda r: r.heterogeneity("1"), "kind of estimate"),
        (lambda r: r.heterogeneity("x"), lambda r: r.heterogeneity("z"), "rows"),
        (lambda r: r.t_test("a = 1"), lambda r: r.t_test("a = 2"), "null: 1.0 against 2.0"),
    ],
)
def test_different_uses_of_one_result_are_refused(first, second, message):
    assert_refused(first(plain()), second(plain()), message)


def test_what_is_made_from_a_result_remembers_its_call():
    results = [fit(cluster=cluster) for cluster in ("site", "age")]
    assert_refused(*(result.heterogeneity("x") for result in results), "cluster: site against age")
    assert_refused(*(result.t_test("a = 1") for result in results), "cluster: site against age")


def assert_rubins_rules(results):
    estimates, errors = np.array([(r.params.item(), r.bse.item()) for r in results]).T
    variance = np.mean(errors**2) + (1 + 1 / len(results)) * estimates.var(ddof=1)
    pooled = pool(results)
    assert [pooled.params.item(), pooled.bse.item() ** 2] == approx([estimates.mean(), variance])
    return pooled


@pytest.mark.parametrize("options", [{}, {"cluster": "site", "missing": "model"}])
def test_imputed_values_may_choose_the_rows(options):
    tables = [DATA.assign(x=DATA.x.where(DATA.seen, np.roll(DATA.x, j))) for j in (1, 2, 3)]
    tables = [table[table.x >= 0] for table in tables]
    pooled = assert_rubins_rules([fit(data=table, **options) for table in tables])
    sizes = sorted(map(len, tables))
    assert sizes[0] < pooled.nobs < sizes[-1]
    assert f"{sizes[0]} to {sizes[-1]} in each table" in str(pooled)


@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
def test_imputed_values_may_change_what_is_fitted():
    curved = DATA.assign(y=DATA.y + 3 * DATA.x**2, a=1 * (DATA.x**2 + 2 * DATA.z > 1))
    with_constant = DATA.assign(b=1)
    assert_rubins_rules([fit("y ~ a | x + b", table) for table in (DATA, curved, with_constant)])


def test_one_call_may_be_written_in_several_ways():
    first = fit("y ~ a | x + z", estimand="att", cluster="site")
    second = fit("y~a|z+x", estimand="ATT", cluster=DATA.site, n_jobs=1)
    third = fit("y ~ a | .", DATA[["y", "a", "x", "z", "site"]], cluster="site")
    assert_rubins_rules([first, second, third.with_estimand("att")])


def test_each_table_may_have_its_own_seed():
    learners = [{"outcome": Ridge(random_state=seed)} for seed in range(2)]
    assert_rubins_rules([fit(learner=own, seed=seed) for seed, own in enumerate(learners)])
