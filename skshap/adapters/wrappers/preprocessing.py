"""`Preprocessing`: the fitted steps before a model, and the players that their columns form."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.predictors import get_library_lock
from skshap.adapters.wrappers.lineage import ColumnSource, TableShape, UnknownColumnCountError, trace_chain
from skshap.adapters.wrappers.structure import ColumnMap, StepStructure, create_chain
from skshap.adapters.wrappers.transformers import describe_step
from skshap.inputs import InputRules
from skshap.utils.classes import get_package_name


class Player(NamedTuple):
    """One column of the result: a set of the model's features that enter and leave a coalition together.

    Attributes:
        name: The reported name.
        feature_indices: The columns of the final model's input that the player consists of.
        input_index: The column of the user's table that the player stands for, if there is exactly one.
        member_count: The number of members of a meta-estimator that each have their own copy of the features.
        untraced_step: The class name of the step at which the features could not be traced to an input column.
        mixed_inputs: Without an `input_index`, the columns that the features may depend on; None if they are unknown.
    """

    name: str
    feature_indices: tuple[int, ...]
    input_index: int | None = None
    member_count: int = 1
    untraced_step: str | None = None
    mixed_inputs: frozenset[int] | None = None

    @property
    def is_single_column(self) -> bool:
        """Whether the first of `feature_indices` holds the player's value."""
        return len(self.feature_indices) == self.member_count


def copy_table(X: Any) -> Any:
    """Return a copy of any container, which a step may then modify in place."""
    # `deepcopy` would copy the elements of an object array one by one.
    return X.copy(order="K") if isinstance(X, np.ndarray) else copy.deepcopy(X)


def apply_steps(steps: Sequence[Any], X: Any) -> Any:
    """Return `X` transformed by `steps`. They work on a copy, because a step may modify its input in place."""
    if steps:
        X = copy_table(X)
    for step in steps:
        X = step.transform(X)
    return X


