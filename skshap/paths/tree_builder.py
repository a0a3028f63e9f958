"""Builds node arrays from a list of paths, by inserting each path into a prefix tree."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from skshap.paths.category_sets import pack_sets
from skshap.paths.path_list import Condition, Path
from skshap.utils.arrays import Array, compute_offsets

# The cover fractions of sibling edges sum to 1 only up to rounding.
_COVER_TOLERANCE = 1e-15


class _Split(NamedTuple):
    feature: int = -1
    threshold: float = 0.0
    categories: frozenset[int] | None = None
    zero_missing: bool = False
    missing_left: bool = False


class _Edge(NamedTuple):
    split: _Split
    goes_left: bool
    cover_fraction: float


@dataclass
class _Node:
    cover_fraction: float = 1.0
    split: _Split = field(default_factory=_Split)
    left: int = -1
    right: int = -1
    value: Array | None = None


@dataclass
class _Tree:
    output: int
    path_tree_index: int
    nodes: list[_Node] = field(default_factory=lambda: [_Node()])

    def insert_path(self, edges: list[_Edge], value: Array) -> bool:
        """Add a path and return True, or return False if the tree has another split or a leaf on that path."""
        node = self.nodes[0]
        for split, goes_left, cover_fraction in edges:
            if node.value is not None:
                return False
            if node.left < 0:
                node.split = split
                node.left = len(self.nodes)
                node.right = node.left + 1
                children = [_Node(cover_fraction), _Node(1 - cover_fraction)]
                self.nodes += children if goes_left else children[::-1]
            child = self.nodes[node.left if goes_left else node.right]
            if node.split != split or abs(child.cover_fraction - cover_fraction) > _COVER_TOLERANCE:
                return False
            node = child
        if node.value is not None or node.left >= 0:
            return False
        node.value = value
        return True


def build_node_arrays(paths: Iterable[Path], offset: Any) -> dict[str, Any]:
    """Return the array arguments of a `TreePaths`. Consecutive paths share a tree while their prefixes agree."""
    trees: list[_Tree] = []
    value_counts = set()
    for path in paths:
        if not isinstance(path, Path):
            raise TypeError(f"paths must hold Path objects, not {type(path).__name__}.")
        value = np.atleast_1d(np.asarray(path.value, np.float64))
        value_counts.add(len(value))
        conditions = [item if isinstance(item, Condition) else Condition(*item) for item in path.conditions]
        edges = [edge for condition in conditions for edge in _iter_edges(condition)]
        is_same_tree = trees and trees[-1].output == path.output and trees[-1].path_tree_index == path.tree
        if not (is_same_tree and trees[-1].insert_path(edges, value)):
            trees.append(_Tree(path.output, path.tree))
            trees[-1].insert_path(edges, value)
    if len(value_counts) > 1:
        raise ValueError(f"All paths must have the same number of values, but they have {sorted(value_counts)}.")
    return _flatten_trees(trees, max(value_counts, default=1), offset)


def _iter_edges(condition: Condition) -> Iterator[_Edge]:
    """Yield one edge for each bound or category set of `condition`. The first edge carries its cover fraction."""
    if not 0 <= condition.cover <= 1:
        raise ValueError(f"A condition's cover must be between 0 and 1, not {condition.cover}.")
    if condition.feature < 0:
        raise ValueError(f"A condition's feature index is out of range: {condition.feature}.")
    branches: list[tuple[float, frozenset[int] | None, bool]] = []
    if condition.categories is not None:
        branches.append((0.0, frozenset(condition.categories), not condition.negated))
    if condition.lower is not None and condition.lower != -math.inf:
        branches.append((math.nextafter(condition.lower, -math.inf), None, False))
    if condition.upper is not None:
        branches.append((math.nextafter(condition.upper, -math.inf), None, True))
    for index, (threshold, categories, goes_left) in enumerate(branches or [(math.inf, None, True)]):
        missing_left = condition.missing == goes_left
        split = _Split(condition.feature, threshold, categories, condition.zero_is_missing, missing_left)
        yield _Edge(split, goes_left, condition.cover if index == 0 else 1.0)


def _flatten_trees(trees: list[_Tree], leaf_value_count: int, offset: Any) -> dict[str, Any]:
    nodes = [node for tree in trees for node in tree.nodes]
    splits = [node.split for node in nodes]
    values = [np.zeros(leaf_value_count) if node.value is None else node.value for node in nodes]
    is_categorical = np.array([split.categories is not None for split in splits], bool)
    category_bounds, category_words = pack_sets([split.categories for split in splits if split.categories is not None])
    tree_output = np.array([tree.output for tree in trees], np.int64)
    output_count = int(tree_output.max(initial=0)) + leaf_value_count
    return {
        "left": [node.left for node in nodes],
        "right": [node.right for node in nodes],
        "feature": np.array([split.feature for split in splits]),
        "threshold": [split.threshold for split in splits],
        "value": np.reshape(values, (-1, leaf_value_count)),
        "cover": [node.cover_fraction for node in nodes],
        "missing_left": [split.missing_left for split in splits],
        "zero_missing": [split.zero_missing for split in splits],
        "category_set": np.where(is_categorical, np.cumsum(is_categorical) - 1, -1),
        "category_bounds": category_bounds,
        "category_words": category_words,
        "tree_bounds": compute_offsets([len(tree.nodes) for tree in trees]),
        "tree_output": tree_output,
        "offset": offset if np.ndim(offset) else np.full(output_count, offset or 0.0),
    }
