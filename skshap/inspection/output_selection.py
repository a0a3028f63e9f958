"""Reads one output per row from an explanation, whether skshap or shap computed it, and however it was sliced."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from skshap.explainers.cohorts import check_row_order, factorize_labels
from skshap.explainers.explanation_metadata import ExplanationMetadata
from skshap.explainers.options import is_integer
from skshap.explainers.outputs import find_output_index
from skshap.utils.arrays import Array
from skshap.utils.tables import is_sparse

# Outputs that differ by less than this many rounding units are tied. A tie goes to the first class, as in `predict`.
_TIE_ROUNDING_UNITS = 64


class SelectedOutput(NamedTuple):
    """
    Attributes:
        values: The (rows, features) values.
        base_values: The (rows,) base values.
        predictions: The (rows,) outputs that those add up to; NaN if features were sliced off the explanation.
        data: The (rows, features) feature values, as an array or a sparse matrix.
        feature_names: The features' names.
        labels: The (rows,) labels of the outputs; None unless `output` was given.
        unit: The unit of the values, if the explanation records it.
    """

    values: Array
    base_values: Array
    predictions: Array
    data: Any
    feature_names: list[str]
    labels: Array | None
    unit: str | None


def select_output(explanation: Any, output: Any) -> SelectedOutput:
    """Return the part of `explanation` that belongs to `output`, which has the meaning given in `top_reasons`."""
    if not (hasattr(explanation, "values") and hasattr(getattr(explanation, "data", None), "ndim")):
        raise TypeError(f"explanation must be the result of calling an explainer, not {type(explanation).__name__}.")
    metadata: ExplanationMetadata | None = getattr(explanation, "metadata", None)
    values, base_values, feature_names = _read_arrays(explanation)
    row_count, feature_count, _ = values.shape
    labels = _list_output_labels(explanation, metadata, values.shape[2])
    predictions = base_values + values.sum(axis=1, dtype=np.float64)
    if metadata is not None and feature_count != metadata.feature_count:
        predictions[:] = np.nan
    row_labels = None
    if output is None:
        selection: Any = (..., _find_default_output(values, labels))
    else:
        if len(labels) == 1 and metadata and metadata.complement_total is not None and labels[0] in metadata.classes:
            position = 1 - metadata.classes.index(labels[0])
            values = np.insert(values, position, 0.0 - values[..., 0], axis=2)
            base_values = np.insert(base_values, position, metadata.complement_total - base_values[:, 0], axis=1)
            predictions = np.insert(predictions, position, metadata.complement_total - predictions[:, 0], axis=1)
            labels = list(metadata.classes)
        if isinstance(output, str) and output == "predicted":
            indices = _find_predicted_outputs(predictions, values.dtype, labels, metadata)
        else:
            check_row_order(output, "output", getattr(explanation, "index", None))
            indices = _find_row_outputs(output, row_count, labels, metadata)
        selection = (np.arange(row_count), ..., indices)
        row_labels = np.array(labels, object if any(isinstance(label, str) for label in labels) else None)[indices]
    data = explanation.data
    return SelectedOutput(
        values[selection],
        base_values[selection],
        predictions[selection],
        (data if is_sparse(data) else np.asarray(data)).reshape(row_count, feature_count),
        feature_names,
        row_labels,
        metadata.unit if metadata else None,
    )


def _read_arrays(explanation: Any) -> tuple[Array, Array, list[str]]:
    """Return the (rows, features, outputs) values, the (rows, outputs) base values and the features' names."""
    values = np.asarray(explanation.values)
    shape = explanation.data.shape
    if is_sparse(explanation.data) and values.shape[:2] != shape:
        shape = shape[-1:]  # The data of one sparse row keeps its row axis.
    extra_axes = values.shape[len(shape) :]
    # An axis of the features' length holds interactions, unless the outputs have names.
    has_interactions = len(extra_axes) > 1 or (extra_axes == shape[-1:] and explanation.output_names is None)
    if not shape or values.shape[: len(shape)] != shape or has_interactions:
        raise ValueError(
            f"explanation must have one value per feature and output, but its values have the shape {values.shape} "
            f"and its data {explanation.data.shape}. Explain without interactions."
        )
    names = explanation.feature_names
    if isinstance(names, str):  # One feature was sliced from the explanation.
        names = [names]
        shape = (*shape, 1)
    row_count = math.prod(shape[:-1])
    output_count = math.prod(extra_axes)
    base_values: Array = np.array(explanation.base_values, np.float64).ravel()
    if row_count == 1 and base_values.size == shape[-1] * output_count:
        base_values = base_values[:output_count]  # shap repeats the base values of a single row for each feature.
    if base_values.size == row_count * output_count:
        base_values = base_values.reshape(row_count, output_count)
    else:
        base_values = np.full((row_count, output_count), base_values if base_values.size == output_count else np.nan)
    names = [f"x{index}" for index in range(shape[-1])] if names is None else [str(name) for name in names]
    return values.reshape(row_count, shape[-1], output_count), base_values, names


