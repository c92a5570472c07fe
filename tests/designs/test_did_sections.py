"""Units in repeated cross-sections, against hand arithmetic, refits and a known truth."""

import numpy as np
import pytest
from pytest import approx

from tests.data import assert_same, did_as_written
from tests.studies.did_sections import sections, with_a_state_rate
from tmleformula import FormulaError, tmle_did

TABLE = sections(np.random.default_rng(0), rows=10, periods=3)
TABLE["w"] = np.random.default_rng(1).uniform(1, 3, len(TABLE))


def did(formula="y ~ post", data=TABLE, **options):
    return did_as_written(formula, data, unit="state", time="t", **options)


def by_hand(table):
    base = table[table.t == 1]
    levels = (base.y * base.w).groupby(base.state).sum() / base.w.groupby(base.state).sum()
    later = table[table.t == 2].assign(y=lambda d: d.y - d.state.map(levels)).dropna()
    control, treated = (np.average(d.y, weights=d.w) for _, d in later.groupby("post"))
    return treated - control


def test_each_outcome_is_taken_less_its_units_base_mean_and_the_error_is_the_jackknife():
    result = did(weights="w")
    assert result.params.item() == approx(by_hand(TABLE))
    refits = [by_hand(TABLE[TABLE.state != state]) for state in range(40)]
    assert result.bse.item() == approx(np.sqrt(39 * np.var(refits)), rel=2e-3)
    assert "Unit effects" in str(result)


def test_a_unit_that_lacks_a_period_leaves_the_cell():
    table = TABLE.query("not (state in (0, 30) and t == 1) and not (state == 1 and t == 2)")
    result = did(data=table, weights="w")
    assert result.params.item() == approx(by_hand(table))
    assert "2 units (state = 0, 30) dropped" in result.notes[1]


@pytest.mark.parametrize("options", [{}, {"folds": 2}, {"outcome_model": "1"}])
def test_the_units_levels_do_not_matter(options):
    formula = "y ~ post | x"
    moved = TABLE.assign(y=TABLE.y + TABLE.state**2)
    assert_same(did(formula, moved, **options), did(formula, **options))


def test_a_covariate_that_shifts_within_units_is_adjusted_for():
    """However strong its effect. A plain mean in the base period would fail this."""
    formula, table = "y ~ post | x", sections(np.random.default_rng(0), rise=1.0)
    result = did(formula, table)
    assert result.params.item() == approx(1, abs=3 * result.bse.item())
    stronger = did(formula, table.eval("y = y + 10 * x")).compare()
    linear = ["G-computation", "AIPW"]  # TMLE's step is not linear in the outcome.
    np.testing.assert_allclose(stronger.loc[linear], result.compare().loc[linear], rtol=1e-6)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_covariate_of_states_and_years_is_adjusted_for(noise):
    """Unadjusted, the estimate is 2. The base period alone says nothing of that slope."""
    results = [
        did("y ~ post | x", with_a_state_rate(np.random.default_rng(run), noise, rows=15))
        for run in range(12)
    ]
    assert np.mean([r.params.item() for r in results]) == approx(1, abs=0.15)
    assert np.median([r.bse.item() for r in results]) < 0.25


@pytest.mark.parametrize("unit", ["state", None])
def test_one_treated_state_takes_the_controls_slope_of_a_state_rate(unit):
    table = with_a_state_rate(np.random.default_rng(0), treated=1, rows=200)
    net = (table.y - 2 * table.x - table.post).groupby(table.state).transform("mean")
    table = table.assign(y=table.y - net, treated=table.state == 0)
    table.loc[table.post == 1, ["x", "y"]] += [2, 4]
    result = tmle_did("y ~ treated | x", table, unit=unit, time="t", cluster="state")
    assert result.params.item() == approx(1, abs=0.5)
    assert result.compare().estimate["Unadjusted"] > 4
    assert not any("dropped" in note for note in result.notes)


@pytest.mark.parametrize("term", ["I(100 + 7 * t)", "I(t - x)"])
def test_a_covariate_that_tells_the_period_changes_nothing(term):
    result = did(f"y ~ post | x + {term}")
    assert_same(result, did("y ~ post | x"))
    assert f"collinear: {term}." in " ".join(result.notes)


@pytest.mark.parametrize("cluster", ["state", "home"])
def test_hc0_is_the_derivative_through_the_levels_and_their_slopes(cluster):
    table = with_a_state_rate(np.random.default_rng(0), 0.3, rows=10).query("state % 4 == 0")
    table = table.assign(home=table.index % 10, state=table.state // 4)

    def compared(w):
        return did("y ~ post | x", table.assign(w=w), weights="w", cluster=cluster, vcov="hc0")

    slopes = [
        (compared(1 + step).compare().estimate - compared(1 - step).compare().estimate) / 2e-5
        for step in (1e-5 * (table[cluster] == own) for own in range(10))
    ]
    expected, found = np.sqrt(sum(s**2 for s in slopes) * 10 / 9), compared(1.0).compare().std_error
    linear = ["Unadjusted", "G-computation", "IPW", "AIPW"]
    np.testing.assert_allclose(found[linear], expected[linear], rtol=1e-4)
    assert found["TMLE"] == approx(expected["TMLE"], rel=0.02)  # Its step is not linear.


def test_growing_states_with_high_outcomes_do_not_move_the_effect():
    """Pooled over its states, the treated group gives 1.6."""
    tables = (sections(np.random.default_rng(run)) for run in range(20))
    assert np.mean([did(data=table).params.item() for table in tables]) == approx(1, abs=0.08)


@pytest.mark.parametrize("size", [7, 150])
def test_clusters_that_split_units_count_the_noise_of_the_levels(size):
    table = TABLE.query("t > 0").assign(home=lambda d: d.index % size)

    def slope(home, step=1e-5):
        up, down = (table.assign(w=table.w * (1 + s * (table.home == home))) for s in (step, -step))
        return (by_hand(up) - by_hand(down)) / (2 * step)

    expected = np.sqrt(sum(slope(home) ** 2 for home in range(size)) * size / (size - 1))
    result = did(data=table, weights="w", cluster="home", vcov="hc0")
    assert result.params.item() == approx(by_hand(table))
    np.testing.assert_allclose(
        result.compare().std_error.drop(["TWFE", "Imputation", "Sun-Abraham"]), expected, rtol=1e-6
    )


def test_units_that_each_wave_draws_anew_are_only_clusters():
    table = TABLE.assign(first=2 * (TABLE.state < 20), state=TABLE.state + 40 * TABLE.t)
    table["first"] = table["first"].mask(table["first"] == 0)
    result = did("y ~ first", table)
    assert_same(result, tmle_did("y ~ first", table, time="t", cluster="state"))
    assert "seen in only one period" in " ".join(str(result).split())


def test_dummies_for_the_units_are_refused_as_in_a_panel():
    with pytest.raises(FormulaError, match="differences already remove"):
        did("y ~ post | C(state)")
