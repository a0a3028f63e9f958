"""The quadrature traversal of one row, with the points in SIMD lanes.

One loop takes every split down in preorder, and a second loop takes it up in postorder, so no branch depends on the
tree's shape. A terminal split is treated like any other, with leaves of value 1 and 0. The operations and their order
are those of `skshap.algorithms.quadrature.cpu`, so a row has the same bits in both kernels.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.algorithms.quadrature.plan import (
    FIRST_RESIDUAL,
    INCOMING_ZERO_FRACTION,
    INTERCEPT,
    RADAU_TERM,
    RULE_POINT,
    RULE_SIZE,
    RULE_WEIGHT,
    SECOND_VALUE,
    QuadraturePlan,
    compute_point_coefficients,
)
from skshap.backends.cpu import CpuBackend, CpuTile
from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CompiledTrees, get_child_stack_index
from skshap.compiler.routing import route_rows
from skshap.jit import kernel, keyed_kernel
from skshap.jit.simd import (
    allocate_stack_vectors,
    allocate_vectors,
    broadcast,
    fma,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
)
from skshap.utils.arrays import Array

# Two entries below the stack hold the U of leaves: 1 for a terminal split's first leaf, and any second leaf's value.
_LEAF_ENTRY_COUNT = 2
_FIRST_LEAF_INDEX, _SECOND_LEAF_INDEX = range(-_LEAF_ENTRY_COUNT, 0)
# The vectors that each split saves for the way up: D, p and b(t).
_SAVED_COUNT = 3
_SAVED_DOWN, _SAVED_PROBABILITY, _SAVED_DERIVATIVE = range(_SAVED_COUNT)


class _SingleRowScratch(NamedTuple):
    frames: Array  # Vectors: those saved by each split of a tree, the leaf entries, and the stack of D or U.
    satisfied_flags: Array  # (stack size,) 1 if the row satisfies that edge's player down to the edge.
    residuals: Array  # (splits of a tree,) s


class SingleRowStage:
    def __init__(self, ensemble: CompiledEnsemble, plan: QuadraturePlan, backend: CpuBackend) -> None:
        self._ensemble = ensemble
        self._plan = plan
        self._schedule = _build_postorder_schedule(ensemble)
        # Allocating would take a tenth of a one-row call, so scratch that no thread is using is pooled.
        self._scratch_pool: list[_SingleRowScratch] = []

    def run(self, tile: CpuTile) -> None:
        try:
            scratch = self._scratch_pool.pop()
        except IndexError:
            scratch = self._allocate_scratch()
        type_key = scratch.frames.dtype, self._schedule.dtype
        _traverse_single_rows(
            type_key, self._ensemble.trees, self._plan, self._schedule, tile.features, tile.accumulators, scratch
        )
        self._scratch_pool.append(scratch)

    def _allocate_scratch(self) -> _SingleRowScratch:
        ensemble = self._ensemble
        dtype = self._plan.coefficients.dtype
        lane_count = next(count for count in (4, 8, 16) if self._plan.max_point_count <= count)
        vector_count = _SAVED_COUNT * ensemble.max_tree_size + _LEAF_ENTRY_COUNT + ensemble.stack_size
        return _SingleRowScratch(
            frames=allocate_vectors((vector_count,), dtype, lane_count, zeroed=False),
            satisfied_flags=np.empty(ensemble.stack_size, np.uint64),
            residuals=np.empty(ensemble.max_tree_size, dtype),
        )


def _build_postorder_schedule(ensemble: CompiledEnsemble) -> Array:
    """Return one record per split.

    Record i has the stack index of split i, for the way down. Its other fields describe the i-th split in postorder:
    the stack indices of its children's U, and of its own.
    """
    # The time for a row depends on how much of the model stays in the cache.
    index_type = "i2" if ensemble.stack_size <= 2**15 else "i4"
    index_fields = [(name, index_type) for name in ("down_index", "first_index", "second_index", "up_index")]
    schedule = np.empty(ensemble.split_count, np.dtype([("split", "i4"), *index_fields], align=True))
    _fill_postorder_schedule(ensemble.trees.nodes, schedule)
    return schedule


@kernel
def _fill_postorder_schedule(nodes: Array, schedule: Array) -> None:
    """Fill the records that `_build_postorder_schedule` describes. Both arrays are (splits,)."""
    finished_count = 0
    for split in range(len(nodes)):
        schedule[split].down_index = nodes[split].stack_index
        finished = split if nodes[split].first_child < 0 else -1
        while finished >= 0:
            node = nodes[finished]
            child_index = get_child_stack_index(node.stack_index)
            record = schedule[finished_count]
            record.split = finished
            record.up_index = node.stack_index
            record.first_index = child_index if node.first_child >= 0 else _FIRST_LEAF_INDEX
            record.second_index = child_index + 1 if node.second_child >= 0 else _SECOND_LEAF_INDEX
            finished_count += 1
            is_last_child = node.parent >= 0 and nodes[node.parent].second_child in (finished, -1)
            finished = node.parent if is_last_child else -1


@keyed_kernel
def _traverse_single_rows(
    trees: CompiledTrees,
    plan: QuadraturePlan,
    schedule: Array,
    features: Array,
    accumulators: Array,
    scratch: _SingleRowScratch,
) -> None:
    """accumulators[row, the split's player] += s * sum over t of D * (U_first - U_second) * b(t), for each split.

    `features` is (rows, columns) and `accumulators` is (rows, accumulators), both as vectors of one lane.
    `schedule` is (splits,). `skshap.algorithms.quadrature` defines the symbols.
    """
    frames = get_vector_pointer(scratch.frames)
    stack = frames + (_SAVED_COUNT * len(scratch.residuals) + _LEAF_ENTRY_COUNT)
    satisfied_flags = get_scalar_pointer(scratch.satisfied_flags)
    category_sets = get_scalar_pointer(trees.category_sets)
    buffer = allocate_stack_vectors(2, plan.coefficients, stack)
    real = plan.coefficients.dtype.type
    one = np.uint64(1)
    stack[_FIRST_LEAF_INDEX] = 1
    satisfied_flags[0] = one
    for pass_index in range(len(plan.passes)):
        traversal = plan.passes[pass_index]
        root = trees.tree_offsets[traversal.tree]
        stop_split = trees.tree_offsets[traversal.tree + 1]
        point_count = traversal.point_count
        record_size = traversal.record_size
        rule = get_scalar_pointer(plan.rules) + RULE_SIZE * traversal.first_point
        # These three pointers are indexed by split.
        records = get_scalar_pointer(plan.coefficients) + traversal.record_offset
        residuals = get_scalar_pointer(scratch.residuals) + -root
        saved_vectors = frames + -_SAVED_COUNT * root
        for row in range(len(features)):
            row_features = get_vector_pointer(features) + row * features.shape[1]
            row_accumulators = get_vector_pointer(accumulators) + row * accumulators.shape[1]
            # Lanes past the last point have the weight zero, so that the sum can run over all lanes.
            for point in range(get_lane_count(stack)):
                is_used = point < point_count
                get_scalar_pointer(buffer)[point] = rule[RULE_SIZE * point + RULE_POINT] if is_used else real(1)
                get_scalar_pointer(stack)[point] = rule[RULE_SIZE * point + RULE_WEIGHT] if is_used else real(0)
            t = buffer[0]
            ones = broadcast(1, stack)

            for split in range(root, stop_split):
                condition = trees.conditions[np.uint64(split)]
                record = records + split * record_size
                stack_index = schedule[np.uint64(split)].down_index
                child_index = get_child_stack_index(stack_index)
                goes_first = route_rows(condition, row_features, category_sets) & one
                is_satisfied = satisfied_flags[condition.previous_edge_index]
                # SECOND_RESIDUAL follows FIRST_RESIDUAL.
                s = (record + FIRST_RESIDUAL)[goes_first ^ one] * real(np.int64(is_satisfied))
                down = stack[stack_index]
                a, b = compute_point_coefficients(record[INCOMING_ZERO_FRACTION], t, ones)
                p = fma(a, s, record[INTERCEPT])
                child_flags = satisfied_flags + child_index
                child_flags[0], child_flags[1] = is_satisfied & goes_first, is_satisfied & ~goes_first
                child_downs = stack + child_index
                child_downs[0], child_downs[1] = down * p, down - down * p
                saved = saved_vectors + _SAVED_COUNT * split
                saved[_SAVED_DOWN] = down
                saved[_SAVED_PROBABILITY] = p
                saved[_SAVED_DERIVATIVE] = b
                residuals[split] = s

            for position in range(root, stop_split):
                # All fields are loaded before the first store, which the compiler assumes may alias them.
                entry = schedule[np.uint64(position)]
                split = entry.split
                first_index, second_index, up_index = entry.first_index, entry.second_index, entry.up_index
                record = records + split * record_size
                s = residuals[split]
                accumulator = row_accumulators + trees.conditions[np.uint64(split)].accumulator
                saved = saved_vectors + _SAVED_COUNT * split
                stack[_SECOND_LEAF_INDEX] = record[SECOND_VALUE]
                difference = stack[first_index] - stack[second_index]
                stack[up_index] = fma(saved[_SAVED_PROBABILITY], difference, stack[second_index])
                buffer[0], buffer[1] = saved[_SAVED_DOWN] * difference, saved[_SAVED_DERIVATIVE]
                total = broadcast(record[RADAU_TERM], accumulator)
                for point in range(get_lane_count(stack)):
                    total = fma(get_scalar_pointer(buffer)[point], get_scalar_pointer(buffer + 1)[point], total)
                accumulator[0] = fma(total, s, accumulator[0])
