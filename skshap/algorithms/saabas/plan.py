"""One small record per split, with all that a row on its own path reads."""

from __future__ import annotations

import numpy as np

from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import MIRRORED_FLAG, CompiledTrees, get_child_stack_index
from skshap.jit import kernel
from skshap.utils.arrays import Array

# `child` and `mean_change` are indexed by whether the row goes left. A child is a split, or -1 for a leaf.
SAABAS_NODE = np.dtype(
    [("threshold", "i4"), ("column", "u4"), ("accumulator", "i8"), ("child", "i4", (2,)), ("mean_change", "f8", (2,))],
    align=True,
)


def build_saabas_nodes(ensemble: CompiledEnsemble) -> tuple[Array, float]:
    """Return the (splits,) records, and a bound on the absolute value of any accumulator."""
    saabas_nodes = np.empty(ensemble.split_count, SAABAS_NODE)
    output_bounds = np.zeros(ensemble.output_count)
    _fill_saabas_nodes(ensemble.trees, np.zeros(ensemble.stack_size), saabas_nodes, output_bounds)
    return saabas_nodes, float(output_bounds.max())


@kernel
def _fill_saabas_nodes(trees: CompiledTrees, path_sums: Array, saabas_nodes: Array, output_bounds: Array) -> None:
    """mean_change = the child's mean - the split's mean.

    output_bounds[output] += for each of its trees, the largest sum of abs(mean_change) along a path.
    `path_sums` is (stack size,) zeroed scratch, `saabas_nodes` is (splits,) and `output_bounds` is (outputs,).
    """
    for tree in range(len(trees.tree_offsets) - 1):
        root = trees.tree_offsets[tree]
        tree_bound = 0.0
        for split in range(root, trees.tree_offsets[tree + 1]):
            record, condition, node = saabas_nodes[split], trees.conditions[split], trees.nodes[split]
            record.threshold = condition.threshold
            record.column = condition.column & ~MIRRORED_FLAG
            record.accumulator = condition.accumulator
            first_side = 0 if condition.column & MIRRORED_FLAG else 1
            difference = node.first_value - node.second_value
            first_change = (1 - node.cover_fraction) * difference
            second_change = -node.cover_fraction * difference
            record.child[first_side], record.child[1 - first_side] = node.first_child, node.second_child
            record.mean_change[first_side], record.mean_change[1 - first_side] = first_change, second_change

            child_index = get_child_stack_index(node.stack_index)
            path_sums[child_index] = path_sums[node.stack_index] + abs(first_change)
            path_sums[child_index + 1] = path_sums[node.stack_index] + abs(second_change)
            tree_bound = max(tree_bound, path_sums[child_index], path_sums[child_index + 1])
        output_bounds[trees.nodes[root].output] += tree_bound
