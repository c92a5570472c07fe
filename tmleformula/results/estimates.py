"""`Estimates`: named numbers with their joint uncertainty. Every result is one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import OverlapWarning, TMLEError
from tmleformula.formula.restrictions import read_restrictions
from tmleformula.inference.intervals import Inference, check_alpha
from tmleformula.inference.joint import JointTest, joint_test, separate_tests
from tmleformula.inference.simultaneous import simultaneous
from tmleformula.keywords import checking_methods
from tmleformula.parallel import computing
from tmleformula.report import frames, plots
from tmleformula.report.caption import Caption, attributed
from tmleformula.report.columns import TableColumn, foot
from tmleformula.report.layout import Summary
from tmleformula.report.summary import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class ModelNames:
    """The names that table packages look for under `result.model`."""

    endog_names: str
    exog_names: list[str]


@checking_methods
@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    """Named estimates with their joint uncertainty. It is immutable, and follows statsmodels.

    Examples
    --------
    >>> from tmleformula import Estimates, datasets, tmle
    >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
    >>> isinstance(res, Estimates), res.nobs, list(res.params.index)
    (True, 1000, ['exercise'])
    """

    _inference: Inference
    _caption: Caption

    def __init_subclass__(cls) -> None:
        checking_methods(cls)

    def _full_caption(self, alpha: float = 0.05) -> Caption:
        """A subclass works out here, and only when asked, the facts and notes that cost time."""
        return self._caption

    def _overlap_warning(self) -> str | None:
        return None

    def _pooled(self, pooled: Estimates, members: Sequence[Any]) -> Estimates:
        """What `pool` returns for results like this one. A subclass may pool more of itself."""
        return pooled

    @property
    def params(self) -> pd.Series[float]:
        """The estimates."""
        return self._series(self._inference.natural(self._inference.estimate))

    @property
    def bse(self) -> pd.Series[float]:
        """The standard errors. A ratio's is by the delta method."""
        return self._series(self._inference.std_error * self._inference.natural_slope())

    @property
    def tvalues(self) -> pd.Series[float]:
        """The test statistics, for a null of 0, or of 1 for a ratio."""
        return self._series(self._inference.statistic())

    @property
    def pvalues(self) -> pd.Series[float]:
        """The two-sided p-values."""
        return self._series(self._inference.p_value())

    @property
    def df(self) -> pd.Series[float]:
        """The degrees of freedom of each row's t distribution. Infinity means the normal."""
        return self._series(self._inference.df)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._caption.nobs

    @property
    def cov_type(self) -> str:
        """The kind of standard error, such as "HC3" or "cluster HC3"."""
        return self._caption.cov_type

    @property
    def model(self) -> ModelNames:
        """`endog_names` and `exog_names`, as in statsmodels."""
        return ModelNames(self._caption.outcome, list(self._inference.names))

    @property
    def notes(self) -> list[str]:
        """The summary's notes."""
        with computing():
            return list(self._full_caption().notes)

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
        >>> res.conf_int(0.1).round().to_numpy().tolist()
        [[-4.0, -3.0]]
        """
        return self.summary_frame(alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """The joint covariance of `params`."""
        slope, names = self._inference.natural_slope(), list(self._inference.names)
        return pd.DataFrame(self._inference.covariance * slope * slope[:, None], names, names)

    def summary(self, alpha: float = 0.05, details: bool = False) -> Summary:
        """The printed table.

        Parameters
        ----------
        alpha : float
            The confidence level is 1 - `alpha`.
        details : bool
            Whether to add the points of method that rarely matter, such as the targeting step.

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
        check_alpha(alpha)
        with computing():
            return summarise(self._inference, self._full_caption(alpha), alpha, details=details)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each row's estimate, standard error, statistic, p-value and confidence limits."""
        return frames.estimates(self._inference, alpha)

    def t_test(self, r_matrix: Any) -> Estimates:
        """Estimate and test linear combinations of the rows, each by itself.

        Parameters
        ----------
        r_matrix : array, (array, values) or str
            As in statsmodels. The difference of two ratios gives their ratio.

        Returns
        -------
        Estimates
            One row for each combination, whose p-value tests it against its value, or 0.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression(), by="sex")
        >>> list(res.t_test("exercise:sex[1] - exercise:sex[0]").params.index)
        ['exercise:sex[1] - exercise:sex[0]']
        """
        matrix, values = read_restrictions(r_matrix, self._inference.names)
        names = [_written(row, self._inference) for row in matrix]
        with computing():
            combined = separate_tests(self._inference, matrix, values, names)
        if not (combined.std_error > 0).all():
            raise TMLEError(f"{names[combined.std_error.argmin()]} has no variance to test with.")
        nulls = combined.natural(combined.null)
        tested = ", ".join(f"{name} = {null:g}" for name, null in zip(names, nulls, strict=True))
        with computing():
            caption = self._full_caption()
        return Estimates(combined, caption.derived(caption.estimand, ("Null", tested)))

    def simultaneous(self) -> Estimates:
        """The same estimates, with intervals and p-values that hold for all rows at once.

        Returns
        -------
        Estimates
            Its intervals use the quantile of the largest statistic, and its p-values step down
            as Romano and Wolf's do. The same result always gives the same numbers.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression(), by="sex")
        >>> bool((res.simultaneous().conf_int()[1] > res.conf_int()[1]).all())
        True
        """
        with computing():
            return Estimates(simultaneous(self._inference), self._full_caption())

    def wald_test(self, r_matrix: Any = None) -> Any:
        """Test linear restrictions on the rows jointly.

        Parameters
        ----------
        r_matrix : array, (array, values) or str, optional
            As in statsmodels. By default, that every row is at its null.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `statistic` and `pvalue`: F, or chi-squared where `df` is infinite.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression(), by="sex")
        >>> res.wald_test("exercise:sex[0] = exercise:sex[1]").distribution
        'F'
        """
        inference = self._inference
        given = r_matrix
        if r_matrix is None:
            given = (np.eye(len(inference.names)), inference.natural(inference.null))
        with computing():
            return as_contrast(joint_test(inference, *read_restrictions(given, inference.names)))

    def plot_effects(self, ax: Axes | None = None, alpha: float = 0.05) -> Axes:
        """Draw the rows with their intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, that of a new figure.
        alpha : float
            The confidence level is 1 - `alpha`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.plot_effects().get_xlabel()
        'ATE, depression (95% confidence interval)'
        """
        with computing():
            return plots.plot_effects(self._inference, self._full_caption(), ax, alpha)

    @property
    def default_model_infos(self) -> dict[str, Callable[[Any], str]]:
        """The lines that `summary_col` adds: fixed effects, clusters and an instrument's strength.

        It is an `info_dict`, so it can be joined with one of your own.
        """
        return {label: partial(_foot_line, label) for label in self._foot()}

    def to_list(self) -> list[TableColumn]:
        """The result as a column for maketables, whose `ETable` calls this."""
        return [TableColumn(self._inference, self._caption)]

    def _foot(self) -> dict[str, str]:
        with computing():
            return foot(self._inference, self._caption)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _series(self, values: Array) -> pd.Series[float]:
        return pd.Series(values, pd.Index(self._inference.names, dtype=str), float, copy=True)


