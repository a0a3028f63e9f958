"""Reads rows for a model with CTR splits, which test a target statistic of one or more categorical columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skshap.adapters.catboost.columns import convert_to_bytes
from skshap.adapters.catboost.splits import SplitEvaluator
from skshap.inputs import CategoryEncoder, InputRules, RowReader, create_reader
from skshap.inputs.derived import DerivedFeatures
from skshap.inputs.reader import DelegatingReader, compute_batch_rows
from skshap.utils.arrays import Array

# A cell of an object array, with the float that it points to, takes the memory of this many float64 values.
_OBJECT_CELL_SIZE = 4


class CtrFeatures(DerivedFeatures):
    """One feature for each CTR of a model."""

    description = "CTR splits, which only CatBoost can evaluate"

    def __init__(
        self, column_sets: Sequence[tuple[int, ...]], input_sets: Sequence[tuple[int, ...]], evaluator: SplitEvaluator
    ) -> None:
        self.column_sets = tuple(column_sets)
        self.input_sets = tuple(input_sets)
        self.evaluator = evaluator

    def create_reader(
        self, X: Any, rules: InputRules, columns: Array, parameter: str, names: Sequence[str] | None
    ) -> RowReader:
        encoder = _TextEncoder(())
        input_rules = replace(rules, encoders=dict.fromkeys(rules.encoders, encoder), derived_features=None)
        input_reader = create_reader(X, input_rules, np.arange(rules.n_features), parameter, names)
        if input_reader.device is not None:
            raise TypeError(f"CatBoost computes CTRs on the host, but {parameter} is a {type(X).__name__} on a GPU.")
        return _CtrReader(input_reader, encoder, self.evaluator, rules, columns)


@dataclass(frozen=True)
class _TextEncoder(CategoryEncoder):
    """Numbers the texts that CatBoost hashes in the order of their appearance."""

    code_by_text: dict[bytes, int] = field(default_factory=dict)

    def encode_label(self, label: Any, column_name: str) -> float:
        return self.code_by_text.setdefault(convert_to_bytes(label, column_name), len(self.code_by_text))


class _CtrReader(DelegatingReader):
    """Validates each batch with the table's own reader, and then passes it to CatBoost as a pool."""

    def __init__(
        self, reader: RowReader, encoder: _TextEncoder, evaluator: SplitEvaluator, rules: InputRules, columns: Array
    ) -> None:
        super().__init__(reader)
        self.rules = rules
        self.columns = columns
        self._encoder = encoder
        self._evaluator = evaluator

    @property
    def max_batch_rows(self) -> int:
        return min(self._evaluator.max_batch_rows, compute_batch_rows(_OBJECT_CELL_SIZE * self.column_count))

    def read(self, start: int, stop: int) -> Array:
        step = self.max_batch_rows
        matrices = [self._read_batch(first, min(first + step, stop)) for first in range(start, stop, step)]
        return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)

    def _read_batch(self, start: int, stop: int) -> Array:
        import catboost

        self._encoder.code_by_text.clear()
        matrix = self._reader.read(start, stop)
        texts = np.fromiter(self._encoder.code_by_text, object)
        categorical_columns = self._evaluator.categorical_columns
        cells = matrix.astype(object)
        cells[:, categorical_columns] = texts[matrix[:, categorical_columns].astype(np.intp)]
        return self._evaluator.compute_features(catboost.Pool(cells, cat_features=categorical_columns, thread_count=1))
