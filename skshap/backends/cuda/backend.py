"""Tiles of rows in a GPU's memory."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np

from skshap.attribution import RowContext
from skshap.backends.base import Backend, DeviceProfile, RunContext, Stage, Tile, TileLayout, Tiling
from skshap.backends.cuda.io_kernels import (
    MOMENT_ARGUMENTS,
    MOMENT_KERNEL,
    PROJECT_ARGUMENTS,
    PROJECT_KERNEL,
    QUANTIZE_ARGUMENTS,
    QUANTIZE_KERNEL,
    scatter_columns,
)
from skshap.backends.cuda.source import THREADS_PER_BLOCK, KernelVariant, compute_fixed_point_one
from skshap.backends.cuda.structs import C_TYPES, PackedArguments
from skshap.backends.moments import MOMENT_COUNT, RowSegments
from skshap.inputs.values import round_to_dtype
from skshap.utils.arrays import AnyArray, Array
from skshap.utils.cache import CacheScope

MAX_GRID_HEIGHT = 65535
_MAX_TILE_BYTES = 2**30
_MAX_TILE_SECONDS = 0.08
# These two limit the pinned host memory.
_TILE_STAGING_BYTES = 8 * 2**20
_TOTAL_STAGING_BYTES = 144 * 2**20
# Up to this size, starting threads takes longer than overlapping the transfers would save.
_MAX_SINGLE_TILE_BYTES = 24 * 2**20
_MAX_WORKER_COUNT = 8


@functools.cache
def get_max_rows_per_thread(dtype: str) -> int:
    """Return how many rows' values of `dtype` fill one 16-byte memory access."""
    return 16 // np.dtype(dtype).itemsize


