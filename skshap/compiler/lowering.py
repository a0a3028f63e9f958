"""Lowers `TreePaths` to a `CompiledEnsemble`: one tree per output, constant subtrees pruned, splits in preorder."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.compiler.duplicate_paths import merge_duplicate_paths
from skshap.compiler.ensemble import CompiledEnsemble
from skshap.compiler.quantization import CATEGORY_CODES, MISSING_LEFT, MODE_COUNT, ZERO_MISSING, quantize_thresholds
from skshap.compiler.records import (
    CATEGORICAL_FLAG,
    COLUMN_MASK,
    MIRRORED_FLAG,
    SPLIT_CONDITION,
    SPLIT_NODE,
    CompiledTrees,
)
from skshap.compiler.routing import pack_category_sets
from skshap.compiler.source_trees import SourceTrees, get_source_trees
from skshap.compiler.stumps import merge_stumps
from skshap.jit import inline_helper, kernel
from skshap.paths import TreePaths
from skshap.utils.arrays import Array, compute_offsets, make_read_only

# `split_count` excludes the splits that are pruned.
_SUBTREE = np.dtype([("mean", "f8"), ("left_fraction", "f8"), ("split_count", "i8")])
# A split on the current path. `pending_child` is the source node of its second child until that is visited, else -1.
_PATH_LEVEL = np.dtype([("player", "i8"), ("split", "i8"), ("pending_child", "i8")])
# Children are ordered by their split count up to this limit: leaf, terminal split, larger subtree.
_MAX_CHILD_RANK = 2
_MAX_SPLIT_COUNT = 2**31 - 1


class _SelectedTrees(NamedTuple):
    """One entry per compiled tree, ordered by output. A tree with vector leaves appears once per output."""

    source_indices: Array
    value_columns: Array  # The column of `SourceTrees.value`.
    outputs: Array


class _LoweringScratch(NamedTuple):
    node_order: Array  # (source nodes of a tree,)
    subtrees: Array  # (source nodes of a tree,) _SUBTREE
    path: Array  # (depth,) _PATH_LEVEL
    source_columns: Array  # (MODE_COUNT * used features,) The quantized column of each column source, or -1.
    player_accumulators: Array  # (players,) The latest accumulator of each player, or -1.
    player_edges: Array  # (players,) The stack index of each player's last edge on the current path, or 0.


class _LoweredTrees(NamedTuple):
    """The results of `_lower_trees`. Arrays per split, column and accumulator have unused entries at the end."""

    conditions: Array
    thresholds: Array  # (splits,) They are not yet quantized.
    nodes: Array
    tree_sizes: Array
    output_centers: Array
    output_means: Array
    column_sources: Array
    accumulator_players: Array
    accumulator_counts: Array  # (outputs,)


def compile_ensemble(
    paths: TreePaths,
    tree_count: int,
    margin_indices: Array,
    feature_players: Array,
    *,
    uses_covers: bool = True,
    merges_trees: bool = True,
) -> CompiledEnsemble:
    """Compile the first `tree_count` trees of `paths`.

    Args:
        paths: The model.
        tree_count: The number of leading trees.
        margin_indices: The raw outputs to compile. They become the outputs 0, 1, ... of the result.
        feature_players: The player of each feature.
        uses_covers: Whether values depend on the covers. If not, paths are merged even if their covers differ.
        merges_trees: Whether a path that several trees have may be moved to one of them.
    """
    selected = _select_trees(paths, tree_count, margin_indices)
    tree_entries = selected.source_indices, selected.value_columns
    min_margin, max_margin = paths.offset[margin_indices[0]] + paths.tree_range[:, *tree_entries].sum(axis=1)
    if merges_trees:
        paths = merge_duplicate_paths(paths, tree_count, match_covers=uses_covers)
    _, exponents = np.frexp(np.bincount(selected.outputs, paths.tree_magnitude[tree_entries], len(margin_indices)))
    scale = np.ldexp(2.0, np.maximum(exponents, -1000))

    source = get_source_trees(paths)
    scratch = _allocate_scratch(paths, int(feature_players.max(initial=0)) + 1)
    # Counting first pays off only if each tree serves several outputs, where most splits may be pruned.
    if len(selected.outputs) > tree_count:
        capacity = _count_splits(source, selected, scratch)
    else:
        capacity = int(np.diff(paths.tree_bounds)[selected.source_indices].sum()) // 2
    if capacity > _MAX_SPLIT_COUNT:
        raise ValueError(f"The model has {capacity:,} splits over all outputs; the limit is {_MAX_SPLIT_COUNT:,}.")
    lowered = _allocate_results(capacity, len(selected.outputs), len(margin_indices), len(paths.used_features))
    players = make_read_only(feature_players.astype(np.int64))
    column_count, max_depth = _lower_trees(source, selected, players, 1 / scale, scratch, lowered)

    split_count = int(lowered.tree_sizes.sum())
    conditions = lowered.conditions[:split_count]
    thresholds, quantizer = quantize_thresholds(
        lowered.thresholds[:split_count],
        conditions["column"] & COLUMN_MASK,
        lowered.column_sources[:column_count],
        paths.lowest_code,
        paths.inputs.dtype,
    )
    np.copyto(conditions["threshold"], thresholds, where=conditions["column"] < CATEGORICAL_FLAG)
    nodes = lowered.nodes[:split_count]
    tree_sizes = lowered.tree_sizes
    if merges_trees:
        conditions, nodes, tree_sizes = merge_stumps(conditions, nodes, tree_sizes)
    tree_offsets = compute_offsets(tree_sizes[tree_sizes > 0])
    return CompiledEnsemble(
        trees=CompiledTrees(conditions, nodes, pack_category_sets(paths), tree_offsets),
        source_indices=selected.source_indices[lowered.tree_sizes > 0],
        quantizer=quantizer,
        accumulator_players=lowered.accumulator_players[: lowered.accumulator_counts.sum()],
        accumulator_offsets=compute_offsets(lowered.accumulator_counts),
        scale=scale,
        center=paths.offset[margin_indices] + lowered.output_centers,
        mean=paths.offset[margin_indices] + lowered.output_means,
        margin_range=(min_margin, max_margin),
        max_depth=max_depth,
        max_unique_depth=int(nodes["subtree_max_unique_depth"][tree_offsets[:-1]].max(initial=0)),
        max_tree_size=int(tree_sizes.max(initial=0)),
    )


def _select_trees(paths: TreePaths, tree_count: int, margin_indices: Array) -> _SelectedTrees:
    first_outputs = paths.tree_output[:tree_count]
    stop_outputs = first_outputs + paths.value.shape[1]
    trees_by_output = [np.flatnonzero((first_outputs <= index) & (index < stop_outputs)) for index in margin_indices]
    source_indices = np.concatenate(trees_by_output)
    outputs = np.repeat(np.arange(len(margin_indices)), [len(trees) for trees in trees_by_output])
    return _SelectedTrees(source_indices, margin_indices[outputs] - first_outputs[source_indices], outputs)


def _allocate_scratch(paths: TreePaths, player_count: int) -> _LoweringScratch:
    node_count = paths.max_tree_size
    return _LoweringScratch(
        node_order=np.empty(node_count, np.int32),
        subtrees=np.empty(node_count, _SUBTREE),
        path=np.empty(node_count // 2 + 1, _PATH_LEVEL),
        source_columns=np.full(MODE_COUNT * len(paths.used_features), -1),
        player_accumulators=np.full(player_count, -1),
        player_edges=np.zeros(player_count, np.int64),
    )


def _allocate_results(split_count: int, tree_count: int, output_count: int, feature_count: int) -> _LoweredTrees:
    return _LoweredTrees(
        conditions=np.empty(split_count, SPLIT_CONDITION),
        thresholds=np.empty(split_count),
        nodes=np.empty(split_count, SPLIT_NODE),
        tree_sizes=np.zeros(tree_count, np.int64),
        output_centers=np.zeros(output_count),
        output_means=np.zeros(output_count),
        column_sources=np.empty(MODE_COUNT * feature_count, np.int32),
        accumulator_players=np.empty(min(split_count, output_count * feature_count), np.int64),
        accumulator_counts=np.zeros(output_count, np.int64),
    )


@inline_helper
def compute_left_fraction(left_cover: float, right_cover: float) -> float:
    """Return the left child's fraction of the cover. The children of an empty split get one half each."""
    total = left_cover + right_cover
    if total == np.inf:  # Each cover is finite, so the sum of their halves is too.
        return 0.5 * left_cover / (0.5 * left_cover + 0.5 * right_cover)
    return left_cover / total if total > 0 else 0.5


