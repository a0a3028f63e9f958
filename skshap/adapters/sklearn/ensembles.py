"""Converts Bagging and Voting, which are weighted means of other supported models."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skshap.adapters.merging import (
    WeightedTrees,
    build_class_matrix,
    list_voting_weights,
    merge_input_rules,
    merge_members,
)
from skshap.adapters.sklearn.base import SklearnAdapter
from skshap.adapters.wrappers.steps import list_active_steps
from skshap.errors import UnsupportedModelError
from skshap.paths import OutputRules, TreePaths
from skshap.registry import get_fitted_adapter
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance


class _MeanAdapter(SklearnAdapter):
    _member_adapters: list[Any]

    def convert_members(self, weights: Iterable[float], columns: Iterable[Array]) -> TreePaths:
        """Return the sum of the members, each with its weight and its columns of the ensemble's input."""
        self._member_adapters = []
        members = []
        for model, weight, member_columns in zip(self.model.estimators_, weights, columns, strict=True):
            paths = self._convert_member(model)
            matrix = np.eye(paths.n_outputs)
            if self.classes:
                matrix = build_class_matrix(len(self.classes), paths.output.classes)
            members.append(WeightedTrees(paths, weight * matrix, member_columns))
        rules = merge_input_rules(self, members, self.model.n_features_in_, self.feature_names)
        return merge_members(
            members, rules, OutputRules(unit="probability" if self.classes else "", classes=self.classes)
        )

    def _convert_member(self, model: Any) -> TreePaths:
        while is_instance(model, "sklearn.Pipeline") and not list_active_steps(model, include_final=False):
            model = model.steps[-1][1]
        try:
            adapter = get_fitted_adapter(model)
            paths = adapter.convert()
        except UnsupportedModelError as error:
            raise self.reject(f"one of its members is rejected. {str(error).rstrip('.')}") from error
        if paths.output.link != "identity" or paths.output.gives_probabilities != is_classifier(self.model):
            raise self.reject(
                f"the trees of its {type(model).__name__} add up to the {paths.output.unit}, "
                "so the mean of the members' predictions is not a sum of trees"
            )
        self.precision = max(self.precision, adapter.precision)
        self.is_fork_safe &= adapter.is_fork_safe
        self._member_adapters.append(adapter)
        return paths

    def prepare_model(self, model: Any, *, has_names: bool) -> Any:
        model = super().prepare_model(model, has_names=has_names)
        model.estimators_ = [
            adapter.prepare_model(member, has_names=has_names) if type(member) is type(adapter.model) else member
            for adapter, member in zip(self._member_adapters, model.estimators_, strict=True)
        ]
        return model

    def restore_model(self, thread_count: int | None = None) -> Any:
        model = copy.copy(self.model)
        model.estimators_ = [adapter.restore_model(thread_count) for adapter in self._member_adapters]
        return model

    def has_custom_prediction(self) -> bool:
        return super().has_custom_prediction() or any(
            adapter.has_custom_prediction() for adapter in self._member_adapters
        )

    def can_read(self, table: Any) -> bool:
        # Voting passes the table on to its members, and has their names.
        return super().can_read(table) and all(
            adapter.can_read(table) for adapter in self._member_adapters if not isinstance(adapter, SklearnAdapter)
        )


class BaggingAdapter(_MeanAdapter):
    model_classes = ("sklearn.BaggingRegressor", "sklearn.BaggingClassifier")

    def convert(self) -> TreePaths:
        member_count = len(self.model.estimators_)
        return self.convert_members([1 / member_count] * member_count, self.model.estimators_features_)


class VotingAdapter(_MeanAdapter):
    model_classes = ("sklearn.VotingRegressor", "sklearn.VotingClassifier")

    def convert(self) -> TreePaths:
        model = self.model
        if is_classifier(model) and model.voting != "soft":
            raise self.reject("hard voting is not a sum of trees. Use voting='soft'")
        if not hasattr(model, "n_features_in_"):
            raise self.reject("its first member records no input columns")
        weights = list_voting_weights(model)
        return self.convert_members(weights, [np.arange(model.n_features_in_)] * len(weights))
