"""Validates and casts the numbers of a table, on the host or on a GPU."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from numbers import Complex, Real

import numpy as np

from skshap.inputs.missing import is_missing
from skshap.inputs.rules import InputRules
from skshap.utils.arrays import AnyArray, Array, get_array_module

# Magnitudes from the first limit up round to infinity in each dtype, and those up to the second round to zero.
_OVERFLOW_LIMIT = {"float32": 2.0**128 - 2.0**103, "float64": np.inf}
_UNDERFLOW_LIMIT = {"float32": 2.0**-150, "float64": 0.0}
# Entering `np.errstate` for each cast would take a twentieth of a one-row call, so the context is prepared once.
_IGNORE_OVERFLOW = contextvars.Context()
_IGNORE_OVERFLOW.run(np.seterr, over="ignore")


def convert_objects_to_floats(values: Array, column_name: str) -> Array:
    """Return one column of Python objects as float64. Text is rejected even where it spells a number."""
    items = values.tolist()
    item_types = set(map(type, items))
    for item_type in item_types:
        if issubclass(item_type, str | bytes):
            text = next(item for item in items if type(item) is item_type)
            raise ValueError(f"Found the text {text!r} in {column_name}, which the model reads as numbers.")
        if issubclass(item_type, Complex) and not issubclass(item_type, Real):
            raise make_complex_error(column_name)
    try:
        if not all(issubclass(item_type, Real) for item_type in item_types):
            items = [np.nan if is_missing(item) else float(item) for item in items]
        return np.array(items, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"Found a value in {column_name} that is not a number: {error}") from error


def make_complex_error(location: str) -> ValueError:
    """Return the error for complex numbers in `location`, which starts with scikit-learn's message for them."""
    return ValueError(f"Complex data not supported: found complex numbers in {location}.")


def check_values(values: AnyArray, rules: InputRules, describe_column: Callable[[int], str]) -> None:
    """Raise ValueError for a NaN or infinity that the library rejects; `describe_column` names a last-axis index."""
    if not rules.rejects_values or values.dtype.kind != "f" or not values.size:
        return
    xp = get_array_module(values)
    limit = _OVERFLOW_LIMIT[rules.dtype]
    # Reductions need no working memory, however many columns there are.
    minimum, maximum = float(values.min()), float(values.max())
    if minimum != minimum:
        if not rules.allow_nan:
            column_name = describe_column(int(xp.nonzero(xp.isnan(values))[-1][0]))
            raise ValueError(f"Found NaN in {column_name}, but this model does not accept missing values.")
        if xp is np:
            minimum, maximum = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
        else:
            minimum, maximum = float(xp.nanmin(values)), float(xp.nanmax(values))
    if not rules.allow_inf and (minimum <= -limit or maximum >= limit):
        column_name = describe_column(int(xp.nonzero(values == (maximum if maximum >= limit else minimum))[-1][0]))
        raise ValueError(
            f"Found infinity or a value too large for {rules.dtype} in {column_name}, which this model does not accept."
        )


def cast_values(values: AnyArray, rules: InputRules) -> AnyArray:
    """Round `values` as the library does. The result is C-contiguous, and may be `values` itself.

    Floats on a GPU keep their dtype: CuPy would flush subnormal numbers to zero, so the kernels convert them.
    """
    if rules.integers_via_float32 is not False and values.dtype.kind != "f":
        float32_values = values.astype(np.float32)
        if rules.integers_via_float32 is None and (float32_values != values).any():
            raise ValueError("The ensemble's members round large integers differently. Convert the rows to floats.")
        values = float32_values
    if not isinstance(values, np.ndarray) and values.dtype.char in "fd":
        return values if values.flags.c_contiguous else values.copy("C")
    if values.dtype == rules.dtype and values.flags.c_contiguous and getattr(values.flags, "behaved", True):
        return values
    return round_to_dtype(values, rules.dtype)


def round_to_dtype(values: AnyArray, dtype: str) -> AnyArray:
    """Return a C-contiguous copy of `values` in `dtype`, without a warning for numbers that become infinite."""
    return _IGNORE_OVERFLOW.copy().run(values.astype, dtype, "C")


def replace_special_values(values: AnyArray, rules: InputRules, *, is_dense: bool = True) -> AnyArray:
    """Return `values` with NaN for `rules.missing_value` and, if dense, zero up to `rules.zero_threshold`."""
    if rules.missing_value is not None:
        is_sentinel = _compare_rounded(values, rules.missing_value, rules.dtype)
        values = get_array_module(values).where(is_sentinel, values.dtype.type(np.nan), values)
    if is_dense and rules.zero_threshold:
        values = values * (abs(values) > rules.zero_threshold)
    return values


def _compare_rounded(values: AnyArray, number: float, dtype: str) -> AnyArray:
    """Return where `values` equal `number` once both are rounded to `dtype`."""
    if number:
        return values.astype(dtype, copy=False) == np.dtype(dtype).type(number)
    # CuPy's float32 comparisons cannot tell subnormal numbers from zero, so the bits are compared.
    return values.view(np.uint32) << 1 == 0 if values.dtype == np.float32 else abs(values) <= _UNDERFLOW_LIMIT[dtype]
