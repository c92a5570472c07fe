"""A float32, as Stata stores numbers, stands for the decimal that was typed."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

from tests.data import assert_same, simulated
from tmleformula import DataError, tmle
from tmleformula.formula.decimals import as_decimals

CLEAN = simulated().assign(dose=lambda d: d.site % 4 / 10, hba1c=lambda d: (50 + d.site // 2) / 10)
SINGLE = CLEAN.astype({"dose": "float32", "hba1c": "float32"})


def difference(is_treated):
    return CLEAN.y[is_treated].mean() - CLEAN.y[~is_treated].mean()


@pytest.mark.parametrize("power", range(-12, 1))
def test_every_decimal_of_six_digits_comes_back(power):
    digits = np.random.default_rng(0).integers(-(10**6), 10**6, 5000)
    decimals = np.array([float(f"{number}e{power}") for number in digits])
    np.testing.assert_array_equal(as_decimals(decimals.astype("float32")), decimals)


def test_computed_values_keep_every_digit():
    values = np.float32([0.1, np.inf, np.nan] * 2000)
    np.testing.assert_array_equal(as_decimals(values), [0.1, np.inf, np.nan] * 2000)
    values[1] = 1 / 3
    np.testing.assert_array_equal(as_decimals(values), values)


def test_a_constant_near_a_true_value_stays_apart_from_it():
    assert tmle("y ~ I(a / 1 > 0.999999999)", CLEAN.astype({"a": float})).params.item() == approx(
        difference(CLEAN.a == 1)
    )


@pytest.mark.parametrize(
    "data",
    [
        SINGLE,
        SINGLE.astype({"dose": float, "hba1c": float}),
        SINGLE.astype({"dose": "Float32", "hba1c": "float32[pyarrow]"}),
        SINGLE.astype({"dose": object, "hba1c": object}),
        pl.from_pandas(SINGLE),
    ],
    ids=["float32", "widened", "nullable", "objects", "polars"],
)
def test_a_value_on_a_cut_off(data):
    assert tmle("y ~ I(dose > 0.1)", data).params.item() == approx(difference(CLEAN.site % 4 > 1))
    assert tmle("y ~ I(hba1c >= 5.7)", data).params.item() == approx(difference(CLEAN.site >= 14))


@pytest.mark.parametrize("data", [SINGLE, SINGLE.astype({"dose": "category"})], ids=range(2))
@pytest.mark.parametrize("reference", [0.1, np.float32(0.1), float(np.float32(0.1))])
def test_levels(data, reference):
    result = tmle("y ~ C(dose)", data, reference=reference)
    means = CLEAN.y.groupby(CLEAN.dose).mean()
    expected = {f"C(dose)[T.{dose}]": means[dose] - means[0.1] for dose in (0.0, 0.2, 0.3)}
    assert result.params.to_dict() == approx(expected)


@pytest.mark.parametrize(
    "cut", ["least", "float(least)", "cuts[0.4]", "cuts.values[0]", "listed[0]", "named['low']"]
)
def test_a_constant_that_came_from_the_column(cut):
    least = SINGLE.dose[SINGLE.dose > 0].min()
    cuts = SINGLE.dose.quantile([0.4])
    listed, named = cuts.tolist(), {"low": least}
    assert listed == [named["low"]]
    expected = difference(CLEAN.site % 4 >= 1)
    assert tmle(f"y ~ I(dose >= {cut})", SINGLE).params.item() == approx(expected)
    assert tmle(f"y ~ I(dose >= {float(least)})", SINGLE).params.item() == approx(expected)


def test_a_gap_and_a_rare_decimal_among_other_numbers():
    floored = CLEAN.x.abs().clip(0.1).where(CLEAN.seen)
    single = pd.DataFrame({"y": CLEAN.y, "x": floored.astype("float32")})
    assert_same(tmle("y ~ I(x > 0.1)", single), tmle("y ~ I(x > 0.1)", single.assign(x=floored)))


def test_an_outcomes_own_extremes_are_bounds():
    data = CLEAN.assign(y=CLEAN.y.round(1))
    single, exact = (
        tmle("y ~ a | x", d, outcome_bounds=(d.y.min(), d.y.max()))
        for d in (data.astype({"y": "float32"}), data)
    )
    assert_same(single, exact, 1e-6)


def test_ids_that_a_float32_rounds():
    with pytest.raises(DataError, match="too long for floats"):
        tmle("y ~ a", CLEAN.assign(site=(CLEAN.site + 2**25).astype("float32")), cluster="site")
