"""Converts causalml's causal and uplift trees and forests.

There is one output for each group, the control group first. A treatment's effect is its output minus the first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from skshap.adapters.sklearn.tree_mean import TreeMeanAdapter
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array


def _create_output_rules(groups: Iterable[Any]) -> OutputRules:
    return OutputRules("none", unit="outcome", names=tuple(map(str, groups)))


class CausalTreeAdapter(TreeMeanAdapter):
    model_classes = ("causalml.CausalTreeRegressor", "causalml.CausalRandomForestRegressor")

    def convert(self) -> TreePaths:
        members = self.list_members()
        # A forest numbers the groups with its template tree.
        index_by_group = getattr(self.model, "_estimator", self.model)._group2index
        output = _create_output_rules(sorted(index_by_group, key=index_by_group.get))
        return self.convert_mean([member.tree_.value[:, :, 0] for member in members], output)

    def predict_margins(self, model: Any, table: Any) -> Array:
        # The outcomes of the groups are followed by the effects of all groups but the first.
        prediction = model.predict(table, with_outcomes=True)
        return prediction[:, : (prediction.shape[1] + 1) // 2]


class UpliftTreeAdapter(TreeMeanAdapter):
    model_classes = ("causalml.UpliftTreeClassifier", "causalml.UpliftRandomForestClassifier")

    def convert(self) -> TreePaths:
        groups = list(self.model.classes_)
        values = []
        for member in self.list_members():
            # A group that is absent from a tree's sample, or from a leaf, has the outcome zero there.
            member_values = np.zeros((member.tree_.node_count, len(groups)))
            member_values[:, list(map(groups.index, member.classes_))] = np.nan_to_num(member.tree_.value[:, :, 0])
            values.append(member_values)
        return self.convert_mean(values, _create_output_rules(groups))

    def predict_margins(self, model: Any, table: Any) -> Array:
        if hasattr(model, "tree_"):
            return model.predict(table)
        return model.predict(table, full_output=True).iloc[:, : len(model.classes_)].to_numpy()


ADAPTERS = (CausalTreeAdapter, UpliftTreeAdapter)
