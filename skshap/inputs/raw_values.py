"""Copies the user's own values, as `Explanation.data` reports them."""

from __future__ import annotations

from typing import Any

import narwhals as nw
import numpy as np

from skshap.inputs.dense import convert_to_array
from skshap.inputs.missing import fill_masked, is_missing
from skshap.inputs.reader import RowReader
from skshap.inputs.tables import convert_series_to_frame, is_frame
from skshap.utils.arrays import Array, to_host
from skshap.utils.classes import is_instance
from skshap.utils.fixes import get_pandas_column_array
from skshap.utils.tables import is_sparse

# Larger integers would lose digits as floats.
_MAX_FLOAT_INTEGER = 2**53


def copy_raw_values(X: Any, reader: RowReader) -> Any:
    """Return a host copy of the table `X`, which `reader` reads, as a 2-D array. A sparse table stays sparse."""
    shape = (reader.row_count, reader.column_count)
    if reader.source is not None:
        X = reader.source
    elif (frame := convert_series_to_frame(X)) is not None:
        X = frame
    if is_sparse(X):
        return X.reshape(shape).tocsr(copy=True)
    if not is_frame(X):
        array = fill_masked(to_host(convert_to_array(X))).reshape(shape)
        if array.dtype != object:
            return array.copy()
        return stack_columns([_copy_objects(column.tolist()) for column in array.T], reader.row_count)
    if not nw.dependencies.is_pandas_dataframe(X):
        return stack_columns([_copy_series(series) for series in nw.from_native(X).iter_columns()], reader.row_count)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes):
        array = X.to_numpy(copy=True)
        if array.dtype.kind != "f" or all(dtype.kind == "f" for dtype in X.dtypes) or not _has_large_values(array):
            return array
    return stack_columns([_copy_pandas_column(X, column) for column in range(reader.column_count)], reader.row_count)


def _copy_pandas_column(frame: Any, column: int) -> Array:
    """As `_copy_series`. The most common dtypes skip the series, which takes longer to create than a row to explain."""
    values = get_pandas_column_array(frame, column)
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        return values.astype(np.float64) if values.dtype.kind == "f" else values
    if is_instance(values, "pandas.Categorical") or values.dtype.name in ("str", "string"):
        return _fill_missing(values.astype(object).tolist(), values.isna())
    return _copy_series(nw.from_native(frame.iloc[:, column], series_only=True))


def _copy_series(series: Any) -> Array:
    """Return a narwhals series as floats, as integers if it has no missing values, and otherwise as objects."""
    dtype = series.dtype
    if dtype.is_numeric() and not dtype.is_integer():
        return np.asarray(series.cast(nw.Float64).to_numpy(), np.float64)
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128) and not series.null_count():
        return series.to_numpy()
    if dtype == nw.Object:
        return _copy_objects(series.to_list())
    return _fill_missing(series.to_list(), np.asarray(series.is_null().to_numpy(), bool))


def _copy_objects(values: list[Any]) -> Array:
    return _fill_missing(values, np.fromiter(map(is_missing, values), bool, len(values)))


def _fill_missing(values: list[Any], missing_mask: Array) -> Array:
    """Return `values` as objects, with NaN if missing; among text that is "nan", since shap's plots sort the values."""
    objects = np.fromiter(values, object, len(values))
    if missing_mask.any():
        objects[missing_mask] = "nan" if any(isinstance(value, str) for value in values) else np.nan
    return objects


def _has_large_values(array: Array) -> bool:
    return bool(((array >= _MAX_FLOAT_INTEGER) | (array <= -_MAX_FLOAT_INTEGER)).any())


def _infer_dtype(column: Array) -> np.dtype[Any]:
    """Return the numeric dtype that holds every value of `column`, if it can be cast to float64 without loss."""
    if column.dtype.kind == "f" or (column.dtype.kind in "iu" and not _has_large_values(column)):
        return np.dtype(np.float64 if column.dtype.kind == "f" else np.int64)
    is_numeric = column.dtype == object and all(
        isinstance(value, float) or (type(value) is int and abs(value) < _MAX_FLOAT_INTEGER) for value in column
    )
    if not is_numeric:
        return np.dtype(object)
    return np.dtype(np.float64 if any(isinstance(value, float) for value in column) else np.int64)


def stack_columns(columns: list[Array], row_count: int) -> Array:
    """Return `columns` side by side: as integers or floats if all are numeric, and otherwise as unchanged objects."""
    dtypes = set(map(_infer_dtype, columns)) or {np.dtype(np.float64)}
    table = np.empty((row_count, len(columns)), np.result_type(*dtypes))
    for index, column in enumerate(columns):
        table[:, index] = column
    return table
