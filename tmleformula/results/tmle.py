"""The result of `tmle`: its estimates, and what else the analysis can show."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from tmleformula import options
from tmleformula.errors import TMLEError
from tmleformula.inference.intervals import check_alpha
from tmleformula.inference.units import Units
from tmleformula.keywords import callers_names
from tmleformula.nuisance.glm import fit_glm
from tmleformula.parallel import computing
from tmleformula.report import added, frames, plots
from tmleformula.report.caption import Caption
from tmleformula.report.describe import analysis_cov_type, describe
from tmleformula.report.origin import origin_of
from tmleformula.report.overlap import overlap_warning
from tmleformula.report.plots.heterogeneity import plot_heterogeneity
from tmleformula.results.estimates import Estimates, warn_of_poor_overlap
from tmleformula.results.heterogeneity import heterogeneity
from tmleformula.results.instruments import WithInstrument
from tmleformula.results.paper import WithTables
from tmleformula.results.questions import WithQuestions
from tmleformula.results.robustness.table import Robustness
from tmleformula.results.robustness.tmle import robustness
from tmleformula.results.sensitivity import Sensitivity, sensitivity
from tmleformula.results.trials import WithTrial
from tmleformula.study import heterogeneity as curves
from tmleformula.study.analysis import Analysis, compare, retargeted
from tmleformula.study.bootstrap import bootstrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class TMLEResult(WithQuestions, WithTables, WithTrial, WithInstrument):
    """What `tmle` returns: `Estimates`, with the fits and diagnostics behind them.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
    >>> res.predictions.shape
    (1000, 6)
    """

    @classmethod
    def _of(cls, analysis: Analysis) -> Self:
        outcome, title = analysis.study.sample.labels.outcome, analysis.options.estimand.title
        nobs, cov_type = analysis.units.n_rows, analysis_cov_type(analysis)
        caption = Caption(outcome, nobs, cov_type, title, origin=origin_of(analysis))
        return cls(analysis.inference, caption, analysis)

    def _full_caption(self, alpha: float = 0.05) -> Caption:
        return describe(self._analysis, alpha)

    def _overlap_warning(self) -> str | None:
        return overlap_warning(self._analysis)

    @property
    def _rows(self) -> Units:
        return self._analysis.units

    @property
    def predictions(self) -> pd.DataFrame:
        """For each row used: the propensity, each arm's predictions, and the weight."""
        analysis = self._analysis
        with computing():
            columns = analysis.by_row(analysis.design.predictions)
        return frames.by_row(columns, analysis.units, analysis.study.index)

    @property
    def formulas(self) -> dict[str, str]:
        """Each model's right-hand side as fitted. As options, they give the same estimate."""
        return added.formulas([run.sample.labels for run in self._analysis.runs])

    @property
    def influence(self) -> pd.DataFrame:
        """For each row used, its influence on each estimate, under the call's `vcov`."""
        return frames.influence(self._analysis)

    @property
    def learner_weights(self) -> pd.DataFrame:
        """For each nuisance and learner: its cross-validated loss and its stacking weight."""
        return frames.learner_weights(self._analysis)

    def with_estimand(self, name: str | None = None, population: object = None) -> Self:
        """Target another estimand or population with the same nuisance fits.

        Parameters
        ----------
        name : str, optional
            Any value of `tmle`'s `estimand`. By default the present one.
        population : optional
            Any value of `tmle`'s `population`. By default the one that the call was given.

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
        result = self._retargeted(name, population)
        warn_of_poor_overlap(result)
        return result

    def _retargeted(self, name: str | None, population: object) -> Self:
        asked = options.retarget(self._analysis.options, name, population)
        with computing():
            return self._of(retargeted(self._analysis, asked))

    def bootstrap(self, reps: int = 999, seed: int = 0, n_jobs: int | None = None) -> Self:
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
        reps, seed = options.whole_number("reps", reps, 2), options.whole_number("seed", seed, 0)
        with computing():
            return self._of(bootstrap(self._analysis, reps, seed, options.read_jobs(n_jobs)))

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
            return frames.comparison(compare(self._analysis), alpha)

    def heterogeneity(self, terms: str = "1") -> Estimates:
        """The best linear fit to the individual effect, valid if either model is right.

        Parameters
        ----------
        terms : str
            A right-hand side, in columns that the call had as covariates or as `by`.

        Returns
        -------
        Estimates
            Its rows are named as those of OLS with interactions. The first is the effect where
            all the terms are 0.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> list(res.heterogeneity("antidepressant + C(sex)").params.index)
        ['exercise', 'exercise:antidepressant', 'exercise:C(sex)[T.1]']
        """
        with computing():
            return heterogeneity(self._analysis, terms, callers_names())

    def sensitivity(self, benchmark: Any = None, alpha: float = 0.05) -> Sensitivity:
        """How strong a hidden confounder would have to be, to explain the effect away.

        Parameters
        ----------
        benchmark : str, list or dict, optional
            Covariates' columns to compare it with. The models are fitted again without each one's
            terms. An inner list is left out together, and a dict gives such lists their names.
        alpha : float
            The confidence level is 1 - `alpha`.

        Returns
        -------
        Sensitivity
            It prints as a short report.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> list(res.sensitivity(["sex", ["therapy", "antidepressant"]]).benchmarks.index)
        ['sex', 'therapy + antidepressant']
        """
        with computing():
            return sensitivity(self._analysis, benchmark, alpha)

    def robustness(self, alpha: float = 0.05, n_jobs: int | None = None) -> Robustness:
        """The robustness appendix: this estimate, and then the same under other choices.

        Parameters
        ----------
        alpha : float
            The confidence level is 1 - `alpha`.
        n_jobs : int, optional
            Workers for the refits, as in joblib. They do not change the result.

        Returns
        -------
        Robustness
            It prints and exports as a table, and has `frame()` and `plot()`.
        """
        check_alpha(alpha)
        with computing():
            return robustness(self, self._analysis, alpha, options.read_jobs(n_jobs))

    def balance(self, means: bool = False) -> pd.DataFrame:
        """Each covariate column's standardised mean difference between the arms.

        Parameters
        ----------
        means : bool
            Whether to add each arm's mean, as `before[0]`, `after[0]` and so on.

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
            return frames.balance(self._analysis, means=means)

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

    def plot_residuals(self, ax: Axes | None = None) -> Axes:
        """For a dose, draw the outcome's residual on the dose's, in bins, with the slope."""
        return plots.plot_residuals(self._analysis, ax)

    def plot_comparison(self, ax: Axes | None = None, alpha: float = 0.05) -> Axes:
        """Draw `compare()`. It is called as `plot_effects` is."""
        with computing():
            return plots.plot_comparison(compare(self._analysis), self._full_caption(), ax, alpha)

    def plot_heterogeneity(
        self, covariate: str, ax: Axes | None = None, alpha: float = 0.05, knots: int = 4
    ) -> Axes:
        """Draw the effect along one covariate, with a band that holds everywhere at once.

        Parameters
        ----------
        covariate : str
            A column of the covariates. Labels, and a number with few values, get a point each.
        ax : matplotlib.axes.Axes, optional
            By default, that of a new figure.
        alpha : float
            The confidence level is 1 - `alpha`.
        knots : int
            Of the natural cubic spline, at quantiles. With 2 it is a straight line.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.plot_heterogeneity("antidepressant").get_xlabel()
        'antidepressant'
        """
        analysis = self._analysis
        check_alpha(alpha)
        curves.check_applies(analysis)
        with computing():
            fitted = curves.along(analysis, covariate, options.whole_number("knots", knots, 2))
            return plot_heterogeneity(analysis, covariate, fitted, ax, alpha)

    def _statsmodels_fit(self, nuisance: str) -> Any:
        from tmleformula.nuisance.inspection import as_statsmodels

        analysis, groups = self._analysis, self._analysis.study.groups
        if nuisance == "treatment" and analysis.study.sample.trial:
            raise TMLEError("A trial has no treatment model: the propensity is each block's share.")
        if analysis.options.learning.folds is not None:
            raise TMLEError(
                f"The {nuisance} model was cross-fitted, so there is no single GLM to inspect. "
                "See predictions and learner_weights."
            )
        parts = {}
        for group, run in enumerate(analysis.runs):
            glm, sample = run.nuisances.repeats[0][nuisance].glms[0], run.sample
            if glm.task.ridge:  # statsmodels has no standard errors under a penalty.
                glm = fit_glm(replace(glm.task, design=sample.outcome_design, penalty=None))
            parts["" if groups is None else groups.suffix(group)] = glm, sample
        return as_statsmodels(parts, analysis.study.index)
