"""The result of a call. It only hands out copies of what the other layers compute."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tmleformula import options
from tmleformula.errors import EstimationError, OverlapWarning, TMLEError
from tmleformula.estimation.bootstrap import bootstrap
from tmleformula.estimation.effects import check_targeting, estimate_effects
from tmleformula.estimation.joint import joint_test
from tmleformula.formula.restrictions import read_restrictions
from tmleformula.parallel import computing
from tmleformula.report import frames, plots
from tmleformula.report.analysis import Analysis
from tmleformula.report.layout import Summary
from tmleformula.report.notes import notes, overlap_warning
from tmleformula.report.summary import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def finished(analysis: Analysis) -> TMLEResult:
    """Wrap an analysis, and warn the caller of a public function if overlap is poor."""
    with computing():
        warning = overlap_warning(analysis)
    if warning is not None:
        warnings.warn(warning, OverlapWarning, stacklevel=3)
    return TMLEResult(analysis)


@dataclass(frozen=True)
class ModelNames:
    """The names that table packages look for under `result.model`."""

    endog_names: str
    exog_names: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class TMLEResult:
    """What `tmle` returns. It is immutable, and its names follow statsmodels.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
    >>> res.nobs, list(res.params.index)
    (1000, ['exercise'])
    """

    _analysis: Analysis

    @property
    def params(self) -> pd.Series[float]:
        """The estimates."""
        inference = self._analysis.inference
        return self._series(inference.natural(inference.estimate))

    @property
    def bse(self) -> pd.Series[float]:
        """The standard errors. A ratio's is by the delta method."""
        inference = self._analysis.inference
        return self._series(inference.std_error * inference.natural_slope())

    @property
    def tvalues(self) -> pd.Series[float]:
        """The test statistics, for a null of 0, or of 1 for a ratio."""
        return self._series(self._analysis.inference.statistic())

    @property
    def pvalues(self) -> pd.Series[float]:
        """The two-sided p-values."""
        return self._series(self._analysis.inference.p_value())

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._analysis.sample.n_rows

    @property
    def cov_type(self) -> str:
        """The kind of standard error, such as "HC3" or "cluster HC3"."""
        return self._analysis.cov_type

    @property
    def model(self) -> ModelNames:
        """`endog_names` and `exog_names`, as in statsmodels."""
        return ModelNames(self._analysis.sample.labels.outcome, self._analysis.row_names)

    @property
    def notes(self) -> list[str]:
        """The summary's notes."""
        return list(notes(self._analysis))

    @property
    def predictions(self) -> pd.DataFrame:
        """For each row used: the propensity, and each arm's initial and targeted prediction."""
        return frames.predictions(self._analysis)

    @property
    def influence(self) -> pd.DataFrame:
        """For each row used, its influence on each estimate, under the call's `vcov`."""
        return frames.influence(self._analysis)

    @property
    def learner_weights(self) -> pd.DataFrame:
        """For each nuisance and learner: its cross-validated loss and its stacking weight."""
        return frames.learner_weights(self._analysis)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The confidence limits.

        Parameters
        ----------
        alpha : float
            The confidence level is 1 - `alpha`.

        Returns
        -------
        pandas.DataFrame
            The lower limit in column 0, and the upper in column 1.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.conf_int(0.1).round(1).to_numpy().tolist()
        [[-4.0, -2.9]]
        """
        return self.summary_frame(alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """The joint covariance of `params`."""
        inference, names = self._analysis.inference, self._analysis.row_names
        slope = inference.natural_slope()
        return pd.DataFrame(inference.covariance * slope * slope[:, None], names, names)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The printed table.

        Parameters
        ----------
        alpha : float
            The confidence level is 1 - `alpha`.

        Returns
        -------
        Summary
            With `as_text`, `as_markdown`, `as_latex` and `as_html`.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> "toprule" in res.summary().as_latex()
        True
        """
        return summarise(self._analysis, alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each row's estimate, standard error, statistic, p-value and confidence limits."""
        return frames.estimates(self._analysis.inference, self._analysis.row_names, alpha)

    def with_estimand(self, name: str) -> TMLEResult:
        """Target another estimand with the same nuisance fits.

        Parameters
        ----------
        name : str
            Any value of `tmle`'s `estimand`.

        Returns
        -------
        TMLEResult
            With the standard errors of the call's `vcov`, even after a bootstrap.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> list(res.with_estimand("means").params.index)
        ['exercise[0]', 'exercise[1]']
        """
        old = self._analysis
        targeting = replace(old.procedure.targeting, estimand=options.read_estimand(name))
        check_targeting(targeting, old.sample)
        with computing():
            effects = estimate_effects(old.sample, old.nuisances, targeting)
        procedure = replace(old.procedure, targeting=targeting)
        return finished(replace(old, procedure=procedure, effects=effects, bootstrap=None))

    def bootstrap(self, reps: int = 999, seed: int = 0, n_jobs: int | None = None) -> TMLEResult:
        """Resample rows, or whole clusters, and refit every step.

        Parameters
        ----------
        reps : int
            The number of resamples.
        seed : int
            The same seed gives the same result, whatever `n_jobs` is.
        n_jobs : int, optional
            The number of workers, as in joblib.

        Returns
        -------
        TMLEResult
            The same estimates, with bootstrap standard errors and percentile intervals.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.bootstrap(reps=99).cov_type
        'bootstrap'
        """
        old = self._analysis
        reps, seed = options.whole_number("reps", reps, 2), options.whole_number("seed", seed, 0)
        if not old.procedure.learning.is_glm:
            raise TMLEError(
                "The bootstrap is not valid with machine learners: they fit a resample's repeated "
                "rows differently from new ones. Use the cross-fitted standard errors, and "
                "repeats= to average over the splits."
            )
        if old.sample.uptake is not None and np.isinf(old.effects.inference.limits(0.05)).any():
            raise EstimationError(
                "The instrument is so weak that the confidence set is unbounded. A bootstrap "
                "interval is always bounded, so it would be wrong."
            )
        n_jobs = options.read_jobs(n_jobs)
        with computing():
            drawn = bootstrap(old.procedure, old.effects.inference, reps, seed, n_jobs)
        return TMLEResult(replace(old, bootstrap=drawn))

    def wald_test(self, r_matrix: Any = None) -> Any:
        """Test linear restrictions on the rows jointly.

        Parameters
        ----------
        r_matrix : array, (array, values) or str, optional
            As in statsmodels. By default, that every row is at its null.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `statistic` and `pvalue`: chi-squared, or F with clusters.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression(), by="sex")
        >>> res.wald_test("exercise:sex[0] = exercise:sex[1]").distribution
        'chi2'
        """
        from statsmodels.stats.contrast import ContrastResults

        names = self._analysis.row_names
        given = np.eye(len(names)) if r_matrix is None else r_matrix
        test = joint_test(self._analysis.inference, *read_restrictions(given, names))
        if np.isfinite(test.df_denom):
            return ContrastResults(F=test.statistic, df_num=test.df_num, df_denom=test.df_denom)
        return ContrastResults(
            statistic=test.statistic,
            distribution="chi2",
            df_denom=test.df_num,
            distargs=(test.df_num,),
        )

    def compare(self, alpha: float = 0.05) -> pd.DataFrame:
        """The same estimand by the familiar estimators, on the same rows and nuisance fits.

        Returns
        -------
        pandas.DataFrame
            The columns of `summary_frame`, by estimator, and by term if there are several.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> list(res.compare().index)
        ['Unadjusted', 'OLS', 'G-computation', 'IPW', 'AIPW', 'TMLE']
        """
        with computing():
            return frames.comparison(self._analysis, alpha)

    def balance(self) -> pd.DataFrame:
        """Each covariate column's standardised mean difference between the arms.

        Returns
        -------
        pandas.DataFrame
            The columns `before` and `after` weighting for the result's estimand.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> list(res.balance().index)
        ['sex', 'therapy', 'antidepressant']
        """
        with computing():
            return frames.balance(self._analysis)

    def outcome_fit(self) -> Any:
        """Refit the outcome's GLM with statsmodels, in the data's own units.

        Returns
        -------
        statsmodels.genmod.generalized_linear_model.GLMResults

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> list(res.outcome_fit().params.index)
        ['Intercept', 'exercise', 'sex', 'therapy', 'antidepressant']
        """
        return self._statsmodels_fit("outcome")

    def treatment_fit(self) -> Any:
        """The propensity's GLM, or `MNLogit` for several arms, as a statsmodels result."""
        return self._statsmodels_fit("treatment")

    def plot_overlap(self, ax: Axes | None = None) -> Axes:
        """Draw mirrored histograms of the propensity, with its floor.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, that of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.plot_overlap().get_xlabel()
        'Estimated probability of exercise = 1'
        """
        return plots.plot_overlap(self._analysis, ax)

    def plot_balance(self, ax: Axes | None = None) -> Axes:
        """Draw `balance()`. It is called as `plot_overlap` is."""
        with computing():
            return plots.plot_balance(self._analysis, ax)

    def plot_effects(self, ax: Axes | None = None, alpha: float = 0.05) -> Axes:
        """Draw the result's rows with their intervals. It is called as `plot_overlap` is."""
        return plots.plot_effects(self._analysis, ax, alpha)

    def plot_comparison(self, ax: Axes | None = None, alpha: float = 0.05) -> Axes:
        """Draw `compare()`. It is called as `plot_overlap` is."""
        with computing():
            return plots.plot_comparison(self._analysis, ax, alpha)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _series(self, values: Any) -> pd.Series[float]:
        return pd.Series(values, self._analysis.row_names, float, copy=True)

    def _statsmodels_fit(self, nuisance: str) -> Any:
        from tmleformula.nuisance.inspection import as_statsmodels

        analysis = self._analysis
        if (glm := analysis.nuisances.repeats[0][nuisance].glm) is None:
            raise TMLEError(
                f"The {nuisance} model was cross-fitted, so there is no single GLM to inspect. "
                "See predictions and learner_weights."
            )
        try:
            return as_statsmodels(glm, analysis.sample, analysis.index)
        except ValueError as error:  # It fails on some fits that have an infinite coefficient.
            raise EstimationError(
                f"statsmodels cannot refit the {nuisance} model: {error}"
            ) from None
