"""Several outcomes in one formula, and several columns in `by`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.data import assert_same, numbers, simulated
from tmleformula import DataError, OverlapWarning, TMLEError, tmle
from tmleformula.nuisance import fitting

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(400)
DATA = DATA.assign(
    gappy=(DATA.y + DATA.z).where(DATA.seen),
    east=DATA.y.where(DATA.g != "east"),
    few=DATA.site % 6,
    stratum=DATA.site % 3,
)


def one_line(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize(
    ("outcomes", "treatment", "options"),
    [
        ("y + event + gappy", "a", {}),
        ("gappy + event + y", "a", {"missing": "model", "weights": "w", "estimand": "att"}),
        ("y + event + count + gappy", "a", {"folds": 3, "repeats": 2, "cluster": "site"}),
        ("y + count", "a", {"folds": 2, "learner": {"treatment": "super"}}),
        ("y + gappy", "arm", {"by": "b", "cluster": "site"}),
        ("y + east", "a", {"by": ["g", "b"]}),
        ("east + y", "a", {"by": "g", "trim": 0.2}),
        ("count + event", "a", {"estimand": "rr", "cluster": ["site", "age"]}),
        ("y + gappy", "a", {"cluster": "few", "strata": "stratum"}),
        ("y + event + gappy", "age", {}),
        ("y + gappy", "[took ~ offer]", {}),
    ],
)
def test_each_outcome_is_its_own_call(outcomes, treatment, options):
    right = f"{treatment} | x + z + I(2 * z)"
    joint = pickle.loads(pickle.dumps(tmle(f"{outcomes} ~ {right}", DATA, **options)))
    assert list(joint) == outcomes.split(" + ")
    for outcome in joint:
        alone = tmle(f"{outcome} ~ {right}", DATA, **options)
        assert str(joint[outcome]) == str(alone)
        pd.testing.assert_frame_equal(joint[outcome].predictions, alone.predictions)
        pd.testing.assert_frame_equal(joint[outcome].learner_weights, alone.learner_weights)
        rows = joint.summary_frame().loc[[f"{outcome}:{name}" for name in alone.params.index]]
        assert rows.to_numpy() == approx(alone.summary_frame().to_numpy(), rel=1e-7)
    assert max(map(len, str(joint).splitlines())) <= 80


def test_outcomes_on_the_same_rows_share_the_propensity(monkeypatch):
    fitted, fit_glm = [], fitting.fit_glm
    monkeypatch.setattr(fitting, "fit_glm", lambda t, *b: fitted.append(t.name) or fit_glm(t, *b))
    tmle("y + event + count + gappy ~ a | x", DATA, learner="glm")
    assert (fitted.count("treatment"), fitted.count("outcome")) == (2, 4)


@pytest.mark.parametrize("cluster", [None, "site"])
def test_the_covariance_is_that_of_a_difference_of_outcomes(cluster):
    joint = tmle("y + count ~ age | x", DATA, cluster=cluster).t_test("y:age - count:age")
    assert_same(joint, tmle("I(y - count) ~ age | x", DATA, cluster=cluster))


def test_simultaneous_allows_for_the_correlation():
    twins = tmle("y + I(y + 1e-6 * z) ~ a | x", DATA)
    assert twins.simultaneous().conf_int().to_numpy() == approx(
        twins.conf_int().to_numpy(), rel=2e-3
    )
    apart = tmle("z + b + w ~ offer", DATA)
    sidak = apart.conf_int(1 - 0.95 ** (1 / 3)).to_numpy()
    assert apart.simultaneous().conf_int().to_numpy() == approx(sidak, abs=2e-3)


def test_what_is_true_of_some_outcomes_names_them():
    joint = tmle("count + event + gappy ~ a | x", DATA, estimand="rr")
    text, kept = one_line(joint), DATA.seen.sum()
    for words in (
        f"No. observations: For count, event: 400 For gappy: {kept} of 400",
        f"For gappy: {DATA.a[DATA.seen].sum()} ",
        "Estimand: For count, gappy: Ratio of means For event: Risk ratio",
        "For count, gappy: linear: a + x For event: logistic: a + x",
        "Treatment model: logistic: x Added terms",
        "Events: For event:",
    ):
        assert words in text
    assert joint.notes == [f"For gappy: {note}" for note in joint["gappy"].notes]
    shared = tmle("y + count ~ a | x + I(2 * x)", DATA)
    assert shared.notes == shared["y"].notes != []
    assert "see below" not in str(shared)


def test_what_a_joint_result_passes_on():
    joint = tmle("y + count ~ a | x", DATA)
    assert_same(joint.with_estimand("att"), tmle("y + count ~ a | x", DATA, estimand="att"))
    assert joint.compare().loc["count"].equals(tmle("count ~ a | x", DATA).compare())
    with pytest.raises(KeyError, match="They are y, count"):
        joint["a"]
    with pytest.raises(AttributeError, match=r"res\['y'\].sensitivity"):
        joint.sensitivity()
    assert joint["y"].sensitivity().robustness_value.item() > 0
    assert not hasattr(joint, "no_such_name")


def test_a_warning_for_one_outcome_names_it():
    data = DATA.assign(central=DATA.y.where(DATA.x.abs() < 0.3))
    with pytest.warns(OverlapWarning) as caught:
        tmle("central + y ~ a | x", data, propensity_bound=0.35).with_estimand("means")
    assert [str(w.message)[:19] for w in caught] == ["For y: Poor overlap"] * 2
    assert {w.filename for w in caught} == {__file__}


def test_an_error_names_its_outcome():
    with pytest.raises(DataError, match="never is 0"):
        tmle("y + never ~ a | x", DATA.assign(never=DATA.event * (1 - DATA.a)), estimand="rr")


def test_a_list_of_columns_gives_each_cell_its_own_call():
    data = DATA.query("g != 'south' or b == 1")
    result = tmle("y ~ a | x", data, by=["g", "b"])
    cells = data.groupby(["g", "b"])
    assert list(result.params.index) == [f"a:g[{g}]:b[{b}]" for (g, b), _ in cells]
    alone = np.array([numbers(tmle("y ~ a | x", rows)) for _, rows in cells])
    assert numbers(result) == approx(alone.T.ravel())
    assert "within each level of g and b" in one_line(result)
    with pytest.raises(TMLEError, match="list of different names"):
        tmle("y ~ a | x", DATA, by=["g", "g"])
    with pytest.raises(DataError, match=r"in the group g = \w+, site = \d+"):
        tmle("y ~ a | x", DATA, by=["g", "site"])


TIMED = DATA.assign(t=np.ceil(np.random.default_rng(0).exponential(5, len(DATA))))


@pytest.mark.parametrize("estimand", ["ate", "rr"])
@pytest.mark.parametrize(
    "outcomes",
    [{"b": "Surv(t, b)", "y": "y"}, {"event": "event", "b": "Surv(t, b)", "count": "count"}],
)
def test_outcomes_of_mixed_kinds_are_compared_in_one_table(outcomes, estimand):
    result = tmle(f"{' + '.join(outcomes.values())} ~ a | x", TIMED, times=[2, 4])
    table = result.with_estimand(estimand).compare()
    assert table.index.names == ["outcome", "estimator", "term"]
    for name, written in outcomes.items():
        times = [2, 4] if name == "b" else None
        alone = tmle(f"{written} ~ a | x", TIMED, times=times, estimand=estimand)
        own = table.xs(name)
        np.testing.assert_allclose(own, alone.compare(), rtol=1e-7)
        assert list(own.xs("TMLE").index) == list(alone.params.index)


def test_what_suits_only_some_outcomes_names_one():
    result = tmle("y + Surv(t, b) ~ a | x", TIMED, times=3)
    with pytest.raises(TMLEError, match='For the outcome y: estimand="rmst" needs'):
        result.with_estimand("rmst")
    with pytest.raises(AttributeError, match=r"as in res\['b'\].curves"):
        result.curves()
