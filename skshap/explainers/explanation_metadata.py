"""What an explanation records beyond shap's fields: the index of its rows, and the meaning of its outputs."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from skshap.attribution import AttributionRequest
from skshap.explainers.core import ExplainerCore
from skshap.utils.classes import is_instance


class ExplanationMetadata(NamedTuple):
    """The properties of an explanation as it was computed. Slicing does not change them.

    Attributes:
        unit: The unit of the values.
        feature_count: The number of features.
        labels: The class label, or else the name, of each explained output.
        classes: All of the model's class labels; empty unless the outputs belong to classes.
        complement_total: For two classes whose outputs have a constant sum, that sum.
        has_decision_threshold: Whether the model can predict a class other than that with the largest output.
    """

    unit: str
    feature_count: int
    labels: tuple[Hashable, ...]
    classes: tuple[Hashable, ...]
    complement_total: float | None
    has_decision_threshold: bool


def create_metadata(core: ExplainerCore, request: AttributionRequest) -> ExplanationMetadata:
    """Return the metadata of the explanation that `core` computes for `request`."""
    layout = core.outputs
    unit = core.unit
    classes = () if core.requires_labels else core.paths.output.classes or ()
    labels = tuple(layout.labels[index] for index in request.output_indices)
    complement_total = 1.0 if len(classes) == 2 and unit == "probability" else None
    if len(classes) == 2 and len(layout.labels) == 1:
        labels = (classes[1] if layout.complement_total is None else classes[0],)
        complement_total = complement_total or 0.0
    adapter = core.model.adapter
    has_threshold = adapter is not None and is_instance(adapter.model, "sklearn.BaseThresholdClassifier")
    return ExplanationMetadata(unit, request.player_count, labels, classes, complement_total, has_threshold)


def get_row_index(X: Any, row_count: int) -> Any:
    """Return the index of a pandas frame or of one of its rows, and the row positions for any other table."""
    if is_pandas_dataframe(X):
        return X.index.view()
    if is_pandas_series(X) and X.name is not None and row_count == 1:
        import pandas

        return pandas.Index([X.name])
    return np.arange(row_count)


def slice_row_index(index: Any, rows: Any) -> Any:
    """Return the labels of the `rows` of `index`. A single row gives an index of one label."""
    return None if index is None else index[rows if isinstance(rows, slice) else np.atleast_1d(rows).tolist()]
