"""Each estimand, as arithmetic on arm means. To add one, add it to `ESTIMANDS`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tmleformula.errors import DataError, EstimationError, TMLEError, listed
from tmleformula.estimation.estimate import Estimate
from tmleformula.sample.record import Labels, Sample
from tmleformula.sample.variables import level_name


@dataclass(frozen=True)
class Estimand:
    name: str
    title: str
    description: str
    among: int | None = None  # The arm that is the population, or None for everyone.
    scale: str | None = None  # The method of `Estimate` that transforms each mean first.
    is_contrast: bool = True

    @property
    def is_ratio(self) -> bool:
        return self.scale is not None

    @property
    def is_difference(self) -> bool:
        return self.is_contrast and not self.is_ratio

    def of(self, means: Estimate) -> Estimate:
        """The rows of the result, from means (groups, arms). A ratio is left as its logarithm."""
        scaled: Estimate = means if self.scale is None else getattr(means, self.scale)()
        return (scaled[:, 1:] - scaled[:, :1] if self.is_contrast else scaled).flat()

    def row_names(self, labels: Labels) -> list[str]:
        treatment = labels.treatment
        if self.is_contrast:
            return labels.in_each_group(treatment.effect_names)
        return labels.in_each_group([f"{treatment.name}[{level}]" for level in treatment.levels])


ESTIMANDS = {
    estimand.name: estimand
    for estimand in (
        Estimand("ate", "ATE", "average effect"),
        Estimand("att", "ATT", "average effect", among=1),
        Estimand("atc", "ATC", "average effect", among=0),
        Estimand("rr", "Ratio of means", "ratio of the arms' means", scale="log"),
        Estimand("or", "Odds ratio", "marginal odds ratio", scale="logit"),
        Estimand("means", "Means", "mean outcome under each arm", is_contrast=False),
    )
}


def check_answerable(estimand: Estimand, sample: Sample) -> None:
    """Refuse an estimand that has no meaning for this sample."""
    labels, asked = sample.labels, f'estimand="{estimand.name}"'
    treatment = labels.treatment
    if labels.instrument is not None and estimand.name != "ate":
        raise TMLEError(
            f"{asked} cannot be combined with an instrument, which identifies only the average "
            "effect among compliers (the LATE). Leave estimand out."
        )
    if estimand.among is not None and sample.n_arms > 2:
        raise TMLEError(
            f"{asked} is ambiguous with the {sample.n_arms} arms of {treatment.name}. Keep the "
            'rows of two arms, or use estimand="ate".'
        )
    if estimand.among is not None and not treatment.reference_is_known:
        raise TMLEError(
            f"{asked} must know who was treated, and {treatment.name} has the labels "
            f"{listed(map(repr, treatment.levels))}. Name the control arm with reference=."
        )
    if estimand.is_ratio and sample.outcome_values and not sample.is_binary:
        low, high = map(level_name, sample.outcome_values)
        raise DataError(
            f"{labels.outcome} takes the two values {low} and {high}, so a ratio of its means "
            f"depends on that coding. For a ratio of risks write I({labels.outcome} == {high})."
        )
    if estimand.scale == "logit" and not sample.is_binary:
        raise DataError(
            f"An odds ratio needs a binary outcome, and {labels.outcome} is continuous. "
            'For a ratio of means, use estimand="rr".'
        )


def check_positive(means: Estimate, sample: Sample) -> None:
    """Refuse a ratio of means that are not all positive."""
    has_positive = sample.cell_totals(sample.observed_weights * (sample.outcome > 0)) > 0
    for group, arm in np.argwhere(~((means.value > 0) & has_positive)):
        mean = min(means.value[group, arm], 0)
        raise EstimationError(
            f"A ratio needs positive means, and the mean of {sample.labels.outcome} under "
            f'{sample.labels.cell(group, arm)} is {mean:.4g}. Use estimand="ate".'
        )
