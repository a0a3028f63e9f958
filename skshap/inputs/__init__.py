"""Reads arrays, frames, records, sparse and device data in batches, as the matrix that a model's rules define."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from skshap.inputs.categories import CategoryEncoder
from skshap.inputs.dense import DenseReader
from skshap.inputs.frames import FrameReader
from skshap.inputs.names import NameMatcher, check_names
from skshap.inputs.reader import RowReader
from skshap.inputs.rules import InputRules
from skshap.inputs.sparse import SparseReader
from skshap.inputs.tables import get_column_labels, get_column_names, is_frame, wrap_table
from skshap.inputs.tables.records import RecordTable, convert_records_to_frame, is_records
from skshap.registry import find_reader_class
from skshap.utils.arrays import Array
from skshap.utils.tables import is_sparse

__all__ = [
    "CategoryEncoder",
    "InputRules",
    "NameMatcher",
    "RowReader",
    "check_names",
    "convert_records_to_frame",
    "create_reader",
    "get_column_labels",
    "get_column_names",
    "is_frame",
    "is_records",
]


def create_reader(
    X: Any, rules: InputRules, columns: Array, parameter: str = "X", names: Sequence[str] | None = None
) -> RowReader:
    """Validate the shape and names of the table `X`, and return a reader for its sorted `columns`.

    `parameter` is the name of `X` in error messages. `names` gives the order of the keys of records for a model that
    stores no feature names.
    """
    if rules.derived_features is not None:
        return rules.derived_features.create_reader(X, rules, columns, parameter, names)
    if type(X).__name__ == "ndarray" and X.dtype.names is None:  # This matches the arrays of NumPy and of CuPy.
        return DenseReader(X, rules, columns, parameter)
    if is_sparse(X):
        return SparseReader(X, rules, columns, parameter)
    if (table := wrap_table(X, rules.name_matcher.ignored_names)) is not None:
        return FrameReader(table, rules, columns, parameter)
    if is_records(X):
        table = RecordTable(X, rules.feature_names or names, rules.name_matcher, parameter)
        return FrameReader(table, rules, columns, parameter)
    return (find_reader_class(X) or DenseReader)(X, rules, columns, parameter)
