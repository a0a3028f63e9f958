"""The grid of one column. For numbers and labels it equals that of scikit-learn."""

from __future__ import annotations

import datetime
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np

from skshap.inputs.missing import is_missing
from skshap.inputs.values import convert_objects_to_floats
from skshap.utils.arrays import Array
from skshap.utils.fixes import compute_grid_percentiles


class GridSettings(NamedTuple):
    resolution: int
    percentiles: tuple[float, float]


class FeatureGrid(NamedTuple):
    """The values to which one column is set.

    Attributes:
        column: The index of the column.
        values: The sorted values. A missing value is last.
        source_rows: For each value, a row in which the column holds it. None for evenly spaced numbers.
        is_categorical: Whether the values are labels.
    """

    column: int
    values: Array
    source_rows: Array | None
    is_categorical: bool


def build_feature_grid(column: int, cells: Array, is_categorical: bool, settings: GridSettings) -> FeatureGrid:
    """Return the grid for the `cells` of a column. Text is categorical whatever `is_categorical` is."""
    values, source_rows = _find_distinct_objects(cells) if cells.dtype == object else (np.unique(cells), None)
    is_date = _holds_only(values, "mM", datetime.date | datetime.timedelta)
    is_categorical |= cells.dtype == bool or not (is_date or _holds_only(values, "fiu", Real | Decimal))
    is_reduced = not is_categorical and len(values) >= settings.resolution
    if is_reduced and not is_date:
        return FeatureGrid(column, _space_numbers(convert_to_floats(cells), settings), None, False)
    if source_rows is None:
        source_rows = np.empty(len(values), np.intp)
        source_rows[values.searchsorted(cells)] = np.arange(len(cells))
    selected = _select_dates(cells, values, settings) if is_reduced else slice(None)
    return FeatureGrid(column, values[selected], source_rows[selected], is_categorical)


def convert_to_floats(cells: Array, dtype: type = np.float64) -> Array:
    """Return a copy of numeric `cells` as floats. Integers become `dtype`, and floats keep their own."""
    if cells.dtype == object:
        return convert_objects_to_floats(cells, "X")
    return cells.astype(cells.dtype if cells.dtype.kind == "f" else dtype)


def _holds_only(values: Array, dtype_kinds: str, value_type: type | object) -> bool:
    if values.dtype != object:
        return values.dtype.kind in dtype_kinds
    return all(isinstance(value, value_type) or is_missing(value) for value in values)  # type: ignore[arg-type]


def _find_distinct_objects(cells: Array) -> tuple[Array, Array]:
    """Return the sorted distinct values, with one entry for all missing values, and a row that holds each."""
    row_by_value = dict(zip(cells.tolist(), range(len(cells)), strict=True))
    values = [value for value in row_by_value if not is_missing(value)]
    values.sort(key=lambda value: (isinstance(value, str), value))
    source_rows = [row_by_value[value] for value in values]
    if len(values) < len(row_by_value):
        source_rows.append(next(row for value, row in row_by_value.items() if is_missing(value)))
        values.append(np.nan)
    return np.fromiter(values, object, len(values)), np.array(source_rows)


def _space_numbers(numbers: Array, settings: GridSettings) -> Array:
    """Return evenly spaced numbers between the percentiles, or over the whole range if those are equal."""
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return np.zeros(1)
    low, high = compute_grid_percentiles(numbers, settings.percentiles)
    if low == high:
        low, high = numbers.min(), numbers.max()
    return np.linspace(low, high, settings.resolution, dtype=np.float64)


def _select_dates(cells: Array, dates: Array, settings: GridSettings) -> Array:
    """Return evenly spaced indices of the distinct `dates` between the percentiles of `cells`."""
    dates = dates[:-1] if is_missing(dates[-1]) else dates
    ranks = dates.searchsorted(cells[[not is_missing(cell) for cell in cells]])
    low, high = np.quantile(ranks, settings.percentiles)
    return np.unique(np.linspace(low, high, settings.resolution).round().astype(np.intp))
