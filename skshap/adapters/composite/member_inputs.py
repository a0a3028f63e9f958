"""Reads a table for members with different preprocessing or input rules, as their matrices side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skshap.adapters.composite.expressions import TreeSource
from skshap.adapters.wrappers.pipeline_reader import PipelineReader, restore_object_dtypes
from skshap.adapters.wrappers.preprocessing import Player, Preprocessing, deduplicate_names
from skshap.adapters.wrappers.steps import ColumnSelection
from skshap.inputs import InputRules, NameMatcher, RowReader, convert_records_to_frame, create_reader, is_records
from skshap.inputs.categories import set_categorical_dtypes
from skshap.inputs.derived import DerivedFeatures
from skshap.inputs.missing import fill_masked
from skshap.inputs.raw_values import stack_columns
from skshap.inputs.reader import compute_batch_rows
from skshap.paths import TreePaths
from skshap.utils.arrays import AnyArray, Array, compute_offsets, get_array_module
from skshap.utils.fixes import select_rows
from skshap.utils.tables import is_sparse


@dataclass(frozen=True, eq=False)
class InputGroup:
    """The input of the members that have the same steps and rules.

    Attributes:
        preprocessing: The steps between the user's table and these members.
        inputs: How the members read the result.
        features: The index in the merged trees of each of their features, in increasing order.
        used_features: Those of their own features that the merged trees split on.
        strict_code_columns: The columns of their matrix in which every negative value is an invalid category code,
            although another member reads a value above -1 as the code 0.
    """

    preprocessing: Preprocessing | None
    inputs: InputRules
    features: Array
    used_features: Array
    strict_code_columns: Array

    @property
    def n_features(self) -> int:
        return len(self.features)

    @property
    def table_rules(self) -> InputRules | None:
        """The rules for the user's table."""
        return self.inputs if self.preprocessing is None else self.preprocessing.rules

    def create_reader(self, X: Any, parameter: str = "X", names: Sequence[str] | None = None) -> RowReader:
        """Return a reader of `X`, which has passed through the steps."""
        return create_reader(X, self.inputs, self.used_features, parameter, names)

    def create_table_reader(self, X: Any, parameter: str, names: Sequence[str] | None) -> RowReader:
        """Return a reader of the user's table `X`."""
        if self.preprocessing is None:
            return self.create_reader(X, parameter, names)
        return PipelineReader(X, self.preprocessing, self, parameter, names)


class _MemberFeatures(DerivedFeatures):
    """The derived features of all groups, numbered as in the merged trees. Each group reads its own."""

    def __init__(
        self, column_sets: Sequence[tuple[int, ...]], input_sets: Sequence[tuple[int, ...]], description: str
    ) -> None:
        self.column_sets = tuple(column_sets)
        self.input_sets = tuple(input_sets)
        self.description = description

    def create_reader(self, X: Any, rules: Any, columns: Array, parameter: str, names: Sequence[str] | None) -> Any:
        raise TypeError(f"{parameter} must be read through the explainer, because the model has {self.description}.")


class InputLayout:
    """Assigns the features of `sources` to those of the merged trees.

    Attributes:
        rules: The input rules of the merged trees.
        source_features: For each source, the merged feature of each of its own.
    """

    def __init__(self, sources: Sequence[TreeSource]) -> None:
        self._sources = sources
        self._inputs: list[tuple[tuple[Any, ...], InputRules]] = []
        self._group_indices = []
        source_columns = []
        for source in sources:
            steps, rules, columns = _absorb_column_selection(source)
            matches = (
                index
                for index, (group_steps, group_rules) in enumerate(self._inputs)
                if list(map(id, group_steps)) == list(map(id, steps)) and group_rules == rules
            )
            self._group_indices.append(next(matches, len(self._inputs)))
            if self._group_indices[-1] == len(self._inputs):
                self._inputs.append((steps, rules))
            source_columns.append(columns)
        self.rules, self._group_features = _number_features([rules for _, rules in self._inputs])
        self.source_features = [
            self._group_features[index][columns]
            for index, columns in zip(self._group_indices, source_columns, strict=True)
        ]

    def create_preprocessing(self, paths: TreePaths) -> Preprocessing | None:
        """Return what reads the user's table for the merged `paths`."""
        preprocessings = [Preprocessing(steps, rules) if steps else None for steps, rules in self._inputs]
        if len(preprocessings) == 1:
            return preprocessings[0]
        is_categorical = np.zeros(paths.n_features, bool)
        for source, features in zip(self._sources, self.source_features, strict=True):
            if source.paths.lowest_code > paths.lowest_code:
                is_split = source.paths.reachable & (source.paths.left >= 0) & (source.paths.category_set >= 0)
                is_categorical[features[source.paths.feature[is_split]]] = True
        groups = []
        for preprocessing, (_, rules), features in zip(preprocessings, self._inputs, self._group_features, strict=True):
            used_features = np.flatnonzero(np.isin(features, paths.used_features))
            columns = np.flatnonzero(is_categorical[features[used_features]])
            groups.append(InputGroup(preprocessing, rules, features, used_features, columns))
        return MemberPreprocessing(groups)