@inline_helper
def _summarize_subtrees(source: SourceTrees, tree: int, value_column: int, order: Array, subtrees: Array) -> bool:
    """Fill `subtrees` for each node of a source tree, and return whether any leaf has the value zero."""
    left, right, cover = source.left, source.right, source.cover
    node_offset = source.tree_bounds[tree]
    order[0] = source.tree_root[tree]
    visited_count = 0
    node_count = 1
    while visited_count < node_count:
        node = node_offset + order[visited_count]
        visited_count += 1
        if left[node] >= 0:
            order[node_count], order[node_count + 1] = left[node], right[node]
            node_count += 2

    has_zero_leaf = False
    for position in range(node_count - 1, -1, -1):
        subtree = subtrees[order[position]]
        node = node_offset + order[position]
        if left[node] < 0:
            subtree.mean = source.value[node, value_column]
            subtree.split_count = 0
            has_zero_leaf |= subtree.mean == 0
            continue
        left_tree, right_tree = subtrees[left[node]], subtrees[right[node]]
        fraction = 0.5
        if len(cover):
            fraction = compute_left_fraction(cover[node_offset + left[node]], cover[node_offset + right[node]])
        subtree.left_fraction = fraction
        subtree.mean = right_tree.mean + fraction * (left_tree.mean - right_tree.mean)
        descendant_count = left_tree.split_count + right_tree.split_count
        subtree.split_count = descendant_count + (descendant_count > 0 or left_tree.mean != right_tree.mean)
    return has_zero_leaf


