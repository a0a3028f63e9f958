"""The pairwise algorithm on the CPU: divides a tile and the background into kernel calls."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.pairwise.cpu_layout import MAX_BATCH_ROWS, NARROW_BLOCK_ROWS, RowBatch, allocate_scratch
from skshap.algorithms.pairwise.cpu_single_row import MAX_SINGLE_ROW_DEPTH, accumulate_single_rows, allocate_row_scratch
from skshap.algorithms.pairwise.cpu_traversal import accumulate_batch
from skshap.algorithms.pairwise.plan import (
    PairwisePlan,
    add_pass_values,
    count_block_rows,
    get_tree_sample_masks,
    iter_weighted_blocks,
    keeps_pair_values,
)
from skshap.algorithms.pairwise.tree_samples import widen_features
from skshap.backends.cpu import CpuBackend, CpuTile
from skshap.compiler.quantization import DEFAULT_LANE_COUNT

# The scratch has an entry for each depth and row, and for each depth and background row. This limits both counts.
_MAX_SCRATCH_ENTRIES = 2**16
# The rows of a call up to these sizes are traversed one at a time. Classes gain less if their weights must be summed.
_MAX_SINGLE_ROWS = 3
_MAX_WEIGHTED_SINGLE_ROWS = 6


class PairwiseCpuStage:
    def __init__(self, problem: AttributionProblem, plan: PairwisePlan, backend: CpuBackend) -> None:
        self._problem = problem
        self._plan = plan
        self._keeps_pair_values = keeps_pair_values(problem)
        self._sample_masks = get_tree_sample_masks(problem)
        max_rows = 64 * max(_MAX_SCRATCH_ENTRIES // problem.ensemble.max_depth // 64, 1)
        self._block_rows = min(count_block_rows(problem), max_rows, problem.background_row_count)
        self._batch_rows = DEFAULT_LANE_COUNT if self._keeps_pair_values else min(MAX_BATCH_ROWS, max_rows)
        assert problem.background is not None
        has_equal_rows = problem.has_tree_samples or problem.background.has_equal_weights
        self._has_equal_weights = has_equal_rows and problem.inverse_link is None
        self._max_single_rows = _MAX_SINGLE_ROWS if self._has_equal_weights else _MAX_WEIGHTED_SINGLE_ROWS
        if problem.accumulators.has_pairs or problem.ensemble.max_unique_depth > MAX_SINGLE_ROW_DEPTH:
            self._max_single_rows = 0

    def run(self, tile: CpuTile) -> None:
        problem = self._problem
        accumulate = self._bind_kernel(tile)
        features = widen_features(tile.features)
        # The last accumulator is a spare one.
        pair_value_count = (problem.accumulators.size + 1) * self._keeps_pair_values
        pass_count = len(problem.pass_outputs) * self._keeps_pair_values
        pass_values = np.zeros((pass_count, problem.accumulators.size, tile.row_count))
        for first_row, matrix, weights, pass_slopes in iter_weighted_blocks(problem, tile, self._block_rows):
            background_features = widen_features(problem.ensemble.quantizer.quantize(matrix, tile.lane_count))
            for start in range(0, tile.row_count, self._batch_rows):
                rows = slice(start, start + self._batch_rows)
                blocks = slice(start // tile.lane_count, rows.stop // tile.lane_count)
                row_count = min(rows.stop, tile.row_count) - start
                batch = RowBatch(
                    row_count=row_count,
                    features=features[blocks],
                    background_features=background_features,
                    sample_masks=self._sample_masks,
                    first_sample_word=first_row // 64,
                    pair_weights=weights if weights.shape[1] == 1 else np.ascontiguousarray(weights[:, rows]),
                    has_equal_weights=self._has_equal_weights,
                    accumulators=tile.accumulators[blocks],
                    pair_values=np.zeros((pair_value_count, row_count, len(matrix))),
                )
                accumulate(batch)
                if pass_slopes is not None:
                    add_pass_values(problem, pass_slopes[:, :, rows], batch.pair_values, pass_values[:, :, rows])
        if self._keeps_pair_values:
            tile.add_values(0, pass_values.reshape(-1, tile.row_count))

    def _bind_kernel(self, tile: CpuTile) -> Callable[[RowBatch], None]:
        """Return the kernel for the call of `tile`, with all arguments except the batch."""
        ensemble, run = self._problem.ensemble, tile.run_context
        if run.row_count <= self._max_single_rows:
            row_scratch = allocate_row_scratch(ensemble, self._block_rows)
            return lambda batch: accumulate_single_rows(
                tile.lane_count, ensemble.trees, self._plan, batch, row_scratch, run.cancelled
            )
        scratch = allocate_scratch(
            ensemble,
            min(self._batch_rows, tile.row_count),
            self._block_rows,
            # Tiles with another lane count are rare, so they share one specialization.
            is_narrow=self._block_rows <= NARROW_BLOCK_ROWS and tile.lane_count == DEFAULT_LANE_COUNT,
            has_pairs=self._problem.accumulators.has_pairs,
            keeps_pair_values=self._keeps_pair_values,
        )
        return lambda batch: accumulate_batch(ensemble.trees, self._plan, batch, scratch, run.cancelled)
