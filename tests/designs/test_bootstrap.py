"""The bootstrap repeats the whole call."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.data import NHEFS, as_written, assert_same, load, simulated
from tmleformula import EstimationError, TMLEError

DATA = simulated(400)
N = len(DATA)


def test_the_bootstrap_agrees_with_hc3_on_nhefs():
    result = as_written(f"wt82_71 ~ qsmk | {NHEFS}", load("nhefs_complete"))
    drawn = result.bootstrap()
    assert drawn.bse.item() == approx(result.bse.item(), rel=0.1)
    assert drawn.params.item() == result.params.item()
    assert (result.cov_type, drawn.cov_type) == ("HC3", "bootstrap")


@pytest.mark.parametrize("unit", ["row", "site"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + g", {"trim": 0.3, "weights": "w"}),
        ("lost ~ [took ~ offer] | x", {"missing": "model", "by": "b"}),
        ("event ~ arm | x", {"estimand": "rr"}),
    ],
)
@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
def test_the_bootstrap_repeats_the_whole_call(formula, options, unit):
    data = DATA.assign(lost=DATA.y.where(DATA.seen), row=DATA.index)
    options = options | {"fluctuation": "arms"}
    codes, units = data[unit].factorize()
    draws = []
    for rep in range(39):
        picked = np.random.default_rng([5, rep]).integers(len(units), size=len(units))
        rows = np.concatenate([np.flatnonzero(codes == code) for code in picked])
        draws.append(as_written(formula, data.iloc[rows], **options).params)
    cluster = None if unit == "row" else unit
    result = as_written(formula, data, cluster=cluster, **options).bootstrap(39, seed=5)
    # With 39 resamples, the 95% limits are the smallest and the largest.
    np.testing.assert_allclose(result.conf_int().T, [np.min(draws, 0), np.max(draws, 0)], 1e-6)


def test_the_bootstrap_of_cross_fitted_glms():
    result = as_written("y ~ a | x + z", DATA, folds=3)
    assert result.bootstrap(100).bse.item() == approx(result.bse.item(), rel=0.25)
    assert_same(result.bootstrap(5).with_estimand("ate"), result)


def test_failed_resamples_are_counted_or_refused():
    def with_events(count):
        return as_written(
            "event ~ a",
            DATA.assign(event=DATA.event * ((DATA.event * DATA.a).cumsum() * DATA.a <= count)),
        )

    assert "bootstrap resamples failed" in with_events(4).bootstrap(300).notes[0]
    with pytest.raises(EstimationError, match="over 5%.*no events"):
        with_events(1).bootstrap(100)


def test_the_bootstrap_is_refused_where_it_is_invalid():
    with pytest.raises(TMLEError, match="not valid with machine learners"):
        as_written("y ~ a | x", DATA, learner={"outcome": "super"}, folds=2).bootstrap()
    with pytest.raises(EstimationError, match="unbounded"):
        as_written("y ~ [took ~ b]", DATA).bootstrap()


def test_resamples_keep_the_targeting_that_the_sample_chose():
    options = {"estimand": "rr", "formula": "event ~ arm | x + z", "data": DATA}
    assert "one step per arm on the clever covariate" in str(
        as_written(**options).summary(details=True)
    )
    assert_same(
        as_written(**options).bootstrap(39),
        as_written(**options, fluctuation="arms").bootstrap(39),
        0,
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}])
def test_the_copies_of_a_row_share_a_fold(options, monkeypatch):
    from tmleformula.nuisance import fitting

    result = as_written("y ~ a | x + C(site)", DATA, folds=3, population="overlap", **options)
    dealt, assign = [], fitting.assign_folds

    def recorded(sample, *others):
        dealt.append(pd.Series(assign(sample, *others), sample.outcome))
        return dealt[-1].to_numpy()

    monkeypatch.setattr(fitting, "assign_folds", recorded)
    result.bootstrap(3)
    assert len(dealt) == 3
    for folds in dealt:  # No two of the table's rows have the same outcome.
        assert folds.index.duplicated().sum() > 50
        assert (folds.groupby(level=0).nunique() == 1).all()


@pytest.mark.parametrize("n_lone", [1, 16])
def test_a_lone_cluster_adds_its_square_to_the_variance(n_lone):
    site = np.repeat(np.arange(24), 10)
    stratum = np.where(site < n_lone, site, np.maximum(site // 4 * 4, n_lone))
    # Each site has its own effect, and no noise. Only those of the lone sites differ.
    effects = np.where(np.arange(24) < n_lone, 1 + 2 * np.cos(np.arange(24)), 0)
    data = pd.DataFrame({"site": site, "stratum": stratum, "a": np.arange(240) % 2})
    data["y"] = data.a * effects[site] + 1e-6 * np.sin(data.index)
    by_hand = np.linalg.norm(effects[:n_lone] - effects.mean()) / 24
    result = as_written("y ~ a", data, strata="stratum", cluster="site", vcov="hc0")
    assert result.bse.item() == approx(by_hand, rel=1e-4)
    # 500 resamples give a standard error to 3%.
    assert result.bootstrap(500).bse.item() == approx(by_hand, rel=0.1)
