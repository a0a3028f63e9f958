"""Small array helpers shared by every layer."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]
# A NumPy array, or a CuPy array on a GPU.
type AnyArray = Any

# The arrays passed to `make_read_only`, by `id`. The writeable flag alone does not prove immutability: a read-only
# array can be a view of a writeable array, a buffer or a memory map.
_IMMUTABLE_ARRAYS: WeakValueDictionary[int, Array] = WeakValueDictionary()


def get_array_module(array: AnyArray) -> Any:
    """Return the module that `array` belongs to: NumPy or CuPy."""
    if isinstance(array, np.ndarray):
        return np
    import cupy

    return cupy


def to_host(array: AnyArray) -> Array:
    """Return a NumPy array unchanged, and a CuPy array as a copy in host memory."""
    return array if isinstance(array, np.ndarray) else array.get()


def make_read_only(array: Array) -> Array:
    """Declare `array` immutable, so that `copy_read_only` shares it. No other reference may write to its memory."""
    array.flags.writeable = False
    _IMMUTABLE_ARRAYS[id(array)] = array
    return array


def copy_read_only(values: Any, dtype: DTypeLike) -> Array:
    """Return `values` as an immutable C-contiguous array. Only a result of `make_read_only` can skip the copy."""
    if id(values) in _IMMUTABLE_ARRAYS and values.dtype == dtype:
        flags = values.flags
        if flags.c_contiguous and flags.aligned and not flags.writeable:
            return values
    return make_read_only(np.array(values, dtype, order="C"))


def compute_offsets(sizes: Any) -> Array:
    """Return the CSR offsets of `sizes`: item i of their concatenation spans `offsets[i]:offsets[i + 1]`."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def floor_to_float32(values: Array) -> Array:
    """Return the largest float32 that is not above each value, so that `x <= value` is unchanged for a float32 x."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
        return np.where(rounded > values, np.nextafter(rounded, np.float32(-np.inf)), rounded)
