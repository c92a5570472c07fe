"""`Sensitivity`: how strong a hidden confounder would have to be."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.errors import EstimationError, FormulaError, TMLEError, listed
from tmleformula.inference.intervals import check_alpha
from tmleformula.keywords import checking_methods
from tmleformula.parallel import computing
from tmleformula.report import sensitivity as report
from tmleformula.report.plots.sensitivity import plot_sensitivity
from tmleformula.sample.covariates import Covariates
from tmleformula.study import sensitivity as method
from tmleformula.study.analysis import Analysis, retargeted
from tmleformula.study.contract import offered
from tmleformula.study.estimands import ESTIMANDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STRENGTH_COLUMNS = ["outcome_r2", "treatment_r2", "rho", "change"]
_BOUND_COLUMNS = ["lower", "upper", "conf_low", "conf_high"]


@checking_methods
@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity:
    """What `TMLEResult.sensitivity` returns. It prints as a short report.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
    >>> res.sensitivity().robustness_value.round(1).to_dict()
    {'exercise': 0.3}
    """

    _confounding: method.Confounding
    _findings: report.Findings

    @property
    def robustness_value(self) -> pd.Series[float]:
        """The share, of both the outcome's and the treatment's, that brings the bound to 0."""
        return self._series(method.equal_shares(self._findings.strengths[0]))

    @property
    def robustness_value_ci(self) -> pd.Series[float]:
        """The share that brings the bound's confidence limit to 0."""
        return self._series(method.equal_shares(self._findings.strengths[1]))

    @property
    def e_value(self) -> pd.Series[float]:
        """The E-value of the risk ratio. It is NaN without arms, and a binary outcome or Surv()."""
        return self._series(self._findings.e_values[0])

    @property
    def e_value_ci(self) -> pd.Series[float]:
        """The E-value of the risk ratio's confidence limit that is nearer to 1."""
        return self._series(self._findings.e_values[1])

    @property
    def benchmarks(self) -> pd.DataFrame:
        """Each benchmark's strength, the change without it, and `bounds` at that strength.

        The bounds are NaN where a share had to be cut to 0 or 1.
        """
        table = self._findings.benchmarks.copy()
        return table.droplevel("term") if len(self._confounding.names) == 1 else table

    def bounds(self, outcome_r2: float, treatment_r2: float, rho: float = 1) -> pd.DataFrame:
        """The range of each effect under a hidden confounder of a given strength.

        Parameters
        ----------
        outcome_r2 : float
            The share of the outcome's residual variance that the confounder explains.
        treatment_r2 : float
            Its share of the variance of the true weights. For a dose, the share of the dose's
            residual variance that it explains.
        rho : float
            The correlation of the errors that it causes in the two models. 1 is the worst case.

        Returns
        -------
        pandas.DataFrame
            `estimate`, the bounds `lower` and `upper`, and their limits `conf_low` and `conf_high`.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.sensitivity().bounds(0.05, 0.05)[["lower", "upper"]].round().to_numpy().tolist()
        [[-4.0, -3.0]]
        """
        for name, value, least in (
            ("outcome_r2", outcome_r2, 0),
            ("treatment_r2", treatment_r2, 0),
            ("rho", rho, -1),
        ):
            if not (isinstance(value, Real) and least <= value <= 1):
                raise TMLEError(f"{name} must be one number from {least} to 1, not {value!r}.")
        confounding = self._confounding
        with computing():
            bounds = _bounds(confounding, method.strength(outcome_r2, treatment_r2, rho))
        return pd.DataFrame({"estimate": confounding.estimates, **bounds}, list(confounding.names))

    def plot(self, term: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw the contours of the bound that is nearer to 0, with the benchmarks.

        Parameters
        ----------
        term : str, optional
            Which of the result's rows, if it has several.
        ax : matplotlib.axes.Axes, optional
            By default, that of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.sensitivity("therapy").plot().get_title()
        'Upper bound on the effect of exercise'
        """
        names = self._confounding.names
        if term not in names and (term is not None or len(names) > 1):
            raise TMLEError(f"term must name the row to draw: {listed(map(repr, names), 12)}.")
        with computing():
            row = 0 if term is None else names.index(term)
            return plot_sensitivity(self._confounding, self._findings, row, ax)

    def __repr__(self) -> str:
        return report.as_text(self._confounding, self._findings)

    def _series(self, values: Array) -> pd.Series[float]:
        return pd.Series(values, list(self._confounding.names), float, copy=True)


def sensitivity(analysis: Analysis, benchmark: object, alpha: float) -> Sensitivity:
    check_alpha(alpha)
    _check_applies(analysis)
    wanted = _read_benchmarks(benchmark, analysis.study.covariates)
    # A ratio is 1 exactly where the difference is 0, so one confounder explains both away.
    difference = _on_scale(analysis, "ate") if analysis.options.estimand.is_ratio else analysis
    confounding = method.confounding_of(difference, alpha)
    rows: dict[tuple[str, str], Array] = {}
    for name, terms in wanted.items():
        found = method.benchmark(difference, confounding, terms)
        found |= _benchmark_bounds(confounding, found["outcome_r2"], found["treatment_r2"])
        rows |= {
            (name, term): row
            for term, row in zip(confounding.names, np.transpose([*found.values()]), strict=True)
        }
    index = pd.MultiIndex.from_tuples(list(rows), names=["benchmark", "term"])
    findings = report.Findings(
        labels=analysis.study.sample.labels,
        strengths=method.strengths_to_zero(confounding),
        e_values=_e_values(analysis, alpha),
        benchmarks=pd.DataFrame(
            list(rows.values()), index, _STRENGTH_COLUMNS + _BOUND_COLUMNS, float
        ),
        notes=tuple(report.notes(analysis, confounding)),
    )
    return Sensitivity(confounding, findings)


def _check_applies(analysis: Analysis) -> None:
    offered(analysis.design.confounding)
    if analysis.options.estimand.is_fraction:
        raise TMLEError(
            'sensitivity() bounds a difference, not a fraction. Call with_estimand("ate") first.'
        )
    if not analysis.options.estimand.is_contrast:
        raise TMLEError(
            'A mean has no null for a confounder to bring it to. Call with_estimand("ate") first.'
        )


def _on_scale(analysis: Analysis, estimand: str) -> Analysis:
    """Another estimand for the same population."""
    asked = analysis.options
    population = asked.estimand.population or asked.population
    fluctuation = None if asked.fluctuation == "clever" else asked.fluctuation
    return retargeted(
        analysis,
        replace(
            asked, estimand=ESTIMANDS[estimand], population=population, fluctuation=fluctuation
        ),
    )


def _bounds(confounding: method.Confounding, strengths: Array) -> dict[str, Array]:
    ends = (
        end(strengths, side) for end in (confounding.bound, confounding.limit) for side in (0, 1)
    )
    return dict(zip(_BOUND_COLUMNS, ends, strict=True))


def _benchmark_bounds(
    confounding: method.Confounding, outcome_r2: Array, treatment_r2: Array
) -> dict[str, Array]:
    """A share that was cut to 0 or 1 is not the benchmark's own, so it bounds nothing."""
    is_cut = np.isin([outcome_r2, treatment_r2], (0, 1)).any(axis=0)
    bounds = _bounds(confounding, method.strength(outcome_r2, treatment_r2))
    return {name: np.where(is_cut, np.nan, values) for name, values in bounds.items()}


def _e_values(analysis: Analysis, alpha: float) -> Array:
    """Of each risk ratio, and of its limit nearer to 1 (VanderWeele and Ding 2017)."""
    undefined = np.full((2, len(analysis.analytic.names)), np.nan)
    if not (analysis.study.sample.n_arms > 1 and analysis.study.sample.is_binary):
        return undefined
    try:
        log_ratios = _on_scale(analysis, "rr").analytic
    except EstimationError:  # A linear model's risk can be negative.
        return undefined
    ratios = np.exp(np.abs([log_ratios.estimate, np.clip(0, *log_ratios.limits(alpha))]))
    return np.asarray(ratios + np.sqrt(ratios * (ratios - 1)))


def _read_benchmarks(benchmark: Any, covariates: Covariates) -> dict[str, set[str]]:
    """For each benchmark's name, the models' terms that use any of its columns."""
    if benchmark is None:
        return {}
    known = dict.fromkeys(name for own in covariates.term_columns.values() for name in own)

    def as_list(given: Any) -> list[Any]:
        return list(given) if pd.api.types.is_list_like(given) else [given]

    groups = benchmark
    if not isinstance(benchmark, Mapping):
        groups = {" + ".join(map(str, as_list(entry))): entry for entry in as_list(benchmark)}
    terms = {}
    for label, entry in groups.items():
        names = as_list(entry)
        if not names or not all(isinstance(name, str) and name in known for name in names):
            had = f"Those are {listed(known, 12)}" if known else "This call had none"
            raise FormulaError(
                f"The benchmark {entry!r} is not a column of the covariates, or a list of them. "
                f'{had}. To take two together, write benchmark=[["x1", "x2"]].'
            )
        terms[str(label)] = {t for t, own in covariates.term_columns.items() if {*own} & {*names}}
    return terms