@kernel
def _count_splits(source: SourceTrees, selected: _SelectedTrees, scratch: _LoweringScratch) -> int:
    """Return the number of splits in the selected trees that do not have a constant subtree."""
    split_count = 0
    for index in range(len(selected.outputs)):
        tree = selected.source_indices[index]
        _summarize_subtrees(source, tree, selected.value_columns[index], scratch.node_order, scratch.subtrees)
        split_count += scratch.subtrees[source.tree_root[tree]].split_count
    return split_count


@inline_helper
def _link_to_path(nodes: Array, split: int, path: Array, depth: int, previous_edge_index: int) -> None:
    """Fill the fields of a split's node that depend on the `depth` splits above it."""
    node = nodes[split]
    node.parent = path[depth - 1].split if depth else -1
    parent_unique_depth = nodes[node.parent].unique_depth if depth else 0
    if previous_edge_index:
        previous = nodes[path[previous_edge_index // 2 - 1].split]
        fraction = 1 - previous.cover_fraction if previous_edge_index & 1 else previous.cover_fraction
        node.incoming_zero_fraction = previous.incoming_zero_fraction * fraction
        node.path_index = previous.path_index
        node.unique_depth = parent_unique_depth
    else:
        node.incoming_zero_fraction = 1.0
        node.path_index = parent_unique_depth
        node.unique_depth = parent_unique_depth + 1
    node.subtree_max_unique_depth = node.unique_depth


@inline_helper
def _pop_finished_levels(conditions: Array, nodes: Array, path: Array, depth: int, player_edges: Array) -> int:
    """Go up from `depth` to the nearest split with a pending child, and return its depth; -1 if there is none."""
    while depth >= 0 and path[depth].pending_child < 0:
        finished = path[depth].split
        player_edges[path[depth].player] = conditions[finished].previous_edge_index
        depth -= 1
        if depth >= 0:
            parent = nodes[path[depth].split]
            parent.subtree_max_unique_depth = max(
                parent.subtree_max_unique_depth, nodes[finished].subtree_max_unique_depth
            )
    return depth


@kernel
def _lower_trees(
    source: SourceTrees,
    selected: _SelectedTrees,
    feature_players: Array,
    inverse_scale: Array,
    scratch: _LoweringScratch,
    lowered: _LoweredTrees,
) -> tuple[int, int]:
    """Write the splits of each selected tree in preorder, with node value = (subtree mean - center) * inverse_scale.

    `feature_players` is (features,) and `inverse_scale` is (outputs,). Columns and accumulators are numbered in the
    order of first use. Return the number of quantized columns and the maximum depth.
    """
    subtrees, path = scratch.subtrees, scratch.path
    split = column_count = accumulator_count = first_accumulator = max_depth = 0
    for index in range(len(selected.outputs)):
        tree = selected.source_indices[index]
        output = selected.outputs[index]
        if index and output != selected.outputs[index - 1]:
            first_accumulator = accumulator_count
        local_node = np.int64(source.tree_root[tree])
        has_zero_leaf = _summarize_subtrees(source, tree, selected.value_columns[index], scratch.node_order, subtrees)
        # Kernels skip leaves with the value zero, so a tree that has some is not centered.
        center = 0.0 if has_zero_leaf else subtrees[local_node].mean
        lowered.output_centers[output] += center
        lowered.output_means[output] += subtrees[local_node].mean
        lowered.tree_sizes[index] = subtrees[local_node].split_count
        depth = stack_index = 0
        while lowered.tree_sizes[index]:
            source_node = source.tree_bounds[tree] + local_node
            feature = source.feature[source_node]
            player = feature_players[feature]
            is_categorical = source.category_set[source_node] >= 0
            left, right = source.left[source_node], source.right[source_node]
            left_rank = min(subtrees[left].split_count, _MAX_CHILD_RANK)
            is_mirrored = left_rank < min(subtrees[right].split_count, _MAX_CHILD_RANK)
            first, second = (right, left) if is_mirrored else (left, right)

            column_source = (
                MODE_COUNT * source.matrix_column_index[feature]
                + MISSING_LEFT * source.missing_left[source_node]
                + ZERO_MISSING * source.zero_missing[source_node]
                + CATEGORY_CODES * is_categorical
            )
            if scratch.source_columns[column_source] < 0:
                scratch.source_columns[column_source] = column_count
                lowered.column_sources[column_count] = column_source
                column_count += 1
            if scratch.player_accumulators[player] < first_accumulator:
                scratch.player_accumulators[player] = accumulator_count
                lowered.accumulator_players[accumulator_count] = player
                lowered.accumulator_counts[output] += 1
                accumulator_count += 1

            condition = lowered.conditions[split]
            flags = CATEGORICAL_FLAG * is_categorical | MIRRORED_FLAG * is_mirrored
            condition.column = scratch.source_columns[column_source] | flags
            condition.accumulator = scratch.player_accumulators[player]
            condition.previous_edge_index = scratch.player_edges[player]
            condition.threshold = source.category_set[source_node]
            lowered.thresholds[split] = 0.0 if is_categorical else source.threshold[source_node]

            node = lowered.nodes[split]
            left_fraction = subtrees[local_node].left_fraction
            node.cover_fraction = 1 - left_fraction if is_mirrored else left_fraction
            node.first_value = (subtrees[first].mean - center) * inverse_scale[output]
            node.second_value = (subtrees[second].mean - center) * inverse_scale[output]
            node.first_child = split + 1 if subtrees[first].split_count else -1
            node.second_child = split + 1 + subtrees[first].split_count if subtrees[second].split_count else -1
            node.stack_index = stack_index
            node.output = output
            _link_to_path(lowered.nodes, np.int64(split), path, np.int64(depth), scratch.player_edges[player])

            path[depth].player = player
            path[depth].split = split
            path[depth].pending_child = second if node.second_child >= 0 else -1
            max_depth = max(max_depth, depth + 1)
            split += 1
            if node.first_child >= 0:
                local_node = first
                stack_index = 2 * depth + 2
            else:
                depth = _pop_finished_levels(
                    lowered.conditions, lowered.nodes, path, np.int64(depth), scratch.player_edges
                )
                if depth < 0:
                    break
                local_node = path[depth].pending_child
                path[depth].pending_child = -1
                stack_index = 2 * depth + 3
            scratch.player_edges[path[depth].player] = stack_index
            depth += 1
    return column_count, max_depth
