"""`InputSchema`: the columns that an explainer expects, from the model and from the tables it was given."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from skshap.inputs import InputRules, RowReader, check_names


class TableColumns(NamedTuple):
    """The columns of a table.

    Attributes:
        column_count: The number of columns.
        names: Their names as text; None for an array, and for columns numbered 0, 1, ...
        labels: A data frame's own column labels, such as integers or tuples; None for an array.
    """

    column_count: int
    names: tuple[str, ...] | None = None
    labels: tuple[Hashable, ...] | None = None

    @classmethod
    def from_reader(cls, reader: RowReader) -> TableColumns:
        return cls(reader.column_count, reader.names, reader.labels)

    def list_names(self) -> list[str]:
        """Return the names, or x0, x1, ... if there are none."""
        return list(self.names) if self.names else [f"x{index}" for index in range(self.column_count)]


@dataclass(frozen=True)
class InputSchema:
    """The input columns as far as they are known before a call.

    Attributes:
        columns: The columns to report for a table that has no names of its own.
        has_custom_names: Whether `columns.names` is the `feature_names` parameter.
        required_count: The column count that a table must have, if the model itself accepts several.
        required_columns: The named columns that a data frame must have, if the model itself stores no names.
    """

    columns: TableColumns
    has_custom_names: bool = False
    required_count: int | None = None
    required_columns: TableColumns | None = None

    @property
    def record_keys(self) -> tuple[str, ...] | None:
        """The keys of a dict row in column order, for a model that stores no names."""
        return (self.required_columns and self.required_columns.names) or self.columns.names

    def check_columns(self, table: RowReader | TableColumns, parameter: str) -> None:
        """Raise unless `table` meets the requirements that the model's own rules do not cover."""
        if self.required_count not in (None, table.column_count):
            raise ValueError(
                f"{parameter} has {table.column_count} features, but the explainer is expecting "
                f"{self.required_count} features as input."
            )
        required = self.required_columns
        if required is None or (table.names is None and table.labels is None) or table.names == required.names:
            return
        actual_names = table.names or tuple(map(str, range(table.column_count)))
        expected_names = required.names or tuple(map(str, range(required.column_count)))
        # Columns numbered 0, 1, ... count as unnamed, unless the other table has the same numbers in another order.
        if (table.names and required.names) or set(actual_names) == set(expected_names):
            check_names(actual_names, expected_names, parameter)

    def resolve_columns(self, reader: RowReader | None) -> TableColumns:
        """Return the columns to report for the table of `reader`; without one, for a table that has no names."""
        if reader is None:
            return self.columns
        if reader.names is None:
            return TableColumns(reader.column_count, self.columns.names, self.columns.labels or reader.labels)
        names = self.columns.names if self.has_custom_names else reader.names
        return TableColumns(reader.column_count, names, reader.labels)


def infer_schema(
    rules: InputRules | None, feature_names: tuple[str, ...] | None, tables: Mapping[str, TableColumns]
) -> InputSchema:
    """Combine the model's `rules`, the `feature_names` parameter, and the columns of `tables` by parameter name."""
    if rules is None:
        return InputSchema(next(iter(tables.values()), TableColumns(0)))
    column_count = rules.n_features
    required_count = None
    if rules.allow_extra_features and (tables or feature_names):
        counts = [table.column_count for table in tables.values()]
        column_count = required_count = counts[0] if counts else max(len(feature_names or ()), column_count)
    if feature_names is not None and len(feature_names) != column_count:
        raise ValueError(f"feature_names has {len(feature_names)} names, but the model has {column_count} features.")
    frames = [table for table in tables.values() if table.names]
    frames += [table for table in tables.values() if table.labels]
    frame = frames[0] if frames else TableColumns(column_count)
    schema = InputSchema(
        columns=TableColumns(column_count, feature_names or frame.names or rules.feature_names, frame.labels),
        has_custom_names=feature_names is not None,
        required_count=required_count,
        required_columns=frame if frames and rules.feature_names is None else None,
    )
    for parameter, table in tables.items():
        schema.check_columns(table, parameter)
    return schema
