"""A `Task`: one model to fit, and what it is to predict."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tmleformula.arrays import Array, Selection, own_arm
from tmleformula.design_matrix import Design
from tmleformula.nuisance.families import Family


class Predicts(Enum):
    EACH_ARM = auto()  # The response's mean with every row set to each arm: at `design.arms`.
    EACH_CLASS = auto()  # The probability of each value of the response, which is the arm.
    AS_OBSERVED = auto()  # The response's mean at the design as it is.


@dataclass(frozen=True)
class Ridge:
    """For a trial's outcome model, whose covariates are there only to remove noise."""

    spared: str  # The term of the blocks.
    clusters: Array | None


@dataclass(frozen=True)
class Task:
    """A nuisance has one prediction per arm and row. Its tasks each supply some of the arms.

    An arm that no task supplies has a constant response, and that is its prediction.
    """

    name: str  # The nuisance's: "outcome", "treatment", "missing" or "first stage".
    model: str  # Whose terms it has: "outcome", "treatment" or "missing".
    learner: str  # Whose learners it takes, likewise.
    design: Design
    family: Family
    response: Array
    weights: Array  # 0 on the rows that are predicted but not fitted.
    arm: Array
    predicts: Predicts
    supplies: Array  # For each arm, whether it takes this task's predictions.
    is_class: bool  # Whether the response is a class, and not an amount.
    is_inverted: bool = False  # Whether one over a prediction becomes a weight.
    shrinks: bool = False  # Whether a GLM's slopes are shrunk, for want of events.
    unshrunk: tuple[str, ...] = ()  # The factors that are spared that.
    penalty: Array | None = None  # For each column, lambda in lambda * coefficient^2 / 2.
    ridge: Ridge | None = None
    known: Array | None = None  # The predictions, if the study's design gives them.

    @property
    def n_outputs(self) -> int:
        """How many predictions the model makes for each row."""
        return 1 if self.predicts is Predicts.AS_OBSERVED else len(self.supplies)

    def designs(self, design: Design) -> list[Design]:
        """The versions to predict at, of some rows of this task's design."""
        if self.predicts is Predicts.EACH_ARM:
            return [design.in_arm(arm) for arm in range(self.n_outputs)]
        return [design]

    def fitted_means(self, predictions: Array, rows: Selection = slice(None)) -> Array:
        """From the outputs for some rows, their means as the family has them: (width, rows)."""
        if self.predicts is Predicts.EACH_ARM:
            return own_arm(predictions, self.arm[rows])[None]
        return predictions[1:] if self.predicts is Predicts.EACH_CLASS else predictions

    def own_fit(self, predictions: Array) -> Array:
        """For a class, the probability given to the row's own. For an amount, its prediction."""
        if self.predicts is Predicts.EACH_CLASS:
            return own_arm(predictions, self.response)
        mean: Array = self.fitted_means(predictions)[0]
        return np.where(self.response == 1, mean, 1 - mean) if self.is_class else mean
