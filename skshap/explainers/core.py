"""`ExplainerCore`: translates an explainer's calls into requests to the engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.converted_model import ConvertedModel
from skshap.adapters.wrappers.lineage_check import warn_if_untraced
from skshap.adapters.wrappers.preprocessing import Player
from skshap.attribution import INTERACTION_INDICES, VALUE_INDICES, AttributionRequest, RowContext
from skshap.engine import Engine, ExecutionOptions
from skshap.engine.reducers import Reducer
from skshap.explainers.background import BackgroundSample
from skshap.explainers.combinations import create_combination_engine
from skshap.explainers.options import ExplainerOptions, check_choice
from skshap.explainers.outputs import create_output_layout, get_unit, squeeze_result
from skshap.explainers.players import (
    PlayerLookup,
    UnknownColumnError,
    check_model_lineage,
    list_players,
    map_features_to_players,
    resolve_pairs,
)
from skshap.explainers.readers import create_model_reader, get_input_rules
from skshap.explainers.row_context import read_labels, read_matrix
from skshap.explainers.schema import TableColumns, infer_schema
from skshap.inputs import RowReader
from skshap.utils.arrays import AnyArray, Array

type ExpectedValue = float | Array | Callable[[Any], float | Array]

_EMPTY_CONTEXT = RowContext()
_MAX_CACHED_GROUPINGS = 4


class Grouping(NamedTuple):
    """The players for one set of input columns, and the engine that computes their values."""

    players: list[Player]
    engine: Engine


class ExplainerCore:
    """The immutable state behind an explainer. It holds no execution options, and threads may share it.

    `model`, `options`, `background`, `fit_columns` and the seed of `link_settings` determine everything else. Results
    have the shape (rows, ..., outputs) for any number of rows and outputs.

    Attributes:
        model: The converted model.
        options: The parameters that determine the results.
        background: The copied background rows, if any.
        fit_columns: The columns of the table given to `fit`, if any.
        paths: The model's trees, with the covers recounted if the background is only used for that.
        schema: The expected input columns.
        engine: The engine for a table that has no column labels of its own.
        link_settings: How the values of a nonlinear output are computed; None if they are rescaled, or it is linear.
        outputs: The selected outputs.
        has_table_players: Whether the players depend on the columns of each table, through `feature_groups` or a first
            step that records no input columns.
    """

    def __init__(
        self,
        model: ConvertedModel,
        options: ExplainerOptions,
        background: BackgroundSample | None = None,
        fit_columns: TableColumns | None = None,
        link_seed: int | None = None,
    ) -> None:
        self.model = model
        self.options = options
        self.background = background
        self.fit_columns = fit_columns
        self.is_interventional = background is not None and options.feature_perturbation != "tree_path_dependent"
        self.paths = model.paths
        if background is None:
            _check_options_without_background(options, model.paths.has_covers)
        elif not self.is_interventional:
            self.paths = background.rows.recount_covers(model.paths)

        tables = {"data": background and background.columns, "X": fit_columns}
        tables = {parameter: columns for parameter, columns in tables.items() if columns is not None}
        self.schema = infer_schema(get_input_rules(model), options.feature_names, tables)  # type: ignore[arg-type]
        self.has_groups = isinstance(options.feature_groups, Mapping)
        # In the common case each input column is one feature and one player, and no list of players is needed.
        self.is_one_to_one = model.preprocessing is None and not self.has_groups
        self.has_table_players = self.has_groups or get_input_rules(model) is None
        self._checks_lineage = (
            bool(model.preprocessing and model.preprocessing.checked_classes) and options.feature_groups is not None
        )
        self._groupings: dict[TableColumns, Grouping] = {}
        self.engine = self._create_default_engine()
        if self.engine.inverse_link is not None and not self.is_interventional:
            raise ValueError(
                f"model_output={options.model_output!r} needs a background: "
                "pass data, with feature_perturbation='interventional'."
            )
        if self.engine.inverse_link is not None and options.background_sampling == "per_tree":
            raise ValueError(
                "background_sampling='per_tree' needs an output that is a sum of trees, but "
                f"model_output={options.model_output!r} is not linear in this model's trees. "
                "Use background_sampling='shared'."
            )
        self.link_settings = options.create_link_settings(link_seed) if self.engine.inverse_link is not None else None
        self.requires_labels = self.engine.requires_labels
        self.outputs = create_output_layout(self.engine, options.output)
        self._record_keys = self.schema.record_keys

    @property
    def unit(self) -> str:
        """The unit of the values."""
        return get_unit(self.paths.output, self.options.model_output)

    def _create_engine(self, input_players: Array) -> Engine:
        derived_features = self.paths.inputs.derived_features
        if derived_features is None:
            return self._create_plain_engine(input_players)
        return create_combination_engine(self._create_plain_engine, input_players, derived_features.column_sets)

    def _create_plain_engine(self, feature_players: Array) -> Engine:
        rows = self.background.rows if self.background and self.is_interventional else None
        return Engine(self.paths, feature_players, rows, self.options.model_output)

    def _create_default_engine(self) -> Engine:
        if not self.is_one_to_one:
            try:
                return self._get_grouping(None).engine
            except UnknownColumnError:
                # `feature_groups` may refer to the labels of a data frame that only a later call passes.
                if self.schema.columns.labels is not None:
                    raise
        return self._create_engine(np.arange(self.paths.inputs.n_features))

    def _get_grouping(self, reader: RowReader | None) -> Grouping:
        columns = self.schema.resolve_columns(reader if reader and reader.column_count else None)
        if not self.has_groups:
            columns = TableColumns(columns.column_count, columns.names)
        groupings = self._groupings
        if columns not in groupings:
            players = list_players(self.model, columns, self.options.feature_groups)
            if self.model.preprocessing is not None:
                warn_if_untraced(self.model.preprocessing, players)
            feature_players = map_features_to_players(players, self.paths.inputs.n_features)
            # Columns that differ only in their names share an engine, and with it the cached plans.
            engines = (grouping.engine for grouping in groupings.values())
            engine = next((each for each in engines if np.array_equal(each.feature_players, feature_players)), None)
            # The dict is replaced rather than modified, because other threads may be reading it.
            groupings = dict(list(groupings.items())[1 - _MAX_CACHED_GROUPINGS :])
            groupings[columns] = Grouping(players, engine or self._create_engine(feature_players))
            self._groupings = groupings
        return groupings[columns]

    def _get_engine(self, reader: RowReader) -> Engine:
        if self._checks_lineage:
            check_model_lineage(self.model, reader, self.schema.resolve_columns(reader))
        return self._get_grouping(reader).engine if self.has_table_players else self.engine

    def get_players(self, reader: RowReader | None = None) -> list[Player]:
        """Return the players for the table of `reader`; without one, for a table that has no names."""
        if not self.is_one_to_one:
            return self._get_grouping(reader).players
        return list_players(self.model, self.schema.resolve_columns(reader), None)

    def get_player_names(self, reader: RowReader | None = None) -> list[str] | None:
        """Return the players' names, or None if the players are unnamed input columns."""
        if not self.is_one_to_one:
            return [player.name for player in self.get_players(reader)]
        # As in shap, the names of a data frame take precedence over `feature_names`.
        names = (reader and reader.names) or self.schema.columns.names
        return list(names) if names else None

    def list_player_names(self, reader: RowReader | None = None) -> list[str]:
        """Return the players' names, with x0, x1, ... for unnamed input columns."""
        return self.get_player_names(reader) or self.schema.resolve_columns(reader).list_names()

    def list_table_names(self, player_names: list[str]) -> list[str]:
        """Return the column names of the table of `transform`."""
        output_names = self.outputs.get_names(self.outputs.table_indices)
        if len(output_names) == 1:
            return player_names
        return [f"{player}_{output}" for player in player_names for output in output_names]

    def create_reader(self, X: Any, parameter: str = "X") -> RowReader:
        """Validate the table `X`, which was passed as `parameter`, and return its reader."""
        reader = create_model_reader(self.model, X, parameter, self._record_keys)
        self.schema.check_columns(reader, parameter)
        return reader

    def create_request(
        self,
        reader: RowReader,
        tree_limit: int | None = None,
        index: str = "shapley",
        approximate: bool = False,
        interactions: bool = False,
        pairs: Any = None,
    ) -> AttributionRequest:
        """Validate the arguments of a call on the table of `reader`, and return them as a request."""
        check_choice("index", index, INTERACTION_INDICES if interactions else VALUE_INDICES)
        if approximate and (interactions or self.is_interventional or index != "shapley"):
            conflict = "interactions" if interactions else "data" if self.is_interventional else f"index={index!r}"
            raise ValueError(f"approximate=True follows each row's own path, and has no meaning with {conflict}.")
        if tree_limit is not None:
            self.model.check_tree_argument("tree_limit")
        return AttributionRequest(
            self.paths.resolve_tree_limit(tree_limit),
            self.outputs.indices,
            reader.column_count if self.is_one_to_one else len(self._get_grouping(reader).players),
            "saabas" if approximate else index,
            self.options.dtype,
            bool(interactions),
            None if pairs is None else self._resolve_pairs(pairs, reader),
            self.link_settings,
        )

    def create_table_request(self, reader: RowReader) -> AttributionRequest:
        """Return the request for the table of `transform`."""
        request = self.create_request(reader)
        table_indices = self.outputs.table_indices
        return request if request.output_indices == table_indices else request._replace(output_indices=table_indices)

    def _resolve_pairs(self, pairs: Any, reader: RowReader) -> tuple[tuple[int, int], ...]:
        labels = self.schema.resolve_columns(reader).labels
        lookup = PlayerLookup(self.get_players(reader), labels, self.paths.inputs.name_matcher.normalize_name)
        grouped_labels = set(labels or ()) - lookup.index_by_label.keys() if self.has_groups else ()
        return resolve_pairs(pairs, lookup, grouped_labels)

    def read_context(self, reader: RowReader, y: Any = None, base_margin: Any = None) -> RowContext:
        """Validate the per-row arguments. `y` is read only for a loss; `base_margin` overrides that of a DMatrix."""
        context = read_labels(y, reader.row_count, self.paths) if self.requires_labels else _EMPTY_CONTEXT
        if base_margin is None:
            base_margin = reader.base_margin
        if base_margin is None:
            return context
        self.model.check_tree_argument("base_margin")
        shape = (reader.row_count, self.paths.n_outputs)
        return context._replace(base_margin=read_matrix(base_margin, shape, "base_margin"))

    def compute_values(
        self,
        reader: RowReader,
        request: AttributionRequest,
        context: RowContext,
        execution: ExecutionOptions,
        check_additivity: bool = True,
    ) -> AnyArray:
        """Return the (rows, *request.shape) values, on the device of the rows."""
        explain = self._get_engine(reader).explain
        values = self.model.run_checked(explain, reader, request, context, execution, check_additivity)
        if self.outputs.complement_total is not None:
            values *= -1
            values += 0.0  # This turns the -0.0 of an unused feature into 0.0.
        return values

    def reduce_values(
        self, reader: RowReader, request: AttributionRequest, y: Any, execution: ExecutionOptions, reducer: Reducer
    ) -> None:
        """Fill `reducer` from the engine's values. Unlike `compute_values`, this does not negate a complement."""
        context = self.read_context(reader, y)
        self.model.run_checked(self._get_engine(reader).reduce, reader, request, context, execution, reducer)

    def compute_base_values(self, reader: RowReader, request: AttributionRequest, context: RowContext) -> Array:
        """Return the (rows, outputs) base values, on the host."""
        base_values = self._get_engine(reader).compute_base_values(
            request.tree_count, request.output_indices, reader.row_count, context
        )
        return self.outputs.convert_base_values(base_values)

    def compute_expected_value(self, tree_limit: int | None = None) -> ExpectedValue:
        """Return the base value as a float or an (outputs,) array; for a loss, as a function of the label."""
        tree_count = self.paths.resolve_tree_limit(tree_limit)
        if self.requires_labels:
            return functools.partial(self._compute_expected_loss, tree_count, None)
        base_values = self.engine.compute_expected_value(tree_count, self.outputs.indices)
        base_values = self.outputs.convert_base_values(base_values)
        return base_values[0] if len(base_values) == 1 else base_values.copy()

    def compute_margin_expected_value(self, tree_count: int, base_margin: Array) -> ExpectedValue:
        """As `compute_expected_value`, under a (rows, outputs) `base_margin`. Unequal rows give a row axis."""
        if (base_margin == base_margin[0]).all():
            base_margin = base_margin[:1]
        if self.requires_labels:
            return functools.partial(self._compute_expected_loss, tree_count, base_margin)
        return self._compute_context_expected_value(tree_count, RowContext(base_margin=base_margin), len(base_margin))

    def _compute_expected_loss(self, tree_count: int, base_margin: Array | None, label: Any) -> float | Array:
        row_count = 1 if base_margin is None else len(base_margin)
        context = read_labels([label] * row_count, row_count, self.paths)._replace(base_margin=base_margin)
        return self._compute_context_expected_value(tree_count, context, row_count)

    def _compute_context_expected_value(self, tree_count: int, context: RowContext, row_count: int) -> float | Array:
        base_values = self.engine.compute_base_values(tree_count, self.outputs.indices, row_count, context)
        return squeeze_result(self.outputs.convert_base_values(base_values), is_single_row=row_count == 1)


def _check_options_without_background(options: ExplainerOptions, has_covers: bool) -> None:
    if options.feature_perturbation == "interventional":
        raise ValueError("feature_perturbation='interventional' needs background rows: pass data.")
    if options.background_weight is not None:
        raise ValueError("background_weight needs background rows: pass data.")
    if options.background_sampling == "per_tree":
        raise ValueError("background_sampling='per_tree' needs background rows: pass data.")
    if not has_covers:
        raise ValueError("This model stores no covers, which path-dependent values need. Pass background rows as data.")
