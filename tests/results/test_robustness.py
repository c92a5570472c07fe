"""Each row of robustness() is what the user would get by making that call."""

import pickle
import sys

import numpy as np
import pandas as pd
import polars
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pytest import approx

from tests.data import simulated
from tests.longitudinal_data import long_table
from tests.peers.r_did import castle
from tmleformula import TMLEError, tmle, tmle_did, tmle_longitudinal
from tmleformula.results.robustness import refits

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
DATA = simulated(400).assign(site=lambda d: d.site % 20, time=lambda d: d.age // 6)
NUMBERS = ["estimate", "conf_low", "conf_high"]


@pytest.fixture(autouse=True)
def _without_the_super_learner(monkeypatch, request):
    if "super" not in request.node.name:  # It would take most of the time.
        monkeypatch.delitem(refits._LEARNERS, "Super learner")


def assert_row(row, result):
    assert_allclose(row[NUMBERS].astype(float), result.summary_frame()[NUMBERS].iloc[0])


def test_an_observational_study_with_the_super_learner():
    def twice(values):
        return 2 * values

    def fit(terms="x + I(x**2) + twice(z) + g", data=DATA, **options):
        assert twice
        return tmle(f"y ~ a | {terms}", data, cluster="site", weights=data.w.to_numpy(), **options)

    res = fit().with_estimand("att")
    table = (found := res.robustness()).frame()
    assert table.index[0] == "Main estimate"
    assert_row(table.iloc[0], res)
    assert_allclose(table.loc[["OLS", "IPW"], "estimate"], res.compare().estimate[["OLS", "IPW"]])
    for label, options in {
        "GLMs as written": {"learner": "glm"},
        "Super learner": {"learner": "super"},
        "Trimmed at 0.1": {"trim": 0.1},
    }.items():
        assert_row(table.loc[label], fit(estimand="att", **options))
    assert_row(table.loc["Overlap"], fit(population="overlap"))
    each = {f"site {s}": fit(data=DATA[DATA.site != s], estimand="att") for s in range(20)}
    others = {"x": "twice(z) + g", "z": "x + I(x**2) + g", "g": "x + I(x**2) + twice(z)"}
    for fits in (each, {name: fit(terms, estimand="att") for name, terms in others.items()}):
        low, *_, high = sorted(fits, key=lambda name: fits[name].params.item())
        assert_row(table.loc[f"Lowest, without {low}"], fits[low])
        assert_row(table.loc[f"Highest, without {high}"], fits[high])
    limit, bound = (row for _, row in table[table.section == "A hidden confounder"].iterrows())
    assert [limit.conf_low, bound.estimate] == approx([0, 0], abs=1e-6)
    assert bound.value == res.sensitivity().robustness_value.item()
    assert len(found.plot().get_yticklabels()) == len(table) + table.section.nunique() - 1
    assert "toprule" in found.as_latex()
    pyplot.close("all")


def test_a_row_that_cannot_be_computed_says_why(monkeypatch):
    table = tmle("y ~ arm | x", DATA).robustness().frame().loc["arm[T.talk]"]
    assert np.isnan(table.estimate["Overlap"])
    assert "ambiguous" in table.note["Overlap"]
    monkeypatch.setitem(refits._LEARNERS, "Super learner", "super")
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert "scikit-learn" in str(tmle("y ~ a | x", DATA).robustness())


def test_a_trial_and_an_instrument():
    data = DATA.assign(y=DATA.y.where(DATA.seen))
    res = tmle("y ~ offer | x", data, randomized="g")
    table, bounds = res.robustness().frame(), res.attrition_bounds().iloc[0]
    assert table.p_value["Randomisation test"] == res.randomization_test().pvalue
    assert list(table.estimate.filter(like="Attrition")) == [bounds.lower, bounds.upper]
    assert "Unadjusted" in table.index
    assert "Overlap" not in table.index
    late = tmle("y ~ [took ~ offer] | x", DATA)
    table = late.robustness().frame()
    assert_row(table.loc["First stage: offer"], late.first_stage())
    assert_row(table.loc["Reduced form: offer"], late.reduced_form())
    assert table.estimate["OLS"] == late.compare().estimate["OLS"]


def test_written_models_lose_the_covariate_too():
    data, options = DATA.assign(y=DATA.y.where(DATA.seen)), {"missing": "model"}
    res = tmle(
        "y ~ a | x + z", data, outcome_model="a * (x + z)", missing_model="x + z | a", **options
    )
    table = res.robustness().frame()
    expected = tmle("y ~ a | x", data, outcome_model="a * x", missing_model="x | a", **options)
    assert_row(table.filter(like="without z", axis=0).iloc[0], expected)


def test_other_tables_counts_outcomes_and_workers_change_nothing():
    data = DATA[["y", "count", "a", "x", "site"]].assign(n=1 + DATA.b)
    long = data.loc[data.index.repeat(data.n)]
    clean = tmle("y ~ a | x", long, cluster="site").robustness().frame()
    other = tmle("count + y ~ a | x", polars.from_pandas(data), cluster="site", counts="n")["y"]
    pd.testing.assert_frame_equal(other.robustness(n_jobs=2).frame(), clean)


def test_a_difference_in_differences():
    data = castle()

    def fit(formula="l_homicide ~ post", data=data, **options):
        return tmle_did(formula, data, unit="sid", time="year", **options)

    table = (res := fit()).robustness().frame()
    assert_row(table.loc["Controls: never treated"], fit(control="never"))
    assert_row(table.loc["Anticipation of 1"], fit(anticipation=1))
    earlier = data[data.post == 0].assign(first=lambda d: (d["first"] - 3).clip(lower=0))
    assert_row(table.loc["Placebo, 3 periods earlier"], fit("l_homicide ~ first", earlier))
    balanced = res.event_study((0, 3), balanced=True).params.mean()
    assert table.estimate["Balanced, event times 0 to 3"] == approx(balanced)
    assert table.value.iloc[-1] == res.sensitivity().breakdown
    ends = table[table.section == "Leaving out one unit"]
    for label, row in ends.iterrows():
        assert_row(row, fit(data=data[data.sid != int(label.split()[-1])]))


def test_survival_keeps_its_horizons_and_a_long_table_its_units():
    res = tmle("Surv(time, event) ~ a | x", DATA)
    table = res.robustness().frame()
    assert list(table.index.unique("term")) == list(res.params.index)
    assert table.estimate.notna().all()
    data, options = long_table(n=300), {"unit": "id", "time": "t"}
    table = tmle_longitudinal("y ~ a | z + x", data, **options).robustness().frame()
    label = table.filter(like="Lowest, without id", axis=0).index[0]
    kept = data[data.id != int(label.split()[-1])]
    assert_row(table.loc[label], tmle_longitudinal("y ~ a | z + x", kept, **options))


def test_a_pickled_result_has_no_table():
    with pytest.raises(TMLEError, match="pickled"):
        pickle.loads(pickle.dumps(tmle("y ~ a | x", DATA))).robustness()


def test_a_table_of_counts_loses_one_count():
    data = pd.DataFrame({"a": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [70, 30, 40, 60]})
    table = tmle("y ~ a", data, counts="n").robustness().frame()
    assert table.estimate["Highest, without row 1"] == approx(0.6 - 29 / 99)
    assert table.nobs["Highest, without row 1"] == 199
