"""Every estimator's "hc0" is its derivative in the weights, and its "hc3" is near a jackknife.

A case is a function from a table and options to inferences. A new design joins by a line in
`DERIVATIVES` and one in `JACKKNIVES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests.data import as_written, did_as_written, load, simulated
from tests.longitudinal_data import long_table
from tests.peers.r_did import castle
from tests.strategies import always_treated, over_time
from tests.studies.designs import clustered, dropout_by_firm
from tests.studies.did_sections import with_a_state_rate
from tests.studies.panels import Panels
from tests.survival_data import censored, crossing, with_causes
from tmleformula import tmle, tmle_longitudinal
from tmleformula.designs.arms import quantiles
from tmleformula.designs.longitudinal import analysis as longitudinal
from tmleformula.designs.survival.estimate import by_tmle
from tmleformula.designs.survival.shape import Measure
from tmleformula.inference.estimate import stack
from tmleformula.inference.sources import infer
from tmleformula.study.analysis import compare
from tmleformula.targeting import clever

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")


def rng(seed=0):
    return np.random.default_rng(seed)


def itself(result):
    return [result._inference]


def in_each_group(result):
    return [infer(run.estimates) for run in result._analysis.runs]


def comparators(result):
    return list(compare(result._analysis).values())


def unadjusted(result):
    return comparators(result)[:1]


def curves(result):
    measures = [Measure(np.linspace(0.2, 2, 60))] * 2  # So many that they share their arrays.
    return [*comparators(result), result._analysis.apply(partial(by_tmle, measures=measures))]


def slopes(terms):
    return lambda result: itself(result.heterogeneity(terms))


def asking(method, *arguments):
    def read(result):
        return itself(getattr(result, method)(*arguments))

    read.__name__ = method
    return read


def shares_at_quantiles(result):
    """A quantile has no derivative, so these are the shares below fixed values."""

    def shares(sample, fits, options):
        weighting = options.weighting(sample, fits)
        found = [(quantiles._share(weighting, options, a, 10.0), a) for a in (0, 1)]
        return stack([quantiles._as_estimate(*own, weighting, options) for own in found])

    return [result._analysis.apply(shares)]


def event_study(result):
    return itself(result) + itself(result.event_study())


@dataclass(frozen=True)
class Case:
    formula: str
    data: pd.DataFrame
    options: dict = field(default_factory=dict)
    read: Callable = in_each_group
    call: Callable = as_written
    unit: str | None = None  # The column of what is weighted or left out whole, if not a row.
    tolerance: float = 1e-6

    def __call__(self, data, **options):
        return self.read(self.call(self.formula, data, **(self.options | options)))

    def __str__(self):
        return f"{self.formula} {self.read.__name__} {self.options}"[:150]


def of_sequence(outcome, data, options, **more):
    def call(_, data, **options):
        return always_treated(data, outcome, **options)

    return Case(f"sequence to {outcome}", data, options, lambda found: [found], call, **more)


def over_periods(formula, traits, unit="id", tolerance=1e-5, read=itself, **options):
    fixed = {
        "unit": "id",
        "time": "t",
        "learner": "glm",
        "estimand": "means",
        "propensity_bound": 0.1,
    }
    data = long_table(weights=True, **traits)
    return Case(formula, data, fixed | options, read, tmle_longitudinal, unit, tolerance)


def of_strategies(result):
    return list(longitudinal.compare(result._analyses[0]).values())


DATA, TIMES = simulated(240, seed=1), censored()
BOUNDS = {"y": (-5, 30), "count": (0, 40), "event": None}
FLOOR = {"propensity_bound": 0.001}  # The influence function holds bounds and floors fixed.


def arms(formula, missing="drop", data=DATA, read=in_each_group, **options):
    outcome = formula.split()[0]
    if missing == "model":
        data = data.assign(**{outcome: data[outcome].where(data.seen)})
    fixed = {"outcome_bounds": BOUNDS[outcome], "missing": missing, **FLOOR}
    return Case(formula, data, fixed | options, read)


COMPETING = "Surv(time, cause == 1, competing=cause == 2) ~ a | x + z"


def survival(formula="Surv(time, died) ~ a | x + z", data=TIMES, read=in_each_group, **options):
    return Case(formula, data, {"times": [0.5, 1.5], **FLOOR} | options, read, tolerance=2e-5)


PANEL = Panels(150, (0.25, 0.25), 3, weighted=True).table(rng(1))
PANEL["y"] += rng().normal(0, 3, len(PANEL))
PANEL["young"] = PANEL.unit % 2
MISSING = ["drop", "model"]
ARMS = [
    ("y ~ [took ~ offer] | x + z", {}),
    ("y ~ [I(took * offer > 0.5) ~ offer] | x + z", {}),
    ("event ~ [took ~ offer] | x", {"by": "b"}),
    ("y ~ arm | x + z", {}),
    ("y ~ a | x + z", {"randomized": "g"}),
    ("event ~ arm | x", {"randomized": "b", "estimand": "rr"}),
    ("y ~ [took ~ offer] | x", {"randomized": True}),
    ("y ~ [took ~ offer] | x + z", {"read": lambda res: itself(res.compliers("x + g"))}),
    ("event ~ arm | x + z", {"estimand": "or", "fluctuation": "weighted"}),
    ("y ~ arm | x", {"by": "b", "estimand": "means"}),
    ("y ~ a | x + z", {"by": "g"}),
    ("y ~ a | x + z", {"population": "overlap"}),
    ("event ~ a | x + g", {"population": "overlap", "estimand": "rr", "fluctuation": "weighted"}),
    ("y ~ [took ~ offer] | x", {"population": "overlap"}),
    ("y ~ arm | x + z", {"population": "peer"}),
    ("event ~ arm | x + z", {"population": "drug", "estimand": "means", "propensity_bound": 0.2}),
    ("y ~ [age ~ offer] | x + z", {}),
    ("event ~ a | x + z", {"by": "b", "estimand": "att"}),
    ("y ~ a | x + z", {"outcome_model": "a * bs(x, df=4) + center(a):z"}),
    ("y ~ a | x + C(site)", {"outcome_model": "a + x + C(site) + a:z:C(site % 26)"}),
    ("y ~ a | x + I(age + 2000) + I((age + 2000)**2) + I((age + 2000)**3)", {}),
    ("event ~ a | x + I(x**3)", {"family": "gaussian"}),
    ("event ~ a | x", {"family": sm.families.Binomial(sm.families.links.Probit())}),
    ("y ~ a | x + z", {"family": sm.families.Gamma(sm.families.links.Log())}),
    *(("y ~ a | x + z", {"estimand": e, "propensity_bound": 0.3}) for e in ("ate", "att", "rr")),
    ("y ~ a | x + z", {"read": comparators}),
    ("y ~ a | x + z", {"read": comparators, "population": "overlap"}),
    ("y ~ a | x + z", {"read": comparators, "estimand": "att"}),
    ("event ~ a | x", {"read": comparators, "estimand": "rr"}),
    ("y ~ arm | x", {"read": comparators}),
    ("y ~ [took ~ offer] | x", {"read": comparators}),
]
RULES = asking("strategies", [0, "x > 0", "maximum(a, z > 0.5)"])
SHIFTS = asking("strategies", ["minimum(age + 3, 70)", "maximum(age, 45)"])
CURVE, MEDIATION = asking("dose_response", [40, 50]), asking("mediation", "count + g")
ARMS += [
    ("y ~ a | x + z", {"read": RULES}),
    ("event ~ a | x + z", {"read": RULES, "estimand": "rr", "population": "treated"}),
    ("y ~ arm | x", {"read": asking("strategies", "where(x > 0, 'drug', arm)")}),
    ("event ~ a | x + z", {"read": comparators, "estimand": "paf"}),
    ("y ~ a | x + z", {"read": shares_at_quantiles, "population": "overlap"}),
    ("y ~ a | x + z", {"read": MEDIATION}),
    ("event ~ arm | x", {"read": asking("mediation", "z"), "population": "drug"}),
]
TERMS = slopes("x + I(z**2) + g")
DERIVATIVES = [
    *(
        arms(f"{y} ~ a | x + z", missing, estimand=estimand, fluctuation=step, family=family)
        for estimand, step, (y, family), missing in product(
            ["ate", "att", "atc", "rr", "or", "means"],
            ["clever", "arms", "weighted"],
            [("y", None), ("event", None), ("count", "poisson")],
            MISSING,
        )
        if (step != "clever" or estimand.startswith("at")) and (estimand != "or" or y == "event")
    ),
    *(arms(formula, missing, **options) for (formula, options), missing in product(ARMS, MISSING)),
    arms("y ~ a | x + z", "model", missing_model="a * x + g"),
    Case("y ~ age | x + g", DATA),
    Case("event ~ [age ~ z] | x", DATA),
    Case("y ~ [took ~ z] | x", DATA),
    # With one covariate, the expected dose spans the same terms under any weights.
    *(Case(f"{y} ~ age | x", DATA, {}, read) for y in ("y", "event") for read in (SHIFTS, CURVE)),
    arms("y ~ a | x + z + g", read=TERMS, fluctuation="clever"),
    arms("y ~ a | x + z + g", read=TERMS, fluctuation="weighted", population="overlap"),
    arms("event ~ a | x + z + g", read=TERMS, fluctuation="arms", estimand="att"),
    arms("y ~ arm | x + z + g", read=TERMS, fluctuation="arms", estimand="means"),
    arms("y ~ a | x + z + g", "model", read=TERMS, missing_model="a + x"),
    arms(
        "y ~ a | x + z + g", read=TERMS, outcome_model="a + x + C(site)", treatment_model="C(site)"
    ),
    Case("y ~ count | x + z + g", DATA, {}, TERMS),
    Case("y ~ count | x + z + g", DATA, {"outcome_model": "x + z + C(site)"}, TERMS),
    survival(),
    survival(estimand="rr"),
    survival(estimand="rmst"),
    survival(estimand="att", propensity_bound=0.45),
    survival(estimand="means", propensity_bound=0.25),
    survival(population="overlap"),
    survival(missing_model="a * x", outcome_model="a * x + g", treatment_model="z"),
    survival("Surv(time, died) ~ arm | x + g", estimand="or", population="talk"),
    survival("Surv(np.ceil(4 * time) / 4, died) ~ a | x", by="b", estimand="rmst"),
    survival(data=censored(600), estimand="rmst"),  # Its cuts are quantiles.
    survival(read=curves, propensity_bound=0.2),
    survival(read=slopes("x"), estimand="att"),
    survival(COMPETING, with_causes(), curves),
    Case(
        "Surv(entry, time, died) ~ a | x",
        crossing(),
        {"times": 1.5, **FLOOR},
        call=tmle,
        tolerance=2e-5,
    ),
    survival(COMPETING, with_causes(), slopes("z"), estimand="rmst"),
    survival("Surv(entry, time, died) ~ a | x + z", with_causes(), curves),
    survival(
        "Surv(entry, time, cause == 2, competing=cause == 1, start=0.1) ~ arm | x", with_causes()
    ),
    *(
        Case(
            "y ~ first | x",
            data,
            {"time": "t", "unit": u} | own,
            event_study,
            did_as_written,
            u,
            1e-5,
        )
        # The factors that unmix several cohorts of controls are held fixed, so these have none.
        for own in (
            {"control": "never"},
            {"treatment_model": "1"},
            {"control": "never", "triple": "young"},
        )
        for data, u in [
            (PANEL, "unit"),
            (PANEL.sample(frac=0.9, random_state=0).sort_index(), "unit"),
            (PANEL, None),
        ]
    ),
    over_periods("y ~ a | z + x", {"dropout": 0.3}, read=of_strategies, times=[2, 3]),
    over_periods("y ~ a | z + x", {}, history="all", strategies={"0": "x > 0", "1": "a * (x > 0)"}),
    over_periods("y ~ C(a) | z + x", {"other": "high", "outcome": "binary"}, estimand="rr"),
    over_periods(
        "Surv(t, y, competing=other) ~ a | z + x",
        {"outcome": "event", "competing": 0.2, "dropout": 0.3},
        read=of_strategies,
    ),
    of_sequence("y", over_time(300), {}),
    of_sequence("ended2", over_time(300), {"cap": 4}),
]


@pytest.mark.parametrize("case", DERIVATIVES, ids=str)
def test_hc0_is_the_derivative(case, monkeypatch):
    """As all weights move along a random direction."""
    if case.call is did_as_written:  # It has no option that holds the floors fixed.
        monkeypatch.setattr(clever, "default_floors", lambda own, _: np.full(own.n_arms, 0.03))
    data = case.data
    drawn = np.arange(len(data)) if case.unit is None else pd.factorize(data[case.unit])[0]
    direction, step = rng().normal(size=drawn.max() + 1), max(5 * case.tolerance, 1e-5)
    weights = (data.w.to_numpy() * (1 + size * direction[drawn]) for size in (-step, 0, step))
    for low, found, high in zip(*(case(data, weights=w, vcov="hc0") for w in weights), strict=True):
        (estimate,) = getattr(found, "measured", found).repeats
        units = estimate.units
        slope = estimate.row_influence() @ direction[units.positions] / units.n_rows
        errors = (slope - (high.estimate - low.estimate) / (2 * step)) / found.std_error.max()
        assert_allclose(errors, 0, atol=case.tolerance)


def uneven_sites(*, assigned=False):
    draws, data = rng(), censored(900).assign(time=lambda d: np.ceil(4 * d.time))
    shares = draws.lognormal(0, 0.6, 20)
    site = draws.choice(20, len(data), p=shares / shares.sum())
    data = data.assign(site=site, size=np.log(shares)[site], time=data.time + site % 3)
    return data.assign(a=site % 2) if assigned else data


def by_site(formula, data, tolerance=0.05, read=itself, unit="site", **options):
    return Case(formula, data, options, read, unit=unit, tolerance=tolerance)


def states(formula, tolerance, unit, **options):
    data = castle().query("2006 <= year <= 2008 and first != 2006").eval("trio = sid // 3")
    options |= {"unit": "sid", "time": "year"}
    return Case(formula, data, options, itself, did_as_written, unit, tolerance)


LARGE = simulated(1500).assign(lost=lambda d: d.y.where(d.seen), half=lambda d: d.site % 15)
THORNTON = load("thornton_hiv").dropna(subset=["got", "any", "distvct", "age", "villnum"])
LATE = {"times": 6, "propensity_bound": 0.01}
FEW_SITES = censored(900).assign(
    time=lambda d: np.ceil(4 * d.time) + d.site % 3, site=lambda d: np.sqrt(2 * d.site).astype(int)
)
JACKKNIVES = [
    by_site("got ~ any | distvct + age", THORNTON, unit="villnum"),
    *(by_site("y ~ a | x0 + x1", clustered(30)(rng(seed))) for seed in range(10)),
    by_site("y ~ a | x + C(site)", LARGE),
    by_site("y ~ a | x + z", LARGE, read=RULES, unit="half"),
    by_site("event ~ a | x + z", LARGE, unit="half", estimand="paf"),
    by_site("y ~ a | x + z", LARGE, read=shares_at_quantiles, unit="half"),
    by_site("y ~ a | x + z", LARGE, read=MEDIATION, unit="half"),
    by_site("y ~ age | x", LARGE, read=SHIFTS, unit="half"),
    by_site(
        "y ~ I(age // 15) | x",
        LARGE,
        0.05,
        asking("dose_response", [2, 3]),
        "half",
        estimand="slope",
    ),
    by_site("y ~ a | x + z", LARGE, estimand="att", weights="w", by="b"),
    by_site("event ~ arm | x + z", LARGE, estimand="means"),
    by_site("lost ~ [took ~ offer] | x + z", LARGE, missing="model"),
    by_site("y ~ a | x", DATA.assign(site=DATA.age**2 // 1000), 1e-9, unadjusted, weights="w"),
    by_site("y ~ age | x + C(site)", DATA, 1e-5, weights="w"),
    by_site("y ~ a | x + z", LARGE, 0.04, slopes("x"), "half", fluctuation="weighted"),
    by_site("y ~ count | x + z", LARGE, 0.04, slopes("x"), "half"),
    Case("y ~ count | x + z", DATA[:70], {}, slopes("x"), tolerance=0.08),
    Case(
        "y ~ a | x + C(g)",
        dropout_by_firm(rng(), firms=40),
        {"missing": "model", "fluctuation": "weighted", "propensity_bound": 0.01},
        call=tmle,
        unit="g",
        tolerance=0.1,
    ),
    by_site("Surv(time, died) ~ a | x + z", uneven_sites(), 0.08, **LATE),
    by_site("Surv(time, died) ~ a | x + z + size", uneven_sites(assigned=True), 0.08, **LATE),
    by_site("Surv(time, died) ~ a | x + C(site)", uneven_sites(), 0.08, **LATE),
    by_site(COMPETING.replace("time", "entry, time"), with_causes(900), 0.08, times=[0.4, 1.5]),
    by_site("Surv(time, died) ~ a", FEW_SITES, read=comparators, times=6, estimand="means"),
    states("l_homicide ~ post", 1e-9, "sid"),
    states("l_homicide ~ post", 2e-3, "trio", weights="popwt"),
    states("l_homicide ~ post | baseline(poverty)", 0.03, "sid"),
    states("l_homicide ~ post | poverty", 0.05, "sid"),  # With its change, and a penalty.
    Case(
        "y ~ post | x",
        with_a_state_rate(rng(), rows=10),
        {"unit": "state", "time": "t", "treatment_model": "1"},
        itself,
        did_as_written,
        "state",
        0.05,
    ),
    over_periods("y ~ a | z + x", {"n": 900, "dropout": 0.3, "clusters": 30}, "site", 0.05),
    over_periods(
        "Surv(t, y) ~ a | z + x", {"n": 900, "outcome": "event", "clusters": 30}, "site", 0.05
    ),
    of_sequence("y", over_time(900), {}, unit="site", tolerance=0.05),
    of_sequence("ended2", over_time(900), {}, unit="site", tolerance=0.05),
]


def errors_of(case, **options):
    return np.concatenate([found.std_error for found in case(case.data, **options)])


def by_refits(case):
    units = pd.Series(case.data.index) if case.unit is None else case.data[case.unit]
    without = (case(case.data[units.to_numpy() != left], vcov="eif") for left in units.unique())
    refits = np.array([np.concatenate([found.estimate for found in own]) for own in without])
    return np.sqrt((len(refits) - 1) * refits.var(axis=0))


@pytest.mark.parametrize("case", JACKKNIVES, ids=str)
def test_hc3_is_near_the_jackknife(case):
    assert_allclose(errors_of(case, cluster=case.unit), by_refits(case), rtol=case.tolerance)


@pytest.mark.parametrize(
    "case",
    [
        Case(
            "y ~ a | x + z", simulated(70), {"fluctuation": "weighted"}, slopes("x"), tolerance=0.08
        ),
        Case(
            "Surv(time, died) ~ a | x + z + age + g",
            censored(90).assign(time=lambda d: np.ceil(2 * d.time)),
            {"times": 3, "propensity_bound": 0.01, "missing_model": "x"},
            tolerance=0.05,
        ),
    ],
    ids=str,
)
def test_hc3_goes_half_way_to_leaving_out_each_row(case):
    expected = np.sqrt(errors_of(case, vcov="hc0") * by_refits(case))
    assert_allclose(errors_of(case), expected, rtol=case.tolerance)
