"""A user's table, of whatever kind, as pandas columns. Only the columns in use are read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.exceptions import DuplicateError

from tmleformula.errors import DataError
from tmleformula.formula.expression import tidied


def column_names(data: Any) -> list[str]:
    """The table's column names as text, with any repeats. They are tidied, unless two then meet."""
    if isinstance(data, pd.DataFrame | Mapping):
        labels = data.columns.tolist() if isinstance(data, pd.DataFrame) else list(data)
    else:
        labels = _as_narwhals(data).collect_schema().names()
    tidy = {name: tidied(name) for name in map(str, labels)}
    uses = Counter(tidy.values())
    return [tidy[name] if uses[tidy[name]] == 1 else name for name in map(str, labels)]


def with_index_levels(data: Any, names: Iterable[str | None]) -> Any:
    """A panel is often indexed by its units and periods. Those named become columns too."""
    if isinstance(data, pd.DataFrame):
        for name in {*names}.intersection(data.index.names) - {None, *data.columns}:
            data = data.assign(**{str(name): data.index.get_level_values(str(name))})
    return data


def select(
    data: Any, names: list[str], wanted: Sequence[str]
) -> tuple[dict[str, pd.Series[Any]], pd.Index[Any]]:
    """The wanted columns of a table whose columns are `names`, and its index."""
    position = dict(zip(names, range(len(names)), strict=True))
    if len(position) < len(names) and (repeated := [n for n in wanted if names.count(n) > 1]):
        raise DataError(f"The table has several columns named {repeated[0]!r}. Rename or drop one.")
    if isinstance(data, pd.DataFrame):
        labels = data.columns.tolist()
        series = {name: _without_arrow(data[labels[position[name]]]) for name in wanted}
        return series, data.index.copy()
    if isinstance(data, Mapping):
        arrays = list(data.values())
        try:
            frame = pd.DataFrame({name: _from_array(arrays[position[name]]) for name in wanted})
        except (ValueError, TypeError) as error:
            raise DataError(f"The dict's values do not make a table: {error}.") from None
        return {name: _without_arrow(frame[name]) for name in wanted}, frame.index
    # By position, since polars reads some names as patterns.
    table = _as_narwhals(data).lazy().select(nw.nth([position[name] for name in wanted])).collect()
    was_pandas = table.implementation.is_pyarrow() and bool(_pandas_metadata(data))
    series = {}
    for name, own_name in zip(wanted, table.columns, strict=True):
        column = table.get_column(own_name)
        try:
            series[name] = _from_narwhals(column, was_pandas)
        except (TypeError, ValueError):
            raise DataError(
                f"The column {name!r} holds lists or other such objects: its type is "
                f"{column.dtype}. Convert it to numbers or text."
            ) from None
    return series, pd.RangeIndex(len(table))


def own_column(values: Any, option: str, data: Any) -> str | None:
    """The name of a Series that is one of the table's columns, and not computed from one."""
    if not (isinstance(values, pd.Series) and isinstance(data, pd.DataFrame)):
        return None
    column = data.get(values.name)
    if not isinstance(column, pd.Series):
        return None
    is_same = aligned(values, option, data, data.index).equals(_without_arrow(column))
    return str(values.name) if is_same else None


def aligned(values: Any, option: str, data: Any, index: pd.Index[Any]) -> pd.Series[Any]:
    """An array given as `weights` or `cluster`, in the table's row order."""
    has_index = isinstance(values, pd.Series) and isinstance(data, pd.DataFrame)
    if has_index and not values.index.equals(index):
        positions = values.index.get_indexer(index) if values.index.is_unique else np.array([-1])
        if (positions < 0).any():
            raise DataError(
                f"The index of {option} does not match the table's: it repeats or lacks labels. "
                "Pass a column name, or an array in the order of the rows."
            )
        values = values.iloc[positions]
    values = _from_array(values)
    if not isinstance(values, pd.Series | pd.api.extensions.ExtensionArray):
        values = np.asanyarray(values)  # A masked array keeps its mask.
    if np.ndim(values) != 1 or len(values) != len(index):
        raise DataError(
            f"{option} must be one column name, or an array with one value for each of the "
            f"table's {len(index):,} rows, but its shape is {np.shape(values)}."
        )
    return _without_arrow(pd.Series(values))


def _as_narwhals(data: Any) -> nw.DataFrame[Any] | nw.LazyFrame[Any]:
    try:
        table: nw.DataFrame[Any] | nw.LazyFrame[Any] = nw.from_native(data)
    except DuplicateError as error:
        raise DataError(f"Rename or drop the table's repeated columns. {error}") from None
    except TypeError:
        raise DataError(
            "data must be a pandas or polars DataFrame, a pyarrow Table or a dict of arrays, "
            f"but it is a {type(data).__name__}."
        ) from None
    return table


def _pandas_metadata(data: Any) -> Any:
    return getattr(getattr(data, "schema", None), "pandas_metadata", None)


def _from_array(values: Any) -> Any:
    """One column that stands alone, in a form that pandas takes without loss."""
    if isinstance(values, list | tuple):
        # pandas would turn integers into floats if one were None.
        return pd.Series(values, dtype=object if any(v is None for v in values) else None).array
    if isinstance(values, pd.Series):
        return values
    column = nw.from_native(values, series_only=True, pass_through=True)
    return _from_narwhals(column).array if isinstance(column, nw.Series) else values


def _without_arrow(series: pd.Series[Any]) -> pd.Series[Any]:
    """A pandas column of an Arrow type is read as that Arrow column would be."""
    if not isinstance(series.dtype, pd.ArrowDtype) or series.dtype.kind == "U":
        return series
    chunks = series.array.__arrow_array__()
    return _from_narwhals(nw.from_native(chunks, series_only=True)).set_axis(series.index)


def _from_narwhals(column: nw.Series[Any], was_pandas: bool = False) -> pd.Series[Any]:
    """Through numpy, as polars needs pyarrow to make pandas columns. What numpy lacks is added."""
    dtype = column.dtype
    values: Any
    if dtype in (nw.Int128, nw.UInt128):
        values = np.array(column.to_list(), dtype=object)
    elif dtype.is_integer() and column.null_count():
        values = pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    elif isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        in_utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        values = pd.DatetimeIndex(in_utc, tz="UTC").tz_convert(dtype.time_zone)
    elif isinstance(dtype, nw.Enum):
        values = pd.Categorical(column.cast(nw.String).to_numpy(), pd.Index(dtype.categories))
    elif column.implementation.is_pyarrow() and dtype in (nw.Categorical, nw.Unknown):
        # pyarrow's own conversion keeps a dictionary's gaps, and pandas' periods and intervals.
        values = column.alias("values").to_frame().to_pandas()["values"].array
        # A dictionary's order is that of appearance, unless it is marked or was a Categorical.
        if isinstance(values, pd.Categorical) and not (values.ordered or was_pandas):
            values = np.append(values.categories.to_numpy(object), np.array([None]))[values.codes]
    else:
        values = column.to_numpy()  # A polars Categorical declares no order, and so becomes text.
    return pd.Series(values, copy=False)


def as_it_stands(data: Any) -> Any:
    """No copy of the values, but columns that the user later adds or replaces do not reach it."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    return dict(data) if isinstance(data, Mapping) else data
