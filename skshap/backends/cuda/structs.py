"""Generates CUDA struct declarations, so that the host and the device share one definition of each layout."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

C_TYPES = {
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "i64",
    "uint16": "u16",
    "uint32": "u32",
}


def declare_record(name: str, dtype: np.dtype[Any]) -> str:
    """Return the declaration of a struct with the fields of an aligned NumPy record dtype.

    A record whose size is a multiple of 16 bytes is aligned to 16, so that `load_record` can read it.
    """
    fields = []
    for field_name in dtype.names or ():
        field = dtype[field_name]
        dimensions = "".join(f"[{size}]" for size in field.shape)
        fields.append(f"  {C_TYPES[field.base.name]} {field_name}{dimensions};\n")
    alignment = "alignas(16) " if dtype.itemsize % 16 == 0 else ""
    return f"struct {alignment}{name} {{\n{''.join(fields)}}};\nstatic_assert(sizeof({name}) == {dtype.itemsize});"


class PackedArguments(NamedTuple):
    """The bytes of one `ArgumentStruct`. `values` keeps the arrays that they point to allocated."""

    data: bytes
    values: dict[str, Any]


class ArgumentStruct:
    """A struct that a kernel takes by value.

    Args:
        name: The name of the struct in CUDA.
        **field_types: The CUDA type of each field: "i64", "double" or a pointer type.
    """

    def __init__(self, name: str, /, **field_types: str) -> None:
        self.name = name
        self._field_types = field_types
        self._fields = [(field, c_type.endswith("*")) for field, c_type in field_types.items()]
        self._format = struct.Struct("".join("d" if c_type == "double" else "q" for c_type in field_types.values()))

    def declare(self) -> str:
        fields = "".join(
            f"  {c_type}{' __restrict__' * c_type.endswith('*')} {name};\n"
            for name, c_type in self._field_types.items()
        )
        return f"struct {self.name} {{\n{fields}}};\nstatic_assert(sizeof({self.name}) == {self._format.size});"

    def pack(self, **values: Any) -> PackedArguments:
        """Pack a value for every field. A pointer takes a contiguous device array, or None for a null pointer."""
        words = []
        for name, is_pointer in self._fields:
            value = values[name]
            if value is None:
                value = 0
            elif is_pointer:
                value = _get_host_address(value) if type(value) is np.ndarray else value.data.ptr
            words.append(value)
        return PackedArguments(self._format.pack(*words), values)


def _get_host_address(array: np.ndarray) -> int:
    """The device arrays of a runtime that executes kernels on the host are NumPy arrays."""
    if not array.flags.c_contiguous:
        raise ValueError(f"A kernel argument must be C-contiguous, but has the strides {array.strides}.")
    return array.ctypes.data
