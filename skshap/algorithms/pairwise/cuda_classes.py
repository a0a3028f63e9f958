"""The GPU kernels for the values of many rows, where a pair's weight does not depend on the foreground row.

For each block of background rows, one kernel routes them at every split. For each *segment* of consecutive splits, a
second lists the classes of each leaf. The kernels of classes.cu then add their terms to all rows of a tile.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.pairwise.cuda_pairs import upload_sample_masks
from skshap.algorithms.pairwise.plan import CLASS_BLOCK_ROWS, MAX_CLASS_DEPTH, PairwisePlan, WeightedBlock
from skshap.attribution.quadrature import BACKGROUND_WEIGHT, FOREGROUND_WEIGHT
from skshap.backends.cuda.backend import CudaBackend, CudaTile
from skshap.backends.cuda.chunks import create_unit_chunks
from skshap.backends.cuda.launcher import KernelLauncher, LaunchSpec, round_up_depth
from skshap.backends.cuda.source import CudaKernel
from skshap.backends.cuda.structs import ArgumentStruct, PackedArguments
from skshap.utils.arrays import Array

_MEMBER_WORDS = CLASS_BLOCK_ROWS // 32
_PATH_GROUP = 4
_MAX_SEGMENT_BYTES = 2**27
_MIN_CHUNK_SPLITS = 16
_MAX_TABULATED_DEPTH = 12

# `value` is the leaf's value times the weight of the class.
_ROW_CLASS = np.dtype([("value", "f8"), ("failures", "u4"), ("failure_count", "u4")], align=True)
_ROUTING_ARGUMENTS = ArgumentStruct(
    "BackgroundRouting",
    conditions="const SplitCondition*",
    category_sets="const u32*",
    split_count="i64",
    features="const int*",  # (columns, row_stride)
    row_stride="i64",
    row_count="i64",
    masks="u32*",  # (splits, MEMBER_WORDS)
)
_MASK_ARGUMENTS = ArgumentStruct(
    "BackgroundMasks",
    masks="const u32*",  # (splits, split_stride) The rows that go to each first child, from `first_word` on.
    split_stride="i64",
    first_word="i64",
    row_count="i64",
    weights="const double*",  # (row_count,)
)
_PLAN_ARGUMENTS = ArgumentStruct(
    "ClassPlan",
    nodes="const SplitNode*",
    skipped_depth="i64",
    entry_failures="const u32*",  # (ENTRY_COUNT,)
    leaf_weights="const double*",  # (a, b, 2) for a and b up to MAX_UNIQUE_DEPTH
)
# The first axis of each array is the child index: 2 * (split - first_split) + side.
_LIST_ARGUMENTS = ArgumentStruct(
    "ClassLists",
    first_split="i64",
    stop_split="i64",
    max_class_count="i64",
    class_counts="int*",  # (children,)
    entries="double*",  # (children, ENTRY_COUNT, MAX_UNIQUE_DEPTH)
    classes="RowClass*",  # (children, max_class_count)
    satisfying_classes="u32*",  # (children, MEMBER_WORDS, MAX_UNIQUE_DEPTH) The classes that satisfy each player.
)
_create_kernel = partial(
    CudaKernel,
    package=__package__,
    records={"RowClass": _ROW_CLASS},
    constants={"MEMBER_WORDS": _MEMBER_WORDS, "PATH_GROUP": _PATH_GROUP},
)
ROUTING_KERNEL = _create_kernel("route_background", file_name="route_background.cu", arguments=[_ROUTING_ARGUMENTS])
LISTING_KERNEL = _create_kernel(
    "list_classes", file_name="list_classes.cu", arguments=[_PLAN_ARGUMENTS, _LIST_ARGUMENTS, _MASK_ARGUMENTS]
)
TABULATING_KERNEL, CLASS_KERNEL = (
    _create_kernel(name, file_name="classes.cu", arguments=[_PLAN_ARGUMENTS, _LIST_ARGUMENTS])
    for name in ("tabulate_classes", "accumulate_classes")
)


def _list_entry_failures(max_unique_depth: int) -> Array:
    """Return the failure masks whose sums are tabulated for each leaf. Deep trees would gain nothing from any."""
    masks = np.arange(2**max_unique_depth if max_unique_depth <= _MAX_TABULATED_DEPTH else 0, dtype=np.uint32)
    return masks[np.bitwise_count(masks) <= 2]


def _arrange_leaf_weights(leaf_weights: Array, max_unique_depth: int) -> Array:
    """Return `ClassPlan.leaf_weights` from the result of `compute_leaf_weights`."""
    counts = slice(min(len(leaf_weights), max_unique_depth + 1))
    arranged = np.zeros((max_unique_depth + 1, max_unique_depth + 1, 2))
    arranged[counts, counts] = leaf_weights[counts, counts, [FOREGROUND_WEIGHT, BACKGROUND_WEIGHT]].swapaxes(0, 1)
    return arranged


class ClassLauncher:
    """Launches the kernels for the leaves of `plan` up to `MAX_CLASS_DEPTH`."""

    def __init__(self, problem: AttributionProblem, plan: PairwisePlan, backend: CudaBackend) -> None:
        ensemble = problem.ensemble
        self._split_count = ensemble.split_count
        self._conditions = backend.upload(ensemble.trees.conditions, problem.ensemble_cache)
        self._category_sets = backend.upload(ensemble.trees.category_sets, problem.ensemble_cache)
        self._sample_masks, self._sample_mask_words = upload_sample_masks(problem, backend)

        max_unique_depth = -(-min(ensemble.max_unique_depth, MAX_CLASS_DEPTH) // _PATH_GROUP) * _PATH_GROUP
        entry_failures = _list_entry_failures(max_unique_depth)
        self._entry_count = len(entry_failures)
        self._max_class_count = min(problem.background_row_count, CLASS_BLOCK_ROWS, 2**max_unique_depth)
        self._child_bytes = {
            "class_counts": 4,
            "classes": self._max_class_count * _ROW_CLASS.itemsize,
            "satisfying_classes": 4 * _MEMBER_WORDS * max_unique_depth,
            "entries": 8 * self._entry_count * max_unique_depth,
        }
        segment_count = -(-2 * ensemble.split_count * sum(self._child_bytes.values()) // _MAX_SEGMENT_BYTES)
        self._segment_splits = -(-ensemble.split_count // segment_count)
        self._plan_arguments = _PLAN_ARGUMENTS.pack(
            nodes=backend.upload(ensemble.trees.nodes, problem.ensemble_cache),
            skipped_depth=plan.skipped_depth,
            entry_failures=backend.upload(entry_failures),
            leaf_weights=backend.upload(_arrange_leaf_weights(plan.leaf_weights, max_unique_depth)),
        )

        macros = {"MAX_UNIQUE_DEPTH": max_unique_depth, "ENTRY_COUNT": self._entry_count}
        self._routing_variant = ROUTING_KERNEL.specialize(HAS_CATEGORIES=True)
        self._listing_variant = LISTING_KERNEL.specialize(**macros)
        self._tabulating_variant = TABULATING_KERNEL.specialize(**macros, IS_TABULATING=True)
        stack_size = 2 * round_up_depth(ensemble.max_depth) + 2
        item_offsets = np.arange(0, self._segment_splits + _MIN_CHUNK_SPLITS, _MIN_CHUNK_SPLITS)
        # No accumulators are shared, so a chunk may span outputs.
        chunk_outputs = np.zeros(len(item_offsets) - 1, np.int64)
        spec = LaunchSpec(
            CLASS_KERNEL,
            macros={**macros, "STACK_SIZE": stack_size},
            arguments=self._plan_arguments,
            unit_chunks=create_unit_chunks(chunk_outputs, ensemble.accumulator_offsets, item_offsets),
            chunk_costs=np.diff(item_offsets),
            stack_bytes=4 * (stack_size + max_unique_depth),
            allows_shared_accumulators=False,
        )
        self._launcher = KernelLauncher(backend, ensemble, problem.ensemble_cache, spec)

    def run(self, tile: CudaTile, block: WeightedBlock) -> None:
        """Add the terms of a block of at most `CLASS_BLOCK_ROWS` background rows to the tile's accumulators."""
        masks = self._route_background(tile, block)
        child_count = 2 * self._segment_splits
        arrays = {name: tile.xp.empty(child_count * size, np.uint8) for name, size in self._child_bytes.items()}
        for first_split in range(0, self._split_count, self._segment_splits):
            stop_split = min(first_split + self._segment_splits, self._split_count)
            lists = _LIST_ARGUMENTS.pack(
                first_split=first_split, stop_split=stop_split, max_class_count=self._max_class_count, **arrays
            )
            tile.launch_threads(self._listing_variant, child_count, self._plan_arguments, lists, masks)
            if entry_count := child_count * self._entry_count:
                tile.launch_threads(self._tabulating_variant, entry_count, self._plan_arguments, lists)
            self._launcher.run(tile, lists)

    def _route_background(self, tile: CudaTile, block: WeightedBlock) -> PackedArguments:
        """Return the `BackgroundMasks` of a block. Those of per-tree samples exist already."""
        row_count = block.pair_weights.size
        rows: dict[str, Any] = {"row_count": row_count, "weights": block.pair_weights}
        if self._sample_masks is not None:
            return _MASK_ARGUMENTS.pack(
                masks=self._sample_masks, split_stride=self._sample_mask_words, first_word=block.first_row // 32, **rows
            )
        features, _ = tile.quantize(block.background_matrix)
        masks = tile.xp.empty((self._split_count, _MEMBER_WORDS), np.uint32)
        routing = _ROUTING_ARGUMENTS.pack(
            conditions=self._conditions,
            category_sets=self._category_sets,
            split_count=self._split_count,
            features=features,
            row_stride=features.shape[1],
            row_count=row_count,
            masks=masks,
        )
        tile.launch_threads(self._routing_variant, masks.size, routing)
        return _MASK_ARGUMENTS.pack(masks=masks, split_stride=_MEMBER_WORDS, first_word=0, **rows)
