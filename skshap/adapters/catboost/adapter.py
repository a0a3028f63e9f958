"""Converts CatBoost's models through their binary format."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skshap.adapters.base import EstimatorAdapter, reject_corrupt_export
from skshap.adapters.catboost.columns import HashEncoder, StrMatcher
from skshap.adapters.catboost.ctr import CtrFeatures
from skshap.adapters.catboost.export import CatBoostExport, parse_export
from skshap.adapters.catboost.pool import PoolReader
from skshap.adapters.catboost.splits import SplitEvaluator
from skshap.adapters.catboost.trees import read_nodes
from skshap.inputs import InputRules, RowReader
from skshap.paths import OutputRules, TreePaths
from skshap.paths.output import Link
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance

_MULTILABEL_LOSSES = ["MultiLogloss", "MultiCrossEntropy"]
_LINK_BY_LOSS: dict[str, Link] = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal", "MultiClassOneVsAll", *_MULTILABEL_LOSSES], "logistic"),
    **dict.fromkeys(["RMSE", "MultiRMSE", "MultiRMSEWithMissingValues", "MAE", "MAPE", "Lq", "Huber"], "identity"),
    **dict.fromkeys(["Quantile", "MultiQuantile", "Expectile", "LogCosh"], "identity"),
    **dict.fromkeys(["Poisson", "Tweedie"], "exp"),
    "MultiClass": "softmax",
}


class CatBoostAdapter(EstimatorAdapter):
    model_classes = ("catboost.CatBoost",)
    # The classes that had training rows, if others were declared too. Only they have outputs in the trees.
    _class_indices: list[int] | None = None
    _evaluator: SplitEvaluator | None = None

    def is_fitted(self) -> bool:
        return bool(self.model.is_fitted())

    def convert(self) -> TreePaths:
        return self.read_export(self._state["__model"])

    @cached_property
    def _state(self) -> dict[str, Any]:
        """What pickling stores of a plain `CatBoost`: its parameters, and the model in the binary format."""
        import catboost

        return catboost.CatBoost.__getstate__(self.model)

    def _parse_export(self, content: bytes) -> CatBoostExport:
        # `drop_unused_features` shortens the list of names, but the remaining features keep their columns.
        # The result of `sum_models` has no `n_features_in_`.
        column_count = max(len(self.model.feature_names_), getattr(self.model, "n_features_in_", None) or 0)
        export = parse_export(self, content, column_count)
        if export.column_count > 2**24:
            raise self.reject(f"it has {export.column_count:,} features")
        return export

    @reject_corrupt_export
    def read_export(self, content: bytes) -> TreePaths:
        """Return the trees of the model from its binary format."""
        export = self._parse_export(content)
        rules = _read_input_rules(export)
        if export.ctr_columns:
            self._evaluator = SplitEvaluator(self._native_copy, content, export)
            rules = replace(rules, derived_features=CtrFeatures(export.ctr_columns, export.ctr_inputs, self._evaluator))
        return TreePaths(**read_nodes(export), offset=export.bias, inputs=rules, output=self._read_output_rules(export))

    def _read_output_rules(self, export: CatBoostExport) -> OutputRules:
        # A sum of models has a loss, but no parameters.
        loss = json.loads(export.metadata.get("params") or "{}").get("loss_function", {}).get("type")
        loss = loss or json.loads(export.metadata.get("loss_function") or "{}").get("type")
        link = "identity" if is_instance(self.model, "catboost.CatBoostRanker") else _LINK_BY_LOSS.get(loss, "none")
        if link not in ("logistic", "softmax") or loss in _MULTILABEL_LOSSES:
            return OutputRules(link)
        classes = np.asarray(self.model.classes_).tolist()
        output_count = len(export.bias)
        if output_count > 1 and loss != "MultiClassOneVsAll":  # A binary classifier from ONNX has two outputs.
            link = "softmax"
        if 1 < output_count < len(classes):
            class_indices = json.loads(export.metadata["class_params"])["class_to_label"]
            self._class_indices = [int(index) for index in class_indices]
            classes = [classes[index] for index in self._class_indices]
        return OutputRules(link, classes=tuple(classes) if len(classes) == max(output_count, 2) else None)

    def predict_margins(self, model: Any, table: Any) -> Array:
        import catboost

        return catboost.CatBoost.predict(model, table, prediction_type="RawFormulaVal", thread_count=1)

    def get_prediction_method(self, output: OutputRules) -> str | None:
        # The `predict` of any other class returns the raw output, whatever the loss.
        is_classifier = is_instance(self.model, "catboost.CatBoostClassifier")
        applies_link = is_classifier or (output.link == "exp" and is_instance(self.model, "catboost.CatBoostRegressor"))
        return super().get_prediction_method(output) if applies_link or output.link == "identity" else None

    def select_outputs(self, prediction: Array) -> Array:
        return prediction if self._class_indices is None else prediction[:, self._class_indices]

    def owns_table(self, table: Any) -> bool:
        return is_instance(table, "catboost.Pool")

    def create_table_reader(self, table: Any, paths: TreePaths, parameter: str) -> RowReader:
        if self._evaluator is None:
            content = self._native_copy.__getstate__()["__model"]
            self._evaluator = SplitEvaluator(self._native_copy, content, self._parse_export(content))
        return PoolReader(table, paths, self._evaluator, parameter)

    def can_read(self, table: Any) -> bool:
        if isinstance(table, np.ndarray):
            return table.dtype.kind != "O" and table.dtype.isnative
        # Some polars columns crash the process.
        return is_instance(table, "pandas.DataFrame", "scipy.spmatrix", "catboost.Pool")

    @cached_property
    def _native_copy(self) -> Any:
        """A plain `CatBoost` with a copy of the native model, which `fit` changes in place."""
        import catboost

        native_copy = catboost.CatBoost()
        native_copy.__setstate__(dict(self._state))
        return native_copy

    def detach_model(self) -> None:
        """CatBoost's own copy drops a subclass's attributes."""
        model = object.__new__(type(self.model))
        vars(model).update({**vars(self.model), **vars(self._native_copy)})
        self.model = model
        vars(self).pop("_state", None)


def _read_input_rules(export: CatBoostExport) -> InputRules:
    name_by_column = export.name_by_column
    has_all_names = len(name_by_column) == export.column_count and all(name_by_column.values())
    known_names = () if has_all_names else tuple(item for item in name_by_column.items() if item[1])
    return InputRules(
        n_features=export.column_count,
        feature_names=tuple(name_by_column[column] for column in range(export.column_count)) if has_all_names else None,
        dtype="float32",
        name_matcher=StrMatcher(known_names=known_names),
        encoders={column: HashEncoder(hashes) for column, hashes in export.hashes_by_column.items()},
        arrays_hold_labels=True,
    )
