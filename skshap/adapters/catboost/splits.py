"""Recovers the features of a pool from the outcomes of the splits, as CatBoost itself evaluates them.

CatBoost exposes neither the value of a CTR nor the cells of a pool with categorical columns. It does expose leaf
indices, and bit k of the leaf index of a symmetric tree is the outcome of that tree's k-th split. Most splits
occur in several trees, so CatBoost evaluates a rearranged model that needs fewer trees for all of them.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skshap.adapters.catboost.export import CatBoostExport, SplitConditions, reorder_splits
from skshap.inputs.reader import compute_batch_rows
from skshap.utils.arrays import Array, compute_offsets

_PROBE_TREE_DEPTH = 6
# The outcomes of all splits for one block of rows stay in the processor's cache.
_BLOCK_OUTCOMES = 2**19


class SplitEvaluator:
    """Computes, for each feature that a split tests, a value that takes the same branches as the true value.

    Attributes:
        categorical_columns: The input columns that a pool must declare as categorical.
        max_batch_rows: The number of rows that one call of `compute_features` should cover.
    """

    def __init__(self, model: Any, content: bytes, export: CatBoostExport) -> None:
        """`model` is a private copy of the model whose binary format is `content`, and `export` is parsed from that."""
        self.categorical_columns = model.get_cat_feature_indices()
        if export.is_symmetric:
            model, split_indices, depths = _move_distinct_splits_first(content, export)
        else:
            model, split_indices, depths = _build_symmetric_model(model)
        self._tree_count = len(depths)
        self._model = model
        split_indices, levels = np.unique(split_indices, return_index=True)
        conditions = SplitConditions(*(field[split_indices] for field in export.conditions))
        order = np.lexsort([conditions.code, conditions.threshold, conditions.feature])
        conditions = SplitConditions(*(field[order] for field in conditions))
        level_offsets = compute_offsets(depths)
        self._tree_indices = level_offsets.searchsorted(levels[order], "right") - 1
        self._bits = (levels[order] - level_offsets[self._tree_indices]).astype(np.uint16)[:, None]

        # A feature with s splits has s + 1 consecutive entries in `_values`. The weighted sum of its outcomes selects
        # one: the number of thresholds that are exceeded, or one plus the index of the one-hot split that matches.
        _, first_splits, split_counts = np.unique(conditions.feature, return_index=True, return_counts=True)
        is_one_hot = conditions.code >= 0
        positions = np.arange(len(order))
        weights = np.where(is_one_hot, positions - first_splits.repeat(split_counts) + 1, 1)
        self._weights = csr_array(
            (weights.astype(np.uint16), positions, np.append(first_splits, len(order))),
            shape=(len(first_splits), len(order)),
        )
        self._value_offsets = first_splits + np.arange(len(first_splits))
        self._values = np.insert(
            np.where(is_one_hot, conditions.code, conditions.threshold).astype(np.float32),
            np.where(is_one_hot[first_splits], first_splits, first_splits + split_counts),
            np.where(is_one_hot[first_splits], np.nan, np.inf),
        )
        self.max_batch_rows = compute_batch_rows(max(len(depths) // 2, len(first_splits)))

    def compute_features(self, pool: Any) -> Array:
        """Return the float32 matrix of the used features, of the shape (rows of `pool`, used features)."""
        matrix = np.empty((pool.num_row(), len(self._value_offsets)), np.float32)
        if not matrix.size:
            return matrix
        leaf_indices = self._model.calc_leaf_indexes(pool, ntree_end=self._tree_count, thread_count=1)
        block_rows = max(_BLOCK_OUTCOMES // len(self._bits), 1)
        for start in range(0, len(matrix), block_rows):
            rows = slice(start, start + block_rows)
            outcomes = leaf_indices[rows].T.astype(np.uint16, order="C")[self._tree_indices] >> self._bits & 1
            self._values.take((self._weights @ outcomes).T + self._value_offsets, out=matrix[rows], mode="clip")
        return matrix


def _move_distinct_splits_first(content: bytes, export: CatBoostExport) -> tuple[Any, Array, Array]:
    """Return a model whose first trees hold every split of `export`, and those trees' split indices and depths."""
    import catboost

    is_repeated = np.ones(len(export.split_indices), bool)
    is_repeated[np.unique(export.split_indices, return_index=True)[1]] = False
    order = is_repeated.argsort(kind="stable")
    depths = export.tree_sizes[: export.tree_sizes.cumsum().searchsorted(np.count_nonzero(~is_repeated)) + 1]
    model = catboost.CatBoost().load_model(blob=reorder_splits(content, order))
    return model, export.split_indices[order[: depths.sum()]], depths


def _iter_splits(trees: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    nodes = list(trees)
    for node in nodes:
        if "split" in node:
            nodes += [node["left"], node["right"]]
            yield node["split"]


def _build_symmetric_model(model: Any) -> tuple[Any, Array, Array]:
    """Return a model of symmetric trees that hold each split of `model` once, its split indices and its depths.

    CatBoost accepts such a model only as JSON.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        model.save_model(str(path), format="json")
        document = json.loads(path.read_bytes())
        split_by_index = {split["split_index"]: split for split in _iter_splits(document["trees"])}
        splits = list(split_by_index.values())
        levels = [splits[start : start + _PROBE_TREE_DEPTH] for start in range(0, len(splits), _PROBE_TREE_DEPTH)]
        trees = [{"splits": splits, "leaf_values": [0.0] * 2 ** len(splits)} for splits in levels or [[]]]
        fields = {name: document[name] for name in ("features_info", "ctr_data") if name in document}
        path.write_text(json.dumps({**fields, "oblivious_trees": trees, "model_info": {}, "scale_and_bias": [1, [0]]}))
        symmetric_model = type(model)().load_model(str(path), format="json")
    return symmetric_model, np.array(list(split_by_index), np.intp), np.array(list(map(len, levels)), np.intp)
