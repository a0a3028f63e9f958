"""The order of the quadrature traversal.

A terminal split is processed in its parent's step, which halves the steps and the accesses to the stack.
"""

from __future__ import annotations

import numpy as np

from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CompiledTrees
from skshap.jit import kernel
from skshap.utils.arrays import Array

# The kinds of step. An *inner* child is a split that is not terminal.
STUMP = 0  # The whole tree is one terminal split.
TERMINAL_AND_LEAF = 1  # The split has no inner child, so one step goes down and up.
TWO_TERMINALS = 2
ENTER = 3  # Go down to an inner first child.
ENTER_FORK = 4  # The same, where the second child is inner too.
EXIT_WITH_LEAF = 5  # Come up from an inner first child. The name gives the kind of the second child.
EXIT_WITH_TERMINAL = 6
EXIT_FORK = 7

# `second_child` is 0 for a leaf.
TRAVERSAL_STEP = np.dtype([(name, "u4") for name in ("kind", "split", "second_child", "stack_index")], align=True)


def build_traversal_schedule(ensemble: CompiledEnsemble, *, is_empty: bool) -> tuple[Array, Array]:
    """Return the steps and their (trees + 1,) offsets. With `is_empty`, no tree has any step."""
    steps = np.zeros(0 if is_empty else 2 * ensemble.split_count, TRAVERSAL_STEP)
    step_offsets = np.zeros(len(ensemble.trees.tree_offsets), np.int64)
    if not is_empty:
        _list_steps(ensemble.trees, steps, step_offsets)
    return steps[: step_offsets[-1]], step_offsets


@kernel
def _list_steps(trees: CompiledTrees, steps: Array, step_offsets: Array) -> None:
    """Write the depth-first steps of each tree to `steps` (2 * splits,), and fill `step_offsets` (trees + 1,)."""
    nodes = trees.nodes
    step_count = 0
    for tree in range(len(trees.tree_offsets) - 1):
        split = trees.tree_offsets[tree]
        finished_child = -1
        while split >= 0:
            node = nodes[split]
            is_fork = node.second_child >= 0 and nodes[node.second_child].first_child >= 0
            if finished_child >= 0:
                if is_fork and finished_child == node.first_child:
                    split = node.second_child
                    finished_child = -1
                    continue
                kind = EXIT_FORK if is_fork else EXIT_WITH_LEAF if node.second_child < 0 else EXIT_WITH_TERMINAL
            elif node.first_child < 0:
                kind = STUMP
            elif nodes[node.first_child].first_child >= 0:
                kind = ENTER_FORK if is_fork else ENTER
            else:
                kind = TERMINAL_AND_LEAF if node.second_child < 0 else TWO_TERMINALS
            step = steps[step_count]
            step.kind = kind
            step.split = split
            step.second_child = max(node.second_child, 0)
            step.stack_index = node.stack_index
            step_count += 1
            is_entering = kind in (ENTER, ENTER_FORK)
            finished_child = -1 if is_entering else split
            split = node.first_child if is_entering else node.parent
        step_offsets[tree + 1] = step_count
