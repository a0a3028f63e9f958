"""All calls of the CUDA driver: memory, streams, launches and errors."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from cuda.core import Device

from skshap.backends.cuda.nvrtc import compile_cubin
from skshap.backends.cuda.source import THREADS_PER_BLOCK, KernelVariant
from skshap.backends.cuda.structs import PackedArguments
from skshap.errors import DeviceError
from skshap.utils.arrays import AnyArray, Array

_STREAM_COUNT = 8
_wrap_stream = functools.lru_cache(driver.CUstream)
_ALREADY_ACTIVE = contextlib.nullcontext(cupy)


class _LaunchError(RuntimeError):
    """The driver rejected a kernel launch."""


def get_current_device() -> int:
    return int(cupy.cuda.runtime.getDevice())


class CudaRuntime:
    """One GPU. Methods that transfer data or launch kernels must be called within `activate`."""

    xp: Any = cupy

    def __init__(self, index: int) -> None:
        if index >= (device_count := cupy.cuda.runtime.getDeviceCount()):
            raise RuntimeError(f"this machine has {device_count} GPUs")
        self.index = index
        self._device = Device(index)
        self._fatal_error = ""
        self._architecture = "sm_{}{}".format(*self._device.compute_capability)
        self._kernels: dict[KernelVariant, Any] = {}
        self._thread_state = threading.local()
        attributes = cupy.cuda.Device(index).attributes
        self.multiprocessor_count = attributes["MultiProcessorCount"]
        self.float64_slowdown = attributes["SingleToDoublePrecisionPerfRatio"]
        with cupy.cuda.Device(index):
            self._streams = itertools.cycle([cupy.cuda.Stream(non_blocking=True) for _ in range(_STREAM_COUNT)])

    def check_usable(self) -> None:
        """Raise `DeviceError` if this GPU had an error that it cannot recover from."""
        if self._fatal_error:
            raise DeviceError(self._fatal_error)

    def get_worker_stream(self) -> Any:
        """Return the next of several streams, so that one tile's transfers overlap other tiles' kernels."""
        return next(self._streams)

    def get_caller_stream(self) -> Any:
        """Return CuPy's current stream for this GPU in the calling thread."""
        return cupy.cuda.get_current_stream(self.index)

    def activate(self, stream: Any) -> contextlib.AbstractContextManager[Any]:
        """Make this GPU and `stream` current, and convert CUDA errors to `MemoryError` or `DeviceError`."""
        outer_stream = getattr(self._thread_state, "stream", None)
        return _ALREADY_ACTIVE if stream is outer_stream else self._enter_stream(stream, outer_stream)

    @contextlib.contextmanager
    def _enter_stream(self, stream: Any, outer_stream: Any) -> Iterator[Any]:
        try:
            self._thread_state.stream = stream
            with cupy.cuda.Device(self.index):
                self._device.set_current()
                with stream:
                    yield cupy
        except Exception as error:
            if not (isinstance(error, _LaunchError) or type(error).__module__.startswith(("cupy", "cuda"))):
                raise
            if isinstance(error, MemoryError) or "out of memory" in str(error).lower().replace("_", " "):
                raise MemoryError(f"cuda:{self.index} is out of memory: {error}") from error
            raise DeviceError(self._describe_error(error)) from error
        finally:
            self._thread_state.stream = outer_stream

    def _describe_error(self, error: Exception) -> str:
        try:
            cupy.cuda.Device(self.index).synchronize()
        except RuntimeError:
            self._fatal_error = (
                f"cuda:{self.index} failed ({error}), and CUDA cannot recover from that within a process. "
                "Restart Python to use the GPU again; device='cpu' and device='auto' still work."
            )
        return self._fatal_error or f"cuda:{self.index} failed ({error}). The GPU and the explainer are still usable."

    def get_free_bytes(self) -> int:
        with cupy.cuda.Device(self.index) as device:
            return int(device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def upload_bytes(self, array: Array) -> AnyArray:
        """Return a device copy of the bytes of a contiguous array. It is ready for use on every stream."""
        target = cupy.empty(max(array.nbytes, 1), np.uint8)
        if array.nbytes:
            target.data.copy_from_host_async(array.ctypes.data, array.nbytes, cupy.cuda.get_current_stream())
            self.synchronize()
        return target

    def start_upload(self, matrix: Array) -> tuple[AnyArray, Array]:
        """Return the device array, and a staging buffer that must stay allocated until the stream is synchronized."""
        staging_buffer = _allocate_pinned(matrix.shape, matrix.dtype)
        target = cupy.empty(matrix.shape, matrix.dtype)
        np.copyto(staging_buffer, matrix)
        if matrix.size:
            target.set(staging_buffer, cupy.cuda.get_current_stream())
        return target, staging_buffer

    def download(self, matrix: AnyArray) -> Array:
        """Download to pinned memory, so that the transfer overlaps other streams' kernels."""
        staging_buffer = _allocate_pinned(matrix.shape, matrix.dtype)
        return matrix.get(out=staging_buffer) if matrix.size else staging_buffer

    def record_event(self) -> Any:
        """Return an event that follows the work submitted to the current stream so far."""
        event = cupy.cuda.Event(disable_timing=True)
        event.record()
        return event

    def download_after(self, event: Any, array: AnyArray) -> Array:
        """Download as soon as `event` is reached, ahead of the current stream's later work."""
        stream = self.get_worker_stream()
        stream.wait_event(event)
        return array.get(stream)

    def launch(
        self, variant: KernelVariant, grid: tuple[int, int], shared_bytes: int, *arguments: PackedArguments
    ) -> None:
        """Launch a kernel on the current stream, compiling it on first use."""
        _, function = self._kernels.get(variant) or self._kernels.setdefault(variant, self._compile_kernel(variant))
        pointers = (ctypes.c_char_p * len(arguments))(*[packed.data for packed in arguments])
        stream = _wrap_stream(cupy.cuda.get_current_stream(self.index).ptr)
        # The `launch` function of cuda.core cannot pass a struct by value.
        (status,) = driver.cuLaunchKernel(
            function, grid[0], grid[1], 1, THREADS_PER_BLOCK, 1, 1, shared_bytes, stream, ctypes.addressof(pointers), 0
        )
        if status != driver.CUresult.CUDA_SUCCESS:
            raise _LaunchError(status.name)

    def _compile_kernel(self, variant: KernelVariant) -> tuple[Any, Any]:
        """Return the object that keeps the kernel loaded, and the kernel's handle."""
        try:
            kernel = compile_cubin(variant, self._architecture).get_kernel(variant.kernel.name)
            return kernel, driver.CUfunction(int(kernel.handle))
        except Exception as error:  # NVRTC is missing, or it or the driver does not support this architecture.
            self._fatal_error = (
                f"Kernels cannot be compiled for cuda:{self.index} ({self._architecture}): {error}. Install the CUDA "
                "extra that supports this GPU and its driver, skshap[cu13] or skshap[cu12], or use device='cpu'."
            )
            raise DeviceError(self._fatal_error) from error


def _allocate_pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = dtype.itemsize * shape[0] * shape[1]
    return np.ndarray(shape, dtype, cupy.cuda.alloc_pinned_memory(max(size, 1)))
