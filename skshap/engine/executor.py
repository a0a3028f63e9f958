"""`Executor`: runs a plan on the rows of one call, with bounded memory, threads, progress and interruption."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from skshap.algorithms import cost_model
from skshap.attribution import RowContext
from skshap.backends.base import NEVER_CANCELLED, RunContext, Stage, Tile, Tiling
from skshap.backends.cpu import CPU
from skshap.engine.additivity import AdditivityCheck, ExpectedSums
from skshap.engine.options import ExecutionOptions
from skshap.engine.planner import ExecutionPlan
from skshap.engine.reducers import Reducer
from skshap.inputs import RowReader
from skshap.utils.arrays import AnyArray, to_host
from skshap.utils.progress import ProgressBar
from skshap.utils.threads import ThreadPool

# The additivity check takes the last rows of this many evenly spaced tiles.
_CHECKED_TILE_COUNT = 4
_CHECKED_ROWS = slice(-4, None)
# A short call of up to this many rows is one tile, without computing a tiling.
_MAX_UNTILED_ROWS = 128
# A call that has work for only one thread runs in the caller's thread up to this duration.
_MAX_SERIAL_INLINE_SECONDS = 0.2
# Tiles set the order of a reduction's sums, so they are sized for this thread count whatever `n_jobs` is.
_REDUCTION_THREAD_COUNT = 8
_MAX_CONCURRENT_STREAMED_STEPS = 8
_MIN_TILE_ROWS = 32
# If one read can cover this many rows, a tile is limited to one read instead of being copied together from several.
_LARGE_READ_ROWS = 4096
# These limit the input matrix of a tile and of a streamed batch. It can be much wider than the quantized features.
_MAX_TILE_MATRIX_BYTES = 32 * 2**20
_MAX_BATCH_MATRIX_BYTES = 96 * 2**20


# A tile whose cached stages have run, its rows, and the sums that the additivity check expects of it.
type _OpenTile = tuple[Tile, slice, ExpectedSums | None]


class Executor:
    """Writes each row's result to `out` (rows, entries). If `out` is a reducer, it adds to that instead.

    All rows are read by `reader.read`, in increasing order and in the caller's thread.
    """

    _completed_rows = 0

    def __init__(
        self,
        plan: ExecutionPlan,
        reader: RowReader,
        context: RowContext,
        out: AnyArray | Reducer,
        additivity_check: AdditivityCheck | None,
    ) -> None:
        self._plan = plan
        self._reader = reader
        self._context = context
        self._out: Any = out
        self._is_reduction = isinstance(out, Reducer)
        self._additivity_check = additivity_check

    def run(self, estimated_seconds: float, options: ExecutionOptions) -> None:
        reader, layout = self._reader, self._plan.layout
        row_count = reader.row_count
        is_short = estimated_seconds < cost_model.MAX_INLINE_SECONDS
        # Threads and a progress bar would take a large part of a short call.
        if is_short and not layout.is_streamed and options.progress is not True:
            is_one_tile = row_count <= _MAX_UNTILED_ROWS or reader.device is not None
            if is_one_tile or row_count <= self._choose_tiling(options.get_thread_count(estimated_seconds)).tile_rows:
                try:
                    matrix = reader.read(0, 1) if row_count == 1 else self._read_rows(0, row_count)
                    run = RunContext(layout, row_count, NEVER_CANCELLED)
                    result = self._close_tile(self._open_tile(run, (slice(0, row_count), matrix)))
                    if self._is_reduction:
                        self._record_result(*result)
                    return
                except MemoryError:
                    pass  # Smaller tiles may fit.
        self._run_tiled(estimated_seconds, options)

    def _run_tiled(self, estimated_seconds: float, options: ExecutionOptions) -> None:
        row_count = self._reader.row_count
        thread_count = options.get_thread_count(estimated_seconds)
        tiling = self._choose_tiling(thread_count)
        is_serial = tiling.worker_count == 1 or tiling.tile_rows >= row_count
        max_inline_seconds = _MAX_SERIAL_INLINE_SECONDS if is_serial else cost_model.MAX_INLINE_SECONDS
        # Work on device arrays must stay on the caller's stream, and so in the caller's thread.
        is_inline = self._reader.device is not None or estimated_seconds < max_inline_seconds
        speedup = tiling.worker_count**cost_model.THREAD_SCALING_EXPONENT if self._plan.backend is CPU else 1
        progress = ProgressBar(
            options.progress, row_count, estimated_seconds / speedup, self._plan.layout.options.slow_call_hint
        )
        try:
            while self._completed_rows < row_count:
                worker_count = 0 if is_inline else tiling.worker_count
                try:
                    with ThreadPool(worker_count, lambda: progress.update(self._completed_rows)) as pool:
                        if self._plan.layout.is_streamed:
                            self._run_streamed_batches(tiling.tile_rows, pool, thread_count, progress)
                        else:
                            self._run_tiles(tiling.tile_rows, pool, progress)
                except MemoryError:
                    if tiling.tile_rows <= _MIN_TILE_ROWS and tiling.worker_count == 1:
                        raise
                    tiling = Tiling(max(tiling.tile_rows // 2, _MIN_TILE_ROWS), max(tiling.worker_count // 2, 1))
        finally:
            progress.close()

    def _choose_tiling(self, thread_count: int) -> Tiling:
        reader = self._reader
        is_reduction = self._is_reduction
        choose_tiling = partial(
            self._plan.backend.choose_tiling,
            self._plan.layout,
            reader.row_count,
            is_device_input=reader.device is not None,
            is_reduction=is_reduction,
        )
        tile_rows, worker_count = choose_tiling(thread_count)
        if is_reduction:
            tile_rows = choose_tiling(_REDUCTION_THREAD_COUNT).tile_rows
        elif reader.device is None and _LARGE_READ_ROWS <= reader.max_batch_rows < min(tile_rows, reader.row_count):
            worker_count = worker_count if tile_rows < reader.row_count else 1
            tile_rows = reader.max_batch_rows // _LARGE_READ_ROWS * _LARGE_READ_ROWS
        return Tiling(self._limit_rows(tile_rows, _MAX_TILE_MATRIX_BYTES), worker_count)

    def _limit_rows(self, row_count: int, max_matrix_bytes: int) -> int:
        if self._reader.device is not None:
            return row_count
        return min(row_count, max(max_matrix_bytes // (8 * len(self._reader.columns) + 1), _MIN_TILE_ROWS))

    def _run_tiles(self, tile_rows: int, pool: ThreadPool, progress: ProgressBar) -> None:
        row_count = self._reader.row_count
        run = RunContext(self._plan.layout, row_count, pool.cancelled)
        matrices = self._iter_tile_matrices(row_count, tile_rows)
        for result in pool.map(lambda item: self._close_tile(self._open_tile(run, item)), matrices):
            self._record_result(*result)
            progress.update(self._completed_rows)

    def _run_streamed_batches(self, tile_rows: int, pool: ThreadPool, thread_count: int, progress: ProgressBar) -> None:
        row_count = self._reader.row_count
        open_tile = partial(self._open_tile, RunContext(self._plan.layout, row_count, pool.cancelled))
        batch_rows = self._limit_rows(self._plan.batch_rows, _MAX_BATCH_MATRIX_BYTES)
        while (start := self._completed_rows) < row_count:
            stop = min(start + batch_rows, row_count)
            batch = list(pool.map(open_tile, self._iter_tile_matrices(stop, tile_rows)))
            for completed_fraction in self._run_streamed_steps(batch, pool, thread_count):
                progress.update(start + (stop - start) * completed_fraction)
            for result in pool.map(self._close_tile, batch):
                self._record_result(*result)
            batch.clear()

    def _run_streamed_steps(self, batch: list[_OpenTile], pool: ThreadPool, thread_count: int) -> Iterator[float]:
        """Build the streamed steps a few at a time and run all tiles through them. Yield the completed fraction."""
        backend, builders = self._plan.backend, self._plan.streamed_steps
        group_size = min(thread_count, _MAX_CONCURRENT_STREAMED_STEPS)
        with ThreadPool(thread_count) as build_pool:
            # Threads that share a step lose time to synchronization, so each builds its own if there are enough steps.
            outer_pool, inner_pool = build_pool, ThreadPool(0)
            if len(builders) < group_size:
                outer_pool, inner_pool = inner_pool, outer_pool
                group_size = 1
            for start in range(0, len(builders), group_size):
                group = builders[start : start + group_size]
                stages = list(outer_pool.map(lambda build: build(inner_pool.for_each).create_stage(backend), group))
                pool.for_each(partial(_run_stages, stages), (tile for tile, _, _ in batch))
                stages.clear()
                yield min((start + group_size) / len(builders), 1)

    def _iter_tile_matrices(self, stop_row: int, tile_rows: int) -> Iterator[tuple[slice, AnyArray]]:
        """Yield the remaining rows before `stop_row`. Several tiles share a read, since some tables slice slowly."""
        read_rows = max(self._reader.max_batch_rows // tile_rows, 1) * tile_rows
        for read_start in range(self._completed_rows, stop_row, read_rows):
            batch = self._read_rows(read_start, min(read_start + read_rows, stop_row))
            for offset in range(0, len(batch), tile_rows):
                matrix = batch if len(batch) <= tile_rows else batch[offset : offset + tile_rows]
                yield slice(read_start + offset, read_start + offset + len(matrix)), matrix
        if stop_row == self._reader.row_count:
            self._reader.notify_all_read()

    def _read_rows(self, start: int, stop: int) -> AnyArray:
        """Read host rows in calls of at most `reader.max_batch_rows`. The back end budgets the rows on a device."""
        reader = self._reader
        if reader.device is not None or stop - start <= reader.max_batch_rows:
            return reader.read(start, stop)
        parts = []
        while start < stop:
            parts.append(reader.read(start, min(start + reader.max_batch_rows, stop)))
            start += len(parts[-1])
        return np.concatenate(parts)

    def _open_tile(self, run: RunContext, item: tuple[slice, AnyArray]) -> _OpenTile:
        rows, matrix = item
        context = self._context if len(matrix) == run.row_count else self._context.select_rows(rows)
        tile = self._plan.backend.create_tile(run, matrix, context)
        for stage in self._plan.stages:
            tile.run(stage)
        check = self._additivity_check
        # A tile is checked if it contains the end of one of a few equal parts of the rows.
        if (
            check
            and rows.stop * _CHECKED_TILE_COUNT // run.row_count > rows.start * _CHECKED_TILE_COUNT // run.row_count
        ):
            # A GPU runs the stages while these rows are predicted.
            expected = check.compute_expected(
                tile.read_host_rows(_CHECKED_ROWS), tile.context.select_rows(_CHECKED_ROWS)
            )
            return tile, rows, expected
        return tile, rows, None

    def _close_tile(self, open_tile: _OpenTile) -> tuple[int, Any]:
        """Write or reduce a tile. Return its stop row, and the partial result of a reducer."""
        tile, rows, expected_sums = open_tile
        if self._is_reduction:
            return rows.stop, self._out.reduce_tile(tile, rows)
        out = self._out if tile.row_count == len(self._out) else self._out[rows]
        tile.write_result(out)
        if self._additivity_check and expected_sums and not tile.run_context.cancelled[0]:
            self._additivity_check.verify(to_host(out[_CHECKED_ROWS]), expected_sums, rows.stop)
        return rows.stop, None

    def _record_result(self, stop_row: int, partial_result: Any) -> None:
        if self._is_reduction:
            self._out.add(partial_result)
        self._completed_rows = stop_row


def _run_stages(stages: Iterable[Stage], tile: Tile) -> None:
    for stage in stages:
        tile.run(stage)
