"""Tables as users bring them give the clean table's result."""

import datetime
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

from tests.data import assert_same, numbers, simulated
from tmleformula import tmle

CLEAN = simulated()
FORMULA = "y ~ a | x + age + I(age**2) + g + b"
GAPS = CLEAN.assign(x=CLEAN.x.mask(CLEAN.index % 11 == 0), g=CLEAN.g.mask(CLEAN.index % 17 == 0))
COMPLETE = GAPS.dropna()


def check(data, formula=FORMULA, clean=CLEAN, clean_formula=None, **options):
    result = tmle(formula, data, **options)
    assert_same(result, tmle(clean_formula or formula, clean, **options))
    return result


def as_lists(data):
    return {name: [None if v != v else v for v in values] for name, values in data.items()}


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: pl.DataFrame(as_lists(d)),
        lambda d: pl.DataFrame(as_lists(d)).lazy(),
        lambda d: pl.DataFrame(as_lists(d)).with_columns(pl.col("x").fill_null(np.nan)),
        lambda d: pl.DataFrame(as_lists(d)).cast(
            {"g": pl.Categorical, "age": pl.Int8, "a": pl.Boolean}
        ),
        lambda d: pl.DataFrame(as_lists(d)).cast(
            {"g": pl.Enum(["south", "west", "north", "east"])}
        ),
        pa.Table.from_pandas,
        lambda d: pa.Table.from_pandas(d.astype({"g": "category"})),
        lambda d: {name: values.to_numpy() for name, values in d.items()},
        as_lists,
    ],
)
def test_containers(convert):
    check(convert(GAPS), clean=COMPLETE)


@pytest.mark.parametrize(
    "index",
    [
        np.arange(300) % 7,
        np.random.default_rng(0).permutation(300),
        [f"row {i}" for i in range(300)],
        pd.MultiIndex.from_product([range(30), list("abcdefghij")]),
    ],
)
def test_indexes(index):
    data = GAPS.set_axis(index)
    result = check(data, "y ~ a | C(g) + center(x)", clean=COMPLETE)
    assert result.predictions.index.equals(data.dropna().index)
    assert result.influence.index.equals(data.dropna().index)


def test_a_series_aligns_on_the_index():
    expected = tmle(FORMULA, CLEAN[50:], weights="w", cluster="site")
    assert_same(
        tmle(FORMULA, CLEAN[50:], weights=CLEAN.w[::-1], cluster=CLEAN.site[::-1]), expected
    )
    repeated = CLEAN[50:].set_axis(np.zeros(250))
    assert_same(tmle(FORMULA, repeated, weights=repeated.w, cluster=list(repeated.site)), expected)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "float32", "Int8", "UInt16", "Float32", "int8[pyarrow]", object]
)
@pytest.mark.parametrize(
    "term", ["I(age**2)", "age:site", "I(site - age)", "np.square(age)", "poly(age, 3, raw=True)"]
)
def test_small_numbers_do_not_overflow(dtype, term):
    data = CLEAN.astype({"age": dtype, "site": dtype, "a": dtype})
    check(data, f"y ~ a | {term}", clean=CLEAN.astype({"age": float, "site": float}))


