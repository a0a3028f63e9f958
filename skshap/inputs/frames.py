"""Reads data frames and records column by column, under a model's rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from skshap.inputs import reader
from skshap.inputs.categories import CategoryEncoder, encode_factors
from skshap.inputs.missing import is_missing
from skshap.inputs.rules import InputRules
from skshap.inputs.tables.base import CATEGORIES, KINDS, NUMBERS, OBJECTS, TEXT, Batch, Table
from skshap.inputs.tables.records import RecordTable
from skshap.inputs.values import (
    cast_values,
    check_values,
    convert_objects_to_floats,
    make_complex_error,
    replace_special_values,
)
from skshap.utils.arrays import Array


class FrameReader(reader.RowReader):
    """Reads a `Table`. Numeric columns are read in groups, and the others one by one."""

    def __init__(self, table: Table, rules: InputRules, columns: Array, parameter: str) -> None:
        self.table = table
        self.source = table.source
        self.labels = table.labels
        self.names = table.names
        self.is_single_row = table.is_single_row
        super().__init__(table.shape, rules, columns, parameter)
        self._kinds = table.kinds
        if isinstance(table, RecordTable) and rules.feature_names:
            self._check_record_categories()
        self._label_encoders = self._match_encoders()
        other_columns = (column for column, kind in enumerate(self._kinds) if kind != NUMBERS)
        self._individual_columns = sorted({*self._label_encoders, *other_columns})
        # Unused numeric columns matter only where the model could reject their values.
        self._numeric_columns = np.arange(self.column_count) if rules.rejects_values else columns
        if self._individual_columns:
            self._check_kinds()
            is_numeric = np.ones(self.column_count, bool)
            is_numeric[self._individual_columns] = False
            self._numeric_columns = self._numeric_columns[is_numeric[self._numeric_columns]]

    def _check_record_categories(self) -> None:
        """A model with names was trained on a frame, whose labels a record could hold in place of their codes."""
        for column, encoder in self.rules.encoders.items():
            if encoder.uses_frame_codes and self.find_matrix_column(column) is not None:
                raise ValueError(
                    f"The model stores no labels for {self.describe_column(column)}, so a record's value could be a "
                    "label or a code. Pass a frame with the training categories, or an array of codes."
                )

    def _match_encoders(self) -> Mapping[int, CategoryEncoder]:
        """Return the encoder of each column that holds labels."""
        known_encoders = self.rules.label_encoders
        ordered_encoders = self.rules.ordered_encoders
        if ordered_encoders is None:
            return known_encoders
        typed_columns = [column for column, kind in enumerate(self._kinds) if kind in (CATEGORIES, TEXT)]
        # A column of records, or one that is missing throughout, has no dtype that marks it as categorical.
        columns = (
            typed_columns if len(typed_columns) == len(ordered_encoders) else sorted({*typed_columns, *known_encoders})
        )
        if len(columns) != len(ordered_encoders):
            listed = ", ".join(map(self.describe_column, typed_columns)) or "none"
            raise ValueError(
                f"The model was trained with {len(ordered_encoders)} categorical columns, but {self.parameter} has "
                f"{len(typed_columns)} that hold categories or text ({listed}). Pass a frame with the training dtypes."
            )
        return dict(zip(columns, ordered_encoders, strict=True))

    def _check_kinds(self) -> None:
        for column in self._individual_columns:
            kind = self._kinds[column]
            if kind.startswith("complex"):
                raise make_complex_error(self.describe_column(column))
            if kind not in KINDS and column not in self._label_encoders:
                raise TypeError(f"The model reads {self.describe_column(column)} as numbers, but its dtype is {kind}.")

    def read(self, start: int, stop: int) -> Array:
        batch = self.table.slice_rows(start, stop)
        # Columns that are read one by one are quicker to store contiguously and to transpose once.
        order: Any = "F" if self._individual_columns else "C"
        matrix = np.empty((stop - start, len(self.columns)), self.rules.dtype, order)
        group_size = max(1, reader.BATCH_BYTES // (8 * (stop - start)))
        for first in range(0, len(self._numeric_columns), group_size):
            group = self._numeric_columns[first : first + group_size]
            self._store_numbers(batch.read_numbers(group), group, matrix)
        for column in self._individual_columns:
            values = self._read_column(batch, column, slice(start, stop))
            if (index := self.find_matrix_column(column)) is not None:
                matrix[:, index] = values
        return np.ascontiguousarray(matrix)

    def _store_numbers(self, values: Array, group: Array, matrix: Array) -> None:
        """Validate the `values` of the columns `group`, and write those that the model uses to `matrix`."""
        rules = self.rules
        check_values(values, rules, lambda index: self.describe_column(group[index]))
        if rules.rejects_values and len(self.columns) < self.column_count:
            is_used = np.zeros(self.column_count, bool)
            is_used[self.columns] = True
            values = values[:, is_used[group]]
            group = group[is_used[group]]
        indices = slice(None) if len(group) == len(self.columns) else self.columns.searchsorted(group)
        with np.errstate(over="ignore"):
            matrix[:, indices] = replace_special_values(values, rules)

    def _read_column(self, batch: Batch, column: int, span: slice) -> Array:
        """Return the category codes of one column, or its numbers."""
        rules = self.rules
        column_name = self.describe_column(column)
        if column in self._label_encoders:
            return self._encode_labels(batch, column, column_name)
        if self._kinds[column] == CATEGORIES and column in rules.encoders:
            codes = self._read_frame_codes(column, span)
            return replace_special_values(codes, rules) if rules.encoders[column].applies_missing_value else codes
        if self._kinds[column] == CATEGORIES and not rules.arrays_hold_labels:
            raise ValueError(f"The model knows {column_name} as numeric, but it is categorical. Convert it to numbers.")
        indices, distinct = batch.factorize(column)
        values = convert_objects_to_floats(np.fromiter([*distinct, None], object), column_name)[indices]
        check_values(values, rules, lambda _: column_name)
        return replace_special_values(cast_values(values, rules), rules)

    def _read_frame_codes(self, column: int, span: slice) -> Array:
        codes = self.table.read_frame_codes(column, span.start, span.stop)
        if codes is None:
            raise ValueError(
                f"The model stores no labels for {self.describe_column(column)}. "
                "Pass codes, or a dtype with fixed categories."
            )
        return np.where(codes < 0, np.nan, codes)

    def _encode_labels(self, batch: Batch, column: int, column_name: str) -> Array:
        encoder = self._label_encoders[column]
        indices, labels = batch.factorize(column)
        is_ambiguous = (
            self._kinds[column] in (NUMBERS, OBJECTS)
            and not (self.rules.arrays_hold_labels or self.table.holds_labels)
            and not all(map(is_missing, labels))
        )
        if is_ambiguous:
            raise ValueError(
                f"The model knows {column_name} as categorical, and its numbers could be labels or codes. "
                "Give it a categorical dtype."
            )
        if None in encoder.code_by_label:  # A library may learn None, but not NaN, as a label.
            indices = np.where(batch.find_none(column), len(labels), indices)
            labels = [*labels, None]
        return encode_factors(encoder, indices, labels, column_name)

    def get_schema(self) -> tuple[Any, ...]:
        return self.table.get_schema()

    def take_native_rows(self, row_indices: Array) -> Any:
        return self.table.take_rows(row_indices)

    def take_cells(self, row_indices: Array) -> tuple[Array, Mapping[int, CategoryEncoder]]:
        cells = self.table.take_cells(row_indices)
        for column, encoder in self.rules.encoders.items():
            if encoder.uses_frame_codes and self._kinds[column] == CATEGORIES:
                cells[:, column] = [
                    self._read_frame_codes(column, slice(row, row + 1))[0] for row in row_indices.tolist()
                ]
        return cells, self._label_encoders
