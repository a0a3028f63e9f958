"""Reads the tables of a FlatBuffers message. A field is identified by its position in the schema."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from skshap.utils.arrays import Array


class Table:
    """The table that the offset stored at `reference` points to. A corrupt `buffer` raises `ValueError`."""

    def __init__(self, buffer: bytes | bytearray, reference: int) -> None:
        self._buffer = buffer
        self._position = self._follow_reference(reference)
        vtable = self._position - self._unpack("i", self._position)[0]
        (vtable_bytes,) = self._unpack("H", vtable)
        # An absent field has the offset 0, or lies beyond the end of the vtable.
        self._field_offsets = self._unpack(f"{vtable_bytes // 2}H", vtable)[2:]

    def list_fields(self) -> list[int]:
        """Return the fields that are present."""
        return [field for field, offset in enumerate(self._field_offsets) if offset]

    def read_scalar(self, field: int, format_character: str, default: Any) -> Any:
        position = self._find_field(field)
        return self._unpack(format_character, position)[0] if position else default

    def read_array(self, field: int, dtype: str | np.dtype[Any]) -> Array:
        """Return a view of a vector of scalars or structs."""
        start, length = self._find_vector(field)
        return np.frombuffer(self._buffer, dtype, length, start)

    def read_string(self, field: int) -> str:
        return self.read_array(field, "u1").tobytes().decode()

    def read_table(self, field: int) -> Table:
        if not (position := self._find_field(field)):
            raise ValueError(f"The table at byte {self._position} lacks field {field}.")
        return Table(self._buffer, position)

    def read_tables(self, field: int) -> list[Table]:
        start, length = self._find_vector(field)
        return [Table(self._buffer, start + 4 * index) for index in range(length)]

    def _find_field(self, field: int) -> int:
        offset = self._field_offsets[field] if field < len(self._field_offsets) else 0
        return offset and self._position + offset

    def _find_vector(self, field: int) -> tuple[int, int]:
        """Return the position of the first item, and the number of items."""
        if not (reference := self._find_field(field)):
            return 0, 0
        position = self._follow_reference(reference)
        return position + 4, self._unpack("I", position)[0]

    def _follow_reference(self, reference: int) -> int:
        return reference + self._unpack("I", reference)[0]

    def _unpack(self, format_string: str, position: int) -> tuple[Any, ...]:
        try:
            return struct.unpack_from("<" + format_string, self._buffer, position)
        except struct.error as error:
            raise ValueError(f"Byte {position} is outside of a message of {len(self._buffer)} bytes.") from error
