"""Converts a `treelite.Model`, which is explained as Treelite's own `gtil.predict` evaluates it."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.adapters.base import Adapter, reject_corrupt_export
from skshap.inputs import CategoryEncoder, InputRules
from skshap.paths import OutputRules, TreePaths, category_sets
from skshap.paths.output import Link
from skshap.utils.arrays import Array, compute_offsets
from skshap.utils.classes import is_instance

_LINK_BY_POSTPROCESSOR: dict[str, Link] = {
    **dict.fromkeys(["identity", "identity_multiclass"], "identity"),
    **dict.fromkeys(["sigmoid", "multiclass_ova"], "logistic"),
    "softmax": "softmax",
    "exponential": "exp",
    "logarithm_one_plus_exp": "softplus",
    "signed_square": "signed_square",
}
_LEAF_NODE, _NUMERIC_NODE, _CATEGORICAL_NODE = 0, 1, 2
# A row goes to the left child if `value <operator> threshold` holds.
_LESS, _LESS_EQUAL, _GREATER, _GREATER_EQUAL = 2, 3, 4, 5
_BINARY_TASK, _MULTICLASS_TASK, _ISOLATION_TASK = 0, 2, 4


class TreeliteAdapter(Adapter):
    """The raw outputs are the margins of each target's classes, side by side."""

    model_classes = ("treelite.Model",)

    @reject_corrupt_export
    def convert(self) -> TreePaths:
        model = self.model
        if not model.num_tree:
            raise self.reject("it has no trees")
        header = model.get_header_accessor()
        self.precision = 1e-6 if model.output_type == "float32" else 1e-12
        class_counts = header.get_field("num_class")
        # Treelite's outputs form a (targets, max classes) grid, which is padded where a target has fewer classes.
        self._is_output = np.arange(class_counts.max()) < class_counts[:, None]
        trees = [self._read_tree(model.get_tree_accessor(index)) for index in range(model.num_tree)]
        tree_bounds = compute_offsets([len(tree["left"]) for tree in trees])
        nodes = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
        nodes |= self._assign_outputs(header, nodes["value"], tree_bounds)
        is_categorical = nodes.pop("is_categorical")
        category_bounds, category_words = category_sets.pack_codes(nodes.pop("codes"), nodes.pop("code_counts"))
        has_hessians = len(nodes["sum_hess"]) > 0
        # Importers record the sums of hessians, the row counts, or both.
        covers = [cover for cover in (nodes.pop("sum_hess"), nodes.pop("data_count")) if len(cover) == tree_bounds[-1]]
        # shap takes sums of hessians to mean XGBoost or scikit-learn, and rounds the input to float32 as they do.
        self._dtype: Any = "float32" if self.follows_shap and has_hessians else model.input_type
        return TreePaths(
            **nodes,  # type: ignore[arg-type]
            cover=covers[0] if covers else np.zeros(0),
            category_set=np.where(is_categorical, np.cumsum(is_categorical) - 1, -1),
            category_bounds=category_bounds,
            category_words=category_words,
            tree_bounds=tree_bounds,
            offset=header.get_field("base_scores")[self._is_output.ravel()],
            inputs=self._read_input_rules(),
            output=self._read_output_rules(header),
        )

    def _read_tree(self, tree: Any) -> dict[str, Array]:
        """Return the node arrays of one tree, with each split in the form `value <= threshold`."""
        node_types = tree.get_field("node_type")
        self.reject_unknown("node type", node_types.tolist(), [_LEAF_NODE, _NUMERIC_NODE, _CATEGORICAL_NODE])
        is_leaf = node_types == _LEAF_NODE
        is_categorical = node_types == _CATEGORICAL_NODE
        operators = np.where(node_types == _NUMERIC_NODE, tree.get_field("cmp"), _LESS_EQUAL)
        self.reject_unknown("comparison operator", operators.tolist(), [_LESS, _LESS_EQUAL, _GREATER, _GREATER_EQUAL])
        thresholds = tree.get_field("threshold")
        is_strict = (operators == _LESS) | (operators == _GREATER_EQUAL)
        is_mirrored = np.where(is_categorical, tree.get_field("category_list_right_child") != 0, operators >= _GREATER)
        left = tree.get_field("cleft")
        right = tree.get_field("cright")
        code_starts = tree.get_field("category_list_begin")[is_categorical].astype(np.intp)
        code_stops = tree.get_field("category_list_end")[is_categorical].astype(np.intp)
        codes = tree.get_field("category_list").astype(np.int64)
        code_sets = [codes[start:stop] for start, stop in zip(code_starts, code_stops, strict=True)]
        return {
            "left": np.where(is_leaf, -1, np.where(is_mirrored, right, left)),
            "right": np.where(is_leaf, -1, np.where(is_mirrored, left, right)),
            "feature": tree.get_field("split_index"),
            "threshold": np.where(is_strict, np.nextafter(thresholds, thresholds.dtype.type(-np.inf)), thresholds),
            "missing_left": (tree.get_field("default_left") != 0) ^ is_mirrored,
            "value": _read_leaf_values(tree, is_leaf),
            "is_categorical": is_categorical,
            "codes": np.concatenate([codes[:0], *code_sets]),
            "code_counts": code_stops - code_starts,
            **{
                name: tree.get_field(name)[tree.get_field(f"{name}_present") != 0].astype(np.float64)
                for name in ("sum_hess", "data_count")
            },
        }

    def _assign_outputs(self, header: Any, values: Array, tree_bounds: Array) -> dict[str, Array]:
        """Return the `value` and `tree_output` of `TreePaths`, for the leaves' `values` as Treelite stores them."""
        target_count, class_count = self._is_output.shape
        # The identifier -1 means that a tree's leaves have a value for every target, or for every class.
        targets = header.get_field("target_id")[:, None, None]
        classes = header.get_field("class_id")[:, None, None]
        has_target = (targets < 0) | (targets == np.arange(target_count)[:, None])
        has_class = (classes < 0) | (classes == np.arange(class_count))
        weights = (has_target & has_class)[:, self._is_output].astype(np.float64)
        if header.get_field("average_tree_output")[0]:
            weights /= weights.sum(axis=0).clip(1)
        node_counts = np.diff(tree_bounds)
        if values.shape[1] == 1:
            return {"value": values[:, 0] * weights.max(axis=1).repeat(node_counts), "tree_output": weights.argmax(1)}
        grids = values.reshape(len(values), *header.get_field("leaf_vector_shape"))
        grids = np.broadcast_to(grids, (len(values), target_count, class_count))
        return {"value": grids[:, self._is_output] * weights.repeat(node_counts, axis=0)}

    def _read_input_rules(self) -> InputRules:
        encoders = {
            column: CategoryEncoder(tuple(info["categories"]), "error")
            for column, info in getattr(self.model, "categorical_info", {}).items()  # Treelite 4 stores no labels.
        }
        return InputRules(self.model.num_feature, None, self._dtype, implicit_value="missing", encoders=encoders)

    def _read_output_rules(self, header: Any) -> OutputRules:
        task = header.get_field("task_type")[0]
        if task == _ISOLATION_TASK:
            return OutputRules("none", unit="path length")
        link = _LINK_BY_POSTPROCESSOR.get(header.get_field("postprocessor"), "none")
        target_count, class_count = self._is_output.shape
        is_classifier = task in (_BINARY_TASK, _MULTICLASS_TASK)
        classes = tuple(range(max(class_count, 2))) if is_classifier and target_count == 1 else None
        if link == "identity" and is_classifier and header.get_field("average_tree_output")[0]:
            return OutputRules(unit="probability", classes=classes)
        if link == "logistic":
            return OutputRules(link, float(header.get_field("sigmoid_alpha")[0]), classes=classes)
        if link == "softmax":  # Each target has a softmax of its own.
            return OutputRules(link if target_count == 1 else "none", classes=classes)
        return OutputRules(link)

    def raw_predict(self, X: Array) -> Array:
        return self.predict_margins(self.model, X)

    def predict_margins(self, model: Any, table: Any) -> Array:
        import treelite

        with np.errstate(over="ignore"):
            table = table.astype(self._dtype)
        return treelite.gtil.predict(model, table, nthread=1, pred_margin=True)[:, self._is_output]

    def can_read(self, table: Any) -> bool:
        return is_instance(table, "scipy.csr_matrix")

    def detach_model(self) -> None:
        """A model's accessors can change it in place."""
        self.model = type(self.model).deserialize_bytes(self.model.serialize_bytes())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "model": self.model.serialize_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import treelite

        vars(self).update(state, model=treelite.Model.deserialize_bytes(state["model"]))


def _read_leaf_values(tree: Any, is_leaf: Array) -> Array:
    """Return the (nodes, values per leaf) float64 values of one tree."""
    vectors = tree.get_field("leaf_vector")
    if not len(vectors):
        return tree.get_field("leaf_value")[:, None].astype(np.float64)
    starts = tree.get_field("leaf_vector_begin")[is_leaf].astype(np.intp)
    size = int(tree.get_field("leaf_vector_end")[is_leaf][0]) - starts[0]
    values = np.zeros((len(is_leaf), size))
    values[is_leaf] = vectors[starts[:, None] + np.arange(size)]
    return values


ADAPTERS = (TreeliteAdapter,)
