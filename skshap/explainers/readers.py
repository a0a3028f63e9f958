"""How a user's table reaches a model. Rows and backgrounds alike are read through `create_model_reader`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from skshap.adapters.composite.member_inputs import MemberPreprocessing, MemberReader
from skshap.adapters.converted_model import ConvertedModel
from skshap.adapters.wrappers.pipeline_reader import PipelineReader
from skshap.inputs import InputRules, RowReader, convert_records_to_frame, create_reader, get_column_labels, is_records
from skshap.inputs.categories import set_categorical_dtypes
from skshap.inputs.missing import fill_masked


def create_model_reader(model: ConvertedModel, table: Any, parameter: str, names: Sequence[str] | None) -> RowReader:
    """Return a reader that gives the rows of `table` as the trees of `model` compare them.

    `parameter` is the argument that `table` was passed as, "X" or "data". `names` orders the keys of dict rows if the
    model stores no names.
    """
    paths = model.paths
    if model.preprocessing is None:
        if model.adapter is not None and model.adapter.owns_table(table):
            return model.adapter.create_table_reader(table, paths, parameter)
        return create_reader(table, paths.inputs, paths.used_features, parameter, names)
    if isinstance(model.preprocessing, MemberPreprocessing):
        return MemberReader(table, model.preprocessing, paths, parameter, names)
    return PipelineReader(table, model.preprocessing, paths, parameter, names)


def get_input_rules(model: ConvertedModel) -> InputRules | None:
    """Return the rules for the user's table, or None if the model's first step records no columns."""
    return model.paths.inputs if model.preprocessing is None else model.preprocessing.rules


def find_model_columns(model: ConvertedModel, X: Any, names: Sequence[str] | None = None) -> list[int] | None:
    """Return the index in the frame `X` of each input column of `model`, or None if they cannot be matched by name.

    `names` are those of the input columns if the model stores none.
    """
    rules = get_input_rules(model)
    labels = get_column_labels(X)
    if rules is None or labels is None:
        return None
    normalize_name = rules.name_matcher.normalize_name
    index_by_name = {normalize_name(label): index for index, label in enumerate(labels)}
    expected_names = [normalize_name(name) for name in rules.feature_names or names or ()]
    if not expected_names or len(index_by_name) < len(labels) or not index_by_name.keys() >= set(expected_names):
        return None
    return [index_by_name[name] for name in expected_names]


def create_prediction_input(model: ConvertedModel, X: Any, reader: RowReader) -> Any:
    """Return `X`, which `reader` reads, in a form that the final estimator's own methods read in the same way."""
    if model.preprocessing is not None:
        return model.transform_table(fill_masked(reader.source))
    if not is_records(X):
        return fill_masked(X)
    frame, _ = convert_records_to_frame(X, reader.names)
    has_labels = set_categorical_dtypes(frame, *reader.take_cells(np.arange(reader.row_count)))
    return frame if has_labels or model.paths.inputs.feature_names else frame.to_numpy()
