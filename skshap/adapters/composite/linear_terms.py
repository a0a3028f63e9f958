"""A linear function of input columns, written as trees so that every algorithm and link applies to it.

Each term is expanded in a balanced radix, whose digits are signed. A digit is one feature, and one tree that returns
its value. The leading digits of a small number are zero, so the wide range causes no cancellation.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.adapters.composite.expressions import Expression, TreeSource
from skshap.adapters.composite.responses import Member
from skshap.adapters.wrappers.steps import DerivedColumns
from skshap.inputs import InputRules
from skshap.paths import TreePaths
from skshap.utils.arrays import Array
from skshap.utils.tables import is_sparse

# A larger radix gives fewer features to read and to quantize, but more splits.
_RADIX = 27
_MAX_DIGIT = _RADIX // 2
# In units of the typical output, the digits cover terms up to 3,280 and resolve them to 2e-11.
_DIGIT_VALUES = 3.0**-22 * _RADIX ** np.arange(10)[::-1]
_MAX_TERM = _MAX_DIGIT * _DIGIT_VALUES.sum()
# The trees' magnitude is far above the terms', so this allows for float32 arithmetic in the model.
_PRECISION = 1e-10


class DigitExpansion(DerivedColumns):
    """Gives the digits of each input column times its entry of `factors`."""

    def __init__(self, factors: Array) -> None:
        super().__init__(len(factors), np.repeat(np.arange(len(factors)), len(_DIGIT_VALUES)))
        self.factors = factors

    def transform(self, X: Any) -> Array:
        from sklearn.utils import check_array

        values = check_array(X.toarray() if is_sparse(X) else X, dtype=np.float64, input_name="X")
        terms = values * self.factors
        if (is_outside := abs(terms) >= _MAX_TERM).any():
            row, column = np.argwhere(is_outside)[0]
            raise ValueError(
                f"With passthrough=True, the value {values[row, column]:g} in column {column} adds more than "
                f"{_MAX_TERM:,.0f} times the typical prediction, which is outside the supported range."
            )
        remainders = np.rint(terms / _DIGIT_VALUES[-1])
        digits = np.empty((len(_DIGIT_VALUES), *terms.shape), np.float32)
        for index in reversed(range(len(digits))):  # All these numbers are integers below 2**53, so this is exact.
            quotients = np.rint(remainders / _RADIX)
            digits[index] = remainders - _RADIX * quotients
            remainders = quotients
        return digits.transpose(1, 2, 0).reshape(len(values), -1)


def convert_linear_terms(member: Member, matrix: Array, typical_output: float) -> Expression:
    """Return the product of the (outputs, columns) `matrix` and the input of `member`."""
    factors = abs(matrix).max(axis=0) / typical_output
    source = TreeSource(_build_digit_trees(len(factors)), (*member.steps, DigitExpansion(factors)), _PRECISION)
    return member.add_source(source).transform(matrix / np.where(factors > 0, factors, 1))


def _build_digit_trees(column_count: int) -> TreePaths:
    """Return the trees whose output j is the number that the digits of column j represent. They have no covers."""
    tree_count = column_count * len(_DIGIT_VALUES)
    left, right, threshold, digit = np.array(_list_search_nodes(-_MAX_DIGIT, _MAX_DIGIT, 0)).T
    return TreePaths(
        left=np.tile(left.astype(np.int32), tree_count),
        right=np.tile(right.astype(np.int32), tree_count),
        feature=np.repeat(np.arange(tree_count), len(digit)),
        threshold=np.tile(threshold, tree_count),
        value=np.tile(np.outer(_DIGIT_VALUES, digit).ravel(), column_count),
        cover=np.zeros(0),
        tree_bounds=len(digit) * np.arange(tree_count + 1),
        tree_output=np.repeat(np.arange(column_count), len(_DIGIT_VALUES)),
        offset=np.zeros(column_count),
        inputs=InputRules(tree_count, dtype="float32"),
    )


def _list_search_nodes(low: int, high: int, root: int) -> list[tuple[int, int, float, int]]:
    """Return the (left, right, threshold, value) nodes, numbered from `root`, of a tree with a leaf per digit."""
    if low == high:
        return [(-1, -1, 0.0, low)]
    middle = (low + high) // 2
    left_nodes = _list_search_nodes(low, middle, root + 1)
    right_root = root + 1 + len(left_nodes)
    return [(root + 1, right_root, middle + 0.5, 0), *left_nodes, *_list_search_nodes(middle + 1, high, right_root)]
