"""Compiles kernels with NVRTC. This needs no GPU."""

from __future__ import annotations

import functools
from typing import Any

from cuda.core import Program, ProgramOptions
from cuda.core.utils import FileStreamProgramCache

from skshap.backends.cuda.source import KernelVariant


@functools.cache
def _open_disk_cache() -> Any:
    """Return cuda.core's cache in the user's cache directory, or None if that is missing or not writable."""
    try:
        return FileStreamProgramCache()
    except (OSError, RuntimeError):  # `Path.home` raises RuntimeError for a user without a home directory.
        return None


def compile_cubin(variant: KernelVariant, architecture: str) -> Any:
    """Return the `ObjectCode` of `variant` for an architecture such as "sm_90"."""
    options = ProgramOptions(arch=architecture, std="c++17", name=f"{variant.kernel.name}.cu")
    program = Program(variant.generate_source(), "c++", options)
    try:
        return program.compile("cubin", cache=_open_disk_cache())
    except OSError:  # The cache directory exists, but is read-only or full.
        return program.compile("cubin")
