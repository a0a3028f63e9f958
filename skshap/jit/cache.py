"""Compiled kernels on disk: those in the wheel, and those that earlier processes compiled.

An entry is the file <root>/<toolchain>/<level or target>/<kernel name>-<fingerprint>.nbc. Its path determines its
content, so there is no index, and concurrent writers can only replace an entry with an equivalent one.
"""

from __future__ import annotations

import contextlib
import functools
import uuid
import zlib
from collections.abc import Iterator, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from numba import config

from skshap.jit.numba_internals import user_cache_dir
from skshap.jit.target import (
    compute_register_bytes,
    get_register_bytes,
    get_target_name,
    get_toolchain_name,
    list_host_levels,
)


class KernelCache:
    """A missing, corrupt or unwritable entry is never an error.

    Args:
        directories: The directories to read from and to write to.
        precompiled_directory: A read-only directory that is searched first.
    """

    def __init__(self, directories: Sequence[Path], precompiled_directory: Traversable | None = None) -> None:
        self.directories = directories
        self._search_path = [*filter(None, [precompiled_directory]), *directories]

    def iter_entries(self, name: str) -> Iterator[bytes]:
        """Yield each intact copy of the entry `name`. The checksum of zlib detects the others."""
        for directory in self._search_path:
            with contextlib.suppress(OSError, zlib.error):
                yield zlib.decompress((directory / f"{name}.nbc").read_bytes())

    def write_entry(self, name: str, data: bytes) -> bool:
        """Store `data` atomically in each writable directory, and return whether there was one."""
        compressed = zlib.compress(data)
        is_written = False
        for directory in self.directories:
            temporary_path = directory / f"{uuid.uuid4().hex}.tmp"
            try:
                directory.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(compressed)
                temporary_path.replace(directory / f"{name}.nbc")
                is_written = True
            except OSError:
                with contextlib.suppress(OSError):
                    temporary_path.unlink()
        return is_written


@functools.cache
def get_default_cache() -> KernelCache:
    """Return the wheel's kernels, followed by `NUMBA_CACHE_DIR`, or else by the package's and the user's cache.

    The package's cache serves all users of an installation, and the user's cache all of that user's environments.
    """
    roots = [Path(__file__).parent / "__pycache__", Path(user_cache_dir("skshap", appauthor=False))]
    if config.CACHE_DIR:
        roots = [Path(config.CACHE_DIR) / "skshap"]
    level = _find_precompiled_level()
    directories = [root.absolute() / get_toolchain_name() / get_target_name() for root in roots]
    return KernelCache(directories, None if level is None else _get_precompiled_directory(level))


def get_kernel_register_bytes() -> int:
    """Return the width of the registers that the kernels use. The wheel's level may be below the processor's."""
    level = _find_precompiled_level()
    return get_register_bytes() if level is None else compute_register_bytes(level, "")


def _get_precompiled_directory(level: str) -> Traversable:
    return resources.files(__package__) / "precompiled" / get_toolchain_name() / level


@functools.cache
def _find_precompiled_level() -> str | None:
    """Return the highest level that the wheel holds and this processor runs."""
    return next((level for level in list_host_levels() if _get_precompiled_directory(level).is_dir()), None)
