"""A result's analysis again in each level of some variables, one variable at a time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, TMLEError
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.inference.joint import equal_groups, joint_test
from tmleformula.inference.sources import FromInfluence, infer
from tmleformula.sample.characteristics import Characteristic
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.further import check_has_learners
from tmleformula.study.run import Run, run


@dataclass(frozen=True)
class Subgroup:
    variable: str  # Empty for all the rows.
    level: str
    sizes: Array  # Of each arm, in rows with an outcome.
    estimates: tuple[Estimate, ...] = ()  # One for each repeat, or none if it is too thin.
    reason: str = ""  # Why it is.

    @property
    def suffix(self) -> str:
        return f":{self.variable}[{self.level}]" if self.variable else ""


def analyse_levels(analysis: Analysis, variables: Sequence[Characteristic]) -> list[Subgroup]:
    if analysis.study.groups is not None:
        raise TMLEError("subgroups() starts from the effect in all the rows. Fit without by=.")
    check_has_learners(analysis, "subgroups()")
    sample, found = analysis.study.sample, [_of("", "", analysis.runs[0])]
    for variable in variables:
        if not variable.levels:
            raise DataError(
                f"subgroups() needs groups, and {variable.name} is a number with "
                f"{len(np.unique(variable.values[variable.is_known])):,} values. Write "
                f"I({variable.name} > c), pd.qcut({variable.name}, 3) or C({variable.name})."
            )
        for code, level in enumerate(variable.levels):
            rows = np.flatnonzero(variable.is_known & (variable.values == code))
            within = f" in the group {variable.name} = {level}"
            labels = replace(sample.labels, group=len(found), within=within)
            own = replace(sample.take(rows), labels=labels)
            try:
                found.append(_of(variable.name, level, run(analysis.design, own, analysis.options)))
            except TMLEError as error:
                found.append(Subgroup(variable.name, level, _sizes(own), reason=str(error)))
    return found


def _of(variable: str, level: str, finished: Run) -> Subgroup:
    if not (np.nan_to_num(infer(finished.estimates).std_error, posinf=0) > 0).any():
        raise DataError(f"The estimate{finished.sample.labels.within} has no standard error.")
    return Subgroup(variable, level, _sizes(finished.sample), finished.estimates)


def _sizes(sample: Sample) -> Array:
    return sample.arm_totals(sample.observed).astype(int)


def joined(subgroups: Sequence[Subgroup]) -> FromInfluence:
    """Those that have estimates."""
    fitted = [own for own in subgroups if own.estimates]
    names = [name + own.suffix for own in fitted for name in own.estimates[0].names]
    by_repeat = zip(*(own.estimates for own in fitted), strict=True)
    return infer([stack(parts, as_alone=True).named(names) for parts in by_repeat])


def interaction_p_value(levels: Sequence[Subgroup], term: int) -> float:
    """That one of the result's rows is the same in all of a variable's levels that have it."""
    if (count := sum(bool(own.estimates) for own in levels)) > 1:
        inference = joined(levels)
        size = len(inference.names) // count
        with suppress(TMLEError):  # There may be more levels than clusters.
            matrix = equal_groups(count, len(inference.names))[term::size]
            return joint_test(inference, matrix, np.zeros(count - 1)).p_value
    return np.nan
