"""The interface behind which every kind of table is read."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from skshap.inputs.categories import CategoryEncoder
from skshap.inputs.rules import InputRules
from skshap.inputs.values import round_to_dtype
from skshap.utils.arrays import AnyArray, Array

# The working memory that one call of `RowReader.read` aims for.
BATCH_BYTES = 16 * 2**20
_MIN_BATCH_COLUMNS = 64


class RowReader:
    """A user's table, read a range of rows at a time as the matrix that the trees compare.

    The matrix has only `columns`, in `rules.dtype`, with NaN for missing values and codes for categories. It is
    C-contiguous. If the table is on a GPU then so is the matrix, and it may still have the other float dtype.

    Attributes:
        source: The table as a two-dimensional array, a CSR matrix or a frame.
        labels: The table's own column labels; None for an array.
        names: The labels as text; None for an array, and for columns that are numbered 0, 1, ...
        device: The index of the GPU that holds the table; None on the host.
        is_single_row: Whether the table was one row without a row axis.
        base_margin: Per-row margins that the table carries.
        parameter: The name of the table in error messages.
        has_preprocessing: Whether the table passes through a pipeline's steps.
        is_row_wise: Whether each row of the matrix is known to depend on that row of the table alone.
    """

    source: Any = None
    labels: tuple[Hashable, ...] | None = None
    names: tuple[str, ...] | None = None
    device: int | None = None
    is_single_row = False
    base_margin: Array | None = None
    parameter = "X"
    has_preprocessing = False
    is_row_wise = True

    def __init__(self, shape: tuple[int, ...], rules: InputRules, columns: Array, parameter: str) -> None:
        self.row_count, self.column_count = shape
        self.rules = rules
        self.columns = columns
        self.parameter = parameter
        rules.check_columns(self.column_count, self.labels, parameter)

    def read(self, start: int, stop: int) -> AnyArray:
        """Return the matrix of the rows `start:stop`."""
        raise NotImplementedError

    def notify_all_read(self) -> None:
        """Called after the last `read` of a call, when other threads may still be working on its rows."""

    @property
    def max_batch_rows(self) -> int:
        """The number of rows that one `read` can cover within `BATCH_BYTES`."""
        return compute_batch_rows(len(self.columns))

    def iter_host_batches(self) -> Iterator[tuple[slice, Array]]:
        """Yield the span and the host matrix of each batch of rows."""
        batch_rows = self.max_batch_rows
        for start in range(0, self.row_count, batch_rows):
            stop = min(start + batch_rows, self.row_count)
            yield slice(start, stop), move_to_host(self.read(start, stop), self.rules)

    def read_host_matrix(self, row_indices: Array | None = None) -> Array:
        """Return a private copy of the matrix of all rows, or of the sorted `row_indices`."""
        row_indices = np.arange(self.row_count) if row_indices is None else row_indices
        matrix = np.empty((len(row_indices), len(self.columns)), self.rules.dtype)
        for span, batch in self.iter_host_batches():
            first, last = np.searchsorted(row_indices, [span.start, span.stop])
            matrix[first:last] = batch[row_indices[first:last] - span.start]
        return matrix

    def describe_column(self, column: int) -> str:
        """Return a column of the table as error messages name it."""
        names = self.names or self.rules.feature_names
        label = repr(names[column]) if names and column < len(names) else int(column)
        return f"column {label} of {self.parameter}"

    def find_matrix_column(self, column: int) -> int | None:
        """Return the index in the matrix of a column of the table, or None if the model does not use it."""
        index = int(self.columns.searchsorted(column))
        return index if index < len(self.columns) and self.columns[index] == column else None

    # The remaining methods serve the check against the user's model.

    def get_schema(self) -> tuple[Any, ...]:
        """Return keys that together identify the container, the column names, the dtypes and the category sets."""
        raise NotImplementedError

    def take_native_rows(self, row_indices: Array) -> Any:
        """Return a host copy of some rows in the table's own container, or None if no model library reads that."""
        raise NotImplementedError

    def take_cells(self, row_indices: Array) -> tuple[Array, Mapping[int, CategoryEncoder]]:
        """Return some rows as a plain array with NaN for missing values, and the encoders of its columns of labels."""
        raise NotImplementedError


class DelegatingReader(RowReader):
    """Has the attributes of another reader, and forwards to it whatever a subclass does not override."""

    def __init__(self, reader: RowReader) -> None:
        vars(self).update(vars(reader))
        self._reader = reader

    @property
    def max_batch_rows(self) -> int:
        return self._reader.max_batch_rows

    def get_schema(self) -> tuple[Any, ...]:
        return self._reader.get_schema()

    def take_native_rows(self, row_indices: Array) -> Any:
        return self._reader.take_native_rows(row_indices)

    def take_cells(self, row_indices: Array) -> tuple[Array, Mapping[int, CategoryEncoder]]:
        return self._reader.take_cells(row_indices)


def compute_batch_rows(column_count: int) -> int:
    """Return the number of rows of `column_count` float64 values that fit in `BATCH_BYTES`."""
    return max(1, BATCH_BYTES // (8 * max(column_count, _MIN_BATCH_COLUMNS)))


def move_to_host(matrix: AnyArray, rules: InputRules) -> Array:
    """Return a matrix from `RowReader.read` on the host, in `rules.dtype`."""
    return matrix if isinstance(matrix, np.ndarray) else round_to_dtype(matrix.get(), rules.dtype)
