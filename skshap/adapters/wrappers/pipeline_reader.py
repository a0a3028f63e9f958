"""`PipelineReader`: raw rows, transformed by a pipeline's steps in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from skshap.adapters.wrappers.preprocessing import Preprocessing
from skshap.inputs import (
    InputRules,
    RowReader,
    convert_records_to_frame,
    get_column_labels,
    get_column_names,
    is_frame,
    is_records,
)
from skshap.inputs.dense import convert_to_array
from skshap.inputs.device import is_device_array
from skshap.inputs.missing import fill_masked
from skshap.inputs.raw_values import copy_raw_values
from skshap.inputs.reader import BATCH_BYTES
from skshap.inputs.sparse import convert_to_csr
from skshap.inputs.tables import convert_series_to_frame, wrap_table
from skshap.utils.arrays import Array
from skshap.utils.fixes import select_rows
from skshap.utils.tables import concatenate_rows, count_rows, is_sparse

# One dense table of a batch has at most this size. A step holds a few such tables at once.
_MAX_TABLE_BYTES = 2 * BATCH_BYTES
_BYTES_PER_SPARSE_ENTRY = 40


class ModelInput(Protocol):
    """The members of `TreePaths` that describe the input of the model after the steps."""

    @property
    def inputs(self) -> InputRules: ...

    @property
    def used_features(self) -> Array: ...

    @property
    def n_features(self) -> int: ...

    def create_reader(self, X: Any) -> RowReader: ...


class PipelineReader(RowReader):
    """Reads the user's raw rows as the final model's input. The user's table is never modified.

    `source`, `names`, `labels` and `column_count` describe the raw table. Steps that may read other rows transform the
    whole table once; the steps after them transform one batch at a time.
    """

    has_preprocessing = True

    def __init__(
        self,
        X: Any,
        preprocessing: Preprocessing,
        paths: ModelInput,
        parameter: str = "X",
        names: Sequence[str] | None = None,
    ) -> None:
        """`parameter` names `X` in errors. `names` orders the keys of dict rows if the first step stores no names."""
        self.preprocessing = preprocessing
        self.is_row_wise = preprocessing.is_row_wise
        self.paths = paths
        self.parameter = parameter
        self.rules = paths.inputs
        self.columns = paths.used_features
        self.source, self.is_single_row = _normalize_table(X, preprocessing, paths, parameter, names)
        self.names = get_column_names(self.source)
        self.labels = get_column_labels(self.source)
        self.row_count = count_rows(self.source)
        shape: Any = getattr(self.source, "shape", ())
        self.column_count = shape[1] if len(shape) == 2 else 0
        if preprocessing.rules is not None:
            preprocessing.rules.check_columns(self.column_count, self.labels, parameter)
        if preprocessing.sorting_step and is_pandas_dataframe(X) and not X.index.is_monotonic_increasing:
            raise ValueError(
                f"The step {preprocessing.sorting_step} sorts the rows by their index, so the values would not match "
                f"the rows of {parameter}. Pass {parameter}.sort_index()."
            )
        self._output_row_bytes = 8 * paths.n_features

    @property
    def max_batch_rows(self) -> int:
        return min(super().max_batch_rows, self._count_batch_rows())

    def read(self, start: int, stop: int) -> Array:
        matrices = [reader.read(0, reader.row_count) for _, reader in self.iter_transformed_batches(start, stop)]
        return concatenate_rows(matrices)

    def get_schema(self) -> tuple[Any, ...]:
        table = wrap_table(self.source) if is_frame(self.source) else None
        return ((type(self.source), getattr(self.source, "dtype", None)),) if table is None else table.get_schema()

    def take_native_rows(self, row_indices: Array) -> Any:
        return fill_masked(select_rows(self.source, row_indices))

    def copy_transformed_values(self, feature_indices: list[int]) -> Any:
        """Return some columns of the final model's input, without holding the other columns of all rows."""
        batches = self.iter_transformed_batches(0, self.row_count)
        return concatenate_rows([copy_raw_values(batch, reader)[:, feature_indices] for batch, reader in batches])

    def iter_transformed_batches(self, start: int, stop: int) -> Iterator[tuple[Any, RowReader]]:
        """Yield the final model's input for consecutive batches of the rows `start:stop`, each with its reader."""
        while start < stop:
            row_count = min(stop - start, self._count_batch_rows())
            batch = self._row_step_input
            if row_count < self.row_count:
                batch = select_rows(batch, slice(start, start + row_count))
            batch = self.preprocessing.transform(fill_masked(batch), self.preprocessing.row_steps)
            self._output_row_bytes = _estimate_row_bytes(batch)
            reader = self.paths.create_reader(batch)
            self._check_row_count(reader.row_count, row_count)
            yield batch, reader
            start += row_count

    @cached_property
    def _row_step_input(self) -> Any:
        """The whole table after the steps that cannot be applied to batches."""
        if self.is_row_wise:
            return self.source
        table = self.preprocessing.transform(fill_masked(self.source), self.preprocessing.table_steps)
        self._check_row_count(count_rows(table), self.row_count)
        return table.tocsr() if is_sparse(table) else table

    def _count_batch_rows(self) -> int:
        input_row_bytes = _estimate_row_bytes(self._row_step_input)
        row_bytes = max(input_row_bytes, 8 * self.preprocessing.dense_column_count, self._output_row_bytes, 8)
        return max(_MAX_TABLE_BYTES // row_bytes, 1)

    def _check_row_count(self, actual: int, expected: int) -> None:
        if actual != expected:
            raise ValueError(f"The pipeline's steps turned {expected} rows of {self.parameter} into {actual} rows.")


def _estimate_row_bytes(table: Any) -> int:
    shape: Any = getattr(table, "shape", ())
    if is_sparse(table):
        return _BYTES_PER_SPARSE_ENTRY * (table.nnz // max(shape[0], 1) + 1)
    return 8 * shape[1] if len(shape) == 2 else 8


def _normalize_table(
    X: Any, preprocessing: Preprocessing, paths: ModelInput, parameter: str, names: Sequence[str] | None
) -> tuple[Any, bool]:
    """Return `X` as a container of rows that can be sliced, and whether `X` is a single row."""
    if is_device_array(X):
        raise TypeError(f"A pipeline runs on the host, but {parameter} is a {type(X).__name__} on a GPU.")
    if is_sparse(X):
        return convert_to_csr(X.reshape(1, -1) if X.ndim == 1 else X, parameter), X.ndim == 1
    if is_frame(X):
        return X, False
    if isinstance(X, str | bytes) or not isinstance(X, Sized):
        raise TypeError(
            f"{parameter} must be an array, a list of rows, a data frame in memory or a sparse matrix, "
            f"not {type(X).__name__}."
        )
    rules = preprocessing.rules
    library = preprocessing.structure.frame_library
    if rules is None and library is None:  # The first step may read something other than a table, such as texts.
        return ([X], True) if isinstance(X, dict) else (X, False)
    feature_names = rules and rules.feature_names
    if is_records(X):
        first_row = X[0] if isinstance(X, list | tuple) else X
        if rules is None and isinstance(first_row, Mapping):  # The first step finds its columns by name.
            names = names if set(names or ()) == first_row.keys() else list(first_row)
        frame, is_single_row = convert_records_to_frame(X, feature_names or names, parameter)
        # In an array, the records' labels could reach the model as numbers that it reads as codes.
        reads_codes = (
            bool(paths.inputs.label_encoders or paths.inputs.ordered_encoders) and not paths.inputs.arrays_hold_labels
        )
        if feature_names or reads_codes or library:
            return _convert_frame(frame, preprocessing), is_single_row
        return restore_object_dtypes(frame, preprocessing).to_numpy(), is_single_row
    if (frame := convert_series_to_frame(X)) is not None:
        return _convert_frame(frame, preprocessing), True
    array = convert_to_array(X, parameter)
    if array.ndim not in (1, 2):
        raise ValueError(f"{parameter} must have one or two dimensions, but its shape is {array.shape}.")
    return (array[None], True) if array.ndim == 1 else (array, False)


def _convert_frame(frame: Any, preprocessing: Preprocessing) -> Any:
    """Return the private pandas `frame` with the dtypes and in the library that the first step needs."""
    if preprocessing.structure.frame_library != "polars":
        return restore_object_dtypes(frame, preprocessing)
    import polars

    # A column without values would have the dtype Null, which skrub cannot parse as a number, a date or a label.
    columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
    return polars.DataFrame(columns, strict=False).cast({polars.Null: polars.String})


def restore_object_dtypes(frame: Any, preprocessing: Preprocessing) -> Any:
    """Set the object dtype on each text column of the private pandas `frame` whose values are all missing.

    pandas infers a float dtype for such a column, which an encoder of text cannot compare with its labels.
    """
    dtypes = frame.dtypes.tolist()
    for index in preprocessing.structure.object_columns:
        if index < len(dtypes) and dtypes[index] == np.float64:
            frame.isetitem(index, frame.iloc[:, index].astype(object))
    return frame
