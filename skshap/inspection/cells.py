"""Classifies the cells of `Explanation.data`, which is an array of objects if any feature is not a number."""

from __future__ import annotations

from decimal import Decimal
from numbers import Real

import numpy as np

from skshap.inputs.missing import is_missing
from skshap.utils.arrays import Array


def find_missing_cells(cells: Array) -> Array:
    """Return the mask of the missing values in 1-D `cells`. Among text, `Explanation.data` marks those as "nan"."""
    if cells.dtype.kind not in "OU":
        return cells != cells
    return np.fromiter(
        (cell == "nan" if isinstance(cell, str) else is_missing(cell) for cell in cells), bool, len(cells)
    )


def holds_numbers(cells: Array) -> bool:
    """Return whether every cell is a number, a Boolean or None."""
    return all(issubclass(each, Real | Decimal | np.bool_ | None) for each in list_cell_types(cells))


def list_cell_types(cells: Array) -> set[type]:
    return set(map(type, cells.flat if cells.dtype == object else cells.flat[:1]))
