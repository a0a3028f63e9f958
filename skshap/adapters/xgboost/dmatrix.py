"""Reads the rows of an `xgboost.DMatrix`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from skshap.inputs import InputRules
from skshap.inputs.categories import encode_factors
from skshap.inputs.sparse import SparseReader
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance


class DMatrixReader(SparseReader):
    """A DMatrix has already dropped its missing values, and holds the codes of the frame that it was made from."""

    @classmethod
    def accepts(cls, table: Any) -> bool:
        return is_instance(table, "xgboost.DMatrix")

    def __init__(self, X: Any, rules: InputRules, columns: Array, parameter: str) -> None:
        if rules.implicit_value != "missing":
            raise TypeError(
                f"{parameter} is a DMatrix, which only an XGBoost model reads. Pass the data that it was made from."
            )
        if is_instance(X, "xgboost.QuantileDMatrix", "xgboost.ExtMemQuantileDMatrix"):
            raise TypeError(
                f"{parameter} is a {type(X).__name__}, which keeps only binned values. "
                "Pass the data that it was made from."
            )
        self.labels = self.names = tuple(X.feature_names) if X.feature_names else None
        super().__init__(X.get_data(), replace(rules, missing_value=None), columns, parameter)
        base_margin = X.get_base_margin()
        self.base_margin = base_margin.reshape(self.row_count, -1) if base_margin.size else None
        self._labels_by_column: dict[int, list[Any]] = {}
        if rules.label_encoders and not X.get_categories().empty():
            exported = X.get_categories(export_to_arrow=True).to_arrow()
            self._labels_by_column = {
                column: labels.to_pylist() for column, (_, labels) in enumerate(exported) if labels is not None
            }

    def _encode_column(self, values: Array, column: int) -> Array:
        if column not in self._labels_by_column:
            return values
        indices = np.nan_to_num(values, nan=-1).astype(np.intp)
        labels = self._labels_by_column[column]
        return encode_factors(self.rules.encoders[column], indices, labels, self.describe_column(column))

    def get_schema(self) -> tuple[Any, ...]:
        return ((type(self), self.labels), *((column, *labels) for column, labels in self._labels_by_column.items()))

    def take_native_rows(self, row_indices: Array) -> None:
        """An estimator cannot predict from a DMatrix, and a slice of one loses its categories."""

    def take_cells(self, row_indices: Array) -> tuple[Array, Any]:
        cells = super().take_cells(row_indices)[0].astype(object)
        for column, labels in self._labels_by_column.items():
            cells[:, column] = [code if code != code else labels[int(code)] for code in cells[:, column]]
        return cells, {
            column: self.rules.encoders[column] for column in self._labels_by_column.keys() & self.rules.encoders
        }
