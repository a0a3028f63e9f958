"""The test that routes a block of rows at a split, on the features of `skshap.compiler.quantization`.

`CompiledTrees.category_sets` starts with a (first word, word count) pair per set, followed by the sets' bit words.
Each set is preceded by a word that contains only `MISSING_LEFT_CODE`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.compiler.quantization import INVALID_CODE
from skshap.compiler.records import CATEGORICAL_FLAG, COLUMN_MASK, MIRRORED_SHIFT
from skshap.jit import inline_helper
from skshap.jit.simd import compare_less_equal, get_lane_count, get_scalar_pointer, match_word_bits
from skshap.paths import TreePaths
from skshap.utils.arrays import Array


class _UnmirroredCondition(NamedTuple):
    threshold: int
    column: int


def pack_category_sets(paths: TreePaths) -> Array:
    """Return the category sets of `paths` in the layout that `route_rows` reads."""
    starts = paths.category_bounds[:-1]
    word_counts = np.diff(paths.category_bounds)
    set_count = len(starts)
    header = np.column_stack([2 * set_count + starts + np.arange(1, set_count + 1), word_counts])
    words = np.insert(paths.category_words, starts, 1 << 31) if set_count else np.zeros(1, np.uint32)
    return np.concatenate([header.ravel().astype(np.uint32), words])


@inline_helper
def copy_unmirrored(condition: Any, categorical_flag: int) -> Any:
    """Return a copy that selects the rows going left, for a loop to keep in registers.

    A constant `categorical_flag`, `CATEGORICAL_FLAG` or 0, removes a branch from `route_rows`.
    """
    return _UnmirroredCondition(condition.threshold, condition.column & COLUMN_MASK | categorical_flag)


@inline_helper
def _match_set(codes: Any, words: Any, word_count: int) -> Any:
    """Return the lanes whose code is in the set. Short sets are tested word by word, and long ones lane by lane."""
    lane_mask = np.uint64(0)
    if 4 * word_count <= get_lane_count(codes):
        for word in range(-1, word_count):
            lane_mask |= match_word_bits(codes[0], words[word], 32 * word)
        return lane_mask
    for lane in range(get_lane_count(codes)):
        code = np.int64(get_scalar_pointer(codes)[lane])
        code = code if code < 32 * word_count else np.int64(INVALID_CODE)
        lane_mask |= np.uint64((words[code >> 5] >> (code & 31) & 1) << lane)
    return lane_mask


@inline_helper
def route_rows(condition: Any, features: Any, category_sets: Any) -> Any:
    """Return the mask of the lanes that go to the split's first child. Bits past the lane count are arbitrary.

    `features` points to the first column of a block of rows, and `category_sets` is a scalar pointer.
    """
    values = features + (condition.column & COLUMN_MASK)
    if condition.column & CATEGORICAL_FLAG:
        header = 2 * condition.threshold
        left_mask = _match_set(values, category_sets + category_sets[header], np.int64(category_sets[header + 1]))
    else:
        left_mask = compare_less_equal(values[0], condition.threshold)
    return left_mask ^ np.uint64(-(condition.column >> MIRRORED_SHIFT & 1))
