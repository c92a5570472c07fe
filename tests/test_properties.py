"""Seeded properties: what must not change a result, and what must never escape."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.data import assert_same, numbers, simulated
from tmleformula import TMLEError, tmle

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

seeds = st.integers(0, 2**32 - 1)
outcomes = st.sampled_from(["y", "event"])
options = st.fixed_dictionaries(
    {},
    optional={
        "vcov": st.sampled_from(["hc0", "eif"]),
        "fluctuation": st.sampled_from(["arms", "weighted"]),
        "weights": st.just("w"),
        "cluster": st.just("site"),
        "by": st.just("b"),
    },
)
factors = st.builds(
    lambda sign, power: sign * 10.0**power, st.sampled_from([-1, 1]), st.floats(-8, 10)
)
TERMS = " ~ a | x + z + g"


@given(seeds, outcomes, options)
def test_row_order_changes_nothing(seed, outcome, options):
    data = simulated(seed=seed)
    shuffled = data.sample(frac=1, random_state=seed)
    assert_same(
        tmle(outcome + TERMS, shuffled, **options), tmle(outcome + TERMS, data, **options), 1e-7
    )


@given(seeds, outcomes, options, factors, st.floats(-1e4, 1e4))
def test_an_affine_change_of_a_covariate_changes_nothing(seed, outcome, options, factor, shift):
    data = simulated(seed=seed)
    moved = data.assign(x=factor * (data.x + shift))
    assert_same(
        tmle(outcome + TERMS, moved, **options), tmle(outcome + TERMS, data, **options), 1e-7
    )


@given(seeds, outcomes, options, st.sampled_from([("ate", "ate"), ("att", "atc")]))
def test_swapping_the_arms_flips_the_sign(seed, outcome, options, estimands):
    data = simulated(seed=seed)
    result = tmle(outcome + TERMS, data, estimand=estimands[0], **options)
    swapped = tmle(outcome + TERMS, data.assign(a=1 - data.a), estimand=estimands[1], **options)
    assert list(swapped.params) == approx(list(-result.params), rel=1e-7)
    assert list(swapped.bse) == approx(list(result.bse), rel=1e-7)
    np.testing.assert_allclose(swapped.conf_int()[0], -result.conf_int()[1], atol=1e-7)


@given(seeds, options, factors)
def test_scaling_the_outcome_scales_the_result(seed, options, factor):
    data = simulated(seed=seed)
    result, scaled = (
        tmle("y" + TERMS, d, **options) for d in (data, data.assign(y=factor * (data.y + 5)))
    )
    assert list(scaled.params / factor) == approx(list(result.params), rel=1e-7)
    assert list(scaled.bse / abs(factor)) == approx(list(result.bse), rel=1e-7)


@given(seeds, outcomes, options, factors)
def test_scaling_the_weights_changes_nothing(seed, outcome, options, factor):
    data = simulated(seed=seed)
    options = options | {"weights": "w"}
    scaled = tmle(outcome + TERMS, data.assign(w=abs(factor) * data.w), **options)
    assert_same(scaled, tmle(outcome + TERMS, data, **options), 1e-7)


@given(seeds, outcomes, st.sampled_from(["ate", "att", "rr"]))
def test_integer_weights_are_repeated_rows(seed, outcome, estimand):
    data = simulated(seed=seed).assign(w=lambda d: d.site % 4)
    options = {"estimand": estimand, "propensity_bound": 0.2, "learner": "glm"}
    repeated = tmle(outcome + TERMS, data.loc[data.index.repeat(data.w)], **options)
    weighted = tmle(outcome + TERMS, data, weights="w", **options)
    assert weighted.params.item() == approx(repeated.params.item(), rel=1e-8)


WHOLE = ["float32", "float64", "Int8", "UInt8", "Int64", "int16[pyarrow]", object]
COLUMN_TYPES = {
    "y": ["float64", "Float64", "double[pyarrow]", object],
    "a": [*WHOLE, "boolean", "bool[pyarrow]", "category"],
    "age": WHOLE,
    "b": [*WHOLE, "boolean"],
    "g": [object, "string", "string[pyarrow]", "category"],
    "site": [*WHOLE, "string", "category"],
}
INDEXES = [
    lambda n, rng: pd.RangeIndex(n),
    lambda n, rng: rng.integers(5, size=n),
    lambda n, rng: rng.permutation(n).astype(str),
    lambda n, rng: pd.MultiIndex.from_arrays(rng.integers(9, size=(2, n))),
    lambda n, rng: pd.date_range("2020", periods=n)[::-1],
]


@settings(max_examples=150)
@given(
    seeds,
    st.fixed_dictionaries({name: st.sampled_from(types) for name, types in COLUMN_TYPES.items()}),
    st.sampled_from(INDEXES),
    st.sets(st.sampled_from([*COLUMN_TYPES, "z"])),
    st.sampled_from(["drop", "model"]),
)
def test_types_indexes_and_gaps_change_nothing(seed, types, index, with_gaps, missing):
    rng, clean = np.random.default_rng(seed), simulated(seed=seed)
    messy, keep = clean.astype(types), np.ones(len(clean), bool)
    for name in sorted(with_gaps):
        gaps = rng.random(len(clean)) < 0.05
        messy[name] = messy[name].mask(gaps)
        if name == "y" and missing == "model":
            clean["y"] = clean.y.mask(gaps)
        elif name != "z":
            keep &= ~gaps
    messy.index = index(len(messy), rng)
    before = messy.copy(deep=True)
    formula, options = (
        "y ~ a | center(age) + I(age**2) + g * b",
        {"cluster": "site", "missing": missing},
    )
    assert_same(tmle(formula, messy, **options), tmle(formula, clean[keep], **options), 1e-7)
    pd.testing.assert_frame_equal(messy, before)


TABLE = simulated(120).assign(
    one=1, gaps=lambda d: d.x.where(d.seen), day=pd.date_range("2020", periods=120)
)
names = st.sampled_from([*TABLE, "x", "z", "g", "age", "nope", "`x`"])
CALLS = """
    I({}) C({}) log({}) np.exp({}) center({}) scale({}) poly({},2) bs({},df=4) cr({},df=3) lag({})
    I({}^2) I({}>0) I(1/{}) I({}-{}) I({}*{}) I({}&{}) I(~{}) I({}=='north') C({},contr.poly)
    C({},Treatment(1)) C({},levels=[0]) Q('{}') I({}[0]) hashed({},levels=3) I({}.mean()) C({},{})
"""
calls = st.sampled_from(CALLS.split())
atoms = names | st.builds(lambda call, left, right: call.format(left, right), calls, names, names)
term_lists = st.recursive(
    atoms | st.sampled_from([".", "1"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+++-*:/"), inner)
        | st.builds("({})^2".format, inner)
    ),
    max_leaves=5,
)
formulas = st.builds(
    "{} ~ {} | {}".format,
    st.sampled_from(["y", "event", "count"]) | atoms,
    st.sampled_from(["a", "arm", "[took ~ offer]"]) | atoms,
    term_lists,
)
garbage = st.lists(
    names | st.sampled_from([*"~|+-*:/^()[]{}`'\".,%0 \\\n", "I(", "**"]), max_size=9
).map("".join)


@settings(max_examples=700)
@given(
    formulas | garbage | garbage.map("y ~ a | {}".format),
    st.none() | term_lists.map("a * {}".format),
)
def test_any_formula_gives_a_finite_result_or_our_error(formula, outcome_model):
    try:
        result = tmle(formula, TABLE, outcome_model=outcome_model)
    except TMLEError as error:
        message = str(error)
    else:
        assert np.isfinite(numbers(result)).all()
        message = str(result)
    assert "\x1b" not in message
