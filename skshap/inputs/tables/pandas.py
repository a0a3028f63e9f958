"""Reads pandas directly: unlike narwhals, it has object columns and labels that are not text, and quicker routes."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from skshap.inputs.names import format_label, is_numbered
from skshap.inputs.tables.base import (
    CATEGORIES,
    NUMBERS,
    OBJECTS,
    TEXT,
    Batch,
    CellTable,
    Factors,
    Table,
    factorize_list,
    get_narwhals_kind,
    stack_lists,
)
from skshap.utils.arrays import Array
from skshap.utils.fixes import get_pandas_column_array

_NUMBER_TYPES = (float, int, np.floating, np.integer)
# Up to these counts, taking the items one by one is quicker than pandas' operations on all of them.
_MAX_LISTED_COLUMNS = 64
_MAX_LISTED_CATEGORIES = 500


def _format_labels(labels: tuple[Hashable, ...]) -> tuple[str, ...] | None:
    if is_numbered(labels):
        return None
    return tuple([label if type(label) is str else format_label(label) for label in labels])


class SeriesTable(CellTable):
    """One row as a pandas Series, whose index holds the column labels."""

    def __init__(self, series: Any) -> None:
        self.labels = tuple(series.index.tolist())
        self.names = _format_labels(self.labels)
        self.shape = (1, len(series))
        self.source = series.to_numpy(object)[None]
        self._kinds = [
            TEXT if isinstance(cell, str) else NUMBERS if isinstance(cell, _NUMBER_TYPES) else OBJECTS
            for cell in self.source[0]
        ]
        # A row that was taken from a frame with text labels has labels in all its categorical columns.
        self.holds_labels = TEXT in self._kinds


class PandasTable(Table, Batch):
    """A pandas frame, which is also a batch of its own rows."""

    def __init__(self, frame: Any) -> None:
        self.source = frame
        self.labels = tuple(frame.columns.tolist())
        self.names = _format_labels(self.labels)
        self.shape = frame.shape
        self._categories: dict[int, list[Any] | None] = {}

    @cached_property
    def _dtypes(self) -> list[Any]:
        if self.shape[1] > _MAX_LISTED_COLUMNS:
            return self.source.dtypes.tolist()
        return [get_pandas_column_array(self.source, column).dtype for column in range(self.shape[1])]

    @cached_property
    def kinds(self) -> list[str]:
        return [
            NUMBERS if dtype.kind in "fiub" else CATEGORIES if dtype.name == "category" else self._infer_kind(column)
            for column, dtype in enumerate(self._dtypes)
        ]

    def _infer_kind(self, column: int) -> str:
        dtype = self._dtypes[column]
        if dtype.name in ("str", "string"):
            return TEXT
        series = self.source.iloc[:, column]
        if dtype == np.dtype(object):
            return TEXT if any(isinstance(value, str) for value in series.to_numpy()) else OBJECTS
        narwhals_dtype = nw.from_native(series, series_only=True).dtype
        return (
            dtype.name
            if narwhals_dtype == nw.Unknown and "null" not in dtype.name
            else get_narwhals_kind(narwhals_dtype)
        )

    def _list_categories(self, column: int) -> list[Any] | None:
        """Return the categories of a column, or None if they are many more than the rows."""
        if column not in self._categories:
            categories = get_pandas_column_array(self.source, column).dtype.categories
            is_short = len(categories) <= max(self.shape[0], _MAX_LISTED_CATEGORIES)
            self._categories[column] = categories.tolist() if is_short else None
        return self._categories[column]

    def slice_rows(self, start: int, stop: int) -> Batch:
        return self if stop - start == self.shape[0] else PandasTable(self.source.iloc[start:stop])

    def read_numbers(self, columns: Array) -> Array:
        is_whole = len(columns) == self.shape[1]
        if len(columns) > _MAX_LISTED_COLUMNS or (is_whole and not self.has_few_cells(self.shape[0])):
            return _convert_to_floats(self.source if is_whole else self.source.take(columns, axis=1))
        values = np.empty((len(columns), self.shape[0]))
        for index, column in enumerate(columns.tolist()):
            array = get_pandas_column_array(self.source, column)
            values[index] = array if isinstance(array, np.ndarray) else _convert_to_floats(array)
        return values.T

    def factorize(self, column: int) -> Factors:
        array = get_pandas_column_array(self.source, column)
        if array.dtype.name == "category":
            codes = array.codes
            if (categories := self._list_categories(column)) is not None:
                return Factors(codes, categories)
            return Factors(np.where(codes < 0, -1, np.arange(len(codes))), array.categories.take(codes).tolist())
        if self.has_few_cells(len(array)):
            return factorize_list(array.tolist())
        try:
            indices, distinct = self.source.iloc[:, column].array.factorize()
        except TypeError:  # A value is unhashable, and the reader raises the error that names it.
            return factorize_list(array.tolist())
        return Factors(indices, distinct.tolist())

    def find_none(self, column: int) -> Array:
        return np.array([value is None for value in get_pandas_column_array(self.source, column).tolist()], bool)

    def read_frame_codes(self, column: int, start: int, stop: int) -> Array | None:
        array = get_pandas_column_array(self.source, column)
        return array.codes[start:stop] if array.dtype.name == "category" else None

    def get_schema(self) -> tuple[Any, ...]:
        dtypes = list(self._dtypes)
        category_sets = []
        for column, kind in enumerate(self.kinds):
            if kind == CATEGORIES and dtypes[column].kind == "O" and dtypes[column].name == "category":
                # Hashing a categorical dtype is slow, and ignores the order of its categories.
                category_sets.append((column, *(self._list_categories(column) or [len(dtypes[column].categories)])))
                dtypes[column] = CATEGORIES
        return ((type(self.source), self.labels, *dtypes), *category_sets)

    def take_rows(self, row_indices: Array) -> Any:
        return self.source.take(row_indices)

    def take_cells(self, row_indices: Array) -> Array:
        return stack_lists([series.tolist() for _, series in self.take_rows(row_indices).items()], len(row_indices))


def _convert_to_floats(values: Any) -> Array:
    try:
        return values.to_numpy(np.float64)
    except (TypeError, ValueError):  # The slower route is only for values that include pd.NA.
        return values.to_numpy(np.float64, na_value=np.nan)