def _absorb_column_selection(source: TreeSource) -> tuple[tuple[Any, ...], InputRules, Array]:
    """Return the steps, rules and columns of `source`. Members of a bagging ensemble then share one matrix."""
    rules = source.paths.inputs
    is_numeric = not (rules.encoders or rules.ordered_encoders or rules.derived_features)
    if is_numeric and source.steps and isinstance(selection := source.steps[-1], ColumnSelection):
        rules = replace(rules, n_features=selection.n_features_in_, feature_names=None)
        return source.steps[:-1], rules, selection.input_indices
    return source.steps, rules, np.arange(source.paths.n_features)


def _number_features(group_rules: list[InputRules]) -> tuple[InputRules, list[Array]]:
    """Return the merged rules and each group's merged features: all input columns first, then all derived features."""
    offsets = compute_offsets([rules.n_features for rules in group_rules]).tolist()
    column_sets: list[tuple[int, ...]] = []
    input_sets: list[tuple[int, ...]] = []
    group_features = []
    description = ""
    for start, rules in zip(offsets, group_rules, strict=False):
        first_derived = offsets[-1] + len(column_sets)
        if rules.derived_features is not None:
            column_sets += [tuple(start + index for index in columns) for columns in rules.derived_features.column_sets]
            input_sets += [tuple(start + index for index in columns) for columns in rules.derived_features.input_sets]
            description = rules.derived_features.description
        derived = np.arange(first_derived, offsets[-1] + len(column_sets))
        group_features.append(np.concatenate([start + np.arange(rules.n_features), derived]))
    if len(group_rules) == 1:
        return group_rules[0], group_features
    dtype: Any = "float32" if all(rules.dtype == "float32" for rules in group_rules) else "float64"
    derived_features = _MemberFeatures(column_sets, input_sets, description) if column_sets else None
    return InputRules(offsets[-1], dtype=dtype, derived_features=derived_features), group_features


class MemberPreprocessing(Preprocessing):
    """The preprocessing of several `groups`. Their columns that have the same name form one player."""

    def __init__(self, groups: list[InputGroup]) -> None:
        self.groups = groups
        self.table_steps = [step for group in groups if group.preprocessing for step in group.preprocessing.table_steps]
        classes = (name for group in groups if group.preprocessing for name in group.preprocessing.checked_classes)
        self.checked_classes = list(dict.fromkeys(classes))
        # This group is read first. It has the names of the columns if any has, and if possible in their own spelling.
        self.primary_group = max(groups, key=lambda group: _rank_rules(group.table_rules))
        self.rules = self.primary_group.table_rules

    def list_feature_players(self, model_rules: InputRules, input_names: Sequence[str]) -> list[Player]:
        return self._merge_players(Preprocessing.list_feature_players, input_names)

    def trace_players(self, model_rules: InputRules, input_names: Sequence[str]) -> list[Player]:
        return self._merge_players(Preprocessing.trace_players, input_names)

    def _merge_players(self, list_players: Callable[..., list[Player]], input_names: Sequence[str]) -> list[Player]:
        input_players = deduplicate_names([Player(name, (index,), index) for index, name in enumerate(input_names)])
        parts_by_name: dict[str, list[Player]] = {}
        for group in self.groups:
            players = input_players
            if group.preprocessing is not None:
                players = list_players(group.preprocessing, group.inputs, input_names)
            for player in players:
                features = tuple(group.features[list(player.feature_indices)].tolist())
                parts_by_name.setdefault(player.name, []).append(player._replace(feature_indices=features))
        merged = [
            Player(
                name,
                tuple(feature for part in parts for feature in part.feature_indices),
                next((part.input_index for part in parts if part.input_index is not None), None),
                len(parts),
                next((part.untraced_step for part in parts if part.untraced_step), None),
                _merge_mixed_inputs(parts),
            )
            for name, parts in parts_by_name.items()
            if parts[0].input_index is None or self._is_reported(parts)
        ]
        return sorted(merged, key=lambda player: len(input_names) if player.input_index is None else player.input_index)

    def _is_reported(self, parts: list[Player]) -> bool:
        """An input that acts only through mixed columns is omitted, as for a single pipeline."""
        return len(parts) == len(self.groups) or any(part.feature_indices for part in parts)


