"""Converts LightGBM's estimators and Boosters through their text export."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np

from skshap.adapters.base import EstimatorAdapter, reject_corrupt_export
from skshap.adapters.lightgbm.columns import build_input_rules
from skshap.adapters.lightgbm.trees import read_nodes
from skshap.paths import OutputRules, TreePaths
from skshap.paths.output import Link
from skshap.utils.arrays import Array
from skshap.utils.classes import copy_estimator, is_instance

_RANKING_OBJECTIVES = ["lambdarank", "rank_xendcg"]
_CLASS_OBJECTIVES = ["binary", "multiclass", "multiclassova"]
_LINK_BY_OBJECTIVE: dict[str, Link] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], "identity"),
    **dict.fromkeys(_RANKING_OBJECTIVES, "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    **dict.fromkeys(["binary", "multiclassova", "cross_entropy"], "logistic"),
    "cross_entropy_lambda": "softplus",
    "multiclass": "softmax",
}
_HEADER_FIELDS = (
    "tree version num_class num_tree_per_iteration label_index max_feature_idx objective average_output "
    "feature_names monotone_constraints feature_infos tree_sizes"
)
_TREE_START, _TREES_END = "\nTree=", "\nend of trees"
# LightGBM writes a text twice if it overflows a buffer of 2**20 bytes.
_EXPORT_PART_BYTES = 700_000


class LightGBMAdapter(EstimatorAdapter):
    model_classes = ("lightgbm.Booster", "lightgbm.LGBMModel")

    @property
    def _is_estimator(self) -> bool:
        return is_instance(self.model, "lightgbm.LGBMModel")

    def _get_booster(self, model: Any) -> Any:
        return model.booster_ if self._is_estimator else model

    def is_fitted(self) -> bool:
        return not self._is_estimator or bool(self.model.__sklearn_is_fitted__())

    def convert(self) -> TreePaths:
        booster = self._get_booster(self.model)
        self._export = _export_trees(booster)
        self._booster_attributes = {
            "best_iteration": booster.best_iteration,
            "pandas_categorical": copy.copy(booster.pandas_categorical),
        }
        return self.read_export(self._export)

    @reject_corrupt_export
    def read_export(self, export: str) -> TreePaths:
        """Return the trees in a text `export` of the model."""
        body, end_marker, _ = export.partition(_TREES_END)
        if not end_marker:
            raise ValueError("The LightGBM model text is truncated.")
        header_text, _, trees_text = body.partition(_TREE_START)
        header = dict(line.partition("=")[::2] for line in header_text.split("\n") if line)
        self.reject_unknown("field", header, _HEADER_FIELDS.split())
        objective, *options = header.get("objective", "custom").split()
        self._reject_prediction_early_stopping(objective)

        booster = self._get_booster(self.model)
        trees = trees_text.split(_TREE_START) if trees_text else []
        output_count = int(header["num_tree_per_iteration"])
        active_count = (
            min(booster.best_iteration * output_count, len(trees)) if booster.best_iteration > 0 else len(trees)
        )
        if "average_output" in header:
            # In random forest mode the raw score is the sum of the trees, but `predict` uses their mean.
            trees = trees[:active_count]
            self.decision_scale = max(active_count // output_count, 1)
        return TreePaths(
            **read_nodes(self, trees, self.decision_scale),
            lowest_code=np.nextafter(-1.0, 0.0),
            tree_output=np.arange(len(trees)) % output_count,
            n_active_trees=active_count,
            offset=np.zeros(output_count),
            inputs=build_input_rules(header, booster.pandas_categorical),
            output=self._get_output_rules(objective, options, output_count),
        )

    def _reject_prediction_early_stopping(self, objective: str) -> None:
        """An estimator passes its parameters on to each prediction, where this one skips trees row by row."""
        setting = getattr(self.model, "pred_early_stop", False)
        if str(setting).lower() in ("true", "+") and objective in _CLASS_OBJECTIVES + _RANKING_OBJECTIVES:
            raise self.reject(
                f"with pred_early_stop={setting!r} it stops at a different tree for each row, which is not a sum of "
                "trees. Call set_params(pred_early_stop=False), or explain its booster_"
            )

    def _get_output_rules(self, objective: str, options: list[str], output_count: int) -> OutputRules:
        link = _LINK_BY_OBJECTIVE.get(objective, "none")
        if link == "identity" and "sqrt" in options:
            link = "signed_square"
        link_scale = next((float(option.partition(":")[2]) for option in options if option.startswith("sigmoid:")), 1.0)
        class_count = max(output_count, 2)
        classes = tuple(range(class_count)) if objective in _CLASS_OBJECTIVES else None
        if is_instance(self.model, "lightgbm.LGBMClassifier"):
            classes = tuple(
                self.model.classes_.tolist() if len(self.model.classes_) == class_count else range(class_count)
            )
        elif objective == "custom":
            link = "identity"
        return OutputRules(link, link_scale, classes=classes)

    def predict_margins(self, model: Any, table: Any) -> Array:
        return self._get_booster(model).predict(table, raw_score=True, num_threads=1) / self.decision_scale

    def prepare_model(self, model: Any, *, has_names: bool) -> Any:
        if not self._is_estimator:
            return model
        model = copy_estimator(model).set_params(num_threads=1)
        if not has_names:
            model.__class__ = _create_unnamed_class(type(model))  # type: ignore[arg-type]
        return model

    def can_read(self, table: Any) -> bool:
        # It would round objects to float32, and a categorical polars column can abort the process.
        if isinstance(table, np.ndarray):
            return table.dtype.kind in "iub" or table.dtype in (np.float32, np.float64)
        return is_instance(table, "pandas.DataFrame") or (
            is_instance(table, "scipy.csr_matrix") and table.dtype.kind == "f"
        )

    def restore_model(self, thread_count: int | None = None) -> Any:
        import lightgbm

        shared = self._get_booster(self.model)
        # The tree sizes in the header are those of the first exported part, and are optional.
        header, _, remainder = self._export.partition("\ntree_sizes=")
        booster = lightgbm.Booster(model_str="\n".join([header, remainder.partition("\n")[2], ""]))
        booster.__class__ = type(shared)
        own_attributes = {name: value for name, value in vars(shared).items() if name not in vars(booster)}
        vars(booster).update(own_attributes, **self._booster_attributes, train_set=None, valid_sets=[])
        if not self._is_estimator:
            return booster
        model = copy_estimator(self.model)
        model._Booster = booster
        return model


@functools.cache
def _create_unnamed_class(cls: type) -> type:
    """Return a subclass without feature names, for which scikit-learn does not warn about an array."""
    return type(cls.__name__, (cls,), {"feature_names_in_": None, "__module__": cls.__module__})


def _export_trees(booster: Any) -> str:
    """Return the header and all trees. A few rounds at a time are quicker to export than the whole."""

    def export_rounds(start: int, count: int) -> tuple[str, str]:
        text = booster.model_to_string(num_iteration=count, start_iteration=start)
        header, start_marker, trees = text.partition(_TREES_END)[0].partition(_TREE_START)
        return header, start_marker + trees

    header, first_round = export_rounds(0, 1)
    round_count = booster.num_trees() // booster.num_model_per_iteration()
    # Each part repeats the header, so a long header makes parts slower than the whole.
    is_header_short = len(header) < _EXPORT_PART_BYTES // 4
    step = max(_EXPORT_PART_BYTES // (len(first_round) + 1), 1) if is_header_short else round_count + 1
    later_rounds = [export_rounds(start, step)[1] for start in range(1, round_count, step)]
    return "".join([header, first_round, *later_rounds, _TREES_END])
