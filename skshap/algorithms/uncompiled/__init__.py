"""The values of a few rows, computed on the arrays of `TreePaths`.

Compiling large trees takes longer than explaining a few rows, and a tree with vector leaves is compiled once for each
output. These traversals compile nothing. The values are linear in the leaves, so a vector leaf finds its weights once,
and adds all of its values with them.
"""

from __future__ import annotations

from skshap.algorithms import cost_model
from skshap.algorithms.uncompiled.base import UncompiledTraversal
from skshap.algorithms.uncompiled.pairwise import PairwiseTraversal
from skshap.algorithms.uncompiled.quadrature import QuadratureTraversal
from skshap.attribution import Background
from skshap.paths import TreePaths
from skshap.utils.arrays import Array

__all__ = ["UncompiledTraversal", "create_traversal", "is_slow_to_compile"]


def is_slow_to_compile(paths: TreePaths, output_count: int) -> bool:
    """Return whether compiling `output_count` outputs would be most of the time of a one-off call of few rows."""
    value_count = min(paths.value.shape[1], output_count)
    if len(paths.left) * value_count < cost_model.UNCOMPILED_MIN_VALUES:
        return False
    has_large_trees = len(paths.left) >= cost_model.UNCOMPILED_MIN_TREE_NODES * paths.n_trees
    is_deep = min(paths.tree_depth.max(initial=0), len(paths.used_features)) >= cost_model.UNCOMPILED_MIN_PLAYERS
    has_vector_leaves = value_count >= cost_model.UNCOMPILED_MIN_LEAF_VALUES
    return bool(has_large_trees and is_deep) or has_vector_leaves


def create_traversal(
    paths: TreePaths, tree_count: int, margin_indices: Array, feature_players: Array, background: Background | None
) -> UncompiledTraversal | None:
    """Return the traversal for these arguments, or None if there is none."""
    if background is None:
        return QuadratureTraversal(paths, tree_count, margin_indices, feature_players)
    if not PairwiseTraversal.supports(paths, background):
        return None
    return PairwiseTraversal(paths, tree_count, margin_indices, feature_players, background)