def _list_output_labels(explanation: Any, metadata: ExplanationMetadata | None, output_count: int) -> list[Hashable]:
    """Return the class label, or else the name, of each output that `explanation` still holds."""
    labels = metadata.labels if metadata else ()
    if explanation.output_names is not None:
        label_by_name = {str(label): label for label in labels}
        labels = tuple(label_by_name.get(name, name) for name in np.atleast_1d(explanation.output_names).tolist())
    return list(labels) if len(labels) == output_count else [f"Output {index}" for index in range(output_count)]


def _find_default_output(values: Array, labels: list[Hashable]) -> int:
    """Return the index of the only output, or of the second of two whose values sum to zero."""
    if len(labels) == 1 or (len(labels) == 2 and np.allclose(values[..., 0], -values[..., 1], rtol=1e-6, atol=1e-9)):
        return len(labels) - 1
    raise ValueError(f"explanation has the outputs {labels}. Select one with output=, or pass output='predicted'.")


def _find_predicted_outputs(
    predictions: Array, dtype: np.dtype[Any], labels: list[Hashable], metadata: ExplanationMetadata | None
) -> Array:
    """Return the index of each row's largest output."""
    if metadata and metadata.has_decision_threshold:
        raise ValueError(
            "output='predicted' takes the class with the largest output, but the model has its own decision "
            "threshold. Pass output=model.predict(X)."
        )
    if len(labels) < 2 or (metadata and len(labels) != len(metadata.classes)) or np.isnan(predictions).any():
        raise ValueError(
            "output='predicted' needs the values of all features for all classes of a classifier, but explanation is "
            f"sliced or has other outputs: {labels}."
        )
    tolerance = _TIE_ROUNDING_UNITS * np.finfo(np.result_type(dtype, np.float32)).eps
    largest = predictions.max(axis=1, keepdims=True)
    return (predictions >= largest - tolerance * np.maximum(abs(largest), 1)).argmax(axis=1)


def _find_row_outputs(
    output: Any, row_count: int, labels: list[Hashable], metadata: ExplanationMetadata | None
) -> Array:
    """Return the index in `labels` of each row's output. `output` is one label or index, or has one for each row."""
    if np.ndim(output) == 0:
        return np.full(row_count, _find_output(output, labels, metadata))
    if np.shape(output) != (row_count,):
        raise ValueError(
            f"output must have one label for each of the {row_count} rows, not the shape {np.shape(output)}."
        )
    indices, unique_outputs, _ = factorize_labels(output)
    return np.array([_find_output(each, labels, metadata) for each in unique_outputs], np.intp)[indices]


def _find_output(output: Any, labels: list[Hashable], metadata: ExplanationMetadata | None) -> int:
    names = [str(label) for label in labels]
    # shap's own explanations know the classes only as text.
    if str(output) in names and (metadata is None or not is_integer(output)):
        return names.index(str(output))
    # An index refers to the model's outputs, which the explanation may hold only some of.
    choices = list(metadata.classes or metadata.labels) if metadata else labels
    index = find_output_index(output, choices, len(choices))
    if choices[index] in labels:
        return labels.index(choices[index])
    if len(labels) == len(choices):  # The outputs were renamed through `output_names`.
        return index
    raise ValueError(f"output={output!r} is not among the outputs {labels} that explanation holds.")
