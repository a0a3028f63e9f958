"""Reads the `by` argument of `summarize`: the cohort of each row."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from skshap.explainers.core import ExplainerCore
from skshap.explainers.options import is_integer
from skshap.explainers.players import find_feature_indices
from skshap.explainers.readers import find_model_columns, get_input_rules
from skshap.inputs import RowReader, get_column_labels, is_frame
from skshap.inputs.dense import convert_to_array
from skshap.inputs.missing import fill_masked, is_missing
from skshap.utils.arrays import Array, to_host
from skshap.utils.classes import is_instance
from skshap.utils.fixes import select_columns
from skshap.utils.tables import get_column

_PANDAS_CLASSES = ("pandas.Series", "pandas.Index", "pandas.ExtensionArray")
_MAX_COUNTED_LABEL = 2**16


class Cohorts(NamedTuple):
    """Row i belongs to the cohort `labels[indices[i]]`.

    Attributes:
        indices: Unsigned integers of the smallest sufficient size.
        labels: An array or a pandas index. It is sorted, and a missing label comes last.
        name: The name of the column or series that held the labels, if any.
    """

    indices: Array
    labels: Any
    name: Hashable = None


def is_column_key(by: Any) -> bool:
    """Return whether `by` refers to a column of X, as opposed to holding a label for each row."""
    return isinstance(by, str) or is_integer(by)


def read_rows_and_cohorts(core: ExplainerCore, X: Any, by: Any) -> tuple[RowReader, Cohorts]:
    """Return the reader of `X`, and the cohorts of its rows. Without `by`, all rows form one cohort."""
    if by is None:
        reader = core.create_reader(X)
        return reader, Cohorts(np.broadcast_to(np.uint8(0), reader.row_count), np.zeros(min(reader.row_count, 1)))
    if is_column_key(by):
        reader, labels, name = _read_cohort_column(core, X, by)
        return reader, factorize_labels(labels)._replace(name=name)
    reader = core.create_reader(X)
    check_row_order(by, "by", X.index if is_instance(X, "pandas.DataFrame") else None)
    cohorts = factorize_labels(by)
    if len(cohorts.indices) != reader.row_count:
        raise ValueError(
            f"by has {len(cohorts.indices)} labels, but X has {reader.row_count} rows. Pass one column name, or one "
            "label per row. For several columns, pass pandas.MultiIndex.from_frame of them."
        )
    return reader, cohorts


def _read_cohort_column(core: ExplainerCore, X: Any, key: Hashable) -> tuple[RowReader, Any, Hashable]:
    """Return the reader of the model's columns of `X`, and the values and the name of the column `key`."""
    column_labels = get_column_labels(X) or ()
    if key in column_labels:
        index = column_labels.index(key)
        other_indices = [other for other in range(len(column_labels)) if other != index]
        rows = select_columns(X, other_indices) if _is_extra_column(core, X, index) else X
        return core.create_reader(rows), _select_column(X, index), key
    reader = core.create_reader(X)
    names = core.schema.resolve_columns(reader).list_names()
    (index,) = find_feature_indices(names, [key], "by")
    return reader, _select_column(reader.source, index), names[index]


def _is_extra_column(core: ExplainerCore, X: Any, index: int) -> bool:
    """Return whether the model does not take the column `index` of the frame `X`."""
    model_indices = find_model_columns(core.model, X, core.schema.record_keys)
    if model_indices is not None:
        return index not in model_indices
    rules = get_input_rules(core.model)
    return rules is not None and not rules.allow_extra_features and X.shape[1] == rules.n_features + 1


def _select_column(table: Any, index: int) -> Any:
    return nw.from_native(table)[:, index].to_native() if is_frame(table) else get_column(table, index)


def check_row_order(labels: Any, parameter: str, row_index: Any) -> None:
    """Raise if matching `labels` with rows by position, as scikit-learn does, and by index, as pandas does, differ."""
    if not (is_instance(labels, "pandas.Series") and is_instance(row_index, "pandas.Index")):
        return
    index = labels.index
    is_comparable = len(index) == len(row_index) and index.nlevels == row_index.nlevels
    if is_comparable and not index.equals(row_index) and row_index.isin(index).all():
        raise ValueError(
            f"{parameter} has the index of X in another order. Pass {parameter}.reindex(X.index) to match the rows by "
            f"index, or {parameter}.to_numpy() to match them by position."
        )


