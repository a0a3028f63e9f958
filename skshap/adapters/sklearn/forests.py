"""Converts decision trees, random forests, extra trees and isolation forests."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from skshap.adapters.predictors import ModelProxy, overrides_prediction
from skshap.adapters.sklearn.base import SklearnAdapter
from skshap.adapters.sklearn.trees import read_nodes
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array
from skshap.utils.classes import get_package_name


class ForestAdapter(SklearnAdapter):
    """The raw output is the mean of the trees: `predict`, or `predict_proba` with the targets side by side."""

    model_classes: ClassVar[tuple[str, ...]] = ("sklearn.ForestRegressor", "sklearn.ForestClassifier")

    def list_members(self) -> list[Any]:
        return list(self.model.estimators_)

    def convert(self) -> TreePaths:
        members = self.list_members()
        class_counts = members[0].tree_.n_classes
        unpadded = self._list_unpadded_values(members)
        outputs = slice(None) if len(unpadded) == len(class_counts) * class_counts.max() else unpadded

        def compute_values(_: int, tree: Any) -> Array:
            return tree.value.reshape(tree.node_count, -1)[:, outputs]

        # The forest's own `predict` decides in the same way whether to accept NaN.
        allow_nan = bool(members[0]._support_missing_values(np.zeros((1, 1))))
        return TreePaths(
            **read_nodes(self, members, len(unpadded), compute_values, len(members)),
            inputs=self.build_input_rules(allow_nan=allow_nan),
            output=self._get_output_rules(len(class_counts)),
        )

    def prepare_model(self, model: Any, *, has_names: bool) -> Any:
        """Give scikit-learn's own forest one member, the mean of all, since its `Parallel` is slower than they are."""
        model = super().prepare_model(model, has_names=has_names)
        is_plain = get_package_name(type(model)) == "sklearn" and not overrides_prediction(model)
        if is_plain and hasattr(model, "estimators_"):
            method = "predict_proba" if is_classifier(model) else "predict"
            members = model.estimators_
            model.estimators_ = [ModelProxy(members[0], method, partial(_average_predictions, members, method))]
        return model

    def _list_unpadded_values(self, members: list[Any]) -> Array:
        """`tree_.value` is (nodes, targets, max classes), padded where a target has fewer classes."""
        class_counts = members[0].tree_.n_classes
        return np.flatnonzero(np.arange(class_counts.max()) < class_counts[:, None])

    def _get_output_rules(self, target_count: int) -> OutputRules:
        if not is_classifier(self.model):
            return OutputRules()
        if target_count == 1:
            return OutputRules(unit="probability", classes=self.classes)
        names = [f"target{target}_{label}" for target, labels in enumerate(self.model.classes_) for label in labels]
        return OutputRules(unit="probability", names=tuple(names))


def _average_predictions(members: list[Any], method: str, X: Any, **options: Any) -> Any:
    """Return the mean of the members' `method`. That of a classifier with several targets is a list of arrays."""
    predictions = (getattr(member, method)(X, **options) for member in members)
    targets = (each if isinstance(each, list) else [each] for each in predictions)
    sums = reduce(lambda first, second: list(map(np.add, first, second)), targets)
    means = [total / len(members) for total in sums]
    return means if len(means) > 1 else means[0]


class DecisionTreeAdapter(ForestAdapter):
    model_classes = ("sklearn.BaseDecisionTree",)
    fitted_attribute = "tree_"

    def list_members(self) -> list[Any]:
        return [self.model]


class IsolationForestAdapter(SklearnAdapter):
    """The raw output is the mean path length, of which `score_samples` is a non-additive function."""

    model_classes = ("sklearn.IsolationForest",)

    def convert(self) -> TreePaths:
        model = self.model
        tree_count = len(model.estimators_)

        def compute_path_lengths(_: int, tree: Any) -> Array:
            return ((tree.compute_node_depths() - 1 + _compute_mean_depth(tree.n_node_samples)) / tree_count)[:, None]

        nodes = read_nodes(self, model.estimators_, 1, compute_path_lengths)
        if len(model.estimators_features_[0]) != model.n_features_in_:
            tree_indices = np.repeat(np.arange(tree_count), np.diff(nodes["tree_bounds"]))
            nodes["feature"] = np.array(model.estimators_features_)[tree_indices, np.maximum(nodes["feature"], 0)]
        output = OutputRules("none", unit="path length")
        return TreePaths(**nodes, inputs=self.build_input_rules(allow_inf=True), output=output)

    def predict_margins(self, model: Any, table: Any) -> Array:
        return convert_scores_to_path_lengths(model, model.score_samples(table))


def convert_scores_to_path_lengths(forest: Any, scores: Array) -> Array:
    """Return the mean path lengths for which an isolation forest's `score_samples` gives `scores`."""
    return -np.log2(-scores) * _compute_mean_depth(np.array(forest.max_samples_))


def _compute_mean_depth(sample_counts: Array) -> Array:
    """Return the mean depth of a tree that isolates each of `sample_counts` rows."""
    n = np.maximum(sample_counts, 3)
    return np.where(sample_counts > 2, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n, sample_counts == 2)
