"""`CompiledEnsemble`: the trees behind some outputs, as the kernels read them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skshap.compiler.quantization import FeatureQuantizer
from skshap.compiler.records import CompiledTrees
from skshap.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class CompiledEnsemble:
    """Trees without constant subtrees. `skshap.compiler.records` defines the terms.

    Node values are centered and divided by their output's `scale`, which keeps each Shapley value within +-4.

    Attributes:
        trees: The splits.
        source_indices: (trees,) The index in `TreePaths` of each tree. It is valid only if no trees were merged.
        quantizer: Converts rows to the integers that the splits compare.
        accumulator_players: (value accumulators,) The player of each accumulator.
        accumulator_offsets: (outputs + 1,) Output i has the accumulators from offset i up to offset i + 1.
        scale: (outputs,) Powers of two.
        center: (outputs,) The margin where all compiled leaves have the value zero.
        mean: (outputs,) The mean margin under the covers.
        margin_range: Lower and upper bounds on the margin. They are valid only if there is one output.
        max_depth: The largest number of splits on a path.
        max_unique_depth: The largest number of distinct players on a path.
        max_tree_size: The largest number of splits in a tree.
    """

    trees: CompiledTrees
    source_indices: Array
    quantizer: FeatureQuantizer
    accumulator_players: Array
    accumulator_offsets: Array
    scale: Array
    center: Array
    mean: Array
    margin_range: tuple[float, float]
    max_depth: int
    max_unique_depth: int
    max_tree_size: int

    @property
    def split_count(self) -> int:
        return len(self.trees.nodes)

    @property
    def output_count(self) -> int:
        return len(self.scale)

    @property
    def stack_size(self) -> int:
        """The number of distinct stack indices."""
        return 2 * self.max_depth + 2

    @property
    def tree_sizes(self) -> Array:
        """The number of splits of each tree."""
        return np.diff(self.trees.tree_offsets)

    def get_root_field(self, name: str) -> Array:
        """Return a `SPLIT_NODE` field of each tree's root."""
        return self.trees.nodes[name][self.trees.tree_offsets[:-1]]