def factorize_labels(labels: Any) -> Cohorts:
    """Return the cohorts of a sequence of labels. Categories keep their order, and all missing labels are one."""
    name = getattr(labels, "name", None)
    if is_instance(labels, *_PANDAS_CLASSES):
        import pandas

        labels = labels.to_flat_index() if isinstance(labels, pandas.MultiIndex) else labels
        indices, unique_labels = pandas.Series(labels, copy=False).factorize(sort=True)
        if (indices < 0).any():  # `use_na_sentinel=False` does not sort every dtype.
            indices[indices < 0] = len(unique_labels)
            unique_labels = unique_labels.insert(len(unique_labels), np.nan)
    elif (ranks := _rank_categories(labels)) is not None:
        unique_labels, indices = _factorize_objects(_convert_labels(labels).tolist(), ranks.__getitem__)
    else:
        array = _convert_labels(labels)
        if array.ndim != 1:
            raise ValueError(f"by must be a column name or have one label per row, not {reprlib.repr(labels)}.")
        if array.dtype == object:
            unique_labels, indices = _factorize_objects(array.tolist())
        elif array.dtype.kind in "iu" and array.min(initial=0) == 0 and array.max(initial=0) <= _MAX_COUNTED_LABEL:
            # Searching for each label would take longer than explaining its row on a GPU.
            is_used = np.bincount(array.astype(np.intp, copy=False)) > 0
            unique_labels = np.flatnonzero(is_used)
            indices = (is_used.cumsum() - 1)[array]
        else:
            unique_labels = np.unique(array)
            indices = unique_labels.searchsorted(array)
    return Cohorts(indices.astype(np.min_scalar_type(len(unique_labels))), unique_labels, name)


def _rank_categories(labels: Any) -> dict[Any, int] | None:
    """Return the rank of each category of a polars Enum or an ordered Arrow dictionary, and None for other `labels`."""
    if not nw.dependencies.is_into_series(labels):
        return None
    series = nw.from_native(labels, series_only=True)
    if not nw.is_ordered_categorical(series):
        return None
    dtype, native = series.dtype, series.to_native()
    categories = dtype.categories if isinstance(dtype, nw.Enum) else native.combine_chunks().dictionary.to_pylist()
    return {category: rank for rank, category in enumerate(categories)}


def _convert_labels(labels: Any) -> Array:
    if not nw.dependencies.is_into_series(labels):
        return fill_masked(to_host(convert_to_array(labels, "by")))
    series = nw.from_native(labels, series_only=True)
    # NumPy has no missing integer and no time zone.
    if series.null_count() or getattr(series.dtype, "time_zone", None):
        return np.fromiter(series.to_list(), object, len(series))
    return series.to_numpy()


def _factorize_objects(labels: list[Any], sort_key: Callable[[Any], Any] | None = None) -> tuple[Array, Array]:
    """Return the sorted unique labels, with NaN last if any is missing, and the index among them of each label."""
    distinct_labels = set(labels)
    present_labels = [label for label in distinct_labels if not is_missing(label)]
    try:
        present_labels.sort(key=sort_key)
    except TypeError:  # The labels have types that cannot be compared.
        present_labels.sort(key=repr)
    index_by_label = dict.fromkeys(distinct_labels, len(present_labels))
    index_by_label.update({label: index for index, label in enumerate(present_labels)})
    unique_labels = present_labels + [np.nan] * (len(present_labels) < len(distinct_labels))
    indices = np.fromiter(map(index_by_label.__getitem__, labels), np.intp, len(labels))
    return np.fromiter(unique_labels, object, len(unique_labels)), indices


def concatenate_labels(parts: Sequence[Any]) -> Any:
    """Return the concatenation of several `Cohorts.labels`."""
    parts = [labels for labels in parts if len(labels)] or parts
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0].append(list(parts[1:]))
