"""Converts one column of `Explanation.data` to the coordinates of an axis or a color scale."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from skshap.explainers.cohorts import factorize_labels
from skshap.inspection.cells import find_missing_cells, holds_numbers, list_cell_types
from skshap.utils.arrays import Array
from skshap.utils.plotting import convert_durations, holds_durations

if TYPE_CHECKING:
    from matplotlib.axis import Axis


@dataclass(frozen=True)
class Column:
    """
    Attributes:
        name: The label of the axis.
        coordinates: For each row a number, a matplotlib date or an index into `categories`; NaN if it has none.
        categories: The labels of a column that holds neither numbers nor dates.
        is_date: Whether the column holds dates.
        is_integer: Whether all its numbers are whole.
        missing_label: The description of the rows without a coordinate.
    """

    name: str
    coordinates: Array
    categories: list[str] = field(default_factory=list)
    is_date: bool = False
    is_integer: bool = False
    missing_label: str = "missing"

    @property
    def is_missing(self) -> Array:
        return np.isnan(self.coordinates)

    def format_axis(self, axis: Axis) -> None:
        """Set the ticks of an axis that shows the numbers or dates of this column."""
        from matplotlib import dates, ticker

        if self.is_date:
            locator = dates.AutoDateLocator(minticks=3, maxticks=9)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif self.is_integer:
            axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def read_column(cells: Array, name: str, max_categories: int) -> Column:
    """Return the column of the 1-D `cells`. Beyond `max_categories` categories, the rarest are merged into one."""
    from matplotlib.dates import date2num

    is_present = ~find_missing_cells(cells)
    present = cells[is_present]
    cell_types = list_cell_types(present)
    coordinates = np.full(len(cells), np.nan)
    if holds_durations(present):
        coordinates[is_present], unit = convert_durations(present)
        return Column(f"{name} ({unit})", coordinates)
    if not cell_types or (holds_numbers(present) and not cell_types <= {bool, np.bool_}):
        coordinates[is_present] = present
        is_infinite = np.isinf(coordinates)
        coordinates[is_infinite] = np.nan
        is_integer = not (coordinates % 1 > 0).any()
        return Column(
            name, coordinates, is_integer=is_integer, missing_label="not finite" if is_infinite.any() else "missing"
        )
    indices, labels, _ = factorize_labels(present)
    if all(issubclass(each, datetime.date | np.datetime64) or hasattr(each, "to_timestamp") for each in cell_types):
        coordinates[is_present] = date2num([_convert_date(label) for label in labels])[indices]
        return Column(name, coordinates, is_date=True)
    categories = [str(label) for label in labels]
    if len(categories) > max_categories:
        retained = np.sort(np.argsort(-np.bincount(indices), kind="stable")[: max_categories - 1])
        merged_indices = np.full(len(categories), len(retained))
        merged_indices[retained] = np.arange(len(retained))
        indices = merged_indices[indices]
        categories = [*(categories[index] for index in retained), f"({len(categories) - len(retained)} others)"]
    coordinates[is_present] = indices
    return Column(name, coordinates, categories)


def _convert_date(value: Any) -> np.datetime64:
    """Return a date, the start of a pandas period, or a time as the clock of its own time zone shows it."""
    value = value.to_timestamp() if hasattr(value, "to_timestamp") else value
    return np.datetime64(value.replace(tzinfo=None) if isinstance(value, datetime.datetime) else value, "us")
