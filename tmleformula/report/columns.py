"""A result as a column of a paper's table, in maketables' `ETable` or in `summary_col`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tmleformula.inference.intervals import Inference
from tmleformula.report import frames
from tmleformula.report.caption import Caption

_FIRST_STAGE = "First-stage F"


def foot(inference: Inference, caption: Caption) -> dict[str, str]:
    """The lines under a column of `summary_col`, which writes fixed effects so itself."""
    lines = {f"{name} FE": "Yes" for name in caption.origin.fixed_effects}
    if clusters := caption.origin.clusters:
        lines["Clusters"] = ", ".join(f"{count:,} of {name}" for name, count in clusters)
    return lines | _cautions(inference, caption)


def _cautions(inference: Inference, caption: Caption) -> dict[str, str]:
    """What an estimate, its standard error and its stars do not show. None is the user's text."""
    lines = {}
    if (nulls := inference.natural(inference.null)).any():
        lines["Stars test against"] = "; ".join(
            f"{null:g}" for null in (nulls if np.ptp(nulls) else nulls[:1])
        )
    if first_stages := caption.origin.first_stages:
        lines[_FIRST_STAGE] = "; ".join(f"{strength:,.1f}" for strength in first_stages)
        limits = frames.estimates(inference, 0.05)[["conf_low", "conf_high"]].to_numpy()
        lines["Confidence set (0.95)"] = "; ".join(  # In LaTeX, "%" would start a comment.
            "unbounded, of either sign" if np.isinf(high - low) else f"[{low:.4g}, {high:.4g}]"
            for low, high in limits
        )
    return lines


@dataclass(frozen=True)
class TableColumn:
    """In maketables' plug-in format.

    The result cannot be this itself: maketables takes whatever has `params`, `bse` and `pvalues`
    for statsmodels' result, and then looks for no fixed effects or clusters.
    """

    inference: Inference
    caption: Caption

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        """A row whose set is unbounded gets no p-value, as its stars would vouch for a sign."""
        table = frames.estimates(self.inference, 0.05)
        table = table.set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)
        table[["ci90l", "ci90u"]] = frames.estimates(self.inference, 0.1)[["conf_low", "conf_high"]]
        return table.assign(p=table["p"].mask(np.isneginf(table["ci95l"])))

    @property
    def __maketables_depvar__(self) -> str:
        return self.caption.outcome

    @property
    def __maketables_fixef_string__(self) -> str:
        return "+".join(name.replace("+", "plus") for name in self.caption.origin.fixed_effects)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return list(self._stats())

    def __maketables_stat__(self, key: str) -> int | str | None:
        if key != "se_type":
            return self._stats().get(key)
        names = "+".join(name for name, _ in self.caption.origin.clusters)
        return self.caption.cov_type + (f", by: {names}" if names else "")

    def _stats(self) -> dict[str, int | str]:
        """By maketables' keys, so that other packages' models share the lines."""
        stats: dict[str, int | str] = {"N": self.caption.nobs}
        if clusters := self.caption.origin.clusters:
            stats["n_clusters"] = " and ".join(f"{count:,}" for _, count in clusters)
        for label, text in _cautions(self.inference, self.caption).items():
            stats["fstat_1st" if label == _FIRST_STAGE else label] = text
        return stats
