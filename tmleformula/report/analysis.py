"""The `Analysis`: a finished call, which every report reads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from tmleformula.estimation.bootstrap import Procedure
from tmleformula.estimation.diagnostics import Overlap, overlap
from tmleformula.estimation.effects import Effects, problems
from tmleformula.estimation.estimands import Estimand
from tmleformula.estimation.inference import Percentile, Wald
from tmleformula.estimation.population import Problem
from tmleformula.nuisance.fit import Fit, Nuisances
from tmleformula.sample.record import Sample


@dataclass(frozen=True)
class Analysis:
    procedure: Procedure
    sample: Sample  # After any trimming.
    index: pd.Index[Any]
    row_notes: tuple[str, ...]
    nuisances: Nuisances
    effects: Effects
    bootstrap: Percentile | None = None

    @property
    def inference(self) -> Wald:
        return self.bootstrap or self.effects.inference

    @property
    def estimand(self) -> Estimand:
        return self.procedure.targeting.estimand

    @property
    def row_names(self) -> list[str]:
        return self.estimand.row_names(self.sample.labels)

    @property
    def title(self) -> str:
        if self.sample.uptake is not None:
            return "LATE"
        is_risk_ratio = self.estimand.name == "rr" and self.sample.is_binary
        return "Risk ratio" if is_risk_ratio else self.estimand.title

    @property
    def cov_type(self) -> str:
        name = "bootstrap" if self.bootstrap else self.procedure.targeting.vcov.upper()
        return name if self.sample.clusters is None else f"cluster {name}"

    def problem(self) -> Problem:
        """The outcome's problem, for diagnostics."""
        fits = {name: Fit(self.nuisances.predictions(name)) for name in self.nuisances.models}
        return problems(self.sample, fits, self.procedure.targeting)[0]

    @cached_property
    def overlap(self) -> Overlap:
        return overlap(self.problem())
