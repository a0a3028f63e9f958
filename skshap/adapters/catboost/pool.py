"""Reads the rows of a `catboost.Pool`."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from skshap.adapters.catboost.splits import SplitEvaluator
from skshap.inputs import RowReader
from skshap.paths import TreePaths
from skshap.utils.arrays import Array


class PoolReader(RowReader):
    """A pool with categorical columns does not expose its cells, so every pool is read through CatBoost's splits."""

    def __init__(self, pool: Any, paths: TreePaths, evaluator: SplitEvaluator, parameter: str) -> None:
        if pool.is_quantized():
            raise TypeError(
                f"{parameter} is a quantized Pool, which keeps only binned values. Pass the data that it was made from."
            )
        names = tuple(pool.get_feature_names())
        # A pool that is made from a frame with numbered columns has those numbers as text.
        if all(names) and names != tuple(map(str, range(len(names)))):
            self.labels = self.names = names
        super().__init__(pool.shape, paths.inputs, paths.used_features, parameter)
        self._pool = pool
        self._evaluator = evaluator
        if (baseline := pool.get_baseline()).size:
            if baseline.shape[1] != paths.n_outputs:
                raise ValueError(
                    f"The baseline of {parameter} has {baseline.shape[1]} columns, "
                    f"but the model has {paths.n_outputs} outputs."
                )
            # CatBoost adds a baseline to the model's bias, whereas a base margin replaces it.
            self.base_margin = baseline + paths.offset
        # A slice of a pool must consist of whole groups, so a grouped pool is checked against the model as a whole.
        group_ids = pool.get_group_id_hash()
        self.is_row_wise = group_ids is None
        if group_ids is not None:
            self._group_offsets = np.flatnonzero(np.r_[True, group_ids[1:] != group_ids[:-1], True])

    @cached_property
    def source(self) -> Array:
        """The cells of a numeric pool, and NaN for those of any other."""
        pool = self._pool
        if pool.get_cat_feature_indices() or pool.get_text_feature_indices() or pool.get_embedding_feature_indices():
            return np.broadcast_to(np.nan, pool.shape)
        return pool.get_features()

    @property
    def max_batch_rows(self) -> int:
        return self._evaluator.max_batch_rows

    def read(self, start: int, stop: int) -> Array:
        import catboost

        first, last = start, stop
        if not self.is_row_wise:
            first = self._group_offsets[self._group_offsets.searchsorted(start, "right") - 1]
            last = self._group_offsets[self._group_offsets.searchsorted(stop)]
        try:
            matrix = self._evaluator.compute_features(self._pool.slice(np.arange(first, last)))
        except catboost.CatBoostError as error:
            raise ValueError(f"The model cannot read the Pool {self.parameter}: {error}") from error
        return matrix[start - first : stop - first]

    def get_schema(self) -> tuple[Any, ...]:
        return ((type(self), self.labels, *self._pool.get_cat_feature_indices()),)

    def take_native_rows(self, row_indices: Array) -> Any:
        pool = self._pool.slice(row_indices)
        if self.base_margin is not None:  # The check compares the trees alone with the prediction.
            pool.set_baseline(np.zeros((len(row_indices), self.base_margin.shape[1])))
        return pool
