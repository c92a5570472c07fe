"""Each estimand, as arithmetic on arm means, and the population that it is for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.errors import DataError, EstimationError, TMLEError, listed
from tmleformula.formula.quoting import as_code
from tmleformula.inference.estimate import Estimate, Rule
from tmleformula.sample.cells import contrast_df
from tmleformula.sample.columns import level_name
from tmleformula.sample.record import Labels, Sample
from tmleformula.sample.variables import Variable
from tmleformula.targeting.clever import EVERYONE, Population


@dataclass(frozen=True)
class Estimand:
    name: str
    title: str
    description: str
    population: str | None = None  # The one that its name implies.
    scale: Callable[[Estimate], Estimate] | None = None  # Applied to each mean first.
    is_contrast: bool = True
    of_risks: Rule = Rule.RISK_DIFFERENCE  # The rule of a contrast whose means are probabilities.

    @property
    def is_ratio(self) -> bool:
        return self.scale is not None

    @property
    def is_difference(self) -> bool:
        return self.is_contrast and not self.is_ratio and not self.is_fraction

    @property
    def is_fraction(self) -> bool:
        return self.name == "paf"

    def names(self, labels: Labels) -> list[str]:
        return self._names(labels.treatment)

    def _names(self, treatment: Variable) -> list[str]:
        if self.is_fraction:
            return [treatment.name]
        if self.is_contrast:
            return list(treatment.effect_names)
        return [f"{treatment.name}[{level}]" for level in treatment.levels]

    def of(
        self,
        means: Estimate,
        sample: Sample,
        vcov: str,
        *,
        are_risks: bool,
        suffixes: Sequence[str] = ("",),
    ) -> Estimate:
        """From each arm's mean, or from its several means, which `suffixes` name."""
        df = np.minimum(contrast_df(sample, vcov), sample.units.df) if self.is_contrast else None
        as_risks = are_risks and vcov == "hc3"
        return self.of_levels(means, sample.labels.treatment, suffixes, as_risks=as_risks, df=df)

    def of_levels(
        self,
        means: Estimate,
        treatment: Variable,
        suffixes: Sequence[str],
        *,
        as_risks: bool,
        df: Array | None = None,
    ) -> Estimate:
        """A ratio is left as its logarithm. `as_risks` gives intervals that suit probabilities."""
        places = np.arange(len(means)).reshape(-1, len(suffixes))
        names = tuple(name + suffix for suffix in suffixes for name in self._names(treatment))
        if not self.is_contrast:
            return (
                means[places.T.ravel()].named(names).with_rule(Rule.RISK if as_risks else Rule.WALD)
            )
        pair = (means[places[1:].T.ravel()], means[places[0].repeat(len(places) - 1)])
        others, reference = pair if self.scale is None else map(self.scale, pair)
        contrasts = (others - reference).named(names)
        contrasts = contrasts if df is None else replace(contrasts, df=np.tile(df, len(suffixes)))
        if as_risks:
            return contrasts.with_rule(self.of_risks, pair)
        return contrasts.with_rule(Rule.LOG if self.is_ratio else Rule.WALD)


ESTIMANDS = {
    estimand.name: estimand
    for estimand in (
        Estimand("ate", "ATE", "average effect"),
        Estimand("att", "ATT", "average effect", population="treated"),
        Estimand("atc", "ATC", "average effect", population="controls"),
        Estimand(
            "rr",
            "Ratio of means",
            "ratio of the arms' means",
            scale=Estimate.log,
            of_risks=Rule.RISK_RATIO,
        ),
        Estimand(
            "or",
            "Odds ratio",
            "marginal odds ratio",
            scale=Estimate.logit,
            of_risks=Rule.ODDS_RATIO,
        ),
        Estimand("means", "Means", "mean outcome under each arm", is_contrast=False),
        Estimand("rd", "Risk difference", "difference of risks"),
        Estimand("paf", "Attributable fraction", "share of the mean outcome that is attributable"),
        Estimand("slope", "Slope", "average effect of one more unit"),
        Estimand("rmst", "RMST difference", "difference in restricted mean survival time"),
    )
}


def find_population(estimand: Estimand, population: object, labels: Labels) -> Population:
    """The population that the estimand's name implies, or that `population` names."""
    asked = f"population={population!r}"
    if estimand.population is not None:
        asked = f'estimand="{estimand.name}"'
        if population not in (None, estimand.population):
            raise TMLEError(
                f"{asked} is the effect on the {estimand.population}, which contradicts "
                f"population={population!r}. Leave one of them out."
            )
        population = estimand.population
    exposure, word = labels.exposure, str(population).lower()
    if population is None or word == "everyone":
        return EVERYONE
    if word != "overlap" and level_name(population) in exposure.levels and not estimand.population:
        return Population(exposure.levels.index(level_name(population)))
    if word not in ("treated", "controls", "overlap"):
        raise TMLEError(
            f"{asked} is not known. Use 'everyone', 'treated', 'controls', 'overlap', or an arm "
            f"of {exposure.name}: {listed(map(repr, exposure.levels), 12)}."
        )
    if len(exposure.levels) > 2:
        raise TMLEError(
            f"{asked} is ambiguous with the {len(exposure.levels)} arms of {exposure.name}. Keep "
            f"the rows of two arms, or name one, as in population={exposure.levels[-1]!r}."
        )
    if word == "overlap":
        return Population(is_overlap=True)
    if not exposure.reference_is_known:
        raise TMLEError(
            f"{asked} must know who was treated, and {exposure.name} has the labels "
            f"{listed(map(repr, exposure.levels))}. Name the control arm with reference=."
        )
    return Population(int(word == "treated"))


def check_suits_outcome(estimand: Estimand, sample: Sample) -> None:
    """Refuse an estimand that has no meaning for this outcome."""
    name = sample.labels.outcome
    needs_risks = estimand.name in ("or", "rd")
    if (
        (estimand.is_ratio or estimand.is_fraction or needs_risks)
        and sample.outcome_values
        and not sample.is_binary
    ):
        low, high = map(level_name, sample.outcome_values)
        raise DataError(
            f"{name} takes the two values {low} and {high}, so its means depend on that coding. "
            f"For risks, write I({as_code(name)} == {high})."
        )
    if needs_risks and not sample.is_binary:
        kind, other = ("ratio", "rr") if estimand.is_ratio else ("difference", "ate")
        raise DataError(
            f'estimand="{estimand.name}" needs a binary outcome, and {name} is continuous. '
            f'For a {kind} of means, use estimand="{other}".'
        )


def check_positive(means: Estimate, sample: Sample) -> None:
    """Refuse a ratio of means that are not all positive."""
    has_positive = sample.arm_totals(sample.observed_weights * (sample.outcome > 0)) > 0
    if not (is_positive := (means.value > 0) & has_positive).all():
        arm, labels = int(np.argmin(is_positive)), sample.labels
        raise EstimationError(
            f"A ratio needs positive means, and the mean of {labels.outcome} under "
            f"{labels.arm(arm)}{labels.within} is {min(means.value[arm], 0):.4g}. "
            'Use estimand="ate".'
        )
