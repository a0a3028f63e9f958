"""Parses CatBoost's binary model format, which is over 20 times as fast to write and read as its JSON.

A file has a magic number, the size of a FlatBuffers message, that message, and then the CTR tables, which are not read.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from skshap.adapters.base import Adapter
from skshap.adapters.catboost.flatbuffer import Table
from skshap.utils.arrays import Array

_MAGIC = b"CBM1"
_MESSAGE_START = 8
_VERSION = "FlabuffersModel_v1"  # The spelling is CatBoost's.
_NAN_AS_TRUE = 2
# NumPy takes tens of microseconds to parse this string, and each CTR has two such arrays.
_INT32_PAIR = np.dtype("<2i4")

# The fields of the tables in CatBoost's schemas model.fbs, features.fbs and ctr_data.fbs.
_CoreField = IntEnum("_CoreField", "VERSION TREES METADATA", start=0)
_TreesField = IntEnum(
    "_TreesField",
    "OUTPUT_COUNT SPLITS SIZES STARTS CATEGORICAL NUMERIC ONE_HOT CTRS LEAF_VALUES LEAF_WEIGHTS STEPS NODE_LEAVES "
    "TEXT ESTIMATED SCALE BIAS MULTI_BIAS REPACKED_BINS EMBEDDINGS",
    start=0,
)
_NumericField = IntEnum("_NumericField", "HAS_NAN INDEX COLUMN BORDERS NAME NAN_TREATMENT", start=0)
_CategoricalField = IntEnum("_CategoricalField", "INDEX COLUMN NAME", start=0)
_OneHotField = IntEnum("_OneHotField", "INDEX HASHES", start=0)
_CtrField = IntEnum("_CtrField", "CTR BORDERS", start=0)
_CombinationField = IntEnum("_CombinationField", "CATEGORICAL NUMERIC_SPLITS ONE_HOT_SPLITS", start=0)


class SplitConditions(NamedTuple):
    """The condition of each *split index*. A row that satisfies it goes right."""

    feature: Array  # An input column, or the number of input columns plus the index of a CTR.
    threshold: Array
    missing_left: Array
    code: Array  # The category of a one-hot split, and -1 for any other.


class CatBoostExport(NamedTuple):
    """
    Attributes:
        column_count: The number of input columns.
        name_by_column: The name of each column that the model lists; empty for a column without one.
        hashes_by_column: For each categorical column, the unsigned hashes of its one-hot labels.
        ctr_columns: The categorical columns whose labels each CTR combines. A CTR can also depend on the outcomes of
            numeric and one-hot splits, which CatBoost's SHAP values ignore.
        ctr_inputs: All columns that each CTR depends on.
        conditions: The distinct splits.
        tree_sizes: (trees,) The depth of a symmetric tree, or the number of nodes of any other.
        split_indices: The split of each level of the symmetric trees, or of each node of the others.
        child_steps: (nodes, 2) The distance from each node to its two children. Where it is 0, the child is the
            node's leaf. It is empty for symmetric trees.
        node_leaves: (nodes,) The index of each node's leaf in `leaf_values`.
        leaf_values: (leaves, outputs), already scaled.
        leaf_weights: (leaves,), or empty for a model that stores none.
        bias: (outputs,)
        metadata: Further properties of the model, most of them as JSON.
    """

    column_count: int
    name_by_column: dict[int, str]
    hashes_by_column: dict[int, tuple[int, ...]]
    ctr_columns: list[tuple[int, ...]]
    ctr_inputs: list[tuple[int, ...]]
    conditions: SplitConditions
    tree_sizes: Array
    split_indices: Array
    child_steps: Array
    node_leaves: Array
    leaf_values: Array
    leaf_weights: Array
    bias: Array
    metadata: dict[str, str]

    @property
    def is_symmetric(self) -> bool:
        return not len(self.child_steps)


def parse_export(adapter: Adapter, content: bytes, min_column_count: int) -> CatBoostExport:
    """Return the model in `content`. The file does not list columns that were dropped, hence `min_column_count`."""
    adapter.reject_unknown("file type", [content[: len(_MAGIC)]], [_MAGIC])
    core = Table(content, _MESSAGE_START)
    adapter.reject_unknown("format version", [core.read_string(_CoreField.VERSION)], [_VERSION])
    trees = core.read_table(_CoreField.TREES)
    adapter.reject_unknown("field", trees.list_fields(), _TreesField)
    if trees.read_tables(_TreesField.TEXT) or trees.read_tables(_TreesField.EMBEDDINGS):
        raise adapter.reject("it has text or embedding features, whose splits test the scores of an inner model")

    name_by_column = {}
    numeric_columns = {}
    blocks = []  # A split index counts the numeric borders, the one-hot labels, and then the CTRs' borders.
    for feature in trees.read_tables(_TreesField.NUMERIC):
        column = feature.read_scalar(_NumericField.COLUMN, "i", -1)
        name_by_column[column] = feature.read_string(_NumericField.NAME)
        numeric_columns[feature.read_scalar(_NumericField.INDEX, "i", -1)] = column
        has_nan = feature.read_scalar(_NumericField.HAS_NAN, "?", False)
        missing_left = not (has_nan and feature.read_scalar(_NumericField.NAN_TREATMENT, "b", 0) == _NAN_AS_TRUE)
        blocks.append(_SplitBlock(column, feature.read_array(_NumericField.BORDERS, "<f4"), missing_left))
    categorical_columns = {}
    for feature in trees.read_tables(_TreesField.CATEGORICAL):
        column = feature.read_scalar(_CategoricalField.COLUMN, "i", -1)
        name_by_column[column] = feature.read_string(_CategoricalField.NAME)
        categorical_columns[feature.read_scalar(_CategoricalField.INDEX, "i", -1)] = column
    hashes_by_column: dict[int, tuple[int, ...]] = dict.fromkeys(categorical_columns.values(), ())
    for feature in trees.read_tables(_TreesField.ONE_HOT):
        column = categorical_columns[feature.read_scalar(_OneHotField.INDEX, "i", -1)]
        hashes_by_column[column] = tuple(feature.read_array(_OneHotField.HASHES, "<u4").tolist())
        blocks.append(_SplitBlock(column, np.zeros(len(hashes_by_column[column])), is_one_hot=True))
    column_count = max(min_column_count, max(name_by_column, default=-1) + 1)
    ctr_columns = []
    ctr_inputs = []
    for index, feature in enumerate(trees.read_tables(_TreesField.CTRS)):
        # The first fields lead from a CTR to its base, and to its combination.
        combination = feature.read_table(_CtrField.CTR).read_table(0).read_table(0)
        indices = combination.read_array(_CombinationField.CATEGORICAL, "<i4")
        ctr_columns.append(tuple(categorical_columns[index] for index in indices.tolist()))
        # Each split is the index of its feature, followed by a border or a hash.
        numeric_splits = combination.read_array(_CombinationField.NUMERIC_SPLITS, _INT32_PAIR).tolist()
        one_hot_splits = combination.read_array(_CombinationField.ONE_HOT_SPLITS, _INT32_PAIR).tolist()
        split_columns = [numeric_columns[index] for index, _ in numeric_splits]
        split_columns += [categorical_columns[index] for index, _ in one_hot_splits]
        ctr_inputs.append((*ctr_columns[-1], *split_columns))
        blocks.append(_SplitBlock(column_count + index, feature.read_array(_CtrField.BORDERS, "<f4")))

    output_count = trees.read_scalar(_TreesField.OUTPUT_COUNT, "i", 0)
    leaf_values = trees.read_array(_TreesField.LEAF_VALUES, "<f8").reshape(-1, output_count)
    bias = trees.read_array(_TreesField.MULTI_BIAS, "<f8")
    return CatBoostExport(
        column_count=column_count,
        name_by_column=name_by_column,
        hashes_by_column=hashes_by_column,
        ctr_columns=ctr_columns,
        ctr_inputs=ctr_inputs,
        conditions=_concatenate_blocks(blocks),
        tree_sizes=trees.read_array(_TreesField.SIZES, "<i4"),
        split_indices=trees.read_array(_TreesField.SPLITS, "<i4"),
        child_steps=trees.read_array(_TreesField.STEPS, "<2u2"),
        node_leaves=trees.read_array(_TreesField.NODE_LEAVES, "<u4") // output_count,
        leaf_values=leaf_values * trees.read_scalar(_TreesField.SCALE, "d", 1.0),
        leaf_weights=trees.read_array(_TreesField.LEAF_WEIGHTS, "<f8"),
        bias=bias if len(bias) else np.broadcast_to(trees.read_scalar(_TreesField.BIAS, "d", 0.0), output_count),
        metadata={item.read_string(0): item.read_string(1) for item in core.read_tables(_CoreField.METADATA)},
    )


def reorder_splits(content: bytes, order: Array) -> bytes:
    """Return a model of symmetric trees whose level i has the split of level `order[i]` of the model in `content`."""
    buffer = bytearray(content)
    trees = Table(buffer, _MESSAGE_START).read_table(_CoreField.TREES)
    # Both fields have four bytes for each level. A file may omit the second, which CatBoost then derives.
    for field in {_TreesField.SPLITS, _TreesField.REPACKED_BINS}.intersection(trees.list_fields()):
        levels = trees.read_array(field, "<u4")
        levels[:] = levels[order]
    return bytes(buffer)


class _SplitBlock(NamedTuple):
    """The consecutive split indices of one feature."""

    feature: int
    thresholds: Array
    missing_left: bool = False
    is_one_hot: bool = False


def _concatenate_blocks(blocks: list[_SplitBlock]) -> SplitConditions:
    """Return the conditions of `blocks`, followed by one for leaves, which have the split index -1."""
    features, thresholds, missing_left, is_one_hot = zip(*blocks, _SplitBlock(-1, np.zeros(1)), strict=True)
    sizes = np.array([len(block_thresholds) for block_thresholds in thresholds])
    positions = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return SplitConditions(
        feature=np.repeat(features, sizes).astype(np.int32),
        threshold=np.concatenate(thresholds, dtype=np.float64),
        missing_left=np.repeat(missing_left, sizes),
        code=np.where(np.repeat(is_one_hot, sizes), positions, -1),
    )
