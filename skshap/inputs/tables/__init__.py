"""One interface to pandas, PyArrow and polars tables, to any other frame that narwhals knows, and to records."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import narwhals as nw
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe, is_pandas_series, is_pyarrow_table

from skshap.inputs.tables.arrow import ArrowTable
from skshap.inputs.tables.base import Table
from skshap.inputs.tables.narwhals import NarwhalsTable
from skshap.inputs.tables.pandas import PandasTable, SeriesTable


def is_frame(X: Any) -> bool:
    """Return whether `X` is an eager data frame of any library."""
    return is_pandas_dataframe(X) or is_into_dataframe(X)


def get_column_names(X: Any) -> tuple[str, ...] | None:
    """Return a frame's column labels as text; None for other tables, and for columns numbered 0, 1, ..."""
    return table.names if (table := _wrap_frame(X)) else None


def get_column_labels(X: Any) -> tuple[Hashable, ...] | None:
    """Return a frame's own column labels, or None for other tables."""
    return table.labels if (table := _wrap_frame(X)) else None


def convert_series_to_frame(X: Any) -> Any:
    """Return a pandas Series as a frame of one row whose columns are its index, or None for anything else."""
    return X.to_frame().T.infer_objects() if is_pandas_series(X) else None


def wrap_table(X: Any, ignored_names: tuple[str, ...] = ()) -> Table | None:
    """Return a frame or a pandas Series as a `Table` without the columns `ignored_names`; None for anything else."""
    if is_pandas_series(X):
        X = X.drop(list(ignored_names), errors="ignore") if ignored_names else X
        table = PandasTable(convert_series_to_frame(X)) if X.dtype.name == "category" else SeriesTable(X)
        table.is_single_row = True
        return table
    if ignored_names and is_frame(X):
        X = nw.from_native(X).drop(ignored_names, strict=False).to_native()
    return _wrap_frame(X)


def _wrap_frame(X: Any) -> Table | None:
    if is_pandas_dataframe(X):
        return PandasTable(X)
    if is_pyarrow_table(X):
        return ArrowTable(X)
    return NarwhalsTable(X) if is_into_dataframe(X) else None
