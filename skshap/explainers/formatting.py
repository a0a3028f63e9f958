"""The text that describes an explainer. It never contains background rows or their weights."""

from __future__ import annotations

from typing import Any

from skshap.explainers.background import is_shap_summary
from skshap.explainers.dask_collections import is_dask_frame


def get_table_shape(table: Any) -> tuple[int | None, ...]:
    """Return the shape of any container without reading its rows. An unknown length is None."""
    if is_shap_summary(table):
        table = getattr(table, "data", None)
    if is_dask_frame(table):
        return (None, *table._meta.shape[1:])
    if hasattr(table, "shape"):
        return tuple(int(length) if length == length else None for length in table.shape)
    if hasattr(table, "num_row"):
        return table.num_row(), table.num_col()
    if isinstance(table, dict):
        return (1, len(table))
    if not isinstance(table, list | tuple):
        return (None,)
    return (len(table), len(table[0])) if table and isinstance(table[0], list | tuple | dict) else (len(table),)


def describe_table(table: Any) -> str:
    """Return the type and the shape of `table`."""
    return f"<{type(table).__name__} of shape {get_table_shape(table)}>"


def format_explainer(explainer: Any, model_name: str, unit: str | None, background_shape: Any) -> str:
    """Return the `repr` of `explainer`. A field that is None is omitted."""
    fields = {"unit": unit, "background": background_shape}
    arguments = [f"model={model_name}", *(f"{name}={value!r}" for name, value in fields.items() if value is not None)]
    return f"{type(explainer).__name__}({', '.join(arguments)})"
