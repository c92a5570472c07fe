"""`table_stats`: the lines at the foot of a paper's regression table."""

from __future__ import annotations

from collections.abc import Iterable

from tmleformula.keywords import checking_keywords
from tmleformula.report import baseline
from tmleformula.results.outcomes import SeveralOutcomes
from tmleformula.results.tmle import TMLEResult


@checking_keywords
def table_stats(results: Iterable[object]) -> dict[str, list[str]]:
    """The reference arm's observed mean, and each arm's events, for each column of a table.

    Parameters
    ----------
    results : iterable
        The table's models, in order. A model without arms, or from another package, gets "-".

    Returns
    -------
    dict
        For the `custom_model_stats` of maketables' `ETable`. The events are there if any
        outcome is binary.

    Examples
    --------
    >>> from tmleformula import datasets, tmle
    >>> res = tmle("therapy ~ exercise | sex", datasets.exercise_depression())
    >>> list(table_stats([res]))
    ['Reference mean', 'Events (reference)', 'Events (treated)']
    """
    each = ([r[name] for name in r] if isinstance(r, SeveralOutcomes) else [r] for r in results)
    columns = [_stats(result) for own in each for result in own]
    labels = dict.fromkeys(label for column in columns for label in column)
    return {label: [column.get(label, "-") for column in columns] for label in labels}


def _stats(result: object) -> dict[str, str]:
    """maketables does not escape these, so they hold no text of the user's."""
    if not (isinstance(result, TMLEResult) and result._analysis.design.has_arm_means):
        return {}
    sample = baseline.rows_used(result._analysis)
    stats = {"Reference mean": baseline.figure(baseline.observed_mean(sample))}
    if sample.is_binary:
        reference, *others = baseline.events(sample).values()
        stats |= {"Events (reference)": reference, "Events (treated)": ", ".join(others)}
    return stats
