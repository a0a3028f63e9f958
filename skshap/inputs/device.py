"""Arrays in GPU memory, imported as CuPy arrays without a copy."""

from __future__ import annotations

from typing import Any

from skshap.utils.arrays import AnyArray


def is_device_array(X: Any) -> bool:
    """Return whether `X` is an array in CUDA memory, from CuPy, PyTorch, JAX, Numba or another library."""
    return hasattr(X, "__cuda_array_interface__")


def import_device_array(X: Any) -> AnyArray:
    """Return a CuPy view of `X` on the device that holds it.

    Work on CuPy's current stream for that device starts only after the producer's pending writes to `X`.
    """
    import cupy

    if isinstance(X, cupy.ndarray):
        return X
    if hasattr(X, "__dlpack__"):
        # DLPack passes the consumer's stream to the producer. PyTorch's CUDA array interface names no stream.
        with cupy.cuda.Device(X.__dlpack_device__()[1]):
            return cupy.from_dlpack(X)
    address = X.__cuda_array_interface__["data"][0]
    with cupy.cuda.Device(cupy.cuda.runtime.pointerGetAttributes(address).device if address else None):
        return cupy.asarray(X)
