"""Converts PyOD's `IForest`, which wraps scikit-learn's isolation forest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from skshap.adapters.sklearn.base import SklearnAdapter
from skshap.adapters.sklearn.forests import IsolationForestAdapter, convert_scores_to_path_lengths
from skshap.paths import TreePaths
from skshap.utils.arrays import Array


class IForestAdapter(SklearnAdapter):
    """The raw output is the mean path length, which decreases as the outlier score increases."""

    model_classes = ("pyod.IForest",)
    fitted_attribute = "detector_"

    def convert(self) -> TreePaths:
        paths = IsolationForestAdapter(self.model.detector_).convert()
        return replace(paths, inputs=replace(paths.inputs, allow_nan=False, allow_inf=False, implicit_value="rejected"))

    def predict_margins(self, model: Any, table: Any) -> Array:
        return convert_scores_to_path_lengths(model.detector_, model.detector_.offset_ - model.decision_function(table))


ADAPTERS = (IForestAdapter,)
