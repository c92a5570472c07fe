"""Targeted maximum likelihood estimation from a formula, as easy as OLS."""

from tmleformula import datasets
from tmleformula.api.did import tmle_did
from tmleformula.api.longitudinal import tmle_longitudinal
from tmleformula.api.tmle import tmle
from tmleformula.designs.did.bounds import TrendSensitivity
from tmleformula.designs.did.result import DiDResult, EventStudy
from tmleformula.designs.longitudinal.result import LongitudinalResult
from tmleformula.designs.survival.result import SurvivalResult
from tmleformula.errors import DataError, EstimationError, FormulaError, OverlapWarning, TMLEError
from tmleformula.report.layout import Summary
from tmleformula.report.paper.table import PaperTable
from tmleformula.results.estimates import Estimates
from tmleformula.results.pooling import pool
from tmleformula.results.robustness.table import Robustness
from tmleformula.results.sensitivity import Sensitivity
from tmleformula.results.subgroups import Subgroups
from tmleformula.results.tables import table_stats
from tmleformula.results.tmle import TMLEResult
from tmleformula.results.trials import RandomizationTest

__version__ = "0.3.0"

__all__ = [
    "DataError",
    "DiDResult",
    "Estimates",
    "EstimationError",
    "EventStudy",
    "FormulaError",
    "LongitudinalResult",
    "OverlapWarning",
    "PaperTable",
    "RandomizationTest",
    "Robustness",
    "Sensitivity",
    "Subgroups",
    "Summary",
    "SurvivalResult",
    "TMLEError",
    "TMLEResult",
    "TrendSensitivity",
    "datasets",
    "pool",
    "table_stats",
    "tmle",
    "tmle_did",
    "tmle_longitudinal",
]
