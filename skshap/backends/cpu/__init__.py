"""The CPU back end: Numba kernels with rows in SIMD lanes, on threads that do not hold the GIL."""

from skshap.backends.cpu.backend import CPU, CpuBackend, CpuTile

__all__ = ["CPU", "CpuBackend", "CpuTile"]
