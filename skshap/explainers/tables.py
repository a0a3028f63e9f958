"""Builds the tables that the summaries and the inspection functions return."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas

type Table = pandas.DataFrame | np.recarray


def create_table(columns: dict[str, Any], index: dict[str, Any] | None = None, unit: str | None = None) -> Table:
    """Return a pandas data frame with the levels `index`, and `unit` in its `attrs`.

    Without pandas, return a record array whose first fields are those levels.
    """
    index = index or {}
    if importlib.util.find_spec("pandas") is None:
        fields = index | columns
        return np.rec.fromarrays([np.asarray(values) for values in fields.values()], names=list(fields))
    import pandas

    levels = [pandas.Index(labels, name=name, tupleize_cols=False) for name, labels in index.items()]
    labels = pandas.MultiIndex.from_arrays(levels) if len(levels) > 1 else next(iter(levels), None)
    # pandas infers no type for a column of text that has no entries, and Parquet would store it without one.
    columns = {name: pandas.array(each, "string") if _is_blank(each) else each for name, each in columns.items()}
    table = pandas.DataFrame(columns, index=labels, copy=False)
    if unit is not None:
        table.attrs["unit"] = unit
    return table


def _is_blank(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == object and all(cell is None for cell in column)
