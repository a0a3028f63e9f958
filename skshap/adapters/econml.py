"""Converts EconML's regression forest, and the single trees of its generalized random forests."""

from __future__ import annotations

from dataclasses import replace

from skshap.adapters.sklearn.tree_mean import TreeMeanAdapter
from skshap.paths import OutputRules, TreePaths
from skshap.utils.classes import is_instance


class EconMLAdapter(TreeMeanAdapter):
    model_classes = ("econml.BaseGRF", "econml.GRFTree")

    def convert(self) -> TreePaths:
        if not is_instance(self.model, "econml.RegressionForest", "econml.GRFTree"):
            raise self.reject(
                "it solves a moment equation that is averaged over its trees, so its prediction is not a sum of trees"
            )
        paths = self.convert_mean([member.tree_.value[:, :, 0] for member in self.list_members()], OutputRules())
        return replace(paths, inputs=replace(paths.inputs, implicit_value="rejected"))


ADAPTERS = (EconMLAdapter,)
