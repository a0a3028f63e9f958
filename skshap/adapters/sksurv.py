"""Converts scikit-survival's trees, forests and gradient boosting."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from skshap.adapters.sklearn.boosting import GradientBoostingAdapter
from skshap.adapters.sklearn.tree_mean import TreeMeanAdapter
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array


class SurvivalForestAdapter(TreeMeanAdapter):
    """The raw output is the risk score of `predict`: the cumulative hazard, summed over the event times."""

    model_classes = ("sksurv.SurvivalTree", "sksurv.RandomSurvivalForest", "sksurv.ExtraSurvivalTrees")

    def convert(self) -> TreePaths:
        return self.convert_mean(list(map(_compute_risk_scores, self.list_members())), OutputRules(unit="risk score"))


def _compute_risk_scores(member: Any) -> Array:
    hazards = member.tree_.value[:, :, 0]
    # With `low_memory`, a tree stores only the sum.
    return hazards if member.low_memory else hazards[:, member.is_event_time_].sum(axis=1, keepdims=True)


class SurvivalBoostingAdapter(GradientBoostingAdapter):
    """The raw output is the log hazard ratio for the Cox loss, and the log of the time to the event for the others."""

    model_classes = ("sksurv.GradientBoostingSurvivalAnalysis",)

    def convert(self) -> TreePaths:
        paths = super().convert()
        if not hasattr(self.model, "_scale"):
            return paths
        # Dropout gives each tree a weight.
        weights = np.repeat(self.model._scale[: paths.n_trees], np.diff(paths.tree_bounds))
        return replace(paths, value=paths.value * weights[:, None])

    def get_output_rules(self) -> OutputRules:
        return OutputRules(unit="risk score") if self.model.loss == "coxph" else OutputRules("exp")

    def predict_margins(self, model: Any, table: Any) -> Array:
        prediction = model.predict(table)
        return prediction if model.loss == "coxph" else np.log(prediction)


ADAPTERS = (SurvivalForestAdapter, SurvivalBoostingAdapter)
