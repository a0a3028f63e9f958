"""Converts XGBoost's estimators and Boosters through their UBJSON export."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from skshap.adapters.base import EstimatorAdapter, reject_corrupt_export
from skshap.adapters.xgboost.labels import read_encoders
from skshap.adapters.xgboost.trees import read_nodes
from skshap.adapters.xgboost.ubjson import convert_to_numbers, parse_document
from skshap.inputs import InputRules, NameMatcher
from skshap.paths import OutputRules, TreePaths
from skshap.paths.output import Link
from skshap.utils.arrays import Array
from skshap.utils.classes import copy_estimator, is_instance

_LINK_BY_OBJECTIVE: dict[str, Link] = {
    **dict.fromkeys(["binary:logistic", "reg:logistic", "binary:logitraw"], "logistic"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "softmax"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"], "exp"),
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror"], "identity"),
    **dict.fromkeys(["reg:absoluteerror", "reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map"], "identity"),
    "reg:squaredlog1perror": "expm1",
    "binary:hinge": "none",
}
_BOOSTER_FIELDS = ("name", "model", "gbtree", "weight_drop")
_MODEL_FIELDS = ("trees", "tree_info", "iteration_indptr", "gbtree_model_param", "cats", "weight_drop")


@functools.cache
def _get_openmp_runtimes() -> Any:
    """Return the controller of the loaded runtimes, XGBoost's among them. Their limits apply to the calling thread."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


