"""The plots. Shape or position carries every distinction, so they read in grey."""

from tmleformula.report.plots.balance import plot_balance
from tmleformula.report.plots.forest import plot_comparison, plot_effects
from tmleformula.report.plots.overlap import plot_overlap
from tmleformula.report.plots.residuals import plot_residuals

__all__ = ["plot_balance", "plot_comparison", "plot_effects", "plot_overlap", "plot_residuals"]
