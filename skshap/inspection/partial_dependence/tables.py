"""Reads the columns of the user's table, and copies its rows with grid values into the same kind of container."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from skshap.inputs import InputRules, RowReader, is_frame
from skshap.inputs.missing import fill_masked
from skshap.inspection.partial_dependence.grids import FeatureGrid, convert_to_floats
from skshap.utils.arrays import Array, to_host
from skshap.utils.classes import is_instance
from skshap.utils.tables import is_sparse


class Substitution(NamedTuple):
    """Sets the column of `grid` to its values `points` in the rows `targets` of a copy."""

    grid: FeatureGrid
    targets: Array
    points: Array


class SourceTable(ABC):
    """The user's table, which is never modified."""

    @abstractmethod
    def read_column(self, column: int) -> Array:
        """Return the cells of a column on the host."""

    @abstractmethod
    def copy_rows(self, row_indices: Array, substitutions: Sequence[Substitution] = ()) -> Any:
        """Return a table of some rows, which may repeat. Each of the `substitutions` is for another column."""

    def has_categorical_dtype(self, column: int) -> bool:
        return False


def create_source_table(X: Any, reader: RowReader, direct_rules: Sequence[InputRules]) -> SourceTable:
    """Wrap `X`, which `reader` reads. `direct_rules` are those of the models that read it without any step."""
    source = reader.source
    if is_instance(X, "xgboost.DMatrix", "catboost.Pool"):
        raise TypeError(
            f"X is a {type(X).__name__}, whose columns cannot be set to grid values. "
            "Pass the data that it was made from."
        )
    if is_sparse(source):
        return _SparseTable(source)
    if nw.dependencies.is_pandas_dataframe(source):
        return _PandasTable(source)
    if is_frame(source):
        return _NarwhalsTable(source)
    if getattr(source, "ndim", None) != 2:
        raise TypeError(
            "Partial dependence needs a table with columns, so X must be a two-dimensional array, a data frame or a "
            f"sparse matrix, not {type(X).__name__}."
        )
    return _ArrayTable(source, direct_rules) if reader.names is None else _RecordTable(source, reader.names)


class _ArrayTable(SourceTable):
    def __init__(self, array: Any, direct_rules: Sequence[InputRules] = ()) -> None:
        self._array = array
        self._has_labels = any(rules.arrays_hold_labels and rules.label_encoders for rules in direct_rules)
        self._rounds_integers = any(rules.integers_via_float32 for rules in direct_rules)

    def read_column(self, column: int) -> Array:
        return np.ascontiguousarray(fill_masked(to_host(self._array[:, column])))

    def copy_rows(self, row_indices: Array, substitutions: Sequence[Substitution] = ()) -> Any:
        table = fill_masked(to_host(self._array[row_indices]))
        if table.dtype.kind in "iu" and any(grid.source_rows is None for grid, _, _ in substitutions):
            # The table must hold fractions, and the model must read its other cells as before.
            table = table.astype(np.float32) if self._rounds_integers else table
            table = table.astype(object if self._has_labels else np.float64)
        for grid, targets, points in substitutions:
            table[targets, grid.column] = grid.values[points]
        return table


class _RecordTable(_ArrayTable):
    """The cells of dicts, or of a pandas Series."""

    def __init__(self, cells: Array, names: Sequence[str]) -> None:
        super().__init__(cells)
        self._names = names

    def copy_rows(self, row_indices: Array, substitutions: Sequence[Substitution] = ()) -> Any:
        return dict(zip(self._names, super().copy_rows(row_indices, substitutions).T.tolist(), strict=True))


