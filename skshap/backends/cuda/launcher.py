"""Launches a kernel that traverses trees: its variant, its chunks, its grid and the memory for its stacks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skshap.backends.base import DEFAULT_ACCUMULATOR_BOUND
from skshap.backends.cuda.backend import MAX_GRID_HEIGHT, CudaBackend, CudaTile
from skshap.backends.cuda.chunks import merge_chunks
from skshap.backends.cuda.source import THREADS_PER_BLOCK, TILE_ARGUMENTS, CudaKernel, compute_fixed_point_one
from skshap.backends.cuda.structs import C_TYPES, PackedArguments
from skshap.compiler import CompiledEnsemble
from skshap.utils.arrays import AnyArray, Array
from skshap.utils.cache import CacheScope

# The driver reserves local memory for every thread that the GPU can hold, so larger stacks go to an arena.
_MAX_LOCAL_STACK_BYTES = 6400
_MAX_ARENA_BYTES = 2**28
_MAX_SHARED_BYTES = 36 * 2**10
_BLOCKS_PER_MULTIPROCESSOR = 32
# More rows than this fill a GPU without finer chunks.
_SATURATING_ROW_COUNT = 2**16


class LaunchSpec(NamedTuple):
    """An algorithm's description of its kernel, which takes a `Tile` and then `arguments`.

    Attributes:
        kernel: The source.
        macros: The kernel's own macros. `KernelLauncher` defines those of `common.cu`.
        arguments: The struct that is the same for every launch.
        unit_chunks: The smallest chunks into which the work can be divided.
        chunk_costs: The relative cost of each of `unit_chunks`.
        max_partition_count: The number of partitions into which the kernel can divide one chunk.
        stack_bytes: The total size of a thread's `Stack` objects.
        rows_per_thread: 1, or `get_max_rows_per_thread(dtype)`.
        dtype: The type of `REAL`.
        has_pairs: Whether the kernel adds to the accumulators of pairs.
        allows_shared_accumulators: Whether each chunk adds only to its own range of accumulators.
        accumulator_bound: The same as `TileOptions.accumulator_bound`.
    """

    kernel: CudaKernel
    macros: Mapping[str, Any]
    arguments: PackedArguments
    unit_chunks: Array
    chunk_costs: Array
    max_partition_count: int = 1
    stack_bytes: int = 0
    rows_per_thread: int = 1
    dtype: str = "float64"
    has_pairs: bool = False
    allows_shared_accumulators: bool = True
    accumulator_bound: float = DEFAULT_ACCUMULATOR_BOUND


def round_up_depth(depth: int) -> int:
    """Return one of few sizes that is at least `depth`, so that models share compiled kernels."""
    return depth | 7 if depth < 32 else -(-depth // 16) * 16


class KernelLauncher:
    """A `Stage` that launches one kernel. `ensemble_cache` holds the device copy of the trees."""

    def __init__(
        self, backend: CudaBackend, ensemble: CompiledEnsemble, ensemble_cache: CacheScope, spec: LaunchSpec
    ) -> None:
        self._backend = backend
        self._spec = spec
        self._output_count = ensemble.output_count
        self._conditions = backend.upload(ensemble.trees.conditions, ensemble_cache)
        self._category_sets = backend.upload(ensemble.trees.category_sets, ensemble_cache)
        self._block_rows = THREADS_PER_BLOCK * spec.rows_per_thread
        self._chunks: dict[int, tuple[AnyArray, int]] = {}

        accumulators_per_output = int(np.diff(ensemble.accumulator_offsets).max())
        shared_bytes = accumulators_per_output * self._block_rows * np.dtype(spec.dtype).itemsize
        is_shared = spec.allows_shared_accumulators and not spec.has_pairs
        self._shared_bytes = shared_bytes if is_shared and shared_bytes <= _MAX_SHARED_BYTES else 0
        self._arena_bytes_per_thread = spec.stack_bytes if spec.stack_bytes > _MAX_LOCAL_STACK_BYTES else 0
        self._variant = spec.kernel.specialize(
            REAL=C_TYPES[spec.dtype],
            ROWS_PER_THREAD=spec.rows_per_thread,
            FIXED_POINT_ONE=compute_fixed_point_one(spec.accumulator_bound),
            USE_SHARED_ACCUMULATORS=self._shared_bytes > 0,
            USE_STACK_ARENA=self._arena_bytes_per_thread > 0,
            HAS_CATEGORIES=len(ensemble.trees.category_sets) > 1,
            HAS_PAIRS=spec.has_pairs,
            **spec.macros,
        )

    def run(self, tile: CudaTile, *extra_arguments: PackedArguments, accumulators: AnyArray = None) -> None:
        """Launch the kernel on the tile's rows. It adds to the tile's accumulators, or to `accumulators`."""
        chunks, chunk_count = self._get_chunks(tile.run_context.row_count)
        grid_width = tile.row_stride // self._block_rows
        grid_height = min(chunk_count, MAX_GRID_HEIGHT)
        stack_arena = None
        if self._arena_bytes_per_thread:
            block_bytes = self._arena_bytes_per_thread * THREADS_PER_BLOCK
            max_block_count = max(_MAX_ARENA_BYTES // block_bytes, 1)
            grid_height = min(grid_height, max(max_block_count // grid_width, 1))
            grid_width = min(grid_width, max_block_count)
            stack_arena = tile.xp.empty(grid_width * grid_height * block_bytes, np.uint8)
        tile_arguments = TILE_ARGUMENTS.pack(
            features=tile.features,
            accumulators=tile.accumulators if accumulators is None else accumulators,
            row_stride=tile.row_stride,
            row_count=tile.row_count,
            chunks=chunks,
            chunk_count=chunk_count,
            stack_arena=stack_arena,
            conditions=self._conditions,
            category_sets=self._category_sets,
        )
        arguments = tile_arguments, self._spec.arguments, *extra_arguments
        tile.runtime.launch(self._variant, (grid_width, grid_height), self._shared_bytes, *arguments)

    def _get_chunks(self, call_row_count: int) -> tuple[AnyArray, int]:
        """Return the chunks and their count. They set the order of the sums, so they must not depend on the tile."""
        row_block_count = -(-min(call_row_count, _SATURATING_ROW_COUNT) // self._block_rows)
        block_count = self._backend.runtime.multiprocessor_count * _BLOCKS_PER_MULTIPROCESSOR
        if not self._shared_bytes:  # Finer chunks keep fewer outputs' global accumulators in use at a time.
            block_count *= min(self._output_count, 4)
        requested_count = 1 << (block_count // row_block_count).bit_length()
        if requested_count not in self._chunks:
            spec = self._spec
            chunks = merge_chunks(spec.unit_chunks, spec.chunk_costs, requested_count, spec.max_partition_count)
            self._chunks.setdefault(requested_count, (self._backend.upload(chunks), len(chunks)))
        return self._chunks[requested_count]
