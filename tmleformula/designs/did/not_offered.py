"""What the result of `tmle` has and that of `tmle_did` lacks, and why."""

from __future__ import annotations

from tmleformula.errors import TMLEError

_OF_EACH_CELL = "each cohort and period has its own rows and models. See the summary's notes"

NOT_OFFERED = {
    "bootstrap": "a resample can lose a small cohort. The default standard error is a jackknife",
    "with_estimand": "parallel trends identify only a difference, and only for the treated",
    "plot_comparison": "the estimators are compared in a table. Use compare()",
    "influence": "influence values lack the noise of a lone unit. Use cov_params() or t_test()",
    **dict.fromkeys(
        ("heterogeneity", "plot_heterogeneity"),
        "each cell has its own effects. Use by_cohort(), or by=",
    ),
    **dict.fromkeys(
        (
            "strategies",
            "dose_response",
            "plot_dose_response",
            "quantiles",
            "plot_quantiles",
            "mediation",
        ),
        "parallel trends identify only a difference in means, for the treated",
    ),
    **dict.fromkeys(
        ("baseline_table", "effect_table", "flow_table", "subgroups"),
        "its rows are units in periods, and not arms. See the summary, by_cohort() and by=",
    ),
    **dict.fromkeys(("randomization_test", "attrition_bounds"), "nothing was assigned at random"),
    **dict.fromkeys(
        ("first_stage", "reduced_form", "compliers", "overid_test"), "it has no instrument"
    ),
    **dict.fromkeys(("plot_balance", "plot_overlap", "plot_residuals"), _OF_EACH_CELL),
    **dict.fromkeys(
        ("predictions", "learner_weights", "outcome_fit", "treatment_fit"), _OF_EACH_CELL
    ),
}


class NotOfferedError(TMLEError, AttributeError):
    """A refusal that `hasattr`, and `getattr` with a default, take for a missing attribute."""
