"""The reference's table of designs and options is true, and options combine without accident."""

import pickle
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from tests.data import assert_same, simulated
from tmleformula import DiDResult, TMLEError, pool, tmle, tmle_did

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(480).assign(
    stratum=lambda d: d.site % 3,
    school=lambda d: d.age % 12,
    site=lambda d: d.site % 12,
    gappy=lambda d: d.z.where(d.seen),
    dose=lambda d: d.x + d.offer + d.w,
    time=lambda d: d.age // 6,
)
PANEL = pd.concat(
    DATA.assign(
        id=DATA.index, year=year, y=np.roll(DATA.y, year), post=DATA.a * (year > DATA.b)
    ).assign(count=np.roll(DATA["count"], year))
    for year in range(3)
)
DESIGNS = {  # The outcome, and the treatment.
    "Two arms": ("y", "a"),
    "Several arms": ("y", "arm"),
    "Instrument": ("y", "[took ~ offer]"),
    "Dose": ("y", "dose"),
    "Numeric instrument": ("y", "[dose ~ w]"),
    "Several instruments": ("y", "[dose ~ offer + w]"),
    "`Surv()`": ("Surv(time, event)", "a"),
    "`tmle_did`": ("y", "post"),
}
OPTIONS = {
    "`weights`": {"weights": "age"},
    "`cluster`": {"cluster": "site"},
    "Two-way `cluster`": {"cluster": ["site", "school"]},
    "`strata`": {"strata": "stratum", "weights": "age"},
    "`folds` and `repeats`": {"folds": 2, "repeats": 2},
    "`learner`": {"learner": {"outcome": ["glm", Ridge()]}, "folds": 2},
    "`vcov`": {"vcov": "eif"},
    "`by`": {"by": "b"},
    "Ratios and means": {"estimand": "rr"},
    "One arm's `population`": {"population": 1},
    "Overlap `population`": {"population": "overlap"},
    "`randomized`": {"randomized": "stratum"},
    "`trim`": {"trim": 0.15},
    '`missing="model"`': {"missing": "model"},
}
IN_THE_FORMULA = ("Several outcomes", "`impute()`")
METHODS = {
    "`pool`": lambda result: pool([result, result]).summary_frame(),
    "`bootstrap()`": lambda result: result.bootstrap(4).summary_frame(),
    "`balance()`": lambda result: result.balance(),
    "`baseline_table()`": lambda result: (
        result.baseline_table().frame().fillna({"before": 0}).before
    ),
    "`effect_table()`": lambda result: result.effect_table().frame().estimate,
    "`subgroups()`": lambda result: result.subgroups("I(z > 0)").summary_frame().iloc[:, :4],
    "`heterogeneity()`": lambda result: result.heterogeneity("x").summary_frame(),
    "`sensitivity()`": lambda result: result.sensitivity().bounds(
        *(0.02, 0.02) * (not isinstance(result, DiDResult))
    ),
    "`strategies()`": lambda result: result.strategies(
        "talk" if "arm" in result.params.index[0] else 1
    ).summary_frame(),
    "`dose_response()`": lambda result: result.dose_response([1, 2]).summary_frame(),
    "`quantiles()`": lambda result: result.quantiles(0.2).summary_frame(),
    "`mediation()`": lambda result: result.mediation("took").summary_frame().iloc[:, :4],
}


def analyse(design, features, **options):
    outcome, treatment = DESIGNS[design]
    options |= {key: value for name in features for key, value in OPTIONS.get(name, {}).items()}
    if design == "`Surv()`":
        options["times"] = 7
        options |= {"learner": "super"} if "`learner`" in features else {}
    if design == "Several arms" and options.get("population") == 1:
        options["population"] = "talk"
    outcome += " + count" * ("Several outcomes" in features)
    formula = f"{outcome} ~ {treatment} | x" + " + impute(gappy)" * ("`impute()`" in features)
    if design == "`tmle_did`":
        return tmle_did(formula, PANEL, unit="id", time="year", **options)
    data = DATA.assign(y=DATA.y.where(DATA.index % 9 > 0)) if "missing" in options else DATA
    return tmle(formula, data, **options)


def documented_reasons():
    """For each design and feature that do not combine, the words that the page stresses."""
    page = (Path(__file__).parent.parent / "docs" / "reference.md").read_text("utf-8")
    lines = page.partition("## Designs and options")[2].partition("\n## ")[0].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line]
    return {
        pair: reason.split("*")[1]
        for designs, features, reason in rows[2:]
        for pair in product(designs.split(", "), features.split(", "))
    }


REASONS = documented_reasons()
ONLY_THE_ERROR = ("`cluster`", "Two-way `cluster`", "`vcov`")
ANOTHER_QUESTION = ("`by`", "Ratios and means", "Several outcomes")


@cache
def plain(design):
    return analyse(design, [])


def allowed(features):
    return [pair for pair in product(DESIGNS, features) if pair not in REASONS]


@pytest.mark.parametrize(("design", "feature"), REASONS)
def test_each_exception_gives_the_pages_reason(design, feature):
    assert feature in {*OPTIONS, *METHODS}
    with pytest.raises(TMLEError, match=f"(?i){REASONS[design, feature]}"):
        METHODS.get(feature, str)(analyse(design, [feature]))


@pytest.mark.parametrize(("design", "option"), allowed([*OPTIONS, *IN_THE_FORMULA]))
def test_every_other_option_has_its_effect(design, option):
    found, without = analyse(design, [option]), plain(design)
    assert np.isfinite(found.summary_frame()).all(axis=None)
    if option == "Several outcomes" and design != "`Surv()`":
        assert_same(found["y"], without)
    elif option in ONLY_THE_ERROR and (design != "Several instruments" or option == "`vcov`"):
        # Clusters also bear on the checks, and on the index of several instruments.
        found, without = (analyse(design, own, learner="glm") for own in ([option], []))
        assert np.allclose(found.params, without.params, rtol=1e-9)
        assert not np.allclose(found.bse, without.bse, rtol=1e-6)
    else:
        assert abs(found.params.sum() - without.params.sum()) > 1e-6
        if option not in ANOTHER_QUESTION:
            assert (abs(found.params - without.params) < 3 * found.bse).all()


@pytest.mark.parametrize(("design", "method"), allowed(METHODS))
def test_every_other_method_gives_estimates_within_their_limits(design, method):
    table = pd.DataFrame(METHODS[method](plain(design)))
    assert table.size
    assert np.isfinite(table).all(axis=None)
    if "conf_low" in table and method != "`bootstrap()`":  # Four resamples may all lie on one side.
        assert table.estimate.between(table.conf_low, table.conf_high).all()
        assert (table.conf_low < table.conf_high).all()


@settings(max_examples=70)
@given(
    st.sampled_from(list(DESIGNS)),
    st.lists(st.sampled_from([*OPTIONS, *IN_THE_FORMULA]), min_size=2, max_size=4),
    st.sampled_from(list(METHODS)),
)
def test_drawn_combinations_give_finite_numbers_or_our_error(design, features, method):
    try:
        result = pickle.loads(pickle.dumps(analyse(design, features)))
    except TMLEError:
        return
    assert np.isfinite(result.summary_frame().iloc[:, :4]).all(axis=None)
    assert not result.simultaneous().conf_int().isna().any(axis=None)
    assert "nan" not in str(result).split()
    assert np.isfinite(result.compare().estimate).all()
    if "Several outcomes" in features:
        result = result["count"]
    try:
        table = METHODS[method](result)
    except TMLEError:
        return
    assert np.isfinite(table).all(axis=None)
