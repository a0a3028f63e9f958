"""Tiles of rows that fit the processor's caches."""

from __future__ import annotations

import numpy as np

from skshap.attribution import RowContext
from skshap.backends.base import Backend, DeviceProfile, RunContext, Stage, Tile, TileLayout, Tiling
from skshap.backends.cpu.projection import add_absolute_values, project_rows, sum_entries
from skshap.backends.moments import RowSegments, compute_segment_moments
from skshap.compiler.quantization import DEFAULT_LANE_COUNT
from skshap.jit import get_kernel_register_bytes
from skshap.jit.simd import allocate_vectors
from skshap.utils.arrays import AnyArray, Array

# Calls of up to this many rows use one row per vector, if the stages support that.
MAX_SINGLE_LANE_ROWS = 3
_MIN_LANE_COUNT = 8
# All tiles that are processed at once stay within this size.
_MAX_WORKING_BYTES = 128 * 2**20
_MAX_TILE_BYTES = 4 * 2**20
_MAX_TILE_SECONDS = 0.2
# Each tile acquires the GIL, so it should last at least the minimum. It lasts the preferred time if each thread
# still gets `_TILES_PER_THREAD` tiles.
_MIN_TILE_SECONDS = 5e-4
_PREFERRED_TILE_SECONDS = 5e-3
_TILES_PER_THREAD = 16


def _choose_lane_count(layout: TileLayout, row_count: int) -> int:
    """Return the rows per vector. A vector of several registers amortizes each split's scalar work."""
    options = layout.options
    if row_count <= MAX_SINGLE_LANE_ROWS and options.supports_single_lane:
        return 1
    # Unused lanes are zeroed and projected too, so few rows get wide vectors only if they have few accumulators.
    is_underfilled = row_count <= DEFAULT_LANE_COUNT < options.lane_count
    max_size = _MAX_TILE_BYTES // 64 if is_underfilled else _MAX_TILE_BYTES
    return options.lane_count if layout.accumulator_count * options.lane_count <= max_size else _MIN_LANE_COUNT


class CpuBackend(Backend):
    profile = DeviceProfile("cpu", register_bytes=get_kernel_register_bytes())

    def choose_tiling(
        self, layout: TileLayout, row_count: int, thread_count: int, *, is_device_input: bool, is_reduction: bool
    ) -> Tiling:
        options = layout.options
        row_bytes = 8 * (layout.accumulator_count + layout.ensemble.quantizer.column_count)
        row_bytes += options.scratch_bytes_per_row
        lane_count = _choose_lane_count(layout, row_count)
        if options.preferred_rows is None:
            preferred_rows: float = -(-row_count // (thread_count * lane_count)) * lane_count
        else:
            preferred_rows = min(options.preferred_rows, row_count / _TILES_PER_THREAD)
        min_tile_count = thread_count * _TILES_PER_THREAD if thread_count > 1 else 1
        rows = max(
            preferred_rows,
            _MIN_TILE_SECONDS / layout.row_seconds,
            min(_PREFERRED_TILE_SECONDS / layout.row_seconds, row_count / min_tile_count),
        )
        if not layout.is_streamed:  # Progress is reported per tile, or else per streamed stage.
            rows = min(rows, max(_MAX_TILE_SECONDS / layout.row_seconds, options.min_rows))
        rows = min(rows, _MAX_TILE_BYTES / row_bytes)
        tile_rows = max(int(rows) // lane_count, 1) * lane_count if lane_count > 1 else row_count
        if lane_count > DEFAULT_LANE_COUNT and layout.row_seconds * lane_count > _PREFERRED_TILE_SECONDS:
            # Partly filled vectors cost less than idle threads.
            tile_rows = min(tile_rows, -(-row_count // (16 * thread_count)) * 16)
        return Tiling(tile_rows, max(1, min(thread_count, _MAX_WORKING_BYTES // (tile_rows * row_bytes))))

    def create_tile(self, run: RunContext, matrix: AnyArray, context: RowContext) -> CpuTile:
        return CpuTile(self, run, matrix, context)


class CpuTile(Tile):
    """
    Attributes:
        lane_count: The number of rows per vector. They form one *row block*.
        features: (row blocks, columns) vectors of quantized features.
        accumulators: (row blocks, accumulators) vectors.
    """

    def __init__(self, backend: Backend, run: RunContext, matrix: Array, context: RowContext) -> None:
        super().__init__(backend, run, matrix, context)
        layout = run.layout
        self.lane_count = _choose_lane_count(layout, run.row_count)
        self.features = layout.ensemble.quantizer.quantize(matrix, self.lane_count)
        shape = len(self.features), layout.accumulator_count
        self.accumulators = allocate_vectors(shape, layout.options.dtype, self.lane_count)

    def add_values(self, first_accumulator: int, values: Array) -> None:
        padded = np.zeros((len(values), len(self.accumulators), self.lane_count))
        padded.reshape(len(values), len(self.accumulators) * self.lane_count)[:, : self.row_count] = values
        self.accumulators["lanes"][:, first_accumulator : first_accumulator + len(values)] += padded.swapaxes(0, 1)

    def write_result(self, out: Array) -> None:
        project_rows((self.accumulators.dtype, out.dtype), self.layout.projection, self.accumulators, out)

    def sum_absolute_values(self) -> Array:
        sums = np.zeros(len(self.layout.projection.positions))
        add_absolute_values(self.layout.projection, self.accumulators, self.row_count, sums)
        return sums

    def sum_values(self) -> Array:
        sums = np.empty(len(self.layout.projection.positions))
        sum_entries(self.accumulators.dtype, self.layout.projection, self.accumulators, self.row_count, sums)
        return sums

    def compute_moments(self, segments: RowSegments) -> Array:
        entry_count = len(self.layout.projection.positions)
        projection = self.layout.projection._replace(size=entry_count, positions=np.arange(entry_count))
        packed = np.empty((self.row_count, entry_count))
        project_rows((self.accumulators.dtype, packed.dtype), projection, self.accumulators, packed)
        return compute_segment_moments(packed, segments)

    def to_device(self, array: Array) -> Array:
        return array

    def evaluate(self, layout: TileLayout, stage: Stage) -> Array:
        tile = CpuTile(self.backend, self.run_context._replace(layout=layout), self.matrix, self.context)
        tile.run(stage)
        out = np.zeros((self.row_count, layout.projection.size))
        tile.write_result(out)
        return out


CPU = CpuBackend()
