"""The `Analysis`: a design run in each subgroup, with the estimates joined."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import EstimationError, naming
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.inference.intervals import Inference
from tmleformula.inference.sources import FromInfluence, infer
from tmleformula.inference.units import Units
from tmleformula.nuisance.fit import Fits, Learning, mean_over_repeats
from tmleformula.nuisance.learners import Learner
from tmleformula.sample.build import Groups, Study
from tmleformula.sample.record import Sample
from tmleformula.study.contract import Options, Statistic, StudyDesign
from tmleformula.study.run import Run, run, targeted


@dataclass(frozen=True)
class Analysis:
    """A finished call for one outcome. It is all that the reports read."""

    study: Study
    options: Options  # As asked.
    runs: tuple[Run, ...]  # One for each subgroup.
    analytic: FromInfluence
    resampled: Inference | None = None

    @property
    def design(self) -> StudyDesign:
        return self.runs[0].design

    @property
    def inference(self) -> Inference:
        return self.resampled or self.analytic

    @property
    def units(self) -> Units:
        """The rows used, after any trimming."""
        return self.analytic.repeats[0].units

    def apply(self, statistic: Statistic) -> FromInfluence:
        """Any statistic of a run's fits, in every subgroup."""
        return infer(joined_groups([own.apply(statistic) for own in self.runs], self.study.groups))

    def by_row(
        self, columns: Callable[[Sample, Fits, Options], dict[str, Array]]
    ) -> dict[str, Array]:
        """Values for each row used, from its own subgroup's fits, averaged over repeats."""
        whole: dict[str, Array] = {}
        for own in self.runs:
            repeats = [columns(own.sample, fits, own.options) for fits in own.nuisances.repeats]
            places = own.sample.units.places_in(self.units)
            for name in repeats[0]:
                if name not in whole:
                    whole[name] = np.full(self.units.n_rows, np.nan)
                whole[name][places] = mean_over_repeats([values[name] for values in repeats])
        return whole


def analyse(
    design: StudyDesign, study: Study, options: Options, twin: Analysis | None = None
) -> Analysis:
    """Each subgroup is analysed by itself. `twin` is the analysis of another outcome."""
    options, groups = design.prepare(study.sample, options), study.groups
    runs = []
    for group, sample in enumerate(subgroups(study)):
        with naming_group(sample):
            other = twin.runs[group] if twin and group < len(twin.runs) else None
            runs.append(_without_estimators(run(design, sample, options, other)))
    options = replace(options, learning=_names_only(options.learning))
    return Analysis(study, options, tuple(runs), _inference(runs, groups))


def retargeted(analysis: Analysis, options: Options) -> Analysis:
    """The analysis of another estimand or population, from the same fits."""
    options, runs = analysis.design.prepare(analysis.study.sample, options), []
    for own in analysis.runs:
        with naming_group(own.sample):
            runs.append(targeted(own, analysis.design.prepare(own.untrimmed, options)))
    return Analysis(analysis.study, options, tuple(runs), _inference(runs, analysis.study.groups))


def compare(analysis: Analysis) -> dict[str, Inference]:
    """The familiar estimators' inference, and then TMLE's."""
    by_group = [own.comparators() for own in analysis.runs]
    found = {
        name: infer(joined_groups([own[name] for own in by_group], analysis.study.groups))
        for name in by_group[0]
    }
    return {**found, "TMLE": analysis.inference}


def subgroups(study: Study) -> Iterator[Sample]:
    sample, groups = study.sample, study.groups
    if groups is None:
        yield sample
        return
    for group, rows in enumerate(groups.rows()):
        yield replace(sample.take(rows), labels=groups.labels(sample.labels, group))


def naming_group(sample: Sample) -> AbstractContextManager[None]:
    within = sample.labels.within
    return naming(within, f"This arose{within}, which is fitted by itself.")


def joined_groups(by_group: Sequence[Sequence[Estimate]], groups: Groups | None) -> list[Estimate]:
    """For each repeat, the subgroups' estimates as one."""
    if groups is None:
        return list(by_group[0])
    return [
        stack(
            [e.named([name + groups.suffix(g) for name in e.names]) for g, e in enumerate(parts)],
            as_alone=True,
        )
        for parts in zip(*by_group, strict=True)
    ]


def _inference(runs: Sequence[Run], groups: Groups | None) -> FromInfluence:
    inference = infer(joined_groups([own.estimates for own in runs], groups))
    is_finite = np.isfinite(inference.estimate).all() and np.isfinite(inference.covariance).all()
    if not (is_finite and ((inference.std_error > 0) | inference.follows(Rule.RISK)).all()):
        raise EstimationError(
            "The estimate or its standard error is not a finite, positive number. The outcome may "
            "be too large to square, or some weights extreme: rescale it, or set propensity_bound."
        )
    return inference


def _without_estimators(finished: Run) -> Run:
    options = finished.options
    return replace(finished, options=replace(options, learning=_names_only(options.learning)))


def _names_only(learning: Learning) -> Learning:
    """A user's estimators may not pickle, and may change, so a result keeps only their names."""
    learners = {key: tuple(Learner(x.name) for x in own) for key, own in learning.learners.items()}
    return replace(learning, learners=learners)