class _SparseTable(SourceTable):
    def __init__(self, matrix: Any) -> None:
        self._rows = matrix
        self._columns = matrix.tocsc()

    def _get_entries(self, column: int) -> slice:
        return slice(*self._columns.indptr[column : column + 2])

    def read_column(self, column: int) -> Array:
        entries = self._get_entries(column)
        cells = np.zeros(self._rows.shape[0], self._rows.dtype)
        cells[self._columns.indices[entries]] = self._columns.data[entries]
        return cells

    def copy_rows(self, row_indices: Array, substitutions: Sequence[Substitution] = ()) -> Any:
        table = self._rows[row_indices].tocoo()
        column_count = table.shape[1]
        keys = table.row.astype(np.int64) * column_count + table.col
        replaced_keys = [targets * column_count + grid.column for grid, targets, _ in substitutions]
        is_retained = ~np.isin(keys, np.concatenate([[-1], *replaced_keys]))
        key_parts = [keys[is_retained]]
        value_parts = [table.data[is_retained]]
        for (grid, _, points), column_keys in zip(substitutions, replaced_keys, strict=True):
            # XGBoost reads an entry that is not stored as missing, so a zero is stored only where X stores zeros.
            stores_zeros = not self._columns.data[self._get_entries(grid.column)].all()
            is_stored = (grid.values[points] != 0) | stores_zeros
            key_parts.append(column_keys[is_stored])
            value_parts.append(grid.values[points][is_stored])
        values = np.concatenate(value_parts, dtype=table.dtype if table.dtype.kind == "f" else None)
        return type(self._rows)((values, np.divmod(np.concatenate(key_parts), column_count)), shape=table.shape)


def _find_float_dtype(dtypes: Iterable[Any]) -> type:
    """Return the dtype for an integer column's fractions. It leaves the common dtype of a frame's numbers unchanged."""
    numeric_dtypes = {dtype for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "fiu"}
    return np.float32 if np.result_type(bool, *numeric_dtypes) == np.float32 else np.float64


def _substitute_numbers(cells: Array, substitution: Substitution, float_dtype: type) -> Array:
    numbers = convert_to_floats(cells, float_dtype)
    numbers[substitution.targets] = substitution.grid.values[substitution.points]
    return numbers


def _substitute_rows(row_indices: Array, substitution: Substitution) -> Array:
    """Return the rows from which to copy the column. Copying its own cells preserves any dtype."""
    assert substitution.grid.source_rows is not None
    source_rows = row_indices.copy()
    source_rows[substitution.targets] = substitution.grid.source_rows[substitution.points]
    return source_rows


class _PandasTable(SourceTable):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._float_dtype = _find_float_dtype(frame.dtypes)

    def read_column(self, column: int) -> Array:
        return self._frame.iloc[:, column].to_numpy()

    def has_categorical_dtype(self, column: int) -> bool:
        return self._frame.iloc[:, column].dtype.name == "category"

    def copy_rows(self, row_indices: Array, substitutions: Sequence[Substitution] = ()) -> Any:
        table = self._frame.iloc[row_indices].copy()
        for substitution in substitutions:
            column = substitution.grid.column
            if substitution.grid.source_rows is None:
                cells = _substitute_numbers(table.iloc[:, column].to_numpy(), substitution, self._float_dtype)
            else:
                cells = self._frame.iloc[_substitute_rows(row_indices, substitution), column].set_axis(table.index)
            table.isetitem(column, cells)
        return table


class _NarwhalsTable(SourceTable):
    def __init__(self, frame: Any) -> None:
        self._frame = nw.from_native(frame, eager_only=True)
        numeric_columns = (series for series in self._frame[:0].iter_columns() if series.dtype.is_numeric())
        self._float_dtype = _find_float_dtype(series.to_numpy().dtype for series in numeric_columns)

    def read_column(self, column: int) -> Array:
        series = self._frame[:, column]
        # PyArrow does not convert a missing category to NumPy.
        return np.fromiter(series.to_list(), object) if self.has_categorical_dtype(column) else series.to_numpy()

    def has_categorical_dtype(self, column: int) -> bool:
        return self._frame[:, column].dtype in (nw.Categorical, nw.Enum)

    def copy_rows(self, row_indices: Array, substitutions: Sequence[Substitution] = ()) -> Any:
        table = self._frame[row_indices]
        columns = []
        for substitution in substitutions:
            series = self._frame[:, substitution.grid.column]
            if substitution.grid.source_rows is None:
                numbers = _substitute_numbers(table[series.name].to_numpy(), substitution, self._float_dtype)
                columns.append(nw.new_series(series.name, numbers, backend=table.implementation))
            else:
                columns.append(series[_substitute_rows(row_indices, substitution)])
        return table.with_columns(columns).to_native()
