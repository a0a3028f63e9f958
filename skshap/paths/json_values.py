"""Converts Python values to and from the JSON of a saved file's header.

A JSON array is a tuple. A value that JSON has no type for is the object `{"$type": tag, "value": ...}`.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from skshap.utils.arrays import Array

# The kinds of the dtypes whose bytes are stored: Booleans, numbers, times and fixed-width text.
ARRAY_KINDS = "biufmMSU"
_TAG_KEY = "$type"
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _create_bit_generator(state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"the bit generator {state['bit_generator']!r} is not one of NumPy's")
    bit_generator = getattr(np.random, state["bit_generator"])()
    bit_generator.state = state
    return bit_generator


def _create_random_state(state: dict[str, Any]) -> np.random.RandomState:
    random_state = np.random.RandomState(_create_bit_generator(state))
    random_state.set_state(state)
    return random_state


# For each tag, the function that turns the decoded "value" into the original.
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "dict": dict,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "scalar": lambda array: array[()],
    "object_array": lambda parts: np.fromiter(parts[1], object, len(parts[1])).reshape(parts[0]),
    "generator": lambda state: np.random.Generator(_create_bit_generator(state)),
    "random_state": _create_random_state,
}


def encode_value(value: Any, field_name: str, arrays: list[Array]) -> Any:
    """Return `value` in JSON's types, and append its arrays to `arrays`. `field_name` locates it in errors."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return [encode_value(item, field_name, arrays) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) and key != _TAG_KEY for key in value):
        prefix = field_name and f"{field_name}."
        return {key: encode_value(item, prefix + key, arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
        arrays.append(value)
        return {_TAG_KEY: "array", "value": len(arrays) - 1}
    tag, parts = _split_value(value, field_name)
    return {_TAG_KEY: tag, "value": encode_value(parts, field_name, arrays)}


def _split_value(value: Any, field_name: str) -> tuple[str, Any]:
    """Return the tag of `value`, and the argument from which that tag's decoder restores it."""
    match value:
        case list():
            return "list", tuple(value)
        case Mapping():
            return "dict", tuple(value.items())
        case bytes():
            return "bytes", value.hex()
        case np.datetime64() | np.timedelta64():
            return "scalar", np.array(value)
        case np.ndarray() if value.dtype == object:
            return "object_array", (value.shape, tuple(value.flat))
        # The times of pandas are subclasses, which equal the standard ones unless they have nanoseconds.
        case datetime.datetime() if getattr(value, "nanosecond", 0) == 0:
            return "datetime", value.isoformat()
        case datetime.date() if not isinstance(value, datetime.datetime):
            return "date", value.isoformat()
        case datetime.timedelta() if getattr(value, "nanoseconds", 0) == 0:
            return "timedelta", (value.days, value.seconds, value.microseconds)
        case np.random.Generator():
            return "generator", value.bit_generator.state
        case np.random.RandomState():
            return "random_state", value.get_state(legacy=False)
    raise TypeError(
        f"Cannot save the label {value!r} in {field_name}: a saved label must be a string, bytes, an integer, "
        "a float, a boolean, a date, a datetime, a timedelta, None or a tuple of those."
    )


def decode_value(value: Any, arrays: Sequence[Array]) -> Any:
    """Return the value that `encode_value` turned into `value` and `arrays`."""
    if isinstance(value, list):
        return tuple([decode_value(item, arrays) for item in value])
    if not isinstance(value, dict):
        return value
    if _TAG_KEY not in value:
        return {key: decode_value(item, arrays) for key, item in value.items()}
    if value[_TAG_KEY] == "array":
        return arrays[value["value"]]
    return _DECODERS[value[_TAG_KEY]](decode_value(value["value"], arrays))
