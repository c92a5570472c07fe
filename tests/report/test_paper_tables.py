"""A paper's tables hold the right numbers, and keep users' text as text."""

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

from tests.data import simulated
from tmleformula import DataError, FormulaError, TMLEError, table_stats, tmle

DATA = simulated(480).assign(gappy=lambda d: d.z.where(d.seen), time=lambda d: d.age // 6)
COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


def test_the_baseline_table_is_that_of_pandas():
    res = tmle("y ~ a | bs(x, df=4) + impute(gappy) + g + b + I(age**2)", DATA, learner="glm")
    table, by_arm = res.baseline_table().frame(), DATA.groupby("a")
    assert set(table.index.get_level_values("variable")) == {"N", "x", "gappy", "g", "b", "age"}
    for name in ("x", "gappy", "age"):
        row = table.loc[name, ""]
        assert_allclose(row[["mean[0]", "mean[1]"]], by_arm[name].mean())
        assert_allclose(row[["sd[0]", "sd[1]"]], by_arm[name].std())
        assert_allclose(row[["missing[0]", "missing[1]"]], by_arm.size() - by_arm[name].count())
        weights = res.predictions.weight * DATA[name].notna()
        after = (weights * DATA[name]).groupby(DATA.a).sum() / weights.groupby(DATA.a).sum()
        assert row.after == approx((after[1] - after[0]) / np.sqrt(by_arm[name].var().mean()))
    assert_allclose(table.loc["g"][["n[0]", "n[1]"]], pd.crosstab(DATA.g, DATA.a))
    shares = pd.crosstab(DATA.g, DATA.a, normalize="columns")
    assert_allclose(table.loc["g"][["mean[0]", "mean[1]"]], shares)
    assert f"{by_arm.x.mean()[0]:.2f} ({by_arm.x.std()[0]:.2f})" in str(res.baseline_table())


def test_tests_of_balance_are_near_welchs():
    res = tmle("y ~ offer | x", DATA, randomized=True)
    table = res.baseline_table("age + z + gappy", tests=True).frame().droplevel("level")
    for name in ("age", "z", "gappy"):
        arms = [own.dropna() for _, own in DATA.groupby("offer")[name]]
        assert table.p_value[name] == approx(
            stats.ttest_ind(*arms, equal_var=False).pvalue, abs=0.05
        )
    assert table.p_value["All together"] >= table.p_value.min()


def test_the_flow_table_counts_each_row_once_in_its_arm():
    data = DATA.assign(
        y=DATA.y.mask(DATA.index < 30),
        x=DATA.x.mask(DATA.index.isin(range(20, 45))),
        arm=DATA.arm.mask(DATA.index.isin([0, 100])),
        w=DATA.w * ~DATA.index.isin([1, 200, 201]),
    )
    res = tmle("y ~ arm | x", data, weights="w", trim=0.2)
    table = res.flow_table().frame()
    assert table.Total.tolist()[:5] == [480, 2, 29, 15, 2]
    assert table.loc["Missing outcome"][:-2].to_dict() == DATA.arm[1:30].value_counts().to_dict()
    assert table.loc["Missing arm", "Arm unknown"] == 2
    assert table.iloc[1:].sum().equals(table.iloc[0])
    assert table.Total["Analysed"] == res.nobs


def test_the_effect_table_holds_the_results_own_estimates():
    res = tmle("event ~ a | x + z", DATA, estimand="att")
    table = res.effect_table(0.1).frame()
    for measure, name in (("Risk", "means"), ("Risk ratio", "rr")):
        theirs = res.with_estimand(name, "treated").summary_frame(0.1)
        assert_allclose(table.loc[measure][COLUMNS], theirs[COLUMNS])
    difference = res.summary_frame(0.1).iloc[0]
    assert_allclose(table.loc["Risk difference"][COLUMNS].iloc[0], difference[COLUMNS])
    assert_allclose(
        table.loc["Risk"][["events", "n"]], DATA.groupby("a").event.agg(["sum", "size"])
    )
    assert table.loc["Number needed to treat"].estimate.item() == approx(
        1 / abs(difference.estimate)
    )


@pytest.mark.parametrize(
    ("events", "is_bounded"), [((40, 10), True), ((22, 20), False), ((9, 0), True)]
)
def test_the_number_needed_to_treat_inverts_the_limits(events, is_bounded):
    y = np.concatenate([np.arange(100) < count for count in events])
    res = tmle("y ~ a", pd.DataFrame({"y": y, "a": np.arange(200) // 100}))
    table, (low, high) = res.effect_table(), res.conf_int().iloc[0]
    row = table.frame().loc["Number needed to treat"].iloc[0]
    expected = [100 / (events[0] - events[1]), -1 / low, -1 / high if is_bounded else np.inf]
    assert list(row[["estimate", "conf_low", "conf_high"]]) == approx(expected)
    assert "treat, one fewer" in str(table)
    assert table.frame().loc["Risk ratio"].estimate.isna().item() == (events[1] == 0)


def test_a_rate_has_its_events_and_person_time():
    data = DATA.rename(columns={"count": "falls"})
    table = tmle("I(falls / age) ~ a", data, weights="age").effect_table()
    totals, rates = data.groupby("a")[["falls", "age"]].sum(), table.frame().iloc[:2]
    assert_allclose(rates[["events", "person_time"]], totals)
    assert_allclose(rates.estimate, totals.falls / totals.age)
    assert_allclose(rates.conf_low * rates.conf_high, rates.estimate**2)
    assert "Rate per 100 age" in str(table)
    assert f"{100 * rates.estimate.iloc[0]:.2f}" in str(table)


def test_each_horizon_group_and_outcome_has_its_section():
    res = tmle("Surv(time, event) + y ~ arm | z", DATA, times=[5, 8], by="b")
    table = res.effect_table().frame()
    own = table.loc["event. b = 1. Up to time 5"]
    rows = DATA[DATA.b == 1]
    assert own.events.sum() == (rows.event * (rows.time <= 5)).sum()
    theirs = res["event"].params.filter(like="time[5]:b[1]")
    assert_allclose(own.loc["Risk difference"].estimate, theirs)
    assert len(table.index.unique("section")) == 6


def test_subgroups_are_those_of_by():
    data = DATA.assign(old=DATA.age > 50, rare=DATA.index < 3)
    res = tmle("y ~ a | x + z", data, cluster="site")
    found = res.subgroups("g + I(age > 50) + rare")
    table = found.frame()
    assert_allclose(table.loc["Overall"][COLUMNS], res.summary_frame()[COLUMNS])
    for variable, by in (("g", "g"), ("I(age > 50)", "old")):
        theirs = tmle("y ~ a | x + z", data, cluster="site", by=by)
        assert_allclose(table.loc[variable][COLUMNS], theirs.summary_frame()[COLUMNS])
        assert f"p = {table.loc[variable].p_interaction.iloc[0]:.3f}" in str(theirs)
        assert_allclose(
            table.loc[variable][["n[a = 0]", "n[a = 1]"]], pd.crosstab(data[by], data.a)
        )
    assert table.loc["rare"].estimate.isna().tolist() == [False, True]
    assert any("needs at least 5" in note for note in found.notes)
    ax = found.plot_effects()
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert (labels[0], labels[-1]) == ("Overall (N = 480)", "True (N = 3)")
    pyplot.close("all")


def test_several_outcomes_are_several_columns_with_their_own_n():
    from maketables import ETable

    res = tmle("y + gappy ~ a | x", DATA)
    table = ETable([res]).df
    assert list(table.columns.get_level_values(0)) == ["y", "gappy"]
    assert table.iloc[-1].tolist() == ["480", str(DATA.seen.sum())]
    means = DATA[DATA.a == 0][["y", "gappy"]].mean()
    assert list(map(float, table_stats([res])["Reference mean"])) == approx(list(means), rel=1e-3)


def test_users_text_stays_text():
    nasty = "<b>$a_1 & 5% | {x}*"
    data = DATA.assign(g=DATA.g.astype(str) + nasty, arm=np.where(DATA.a, nasty, "control"))
    res = tmle("y ~ arm | g + x", data)
    for table in (res.baseline_table(), res.effect_table(), res.subgroups("g"), res.flow_table()):
        assert nasty in table.as_text()
        assert "<b>" not in table.as_html()
        assert r"\textless{}b\textgreater{}\$a\_1 \& 5\% \textbar{} \{x\}{*}" in table.as_latex()
        rendered = MarkdownIt().enable("table").render(table.as_markdown())
        assert "&lt;b&gt;$a_1 &amp; 5% | {x}*" in rendered
        assert rendered.count("<td") % rendered.count("<th ") == 0


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda res: res.subgroups("x"), DataError, r"Write I\(x > c\)"),
        (lambda res: res.subgroups("g:b"), FormulaError, r"interaction\(g, b\)"),
        (lambda res: res.subgroups("I(y > 10)"), FormulaError, "uses the outcome"),
        (lambda res: res.baseline_table("C(age)"), DataError, "limit"),
        (lambda res: tmle("y ~ a", DATA, by="b").subgroups("g"), TMLEError, "without by="),
        (lambda res: tmle("y ~ x", DATA).baseline_table(), TMLEError, "needs arms"),
        (lambda res: tmle("y ~ [took ~ offer]", DATA).effect_table(), TMLEError, "only an effect"),
    ],
)
def test_refusals_name_their_cause(call, error, says):
    with pytest.raises(error, match=says):
        call(tmle("y ~ a | x", DATA))