def test_unsigned_outcome_difference():
    data = CLEAN.astype({"age": "uint8", "site": "uint8"})
    check(
        data, "I(site - age) ~ a | x", CLEAN.assign(change=CLEAN.site - CLEAN.age), "change ~ a | x"
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype("Float64"),
        lambda x: x.astype("double[pyarrow]"),
        lambda x: x.astype(object),
        lambda x: x.map(Decimal),
        lambda x: x.astype(object).where(x.notna(), None),
        lambda x: x.astype(object).where(x.notna(), " "),
        lambda x: x.map(lambda v: None if v != v else round(Decimal(v), 14)).astype(
            pd.ArrowDtype(pa.decimal128(20, 14))
        ),
        lambda x: x.astype(pd.SparseDtype(float)),
    ],
)
def test_kinds_of_real_numbers(convert):
    check(GAPS.assign(x=convert(GAPS.x), y=convert(GAPS.y)), clean=COMPLETE)


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object, int])
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(b + took)", CLEAN.b + CLEAN.took),
        ("I(b - took)", CLEAN.b - CLEAN.took),
        ("I(b & ~took)", CLEAN.b * (1 - CLEAN.took)),
        ("I((x > 0) + (z > 0))", (CLEAN.x > 0) * 1 + (CLEAN.z > 0)),
        ("b:x", CLEAN.b * CLEAN.x),
    ],
)
def test_booleans_are_numbers_in_arithmetic(dtype, term, expected):
    data = CLEAN.astype({"b": bool, "took": bool}).astype({"b": dtype, "took": dtype})
    check(data, f"y ~ a | {term}", CLEAN.assign(v=expected), "y ~ a | v")


