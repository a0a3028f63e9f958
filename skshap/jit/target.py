"""The instruction set that Numba compiles for."""

from __future__ import annotations

import functools
import hashlib
import platform
from importlib.machinery import EXTENSION_SUFFIXES

import llvmlite
import numba
from llvmlite import binding
from numba import config

from skshap.jit.numba_internals import get_host_cpu_features

# An instruction-set level is a name of a processor in LLVM. Each requires these features and those before them.
_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
# The levels of this architecture, in increasing order.
LEVELS = _X86_LEVELS if platform.machine().lower() in ("x86_64", "amd64") else {"generic": ""}
# The features of each x86-64 level that decide the width of its vector registers.
_LEVEL_FEATURES = {"x86-64": "", "x86-64-v2": "", "x86-64-v3": "+avx", "x86-64-v4": "+avx,+avx512f"}


def compute_register_bytes(cpu_name: str | None, cpu_features: str | None) -> int:
    """Return the width of the vector registers under `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES`; None means unset."""
    if cpu_name in _LEVEL_FEATURES:
        cpu_features = f"{_LEVEL_FEATURES[cpu_name]},{cpu_features or ''}"
    elif cpu_features is None:
        cpu_features = get_host_cpu_features()
    # As in LLVM, the last flag for a feature wins, and AVX-512 requires AVX and AVX2.
    is_enabled = {flag[1:]: flag[0] == "+" for flag in cpu_features.split(",") if flag}
    if not is_enabled.get("avx", True):
        return 16
    if is_enabled.get("avx512f") and is_enabled.get("avx2", True):
        return 64
    return 32 if is_enabled.get("avx") or is_enabled.get("avx2") else 16


@functools.cache
def get_register_bytes() -> int:
    """Return the width in bytes of the vector registers that kernels are compiled for: 16, 32 or 64."""
    return compute_register_bytes(config.CPU_NAME, config.CPU_FEATURES)


def list_supported_levels(cpu_features: str, register_bytes: int) -> list[str]:
    """Return the levels, highest first, that need only `cpu_features` and registers of up to `register_bytes`."""
    flags = set(cpu_features.split(","))
    levels: list[str] = []
    for level, features in LEVELS.items():
        is_supported = all(f"+{feature}" in flags for feature in features.split())
        if not is_supported or compute_register_bytes(level, "") > register_bytes:
            break
        levels.insert(0, level)
    return levels


def list_host_levels() -> list[str]:
    """Return the levels, highest first, that this processor runs and that Numba's settings allow."""
    return list_supported_levels(get_host_cpu_features(), get_register_bytes())


def get_target_name() -> str:
    """Return a name that identifies the processor and the features that this process compiles for."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    digest = hashlib.sha256(f"{features},{get_register_bytes()}".encode()).hexdigest()[:16]
    return f"{config.CPU_NAME or binding.get_host_cpu_name()}-{digest}"


def get_toolchain_name() -> str:
    """Return a name that identifies Python's ABI, the platform, and the versions of Numba and llvmlite."""
    abi = EXTENSION_SUFFIXES[0].split(".")[1]
    return f"{abi}-{platform.machine()}-numba{numba.__version__}-llvmlite{llvmlite.__version__}"
