"""DoubleML's quantile effects on the 401(k) data: python -m tests.peers.doubleml_quantiles"""

import numpy as np

from tests.data import load
from tests.peers.stored import store

COVARIATES = ["inc", "incsq", "age", "agesq", "marr", "male", "fsize"]
LEVELS = [0.25, 0.5, 0.75]


def by_doubleml(data, outcome, treatment, covariates):
    from doubleml import DoubleMLData, DoubleMLQTE
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    np.random.seed(0)  # noqa: NPY002 DoubleML draws its folds so.
    logistic = make_pipeline(StandardScaler(), LogisticRegression(C=1e6))
    table = DoubleMLData(data, outcome, treatment, covariates)
    return DoubleMLQTE(table, logistic, logistic, quantiles=LEVELS).fit()


if __name__ == "__main__":
    fit = by_doubleml(load("pension"), "nettfa", "e401k", COVARIATES)
    store("doubleml_quantiles", {"estimate": fit.coef.tolist(), "error": fit.se.tolist()})
