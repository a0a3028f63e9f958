"""Recognizes Dask collections without importing Dask."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.utils.classes import is_instance


def is_dask_collection(X: Any) -> bool:
    """Return whether `X` is a Dask array or data frame, or an xarray that wraps a Dask array."""
    # An xarray has this method even if its data is in memory.
    return hasattr(type(X), "__dask_graph__") and (not is_instance(X, "xarray.DataArray") or X.chunks is not None)


def is_dask_frame(X: Any) -> bool:
    """Return whether `X` is a Dask data frame or series."""
    return is_instance(X, "dask.DataFrame", "dask.Series")


def compute_if_dask(X: Any) -> Any:
    """Return `X` in memory."""
    return X.compute() if is_dask_collection(X) else X


def reject_dask(**tables: Any) -> None:
    """Raise for a Dask collection among `tables`. Computed one by one, shuffled collections differ in their order."""
    for parameter, table in tables.items():
        if is_dask_collection(table):
            raise TypeError(
                f"{parameter} must be in memory, but is a Dask {type(table).__name__}. Call compute() on the frame "
                "that holds the rows and their labels, and select from the result."
            )


def get_table_metadata(X: Any) -> Any:
    """Return `X` itself, or for a Dask collection a table in memory that has its columns and no rows."""
    if not is_dask_collection(X):
        return X
    if X.ndim != 2 or not (is_dask_frame(X) or np.isfinite(X.shape[1])):
        raise ValueError(
            f"A Dask X must have two dimensions and a known number of columns, but it has {X.ndim} dimension(s). "
            "For an array of unknown shape, call compute_chunk_sizes()."
        )
    return X._meta if is_dask_frame(X) else np.empty((0, X.shape[1]), X.dtype)
