"""The GPU kernel in which a thread follows one pair at a time. It serves every request and every depth."""

from __future__ import annotations

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.pairwise.plan import (
    PairwisePlan,
    WeightedBlock,
    add_pass_values,
    count_block_rows,
    get_tree_sample_masks,
    keeps_pair_values,
)
from skshap.attribution.quadrature import FOREGROUND_WEIGHT, LEAF_WEIGHT_COUNT, PAIR_WEIGHT
from skshap.backends.base import DEFAULT_ACCUMULATOR_BOUND
from skshap.backends.cuda.backend import CudaBackend, CudaTile
from skshap.backends.cuda.chunks import create_unit_chunks
from skshap.backends.cuda.launcher import KernelLauncher, LaunchSpec
from skshap.backends.cuda.source import CudaKernel, compute_fixed_point_one
from skshap.backends.cuda.structs import ArgumentStruct
from skshap.utils.arrays import AnyArray

_FIXED_POINT_ONE = compute_fixed_point_one(DEFAULT_ACCUMULATOR_BOUND)

_PLAN_ARGUMENTS = ArgumentStruct(
    "PairwisePlan",
    tree_offsets="const i64*",  # (trees + 1,)
    nodes="const SplitNode*",  # (splits,)
    sample_masks="const u32*",  # (splits, sample_mask_words), if each tree has its own sample
    sample_mask_words="i64",
    skipped_depth="i64",
    leaf_weights="const double*",  # (leaf_weight_rows, leaf_weight_rows, LEAF_WEIGHT_COUNT)
    leaf_weight_rows="i64",
    pair_keys="const i64*",  # (pair_count,)
    pair_count="i64",
    value_accumulator_count="i64",
)
_BLOCK_ARGUMENTS = ArgumentStruct(
    "BackgroundBlock",
    features="const int*",  # (columns, row_stride)
    row_stride="i64",
    first_row="i64",
    row_count="i64",
    pair_weights="const double*",  # (outputs or 1, foreground rows or 1, row_count)
    weight_output_stride="i64",  # A stride is 0 along an axis of length 1.
    weight_row_stride="i64",
    accumulator_stride="i64",  # Unless this is 0, each background row has its own accumulators.
)
PAIR_KERNEL = CudaKernel(
    "accumulate_pairs",
    __package__,
    "pairs.cu",
    [_PLAN_ARGUMENTS, _BLOCK_ARGUMENTS],
    constants={
        "FOREGROUND_WEIGHT": FOREGROUND_WEIGHT,
        "PAIR_WEIGHT": PAIR_WEIGHT,
        "LEAF_WEIGHT_COUNT": LEAF_WEIGHT_COUNT,
    },
)


def upload_sample_masks(problem: AttributionProblem, backend: CudaBackend) -> tuple[AnyArray, int]:
    """Return the masks of the per-tree samples on the device and their 32-bit words per split, or else None and 0."""
    if not problem.has_tree_samples:
        return None, 0
    masks = get_tree_sample_masks(problem)
    return backend.upload(masks, problem.ensemble_cache), 2 * masks.shape[1]


class PairLauncher:
    def __init__(self, problem: AttributionProblem, plan: PairwisePlan, backend: CudaBackend) -> None:
        self._problem = problem
        ensemble = problem.ensemble
        max_unique_depth = -(-ensemble.max_unique_depth // 32) * 32
        sample_masks, sample_mask_words = upload_sample_masks(problem, backend)
        spec = LaunchSpec(
            PAIR_KERNEL,
            macros={"MAX_UNIQUE_DEPTH": max_unique_depth},
            arguments=_PLAN_ARGUMENTS.pack(
                tree_offsets=backend.upload(ensemble.trees.tree_offsets, problem.ensemble_cache),
                nodes=backend.upload(ensemble.trees.nodes, problem.ensemble_cache),
                sample_masks=sample_masks,
                sample_mask_words=sample_mask_words,
                skipped_depth=plan.skipped_depth,
                leaf_weights=backend.upload(plan.leaf_weights),
                leaf_weight_rows=len(plan.leaf_weights),
                pair_keys=backend.upload(plan.accumulators.pair_keys),
                pair_count=len(plan.accumulators.pair_keys),
                value_accumulator_count=plan.accumulators.value_count,
            ),
            unit_chunks=create_unit_chunks(ensemble.get_root_field("output"), ensemble.accumulator_offsets),
            chunk_costs=np.sqrt(ensemble.tree_sizes),
            max_partition_count=min(problem.background_row_count, count_block_rows(problem)),
            stack_bytes=4 * max_unique_depth + max_unique_depth // 4,
            has_pairs=plan.accumulators.has_pairs,
            allows_shared_accumulators=not keeps_pair_values(problem),
        )
        self._launcher = KernelLauncher(backend, ensemble, problem.ensemble_cache, spec)

    def run(self, tile: CudaTile, block: WeightedBlock) -> None:
        """Add the terms of a block of background rows to the tile's accumulators."""
        problem, xp = self._problem, tile.xp
        size = problem.accumulators.size
        if block.pass_slopes is not None:
            pair_values = xp.zeros((len(block.background_matrix), size, tile.row_stride), np.int64)
            self._launch(tile, block, pair_values, size)
            pair_values = pair_values[:, :, : tile.row_count].transpose(1, 2, 0) / _FIXED_POINT_ONE
            pass_values = xp.zeros((len(block.pass_slopes), size, tile.row_count))
            add_pass_values(problem, block.pass_slopes, pair_values, pass_values)
            tile.add_values(0, pass_values.reshape(-1, tile.row_count))
        elif problem.inverse_link is not None:  # Slopes are unbounded, so each row's are normalized.
            row_factors = xp.maximum(abs(block.pair_weights).sum(axis=2).max(axis=0), 1e-300)
            normalized_block = block._replace(pair_weights=block.pair_weights / row_factors[:, None])
            self._launch(tile, normalized_block, tile.accumulators, 0)
            tile.flush_scaled(row_factors, size)
        else:
            self._launch(tile, block, tile.accumulators, 0)

    def _launch(self, tile: CudaTile, block: WeightedBlock, accumulators: AnyArray, accumulator_stride: int) -> None:
        features = None if self._problem.has_tree_samples else tile.quantize(block.background_matrix)[0]
        output_count, foreground_count, background_count = block.pair_weights.shape
        arguments = _BLOCK_ARGUMENTS.pack(
            features=features,
            row_stride=0 if features is None else features.shape[1],
            first_row=block.first_row,
            row_count=background_count,
            pair_weights=block.pair_weights,
            weight_output_stride=foreground_count * background_count * (output_count > 1),
            weight_row_stride=background_count * (foreground_count > 1),
            accumulator_stride=accumulator_stride,
        )
        self._launcher.run(tile, arguments, accumulators=accumulators)
