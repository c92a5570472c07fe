"""How a table was stored, or its clusters named, changes the result of no design."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.data import simulated
from tmleformula import tmle, tmle_did, tmle_longitudinal

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")


def table(seed=0):
    """120 people in 4 periods, with every number typed to a few decimals."""
    data, rng = simulated(480, seed).drop(columns="count"), np.random.default_rng([seed, 1])
    person, wave = np.divmod(data.index.to_numpy(), 4)
    site = person % 24
    first = np.array([3, 4, np.nan])[site % 3]
    return data.assign(
        y=(data.y + (wave + 1 >= first)).round(2),
        gappy=data.y.round(2).where(data.seen),
        x=data.x.round(1),
        w=data.w.round(2),
        level=rng.integers(3, size=480) / 10,
        dose=(data.x + data.offer + rng.normal(size=480)).round(1),
        time=rng.integers(1, 10, 480) / 10,
        person=person,
        period=(wave + 1) / 10,
        first=first / 10,
        site=site,
        assigned=site % 2,
        psu=site // 6,
        stratum=site % 6,
    )


TERMS = " | x + I(x > 0.1) + g"
SURVEY = {"weights": "w", "strata": "stratum", "cluster": "psu"}
SITES, PERIODS = {"cluster": "site"}, {"time": "period", "cluster": "site"}
DESIGNS = {
    "arms": (tmle, "y ~ I(level > 0.1)", SITES),
    "a binary outcome": (tmle, "I(y >= 12.3) ~ a", SITES | {"estimand": "rr"}),
    "several arms": (tmle, "y ~ C(level)", SITES | {"reference": 0.1}),
    "labelled arms": (tmle, "y ~ arm", SITES),
    "subgroups": (tmle, "y ~ a", SITES | {"by": "level"}),
    "an instrument": (tmle, "y ~ [took ~ offer]", SITES),
    "a dose": (tmle, "y ~ dose", SITES),
    "a numeric instrument": (tmle, "y ~ [dose ~ offer]", SITES),
    "several instruments": (tmle, "y ~ [dose ~ offer + C(level)]", SITES),
    "a trial": (tmle, "y ~ offer", SITES | {"randomized": "level"}),
    "a cluster trial": (tmle, "y ~ assigned", SITES | {"randomized": "psu"}),
    "missing outcomes": (tmle, "gappy ~ a", SITES | {"missing": "model"}),
    "cross-fitting": (tmle, "y ~ a", SITES | {"folds": 3}),
    "two-way clusters": (tmle, "y ~ a", {"cluster": ["site", "age"]}),
    "Surv()": (tmle, "Surv(time, event) ~ a", SITES | {"times": [0.3, 0.7]}),
    "Surv() by default": (tmle, "Surv(time, event) ~ a", SITES),
    "competing events": (tmle, "Surv(time, event, competing=seen & (event == 0)) ~ a", SITES),
    "delayed entry": (tmle, "Surv(period - 0.2, time + 0.2, event) ~ a", {"times": 0.7}),
    "a restricted mean": (tmle, "Surv(time, event) ~ a", {"estimand": "rmst", "times": 0.6}),
    **dict.fromkeys(["rules", "quantiles", "mediation"], (tmle, "y ~ a", SITES)),
    **dict.fromkeys(["shifts", "a dose's curve"], (tmle, "y ~ dose", SITES)),
    "a survey": (tmle, "y ~ a", SURVEY),
    "a survey of times": (tmle, "Surv(time, event) ~ a", SURVEY | {"times": 0.3}),
    "a treatment over time": (
        tmle_longitudinal,
        "y ~ a",
        PERIODS | {"unit": "person", "times": 0.2},
    ),
    "a panel": (tmle_did, "y ~ first", PERIODS | {"unit": "person"}),
    "a panel's indicator": (tmle_did, "y ~ on", PERIODS | {"unit": "person"}),
    "a survey's panel": (tmle_did, "y ~ first", SURVEY | {"time": "period", "unit": "person"}),
    "cross-sections": (tmle_did, "y ~ first", {"time": "period"}),
    "clustered cross-sections": (tmle_did, "y ~ first", PERIODS),
    "cross-sections of units": (tmle_did, "y ~ first", {"time": "period", "unit": "site"}),
}
QUESTIONS = {
    "rules": lambda result: result.strategies("x > 0.1"),
    "quantiles": lambda result: result.quantiles([0.3, 0.5]),
    "mediation": lambda result: result.mediation("I(level > 0.1) + arm"),
    "shifts": lambda result: result.strategies(["dose - 0.2", "maximum(dose, 0.3)"]),
    "a dose's curve": lambda result: result.dose_response(),
}
CLEAN = table().assign(on=lambda d: 1 * (d.period >= d["first"]))


def single(data):
    return data.astype(dict.fromkeys(data.select_dtypes("number"), "float32"))


def through_stata(data, **options):
    """Stata's own types: float for numbers, and value labels for text."""
    file = io.BytesIO()
    single(data).astype({"arm": "category", "g": "category"}).to_stata(file, write_index=False)
    file.seek(0)
    return pd.read_stata(file, **options)


def by_product(data):
    return data.assign(**{n: np.rint(10 * data[n]) * 0.1 for n in ("time", "period", "first")})


def by_difference(data, dtype="float64"):
    """From an age at entry, which differs between people."""
    start = 30 + data.person / 10
    ends = {name: (start + data[name]).round(1) for name in ("time", "period", "first")}
    return data.assign(**{n: end.astype(dtype) - start.astype(dtype) for n, end in ends.items()})


def relabelled(data, name):
    def labels(column):
        return name(np.random.default_rng(2).permutation(data[column].max() + 1)[data[column]])

    return data.assign(**{n: labels(n) for n in ("site", "psu", "stratum", "person")})


CHANGES = {
    "a Stata file": through_stata,
    "a Stata file, widened": lambda data: through_stata(data, preserve_dtypes=False),
    "float32": single,
    "times as products": by_product,
    "times as differences": by_difference,
    "times as differences of float32s": lambda data: by_difference(data, "float32"),
    "clusters renumbered": lambda data: relabelled(data, lambda codes: 1000 - 7 * codes),
    "clusters as text": lambda data: relabelled(data, lambda codes: [f"no {c}" for c in codes]),
    "clusters as a Categorical": lambda data: relabelled(data, pd.Categorical),
}


def tables_of(design, data):
    function, formula, options = DESIGNS[design]
    result = function(formula + TERMS, data, **options)
    result = QUESTIONS[design](result) if design in QUESTIONS else result
    parts = [result, result.cells()] if function is tmle_did else [result]
    frame = pd.concat(part.summary_frame() for part in parts)
    return frame[["estimate", "std_error", "conf_low", "conf_high"]], result.nobs


@cache
def clean(design):
    return tables_of(design, CLEAN)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("design", DESIGNS)
def test_the_result_stays(design, change):
    (found, nobs), (expected, expected_nobs) = (
        tables_of(design, CHANGES[change](CLEAN)),
        clean(design),
    )
    assert nobs == expected_nobs
    # A float32 holds y, which is about 12, to 5e-7.
    assert_allclose(
        found, expected, rtol=1e-6, atol=2e-6 if "Stata" in change or "32" in change else 0
    )
    assert list(found.index) == list(expected.index)
