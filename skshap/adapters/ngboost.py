"""Converts NGBoost's models, which have one sequence of trees for each parameter of a distribution."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.adapters.sklearn.base import SklearnAdapter
from skshap.adapters.sklearn.trees import read_nodes
from skshap.inputs import InputRules
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance


class NGBoostAdapter(SklearnAdapter):
    """The raw outputs are those of `pred_param`: the parameters in NGBoost's internal form, such as a log scale.

    The parameters of K classes are the logits of all but the first, whose logit is zero. That one is an output too,
    unless there are two classes or the outputs are numbered as in shap.
    """

    model_classes = ("ngboost.NGBoost",)

    def is_fitted(self) -> bool:
        return bool(self.model.base_models)

    @property
    def _class_count(self) -> int:
        """The number of classes, or 0 for any other distribution."""
        return self.model.Dist.n_params + 1 if self.model.Dist.__name__ == "Categorical" else 0

    @property
    def _zero_output_count(self) -> int:
        return int(self._class_count > 2 and not self.follows_shap)

    def convert(self) -> TreePaths:
        model = self.model
        members = [member for round_members in model.base_models for member in round_members]
        for member in members:
            if not is_instance(member, "sklearn.DecisionTreeRegressor"):
                raise self.reject(f"its base learner is {type(member).__name__}, not a decision tree")
        parameter_count = len(model.base_models[0])

        def compute_values(index: int, tree: Any) -> Array:
            return tree.value[:, 0] * (-model.learning_rate * model.scalings[index // parameter_count])

        nodes = read_nodes(self, members, 1, compute_values)
        # The trees of each round are trained on a sample of the columns.
        round_features = np.split(nodes["feature"], nodes["tree_bounds"][parameter_count:-1:parameter_count])
        nodes["feature"] = np.concatenate(
            [
                np.asarray(columns)[features.clip(0)]
                for columns, features in zip(model.col_idxs, round_features, strict=True)
            ]
        )
        return TreePaths(
            **nodes,
            tree_output=np.arange(len(members)) % parameter_count + self._zero_output_count,
            offset=np.pad(np.ravel(model.init_params), (self._zero_output_count, 0)),
            inputs=InputRules(model.n_features, self.feature_names, "float32", allow_inf=False),
            output=self._get_output_rules(parameter_count),
        )

    def _get_output_rules(self, parameter_count: int) -> OutputRules:
        if self._class_count == 2 or self._zero_output_count:
            classes = None if self.follows_shap else self.classes or tuple(range(self._class_count))
            return OutputRules("logistic" if self._class_count == 2 else "softmax", classes=classes)
        names = tuple(f"parameter{index}" for index in range(parameter_count))
        return OutputRules("none", unit="distribution parameter", names=names)

    def predict_margins(self, model: Any, table: Any) -> Array:
        return np.pad(model.pred_param(table), ((0, 0), (self._zero_output_count, 0)))

    def can_read(self, table: Any) -> bool:
        return isinstance(table, np.ndarray) and table.dtype.kind != "O"


ADAPTERS = (NGBoostAdapter,)
