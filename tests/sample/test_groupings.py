"""Ids, clusters and strata, where another package would read them in another way."""

import numpy as np
import pytest
from pytest import approx

from tests.data import assert_same, load, simulated
from tests.studies.did_sections import sections
from tmleformula import DataError, FormulaError, tmle, tmle_did

CLEAN = simulated().assign(block=lambda d: d.site % 3)


@pytest.mark.parametrize(
    ("formula", "options", "says"),
    [
        ("y ~ a | x + site", {"cluster": "site"}, "site is the cluster, with the 30 values"),
        ("y ~ a | x + site", {"cluster": CLEAN.site.to_numpy()}, "site is the cluster"),
        ("y ~ a | x * age", {"cluster": ["site", "age"]}, "age is a cluster"),
        ("y ~ a | block", {"strata": "block", "weights": "w"}, "block is the stratum"),
        ("y ~ a", {"cluster": "site", "outcome_model": "a + site"}, "site is the cluster"),
        ("y ~ age | site", {"cluster": "site"}, "site is the cluster"),
    ],
)
def test_a_grouping_is_no_slope(formula, options, says):
    with pytest.raises(DataError, match=says):
        tmle(formula, CLEAN, **options)


@pytest.mark.parametrize("name", ["id", "sid", "firm_id", "SchoolID", "hhid", "statefip", "nr"])
def test_a_name_that_says_id(name):
    with pytest.raises(DataError, match=rf"named like an id.*C\({name}\).*I\({name}\)"):
        tmle(f"y ~ a | x + {name}", CLEAN.assign(**{name: CLEAN.site}))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, CLEAN.site) for name in ("paid", "aid", "lipid", "nr_children", "width")),
        ("party_id", CLEAN.site % 7),
        ("id", CLEAN.z),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_numbers_are_slopes(name, values):
    expected = tmle("y ~ a | v", CLEAN.assign(v=values))
    assert_same(tmle(f"y ~ a | {name}", CLEAN.assign(**{name: values})), expected)


def test_two_strata_are_their_own_dummy():
    assert_same(tmle("y ~ a | b", CLEAN, strata="b"), tmle("y ~ a | C(b)", CLEAN, strata="b"))


def test_an_id_of_rows_is_to_be_left_out():
    with pytest.raises(DataError, match="Most have one row, so leave the term out"):
        tmle("y ~ a | .", CLEAN[["y", "a", "x"]].assign(id=CLEAN.index))


def test_fixests_formulas():
    with pytest.raises(DataError, match="nr is the cluster"):
        tmle("lwage ~ union | nr + year", load("wagepan"), cluster="nr")
    with pytest.raises(DataError, match="sid is named like an id"):
        tmle("l_homicide ~ post | sid + year", load("castle"))
    with pytest.raises(FormulaError, match="differences already remove"):
        tmle_did("l_homicide ~ post | sid", load("castle"), unit="sid", time="year")


@pytest.mark.parametrize("formula", ["y ~ a | x", "y ~ [took ~ offer]", "Surv(age, event) ~ a"])
@pytest.mark.parametrize("strata", ["block", CLEAN.block.to_numpy()], ids=["name", "array"])
def test_strata_alone_may_be_blocks(formula, strata):
    with pytest.raises(
        DataError, match="at random within those 3 groups.*randomized=.*equal weights"
    ):
        tmle(formula, CLEAN, strata=strata)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | C(block)", {"strata": "block"}),
        ("y ~ a | g", {"strata": CLEAN.g}),
        ("y ~ a", {"strata": "block", "by": "block"}),
        ("y ~ a", {"strata": "block", "cluster": "site"}),
        ("y ~ a", {"strata": 3 * CLEAN.a + CLEAN.block}),
    ],
)
def test_strata_that_leave_no_doubt(formula, options):
    expected = tmle(formula, CLEAN, by=options.get("by")).params
    assert list(tmle(formula, CLEAN, **options).params) == approx(list(expected))


STATES = sections(np.random.default_rng(0), rows=10).assign(treated=lambda d: d.state < 20)


@pytest.mark.parametrize(
    "cluster", ["state", ["state", "t"], STATES.state.to_numpy()], ids=range(3)
)
def test_clusters_that_recur_in_one_group_are_the_units(cluster):
    levels = STATES[STATES.t == 0].groupby("state").y.mean()
    later = STATES[STATES.t == 1]
    control, treated = (later.y - later.state.map(levels)).groupby(later.treated).mean()
    result = tmle_did("y ~ treated", STATES, time="t", cluster=cluster)
    assert result.params.item() == approx(treated - control)
    assert_same(result, tmle_did("y ~ treated", STATES, time="t", unit="state"))
    assert not any("duplicates" in note for note in result.notes)


def test_clusters_numbered_within_strata_are_units_too():
    data = STATES.assign(psu=STATES.state // 10, stratum=STATES.state % 10)
    data["psu"] = (data.psu + data.stratum) % 4
    result = tmle_did("y ~ treated", data, time="t", cluster="psu", strata="stratum")
    expected = tmle_did("y ~ treated", data, time="t", unit="state", strata="stratum")
    assert_same(result, expected)


@pytest.mark.parametrize(
    "cluster", [STATES.state % 20, STATES.state + 40 * STATES.t, STATES.index], ids=range(3)
)
def test_clusters_that_span_groups_or_do_not_recur_are_pooled(cluster):
    means = STATES.groupby(["treated", "t"]).y.mean().to_numpy()
    result = tmle_did("y ~ treated", STATES, time="t", cluster=np.asarray(cluster))
    assert result.params.item() == approx(means @ [1, -1, -1, 1])


def test_dummies_for_such_clusters_are_refused():
    with pytest.raises(FormulaError, match="differences already remove"):
        tmle_did("y ~ treated | C(state)", STATES, time="t", cluster="state")
