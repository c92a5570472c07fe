"""A factor is the value of one expression: numbers or categories."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, model_matrix
from formulaic.transforms.contrasts import TreatmentContrasts

from tmleformula.arrays import Array
from tmleformula.errors import counted, listed


@dataclass(frozen=True)
class Numbers:
    """A numeric factor: one column, or several such as a spline's, by the suffix of the name."""

    columns: dict[str, Array]


@dataclass(frozen=True)
class Categories:
    """A categorical factor. Every level occurs."""

    codes: Array
    levels: pd.Index[Any]
    declared: bool
    contrasts: Any = None  # As C() was given them.


class UnlistedLevelsError(ValueError):
    """The `levels=` of a C() leave some out. Whoever knows the term's name adds it."""


def categories(values: Any, contrasts: Any = None, *, levels: Any = None) -> Categories:
    """What C() computes: codes for the levels that occur, sorted unless they were declared."""
    values = getattr(values, "array", values) if hasattr(values, "cat") else values
    if levels is not None:
        known = pd.Index(levels)
        places = known.get_indexer(values)
        if len(unlisted := pd.Index(values)[places < 0].dropna()):
            raise UnlistedLevelsError(
                f"does not list {listed(map(repr, categories(unlisted).levels.tolist()), 12)}, "
                f"found in {counted(len(unlisted), 'row')}. List every level, or drop those rows."
            )
        values = pd.Categorical.from_codes(places, known, ordered=True)
    if isinstance(values, pd.Categorical):
        counts = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)
        used = counts[1:] > 0
        codes = np.append(np.cumsum(used) - 1, -1)[values.codes]
        found, declared = values.categories[used], bool(values.ordered)
    else:
        codes, distinct = pd.factorize(values, sort=True)
        found = pd.Index(distinct)
        declared = pd.api.types.is_numeric_dtype(found)
    if contrasts is None and levels is not None and len(found):
        contrasts = TreatmentContrasts(base=found[0])
    return Categories(codes, found, declared, contrasts)


def interaction(*columns: Any) -> pd.Categorical[Any]:
    """One level for each combination of values that occurs, as in R."""
    parts = [categories(column) for column in columns]
    cells, codes = np.unique([part.codes for part in parts], axis=1, return_inverse=True)
    names = (part.levels[own].astype(str) for part, own in zip(parts, cells, strict=True))
    levels = pd.Index([", ".join(map(repr, own)) for own in zip(*names, strict=True)])
    plain = levels.str.replace("'", "")
    return pd.Categorical.from_codes(codes.ravel(), plain if plain.is_unique else levels, True)


def as_numbers(values: Any) -> Any:
    """Booleans and small integers as floats, and times as days. Anything else is unchanged."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf":
        return values.astype(float)
    kind = getattr(dtype, "kind", "")
    if kind == "M":
        values = values - pd.Timestamp(0, tz=getattr(dtype, "tz", None)).as_unit("s")
    if kind in ("M", "m"):
        return values / np.timedelta64(1, "D")
    return values.astype(float) if kind in ("b", "i", "u") else values


def as_factor(value: Any) -> Numbers | Categories:
    """Whatever an expression gave, as a factor."""
    if isinstance(value, Categories):
        return value
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "biuf":
        return Numbers({"": value})
    if isinstance(value, FactorValues | dict) or np.ndim(value) == 2:
        return _several_columns(value)
    if np.ndim(value) != 1:
        return Numbers({})
    series = pd.Series(value).infer_objects()
    if series.dtype.kind == "c":
        raise TypeError("its values are complex numbers")
    if series.dtype.kind not in "biufmM":
        return categories(series)
    return Numbers({"": np.asarray(series if series.dtype.kind == "b" else as_numbers(series))})


def _several_columns(value: Any) -> Numbers:
    """A basis, such as a spline's, as formulaic lays out and names its columns."""
    n_rows = len(next(iter(value.values())) if isinstance(value, dict) else value)
    table = pd.DataFrame(index=range(n_rows))
    matrix = model_matrix("0 + v", table, context={"v": value}, na_action="ignore")
    return Numbers({name[1:]: matrix[name].to_numpy(float) for name in matrix.columns})