def _foot_line(label: str, result: Any) -> str:
    return result._foot().get(label, "") if isinstance(result, Estimates) else ""


def as_contrast(test: JointTest) -> Any:
    """A test as statsmodels gives one."""
    from statsmodels.stats.contrast import ContrastResults

    if np.isfinite(test.df_denom):
        return ContrastResults(F=test.statistic, df_num=test.df_num, df_denom=test.df_denom)
    return ContrastResults(
        statistic=test.statistic, distribution="chi2", df_denom=test.df_num, distargs=(test.df_num,)
    )


def _written(combination: Array, inference: Inference) -> str:
    """Such as "a - 2 * b", or "a / b" for ratios."""
    text = ""
    for j in sorted(np.flatnonzero(combination), key=lambda j: combination[j] < 0):
        size, name = abs(combination[j]), inference.names[j]
        sign = " + " if combination[j] > 0 else " - "
        if inference.is_log:
            text += f" / {name}" if text else name
        else:
            text += sign + (name if size == 1 else f"{size:g} * {name}")
    return f"-{text[3:]}" if text.startswith(" - ") else text.removeprefix(" + ")


def warn_of_poor_overlap(*results: Estimates) -> None:
    """Warn the caller of the public function that calls this."""
    found = {result._caption.outcome: result._overlap_warning() for result in results}
    for message in attributed({name: [text] if text else [] for name, text in found.items()}):
        warnings.warn(message, OverlapWarning, stacklevel=4)  # Past the check of keywords.
