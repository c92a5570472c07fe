"""What the result of tmle_did prints, draws and hands to other packages."""

import pickle
from functools import cache

import numpy as np
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from sklearn.linear_model import LinearRegression
from statsmodels.iolib.summary2 import summary_col

from tests.data import assert_same, load
from tests.studies.panels import Panels
from tmleformula import TMLEError, TMLEResult, tmle_did


@cache
def fitted():
    return tmle_did("l_homicide ~ post | poverty", load("castle"), unit="sid", time="year")


def test_the_summary_says_what_was_used():
    text = " ".join(str(fitted()).split())
    for fact in (
        "a panel of 50 units (sid) in 11 periods (year, 2000 to 2010)",
        "2006 (1), 2007 (13), 2008 (4), 2009 (2), 2010 (1), never (29)",
        "No. observations: 550",
        "No. treated: 74",
        "In 40 of 50 cells (cohort 2006, 2008, 2009, 2010)",
        "Changes: those in poverty are adjusted for too",
        "by a joint test of 7 earlier event times",
    ):
        assert fact in text
    assert "event_time[-10], event_time[4]" in fitted().event_study().notes[0]


def test_every_result_drops_into_a_table():
    from maketables import ETable

    result = fitted()
    regression = smf.ols("l_homicide ~ post + C(sid) + C(year)", load("castle")).fit()
    line = summary_col([regression, result], stars=False).tables[0].loc["post"]
    assert list(line) == [f"{fit.params['post']:.4f}" for fit in (regression, result)]
    parts = [result, result.event_study(), result.by_cohort(), result.by_period(), result.cells()]
    for table in (str(summary_col(parts)), ETable(parts, coef_fmt="b:.4f").make(type="tex")):
        assert all(f"{part.params.iloc[-1]:.4f}" in table for part in parts)


def test_a_result_pickles_without_its_learners():
    class Local(LinearRegression):
        pass

    table = Panels(100, (0.4,), 2).table(np.random.default_rng(0))
    result = tmle_did("y ~ first | x", table, unit="unit", time="t", learner={"outcome": Local()})
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy) == str(result)
    np.testing.assert_allclose(copy.compare(), result.compare(), rtol=1e-12)
    assert_same(pickle.loads(pickle.dumps(result.event_study())), result)


def test_the_plot_shows_the_event_study_and_its_band():
    events = fitted().event_study((-3, 2))
    ax = fitted().plot_event_study(alpha=0.1, window=(-3, 2))
    bars = [
        [bar.get_center()[0], bar.get_y(), bar.get_y() + bar.get_height()] for bar in ax.patches
    ]
    band = events.simultaneous().conf_int(0.1)
    np.testing.assert_allclose(bars, np.column_stack([[-3, -2, 0, 1, 2], band]), atol=1e-9)
    lines = [segment[:, 1] for lines in ax.collections for segment in lines.get_segments()]
    np.testing.assert_allclose(lines, events.conf_int(0.1))
    pyplot.close("all")


@pytest.mark.parametrize(("window", "message"), [(3, "two event times"), ((7, 9), "from -10 to 4")])
def test_a_bad_window(window, message):
    with pytest.raises(TMLEError, match=message):
        fitted().event_study(window)


def test_what_only_tmles_result_has_is_refused_with_a_reason():
    lacking = {name for name in dir(TMLEResult) if name[0] != "_"} - set(dir(fitted()))
    assert {"bootstrap", "predictions"} <= lacking
    for name in lacking:
        assert not hasattr(fitted(), name)
        with pytest.raises(TMLEError, match=f"tmle_did offers no {name}: "):
            getattr(fitted(), name)
    with pytest.raises(AttributeError, match="no attribute 'colour'"):
        _ = fitted().colour
