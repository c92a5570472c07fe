"""Runs a design on one sample: trim, fit, choose the targeting, and estimate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tmleformula.arrays import blocks
from tmleformula.errors import DataError, EstimationError, TMLEError, counted
from tmleformula.inference.estimate import Estimate, Rule, stack
from tmleformula.nuisance.fit import Fits, Nuisances
from tmleformula.nuisance.fitting import fit_nuisances, split_into_folds
from tmleformula.nuisance.tasks import model_treatment
from tmleformula.sample.cells import MIN_ARM_ROWS, check_arms, check_clusters
from tmleformula.sample.record import Sample
from tmleformula.sample.small_levels import adapted_to_small_levels
from tmleformula.study.checking import Fitted, checked, excusing_glms, rooms_in
from tmleformula.study.contract import Options, Statistic, StudyDesign
from tmleformula.targeting.clever import Overlap, Weighting
from tmleformula.targeting.extrapolation import find_extrapolation
from tmleformula.targeting.fluctuation import choose_fluctuation

# The stratified jackknife refits everything without each cluster. With more clusters than this
# each is small, and one Newton step does as well.
_MAX_REPLICATES = 80


@dataclass(frozen=True)
class Run:
    """A design's work on one outcome, in one subgroup."""

    design: StudyDesign
    options: Options  # With every choice made.
    untrimmed: Sample
    sample: Sample
    nuisances: Nuisances
    overlap: Overlap | None  # None for a dose.
    estimates: tuple[Estimate, ...]  # One for each repeated cross-fit.

    def weighting(self) -> Weighting:
        """For diagnostics, from the predictions averaged over repeats."""
        return self.options.weighting(self.sample, self.nuisances.averaged())

    def apply(self, statistic: Statistic) -> tuple[Estimate, ...]:
        """A statistic of each repeat's fits, with the jackknife that a stratified design needs."""
        estimates = [
            statistic(self.sample, fits, replace(self.options, repeat=repeat))
            for repeat, fits in enumerate(self.nuisances.repeats)
        ]
        design = self.sample.units.design
        if (
            design.strata is not None
            and design.clusters
            and design.stratum_sizes.sum() <= _MAX_REPLICATES
            and self.options.vcov == "hc3"
            and self.options.learning.folds is None
        ):
            return (_stratified_jackknife(self, statistic, estimates[0]),)
        return tuple(estimates)

    def comparators(self) -> dict[str, tuple[Estimate, ...]]:
        """The familiar estimators. They are stacked, so that one jackknife serves them all."""
        names: list[str] = []

        def stacked(sample: Sample, fits: Fits, options: Options) -> Estimate:
            found = self.design.comparators(sample, fits, options)
            names[:] = found
            return stack(list(found.values()))

        repeats = self.apply(stacked)
        places = blocks(len(repeats[0]), len(repeats[0]) // len(names))
        return {
            name: tuple(estimate[own] for estimate in repeats)
            for name, own in zip(names, places, strict=True)
        }


def run(design: StudyDesign, sample: Sample, options: Options, twin: Run | None = None) -> Run:
    """`twin` is another outcome's run. If its rows and folds are these, so is its propensity."""
    check_arms(sample)
    options = design.prepare(sample, options)
    sample, nuisances = with_checked_models(design, sample, options, twin)
    kept = _trimmed(design, sample, options, MIN_ARM_ROWS)
    if nuisances is None or kept is not sample:
        nuisances = fit_sharing(design, kept, options, twin)
    check_clusters(kept)
    return targeted(Run(design, options, sample, kept, nuisances, None, ()), options)


def with_checked_models(
    design: StudyDesign, sample: Sample, options: Options, twin: Run | None
) -> tuple[Sample, Nuisances | None]:
    """The sample as it is to be fitted, and its fits if the checks have made those already."""
    learning, is_cross_fitted = options.learning, options.learning.folds is not None
    adapted = partial(adapted_to_small_levels, has_default_family=learning.family is None)
    on_all_rows = replace(options, learning=learning.on_all_rows())

    def refit(wider: Sample) -> Fitted:
        own = adapted(wider, is_cross_fitted=False)
        return [(own, fit_sharing(design, own, on_all_rows, None if is_cross_fitted else twin))]

    if models := learning.checked_in(sample):
        with excusing_glms(learning):
            sample, fitted = checked(sample, refit, models, partial(rooms_in, sample))
            if not is_cross_fitted:
                return fitted[0]
    return adapted(sample, is_cross_fitted=is_cross_fitted), None


def targeted(fitted: Run, options: Options) -> Run:
    """Estimate from a run's fits, under options that may ask for another estimand."""
    sample, weighting, overlap = fitted.sample, None, None
    if sample.dose is None:
        weighting = options.weighting(sample, fitted.nuisances.averaged())
        overlap = weighting.overlap
        if (is_empty := ~(overlap.effective_sizes > 0)).any():
            raise EstimationError(
                f"No row of the arm {sample.labels.arm(int(is_empty.argmax()))}"
                f"{sample.labels.within} is like enough others to check its prediction by."
            )
        is_one_difference = options.estimand.is_difference and sample.n_arms == 2
        default = choose_fluctuation(overlap, is_one_difference=is_one_difference)
        gaps = fitted.design.gaps(sample, weighting.fits, options)
        options = replace(
            options,
            fluctuation=options.fluctuation or default,
            extrapolation=find_extrapolation(weighting, gaps),
        )
    reusing = replace(fitted, options=replace(options, chosen_by=weighting))
    estimates = reusing.apply(fitted.design.estimate)
    return replace(fitted, options=options, overlap=overlap, estimates=estimates)


def rerun(original: Run, sample: Sample, statistic: Statistic) -> list[Estimate]:
    """A statistic's values on other rows or weights, with the original's choices held fixed.

    Their influence values are the cheapest ones, and are not to be used.
    """
    design, options = original.design, original.options
    options = replace(options, vcov="eif", learning=replace(options.learning, n_jobs=1))
    check_arms(sample, min_rows=1)
    kept = _trimmed(design, sample, design.prepare(sample, options), min_rows=1)
    repeats = fit_sharing(design, kept, options).repeats
    unclustered = replace(kept, units=kept.units.unclustered())
    return [statistic(unclustered, fits, options) for fits in repeats]


def _trimmed(design: StudyDesign, sample: Sample, options: Options, min_rows: int) -> Sample:
    """The rows in which every arm's probability is at least `trim`."""
    if options.trim is None:
        return sample
    fits = fit_nuisances([model_treatment(sample)], sample, options.learning).averaged()
    kept = sample.take(np.flatnonzero(fits["treatment"].predictions.min(axis=0) >= options.trim))
    try:
        check_arms(kept, min_rows)
        design.prepare(kept, options)
    except DataError as error:
        left = counted(kept.n_rows, "row")
        raise DataError(f"trim={options.trim:g} leaves {left}. {error}") from None
    return kept


def fit_sharing(
    design: StudyDesign, sample: Sample, options: Options, twin: Run | None = None
) -> Nuisances:
    """The design's nuisances, with the propensity of `twin` if that is what a fit would give."""
    tasks, learning = design.tasks(sample, options), options.learning
    if twin is not None and _have_one_propensity(twin.sample, sample, options):
        others = fit_nuisances([t for t in tasks if t.name != "treatment"], sample, learning)
        nuisances = twin.nuisances.only("treatment").joined(others)
    else:
        nuisances = fit_nuisances(tasks, sample, learning)
    return design.more_fits(sample, nuisances, options)


def _have_one_propensity(first: Sample, second: Sample, options: Options) -> bool:
    if not (
        np.array_equal(first.units.positions, second.units.positions)
        and np.array_equal(first.arm, second.arm)
        and np.array_equal(first.weights, second.weights)
        and first.treatment_design.equals(second.treatment_design)
    ):
        return False
    return options.learning.folds is None or np.array_equal(
        split_into_folds(first, options.learning), split_into_folds(second, options.learning)
    )


def _stratified_jackknife(original: Run, statistic: Statistic, estimate: Estimate) -> Estimate:
    """Give an estimate the influence values that its refits without each cluster imply."""

    def with_pair(estimate: Estimate) -> Estimate:
        is_ratio = Rule.ANDERSON_RUBIN in estimate.rules
        pair = estimate.pair if is_ratio and estimate.pair else ()
        return stack([replace(estimate, pair=None), *pair])

    sample, size, whole = original.sample, len(estimate), with_pair(estimate)
    untrimmed = replace(original, options=replace(original.options, trim=None))
    changes = {}
    for cluster, factors in sample.units.jackknife_weights():
        rows = np.flatnonzero(factors)
        try:
            (replicate,) = rerun(untrimmed, sample.take(rows, factors[rows]), statistic)
            changes[cluster] = with_pair(replicate).value - whole.value
        except TMLEError:
            return estimate  # Without every refit, the one step is all there is.
    influence = sample.units.jackknife_influence(whole.row_influence(), changes)
    whole = replace(whole, influence=(influence,))
    pair = (whole[size : 2 * size], whole[2 * size :]) if len(whole) > size else estimate.pair
    return replace(whole[:size], pair=pair)
