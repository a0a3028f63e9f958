"""`CurveEvaluator`: a model's outputs on the rows of a table, with one column at a time set to each grid value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.converted_model import ConvertedModel
from skshap.attribution import AttributionRequest, RowContext
from skshap.attribution.grid import DependenceGrid
from skshap.engine import Engine, ExecutionOptions
from skshap.errors import SelfCheckError
from skshap.explainers.readers import create_model_reader
from skshap.inputs import RowReader
from skshap.inputs.reader import compute_batch_rows
from skshap.inspection.partial_dependence.columns import ColumnUsage
from skshap.inspection.partial_dependence.grids import FeatureGrid
from skshap.inspection.partial_dependence.tables import SourceTable, Substitution
from skshap.utils.arrays import Array, compute_offsets, to_host

# One pass has at most this many points times margins, which bounds the accumulators of a block of rows.
_MAX_PASS_ENTRIES = 2**16
_CHECKED_ROW_COUNT = 32
_MAX_CHECKED_POINTS = 256
_CHECK_RTOL = 1e-8
_COPY_PARAMETER = "X with grid values"
_EMPTY_CONTEXT = RowContext()


class _PointRange(NamedTuple):
    grid: FeatureGrid
    points: Array


class CurveEvaluator:
    """Curves have the shape (rows, points, outputs). Unless `keeps_rows`, their only row is the mean of all rows."""

    def __init__(
        self,
        model: ConvertedModel,
        engine: Engine,
        output_indices: tuple[int, ...],
        reader: RowReader,
        table: SourceTable,
        options: ExecutionOptions,
        keeps_rows: bool,
    ) -> None:
        self._model = model
        self._engine = engine
        self._output_indices = output_indices
        self._reader = reader
        self._table = table
        self._options = options
        self._keeps_rows = keeps_rows
        self._tree_count = model.paths.n_active_trees

    def compute_curves(self, grids: Sequence[FeatureGrid], usage: ColumnUsage) -> dict[int, Array]:
        """Return the curves of each grid by its column. `grids` are in the order of their columns."""
        parts: dict[int, list[Array]] = {grid.column: [] for grid in grids}
        for ranges in self._plan_passes([grid for grid in grids if grid.column not in usage.mixed_columns]):
            curves = self._run_pass(ranges) if self._reader.is_row_wise else self._run_whole_table_pass(ranges, usage)
            for (grid, _), part in zip(ranges, curves, strict=True):
                parts[grid.column].append(part)
        for grid in grids:
            if grid.column in usage.mixed_columns:
                parts[grid.column].append(self._predict_copies(grid, np.arange(len(grid.values))))
        return {column: each[0] if len(each) == 1 else np.concatenate(each, axis=1) for column, each in parts.items()}

    def _plan_passes(self, grids: Sequence[FeatureGrid]) -> Iterator[list[_PointRange]]:
        """Yield the points of each pass over the rows. One pass suffices unless there are very many points."""
        max_point_count = max(_MAX_PASS_ENTRIES // max(self._model.paths.n_outputs, self._engine.output_count), 1)
        range_size = min(max_point_count, self._count_copy_rows())
        for start in range(0, max((len(grid.values) for grid in grids), default=0), range_size):
            ranges: list[_PointRange] = []
            point_count = 0
            for grid in grids:
                points = np.arange(start, min(start + range_size, len(grid.values)))
                if point_count + len(points) > max_point_count:
                    yield ranges
                    ranges = []
                    point_count = 0
                if len(points):
                    ranges.append(_PointRange(grid, points))
                    point_count += len(points)
            yield ranges

    def _count_copy_rows(self) -> int:
        """Return the number of rows that one copy of the table may have."""
        return min(compute_batch_rows(self._reader.column_count), self._reader.max_batch_rows)

    def _read_copy(self, row_indices: Array, substitutions: Sequence[Substitution] = ()) -> RowReader:
        return self._create_reader(self._table.copy_rows(row_indices, substitutions))

    def _create_reader(self, table: Any) -> RowReader:
        return create_model_reader(self._model, table, _COPY_PARAMETER, self._reader.names)

    def _create_request(self, grid: DependenceGrid) -> AttributionRequest:
        player_count = len(grid.point_counts)
        return AttributionRequest(self._tree_count, self._output_indices, player_count, "partial_dependence", grid=grid)

    def _explain(self, reader: RowReader, request: AttributionRequest) -> Array:
        return to_host(self._engine.explain(reader, request, _EMPTY_CONTEXT, self._options, check_additivity=False))

    def _average(self, reader: RowReader, request: AttributionRequest) -> Array:
        return to_host(self._engine.sum_values(reader, request, _EMPTY_CONTEXT, self._options))[None] / reader.row_count

    def _convert_margins(self, margins: Array) -> Array:
        return self._engine.compute_outputs(self._tree_count, self._output_indices, margins, _EMPTY_CONTEXT)

    def _create_pass_request(self, ranges: Sequence[_PointRange], grid_matrix: Array) -> AttributionRequest:
        point_counts = np.zeros(self._reader.column_count + 1, np.int64)
        for grid, points in ranges:
            point_counts[grid.column] = len(points)
        return self._create_request(DependenceGrid(grid_matrix, point_counts))

    def _execute_pass(self, ranges: Sequence[_PointRange], request: AttributionRequest) -> list[Array]:
        curves = self._model.run_checked(self._explain if self._keeps_rows else self._average, self._reader, request)
        self._engine.cache.get_scope(request).clear()
        return np.split(curves, np.cumsum([len(points) for _, points in ranges[:-1]], dtype=np.intp), axis=1)

    def _run_pass(self, ranges: Sequence[_PointRange]) -> list[Array]:
        """Return the curves of each of `ranges`, for a model that reads each row by itself."""
        # Each feature of these columns depends on one cell alone, so one small table serves them all.
        substitutions = [Substitution(grid, np.arange(len(points)), points) for grid, points in ranges]
        row_indices = np.zeros(max(len(points) for _, points in ranges), np.intp)
        request = self._create_pass_request(ranges, self._read_copy(row_indices, substitutions).read_host_matrix())
        self._check_points(ranges, request)
        return self._execute_pass(ranges, request)

    def _run_whole_table_pass(self, ranges: Sequence[_PointRange], usage: ColumnUsage) -> list[Array]:
        """Return the curves of each of `ranges`, for a pipeline with a step that may read other rows."""
        grid_matrix, is_varying = self._read_constant_columns(ranges)
        varying_columns = set(usage.feature_players[self._model.paths.used_features[is_varying]].tolist())
        curves = self._execute_pass(ranges, self._create_pass_request(ranges, grid_matrix))
        rng = np.random.default_rng(0)
        for index, (grid, points) in enumerate(ranges):
            if grid.column in varying_columns:
                curves[index] = self._predict_copies(grid, points)
                continue
            point = rng.integers(len(points))
            expected = self._predict_copies(grid, points[[point]])[:, 0]
            self._verify_outputs(curves[index][:, point], expected, [(grid, points[point])] * len(expected))
        return curves

    def _read_constant_columns(self, ranges: Sequence[_PointRange]) -> tuple[Array, Array]:
        """Transform the whole table once per point, with all columns of `ranges` set in all rows.

        Return the features of the first row at each point, and whether each feature differs between rows at any point.
        """
        rows = np.arange(self._reader.row_count)
        first_rows = []
        is_varying = np.zeros(len(self._reader.columns), bool)
        for index in range(max(len(points) for _, points in ranges)):
            substitutions = [
                Substitution(grid, rows, np.full(len(rows), points[min(index, len(points) - 1)]))
                for grid, points in ranges
            ]
            for span, matrix in self._read_copy(rows, substitutions).iter_host_batches():
                if span.start == 0:
                    first_rows.append(matrix[0].copy())
                is_varying |= ~((matrix == first_rows[-1]) | np.isnan(matrix) & np.isnan(first_rows[-1])).all(axis=0)
        return np.array(first_rows), is_varying

    def _check_points(self, ranges: Sequence[_PointRange], request: AttributionRequest) -> None:
        """Raise `SelfCheckError` unless the curves of some rows equal the model's prediction at random points."""
        rng = np.random.default_rng(0)
        sample_count = min(max(2 * len(ranges), _CHECKED_ROW_COUNT), _MAX_CHECKED_POINTS, self._count_copy_rows())
        rows = rng.choice(self._reader.row_count, min(self._reader.row_count, _CHECKED_ROW_COUNT), replace=False)
        sample_rows = np.arange(sample_count) % len(rows)
        sample_ranges = np.resize(rng.permutation(len(ranges)), sample_count)
        point_counts = np.array([len(points) for _, points in ranges])
        sample_points = rng.integers(point_counts[sample_ranges])
        substitutions = []
        for index in np.unique(sample_ranges):
            targets = np.flatnonzero(sample_ranges == index)
            substitutions.append(
                Substitution(ranges[index].grid, targets, ranges[index].points[sample_points[targets]])
            )

        # The model must agree with the reference traversal of the modified rows, and that with the curves.
        reader = self._read_copy(rows[sample_rows], substitutions)
        matrix = reader.read_host_matrix()
        paths = self._model.paths
        if self._model.check is not None:
            self._model.check.verify_rows(reader, matrix)
        expected = self._convert_margins(paths.predict_matrix(matrix, self._tree_count))
        curves = self._explain(self._read_copy(rows), request)
        actual = curves[sample_rows, compute_offsets(point_counts)[sample_ranges] + sample_points]
        samples = zip(sample_ranges.tolist(), sample_points, strict=True)
        self._verify_outputs(actual, expected, [(ranges[i].grid, ranges[i].points[point]) for i, point in samples])

    def _verify_outputs(self, actual: Array, expected: Array, grid_points: Sequence[tuple[FeatureGrid, int]]) -> None:
        """Raise `SelfCheckError` unless the (samples, outputs) arrays agree. Each sample has one of `grid_points`."""
        tolerance = _CHECK_RTOL * self._model.paths.output_magnitude.max()
        is_close = np.isclose(actual, expected, _CHECK_RTOL, tolerance, equal_nan=True).all(axis=1)
        if not is_close.all():
            sample = int(is_close.argmin())
            grid, point = grid_points[sample]
            raise SelfCheckError(
                f"With {self._reader.describe_column(grid.column)} set to {grid.values[point]}, the model gives "
                f"{expected[sample]}, but a curve has {actual[sample]}. If a step was passed to register_transformer, "
                "check its input columns. Otherwise, please report this to skshap."
            )

    def _predict_copies(self, grid: FeatureGrid, points: Array) -> Array:
        """Return the curves at some `points`, from one modified copy of each row for each point."""
        row_count = self._reader.row_count
        copy_count = row_count * len(points)
        batch_rows = self._count_copy_rows() if self._reader.is_row_wise else row_count
        curves = np.zeros((row_count if self._keeps_rows else 1, len(points), len(self._output_indices)))
        for start in range(0, copy_count, batch_rows):
            indices, rows = np.divmod(np.arange(start, min(start + batch_rows, copy_count)), row_count)
            substitution = Substitution(grid, np.arange(len(rows)), points[indices])
            outputs = self._predict(self._table.copy_rows(rows, [substitution]))
            if self._keeps_rows:
                curves[rows, indices] = outputs
            else:
                np.add.at(curves[0], indices, outputs)
        return curves if self._keeps_rows else curves / row_count

    @cached_property
    def _own_output_request(self) -> AttributionRequest:
        """A request for one point of a further player. That player has no features, so the rows are not modified."""
        paths = self._model.paths
        point_counts = np.append(np.zeros(self._reader.column_count + 1, np.int64), 1)
        matrix = np.zeros((1, len(paths.used_features)), paths.inputs.dtype)
        return self._create_request(DependenceGrid(matrix, point_counts))

    def _predict(self, table: Any) -> Array:
        """Return the (rows, outputs) outputs for a copy of the table."""
        model = self._model
        has_derived_features = model.paths.inputs.derived_features is not None
        if not has_derived_features or model.is_composite or model.check is None or model.check.checks_every_row:
            return model.run_checked(self._explain, self._create_reader(table), self._own_output_request)[:, 0]
        # CatBoost predicts several times as fast as its CTRs can be recovered from its leaf indices.
        margins = model.check.predict_margins(table if model.preprocessing is None else model.transform_table(table))
        return self._convert_margins(margins)