def _merge_mixed_inputs(parts: list[Player]) -> frozenset[int] | None:
    input_sets = [part.mixed_inputs for part in parts if part.mixed_inputs is not None]
    return frozenset().union(*input_sets) if len(input_sets) == len(parts) else None


def _rank_rules(rules: InputRules | None) -> tuple[bool, ...]:
    return () if rules is None else (rules.feature_names is not None, type(rules.name_matcher) is NameMatcher)


class MemberReader(RowReader):
    """Reads the user's table once for each group, and returns the matrices side by side."""

    has_preprocessing = True

    def __init__(
        self, X: Any, preprocessing: MemberPreprocessing, paths: TreePaths, parameter: str, names: Sequence[str] | None
    ) -> None:
        primary = preprocessing.primary_group.create_table_reader(X, parameter, names)
        self._table = X
        self._primary = primary
        self._record_keys = primary.names or names
        self._groups = preprocessing.groups
        self._readers = [
            primary
            if group is preprocessing.primary_group
            else group.create_table_reader(X, parameter, self._record_keys)
            for group in self._groups
        ]
        self.is_row_wise = preprocessing.is_row_wise
        self.parameter = parameter
        self.rules = paths.inputs
        self.columns = paths.used_features
        for name in ("names", "labels", "row_count", "column_count", "is_single_row", "device", "base_margin"):
            setattr(self, name, getattr(primary, name))

    @cached_property
    def source(self) -> Any:
        preprocessing = getattr(self._primary, "preprocessing", None)
        if not is_records(self._table) or (preprocessing and preprocessing.structure.frame_library):
            return self._primary.source
        frame, _ = convert_records_to_frame(self._table, self._record_keys)
        has_labels = False
        for reader in self._readers:
            if isinstance(reader, PipelineReader):
                restore_object_dtypes(frame, reader.preprocessing)
            else:
                has_labels |= set_categorical_dtypes(frame, *reader.take_cells(np.arange(self.row_count)))
        rules = [group.table_rules for group in self._groups]
        return frame if has_labels or any(each and each.feature_names for each in rules) else frame.to_numpy()

    @property
    def max_batch_rows(self) -> int:
        return min(compute_batch_rows(len(self.columns)), *(reader.max_batch_rows for reader in self._readers))

    def read(self, start: int, stop: int) -> AnyArray:
        input_parts = []
        derived_parts = []
        for group, reader in zip(self._groups, self._readers, strict=True):
            # On a GPU, a reader leaves the rounding to its caller.
            matrix = reader.read(start, stop).astype(group.inputs.dtype, copy=len(group.strict_code_columns) > 0)
            for column in group.strict_code_columns.tolist():
                matrix[matrix[:, column] < 0, column] = -1
            input_count = group.used_features.searchsorted(group.inputs.n_features)
            input_parts.append(matrix[:, :input_count])
            derived_parts.append(matrix[:, input_count:])
        xp = get_array_module(matrix)
        return xp.ascontiguousarray(xp.concatenate(input_parts + derived_parts, axis=1), self.rules.dtype)

    def get_schema(self) -> tuple[Any, ...]:
        return self._primary.get_schema()

    def take_native_rows(self, row_indices: Array) -> Any:
        rows = None if is_records(self._table) else self._primary.take_native_rows(row_indices)
        return fill_masked(select_rows(self.source, row_indices)) if rows is None else rows

    def copy_transformed_values(self, feature_indices: list[int]) -> Array:
        """Return the values of some merged features, which the steps of their groups have computed."""
        arrays: dict[int, Array] = {}
        for group, reader in zip(self._groups, self._readers, strict=True):
            columns = np.flatnonzero(np.isin(feature_indices, group.features))
            if len(columns) and isinstance(reader, PipelineReader):
                own_features = group.features.searchsorted(np.array(feature_indices)[columns])
                values = reader.copy_transformed_values(own_features.tolist())
                values = values.toarray() if is_sparse(values) else values
                arrays.update(zip(columns.tolist(), values.T, strict=True))
        missing = np.full(self.row_count, np.nan)
        return stack_columns([arrays.get(column, missing) for column in range(len(feature_indices))], self.row_count)
