"""What tmle_longitudinal reads, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.data import assert_same
from tests.longitudinal_data import long_table
from tmleformula import TMLEError, tmle_did, tmle_longitudinal

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = long_table(n=400, periods=4, dropout=0.2)
EVENTS = long_table(n=400, periods=4, outcome="event", dropout=0.2)
SURV = "Surv(t, y) ~ a | z + x"


def fit(formula="y ~ a | z + x", data=DATA, **options):
    return tmle_longitudinal(formula, data, **{"unit": "id", "time": "t"} | options)


@pytest.mark.parametrize(
    "data",
    [
        DATA.sample(frac=1, random_state=0),
        DATA.set_index(["id", "t"]),
        DATA.assign(a=DATA.a == 1, id="no " + DATA.id.astype(str)),
        DATA.assign(a=DATA.a.map({0: "placebo", 1: "drug"})),
        DATA.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.t, "D")),
        DATA.assign(t="wave " + DATA.t.astype(str)).convert_dtypes(),
        pl.from_pandas(DATA),
    ],
    ids=range(7),
)
def test_ordinary_tables_give_the_clean_ones_result(data):
    assert_same(fit(data=data), fit())
    rules = {"never": 0, "once high": "(x > 0) & (lag(x).fillna(1) > -1)"}
    assert_same(fit(data=data, strategies=rules), fit(strategies=rules))


def test_a_row_without_its_lag_serves_only_as_history():
    by_hand = DATA.assign(before=DATA.groupby("id").x.shift(2))
    models = {"outcome_model": "a + x + {}", "treatment_model": "{}", "missing_model": "{}"}
    found, expected = (
        fit(data=data, history="all", **{name: own.format(term) for name, own in models.items()})
        for data, term in ((DATA, "lag(x, 2)"), (by_hand.query("t > 2"), "before"))
    )
    assert_same(found, expected)
    assert found.notes[0].startswith(f"{400 - found.nobs} units ended before t = 3")
    filled = by_hand.fillna(0)
    assert_same(fit("y ~ a | x + lag(x, 2).fillna(0)"), fit("y ~ a | x + before", filled))


def test_a_baseline_visit_has_no_treatment():
    data = long_table(n=400, periods=4)
    res = fit(data=data.assign(a=data.a.mask(data.t == 1)))
    assert res.params.item() == pytest.approx(fit(data=data).params.item(), abs=res.bse.item())
    assert "from t = 2 on" in dict(res.summary().leads)["Estimated"]


@pytest.mark.parametrize("column", [None, "x", "a"])
def test_a_gap_counts_as_dropping_out(column):
    is_gap = (DATA.t == 2) & (DATA.id < 40)
    data = DATA[~is_gap] if column is None else DATA.assign(**{column: DATA[column].mask(is_gap)})
    res = fit(data=data)
    assert_same(res, fit(data=DATA[(DATA.t < 2) | (DATA.id >= 40)]))
    assert "They count as dropping out there" in res.notes[0]


def test_a_unit_that_starts_late_is_left_out():
    res = fit(data=DATA[(DATA.t > 1) | (DATA.id >= 40)])
    assert_same(res, fit(data=DATA[DATA.id >= 40]))
    assert "no whole row at t = 1" in res.notes[0]


def test_an_outcome_that_is_measured_only_at_the_end():
    final = DATA.assign(y=DATA.y.where(DATA.t == 4))
    repeated = fit(data=final.assign(y=final.groupby("id").y.transform("max")))
    assert_same(repeated, fit(data=final))
    assert "read as the last period's" in dict(repeated.summary().facts)["Order in a row"]
    with pytest.raises(TMLEError, match="no period with an outcome.* among t = 4"):
        fit(data=final, times=3)


def test_a_last_outcome_that_is_missing_is_modelled():
    data = long_table(n=20_000)
    is_lost = (data.t == 3) & (
        np.random.default_rng(0).random(len(data)) < 1 / (1 + np.exp(-data.x))
    )
    options = {"estimand": "means", "outcome_model": "a"}
    whole, found = (fit(data=own, **options) for own in (data, data.assign(y=data.y.mask(is_lost))))
    assert (np.abs(found.params - whole.params) < 2 * found.bse).all()


def test_rows_after_an_event_are_dropped():
    after = EVENTS[(EVENTS.y == 1) & (EVENTS.t < 4)].assign(t=lambda d: d.t + 1)
    res = fit(SURV, pd.concat([EVENTS, after]))
    assert_same(res, fit(SURV, EVENTS))
    assert res.notes == [f"{len(after)} rows dropped for coming after the unit's first event."]


def test_starts_and_stops_are_cut_into_periods():
    """A row starts a little before its period, and a unit's last one ends inside that."""
    is_last = ~EVENTS.id.duplicated(keep="last")
    stop = 30 * EVENTS.t - np.where(is_last & (EVENTS.y == 1), 25, 10)
    spells = EVENTS.assign(
        start=(30 * EVENTS.t - 40).clip(lower=0), stop=stop.where(is_last, 30 * EVENTS.t - 10)
    )
    cut = {
        "formula": "Surv(start, stop, y) ~ a | z + x",
        "time": None,
        "every": 30,
        "times": [60, 120],
    }
    assert_same(fit(data=spells, **cut), fit(SURV, EVENTS, times=[2, 4]))
    is_early = is_last & (EVENTS.y == 0) & (EVENTS.id % 4 == 0)
    early = spells.assign(stop=spells.stop - 10 * is_early)
    assert_same(
        fit(data=early, **cut), fit(SURV, EVENTS.assign(y=EVENTS.y.mask(is_early)), times=[2, 4])
    )
    with pytest.raises(TMLEError, match="whether it ever came"):
        fit(data=spells.assign(y=spells.groupby("id").y.transform("max")), **cut)
    with pytest.raises(TMLEError, match="has two rows that overlap"):
        fit(data=spells.assign(stop=spells.stop + 1), **cut)


