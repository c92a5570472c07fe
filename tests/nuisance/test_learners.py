"""Cross-fitting, stacking, and users' own estimators."""

import pickle
import sys
from typing import ClassVar

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from tests.data import as_written, assert_same, numbers, simulated
from tests.studies import designs, widths
from tmleformula import DataError, EstimationError, TMLEError

pytestmark = pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")

DATA = simulated(400).assign(lost=lambda d: d.y.where(d.seen), row=np.arange(400))
FORMULA = "y ~ a | x + z + g"
NUMERIC = "y ~ a | x + z + age"  # With no levels, a training fold's GLM has no penalty.


class Spy(BaseEstimator):
    """Records which rows it is trained on and which it predicts, by the first feature."""

    calls: ClassVar[list] = []

    @staticmethod
    def rows(features):
        return np.rint(features[:, 0] * DATA.row.std(ddof=0) + DATA.row.mean()).astype(int)

    def fit(self, features, y):
        self.trained_, self.mean_ = self.rows(features), np.mean(y)
        return self

    def predict(self, features):
        self.calls.append((self.trained_, self.rows(features)))
        return np.full(len(features), self.mean_)


class SpyClassifier(Spy):
    def predict_proba(self, features):
        return np.column_stack([1 - self.predict(features), self.predict(features)])


@pytest.mark.parametrize("unit", ["row", "site"])
def test_no_row_or_cluster_is_predicted_by_a_model_that_saw_it(unit):
    Spy.calls.clear()
    learner = {"outcome": Spy(), "treatment": SpyClassifier(), "missing": SpyClassifier()}
    cluster = None if unit == "row" else unit
    as_written(
        "lost ~ [took ~ offer] | row + x",
        DATA,
        learner=learner,
        missing="model",
        cluster=cluster,
        repeats=2,
    )
    for trained, predicted in Spy.calls:
        assert len(trained) > 100
        assert set(DATA[unit][trained]).isdisjoint(DATA[unit][predicted])
    counts = np.bincount(np.concatenate([predicted for _, predicted in Spy.calls]))
    # Every row, per repeat: two outcome models in two arms, and three classifiers that ask twice.
    assert counts.tolist() == [2 * (2 + 4 + 2 + 2 * 2)] * 400


def test_folds_are_stratified():
    Spy.calls.clear()
    as_written("event ~ a | row", DATA, learner={"treatment": SpyClassifier()})
    cells = [np.bincount((2 * DATA.a + DATA.event)[rows]) for _, rows in Spy.calls]
    assert np.ptp(cells, axis=0).max() <= 1


def test_an_arm_needs_as_many_clusters_as_folds():
    with pytest.raises(DataError, match="a = 1 has 4 clusters of 'site'.*5 folds"):
        as_written(
            FORMULA,
            DATA.assign(a=DATA.site < 4).astype({"a": int}),
            cluster="site",
            learner="super",
        )


def test_the_super_learner_finds_what_glms_miss():
    data = designs.curved(np.random.default_rng(0))
    result = as_written("y ~ a | .", data, learner="super")
    assert as_written("y ~ a | .", data).params.item() > 2
    assert abs(result.params.item() - 1) < 3 * result.bse.item() < 0.2
    weights = result.learner_weights
    assert weights.weight.groupby("nuisance").sum().tolist() == approx([1, 1])
    assert weights.weight.min() >= 0
    assert weights.cv_loss["outcome"].min() == approx(1, abs=0.1)  # The variance of the noise.
    assert "glm, splines, selection, rules, boosting" in str(result)
    assert "5 folds" in str(result)


@pytest.mark.parametrize(
    ("design", "member"), [(designs.steps, "rules"), (designs.sparse, "selection")]
)
def test_each_hard_design_has_its_learner(design, member):
    result = as_written("y ~ a | .", design(np.random.default_rng(0)), learner={"outcome": "super"})
    assert result.learner_weights.cv_loss["outcome", member] == approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a | x + z", {"estimand": "att", "weights": "w", "cluster": "site"}),
        ("event ~ a | x + g", {"estimand": "or"}),
        ("count ~ a | x", {"estimand": "rr", "family": "poisson"}),
        ("lost ~ arm | x + z", {"missing": "model", "weights": "w"}),
        ("event ~ a | x", {"by": "b", "repeats": 2}),
        ("y ~ [took ~ offer] | x + z", {"cluster": "site", "trim": 0.3}),
        ("y ~ [I(took * offer) ~ offer] | x", {"repeats": 2}),
        ("y ~ a", {}),
    ],
)
def test_the_super_learner_combines_with_every_design(formula, options):
    """Where GLMs are right, it is near the same GLMs on the same folds."""
    y = 10 + DATA.a + DATA.took + DATA.x + np.random.default_rng(0).normal(size=400)
    data = DATA.assign(y=y, lost=y.where(DATA.seen))
    result, glm = (
        as_written(formula, data, learner=kind, folds=3, **options) for kind in ("super", "glm")
    )
    assert (abs(result.params - glm.params) < 0.6 * glm.bse).all()
    assert list(result.bse) == approx(list(glm.bse), rel=0.15)
    assert not any("learner" in note for note in result.notes)


