"""Reads SciPy sparse matrices. Only the used columns of one batch are ever dense."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from skshap.inputs import reader
from skshap.inputs.categories import CategoryEncoder, encode_array
from skshap.inputs.rules import InputRules
from skshap.inputs.values import cast_values, check_values, make_complex_error, replace_special_values
from skshap.utils.arrays import Array

# The temporary arrays that reading needs for each stored entry.
_BYTES_PER_ENTRY = 40


def _make_corrupt_error(parameter: str) -> ValueError:
    return ValueError(f"The sparse matrix {parameter} is corrupt: its indices are out of range.")


def convert_to_csr(X: Any, parameter: str = "X") -> Any:
    """Return a sparse `X` in CSR format. Other formats are validated first, since SciPy trusts their indices."""
    try:
        if X.format == "coo":
            type(X)((X.data, X.coords), shape=X.shape)
        elif X.format in ("csc", "bsr"):
            copy.copy(X).check_format(full_check=True)
    except ValueError as error:
        raise _make_corrupt_error(parameter) from error
    return X.tocsr()


class SparseReader(reader.RowReader):
    """Reads a sparse matrix of any format through its CSR form."""

    def __init__(self, X: Any, rules: InputRules, columns: Array, parameter: str) -> None:
        if rules.implicit_value == "rejected":
            raise TypeError(f"This model does not accept sparse input. Pass dense rows, such as {parameter}.toarray().")
        if X.ndim == 1:
            self.is_single_row = True
            X = X.reshape(1, -1)
        if X.dtype.kind == "c":
            raise make_complex_error(parameter)
        super().__init__(X.shape, rules, columns, parameter)
        self.source = convert_to_csr(X, parameter)
        self._fill_value = np.nan if rules.implicit_value == "missing" else 0
        self._matrix_column_index = np.full(self.column_count, -1, np.int32)
        self._matrix_column_index[columns] = np.arange(len(columns))

    def read(self, start: int, stop: int) -> Array:
        offsets = self.source.indptr[start : stop + 1]
        if offsets[0] < 0 or (offsets[1:] < offsets[:-1]).any():
            raise _make_corrupt_error(self.parameter)
        matrix = np.full((stop - start, len(self.columns)), self._fill_value, self.rules.dtype)
        max_entries = reader.BATCH_BYTES // _BYTES_PER_ENTRY
        first = 0
        while first < len(matrix):
            last = len(matrix)
            if offsets[last] - offsets[first] > max_entries:
                last = max(int(offsets.searchsorted(int(offsets[first]) + max_entries, "right")) - 1, first + 1)
            self._scatter_entries(offsets[first : last + 1], matrix[first:last])
            first = last
        for column in self.rules.label_encoders:
            if (index := self.find_matrix_column(column)) is not None:
                matrix[:, index] = self._encode_column(matrix[:, index], column)
        return matrix

    def _scatter_entries(self, offsets: Array, matrix: Array) -> None:
        """Write the stored entries of the rows that `offsets` delimits into `matrix`."""
        span = slice(offsets[0], offsets[-1])
        columns = self.source.indices[span]
        values = self.source.data[span]
        is_in_range = not len(columns) or (columns.min() >= 0 and columns.max() < self.column_count)
        if not is_in_range or len(columns) != offsets[-1] - offsets[0]:
            raise _make_corrupt_error(self.parameter)
        check_values(values, self.rules, lambda entry: self.describe_column(columns[entry]))

        matrix_columns = self._matrix_column_index[columns]
        is_used = matrix_columns >= 0
        row_starts = np.repeat(np.arange(len(matrix)) * len(self.columns), offsets[1:] - offsets[:-1])
        flat_indices = (row_starts + matrix_columns)[is_used]
        if (flat_indices[1:] <= flat_indices[:-1]).any() and len(np.unique(flat_indices)) < len(flat_indices):
            raise ValueError(
                f"The sparse matrix {self.parameter} stores an entry twice. Call its sum_duplicates() first."
            )
        values = cast_values(values[is_used], self.rules)
        matrix.ravel()[flat_indices] = replace_special_values(values, self.rules, is_dense=False)

    def _encode_column(self, values: Array, column: int) -> Array:
        """Return the codes for the dense `values` of a categorical column."""
        if not self.rules.arrays_hold_labels:
            return values
        if self.source.dtype.kind != "f":
            values = values.astype(np.int64)
        return encode_array(self.rules.encoders[column], values, self.describe_column(column))

    def get_schema(self) -> tuple[Any, ...]:
        return ((type(self), type(self.source), self.source.dtype),)

    def take_native_rows(self, row_indices: Array) -> Any:
        return self.source[row_indices]

    def take_cells(self, row_indices: Array) -> tuple[Array, Mapping[int, CategoryEncoder]]:
        entries = self.source[row_indices].tocoo()
        cells = np.full(entries.shape, self._fill_value, np.result_type(entries.dtype, self._fill_value))
        cells[entries.coords] = entries.data
        return cells, {}
