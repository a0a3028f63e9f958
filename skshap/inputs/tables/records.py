"""Rows that carry their column names: dicts, named tuples, structured arrays and lists of pandas Series."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series

from skshap.inputs.missing import is_missing
from skshap.inputs.names import NameMatcher, check_names, format_label, is_numbered
from skshap.inputs.tables.base import CellTable, infer_kind, stack_lists
from skshap.utils.tables import is_sparse

_SCALAR_TYPES = (str, bytes, int, float, np.generic, type(None))


def _is_structured(X: Any) -> bool:
    return isinstance(X, np.ndarray | np.void) and X.dtype.names is not None


def _is_record(row: Any) -> bool:
    return isinstance(row, Mapping) or hasattr(type(row), "_asdict") or _is_structured(row) or is_pandas_series(row)


def _is_column(value: Any) -> bool:
    # `np.ndim` would first convert a list to an array.
    return not isinstance(value, _SCALAR_TYPES) and (isinstance(value, list | tuple) or np.ndim(value) > 0)


def is_records(X: Any) -> bool:
    """Return whether `X` is a dict, a named tuple or a structured array, or a list of rows that carry names."""
    # A sparse matrix in DOK format is a dict.
    is_record = _is_record(X) and not is_pandas_series(X) and not is_sparse(X)
    return is_record or (isinstance(X, list | tuple) and len(X) > 0 and _is_record(X[0]))


class RecordTable(CellTable):
    """Records with their values in the order of `feature_names`, whatever the order of their keys."""

    holds_labels = True

    def __init__(self, X: Any, feature_names: Sequence[str] | None, matcher: NameMatcher, parameter: str) -> None:
        self._parameter = parameter
        if _is_structured(X):
            keys, columns = self._split_structured(X)
        elif isinstance(X, Mapping):
            keys, columns = self._split_mapping(X)
        else:
            self.is_single_row = _is_record(X)
            keys, columns = self._split_rows([X] if self.is_single_row else X)
        first_row = X if _is_record(X) else X[0]
        if hasattr(type(first_row), "_asdict") and feature_names is not None and len(keys) == len(feature_names):
            keys = _restore_field_names(keys, feature_names)
        order = self._order_keys(keys, feature_names, matcher, is_ordered=not isinstance(first_row, Mapping))

        self.labels = tuple([keys[index] for index in order])
        self.names = None if is_numbered(self.labels) else tuple(map(format_label, self.labels))
        self.shape = (len(columns[0]) if columns else 0, len(order))
        if self.shape[0] == 1:
            self.source = np.fromiter([columns[index][0] for index in order], object, len(order))[None]
        else:
            self.source = stack_lists([columns[index] for index in order], self.shape[0])
        self._kinds = [infer_kind(columns[index]) for index in order]

    def _split_structured(self, X: Any) -> tuple[list[Any], list[Any]]:
        if X.ndim > 1:
            raise ValueError(f"The structured array {self._parameter} must have one dimension, not {X.ndim}.")
        self.is_single_row = X.ndim == 0
        return list(X.dtype.names), [_convert_to_list(np.atleast_1d(X[name])) for name in X.dtype.names]

    def _split_mapping(self, X: Mapping[Any, Any]) -> tuple[list[Any], list[Any]]:
        """Split a dict of scalars, which is one row, or a dict of columns."""
        is_column = {key: _is_column(value) for key, value in X.items()}
        if not any(is_column.values()):
            self.is_single_row = True
            return list(X), [[value] for value in X.values()]
        lengths = {key: len(value) if is_column[key] else "a scalar" for key, value in X.items()}
        first_key, first_length = next(iter(lengths.items()))
        for key, length in lengths.items():
            if length != first_length:
                raise ValueError(
                    f"The values of the dict {self._parameter} must be all scalars, or all columns of one length, "
                    f"but {first_key!r} has {first_length} and {key!r} has {length}."
                )
        series = [value for value in X.values() if is_pandas_series(value)]
        if not all(other.index.equals(series[0].index) for other in series):
            raise ValueError(f"The Series in the dict {self._parameter} have different indexes. Pass a data frame.")
        return list(X), [_convert_to_list(value) for value in X.values()]

    def _split_rows(self, rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        mappings = [row if type(row) is dict else self._convert_to_mapping(row) for row in rows]
        keys = list(mappings[0])
        for index, mapping in enumerate(mappings):
            if mapping.keys() != mappings[0].keys():
                key = next(iter(mapping.keys() ^ mappings[0].keys()))
                raise ValueError(
                    f"Rows 0 and {index} of {self._parameter} differ in the key {key!r}. "
                    "Give every row every key, with None for a missing value."
                )
        return keys, [list(map(itemgetter(key), mappings)) for key in keys]

    def _convert_to_mapping(self, row: Any) -> Mapping[Any, Any]:
        if not _is_record(row):
            raise TypeError(f"{self._parameter} mixes rows that carry names with a {type(row).__name__}.")
        if _is_structured(row):
            return dict(zip(row.dtype.names, row.tolist(), strict=True))
        if is_pandas_series(row):
            check_names([format_label(label) for label in row.index], None, self._parameter)
            return row.to_dict()
        return row if isinstance(row, Mapping) else row._asdict()

    def _order_keys(
        self, keys: list[Hashable], feature_names: Sequence[str] | None, matcher: NameMatcher, *, is_ordered: bool
    ) -> Sequence[int]:
        """Return the index in `keys` of each feature. `is_ordered` tells that the order of `keys` has a meaning."""
        if feature_names is not None and tuple(keys) == tuple(feature_names):
            return range(len(keys))
        if is_ordered and (feature_names is None or is_numbered(keys)):
            return range(len(keys))
        if feature_names is None and set(keys) != set(range(len(keys))):
            raise ValueError(
                f"The model stores no feature names with which to match the keys of {self._parameter}. "
                "Give the explainer feature_names, or pass an array."
            )
        expected = [matcher.normalize_name(name) for name in feature_names or range(len(keys))]
        names = [matcher.normalize_name(key) for key in keys]
        index_by_name = {name: index for index, name in enumerate(names) if name not in matcher.ignored_names}
        if len(set(names)) < len(names) or index_by_name.keys() != set(expected):
            check_names(names, expected, self._parameter)
        return [index_by_name[name] for name in expected]


def _restore_field_names(fields: list[Any], feature_names: Sequence[str]) -> list[Any]:
    """Undo the renaming by which a named tuple turns a name that is no identifier into "_" and its index."""
    return [feature_names[index] if field == f"_{index}" else field for index, field in enumerate(fields)]


def _convert_to_list(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        return list(column)  # `tolist` would turn nanoseconds into integers.
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def convert_records_to_frame(X: Any, names: Sequence[str] | None, parameter: str = "X") -> tuple[Any, bool]:
    """Return records as a pandas frame with the columns `names`, and whether `X` was a single row."""
    import pandas

    table = RecordTable(X, names, NameMatcher(), parameter)
    columns = [[np.nan if is_missing(cell) else cell for cell in column] for column in table.source.T.tolist()]
    frame = pandas.DataFrame(dict(enumerate(columns))).set_axis(list(names or table.labels), axis=1)
    return frame, table.is_single_row
