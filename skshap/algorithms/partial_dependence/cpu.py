"""ICE curves on the CPU. A block of rows traverses a tree together, as bit masks on the way down and vectors up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.partial_dependence.plan import SegmentPlan
from skshap.attribution.links import InverseLink
from skshap.backends.cpu import CpuTile
from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CompiledTrees, get_child_stack_index
from skshap.compiler.routing import route_rows
from skshap.jit import inline_helper, keyed_kernel
from skshap.jit.simd import allocate_vectors, fma, get_lane_count, get_scalar_pointer, get_vector_pointer, select
from skshap.utils.arrays import Array

# All row blocks of a tile traverse trees with this many splits before the next trees, which keeps those in the cache.
_GROUP_SPLIT_COUNT = 8192
# The link is applied to this many values at a time. Smaller batches make the threads contend for the GIL.
_LINK_BATCH_SIZE = 2**18
# No edge has this stack index, so its vector of subtree values stays zero.
_LEAF_STACK_INDEX = 1

_EDGE = np.dtype(
    [
        ("own_mask", "u8"),  # The rows that fail no condition down to this edge.
        ("active_mask", "u8"),  # Those, and the rows that reach the edge if one player is set to a grid point.
        ("satisfied_mask", "u8"),  # The rows that satisfy the conditions of this edge's player.
        ("subtree_stop", "i8"),  # The split that follows the subtree below the edge.
    ]
)
# `reach_mask` has the rows that fail the conditions of no player but the split's own.
_VISIT = np.dtype([("split", "i8"), ("first_mask", "u8"), ("reach_mask", "u8")])


class _Scratch(NamedTuple):
    edges: Array  # (stack size,) _EDGE
    visits: Array  # (splits of a tree,) _VISIT
    subtree_values: Array  # (stack size,) zeroed vectors


class PartialDependenceCpuStage:
    """`add_differences` takes the last three arguments of `traverse_rows`."""

    def __init__(
        self,
        ensemble: CompiledEnsemble,
        plan: SegmentPlan,
        inverse_link: InverseLink | None,
        add_differences: Callable[[Array, Array, Array], None],
    ) -> None:
        self._ensemble = ensemble
        self._plan = plan
        self._inverse_link = inverse_link
        self._add_differences = add_differences

    def run(self, tile: CpuTile) -> None:
        ensemble, plan, accumulators = self._ensemble, self._plan, tile.accumulators
        self._add_differences(tile.features, accumulators, tile.run_context.cancelled)
        _sum_differences(accumulators.dtype, plan.first_segments, ensemble.scale, ensemble.center, accumulators)
        if self._inverse_link is None:
            return
        segment_count = len(plan.first_segments)
        lanes = accumulators["lanes"][:, :-1].reshape(len(accumulators), -1, segment_count * tile.lane_count)
        step = max(_LINK_BATCH_SIZE // (lanes.shape[0] * lanes.shape[1]), 1)
        for start in range(0, lanes.shape[2], step):
            curves = lanes[:, :, start : start + step].swapaxes(0, 1)
            outputs = self._inverse_link.apply(curves[: ensemble.output_count], None)
            curves[: len(outputs)] = outputs


def traverse_rows(
    ensemble: CompiledEnsemble, plan: SegmentPlan, features: Array, accumulators: Array, cancelled: Array
) -> None:
    """Add the differences of the rows' curves to `accumulators`, as `_accumulate_differences` defines them."""
    scratch = _Scratch(
        edges=np.empty(ensemble.stack_size, _EDGE),
        visits=np.empty(ensemble.max_tree_size, _VISIT),
        subtree_values=allocate_vectors((ensemble.stack_size,), np.float64, features["lanes"].shape[-1]),
    )
    _accumulate_differences(features.dtype, ensemble.trees, plan, features, accumulators, scratch, cancelled)


@inline_helper
def _list_visits(trees: CompiledTrees, plan: SegmentPlan, tree: int, features: Any, scratch: _Scratch) -> int:
    """Write the splits of `tree` that have active rows to `scratch.visits` in preorder, and return their count."""
    edges = scratch.edges
    category_sets = get_scalar_pointer(trees.category_sets)
    edge_offsets = get_scalar_pointer(plan.edge_offsets)
    split = trees.tree_offsets[tree]
    stop = trees.tree_offsets[tree + 1]
    root_edge = edges[0]
    root_edge.own_mask = root_edge.active_mask = root_edge.satisfied_mask = (1 << get_lane_count(features)) - 1
    root_edge.subtree_stop = stop
    visit_count = 0
    while split < stop:
        node = trees.nodes[np.uint64(split)]
        edge = edges[np.uint64(node.stack_index)]
        own_mask, active_mask, subtree_stop = edge.own_mask, edge.active_mask, edge.subtree_stop
        if not active_mask:
            split = subtree_stop
            continue
        condition = trees.conditions[np.uint64(split)]
        satisfied_mask = edges[condition.previous_edge_index].satisfied_mask
        first_mask = route_rows(condition, features, category_sets)
        reach_mask = own_mask | (active_mask & ~satisfied_mask)
        child_index = get_child_stack_index(node.stack_index)
        for side in range(2):
            side_mask = ~first_mask if side else first_mask
            has_points = edge_offsets[2 * split + side] < edge_offsets[2 * split + side + 1]
            child = edges[np.uint64(child_index + side)]
            child.own_mask = own_mask & side_mask
            child.active_mask = (active_mask & side_mask) | (reach_mask if has_points else np.uint64(0))
            child.satisfied_mask = satisfied_mask & side_mask
            child.subtree_stop = subtree_stop if side or node.second_child < 0 else node.second_child
        visit = scratch.visits[np.uint64(visit_count)]
        visit.split, visit.first_mask, visit.reach_mask = split, first_mask, reach_mask
        visit_count += 1
        split += 1
    return visit_count


