"""Compilation of kernels, and their SIMD vector type. No other package imports Numba or llvmlite."""

from skshap.jit.cache import get_kernel_register_bytes
from skshap.jit.decorators import inline_helper, kernel, keyed_kernel
from skshap.jit.target import get_register_bytes

__all__ = ["get_kernel_register_bytes", "get_register_bytes", "inline_helper", "kernel", "keyed_kernel"]