class Preprocessing:
    """The fitted transformers of a pipeline.

    Attributes:
        steps: The transformers, in order.
        structure: How they compute their columns.
        rules: The column count and names of the input; None if the first step records none, as for a list of texts.
        table_steps: The steps up to the last one that may read other rows. They need the whole table at once.
        row_steps: The remaining steps, which are known to work row by row, and so may be applied to batches.
        dense_column_count: The largest column count of a dense intermediate table of `row_steps`.
        sorting_step: The class name of a step that sorts the rows by their index, if there is one.
        checked_classes: The class names of the steps whose lineage is checked on the user's rows.
        checked_row_count: The number of rows on which it has been checked. One row needs no check.
        has_warned: Whether the user has been told where tracing stops.
    """

    checked_row_count = 1
    has_warned = False

    def __init__(self, steps: Sequence[Any], model_rules: InputRules | None = None) -> None:
        """`model_rules` are those of the model that reads the output of `steps`."""
        self.steps = list(steps)
        structures = [describe_step(step) for step in steps]
        self.structure = create_chain(structures)
        column_count = self.structure.input_count
        names = self.structure.input_names
        # A step that finds its columns by name, without storing the names, accepts them in any order.
        has_rules = column_count is not None and (names is not None or self.structure.frame_library is None)
        self.rules = InputRules(column_count or 0, names) if has_rules else None
        nodes = list(self.structure.iter_nodes())
        self._is_thread_safe = all(node.is_thread_safe for node in nodes)
        self.sorting_step = next((type(node.step).__name__ for node in nodes if node.sorts_rows), None)
        self.checked_classes = list(
            dict.fromkeys(type(node.step).__name__ for node in nodes if _needs_lineage_check(node))
        )
        table_step_count = max((index + 1 for index, step in enumerate(structures) if not step.is_row_wise), default=0)
        encoders = model_rules.encoders.values() if model_rules else ()
        has_skrub_steps = any(get_package_name(type(node.step)) == "skrub" for node in nodes)
        if has_skrub_steps and any(encoder.uses_frame_codes for encoder in encoders):
            table_step_count = len(steps)  # skrub creates categorical dtypes, whose codes would differ between batches.
        self.table_steps = self.steps[:table_step_count]
        self.row_steps = self.steps[table_step_count:]
        self.dense_column_count = create_chain(structures[table_step_count:]).dense_column_count

    @property
    def is_row_wise(self) -> bool:
        """Whether transforming a subset of the rows is known to give those rows of the transformed table."""
        return not self.table_steps

    def transform(self, X: Any, steps: Sequence[Any] | None = None) -> Any:
        """Return the result of some `steps`, by default of all, for `X`, which is left unchanged."""
        with contextlib.nullcontext() if self._is_thread_safe else get_library_lock():
            return apply_steps(self.steps if steps is None else steps, X)

    def list_feature_players(self, model_rules: InputRules, input_names: Sequence[str]) -> list[Player]:
        """Return one player for each feature of the final model."""
        names = self._get_output_names(model_rules, input_names)
        if names is None:
            # The default names x0, x1, ... would be mistaken for those of unnamed input columns.
            prefix = type(self.steps[-1]).__name__.lower() if "x0" in input_names else "x"
            names = [f"{prefix}{index}" for index in range(model_rules.n_features)]
        return [Player(name, (index,)) for index, name in enumerate(names)]

    def trace_players(self, model_rules: InputRules, input_names: Sequence[str]) -> list[Player]:
        """Return a player for each input column with the features computed from it, then one for each mixed column."""
        inputs = [ColumnSource(name, frozenset([index])) for index, name in enumerate(input_names)]
        output = TableShape(model_rules.n_features, model_rules.feature_names)
        try:
            sources = trace_chain(self.structure, inputs, None if self.rules else input_names, output)
        except UnknownColumnCountError as error:
            players = self.list_feature_players(model_rules, input_names)
            return [player._replace(untraced_step=str(error) if inputs else None) for player in players]
        features_by_source: dict[ColumnSource, list[int]] = {source: [] for source in inputs}
        for feature_index, source in enumerate(sources):
            features_by_source.setdefault(source, []).append(feature_index)
        mixed_sources = [source for source in features_by_source if source.untraced_step]
        # An input that acts only through mixed columns is omitted, because its zero would be read as "no effect".
        mixed_inputs = frozenset().union(*{source.input_indices for source in mixed_sources})
        players = [
            Player(source.name, tuple(features_by_source[source]), index)
            for index, source in enumerate(inputs)
            if features_by_source[source] or index not in mixed_inputs
        ]
        output_names = self._get_output_names(model_rules, input_names) if mixed_sources else None
        for source in mixed_sources:
            features = features_by_source[source]
            name = output_names[features[0]] if output_names and len(features) == 1 else source.name
            step_name = source.untraced_step if inputs else None
            players.append(Player(name, tuple(features), untraced_step=step_name, mixed_inputs=source.input_indices))
        return deduplicate_names(players)

    def _get_output_names(self, model_rules: InputRules, input_names: Sequence[str]) -> Sequence[str] | None:
        """Return the names that the steps give the final model's features, or else the model's own names."""
        names = self.structure.get_output_names(list(input_names) or None)
        return names if names and len(names) == model_rules.n_features else model_rules.feature_names


def _needs_lineage_check(structure: StepStructure) -> bool:
    """Return whether the lineage of a step is declared by a user or inferred, rather than recorded by its library."""
    if not isinstance(structure, ColumnMap) or structure.input_count == 1:
        return False
    return structure.is_declared or get_package_name(type(structure.step)) in ("category_encoders", "feature_engine")


def deduplicate_names(players: list[Player]) -> list[Player]:
    """Append apostrophes to each name that an earlier player has."""
    players_by_name: dict[str, Player] = {}
    for player in players:
        name = player.name
        while name in players_by_name:
            name += "'"
        players_by_name[name] = player._replace(name=name)
    return list(players_by_name.values())
