"""Users' scikit-learn estimators: their seeds, weights, threads and warnings."""

import errno
import warnings
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingRegressor
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor

from tests.data import assert_same, load, simulated
from tmleformula import TMLEError, tmle, tmle_did
from tmleformula.nuisance import stacking

DATA, FORMULA = simulated(200), "y ~ a | x + z"
ALPHAS = np.geomspace(1, 100, 4)


def fit(estimator, role="outcome", **options):
    return tmle(FORMULA, DATA, learner={role: estimator}, folds=2, **options)


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(ExtraTreeRegressor(), {"max_depth": [2, 3, 4]}, cv=KFold(2, shuffle=True)),
        RidgeCV(ALPHAS, cv=ShuffleSplit(1)),
        GridSearchCV(Pipeline([("m", Ridge())]), [{"m": [ExtraTreeRegressor()]}], cv=2),
    ],
)
def test_the_seed_fixes_splitters_and_the_estimators_in_a_grid(estimator):
    described, state = repr(estimator), np.random.get_state()  # noqa: NPY002
    assert_same(fit(estimator), fit(estimator), rtol=0)
    assert repr(estimator) == described
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002


def scaled_ols():
    return make_pipeline(StandardScaler(), LinearRegression())


@pytest.mark.parametrize(
    "estimator",
    [
        VotingRegressor([("a", LinearRegression()), ("b", LinearRegression())]),
        TransformedTargetRegressor(LinearRegression(), transformer=StandardScaler()),
        TransformedTargetRegressor(scaled_ols()),
        RFE(LinearRegression(), n_features_to_select=3),
        GridSearchCV(scaled_ols(), {}, cv=2),
    ],
)
@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
def test_wrappers_of_least_squares_get_the_weights(estimator):
    assert_same(fit(estimator, weights="w"), fit("glm", weights="w"))


@pytest.mark.parametrize(("is_requested", "backend"), [(True, "threading"), (False, "sequential")])
def test_a_pipeline_under_metadata_routing(is_requested, backend):
    import joblib

    with sklearn.config_context(enable_metadata_routing=True), joblib.parallel_config(backend):
        estimator = scaled_ols()
        if is_requested:  # Without routing, a vote could not pass weights to a pipeline.
            estimator[0].set_fit_request(sample_weight=False)
            estimator[1].set_fit_request(sample_weight=True)
            estimator = VotingRegressor([("only", estimator)])
        result = fit(estimator, weights="w", n_jobs=2)
    assert_same(result, fit("glm", weights="w"))


@pytest.mark.parametrize(
    ("role", "estimator"),
    [
        ("outcome", StackingRegressor([("a", LinearRegression())], cv=2)),
        ("treatment", StackingClassifier([("a", LogisticRegression())], cv=2)),
    ],
)
def test_stacks_run_with_weights(role, estimator):
    result, glm = fit(estimator, role, weights="w"), fit("glm", weights="w")
    assert abs(result.params - glm.params).item() < glm.bse.item()
    assert not any("failed" in note for note in result.notes)


def test_a_learner_that_takes_no_weights_is_never_fitted_without_them():
    with pytest.raises(TMLEError, match="KNeighborsRegressor.*sample_weight"):
        fit(KNeighborsRegressor(), weights="w")


class Greedy(RegressorMixin, BaseEstimator):
    """As LightGBM does, it takes n_jobs=None for every core."""

    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    def fit(self, features, y):
        warnings.warn(f"fitting on {self.n_jobs or 'all'} cores", stacklevel=1)
        self.mean_ = y.mean()
        return self

    def predict(self, features):
        return np.full(len(features), self.mean_)


@pytest.mark.parametrize(("n_jobs", "cores"), [(None, 1), (3, 3)])
def test_a_learner_gets_one_core_by_default_and_its_warning_reaches_the_user(n_jobs, cores):
    with pytest.warns(UserWarning, match=f"on {cores} cores"):
        fit(make_pipeline(StandardScaler(), Greedy(n_jobs)))


def test_a_warning_that_is_filtered_to_an_error_does_not_drop_the_learner():
    with pytest.raises(UserWarning, match="cores"):
        fit([Greedy(), "glm"])


class Failing(RegressorMixin, BaseEstimator):
    def __init__(self, kind=MemoryError, message="", cause=None):
        self.kind, self.message, self.cause = kind, message, cause

    def fit(self, features, y):
        raise self.kind(self.message) from self.cause

    def predict(self, features):
        return np.zeros(len(features))


@pytest.mark.parametrize(
    ("learner", "raised"),
    [
        (Failing(), MemoryError),
        (Failing(OSError, errno.errorcode[errno.ENOSPC]), OSError),
        (Failing(ModuleNotFoundError, "No module named 'cupy'"), ImportError),
        (Failing(BrokenProcessPool, "A worker was killed"), BrokenProcessPool),
        (Failing(RuntimeError, "can't start new thread"), RuntimeError),
        (Failing(RuntimeError, "CUDA out of memory"), RuntimeError),
        (Failing(ValueError, "std::bad_alloc"), ValueError),
        (Failing(RuntimeError, "The fit failed", MemoryError()), RuntimeError),
        (GridSearchCV(Failing(), {}, cv=2), ValueError),
    ],
)
def test_a_failure_of_the_machine_is_raised(learner, raised):
    with pytest.raises(raised) as caught:
        fit([learner, "glm"])
    assert f"the learner {type(learner).__name__} of the outcome model" in caught.value.__notes__[0]


def test_a_failure_on_the_data_leaves_the_learner_out():
    result = fit([Failing(ValueError, "too few neighbours"), "glm"])
    assert_same(result, fit("glm"))
    assert any("Failing of the outcome model failed" in note for note in result.notes)


def test_no_resample_or_cell_is_dropped_for_lack_of_memory(monkeypatch):
    result, calls, predict = fit("glm"), [], stacking.predict_by_glm

    def failing_once(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise MemoryError
        return predict(*arguments)

    monkeypatch.setattr(stacking, "predict_by_glm", failing_once)
    with pytest.raises(MemoryError):
        result.bootstrap(40)
    calls.clear()
    panel = load("wagepan").eval("post = (year > 1983) * (nr % 2)")
    with pytest.raises(MemoryError):
        tmle_did("lwage ~ post | educ", panel, unit="nr", time="year", folds=2)