def test_several_levels_are_each_a_strategy():
    data = long_table(other="high").assign(
        a=lambda d: d.a.map(dict(enumerate(["none", "low", "high"])))
    )
    res = fit(data=data)
    assert list(res.params.index) == ["a[T.high]:time[3]", "a[T.low]:time[3]"]
    rules = {"0": "none", "1": "np.where(x < 99, 'high', 'low')", "2": "low"}
    assert_same(fit(data=data, strategies=rules), res)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"data": pd.concat([DATA, DATA[:1]])}, "id = 0 has several rows with t = 1"),
        ({"data": DATA.assign(t=DATA.t + DATA.id % 7)}, "That is most of them"),
        ({"data": DATA.assign(t=DATA.t.mask(DATA.index == 3))}, "needs its unit and its time"),
        (
            {"formula": SURV, "data": EVENTS.assign(y=EVENTS.groupby("id").y.transform("max"))},
            "whether it ever came",
        ),
        ({"formula": "Surv(w, y) ~ a", "data": EVENTS}, "must be the column of periods"),
        ({"formula": "Surv(w, t, y) ~ a", "data": EVENTS}, "every="),
        ({"formula": "y ~ lag(a)"}, "is for covariates and rules"),
        ({"data": EVENTS}, r"Write the outcome as Surv\(t, y\)"),
        ({"data": DATA.assign(x=DATA.x.mask(DATA.t == 2 + DATA.id % 2))}, "forward.*impute"),
        ({"formula": SURV, "data": EVENTS.assign(x=EVENTS.x.mask(EVENTS.y == 1))}, "understate"),
        ({"formula": "y ~ a | C(id)"}, "is the unit"),
        ({"formula": "y + x ~ a"}, "one outcome"),
        ({"formula": "y ~ a | lag(x + z)"}, "takes one column"),
        ({"formula": "y ~ x"}, "not binary"),
        ({"weights": np.exp(DATA.x)}, "changes over time for id = "),
        ({"strategies": {"never": 0, "b": 2}}, "gives 2, and the levels"),
        ({"strategies": {"never": 0, "b": "y > 0"}}, r"write lag\(y\)"),
        ({"strategies": {"never": 0, "b": "group > 0"}}, "Add it to the covariates"),
        ({"strategies": {"never": 0, "b": "drug"}}, "neither a value of a nor a rule"),
        ({"strategies": {"never": 0, "b": 0}}, "strategies are the same"),
        ({"strategies": {"never": 0}}, "nothing to be compared with"),
        ({"strategies": [0, 1]}, "must be a dict"),
        ({"times": 9}, "no period with an outcome"),
        ({"estimand": "att"}, "compared for everyone"),
        ({"estimand": "or"}, "needs a binary outcome"),
        ({"history": 0}, "at least 1"),
        ({"time": None}, "time= must name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(options, says):
    with pytest.raises(TMLEError, match=says):
        fit(**options)


def test_a_treatment_that_turns_off_is_sent_here():
    with pytest.raises(TMLEError, match="use tmle_longitudinal"):
        tmle_did("y ~ a | z", DATA, unit="id", time="t")
