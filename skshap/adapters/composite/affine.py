"""Recognizes affine functions, such as linear models and scalers, by evaluating them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from skshap.adapters.predictors import get_library_lock
from skshap.utils.arrays import Array

# A long step keeps the digits of a small slope beside a large offset.
_STEP = 2.0**40
_MAX_BATCH_ROWS = 256
_PROBE_MAGNITUDES = np.geomspace(1e-6, 1e12, 256)
_RELATIVE_TOLERANCE = 1e-12


def evaluate_function(function: Callable[[Array], Any], rows: Array) -> Array:
    """Return the (rows, outputs) result of `function` for a copy of `rows`, without warnings about its input."""
    with get_library_lock(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return np.asarray(function(rows.copy()), np.float64).reshape(len(rows), -1)


@np.errstate(all="ignore")
def find_affine_map(function: Callable[[Array], Any], column_count: int) -> tuple[Array, Array] | None:
    """Return (matrix, offset) such that `function(X)` is `X @ matrix.T + offset`, or None if there are none.

    `function` is compared with that map on rows of both signs and of every magnitude.
    """
    rng = np.random.default_rng(0)
    probes = _PROBE_MAGNITUDES[:, None] * rng.normal(size=(len(_PROBE_MAGNITUDES), column_count))
    try:
        expected = evaluate_function(function, probes)
        offset = evaluate_function(function, np.zeros((1, column_count)))[0]
        columns = [
            evaluate_function(function, _STEP * np.eye(min(_MAX_BATCH_ROWS, column_count - start), column_count, start))
            for start in range(0, column_count, _MAX_BATCH_ROWS)
        ]
    except (ValueError, ArithmeticError):  # An affine function is defined for every row of numbers.
        return None
    matrix = (np.concatenate(columns) - offset).T / _STEP
    tolerance = _RELATIVE_TOLERANCE * (abs(probes) @ abs(matrix.T) + column_count * abs(offset))
    is_affine = np.isfinite(tolerance).all() and (abs(probes @ matrix.T + offset - expected) <= tolerance).all()
    return (matrix, offset) if is_affine else None
