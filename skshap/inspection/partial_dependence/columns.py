"""How the columns of the user's table reach a model's trees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.composite.member_inputs import MemberPreprocessing
from skshap.adapters.converted_model import ConvertedModel
from skshap.adapters.wrappers.structure import Branches, Chain, StepStructure
from skshap.inputs import RowReader
from skshap.utils.arrays import Array
from skshap.utils.classes import get_package_name, is_instance


class ColumnUsage(NamedTuple):
    """
    Attributes:
        feature_players: (features,) The column that determines each of the model's features; else the column count.
        mixed_columns: The columns that change a split's feature together with other columns. The effect of a grid
            value on such a feature differs from row to row.
    """

    feature_players: Array
    mixed_columns: frozenset[int]


def trace_columns(model: ConvertedModel, reader: RowReader, names: list[str]) -> ColumnUsage:
    """Return the usage of the columns of `reader`, which have `names`."""
    paths = model.paths
    feature_players = np.full(paths.n_features, reader.column_count)
    all_columns = frozenset(range(reader.column_count))

    # Each entry is the column that determines a feature, or else the set of the columns that it may depend on.
    sources: list[int | frozenset[int]] = list(range(paths.inputs.n_features))
    if model.preprocessing is not None:
        for player in model.preprocessing.trace_players(paths.inputs, names):
            mixed_inputs = all_columns if player.mixed_inputs is None else player.mixed_inputs
            for feature in player.feature_indices:
                sources[feature] = mixed_inputs if player.input_index is None else player.input_index
    if paths.inputs.derived_features is not None:
        for features in paths.inputs.derived_features.input_sets:
            distinct = {sources[feature] for feature in features}
            column_sets = ([source] if isinstance(source, int) else source for source in distinct)
            sources.append(distinct.pop() if len(distinct) == 1 else frozenset().union(*column_sets))

    mixed_sets = set()
    for feature in paths.used_features.tolist():
        if isinstance(source := sources[feature], int):
            feature_players[feature] = source
        else:
            mixed_sets.add(source)
    return ColumnUsage(feature_players, frozenset().union(*mixed_sets))


def find_categorical_columns(model: ConvertedModel, column_count: int) -> set[int]:
    """Return the columns that the model, or an encoder that reads them unchanged, treats as categories."""
    columns = {column for rules in model.list_direct_rules() for column in rules.encoders}
    preprocessings = [model.preprocessing]
    if isinstance(model.preprocessing, MemberPreprocessing):
        preprocessings = [group.preprocessing for group in model.preprocessing.groups]
    elif model.preprocessing is None:
        paths = model.paths
        columns.update(np.unique(paths.feature[(paths.category_set >= 0) & (paths.left >= 0)]).tolist())
    for preprocessing in filter(None, preprocessings):
        columns.update(_iter_encoded_columns(preprocessing.structure, range(column_count)))
    return columns


def _iter_encoded_columns(structure: StepStructure, columns: Sequence[int]) -> Iterator[int]:
    """Yield those of a step's input `columns` that an encoder reads unchanged, or after an imputer."""
    if isinstance(structure, Chain):
        steps = [step for step in structure.steps if not is_instance(step.step, "sklearn.SimpleImputer")]
        if steps and steps[0].input_count == len(columns):
            is_named = _get_selected_labels(steps[0].step) is not None
            yield from _iter_named_columns(steps, columns) if is_named else _iter_encoded_columns(steps[0], columns)
    elif _get_selected_labels(structure.step) is not None:
        yield from _iter_named_columns([structure], columns)
    elif isinstance(structure, Branches):
        for child, indices, _ in structure.branches:
            yield from _iter_encoded_columns(child, columns if indices is None else [columns[i] for i in indices])
    elif is_instance(structure.step, "sklearn.OneHotEncoder", "sklearn.OrdinalEncoder", "sklearn.TargetEncoder"):
        yield from columns


def _get_selected_labels(step: Any) -> list[str] | None:
    """Return the columns that a step of category_encoders or feature-engine changes. The others keep their names."""
    attribute = {"category_encoders": "cols", "feature_engine": "variables_"}.get(get_package_name(type(step)), "")
    labels = getattr(step, attribute, None)
    return None if labels is None else list(map(str, labels))


def _iter_named_columns(steps: Sequence[StepStructure], columns: Sequence[int]) -> Iterator[int]:
    """As `_iter_encoded_columns`, for the leading `steps` that select their columns by name."""
    unchanged_columns = dict(zip(steps[0].input_names or (), columns, strict=False))
    for step in (structure.step for structure in steps):
        labels = _get_selected_labels(step)
        if labels is None:
            return
        module_name = type(step).__module__
        if not module_name.startswith(("feature_engine.imputation", "feature_engine.selection")):
            changed_columns = [unchanged_columns.pop(label) for label in labels if label in unchanged_columns]
            if module_name.startswith(("category_encoders", "feature_engine.encoding")):
                yield from changed_columns
