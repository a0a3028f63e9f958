"""Converts GradientBoosting, HistGradientBoosting and AdaBoost."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skshap.adapters.sklearn.base import SklearnAdapter
from skshap.adapters.sklearn.trees import read_nodes
from skshap.paths import OutputRules, TreePaths
from skshap.paths.output import Link
from skshap.utils.arrays import Array, compute_offsets
from skshap.utils.classes import is_instance

_LINK_AND_SCALE: dict[str, tuple[Link, float]] = {
    "IdentityLink": ("identity", 1.0),
    "LogLink": ("exp", 1.0),
    "LogitLink": ("logistic", 1.0),
    "HalfLogitLink": ("logistic", 2.0),
    "MultinomialLogit": ("softmax", 1.0),
}
_HISTOGRAM_NODE_FIELDS = (
    "value count feature_idx num_threshold missing_go_to_left left right gain depth is_leaf bin_threshold "
    "is_categorical bitset_idx"
)


class _BoostingAdapter(SklearnAdapter):
    def get_output_rules(self) -> OutputRules:
        link, link_scale = _LINK_AND_SCALE.get(type(self.model._loss.link).__name__, ("none", 1.0))
        return OutputRules(link, link_scale, classes=self.classes)

    def predict_margins(self, model: Any, table: Any) -> Array:
        return model.decision_function(table) if is_classifier(model) else model.predict(table)


class GradientBoostingAdapter(_BoostingAdapter):
    model_classes = ("sklearn.BaseGradientBoosting",)

    def convert(self) -> TreePaths:
        model = self.model
        init = model.init_
        is_dummy = is_instance(init, "sklearn.DummyRegressor", "sklearn.DummyClassifier")
        if not (isinstance(init, str) or (is_dummy and init.strategy != "stratified")):
            raise self.reject(f"its init estimator, {type(init).__name__}, gives each row its own starting value")
        round_count, output_count = model.estimators_.shape
        return TreePaths(
            **read_nodes(self, model.estimators_.ravel(), 1, lambda _, tree: tree.value[:, 0] * model.learning_rate),
            tree_output=np.tile(np.arange(output_count), round_count),
            offset=model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0],
            inputs=self.build_input_rules(),
            output=self.get_output_rules(),
        )


class HistGradientBoostingAdapter(_BoostingAdapter):
    model_classes = ("sklearn.BaseHistGradientBoosting",)
    fitted_attribute = "_predictors"

    def convert(self) -> TreePaths:
        model = self.model
        trees = [tree for round_trees in model._predictors for tree in round_trees]
        self.reject_unknown("node field", trees[0].nodes.dtype.names, _HISTOGRAM_NODE_FIELDS.split())
        nodes = np.frombuffer(b"".join([tree.nodes.tobytes() for tree in trees]), trees[0].nodes.dtype)
        node_counts = [len(tree.nodes) for tree in trees]
        is_leaf = nodes["is_leaf"] != 0
        bitsets = np.concatenate([tree.raw_left_cat_bitsets for tree in trees])
        first_set = np.repeat(compute_offsets([len(tree.raw_left_cat_bitsets) for tree in trees])[:-1], node_counts)
        feature = nodes["feature_idx"]
        if model._preprocessor is not None:  # The preprocessor moves the categorical columns to the front.
            feature = np.argsort(~model.is_categorical_, kind="stable")[feature]
        return TreePaths(
            left=np.where(is_leaf, -1, nodes["left"].astype(np.int32)),
            right=np.where(is_leaf, -1, nodes["right"].astype(np.int32)),
            feature=feature,
            threshold=nodes["num_threshold"],
            value=nodes["value"],
            cover=nodes["count"],
            missing_left=nodes["missing_go_to_left"],
            category_set=np.where((nodes["is_categorical"] != 0) & ~is_leaf, first_set + nodes["bitset_idx"], -1),
            category_bounds=np.arange(len(bitsets) + 1) * bitsets.shape[1],
            category_words=bitsets.ravel(),
            tree_bounds=compute_offsets(node_counts),
            tree_output=np.arange(len(trees)) % model.n_trees_per_iteration_,
            offset=model._baseline_prediction.ravel(),
            inputs=self.build_input_rules(dtype="float64", allow_nan=True, allow_inf=True, implicit_value="rejected"),
            output=self.get_output_rules(),
        )

    def prepare_model(self, model: Any, *, has_names: bool) -> Any:
        # OpenMP threads would deadlock in a forked process, and the model has no parameter that limits them.
        delegate = super().prepare_model(model, has_names=has_names)
        model = super().prepare_model(delegate, has_names=True)
        model._raw_predict = functools.partial(delegate._raw_predict, n_threads=1)
        return model

    def predict_margins(self, model: Any, table: Any) -> Array:
        return model._raw_predict(table)


class AdaBoostAdapter(_BoostingAdapter):
    """The raw output is the weighted votes of `decision_function`."""

    model_classes = ("sklearn.AdaBoostClassifier", "sklearn.AdaBoostRegressor")

    def convert(self) -> TreePaths:
        model = self.model
        if not is_classifier(model):
            raise self.reject("it predicts the weighted median of its members, which is not a sum of trees")
        if not is_instance(model.estimators_[0], "sklearn.BaseDecisionTree"):
            raise self.reject(f"its members are {type(model.estimators_[0]).__name__}, not decision trees")
        if (class_count := model.n_classes_) < 2:
            raise self.reject("it was trained on a single class")
        weights = model.estimator_weights_ / model.estimator_weights_.sum()

        def compute_votes(index: int, tree: Any) -> Array:
            predicted = model.estimators_[index].classes_[tree.value[:, 0].argmax(axis=1)]
            votes = weights[index] * np.where(predicted[:, None] == model.classes_, 1, -1 / (class_count - 1))
            return np.diff(votes) if class_count == 2 else votes

        link: Link = "logistic" if class_count == 2 else "softmax"
        return TreePaths(
            **read_nodes(self, model.estimators_, 1 if class_count == 2 else class_count, compute_votes),
            inputs=self.build_input_rules(),
            output=OutputRules(link, 1 / (class_count - 1), classes=self.classes),
        )
