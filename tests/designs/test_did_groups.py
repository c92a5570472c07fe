"""tmle_did in subgroups and for several outcomes, against separate calls and refits."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tests.data import assert_same
from tests.peers.r_did import castle
from tests.studies.did_sections import sections
from tests.studies.panels import Panels
from tmleformula import DataError, TMLEError, pool, tmle_did

PANEL = Panels(600, (0.25, 0.25), 4, weighted=True).table(np.random.default_rng(1))
PANEL = PANEL.assign(g=np.where(PANEL.unit % 3, "north", "south"), firm=PANEL.unit // 4)
PANEL["other"] = (PANEL.y + np.random.default_rng(2).normal(size=len(PANEL))).mask(
    PANEL.index % 17 == 0
)
SECTIONS = sections(np.random.default_rng(0), rows=20).assign(g=lambda d: d.index % 2)
CASTLE = castle().assign(g=lambda d: d.sid % 2, l_robbery=lambda d: np.log(d.robbery))


def did(formula="y ~ first | x", data=PANEL, **options):
    return tmle_did(formula, data, **({"unit": "unit", "time": "t"} | options))


def assert_rows(joint, alone, name):
    found = joint.summary_frame().loc[[name.format(row) for row in alone.params.index]]
    np.testing.assert_allclose(found, alone.summary_frame(), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ first | x", PANEL, {}),
        ("y ~ first | x", PANEL, {"weights": "w", "cluster": "firm", "control": "never"}),
        ("y ~ post", SECTIONS, {"unit": "state"}),
        ("l_homicide ~ post", CASTLE, {"unit": "sid", "time": "year"}),  # With lone units.
    ],
)
def test_each_subgroup_is_its_own_call(formula, data, options):
    joint = did(formula, data, by="g", **options)
    assert joint.nobs == len(data)
    for level, rows in data.groupby("g"):
        alone, name = did(formula, rows, **options), f"{{}}:g[{level}]"
        assert_rows(joint, alone, name)
        for method in ("event_study", "by_cohort", "by_period", "cells"):
            assert_rows(getattr(joint, method)(), getattr(alone, method)(), name)
        compared = joint.compare().xs(name.format(alone.params.index[0]), level="term")
        np.testing.assert_allclose(compared, alone.compare(), rtol=1e-6)


def test_the_summary_tests_equal_effects_and_all_earlier_rows():
    joint = did(by="g", vcov="hc0")
    z = joint.params.diff().iloc[1] / np.hypot(*joint.bse)
    assert f"Equal effects: chi2(1) = {z**2:.3f}, p = {2 * stats.norm.sf(abs(z)):.3f}" in " ".join(
        str(joint).split()
    )
    alone = [did(data=rows, vcov="hc0").pretrend_test() for _, rows in PANEL.groupby("g")]
    assert len(joint.pretrend_test().rows) == sum(len(test.rows) for test in alone) > 0
    legend = joint.plot_event_study().get_legend().get_texts()
    assert {"g = north", "g = south"} < {text.get_text() for text in legend}


def test_a_subgroups_added_terms_can_be_passed_back():
    bent = PANEL.assign(y=PANEL.y + (PANEL.g == "north") * PANEL.t * PANEL.x**2)
    result = did(data=bent, by="g")
    assert "among=" in result.formulas["outcome_model"]
    assert list(did(data=bent, by="g", **result.formulas).params) == approx(list(result.params))


def test_a_unit_that_changes_its_group_is_refused():
    with pytest.raises(DataError, match="by=g changes over time for unit = "):
        did(data=PANEL.assign(g=PANEL.y > 0), by="g")


def test_a_subgroup_without_any_treated_is_named():
    with pytest.raises(DataError, match=r"in the group g = False.*Nobody is treated"):
        did(data=PANEL.assign(g=PANEL["first"] > 0), by="g")


@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"cluster": "firm"}])
def test_each_outcome_is_its_own_call(options):
    joint = did("y + other ~ first | x", **options)
    assert joint.nobs == len(PANEL)
    assert "Outcomes:" in str(joint)
    for outcome in joint:
        alone = did(f"{outcome} ~ first | x", **options)
        assert_rows(joint, alone, outcome + ":{}")
        assert_rows(joint[outcome].event_study(), alone.event_study(), "{}")
    with pytest.raises(TMLEError, match="offers no with_estimand"):
        joint.with_estimand("att")
    assert list(pool([joint, joint]).params) == approx(list(joint.params))


def test_the_difference_of_two_outcomes_is_the_effect_on_their_difference():
    options = {"data": CASTLE, "unit": "sid", "time": "year"}
    found = did("l_homicide + l_robbery ~ post", **options).t_test([1, -1])
    expected = did("I(l_homicide - l_robbery) ~ post", **options)
    np.testing.assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=1e-6)


def test_so_it_nearly_is_with_the_borrowed_noise_of_one_treated_unit():
    data = CASTLE[(CASTLE["first"] == 0) | (CASTLE.sid == 10)].eval("near = l_homicide + l_robbery")
    options = {"data": data, "unit": "sid", "time": "year"}
    found = did("l_homicide + near ~ post", **options).t_test([-1, 1])
    assert found.bse.item() == approx(did("l_robbery ~ post", **options).bse.item(), rel=0.05)


def test_several_outcomes_give_the_reason_for_what_each_lacks():
    with pytest.raises(TMLEError, match="offers no bootstrap"):
        did("y + other ~ first").bootstrap()


def test_a_subgroup_without_outcomes_is_named():
    with pytest.raises(DataError, match=r"g = south.*No row has a value of both y and first"):
        did(data=PANEL.assign(y=PANEL.y.where(PANEL.g == "north")), by="g")


def test_the_groups_may_be_in_the_index():
    assert_same(did(data=PANEL.set_index(["g", "unit", "t"]), by="g"), did(by="g"))
