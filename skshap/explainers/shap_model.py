"""`ShapModelView`: the object that shap exposes as `explainer.model`."""

from __future__ import annotations

from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from skshap.adapters.wrappers.unwrap import unwrap_model
from skshap.attribution import RowContext
from skshap.explainers.core import ExplainerCore
from skshap.explainers.dask_collections import compute_if_dask
from skshap.explainers.options import is_integer, reject_value
from skshap.explainers.row_context import read_labels, read_matrix
from skshap.paths import TreePaths
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance

# shap's `model_type` for each library whose own objects it retains.
_CLASSES_BY_MODEL_TYPE = {
    "xgboost": ("xgboost.Booster", "xgboost.XGBModel"),
    "lightgbm": ("lightgbm.Booster", "lightgbm.LGBMModel"),
    "catboost": ("catboost.CatBoost",),
    "gpboost": ("gpboost.Booster",),
}
_PADDING_BY_FIELD = {
    **dict.fromkeys(["children_left", "children_right", "children_default", "features"], -1),
    **dict.fromkeys(["thresholds", "threshold_types", "values", "node_sample_weight"], 0),
}
_OBJECTIVE_BY_LINK = {"identity": "squared_error", "logistic": "binary_crossentropy", "softmax": "cross_entropy"}


def resolve_model_output(model: Any, model_output: Any) -> tuple[Any, int | None]:
    """Return the options `model_output` and `output` for shap's `model_output`, which for NGBoost is an index."""
    final_model = unwrap_model(model)[1]
    if not is_instance(final_model, "ngboost.NGBoost"):
        return model_output, None
    if not is_integer(model_output):
        return model_output, 0 if model_output == "raw" else None
    if not 0 <= model_output < (parameter_count := final_model.Dist.n_params):
        reject_value("model_output", f"the index of a distribution parameter, below {parameter_count}", model_output)
    return "raw", model_output


class ShapModelView:
    """The attributes and the `predict` method of shap's parsed tree ensemble."""

    def __init__(self, model: Any, core: ExplainerCore) -> None:
        self._core = core
        paths = core.paths
        final_model = unwrap_model(model)[1]
        model_types = (name for name, classes in _CLASSES_BY_MODEL_TYPE.items() if is_instance(final_model, *classes))
        self.model_type = next(model_types, "internal")
        if hasattr(final_model, "get_booster"):
            self.original_model = final_model.get_booster()
        elif self.model_type != "internal":
            self.original_model = getattr(final_model, "booster_", final_model)
        has_limit = paths.n_active_trees < paths.n_trees or self.model_type == "xgboost"
        self.tree_limit = self._initial_tree_limit = paths.n_active_trees if has_limit else None
        self.num_outputs = paths.output.count_outputs(paths.n_outputs)
        self.base_offset = paths.offset.copy()
        self.model_output = core.options.model_output
        if paths.output.unit == "probability":
            self.tree_output = "probability"
            self.objective: str | None = "binary_crossentropy"
        else:
            self.tree_output = "log_odds" if paths.output.link == "logistic" else "raw_value"
            self.objective = _OBJECTIVE_BY_LINK.get(paths.output.link)

    def select_tree_limit(self, tree_limit: int | None) -> int | None:
        """Return the `tree_limit` of a call, or else the attribute if it was changed. There, None means all trees."""
        if tree_limit is not None or self.tree_limit == self._initial_tree_limit:
            return tree_limit
        return -1 if self.tree_limit is None else self.tree_limit

    def predict(
        self, X: Any, y: Any = None, output: Literal["raw"] | str | None = None, tree_limit: int | None = None
    ) -> Array:
        """Return the explained output as (rows[, outputs]), or with `output="raw"` the margins."""
        if not (output is None or (isinstance(output, str) and output in ("raw", self.model_output))):
            reject_value("output", f"None, 'raw' or the explainer's model_output {self.model_output!r}", output)
        core = self._core
        paths = core.paths
        tree_limit = self.select_tree_limit(tree_limit)
        reader = core.create_reader(compute_if_dask(X))
        if tree_limit is not None:
            core.model.check_tree_argument("tree_limit")
        tree_count = paths.resolve_tree_limit(tree_limit)
        outputs = core.model.run_checked(paths.predict_rows, reader, tree_count)
        if reader.base_margin is not None:
            outputs += read_matrix(reader.base_margin, outputs.shape, "base_margin") - paths.offset
        if output == "raw" and self.model_output != "raw" and not paths.output.has_linear_raw_output:
            raise ValueError("output='raw' is not available for this meta-estimator. Omit output.")
        if not paths.output.has_linear_raw_output or (output != "raw" and self.model_output != "raw"):
            context = read_labels(y, reader.row_count, paths) if core.requires_labels else RowContext()
            outputs = core.engine.compute_outputs(tree_count, core.outputs.indices, outputs, context)
        elif core.options.output is not None:
            outputs = outputs[:, core.outputs.indices]
        if self.num_outputs == 1 or outputs.shape[1] == 1:
            outputs = outputs[:, -1]
        return outputs[0] if reader.is_single_row else outputs

    @cached_property
    def trees(self) -> list[SimpleNamespace]:
        """Each tree's arrays under shap's names, with the root at index 0. Internal nodes have the value zero."""
        return [_export_tree(self._core.paths, tree_index) for tree_index in range(self._core.paths.n_trees)]

    def __getattr__(self, name: str) -> Array:
        """Return a field of `trees` for all trees, as (trees, max nodes[, values per leaf]) with shap's padding."""
        if name not in _PADDING_BY_FIELD or (name == "node_sample_weight" and not self._core.paths.has_covers):
            raise AttributeError(f"The converted model has no attribute {name!r}.")
        arrays = [getattr(tree, name) for tree in self.trees]
        shape = (len(arrays), self._core.paths.max_tree_size, *arrays[0].shape[1:])
        stacked = np.full(shape, _PADDING_BY_FIELD[name], arrays[0].dtype)
        for row, array in zip(stacked, arrays, strict=True):
            row[: len(array)] = array
        setattr(self, name, stacked)
        return stacked


def _export_tree(paths: TreePaths, tree_index: int) -> SimpleNamespace:
    start, stop = paths.tree_bounds[tree_index : tree_index + 2]
    root = paths.tree_root[tree_index]
    # This permutation swaps the root with node 0, so it is its own inverse.
    permutation = np.arange(stop - start)
    permutation[[0, root]] = root, 0
    nodes = start + permutation

    def permute_children(children: Array) -> Array:
        return np.where(children[nodes] < 0, -1, permutation[children[nodes].clip(0, len(nodes) - 1)])

    left = permute_children(paths.left)
    right = permute_children(paths.right)
    return SimpleNamespace(
        children_left=left,
        children_right=right,
        children_default=np.where(paths.missing_left[nodes], left, right),
        features=np.where(left < 0, -1, paths.feature[nodes]),
        thresholds=paths.threshold[nodes],
        threshold_types=(paths.category_set[nodes] >= 0).astype(np.int32),
        values=np.where(left[:, None] < 0, paths.value[nodes], 0.0),
        node_sample_weight=paths.cover[nodes] if paths.has_covers else None,
    )
