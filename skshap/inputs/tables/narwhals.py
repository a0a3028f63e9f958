"""Reads polars, and any other frame that narwhals knows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from skshap.inputs.tables.base import CATEGORIES, NUMBERS, Batch, CellBatch, Factors, Table, get_narwhals_kind
from skshap.utils.arrays import Array


class NarwhalsTable(Table, Batch):
    """A frame behind narwhals, which is also a batch of its own rows."""

    def __init__(self, frame: Any) -> None:
        self.source = frame
        self.labels = self.names = tuple(frame.columns)
        self.shape = frame.shape

    @cached_property
    def _frame(self) -> Any:
        """The frame is wrapped only after its names are validated, since narwhals has its own error for duplicates."""
        return nw.from_native(self.source, eager_only=True)

    @cached_property
    def _dtypes(self) -> list[Any]:
        return list(self._frame.schema.values())

    @cached_property
    def kinds(self) -> list[str]:
        return [get_narwhals_kind(dtype) for dtype in self._dtypes]

    def _slice_table(self, start: int, stop: int) -> NarwhalsTable:
        return self if stop - start == self.shape[0] else NarwhalsTable(self._frame[start:stop].to_native())

    def slice_rows(self, start: int, stop: int) -> Batch:
        table = self._slice_table(start, stop)
        # A frame of numbers is read in one step anyway, and each library rounds decimals in its own way.
        if (
            not self.has_few_cells(stop - start)
            or set(self.kinds) == {NUMBERS}
            or {nw.Decimal, nw.Unknown} & set(map(type, self._dtypes))
        ):
            return table
        return CellBatch(np.array(table._frame.rows(), object))

    def read_numbers(self, columns: Array) -> Array:
        selected = self._frame if len(columns) == self.shape[1] else self._frame[:, columns.tolist()]
        # Only the dtypes that NumPy lacks need the library's own cast.
        dtypes = [self._dtypes[column] for column in columns.tolist()]
        if cast_indices := [index for index, dtype in enumerate(dtypes) if not _has_numpy_dtype(dtype)]:
            selected = selected.with_columns(nw.nth(cast_indices).cast(nw.Float64))
        values = selected.to_numpy()
        return values if values.dtype.kind == "f" else values.astype(np.float64)

    def factorize(self, column: int) -> Factors:
        series = self._frame[:, column]
        is_categorical = get_narwhals_kind(series.dtype) == CATEGORIES
        if is_categorical and series.implementation.is_polars():
            return _factorize_polars_codes(series.to_native(), series.dtype == nw.Enum)
        values = list(series.dtype.categories) if series.dtype == nw.Enum else series.drop_nulls().unique().to_list()
        if not values:
            return Factors(np.full(len(series), -1), values)
        if is_categorical:
            series = series.cast(nw.String)
        indices = series.replace_strict(values, list(range(len(values))), return_dtype=nw.Int64)
        return Factors(indices.fill_null(-1).to_numpy(), values)

    def find_none(self, column: int) -> Array:
        return self._frame[:, column].is_null().to_numpy()

    def read_frame_codes(self, column: int, start: int, stop: int) -> Array | None:
        return self._slice_table(start, stop).factorize(column).indices if self._dtypes[column] == nw.Enum else None

    def get_schema(self) -> tuple[Any, ...]:
        dtype_classes = list(map(type, self._dtypes))
        category_sets = [
            (column, dtype.categories) for column, dtype in enumerate(self._dtypes) if type(dtype) is nw.Enum
        ]
        return ((type(self.source), self.labels, *dtype_classes), *category_sets)

    def take_rows(self, row_indices: Array) -> Any:
        return self._frame[row_indices.tolist()].to_native()


def _factorize_polars_codes(series: Any, is_enum: bool) -> Factors:
    """Factorize a polars column by its physical codes, which is much quicker than matching its text."""
    codes = np.nan_to_num(series.to_physical().to_numpy(), nan=-1).astype(np.int64)
    if is_enum:
        return Factors(codes, series.dtype.categories.to_list())
    row_by_code = np.full(codes.max(initial=-1) + 2, -1)
    row_by_code[codes] = np.arange(len(codes))
    used_codes = np.flatnonzero(row_by_code[:-1] >= 0)
    index_by_code = np.full(len(row_by_code), -1)
    index_by_code[used_codes] = np.arange(len(used_codes))
    return Factors(index_by_code[codes], series.gather(row_by_code[used_codes]).to_list())


def _has_numpy_dtype(dtype: Any) -> bool:
    return bool(dtype.is_float() or dtype.is_integer()) and type(dtype) not in (nw.Int128, nw.UInt128)
