"""Reads the arguments that have one entry per row: `y`, `base_margin` and `background_weight`.

They are matched with the rows by position, as in scikit-learn; the index of a pandas object is not used.
"""

from __future__ import annotations

import reprlib
from numbers import Real
from typing import Any

import numpy as np

from skshap.attribution import RowContext
from skshap.inputs.dense import convert_to_array
from skshap.inputs.missing import is_missing
from skshap.paths import TreePaths
from skshap.utils.arrays import Array, to_host

_LABEL_BATCH_SIZE = 2**16


def read_labels(y: Any, row_count: int, paths: TreePaths) -> RowContext:
    """Return the context that holds `y`: class indices for a classifier, and otherwise numeric targets."""
    if y is None:
        raise ValueError("model_output='log_loss' needs each row's label: pass y.")
    labels = _convert_to_host_array(y, "y")
    if len(labels) != row_count:
        raise ValueError(f"y has {len(labels)} rows, but X has {row_count}.")
    if paths.output.classes is not None:
        return RowContext(class_indices=_encode_labels(labels, paths.output.classes))
    targets = read_matrix(labels, (row_count, paths.output.count_outputs(paths.n_outputs)), "y")
    if paths.output.link == "logistic" and (is_outside := (targets < 0) | (targets > 1)).any():
        raise ValueError(f"y must lie between 0 and 1 for this model's log loss, but holds {targets[is_outside][0]}.")
    return RowContext(targets=targets)


def read_matrix(values: Any, shape: tuple[int, int], parameter: str) -> Array:
    """Return `values` as a finite float64 matrix of `shape`. One-dimensional values are read row by row."""
    array = read_numbers(values, parameter)
    if array.size != shape[0] * shape[1] or (array.ndim > 1 and len(array) != shape[0]):
        raise ValueError(f"{parameter} must have the shape {shape if shape[1] > 1 else shape[:1]}, not {array.shape}.")
    return array.reshape(shape)


def read_numbers(values: Any, parameter: str) -> Array:
    """Return `values` as a finite float64 array of at least one dimension, which may share their memory."""
    array = _convert_to_host_array(values, parameter)
    if array.dtype.kind not in "fiub":
        for value in array.flat:
            # Text is rejected even if it spells a number. A Decimal is not a `Real`, but converts to a float.
            is_number = isinstance(value, Real | np.bool_) or type(value).__name__ == "Decimal"
            if array.dtype != object or not is_number:
                raise ValueError(f"{parameter} must hold finite numbers, but holds {reprlib.repr(value)}.")
    array = array.astype(np.float64, copy=False)
    if not (is_finite := np.isfinite(array)).all():
        raise ValueError(f"{parameter} must hold finite numbers, but holds {array[~is_finite][0]}.")
    return array


def _convert_to_host_array(values: Any, parameter: str) -> Array:
    array = convert_to_array(values, parameter)
    if isinstance(array, np.ma.MaskedArray):
        raise ValueError(f"{parameter} must have no missing values, but {array.mask.sum()} of its entries are masked.")
    return np.atleast_1d(to_host(array))


def _encode_labels(labels: Array, classes: tuple[Any, ...]) -> Array:
    """Return the index into `classes` of each label."""
    if labels.size != len(labels):
        raise ValueError(f"y must hold one class label per row, but has the shape {labels.shape}.")
    index_by_label = {label: index for index, label in enumerate(classes)}
    class_indices = np.empty(len(labels), np.intp)
    for start in range(0, len(labels), _LABEL_BATCH_SIZE):
        batch = labels[start : start + _LABEL_BATCH_SIZE].ravel().tolist()
        try:
            class_indices[start : start + len(batch)] = [index_by_label[label] for label in batch]
        except (KeyError, TypeError):
            label = next(label for label in batch if np.ndim(label) or is_missing(label) or label not in classes)
            raise ValueError(
                f"y holds the label {label!r}, which is not among the model's classes {list(classes)}."
            ) from None
    return class_indices
