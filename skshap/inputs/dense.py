"""Reads NumPy arrays, nested lists and arrays on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from skshap.inputs.categories import CategoryEncoder, encode_array
from skshap.inputs.device import import_device_array, is_device_array
from skshap.inputs.missing import fill_masked, is_missing
from skshap.inputs.reader import RowReader, compute_batch_rows
from skshap.inputs.rules import InputRules
from skshap.inputs.values import (
    cast_values,
    check_values,
    convert_objects_to_floats,
    make_complex_error,
    replace_special_values,
)
from skshap.utils.arrays import AnyArray, Array, to_host


def convert_to_array(X: Any, parameter: str = "X") -> AnyArray:
    """Return `X` as a NumPy, masked or CuPy array, without a copy where it already is one."""
    if type(X).__name__ == "ndarray" and type(X).__module__ in ("numpy", "cupy"):
        return X
    if is_device_array(X):
        return import_device_array(X)
    is_list = isinstance(X, list | tuple)
    try:
        if is_list and any(isinstance(row, np.ma.MaskedArray) for row in X):
            X = np.ma.stack(X)  # `np.asarray` would drop the masks.
        array = X if np.ma.is_masked(X) and isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    except ValueError as error:
        raise ValueError(f"{parameter} must be a table whose rows all have the same length.") from error
    # The numbers in a list that also holds text must not be converted to text.
    return np.array(X, object) if is_list and array.dtype.kind in "US" and array is not X else array


class DenseReader(RowReader):
    """Reads anything that NumPy or CuPy converts to an array of one or two dimensions."""

    def __init__(self, X: Any, rules: InputRules, columns: Array, parameter: str) -> None:
        array = convert_to_array(X, parameter)
        if array.ndim == 0:
            raise TypeError(
                f"{parameter} must be an array, a list of rows, a data frame or a sparse matrix, "
                f"not {type(X).__name__}."
            )
        if array.ndim == 1:
            self.is_single_row = True
            array = array[None]
        if array.ndim != 2:
            raise ValueError(f"{parameter} must have one or two dimensions, not {array.ndim}.")
        if array.dtype.kind not in "fiubOUS":
            if array.dtype.kind == "c":
                raise make_complex_error(parameter)
            raise TypeError(f"{parameter} has the dtype {array.dtype}, which the model cannot read as numbers.")
        if not isinstance(array, np.ndarray):
            self.device = array.device.id
        self.source = array
        super().__init__(array.shape, rules, columns, parameter)

    @property
    def max_batch_rows(self) -> int:
        # Filling a mask copies every column, not only those that the model uses.
        is_masked = isinstance(self.source, np.ma.MaskedArray)
        return compute_batch_rows(self.column_count if is_masked else len(self.columns))

    def read(self, start: int, stop: int) -> AnyArray:
        rules = self.rules
        batch = self._fill_masked(self.source[start:stop])
        if batch.dtype.kind in "OUS":
            return self._read_objects(batch)
        check_values(batch, rules, self.describe_column)
        matrix = cast_values(self._select_columns(batch), rules)
        if rules.arrays_hold_labels and rules.label_encoders:
            matrix = matrix.copy()
            for column, encoder in rules.label_encoders.items():
                if (index := self.find_matrix_column(column)) is not None:
                    matrix[:, index] = encode_array(encoder, batch[:, column], self.describe_column(column))
        return replace_special_values(matrix, rules)

    def _fill_masked(self, batch: AnyArray) -> AnyArray:
        if type(batch) is np.ndarray or not isinstance(batch, np.ma.MaskedArray):
            return batch
        if batch.dtype.kind in "iub" and self.rules.arrays_hold_labels and self.rules.label_encoders:
            batch = batch.astype(object)  # Integer labels must not become floats.
        return fill_masked(batch)

    def _select_columns(self, batch: AnyArray) -> AnyArray:
        if len(self.columns) == self.column_count:
            return batch
        # Indexing transposes the batch, which is slow, but `take` first copies a batch that is not contiguous.
        return batch.take(self.columns, axis=1) if batch.flags.c_contiguous else batch[:, self.columns]

    def _read_objects(self, batch: Array) -> Array:
        rules = self.rules
        encoders = self._find_label_encoders(batch)
        matrix = np.empty((len(batch), len(self.columns)), rules.dtype)
        for column in range(self.column_count):
            column_name = self.describe_column(column)
            if column in encoders:
                values = encode_array(encoders[column], batch[:, column], column_name)
            else:
                values = convert_objects_to_floats(batch[:, column], column_name)
                check_values(values, rules, lambda _, name=column_name: name)  # type: ignore[misc]
                values = replace_special_values(cast_values(values, rules), rules)
            if (index := self.find_matrix_column(column)) is not None:
                matrix[:, index] = values
        return matrix

    def _find_label_encoders(self, batch: Array) -> Mapping[int, CategoryEncoder]:
        """Return the encoders of the columns of `batch` that hold labels rather than codes."""
        encoders = self.rules.label_encoders
        if self.rules.arrays_hold_labels:
            return encoders
        # Text can only be a label, even where the library reads numbers as codes.
        text_encoders = {
            column: encoder
            for column, encoder in encoders.items()
            if any(isinstance(value, str) for value in batch[:, column])
        }
        for column, encoder in encoders.items() if text_encoders else ():
            if not (column in text_encoders or encoder.has_text_labels or all(map(is_missing, batch[:, column]))):
                raise ValueError(
                    f"The numbers in {self.describe_column(column)} could be labels or codes, since other columns "
                    "hold labels. Pass dicts or a data frame of labels, or only codes."
                )
        return text_encoders

    def get_schema(self) -> tuple[Any, ...]:
        return ((type(self.source), self.source.dtype),)

    def take_native_rows(self, row_indices: Array) -> Array:
        return self._fill_masked(to_host(self.source[row_indices]))

    def take_cells(self, row_indices: Array) -> tuple[Array, Mapping[int, CategoryEncoder]]:
        cells = self.take_native_rows(row_indices)
        return cells, self._find_label_encoders(cells)
