"""Converts shap's dictionary of trees."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.adapters.base import Adapter
from skshap.inputs import InputRules
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array, compute_offsets

_FIELDS = ("trees", "base_offset", "tree_output", "objective", "input_dtype", "internal_dtype")
_TREE_FIELDS = (
    "children_left",
    "children_right",
    "children_default",
    "features",
    "thresholds",
    "values",
    "node_sample_weight",
)
_OUTPUT_RULES = {
    None: OutputRules(),
    "raw_value": OutputRules(),
    "probability": OutputRules(unit="probability"),
    "log_odds": OutputRules("logistic"),
}


class ShapDictAdapter(Adapter):
    """The dictionary has no prediction of its own, so its conversion is not checked."""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, dict) and "trees" in model

    def raw_predict(self, X: Array) -> None:
        return None

    def convert(self) -> TreePaths:
        model = self.model
        self.reject_unknown("field", model, _FIELDS)
        self.reject_unknown("tree_output", [model.get("tree_output")], _OUTPUT_RULES)
        if not len(model["trees"]):
            raise self.reject("it has no trees")
        trees = [self._read_tree(tree) for tree in model["trees"]]
        nodes = {name: np.concatenate([tree[name] for tree in trees]) for name in _TREE_FIELDS}
        left = nodes["children_left"]
        internal_dtype = model.get("internal_dtype", np.float64)
        return TreePaths(
            left=np.maximum(left, -1),
            right=np.maximum(nodes["children_right"], -1),
            feature=nodes["features"],
            threshold=nodes["thresholds"].astype(internal_dtype),
            value=nodes["values"].astype(internal_dtype),
            cover=nodes["node_sample_weight"],
            missing_left=nodes["children_default"] == left,
            tree_bounds=compute_offsets([len(tree["values"]) for tree in trees]),
            offset=np.broadcast_to(np.ravel(model.get("base_offset", 0.0)), nodes["values"].shape[1]).copy(),
            inputs=InputRules(
                int(nodes["features"][left >= 0].max(initial=-1)) + 1,
                dtype="float32" if np.dtype(model.get("input_dtype", np.float64)) == np.float32 else "float64",
                allow_extra_features=True,
            ),
            output=_OUTPUT_RULES[model.get("tree_output")],
        )

    def _read_tree(self, tree: dict[str, Any]) -> dict[str, Array]:
        tree = {f"{key}s" if key in ("feature", "threshold", "value") else key: item for key, item in tree.items()}
        self.reject_unknown("tree field", tree, _TREE_FIELDS)
        if missing_fields := [name for name in _TREE_FIELDS if name not in tree]:
            raise self.reject(f"a tree lacks the field {missing_fields[0]!r}")
        arrays = {name: np.asarray(tree[name]) for name in _TREE_FIELDS}
        if len({len(array) for array in arrays.values()}) > 1:
            raise self.reject("the arrays of one tree differ in length")
        arrays["values"] = arrays["values"].reshape(len(arrays["values"]), -1)
        return arrays


ADAPTERS = (ShapDictAdapter,)
