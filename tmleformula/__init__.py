"""Targeted maximum likelihood estimation from a formula, as easy as OLS."""

from tmleformula import datasets
from tmleformula.api import tmle
from tmleformula.errors import DataError, EstimationError, FormulaError, OverlapWarning, TMLEError
from tmleformula.report.layout import Summary
from tmleformula.result import TMLEResult

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "EstimationError",
    "FormulaError",
    "OverlapWarning",
    "Summary",
    "TMLEError",
    "TMLEResult",
    "datasets",
    "tmle",
]