def test_the_super_learner_ignores_units_and_redundancy():
    moved = DATA.assign(x=1e-8 * DATA.x, z=1e10 * DATA.z, y=1e6 * DATA.y, copy=DATA.z)
    # Added terms can tie with their covariates as a box's side, and rounding then picks one.
    plain = {"learner": "super", "outcome_model": "a + x + z + g", "treatment_model": "x + z + g"}
    copied = {name: f"{terms} + copy" for name, terms in plain.items() if name != "learner"}
    result = as_written(FORMULA, moved, **plain | copied)
    assert numbers(result) / 1e6 == approx(numbers(as_written(FORMULA, DATA, **plain)), rel=1e-4)


def test_more_columns_than_rows():
    data = designs.sparse(np.random.default_rng(0), n=55)
    result = as_written("y ~ a | .", data, learner="super")
    assert abs(result.params.item() - 1) < 4 * result.bse.item()
    assert "The learner glm of the outcome model failed" in " ".join(result.notes)


@pytest.mark.parametrize("weights", [None, "w"])
def test_scikit_learns_glms_give_our_cross_fitted_glms(weights):
    learner = {
        "outcome": make_pipeline(FunctionTransformer(lambda x: x), LinearRegression()),
        "treatment": LogisticRegression(C=1e12, tol=1e-10, solver="newton-cholesky"),
    }
    result = as_written(NUMERIC, DATA, learner=learner, weights=weights, vcov="eif")
    assert_same(result, as_written(NUMERIC, DATA, folds=5, weights=weights, vcov="eif"), rtol=1e-6)
    assert_same(pickle.loads(pickle.dumps(result)), result)  # Although the lambda does not pickle.


def cross_fitted(data, **options):
    """A weighted fluctuation, and its longhand means and influence for a given set of rows."""
    fixed = {"propensity_bound": 0, "outcome_bounds": (0, 30), "fluctuation": "weighted"}
    result = as_written("y ~ a | x", data, folds=5, **fixed, **options)
    p = result.predictions
    return result, p[["initial[0]", "initial[1]"]].to_numpy().T / 30, p.weight.to_numpy()


def retargeted(initial, weights, data, kept):
    """Both arms' means on some rows, from fixed predictions, by statsmodels."""
    means = []
    for arm, offset in enumerate(logit(initial)):
        own = kept & (data.a == arm)
        model = sm.GLM(
            data.y[own] / 30,
            np.ones(own.sum()),
            sm.families.Binomial(),
            offset[own],
            var_weights=weights[own],
        )
        means.append(30 * expit(offset[kept] + model.fit(tol=1e-12).params.item()).mean())
    return means[1] - means[0]


@pytest.mark.parametrize("unit", ["row", "site"])
def test_a_cross_fitted_standard_error_is_the_jackknife_of_the_targeting(unit):
    data = DATA[:150].assign(a=DATA.b, site=DATA.row % 30)
    result, initial, weights = cross_fitted(data, cluster=None if unit == "row" else unit)
    assert result.params.item() == approx(retargeted(initial, weights, data, data.row >= 0))
    without = [retargeted(initial, weights, data, data[unit] != u) for u in data[unit].unique()]
    jackknife = np.sqrt((len(without) - 1) * np.var(without))
    assert result.bse.item() == approx(jackknife, rel=0.02)


def test_a_step_that_one_heavy_row_absorbs_does_not_shrink_the_standard_error():
    far = DATA.index[DATA.a == 1][0]
    data = DATA.assign(x=DATA.x.mask(DATA.index == far, -7), y=DATA.y.mask(DATA.index == far, 6))
    learner = {"outcome": "glm", "treatment": LogisticRegression(C=1e6)}
    options = {"learner": learner, "fluctuation": "clever", "propensity_bound": 0}
    default, efficient = (
        as_written(NUMERIC, data, vcov=vcov, **options) for vcov in ("hc3", "eif")
    )
    assert default.bse.item() >= efficient.bse.item()


def test_users_estimators_are_cloned_and_seeded():
    learner = {
        "outcome": RandomForestRegressor(10),
        "treatment": [RandomForestClassifier(10), "glm"],
    }
    first, again, other = (
        as_written(FORMULA, DATA, learner=learner, seed=seed) for seed in (1, 1, 2)
    )
    assert_same(first, again, rtol=0)
    assert first.params.item() != other.params.item()
    assert not hasattr(learner["outcome"], "estimators_")
    assert learner["outcome"].random_state is None


