"""The base of the adapters for libraries that build on scikit-learn's decision trees, or on a fork of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from skshap.adapters.sklearn.base import SklearnAdapter
from skshap.inputs import InputRules
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array, compute_offsets


class TreeMeanAdapter(SklearnAdapter):
    """Converts one tree, or the mean of a forest's `estimators_`, whose leaves a subclass interprets."""

    def is_fitted(self) -> bool:
        return hasattr(self.model, "tree_") or hasattr(self.model, "estimators_")

    def list_members(self) -> list[Any]:
        return [self.model] if hasattr(self.model, "tree_") else list(self.model.estimators_)

    def convert_mean(self, values: Sequence[Array], output: OutputRules) -> TreePaths:
        """Return the mean of the members, each of which has its (nodes, outputs) `values`."""
        members = self.list_members()
        trees = [member.tree_ for member in members]
        allow_nan = hasattr(trees[0], "missing_go_to_left") and members[0]._support_missing_values(np.zeros((1, 1)))

        def concatenate_field(name: str) -> Array:
            return np.concatenate([getattr(tree, name) for tree in trees])

        return TreePaths(
            left=concatenate_field("children_left"),
            right=concatenate_field("children_right"),
            feature=concatenate_field("feature"),
            threshold=concatenate_field("threshold"),
            cover=concatenate_field("weighted_n_node_samples"),
            missing_left=concatenate_field("missing_go_to_left") if allow_nan else None,  # type: ignore[arg-type]
            value=np.concatenate(values) / len(trees),
            tree_bounds=compute_offsets([tree.node_count for tree in trees]),
            inputs=InputRules(
                trees[0].n_features, self.feature_names, "float32", allow_nan=bool(allow_nan), allow_inf=False
            ),
            output=output,
        )
