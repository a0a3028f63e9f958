"""Recognises missing values in all their forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.utils.arrays import AnyArray

_MISSING_TYPE_NAMES = frozenset(["NoneType", "NAType", "NaTType", "MaskedConstant"])


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, `numpy.ma.masked`, or pandas' NA or NaT."""
    return type(value).__name__ in _MISSING_TYPE_NAMES or value != value


def fill_masked(array: AnyArray) -> AnyArray:
    """Return a masked `array` as a plain one with NaN for its masked entries, and any other array as it is."""
    if not isinstance(array, np.ma.MaskedArray):
        return array
    values = array.data.astype(object) if array.dtype.kind in "US" else array.data
    return np.where(np.ma.getmaskarray(array), np.nan, values)
