"""The reference's table of designs and options is true, and options combine without accident."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from tests.data import simulated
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
    "The overlap `population`": {"population": "overlap"},
    "`randomized`": {"randomized": "stratum"},
    "`trim`": {"trim": 0.15},
    '`missing="model"`': {"missing": "model"},
}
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


def analyse(design, features):
    outcome, treatment = DESIGNS[design]
    options = {key: value for name in features for key, value in OPTIONS.get(name, {}).items()}
    if design == "`Surv()`":
        options["times"] = 7
        options |= {"learner": "super"} if "learner" in options else {}
    if design == "Several arms" and options.get("population") == 1:
        options["population"] = "talk"
    outcome += " + count" * ("Several outcomes" in features)
    formula = f"{outcome} ~ {treatment} | x" + " + impute(gappy)" * ("`impute()`" in features)
    if design == "`tmle_did`":
        return tmle_did(formula, PANEL, unit="id", time="year", **options)
    data = DATA.assign(y=DATA.y.where(DATA.index % 9 > 0)) if "missing" in options else DATA
    return tmle(formula, data, **options)


def documented():
    page = (Path(__file__).parent.parent / "docs" / "reference.md").read_text("utf-8")
    lines = page.partition("## Designs and options")[2].partition("\n## ")[0].splitlines()
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in lines if "|" in line)
    assert header[1:] == list(DESIGNS)
    return [(d, row[0], cell) for row in rows for d, cell in zip(DESIGNS, row[1:], strict=True)]


def numbers_of(design, feature):
    assert feature in {*OPTIONS, *METHODS, "Several outcomes", "`impute()`"}
    result = analyse(design, [feature])
    return METHODS[feature](result) if feature in METHODS else result.summary_frame()


@pytest.mark.parametrize(("design", "feature", "cell"), documented())
def test_each_cell_works_or_gives_its_reason(design, feature, cell):
    if cell == "yes":
        assert np.isfinite(numbers_of(design, feature)).all(axis=None)
    else:
        with pytest.raises(TMLEError, match=r"\w+ \w+ \w+"):
            numbers_of(design, feature)


@settings(max_examples=70)
@given(
    st.sampled_from(list(DESIGNS)),
    st.lists(st.sampled_from([*OPTIONS, "Several outcomes", "`impute()`"]), min_size=2, max_size=4),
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
