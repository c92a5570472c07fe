"""Strata, two-way clusters and pooling, against R's survey and mitools, and pyfixest."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

from tests.data import as_written, assert_same, imputed_nhefs, load, numbers, simulated
from tests.peers.stored import stored
from tmleformula import TMLEError, pool

DATA = simulated(600)
N = len(DATA)


NHANES, CRUDE = load("nhanes"), "high_cholesterol ~ female"
ADJUSTED = f"{CRUDE} | age + race"
SURVEY = {"strata": "stratum", "cluster": "psu", "weights": "weight"}
R = stored("r_survey")


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("crude", NHANES, {}),
        ("without_clusters", NHANES, {"cluster": None}),
        (
            "emptied_clusters",
            NHANES.assign(female=NHANES.female.mask((NHANES.stratum < 78) & (NHANES.psu == 1))),
            {},
        ),
        ("lonely_cluster", NHANES.query("stratum != 80 or psu == 1"), {}),
    ],
)
def test_linearisation_is_rs(name, data, options):
    result = as_written(CRUDE, data, vcov="hc0", **(SURVEY | options))
    assert numbers(result) == approx(R[name], rel=1e-7)
    assert any("1 stratum with one cluster (80)" in n for n in result.notes) == ("lonely" in name)
    if name == "emptied_clusters":
        assert result.df.item() == R["emptied_df"]


def test_a_regression_and_its_degrees_of_freedom_are_rs():
    result = as_written(ADJUSTED, NHANES, vcov="hc0", **SURVEY)
    assert list(result.compare().loc["OLS"][:2]) == approx(R["adjusted"], rel=1e-7)
    assert result.df.item() == R["df"]
    assert "15 of stratum, with 31 clusters of psu" in str(result)


def test_subgroups_keep_the_whole_design():
    result = as_written(CRUDE, NHANES, by="race", vcov="hc0", **SURVEY)
    assert numbers(result) == approx(np.transpose([*R["by_race"].values()]).ravel(), rel=1e-7)


IN_DOMAIN = (NHANES.stratum < 78) | ((NHANES.stratum == 78) & (NHANES.psu == 1))


@pytest.mark.parametrize("vcov", ["hc3", "hc0"])
def test_a_domain_has_the_degrees_of_freedom_of_its_own_clusters_and_strata(vcov):
    data, options = NHANES.assign(inside=IN_DOMAIN), SURVEY | {"vcov": vcov}
    groups = as_written(CRUDE, data, by="inside", **options)
    assert list(groups.df) == [R["other_domain_df"], R["domain_df"]]
    alone = as_written(CRUDE, data.assign(weight=data.weight * IN_DOMAIN), **options)
    assert alone.df.item() == R["domain_df"] == 3


def test_a_domain_by_weights_of_zero_is_rs():
    data = NHANES.assign(weight=NHANES.weight * IN_DOMAIN)
    assert numbers(as_written(CRUDE, data, vcov="hc0", **SURVEY)) == approx(R["domain"], rel=1e-7)
    by_row = as_written(CRUDE, data, vcov="hc0", **(SURVEY | {"cluster": None}))
    assert by_row.df.item() == R["domain_df_without_clusters"]


def test_the_stratified_jackknife_is_rs():
    # R centres the replicates on their grand mean, and we on their stratum's, as Stata does.
    assert numbers(as_written(ADJUSTED, NHANES, **SURVEY)) == approx(R["jackknife"], rel=1e-3)


@pytest.mark.parametrize("formula", ["y ~ a | x", "y ~ [took ~ offer] | x", "y ~ age | x"])
def test_the_stratified_jackknife_by_hand(formula):
    data = DATA.assign(stratum=DATA.site % 4, y=DATA.y.mask(DATA.site.isin([0, 4])))
    variance = 0
    for _, sites in data.groupby("stratum").site.unique().items():
        size, grows = len(sites), np.where(data.site.isin(sites), len(sites) / (len(sites) - 1), 1)
        replicates = [
            as_written(formula, data, weights=grows * (data.site != site)).params.item()
            for site in sites
        ]
        variance += (size - 1) * np.var(replicates)
    result = as_written(formula, data, strata="stratum", cluster="site")
    assert result.bse.item() == approx(np.sqrt(variance), rel=1e-6)
    assert result.df.item() == 28 - 4  # Two sites have no outcome.


def test_many_small_clusters_need_no_refits():
    data = simulated(2000).assign(site=np.arange(2000) // 5, stratum=lambda d: d.site // 20)
    options = {"strata": "stratum", "cluster": "site"}
    jackknife, plain = (as_written("y ~ a | x", data, vcov=v, **options) for v in ("hc3", "hc0"))
    assert 1 < jackknife.bse.item() / plain.bse.item() < 1.02


def test_the_bootstrap_resamples_within_strata():
    # The effect differs far more between strata than within, and strata are not drawn.
    data = DATA.assign(a=DATA.index % 2, site=DATA.index // 20, stratum=DATA.index // 40)
    data["y"] += data.a * data.stratum
    result = as_written("y ~ a", data, strata="stratum", cluster="site")
    assert result.bootstrap(400).bse.item() == approx(result.bse.item(), rel=0.12)
    assert as_written("y ~ a", data, cluster="site").bse.item() > 3 * result.bse.item()


def test_few_clusters_may_be_numbered_within_strata():
    assert "psu has only 3 clusters" in " ".join(as_written(CRUDE, NHANES, cluster="psu").notes)


def test_a_row_without_a_stratum_or_a_cluster_is_dropped():
    data = NHANES.dropna().reset_index(drop=True)
    gaps = data.assign(
        stratum=data.stratum.mask(data.index < 2), psu=data.psu.mask(data.index == 2)
    )
    result = as_written(CRUDE, gaps, vcov="hc0", **SURVEY)
    assert_same(result, as_written(CRUDE, data[3:], vcov="hc0", **SURVEY))
    assert result.notes[0] == "3 rows dropped for missing values: stratum (2), psu (1)."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "site", "cluster": "site"}, "Every stratum of 'site' holds one cluster"),
        ({"strata": "g", "cluster": ["site", "age"]}, "nested in strata"),
        ({"cluster": ["site", "age", "g"]}, "two different names"),
        ({"cluster": ["site", "site"]}, "two different names"),
    ],
)
def test_sampling_designs_without_meaning(options, message):
    with pytest.raises(TMLEError, match=message):
        as_written("y ~ a", DATA, **options)


@pytest.mark.parametrize("treatment", ["union", "exper"])
def test_two_way_clusters_are_pyfixests(treatment):
    def ols(cluster):
        formula = f"lwage ~ {treatment} | married + educ"
        return (
            as_written(formula, load("wagepan"), cluster=cluster, vcov="hc0").compare().loc["OLS"]
        )

    estimate, error = stored("python_peers")[f"two_way_{treatment}"]
    largest = max(error, ols("nr").std_error, ols("year").std_error)
    assert list(ols(["nr", "year"])[:2]) == approx([estimate, largest], rel=1e-7)


def test_two_way_clusters_combine_three_jackknives():
    data = DATA.assign(year=DATA.age % 8, cell=lambda d: 8 * d.site + d.year)
    data["y"] += data.a * (np.sin(data.site) + np.cos(3 * data.year))
    site, year, cell, both = (
        as_written("y ~ a | x", data, cluster=ways)
        for ways in ("site", "year", "cell", ["site", "year"])
    )
    assert both.bse.item() ** 2 == approx((site.bse**2 + year.bse**2 - cell.bse**2).item())
    assert (both.df.item(), both.cov_type) == (7, "two-way HC3")
    with pytest.raises(TMLEError, match="two-way"):
        both.bootstrap()


def test_a_two_way_variance_is_never_below_a_one_way_one():
    errors = [
        as_written("y ~ arm | x", DATA, cluster=ways, estimand="means").bse
        for ways in (["site", "age"], "site", "age")
    ]
    surplus = errors[0] / np.maximum(*errors[1:]) - 1
    assert surplus.min() == approx(0, abs=1e-12)


def test_pooling_is_mitools():
    pooled = pool(as_written("cholesterol ~ qsmk", table, vcov="hc0") for table in imputed_nhefs())
    assert [*numbers(pooled), pooled.df.item()] == approx(R["pooled"], rel=1e-6)
    assert "Imputations:" in str(pooled)


def completed(**options):
    tables = (DATA.assign(x=DATA.x.where(DATA.seen, np.roll(DATA.x, j))) for j in (1, 2, 3))
    return [as_written("event ~ arm | x", table, **options) for table in tables]


def test_ratios_are_pooled_as_logarithms_with_barnard_and_rubins_degrees_of_freedom():
    results = completed(estimand="rr", cluster="site")
    logs = np.log([result.params for result in results])
    between = 4 / 3 * logs.var(axis=0, ddof=1)
    total = between + np.mean([(result.bse / result.params) ** 2 for result in results], axis=0)
    large, observed = 2 * (total / between) ** 2, 30 / 32 * 29 * (1 - between / total)
    pooled = pool(results)
    assert list(np.log(pooled.params)) == approx(logs.mean(axis=0))
    assert list(pooled.bse / pooled.params) == approx(np.sqrt(total))
    assert list(pooled.df) == approx(large * observed / (large + observed))
    assert_same(pooled.t_test([1, -1]), pool(result.t_test([1, -1]) for result in results))


def test_pool_needs_several_results():
    result = as_written("y ~ a", DATA)
    for given in (result, [result], [DATA, DATA]):
        with pytest.raises(TMLEError, match="at least two results"):
            pool(given)
    assert "All the results are equal" in pool([result, result]).notes[-1]


@pytest.mark.parametrize("vcov", ["hc3", "hc0"])
@pytest.mark.parametrize("size", [1, 20])
def test_a_fixed_effect_for_each_pair_makes_the_pair_the_cluster(vcov, size):
    site = np.arange(30 * size) // size
    data = DATA[: len(site)].assign(site=site, pair=site // 2, a=site % 2)
    options = {"strata": "pair", "cluster": "site" if size > 1 else None, "vcov": vcov}
    result = as_written("y ~ a | C(pair)", data, **options)
    differences = data.groupby(["a", "pair"]).y.mean().unstack().diff().iloc[1]
    assert numbers(result) == approx([differences.mean(), differences.sem()], rel=1e-6)
    assert result.df.item() == 14
    assert "15 strata of two clusters have their own fixed effect" in result.notes[0]


def test_pooling_keeps_each_kind_of_interval():
    means = completed(estimand="means")
    for pooled in (pool(means), pool(result.simultaneous() for result in means)):
        logits = special.logit(pooled.conf_int()).mean(axis=1)
        assert list(logits) == approx(list(special.logit(pooled.params)))
    np.testing.assert_allclose(pooled.conf_int(), pool(means).simultaneous().conf_int())


def test_a_pooled_instrument_tests_its_pooled_reduced_form():
    def pooled(formula, **changes):
        tables = (DATA.assign(x=np.roll(DATA.x, j) + DATA.x, **changes) for j in (1, 2, 3))
        return pool(as_written(formula, table, vcov="hc0", estimand="slope") for table in tables)

    result = pooled("y ~ [took ~ offer] | x")
    net = pooled("y ~ offer | x", y=DATA.y - 0.5 * DATA.took)
    assert result.t_test("took = 0.5").tvalues.item() == approx(net.tvalues.item())
    weak = pooled("y ~ [took ~ b] | x")
    assert list(weak.conf_int().iloc[0]) == [-np.inf, np.inf]
    assert any(note.startswith("The instrument is weak") for note in weak.notes)


def test_a_resample_keeps_each_stratums_weight():
    # With one row in each arm of each cluster and no noise, no resample can move the estimate.
    site = np.arange(24) // 2
    data = pd.DataFrame({"site": site, "a": np.arange(24) % 2, "stratum": 1 * (site > 1)})
    data["y"] = data.a * (1 + 6 * data.stratum) + 1e-6 * np.sin(data.index)
    drawn = as_written("y ~ a", data, strata="stratum", cluster="site").bootstrap(20)
    assert list(drawn.conf_int().iloc[0]) == approx([6, 6], abs=1e-5)
