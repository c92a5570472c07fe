"""A fitted GLM again as a statsmodels result, for users to inspect."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from statsmodels.base.covtype import get_robustcov_results

from tmleformula.arrays import Array
from tmleformula.design_matrix import MAX_COLUMNS
from tmleformula.errors import TMLEError
from tmleformula.inference.units import Units
from tmleformula.nuisance.families import Family, FromStatsmodels, Multinomial
from tmleformula.nuisance.glm import GLM
from tmleformula.parallel import computing
from tmleformula.sample.record import Sample

# statsmodels starts at our solution, so a step or two confirm it. More would only drive a
# separated level's coefficient on towards overflow.
_MULTINOMIAL_STEPS = 3


class WeightedMNLogit(sm.MNLogit):  # type: ignore[misc]
    """statsmodels' multinomial logit with sampling weights, which it does not take itself."""

    def __init__(self, endog: Any, exog: Any, row_weights: Array, **options: Any) -> None:
        super().__init__(endog, exog, **options)
        self.row_weights = row_weights
        self._init_keys.append("row_weights")  # The summary refits a null model from these.

    def loglike(self, params: Array) -> float:
        return float(self.loglikeobs(params).sum(axis=1) @ self.row_weights)

    def score_obs(self, params: Array) -> Array:
        return np.asarray(super().score_obs(params) * self.row_weights[:, None])

    def score(self, params: Array) -> Array:
        return np.asarray(self.score_obs(params).sum(axis=0))

    def hessian(self, params: Array) -> Array:
        mean = self.cdf(self.exog @ params.reshape(self.K, -1, order="F"))[:, 1:].T
        blocks = Multinomial(self.J - 1).hessian(self.endog, mean, self.row_weights)
        return -np.block([[(self.exog.T * w) @ self.exog for w in row] for row in blocks])


def as_statsmodels(parts: Mapping[str, tuple[GLM, Sample]], index: pd.Index[Any]) -> Any:
    """One model for all subgroups, each with its own columns, whose names end in its key."""
    (glm, sample), *_ = parts.values()
    task, labels, design = glm.task, sample.labels, sample.units.design
    if (width := sum(part.task.design.width for part, _ in parts.values())) > MAX_COLUMNS:
        raise TMLEError(
            f"The {task.name} model has {width:,} design columns, which statsmodels would hold "
            f"as one dense matrix, and the limit for that is {MAX_COLUMNS:,}. Its fitted values "
            "are in predictions."
        )
    tables = [_fitted_rows(*part).add_suffix(suffix) for suffix, part in parts.items()]
    exog = pd.concat(tables).fillna(0.0)
    glms = [part for part, _ in parts.values()]
    order = exog.index.argsort()
    response = np.concatenate([own.task.response[own.task.weights > 0] for own in glms])[order]
    weights = np.concatenate([own.task.weights[own.task.weights > 0] for own in glms])[order]
    positions = exog.index.to_numpy()[order]
    exog = exog.iloc[order].set_axis(index[positions])
    name = labels.outcome if task.name == "outcome" else labels.exposure.name
    endog, is_weighted = pd.Series(response, exog.index, name=name), labels.weights is not None
    options: dict[str, Any] = {"cov_type": "HC0" if is_weighted else "nonrobust"}
    with computing():
        start = np.concatenate([_coefficients(*pair) for pair in zip(glms, tables, strict=True)])
        if isinstance(task.family, Multinomial):
            model = (
                WeightedMNLogit(endog, exog, weights) if is_weighted else sm.MNLogit(endog, exog)
            )
            model._ynames_map = dict(enumerate(labels.exposure.levels))
            options |= {"maxiter": _MULTINOMIAL_STEPS, "disp": False, "warn_convergence": False}
        else:
            family = _statsmodels_family(task.family)
            model = sm.GLM(endog, exog, family, var_weights=weights if is_weighted else None)
            options["wls_method"] = "qr"
        result = model.fit(start_params=start.ravel(order="F"), **options)
        if design.strata is not None:
            _use_survey_covariance(result._results, Units(design, positions))
        elif design.clusters:  # `fit` would do the same, with a warning if there are weights.
            ways = [pd.factorize(way.codes[positions])[0] for way in design.clusters]
            groups = np.column_stack(ways).squeeze()
            get_robustcov_results(result._results, "cluster", use_self=True, groups=groups)
    return result


def _use_survey_covariance(result: Any, units: Units) -> None:
    """Taylor linearisation, as R's svyglm has it. statsmodels knows no strata."""
    model, params = result.model, result.params.ravel(order="F")
    if isinstance(model, sm.GLM):  # The scale cancels.
        scores = model.score_obs(params, scale=1.0)
        information = -model.hessian(params, scale=1.0, observed=False)
    else:
        scores, information = model.score_obs(params), -model.hessian(params)
    influence = units.n_rows * np.linalg.solve(information, scores.T)
    result.cov_params_default = units.covariance([influence])
    result.cov_type, result.use_t, result.df_resid_inference = "survey", True, units.df
    result.cov_kwds = {"description": "Standard errors are linearised, within strata."}


def _statsmodels_family(family: Family) -> Any:
    if not isinstance(family, FromStatsmodels):
        return getattr(sm.families, type(family).__name__)()
    accepted = copy(family.family)
    accepted.safe_links = [type(accepted.link)]  # Our fit has kept every mean in the domain.
    return accepted


def _coefficients(glm: GLM, table: pd.DataFrame) -> Array:
    """Those that give our linear predictors from the table's columns: (columns, predictors)."""
    predictors = glm.design.dot(glm.solution.coefficients)[:, glm.task.weights > 0]
    orthogonal, triangular = np.linalg.qr(table.to_numpy())
    return np.asarray(np.linalg.solve(triangular, orthogonal.T @ predictors.T))


def _fitted_rows(glm: GLM, sample: Sample) -> pd.DataFrame:
    """The uncentred columns, in the formula's order, without the aliased ones, by position."""
    design, labels = glm.task.design, sample.labels
    terms = ["", *(labels.outcome_terms if glm.task.name == "outcome" else labels.treatment_terms)]
    position = {term: place for place, term in enumerate(terms)}
    columns = sorted(set(range(design.width)) - set(glm.basis.aliased))
    columns.sort(key=lambda j: position.get(design.columns[j].term, len(position)))
    rows = np.flatnonzero(glm.task.weights)
    matrix = (design.take(rows).matrix().T + design.centres)[:, columns]
    return pd.DataFrame(
        matrix, sample.units.positions[rows], [design.columns[j].name for j in columns]
    )
