"""A paper's tables, each in one call."""

from __future__ import annotations

from tmleformula.inference.intervals import check_alpha
from tmleformula.keywords import callers_names
from tmleformula.parallel import computing
from tmleformula.report import frames
from tmleformula.report.flow import flow_table
from tmleformula.report.paper.baseline import baseline_table
from tmleformula.report.paper.effects import effect_table
from tmleformula.report.paper.table import PaperTable
from tmleformula.results.analysed import Analysed
from tmleformula.results.subgroups import Subgroups, subgroups
from tmleformula.sample import characteristics
from tmleformula.study.randomization import trial_of


class WithTables(Analysed):
    def flow_table(self) -> PaperTable:
        """How many of the table's rows were dropped, why, and from which arm.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.flow_table().frame()["Total"].to_dict()
        {'In the table': 1000, 'Analysed': 1000}
        """
        return flow_table(self._analysis)

    def baseline_table(self, terms: str | None = None, tests: bool = False) -> PaperTable:
        """Who is in each arm: counts, means or shares, gaps, and standardised differences.

        Parameters
        ----------
        terms : str, optional
            Variables such as ``"age + C(region) + I(bmi > 30)"``, in any of the table's columns.
            By default each column of the covariates.
        tests : bool
            For a trial, whether to add a randomisation test of each variable, and of all together.

        Returns
        -------
        PaperTable

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> list(res.baseline_table().frame().index.get_level_values("variable"))
        ['N', 'sex', 'therapy', 'antidepressant']
        """
        analysis, caller = self._analysis, callers_names()
        frames.require_arms(analysis, "baseline_table()")
        if tests:
            trial_of(analysis, "A test of balance")
        with computing():
            if terms is None:
                variables = characteristics.of_covariates(analysis.study)
            else:
                variables = characteristics.of_terms(
                    analysis.study, terms, "baseline_table()", caller
                )
            return baseline_table(analysis, variables, has_tests=bool(tests))

    def effect_table(self, alpha: float = 0.05) -> PaperTable:
        """Each arm's risk, rate or mean, and then their difference and their ratio.

        Risks also get the number needed to treat, and ``Surv()`` a section for each horizon. An
        outcome ``I(events / years)`` with ``weights="years"`` is a rate.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("I(depression > 20) ~ exercise | .", datasets.exercise_depression())
        >>> list(res.effect_table().frame().index.unique("measure"))[1:]
        ['Risk difference', 'Risk ratio', 'Number needed to treat']
        """
        check_alpha(alpha)
        with computing():
            return effect_table([self._analysis], alpha)

    def subgroups(self, terms: str) -> Subgroups:
        """The effect in each level of some variables, one variable at a time.

        Parameters
        ----------
        terms : str
            Variables such as ``"sex + I(age > 65)"``, in any of the table's columns. Each level
            is analysed by itself, as under `by`.

        Returns
        -------
        Subgroups
            `Estimates` that print as a table, and whose `plot_effects` is a forest plot.

        Examples
        --------
        >>> from tmleformula import datasets, tmle
        >>> res = tmle("depression ~ exercise | .", datasets.exercise_depression())
        >>> res.subgroups("sex + therapy").frame().shape
        (5, 9)
        """
        analysis, caller = self._analysis, callers_names()
        with computing():
            variables = characteristics.of_terms(analysis.study, terms, "subgroups()", caller)
            return subgroups(analysis, variables)