def test_a_search_takes_the_weights():
    search = GridSearchCV(Ridge(), {"alpha": [1e-9]}, cv=2)
    result = as_written(NUMERIC, DATA, learner={"outcome": search}, weights="w")
    assert_same(result, as_written(NUMERIC, DATA, folds=5, weights="w"), rtol=1e-6)


def test_stacking_prefers_the_better_learner():
    result = as_written(FORMULA, DATA, learner={"outcome": [DummyRegressor(), Ridge(), Ridge(1e9)]})
    weights = result.learner_weights.loc["outcome"]
    assert list(weights.index) == ["DummyRegressor", "Ridge", "Ridge 2"]
    assert weights.weight["Ridge"] > 0.9
    assert weights.cv_loss["DummyRegressor"] == approx(DATA.y.var(), rel=0.02)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"learner": {"outcome": RandomForestClassifier()}}, "needs a regressor"),
        (FORMULA, {"learner": {"outcome": LinearSVC()}}, "needs a regressor"),
        (FORMULA, {"learner": {"treatment": Ridge()}}, "needs a classifier.*Ridge"),
        (FORMULA, {"learner": {"treatment": LinearSVC()}}, "predict_proba"),
        ("event ~ a | x", {"learner": {"outcome": ["glm", Ridge()]}}, "needs a classifier"),
        (FORMULA, {"learner": {"outcome": KNeighborsRegressor()}, "weights": "w"}, "sample_weight"),
        (FORMULA, {"learner": {"outcome": Ridge}}, "not a learner"),
        (FORMULA, {"learner": Ridge()}, "dict"),
        (FORMULA, {"learner": {"outcome": Ridge()}, "family": "poisson"}, "applies to a GLM"),
    ],
)
def test_unsuitable_learners(formula, options, message):
    with pytest.raises(TMLEError, match=message):
        as_written(formula, DATA, **options)


class Broken(RegressorMixin, BaseEstimator):
    def fit(self, features, y):
        raise RuntimeError("out of ink")


def test_a_failing_learner_is_left_out_with_a_note():
    result = as_written(FORMULA, DATA, learner={"outcome": [Broken(), "glm"]})
    assert_same(result, as_written(FORMULA, DATA, folds=5))
    assert (
        "Broken of the outcome model failed and was left out (RuntimeError: out of ink)"
        in result.notes[-1]
    )
    with pytest.raises(EstimationError, match="Every learner of the outcome model.*out of ink"):
        as_written(FORMULA, DATA, learner={"outcome": [Broken(), Broken()]})


def test_repeats_give_the_median(monkeypatch):
    from tmleformula.nuisance import fitting

    splits, assign = [], fitting.assign_folds
    monkeypatch.setattr(fitting, "assign_folds", lambda *a: splits.append(assign(*a)) or splits[-1])
    formula = "y ~ arm | x + z"
    result = as_written(formula, DATA, folds=3, repeats=3)
    monkeypatch.setattr(fitting, "assign_folds", lambda *_: splits.pop())
    singles = [as_written(formula, DATA, folds=3) for _ in range(3)]
    for combination in ([1, 0], [0, 1], [1, -1]):
        estimates, errors = np.array([numbers(one.t_test(combination)) for one in singles]).T
        median = np.median(estimates)
        expected = [median, np.sqrt(np.median(errors**2 + (estimates - median) ** 2))]
        assert numbers(result.t_test(combination)) == approx(expected)
    correlations = [r.cov_params().iloc[0, 1] / r.bse.prod() for r in (result, *singles)]
    assert 0.3 < correlations[0] == approx(np.mean(correlations[1:]), abs=0.05)


def test_without_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match="extra 'ml'"):
        as_written(FORMULA, DATA, learner="super")
    assert as_written(FORMULA, DATA, folds=3).nobs == 400


@pytest.mark.filterwarnings("ignore::tmleformula.OverlapWarning")
@pytest.mark.parametrize("simulate", [widths.wrong_propensity, widths.wrong_outcome])
def test_a_cross_fitted_glm_keeps_its_terms_in_the_variance(simulate):
    """In a large sample, folds change neither the estimate nor its variance."""
    data = simulate(np.random.default_rng(0), 20_000)
    whole, efficient = (as_written("y ~ a | .", data, vcov=v).bse.item() for v in ("hc0", "eif"))
    assert as_written("y ~ a | .", data, folds=5).bse.item() == approx(whole, rel=0.01)
    assert efficient != approx(whole, rel=0.015)