@inline_helper
def _add_to_runs(plan: SegmentPlan, edge: int, term: Any, sign: float, differences: Any) -> None:
    """Add sign * term to the runs of points that take `edge`."""
    edge_offsets, boundaries = get_scalar_pointer(plan.edge_offsets), get_scalar_pointer(plan.boundaries)
    for index in range(edge_offsets[edge], edge_offsets[edge + 1]):
        differences[boundaries[index]] = fma(term, sign, differences[boundaries[index]])
        sign = -sign


@inline_helper
def _add_visits(trees: CompiledTrees, plan: SegmentPlan, visit_count: int, scratch: _Scratch, differences: Any) -> None:
    """Compute the rows' subtree values from the last visit to the first, and add each edge's term."""
    values = get_vector_pointer(scratch.subtree_values)
    for index in range(visit_count - 1, -1, -1):
        visit = scratch.visits[np.uint64(index)]
        split, first_mask, reach_mask = visit.split, visit.first_mask, visit.reach_mask
        node = trees.nodes[np.uint64(split)]
        child_index = get_child_stack_index(node.stack_index)
        # The values of a child's inactive rows are stale, but finite. They reach no accumulator.
        is_leaf = node.first_child < 0
        first = values[_LEAF_STACK_INDEX if is_leaf else child_index] + is_leaf * node.first_value
        is_leaf = node.second_child < 0
        second = values[_LEAF_STACK_INDEX if is_leaf else child_index + 1] + is_leaf * node.second_value
        values[node.stack_index] = select(first_mask, first, second)
        if reach_mask:
            change = first - second
            _add_to_runs(plan, 2 * split, select(reach_mask & ~first_mask, change, 0.0), 1.0, differences)
            _add_to_runs(plan, 2 * split + 1, select(reach_mask & first_mask, change, 0.0), -1.0, differences)
    differences[0] = differences[0] + values[0]


@keyed_kernel
def _accumulate_differences(
    trees: CompiledTrees, plan: SegmentPlan, features: Array, accumulators: Array, scratch: _Scratch, cancelled: Array
) -> None:
    """accumulators[row, output, segment] += the curve's difference from the player's previous segment.

    A player's first segment gets its difference from segment 0, and segment 0 gets the row's own sum of leaves.
    `features` is (row blocks, columns) vectors, and `accumulators` is (row blocks, accumulators) vectors.
    """
    tree_offsets = trees.tree_offsets
    tree_count = len(tree_offsets) - 1
    first_tree = 0
    while first_tree < tree_count:
        stop_tree = first_tree + 1
        while stop_tree < tree_count and tree_offsets[stop_tree + 1] - tree_offsets[first_tree] <= _GROUP_SPLIT_COUNT:
            stop_tree += 1
        for block in range(len(features)):
            if cancelled[0]:
                return
            block_features = get_vector_pointer(features) + block * features.shape[1]
            block_accumulators = get_vector_pointer(accumulators) + block * accumulators.shape[1]
            for tree in range(first_tree, stop_tree):
                visit_count = _list_visits(trees, plan, tree, block_features, scratch)
                output = trees.nodes[tree_offsets[tree]].output
                _add_visits(trees, plan, visit_count, scratch, block_accumulators + output * len(plan.first_segments))
        first_tree = stop_tree


@keyed_kernel
def _sum_differences(first_segments: Array, scale: Array, center: Array, accumulators: Array) -> None:
    """Replace the differences by margins: center + scale * (segment 0 + the prefix sum of the player's segments)."""
    segment_count = len(first_segments)
    for block in range(len(accumulators)):
        for output in range(len(scale)):
            curves = get_vector_pointer(accumulators) + (block * accumulators.shape[1] + output * segment_count)
            own_sum = total = curves[0]
            curves[0] = fma(own_sum, scale[output], center[output])
            for segment in range(1, segment_count):
                total = (own_sum if first_segments[segment] == segment else total) + curves[segment]
                curves[segment] = fma(total, scale[output], center[output])
