"""The operations that `FrameReader` needs from a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from skshap.inputs.missing import is_missing
from skshap.utils.arrays import Array

NUMBERS, CATEGORIES, TEXT, OBJECTS = KINDS = "numbers", "categories", "text", "objects"
# Up to this many cells, listing them all is quicker than a library's operations on columns.
MAX_LISTED_CELLS = 2048


class Factors(NamedTuple):
    """A column as `values[indices]`, where the index -1 is a missing value."""

    indices: Array
    values: list[Any]


def factorize_list(values: list[Any]) -> Factors:
    """Factorize `values`. Only text is merged, because 1, 1.0 and True are equal but can be different labels."""
    if set(map(type, values)) == {str}:
        index_by_text = {text: index for index, text in enumerate(dict.fromkeys(values))}
        return Factors(np.fromiter(map(index_by_text.get, values), np.intp, len(values)), list(index_by_text))
    return Factors(np.array([-1 if is_missing(value) else row for row, value in enumerate(values)]), values)


def infer_kind(values: Any) -> str:
    """Return the kind of a column of Python objects."""
    value_types = set(map(type, values))
    if any(issubclass(value_type, str) for value_type in value_types):
        return TEXT
    return NUMBERS if all(issubclass(value_type, Real) for value_type in value_types) else OBJECTS


def get_narwhals_kind(dtype: Any) -> str:
    """Return the kind of a column with a narwhals `dtype`."""
    if dtype.is_numeric() or dtype == nw.Boolean or dtype == nw.Unknown:
        return NUMBERS
    if dtype == nw.Categorical or dtype == nw.Enum:
        return CATEGORIES
    return TEXT if dtype == nw.String else str(dtype)


class Batch(ABC):
    """The values of some consecutive rows of a table."""

    @abstractmethod
    def read_numbers(self, columns: Array) -> Array:
        """Return (rows, len(columns)) floats, with NaN for missing values."""

    @abstractmethod
    def factorize(self, column: int) -> Factors:
        """Return one column as indices into its values."""

    @abstractmethod
    def find_none(self, column: int) -> Array:
        """Return the mask of the rows that hold None, as opposed to NaN, in one column."""


class Table(ABC):
    """A table with labelled columns.

    Attributes:
        source: The frame, or an object array for a table that no frame library holds.
        labels: The column labels.
        names: The labels as text; None for columns that are numbered 0, 1, ...
        holds_labels: Whether numbers in a categorical column are certainly labels, even without a categorical dtype.
    """

    source: Any
    labels: tuple[Hashable, ...]
    names: tuple[str, ...] | None
    shape: tuple[int, int]
    is_single_row = False
    holds_labels = False

    @property
    @abstractmethod
    def kinds(self) -> list[str]:
        """One of `KINDS` for each column, or the name of a dtype that holds neither numbers nor text."""

    @abstractmethod
    def slice_rows(self, start: int, stop: int) -> Batch:
        """Return the rows `start:stop`."""

    def has_few_cells(self, row_count: int) -> bool:
        """Return whether `row_count` rows are quicker to read cell by cell."""
        return row_count * self.shape[1] <= MAX_LISTED_CELLS

    def read_frame_codes(self, column: int, start: int, stop: int) -> Array | None:
        """Return a categorical column's own codes, with -1 for missing values; None unless its dtype fixes them."""
        return None

    @abstractmethod
    def get_schema(self) -> tuple[Any, ...]:
        """Return one key for the container, names and dtypes, and one for each column's category set."""

    @abstractmethod
    def take_rows(self, row_indices: Array) -> Any:
        """Return a copy of some rows in the container of `source`, or None if that is no frame."""

    def take_cells(self, row_indices: Array) -> Array:
        """Return some rows as an object array."""
        frame = nw.from_native(self.take_rows(row_indices), eager_only=True)
        return stack_lists([series.to_list() for series in frame.iter_columns()], len(row_indices))


def stack_lists(columns: list[list[Any]], row_count: int) -> Array:
    """Return the object array whose columns are `columns`."""
    cells = np.empty((row_count, len(columns)), object)
    for index, values in enumerate(columns):
        cells[:, index] = np.fromiter(values, object, row_count)
    return cells


class CellBatch(Batch):
    """Rows as an array of Python objects, whichever library they came from."""

    def __init__(self, cells: Array) -> None:
        self.cells = cells

    def read_numbers(self, columns: Array) -> Array:
        cells = self.cells.take(columns, axis=1)
        try:
            return cells.astype(np.float64)
        except TypeError:  # NumPy cannot convert pd.NA.
            return np.array([[np.nan if is_missing(cell) else cell for cell in row] for row in cells], np.float64)

    def factorize(self, column: int) -> Factors:
        return factorize_list(self.cells[:, column].tolist())

    def find_none(self, column: int) -> Array:
        return np.array([cell is None for cell in self.cells[:, column]], bool)


class CellTable(Table):
    """A table whose `source` is an array of Python objects, so that its columns have no dtypes."""

    _kinds: list[str]

    @property
    def kinds(self) -> list[str]:
        return self._kinds

    def slice_rows(self, start: int, stop: int) -> Batch:
        return CellBatch(self.source[start:stop])

    def get_schema(self) -> tuple[Any, ...]:
        # The kinds are left out, since they change from row to row with each missing value.
        return ((type(self), self.labels),)

    def take_rows(self, row_indices: Array) -> None:
        return None

    def take_cells(self, row_indices: Array) -> Array:
        return self.source[row_indices]