class CudaBackend(Backend):
    """
    Args:
        runtime: A `CudaRuntime`, or an object with the same methods.
    """

    def __init__(self, runtime: Any) -> None:
        self.runtime = runtime
        self.profile = DeviceProfile(
            "cuda", multiprocessor_count=runtime.multiprocessor_count, float64_slowdown=runtime.float64_slowdown
        )

    def activate(self) -> contextlib.AbstractContextManager[Any]:
        return self.runtime.activate(self.runtime.get_caller_stream())

    def upload(self, array: Array | None, cache: CacheScope | None = None) -> AnyArray:
        """Return a device copy of `array` for a kernel argument; None for None. `cache` shares it between stages."""
        if array is None:
            return None
        if cache is None:
            return self.runtime.upload_bytes(np.ascontiguousarray(array))
        # The entry holds `array`, so that its id cannot be reused.
        return cache.get_or_create((self, id(array)), lambda: (array, self.upload(array)))[1]

    def choose_tiling(
        self, layout: TileLayout, row_count: int, thread_count: int, *, is_device_input: bool, is_reduction: bool
    ) -> Tiling:
        block_rows = THREADS_PER_BLOCK * get_max_rows_per_thread(layout.options.dtype)
        # All sizes are per row.
        input_bytes = 8 * (layout.ensemble.quantizer.column_count + 1)
        packed_bytes = 8 * len(layout.projection.positions)
        transfer_bytes = input_bytes if is_reduction else input_bytes + packed_bytes
        result_bytes = 0 if is_reduction else 8 * layout.projection.size
        device_bytes = 16 * layout.accumulator_count + 2 * input_bytes + layout.options.scratch_bytes_per_row
        if is_reduction or not is_device_input:
            device_bytes += packed_bytes

        rows = min(_MAX_TILE_SECONDS / layout.row_seconds, _MAX_TILE_BYTES / device_bytes)
        worker_count = 1
        min_rows = block_rows  # A smaller tile takes the kernels as long, so only staging memory justifies one.
        if not is_device_input:
            is_small = row_count * (input_bytes + result_bytes) <= _MAX_SINGLE_TILE_BYTES
            rows = min(rows, row_count + block_rows if is_small else _TILE_STAGING_BYTES / transfer_bytes)
            max_staged_rows = _TOTAL_STAGING_BYTES // transfer_bytes
            worker_count = max(1, min(max(thread_count, 2), _MAX_WORKER_COUNT, max_staged_rows // block_rows))
            min_rows = min(max(max_staged_rows, 1), block_rows)
        if min(rows, row_count) * device_bytes > 4 * _TILE_STAGING_BYTES:
            budget_bytes = self.runtime.get_free_bytes() // 2
            worker_count = max(1, min(worker_count, budget_bytes // (block_rows * device_bytes)))
            rows = min(rows, budget_bytes / worker_count / device_bytes)
        return Tiling(max(int(rows) // block_rows * block_rows, min_rows), worker_count)

    def create_tile(self, run: RunContext, matrix: AnyArray, context: RowContext) -> CudaTile:
        is_host_input = isinstance(matrix, np.ndarray)
        stream = self.runtime.get_worker_stream() if is_host_input else self.runtime.get_caller_stream()
        return CudaTile(self, run, matrix, context, stream)


@functools.cache
def _specialize_quantize(input_dtype: np.dtype[Any], compared_dtype: str) -> KernelVariant:
    return QUANTIZE_KERNEL.specialize(INPUT_TYPE=C_TYPES[input_dtype.name], COMPARED_TYPE=C_TYPES[compared_dtype])


@functools.cache
def _specialize_project(sum_dtype: np.dtype[Any], result_dtype: np.dtype[Any], bound: float) -> KernelVariant:
    return PROJECT_KERNEL.specialize(
        ACCUMULATOR_TYPE=C_TYPES[sum_dtype.name],
        RESULT_TYPE=C_TYPES[result_dtype.name],
        FIXED_POINT_ONE=compute_fixed_point_one(bound),
    )


class _LayoutUploads(NamedTuple):
    """Device copies of the arrays of a layout's `FeatureQuantizer` and `OutputProjection`."""

    column_sources: AnyArray
    thresholds: AnyArray
    threshold_offsets: AnyArray
    positions: AnyArray
    offsets: AnyArray
    sources: AnyArray
    factors: AnyArray


class CudaTile(Tile):
    """
    Attributes:
        features: (columns, row_stride) quantized features.
        accumulators: (accumulators, row_stride) sums in 64-bit fixed point.
        row_stride: The row count, padded to a whole number of thread blocks.
    """

    backend: CudaBackend

    def __init__(
        self, backend: CudaBackend, run: RunContext, matrix: AnyArray, context: RowContext, stream: Any
    ) -> None:
        super().__init__(backend, run, matrix, context)
        self.runtime = backend.runtime
        self.xp = self.runtime.xp
        self._stream = stream
        self._staging_buffers: list[Array] = []
        with self.runtime.activate(stream):
            self._uploads = run.layout.cache.get_or_create((backend, run.layout), self._upload_layout)
            self.features, self.accumulators = self.quantize(matrix, self.layout.accumulator_count)
            self._input_event = None if isinstance(matrix, np.ndarray) else self.runtime.record_event()
            # The projection reads these sums. Row factors have no bound, so they require floating point.
            has_float_sums = self.layout.options.has_float_sums
            self._sums = self.xp.zeros(self.accumulators.shape) if has_float_sums else self.accumulators
        self.row_stride = self.features.shape[1]

    def _upload_layout(self) -> _LayoutUploads:
        arrays = self.layout.ensemble.quantizer._asdict() | self.layout.projection._asdict()
        return _LayoutUploads(
            *(self.backend.upload(arrays[name], self.layout.cache) for name in _LayoutUploads._fields)
        )

    def quantize(self, matrix: AnyArray, accumulator_count: int = 0) -> tuple[AnyArray, AnyArray]:
        """Return the quantized features of a host or device matrix, and zeroed accumulators for its rows."""
        if isinstance(matrix, np.ndarray):
            matrix, staging_buffer = self.runtime.start_upload(matrix)
            self._staging_buffers.append(staging_buffer)
        quantizer = self.layout.ensemble.quantizer
        block_rows = THREADS_PER_BLOCK * get_max_rows_per_thread(self.layout.options.dtype)
        row_stride = -(-len(matrix) // block_rows) * block_rows
        features = self.xp.empty((quantizer.column_count, row_stride), np.int32)
        accumulators = self.xp.empty((accumulator_count, row_stride), np.int64)
        arguments = QUANTIZE_ARGUMENTS.pack(
            matrix=matrix,
            row_count=len(matrix),
            matrix_column_count=matrix.shape[1],
            column_sources=self._uploads.column_sources,
            thresholds=self._uploads.thresholds,
            threshold_offsets=self._uploads.threshold_offsets,
            lowest_code=quantizer.lowest_code,
            features=features,
            column_count=len(features),
            accumulators=accumulators,
            accumulator_count=accumulator_count,
            row_stride=row_stride,
        )
        grid = row_stride // THREADS_PER_BLOCK, min(max(len(features), accumulator_count) // 4 + 1, 256)
        self.runtime.launch(_specialize_quantize(matrix.dtype, quantizer.input_dtype), grid, 0, arguments)
        return features, accumulators

    def run(self, stage: Stage) -> None:
        with self.runtime.activate(self._stream):
            stage.run(self)
            if self.layout.is_streamed:  # The stage's device arrays are freed next.
                self.synchronize()

    def launch_threads(
        self, variant: KernelVariant, thread_count: int, *arguments: PackedArguments, grid_height: int = 1
    ) -> None:
        """Launch a kernel without dynamic shared memory, with at least `thread_count` threads per row of its grid."""
        self.runtime.launch(variant, (-(-thread_count // THREADS_PER_BLOCK), grid_height), 0, *arguments)

    def synchronize(self) -> None:
        """Wait for this tile's kernels and transfers."""
        self.runtime.synchronize()
        self._staging_buffers.clear()

    def flush_scaled(self, row_factors: AnyArray, count: int) -> None:
        """Add the first `count` accumulators, times (rows,) factors, to the result's.

        Those `count` accumulators are then zero again. This requires `TileOptions.has_float_sums`.
        """
        rows = slice(self.row_count)
        self._sums[:count, rows] += self.accumulators[:count, rows] * row_factors
        self.accumulators[:count] = 0

    def add_values(self, first_accumulator: int, values: AnyArray) -> None:
        one = compute_fixed_point_one(self.layout.options.accumulator_bound)
        self._sums[first_accumulator : first_accumulator + len(values), : self.row_count] += values * one

    def read_host_rows(self, rows: slice) -> Array:
        if self._input_event is None:
            return self.matrix[rows]
        with self.runtime.activate(self._stream):
            matrix = self.runtime.download_after(self._input_event, self.matrix[rows])
        return round_to_dtype(matrix, self.layout.ensemble.quantizer.input_dtype)

    def write_result(self, out: AnyArray) -> None:
        projection = self.layout.projection
        with self.runtime.activate(self._stream):
            if not isinstance(out, np.ndarray):
                self._project(out, is_packed=False)
                # The caller may overwrite the input from another stream as soon as the call returns.
                self.synchronize()
            elif projection.is_dense:
                np.copyto(out, self.runtime.download(self._project_packed(out.dtype)))
            else:
                scatter_columns(self.runtime.download(self._project_packed(out.dtype)), projection.positions, out)

    def sum_absolute_values(self) -> AnyArray:
        return self._sum_rows(is_absolute=True)

    def sum_values(self) -> AnyArray:
        return self._sum_rows(is_absolute=False)

    def _sum_rows(self, *, is_absolute: bool) -> AnyArray:
        with self.runtime.activate(self._stream):
            packed = self._project_packed(np.float64)
            sums = (self.xp.abs(packed, out=packed) if is_absolute else packed).sum(axis=0, keepdims=True)
            if isinstance(self.matrix, np.ndarray):
                return self.runtime.download(sums)[0].copy()
            self.synchronize()
            return sums[0]

    def compute_moments(self, segments: RowSegments) -> Array:
        segment_count = len(segments.cohorts)
        entry_count = len(self.layout.projection.positions)
        with self.runtime.activate(self._stream):
            moments = self.xp.empty((segment_count, MOMENT_COUNT * entry_count))
            arguments = MOMENT_ARGUMENTS.pack(
                values=self._project_packed(np.float64),
                entry_count=entry_count,
                row_order=self.to_device(segments.row_order),
                offsets=self.to_device(segments.offsets),
                segment_count=segment_count,
                moments=moments,
            )
            if entry_count:
                self.launch_threads(MOMENT_KERNEL.specialize(), segment_count * entry_count, arguments)
            self.synchronize()
            return self.runtime.download(moments).reshape(segment_count, MOMENT_COUNT, entry_count).copy()

    def to_device(self, array: Array) -> AnyArray:
        return self.xp.asarray(np.ascontiguousarray(array))

    def evaluate(self, layout: TileLayout, stage: Stage) -> AnyArray:
        run = self.run_context._replace(layout=layout)
        tile = CudaTile(self.backend, run, self.matrix, self.context, self._stream)
        tile.run(stage)
        self._staging_buffers += tile._staging_buffers
        return tile._project(self.xp.zeros((self.row_count, layout.projection.size)), is_packed=False)

    def _project_packed(self, dtype: Any) -> AnyArray:
        packed = self.xp.empty((self.row_count, len(self.layout.projection.positions)), dtype)
        return self._project(packed, is_packed=True)

    def _project(self, out: AnyArray, *, is_packed: bool) -> AnyArray:
        """Write and return `out`. With `is_packed`, it has one column per position of the projection."""
        entry_count = len(self.layout.projection.positions)
        if not entry_count:
            return out
        arguments = PROJECT_ARGUMENTS.pack(
            positions=None if is_packed else self._uploads.positions,
            offsets=self._uploads.offsets,
            sources=self._uploads.sources,
            factors=self._uploads.factors,
            entry_count=entry_count,
            accumulators=self._sums,
            row_stride=self.row_stride,
            out=out,
            row_count=self.row_count,
            out_column_count=out.shape[1],
        )
        variant = _specialize_project(self._sums.dtype, out.dtype, self.layout.options.accumulator_bound)
        grid = -(-self.row_count // (THREADS_PER_BLOCK // 8)), min(-(-entry_count // 32), MAX_GRID_HEIGHT)
        self.runtime.launch(variant, grid, 0, arguments)
        return out