@pytest.mark.parametrize(
    "convert",
    [
        lambda g: g.astype(object),
        lambda g: g.astype("string"),
        lambda g: g.astype("string[pyarrow]"),
        lambda g: g.astype(pd.ArrowDtype(pa.string())),
        lambda g: g.astype(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
        lambda g: g.astype(pd.CategoricalDtype(["unused", "south", "north", "east"])),
        lambda g: g.mask(g.index % 2 == 0, " " + g + "\t"),
        lambda g: g.mask(g.index % 2 == 0, g + " ").astype("category"),
        lambda g: g.fillna(""),
        lambda g: g.fillna("  ").astype("category"),
        lambda g: g.mask(GAPS.x.isna(), "emptied").astype("category"),
    ],
)
@pytest.mark.parametrize("term", ["g", "C(g)", 'I(g == "north")'])
def test_text_and_categories(convert, term):
    result = check(GAPS.assign(g=convert(GAPS.g)), f"y ~ a | x + {term}", clean=COMPLETE)
    assert len(result.notes) == 1  # The dropped rows, and no redundant column.


def test_labelled_columns_from_stata(tmp_path):
    codes = CLEAN[["y", "a", "x"]].assign(g=CLEAN.g.astype("category").cat.codes)
    labels = {"a": {0: "waitlist", 1: "program"}, "g": {0: "East", 1: "North"}}
    codes.to_stata(tmp_path / "data.dta", write_index=False, value_labels=labels)
    result = check(pd.read_stata(tmp_path / "data.dta"), "y ~ a | x + g", estimand="att")
    assert list(result.params.index) == ["a[T.program]"]


def mixed_case(values, no, yes):
    words = np.where(values, yes, no)
    return [(str.lower, str.upper, str.title)[i % 3](word) for i, word in enumerate(words)]


@pytest.mark.parametrize(
    ("treatment", "name"),
    [
        (CLEAN.a.astype(bool), "a[T.True]"),
        (CLEAN.a + 1, "a"),
        (2.0 * CLEAN.a - 1, "a"),
        (np.where(CLEAN.a, "YES", "no"), "a[T.YES]"),
        (mixed_case(CLEAN.a, "no", "yes"), "a[T.yes]"),
        (mixed_case(CLEAN.a, "false", "true"), "a[T.true]"),
        (pd.Categorical.from_codes(CLEAN.a, ["placebo", "drug"]), "a[T.drug]"),
    ],
)
@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_treatment_codings(treatment, name, estimand):
    assert list(check(CLEAN.assign(a=treatment), estimand=estimand).params.index) == [name]


def test_two_labels():
    data = CLEAN.assign(a=np.where(CLEAN.a, "drug", "placebo"))
    expected = tmle(FORMULA, CLEAN)
    assert numbers(tmle(FORMULA, data, reference="drug")) == approx(numbers(expected) * [-1, 1])
    assert_same(tmle(FORMULA, data), expected)
    assert_same(tmle(FORMULA.replace("~ a", '~ C(a, Treatment("placebo"))'), data), expected)


@pytest.mark.parametrize(
    "outcome",
    [
        CLEAN.event.astype(bool),
        CLEAN.event.astype("boolean"),
        CLEAN.event.astype("category"),
        mixed_case(CLEAN.event, "no", "yes"),
        mixed_case(CLEAN.event, "false", "true"),
        pd.Categorical(np.where(CLEAN.event, "Yes", "No"), ["Yes", "No"]),
    ],
)
def test_binary_outcome_codings(outcome):
    check(CLEAN.assign(event=outcome), "event ~ a | x", estimand="or")


@pytest.mark.parametrize("factor", [1e-8, 1e10])
def test_scale(factor):
    check(CLEAN.assign(x=CLEAN.x * factor, age=CLEAN.age * factor))
    for outcome, family in (("y", None), ("count", "poisson")):
        formula = f"{outcome} ~ a | x + g"
        scaled = tmle(formula, CLEAN.assign(**{outcome: CLEAN[outcome] * factor}), family=family)
        assert numbers(scaled) / factor == approx(
            numbers(tmle(formula, CLEAN, family=family)), rel=1e-8
        )


@pytest.mark.parametrize("degree", [2, 3, 4])
def test_powers_of_a_calendar_year(degree):
    formula = "y ~ a | " + " + ".join(f"I(site**{power})" for power in range(1, degree + 1))
    result = tmle(formula, CLEAN.assign(site=CLEAN.site + 1990))
    assert_same(result, tmle(formula, CLEAN), rtol=1e-6)
    assert result.notes == []


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(CLEAN.age, "D")


@pytest.mark.parametrize(
    "times",
    [
        1.7e9 + 3600 * CLEAN.age,
        DAYS,
        DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DAYS.dt.date,
        DAYS.dt.to_period("D"),
        DAYS.astype("timestamp[s][pyarrow]"),
        DAYS.dt.date.astype("date32[pyarrow]"),
        pd.to_timedelta(CLEAN.age, "h"),
    ],
)
@pytest.mark.parametrize("term", ["age", "age + I(age**2)", "bs(age, df=4)"])
def test_times(times, term):
    assert_same(
        tmle(f"y ~ a | {term}", CLEAN.assign(age=times)), tmle(f"y ~ a | {term}", CLEAN), 1e-7
    )


@pytest.mark.parametrize(
    ("extra", "dropped"),
    [
        ("one", "one"),
        ("nearly_one", "nearly_one"),
        ("label", "label[same]"),
        ("I(x)", "I(x)"),
        ("I(0.1 * x - 3.7 * age + 1e6)", "I(0.1 * x - 3.7 * age + 1000000.0)"),
        ('I(g == "east")', 'I(g == "east")'),
    ],
)
def test_redundant_columns_are_dropped_with_a_note(extra, dropped):
    data = CLEAN.assign(one=5, nearly_one=np.where(CLEAN.b, 0.1 + 0.2, 0.3), label="same")
    result = check(data, f"{FORMULA} + {extra}", clean_formula=FORMULA)
    assert result.notes == [f"1 column dropped as constant or collinear: {dropped}."]


def test_a_spline_that_spans_the_intercept():
    formula = "y ~ a | bs(x, df=5, include_intercept=True)"
    result = check(CLEAN, formula, clean_formula="y ~ a | bs(x, df=4)")
    assert any("collinear" in note for note in result.notes)


def test_nested_fixed_effects():
    data = simulated(3000).assign(state=lambda d: d.site // 5)
    result = check(
        data, "y ~ a | x + C(state) + C(site)", data, "y ~ a | x + C(site)", learner="glm"
    )
    assert result.notes[0].startswith("5 columns dropped")


@pytest.mark.parametrize("term", ["center(x)", "I(x > 0.5)", "bs(x, df=4)", "I(x - x.median())"])
def test_rows_go_before_any_transform(term):
    assert check(GAPS, f"y ~ a | {term} + g", clean=COMPLETE).nobs == len(COMPLETE)


def test_one_set_of_rows_serves_every_model():
    check(GAPS, "y ~ a", clean=COMPLETE, outcome_model="a + x", treatment_model="g")


def test_unused_columns_and_empty_rows():
    data = CLEAN.assign(unused=np.nan, junk=[[1]] * 300).reindex(range(310))
    assert check(data).notes[0].startswith("10 rows dropped for missing values: y (10), a (10)")


def test_dropped_rows_are_counted_by_column():
    (note,) = tmle(FORMULA, GAPS).notes
    assert note.startswith("44 rows dropped for missing values: x (28), g (18).")


def test_zero_and_missing_weights_and_clusters_drop_rows():
    data = CLEAN.assign(
        w=CLEAN.w.mask(CLEAN.index < 5, 0).mask(CLEAN.index == 5),
        site=CLEAN.site.mask(CLEAN.index == 6),
    )
    result = check(data, clean=CLEAN[7:], weights="w", cluster="site")
    assert result.notes == [
        "2 rows dropped for missing values: w (1), site (1).",
        "5 rows dropped for a weight of zero in w.",
    ]


@pytest.mark.parametrize(
    "labels",
    [
        CLEAN.site.astype(str),
        CLEAN.site + 2**60,
        [datetime.date(2020, 1, s + 1) for s in CLEAN.site],
    ],
)
def test_cluster_labels(labels):
    check(CLEAN.assign(site=labels), cluster="site")


@pytest.mark.parametrize(
    "rare", [CLEAN.index[CLEAN.a == 1][:3], CLEAN.index[CLEAN.event == 0][:6], CLEAN.index[:1]]
)
@pytest.mark.parametrize("label", ["aardvark", "zebra"])
@pytest.mark.parametrize("options", [{}, {"outcome_model": "a * g + x"}, {"cluster": "site"}])
def test_a_rare_category(rare, label, options):
    data = CLEAN.assign(g=CLEAN.g.mask(CLEAN.index.isin(rare), label))
    result, without = (tmle("event ~ a | x + g", d, **options) for d in (data, CLEAN.drop(rare)))
    assert abs(result.params.item() - without.params.item()) < 0.25 * without.bse.item()
    assert result.bse.item() == approx(without.bse.item(), rel=0.1)
    if CLEAN.a[rare].nunique() == 1:
        assert re.search(rf"floored at [\d.]+ in {len(rare)} row", str(result))


def test_a_label_with_a_single_row_is_named():
    result = tmle(FORMULA, CLEAN.assign(g=CLEAN.g.mask(CLEAN.index == 4, "nrth")))
    assert result.notes[0] == "g has 1 label with a single row: 'nrth'. Check for a misspelling."


def test_a_masked_weight_is_missing():
    result = tmle(FORMULA, CLEAN, weights=np.ma.masked_greater(CLEAN.w.to_numpy(), 1.9))
    assert_same(result, tmle(FORMULA, CLEAN[CLEAN.w <= 1.9], weights="w"))


def test_polars_names_are_not_patterns():
    check(
        pl.DataFrame(as_lists(CLEAN.rename(columns={"x": "*"}))), "y ~ a | `*`", CLEAN, "y ~ a | x"
    )


@pytest.mark.parametrize("first", [0, 1])
def test_the_order_of_appearance_does_not_choose_the_reference(first):
    rows = CLEAN.sort_values("a", ascending=not first)
    columns = as_lists(rows.assign(a=np.where(rows.a, "yes", "no")))
    check(pa.table(columns | {"a": pa.array(columns["a"]).dictionary_encode()}), estimand="att")
    check(pl.DataFrame(columns).cast({"a": pl.Categorical}), estimand="att")
