"""For a triple difference: the rows that a law can reach, beside those that it cannot."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tmleformula.arrays import Array
from tmleformula.designs.did.panel.cohorts import varying_unit
from tmleformula.errors import DataError, FormulaError, listed
from tmleformula.formula.factors import categories
from tmleformula.formula.quoting import literal
from tmleformula.formula.terms import columns_of, label
from tmleformula.inference.units import Grouping
from tmleformula.sample.columns import TRUTH, level_name
from tmleformula.sample.settle import Extra, Settled

_TRUTHS = {**TRUTH, "0": False, "1": True}


def read_eligible(settled: Settled) -> Array | None:
    if (extra := settled.extras.get("triple")) is None:
        return None
    if extra.name in settled.roles.treatment.columns:
        raise FormulaError(
            f"The treatment uses {extra.name}, which is triple=. Give the law itself, which is on "
            "for the eligible and the ineligible alike."
        )
    for _, term in settled.roles.terms():
        if extra.name in columns_of(term):
            raise FormulaError(
                f"The term {label(term)} uses {extra.name}, which is triple=. The eligible and the "
                "ineligible have their own models already. Leave it out."
            )
    found = categories(extra.values)
    truths = [_TRUTHS.get(level_name(level).lower()) for level in found.levels]
    if set(truths) != {False, True}:
        column = f"data[{literal(extra.name)}]"
        raise DataError(
            f"triple= must be true for the eligible and false for the others, and {extra.name} "
            f"holds {listed(map(level_name, found.levels))}. Make such a column, as with "
            f"{column}.isin([...])."
        )
    return np.asarray(np.array(truths)[found.codes])


def split_by_eligibility(
    unit: Grouping, triple: Extra, sampling: dict[str, Extra]
) -> tuple[Grouping, dict[str, Extra]]:
    """A state's eligible and its ineligible are two units, which the state then clusters."""
    values = pd.factorize(pd.Series(triple.whole.values))[0]
    is_known = (unit.codes >= 0) & (True if triple.whole.missing is None else ~triple.whole.missing)
    if varying_unit(values, unit.codes, is_known) is None:
        return unit, sampling
    codes, size = np.full(len(values), -1), values.max() + 1
    codes[is_known], pairs = pd.factorize((unit.codes * size + values)[is_known])
    if "cluster" not in sampling:
        sampling = {**sampling, "cluster": sampling["unit"]}
    return Grouping(unit.name, codes, unit.labels[pairs // size]), sampling
