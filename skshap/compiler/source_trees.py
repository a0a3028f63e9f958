"""The arrays of `TreePaths` in the form that the compiler's kernels take."""

from __future__ import annotations

from typing import NamedTuple

from skshap.paths import TreePaths
from skshap.utils.arrays import Array


class SourceTrees(NamedTuple):
    """Each field is the read-only `TreePaths` attribute of the same name."""

    tree_bounds: Array
    tree_root: Array
    tree_output: Array
    left: Array
    right: Array
    value: Array
    cover: Array
    feature: Array
    threshold: Array
    missing_left: Array
    zero_missing: Array
    category_set: Array
    category_bounds: Array
    category_words: Array
    matrix_column_index: Array


def get_source_trees(paths: TreePaths) -> SourceTrees:
    return SourceTrees(*(getattr(paths, name) for name in SourceTrees._fields))