class XGBoostAdapter(EstimatorAdapter):
    model_classes = ("xgboost.Booster", "xgboost.XGBModel")
    precision = 2.4e-7
    # XGBoost truncates a code, and the fraction keeps an array's codes from being equal to `missing`.
    code_offset = 0.25
    is_fork_safe = False
    _export: bytearray | None = None
    _objective = ""

    @property
    def _is_estimator(self) -> bool:
        return is_instance(self.model, "xgboost.XGBModel")

    def _get_missing_value(self, model: Any) -> float:
        missing = model.missing if self._is_estimator else None
        return np.nan if missing is None else float(missing)

    def _get_booster(self, model: Any) -> Any:
        return model.get_booster() if self._is_estimator else model

    def _get_round_limit(self, best_iteration: str | None) -> int | None:
        """Return the number of rounds that count, or None for all.

        A Booster predicts with every round. Its `best_iteration` also survives further training, after which it is
        stale, and nothing in the model tells those two cases apart.
        """
        stops_early = self._is_estimator or self.follows_shap
        return int(best_iteration) + 1 if stops_early and best_iteration is not None else None

    def is_fitted(self) -> bool:
        if self._is_estimator:
            return bool(self.model.__sklearn_is_fitted__())
        try:
            return bool(self.model.num_features())
        except ValueError:
            return False

    def convert(self) -> TreePaths:
        self._export = self._get_booster(self.model).save_raw("ubj")
        return self.read_export(bytes(self._export))

    @reject_corrupt_export
    def read_export(self, export: bytes) -> TreePaths:
        """Return the trees in a UBJSON `export` of the model."""
        document = parse_document(export)
        learner = document["learner"]
        booster = learner["gradient_booster"]
        if booster["name"] == "gblinear":
            raise self.reject("the gblinear booster is a linear model and has no trees")
        self.reject_unknown("booster", [booster["name"]], ["gbtree", "dart"])
        self.reject_unknown("field", booster, _BOOSTER_FIELDS)
        model = booster.get("gbtree", booster)["model"]
        self.reject_unknown("field", model, _MODEL_FIELDS)

        parameters = learner["learner_model_param"]
        output_count = max(int(parameters["num_class"]), int(parameters.get("num_target", 1)), 1)
        self._objective = learner["objective"]["name"]
        round_offsets = convert_to_numbers(model["iteration_indptr"])
        round_limit = self._get_round_limit(learner["attributes"].get("best_iteration"))
        # The location of the dropout weights has changed twice, and the booster's name does not tell it.
        tree_weights = max((convert_to_numbers(holder.get("weight_drop")) for holder in (booster, model)), key=len)
        missing_value = self._get_missing_value(self.model)
        return TreePaths(
            **read_nodes(self, model["trees"], tree_weights),
            tree_output=convert_to_numbers(model["tree_info"]),
            n_active_trees=round_offsets[-1 if round_limit is None else min(round_limit, len(round_offsets) - 1)],
            offset=self._read_offset(parameters, output_count),
            inputs=InputRules(
                n_features=int(parameters["num_feature"]),
                feature_names=tuple(learner["feature_names"]) or None,
                dtype="float32",
                missing_value=None if np.isnan(missing_value) else missing_value,
                implicit_value="missing",
                name_matcher=NameMatcher(("qid",) if is_instance(self.model, "xgboost.XGBRanker") else ()),
                encoders=read_encoders(learner, model, tuple(document["version"])),
            ),
            output=self._get_output_rules(output_count),
        )

    def _read_offset(self, parameters: dict[str, str], output_count: int) -> Array:
        """Return the margin of `base_score`, which is stored on the scale of the prediction."""
        link = "identity" if self._objective == "binary:logitraw" else _LINK_BY_OBJECTIVE.get(self._objective)
        scores = np.array(parameters["base_score"].strip("[]").split(","), np.float32)
        if link is None or (link == "exp" and not scores.all()):
            return self._measure_offset(int(parameters["num_feature"]), output_count)
        scores = np.broadcast_to(scores, output_count)
        if link == "logistic":
            from scipy.special import logit

            clipped = np.clip(scores, np.float32(1e-6), np.float32(1) - np.float32(1e-6))
            # Near 1, XGBoost's float32 arithmetic for -log(1 / p - 1) matters.
            return np.where(clipped < 0.9, logit(clipped.astype(np.float64)), -np.log(1 / clipped - 1))
        return {"exp": np.log, "expm1": np.log1p}.get(link, np.asarray)(scores.astype(np.float64))

    def _measure_offset(self, feature_count: int, output_count: int) -> Array:
        """Return a row's margin minus its margin under a `base_margin` of zero."""
        row = np.zeros((1, feature_count))
        without_offset = self.predict_margins(self.model, row, base_margin=np.zeros((1, output_count)))
        return np.ravel(self.predict_margins(self.model, row).astype(np.float64) - without_offset)

    def _get_output_rules(self, output_count: int) -> OutputRules:
        objective = self._objective
        link = _LINK_BY_OBJECTIVE.get(objective, "none")
        if objective == "reg:expectileerror" and output_count == 1:  # Further outputs are increments, through a link.
            link = "identity"
        if objective == "reg:quantileerror" and output_count > 1:  # `predict` sorts each row's quantiles.
            return OutputRules("none", unit="prediction")
        if link == "softmax":
            return OutputRules(link, classes=tuple(range(output_count)))
        is_binary = objective.startswith("binary:") or is_instance(self.model, "xgboost.XGBClassifier")
        return OutputRules(link, classes=(0, 1) if is_binary and output_count == 1 else None)

    def predict_margins(self, model: Any, table: Any, base_margin: Array | None = None) -> Array:
        import xgboost

        booster = self._get_booster(model)
        round_limit = self._get_round_limit(booster.attr("best_iteration"))
        matrix = xgboost.DMatrix(
            table, missing=self._get_missing_value(model), base_margin=base_margin, nthread=1, enable_categorical=True
        )
        iteration_range = (0, min(round_limit or 0, booster.num_boosted_rounds()))
        return booster.predict(matrix, output_margin=True, validate_features=False, iteration_range=iteration_range)

    def limit_threads(self) -> AbstractContextManager[Any]:
        # Waking all OpenMP threads takes longer than these rows do, and they then spin while skshap's threads run.
        return _get_openmp_runtimes().limit(limits=1)

    def get_prediction_method(self, output: OutputRules) -> str | None:
        # Whether this objective's probabilities pass through the sigmoid depends on the version.
        return None if self._objective == "binary:logitraw" else super().get_prediction_method(output)

    def can_read(self, table: Any) -> bool:
        if isinstance(table, np.ndarray):
            return table.dtype.kind in "fiub" and table.dtype.isnative
        return not is_instance(table, "pandas.DataFrame") or not any("Sparse" in dtype.name for dtype in table.dtypes)

    def remove_missing_value(self, model: Any) -> Any:
        model = copy_estimator(model)
        model.missing = np.nan
        return model

    def restore_model(self, thread_count: int | None = None) -> Any:
        import xgboost

        shared = self._get_booster(self.model)
        thread_count = thread_count or getattr(self.model, "n_jobs", None) or 0
        booster = xgboost.Booster({"nthread": thread_count})
        booster.load_model(self._export)
        booster.__class__ = type(shared)
        vars(booster).update({**vars(shared), **vars(booster)})
        if not self._is_estimator:
            return booster
        model = copy_estimator(self.model)
        model._Booster = booster
        return model
