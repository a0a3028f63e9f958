"""The container of a saved file, for any format version and any content.

    magic (8 bytes) | version (uint32) | header size (uint32) | header | data | SHA-256

The integers are little-endian. The header and each block of the data are padded to a multiple of 8 bytes. The digest
covers all preceding bytes.
"""

from __future__ import annotations

import hashlib
import io
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, SupportsInt

type File = str | os.PathLike[str] | IO[bytes]

FORMAT_VERSION = 2
DEFAULT_MAX_BYTES = 8 * 2**30
ALIGNMENT = 8
_MAGIC = b"\x89SKSHAP\n"
_PREFIX = struct.Struct("<8sII")
_DIGEST_SIZE = 32
_READ_BYTES = 2**18


class Container(NamedTuple):
    """The parts of a file whose checksum has been verified."""

    version: int
    header: bytes
    data: memoryview


def get_file_name(file: File) -> str:
    """Return the text that stands for `file` in error messages."""
    name = file if _is_path(file) else getattr(file, "name", None)
    return os.fsdecode(name) if _is_path(name) else f"The {type(file).__name__}"  # type: ignore[arg-type]


def _is_path(file: Any) -> bool:
    return isinstance(file, str | os.PathLike)


def _check_stream(stream: Any, method: str) -> None:
    is_text = isinstance(stream, io.TextIOBase)
    if is_text or not hasattr(stream, method):
        actual = "a file in text mode" if is_text else type(stream).__name__
        raise TypeError(f"file must be a path, or a binary file to {method}, not {actual}.")


def write_container(file: Any, header: bytes, blocks: Iterable[bytes]) -> None:
    """Write `header` and the data `blocks` to a path, atomically, or to a binary file at its current position."""
    chunks = _iter_chunks(header, blocks)
    if not _is_path(file):
        _check_stream(file, "write")
        for chunk in chunks:
            file.write(chunk)
        return
    try:
        if os.path.exists(file) and not os.path.isfile(file):  # A pipe or a device must not be replaced.
            with open(file, "wb") as stream:
                stream.writelines(chunks)
        else:
            _write_atomically(Path(os.path.realpath(file)), chunks)
    except OSError as error:  # It names the temporary file, or no file.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(file)) from error


def _write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    temporary_path = path.with_name(f".{os.urandom(16).hex()}.tmp")
    try:
        with temporary_path.open("xb") as stream:
            if path.exists():
                temporary_path.chmod(path.stat().st_mode)
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _iter_chunks(header: bytes, blocks: Iterable[bytes]) -> Iterator[bytes]:
    header += b" " * (-len(header) % ALIGNMENT)
    chunk = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header)) + header
    digest = hashlib.sha256(chunk)
    yield chunk
    for block in blocks:
        for chunk in (block, bytes(-len(block) % ALIGNMENT)):
            digest.update(chunk)
            yield chunk
    yield digest.digest()


def read_container(file: Any, max_bytes: int) -> Container:
    """Read and verify the file at a path, or a binary file from its current position to its end."""
    if not isinstance(max_bytes, SupportsInt):
        raise TypeError(f"max_bytes must be a number, not {max_bytes!r}.")
    if not _is_path(file):
        _check_stream(file, "read")
        return _read_stream(file, get_file_name(file), max_bytes)
    with open(file, "rb") as stream:
        _check_size(os.fstat(stream.fileno()).st_size, get_file_name(file), max_bytes)
        return _read_stream(stream, get_file_name(file), max_bytes)


def _check_size(size: int, name: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(f"{name} is over the limit of {max_bytes:,} bytes. Raise max_bytes to load it.")


def _read_stream(stream: IO[bytes], name: str, max_bytes: int) -> Container:
    content = bytearray()
    while len(content) < _PREFIX.size and (chunk := stream.read(_PREFIX.size - len(content))):
        content += chunk
    if not content.startswith(_MAGIC) or len(content) < _PREFIX.size:
        raise ValueError(f"{name} is not a file written by skshap's save, or is truncated.")
    _, version, header_size = _PREFIX.unpack(content)
    if version > FORMAT_VERSION:
        raise ValueError(f"{name} has format {version}, newer than this skshap's {FORMAT_VERSION}. Upgrade skshap.")
    while chunk := stream.read(_READ_BYTES):
        _check_size(len(content) + len(chunk), name, max_bytes)
        content += chunk
    body = memoryview(content)[:-_DIGEST_SIZE]
    if hashlib.sha256(body).digest() != content[-_DIGEST_SIZE:]:
        raise ValueError(f"{name} is truncated or altered: its checksum does not match.")
    data_start = _PREFIX.size + header_size
    return Container(version, bytes(body[_PREFIX.size : data_start]), body[data_start:])
