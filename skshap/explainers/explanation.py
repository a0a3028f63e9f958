"""The result of calling an explainer: the values together with their base values, the user's data and the names."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skshap.adapters.composite.member_inputs import MemberReader
from skshap.adapters.wrappers.pipeline_reader import PipelineReader
from skshap.adapters.wrappers.preprocessing import Player
from skshap.attribution import AttributionRequest
from skshap.engine import ExecutionOptions
from skshap.explainers.core import ExplainerCore
from skshap.explainers.explanation_metadata import ExplanationMetadata, create_metadata, get_row_index, slice_row_index
from skshap.explainers.outputs import squeeze_result
from skshap.inputs import RowReader
from skshap.inputs.raw_values import copy_raw_values, stack_columns
from skshap.utils.arrays import Array, to_host
from skshap.utils.tables import get_column, is_sparse


@dataclass
class Explanation:
    """The fields of `shap_explanation.Explanation`. It is returned in place of that class if shap is not installed."""

    values: Array
    base_values: Array
    data: Any
    feature_names: list[str] | None
    output_names: list[str] | None
    compute_time: float | None = None
    error_std: Array | None = None
    index: Any = None
    metadata: ExplanationMetadata | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, rows: Any) -> Explanation:
        return replace(
            self,
            values=self.values[rows],
            base_values=self.base_values[rows],
            data=self.data[rows],
            error_std=None if self.error_std is None else self.error_std[rows],
            index=slice_row_index(self.index, rows),
        )


def convert_explanation(explanation: Explanation) -> Any:
    """Return `explanation` as a `shap.Explanation` if shap is installed, and otherwise unchanged."""
    if importlib.util.find_spec("shap") is None:
        return explanation
    from skshap.explainers import shap_explanation

    return shap_explanation.Explanation(**vars(explanation))


def compute_explanation(
    core: ExplainerCore,
    X: Any,
    reader: RowReader,
    request: AttributionRequest,
    execution: ExecutionOptions,
    y: Any = None,
    check_additivity: bool = True,
) -> Explanation:
    """Explain the table `X`, whose reader is `reader`. The result has a row axis even for a single row."""
    start_time = time.perf_counter()
    context = core.read_context(reader, y)
    output_indices = request.output_indices
    has_errors = request.link_settings is not None and not request.interactions
    value_request = request._replace(has_errors=has_errors)
    result = to_host(core.compute_values(reader, value_request, context, execution, check_additivity))
    # The values of a complementary output are negated together with their errors.
    values, errors = (
        (result[:, 0].copy(), abs(result[:, 1])) if has_errors else (result, np.zeros(result.shape, result.dtype))
    )
    return Explanation(
        values=squeeze_result(values),
        error_std=squeeze_result(errors),
        base_values=squeeze_result(core.compute_base_values(reader, request, context)),
        data=copy_raw_values(X, reader) if core.is_one_to_one else _collect_player_values(core, X, reader),
        feature_names=core.get_player_names(reader),
        output_names=core.outputs.get_names(output_indices) if len(output_indices) > 1 else None,
        compute_time=time.perf_counter() - start_time,
        index=get_row_index(X, reader.row_count),
        metadata=create_metadata(core, request),
    )


def _collect_player_values(core: ExplainerCore, X: Any, reader: RowReader) -> Any:
    """Return each player's value in each row: the user's own, or a step's output, or NaN if it has several."""
    players = core.get_players(reader)
    input_indices = _find_input_indices(core, players, reader)
    if input_indices == list(range(reader.column_count)):
        return copy_raw_values(X, reader)
    feature_indices = [
        player.feature_indices[0]
        for player, input_index in zip(players, input_indices, strict=True)
        if input_index is None and player.is_single_column
    ]
    transformed_values = None
    if feature_indices and reader.row_count and isinstance(reader, PipelineReader | MemberReader):
        transformed_values = reader.copy_transformed_values(feature_indices)
        if len(feature_indices) == len(players):
            return transformed_values
        transformed_values = _convert_for_column_access(transformed_values)
    has_inputs = any(input_index is not None for input_index in input_indices)
    input_values = _convert_for_column_access(copy_raw_values(X, reader)) if has_inputs else None
    transformed_indices = iter(range(len(feature_indices)))
    columns = []
    for player, input_index in zip(players, input_indices, strict=True):
        if input_index is not None:
            columns.append(get_column(input_values, input_index))
        elif transformed_values is not None and player.is_single_column:
            columns.append(get_column(transformed_values, next(transformed_indices)))
        else:
            columns.append(np.full(reader.row_count, np.nan))
    return stack_columns(columns, reader.row_count)


def _find_input_indices(core: ExplainerCore, players: Sequence[Player], reader: RowReader) -> list[int | None]:
    """Return the input column whose value each player reports, or None.

    A step may give a transformed column the name of an input column. The name then stands for the user's value.
    """
    normalize_name = core.paths.inputs.name_matcher.normalize_name
    index_by_name = {
        normalize_name(name): index
        for names in (core.schema.columns.list_names(), reader.names or ())
        for index, name in enumerate(names)
    }
    return [
        index_by_name.get(normalize_name(player.name))
        if player.input_index is None and player.is_single_column
        else player.input_index
        for player in players
    ]


def _convert_for_column_access(table: Any) -> Any:
    return table.tocsc() if is_sparse(table) else table
