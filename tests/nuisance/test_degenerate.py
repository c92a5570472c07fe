"""A perfect fit is blamed on its true cause."""

import numpy as np
import pandas as pd
import pytest

from tmleformula import DataError, tmle
from tmleformula.formula import matrix


def table(n=200, n_covariates=20):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, n_covariates))).add_prefix("x")
    return data.assign(a=np.arange(n) % 2, y=rng.normal(size=n))


@pytest.mark.parametrize("rare", [1, 0])
def test_a_handful_of_events(rare):
    data = table().assign(y=np.where(np.arange(200) < 4, rare, 1 - rare))
    message = f"too few events for so many terms: 4 rows with y = {rare}, for 21 design columns"
    with pytest.raises(DataError, match=message) as error:
        tmle("y ~ a | .", data)
    assert "computed from the outcome" not in str(error.value)
    assert tmle("y ~ a | x0 + x1", data).params.item() == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("rare", [1, 0])
def test_a_handful_in_one_arm(rare):
    data = table(n_covariates=30).assign(a=np.where(np.arange(200) < 5, rare, 1 - rare))
    with pytest.raises(DataError, match=f"treatment model has too few.*5 rows with a = {rare}"):
        tmle("y ~ a | .", data)


def test_a_covariate_that_holds_a_rare_outcome_is_still_named():
    data = table(n=2000, n_covariates=3)
    with pytest.raises(DataError, match="through x1, .*computed from the outcome"):
        tmle("y ~ a | .", data.assign(y=data.x1 > data.x1.quantile(0.99)))


def test_a_column_that_large_cancelling_terms_span_is_found(monkeypatch):
    monkeypatch.setattr(matrix, "MAX_DENSE_LEVELS", 60)
    data = table(n=2400, n_covariates=1).assign(year=1960 + np.arange(2400) // 40)
    plain = tmle("y ~ a | x0 + C(year)", data)
    result = tmle("y ~ a | x0 + year + I(year**2) + C(year)", data)
    assert any("2 columns dropped" in note for note in result.notes)
    assert result.bse.item() == pytest.approx(plain.bse.item(), rel=1e-7)
