"""counts=: a table in which each row stands for several."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

from tests.data import assert_same, hand_table, simulated
from tests.peers.r_did import castle
from tmleformula import DataError, tmle, tmle_did

CELLS = hand_table().value_counts().reset_index(name="people")
DATA = simulated(200).assign(n=lambda d: d.site % 4)
LONG = DATA.loc[DATA.index.repeat(DATA.n)]


def test_a_table_of_cells_has_the_standard_error_of_its_people():
    result = tmle("y ~ a | w", CELLS, counts="people", outcome_model="a * w", vcov="eif")
    assert (result.params.item(), result.bse.item()) == approx((0.30, 0.114206), abs=5e-7)
    assert result.nobs == 100
    assert result.notes == []
    assert list(result.predictions.index.value_counts()[CELLS.index]) == list(CELLS.people)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + z", {"weights": "w", "cluster": "site"}),
        ("event ~ a | .", {"estimand": "rr", "outcome_model": "a + x", "treatment_model": "x"}),
        ("y ~ age | x", {"by": "b", "folds": 3}),
        ("y ~ [took ~ offer] | x", {}),
        ("Surv(w, event) ~ a | x", {"times": 1.2}),
    ],
)
def test_it_is_the_call_on_repeated_rows(formula, options):
    expected = tmle(formula, LONG.drop(columns="n"), **options)
    assert_same(tmle(formula, DATA, counts="n", **options), expected)


def test_counts_of_any_kind_of_table_or_array():
    expected = tmle("y ~ a | x", LONG, weights="w")
    assert_same(tmle("y ~ a | x", pl.from_pandas(DATA), counts="n", weights="w"), expected)
    assert_same(tmle("y ~ a | x", DATA, counts=1.0 * DATA.n[::-1], weights=[*DATA.w]), expected)


def test_a_panel_of_counts_is_ambiguous_and_its_weights_are_as_good_as_its_people():
    states = castle().assign(n=lambda d: 2 + d.sid % 3)
    options = {"formula": "l_homicide ~ post", "unit": "sid", "time": "year"}
    with pytest.raises(DataError, match=r"could mean two things.*weights='n'"):
        tmle_did(data=states, counts="n", **options)
    people = tmle_did(data=states.loc[states.index.repeat(states.n)], **options)
    np.testing.assert_allclose(tmle_did(data=states, weights="n", **options).params, people.params)


def test_cross_sections_of_counts():
    result = tmle_did("event ~ a", DATA, time="b", counts="n")
    assert_same(result, tmle_did("event ~ a", LONG, time="b"))


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (DATA.n + 0.5 * (DATA.index == 3), r"not in 1 row, such as \d\.5"),
        (DATA.n - 1, "such as -1"),
        (DATA.n.where(DATA.index > 1), "not in 2 rows, such as nan"),
        (DATA.g, "whole numbers.*but hold"),
        (0 * DATA.n, "add up to 0"),
        (DATA.n * 1e12, "1 and 20,000,000"),
    ],
)
def test_what_is_no_count(counts, message):
    with pytest.raises(DataError, match=message):
        tmle("y ~ a", DATA.assign(n=counts), counts="n")


def test_weights_that_look_like_counts_get_a_note():
    def has_note(data, formula, weights):
        return "pass counts=" in " ".join(tmle(formula, data, weights=weights).notes)

    cells = pd.MultiIndex.from_product([range(5), [0, 1], [0, 1]], names=["age", "a", "y"])
    table = cells.to_frame(index=False).assign(people=np.random.default_rng(0).integers(5, 30, 20))
    assert has_note(table, "y ~ a | C(age)", "people")
    assert has_note(DATA, "y ~ a | x", "n")
    assert not has_note(DATA, "y ~ a | x", "age")
    assert not has_note(DATA, "event ~ a | g", "age")
    assert not has_note(DATA.assign(n=DATA.w), "y ~ a | x", "n")
