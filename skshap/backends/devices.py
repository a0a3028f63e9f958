"""Discovery of GPUs. CUDA is loaded only when a GPU's back end is first requested."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import os
import re
import shutil
import tempfile
from typing import Any

import numpy as np

from skshap.backends.cuda.backend import CudaBackend
from skshap.errors import DeviceError

_HOST_CONTEXT = contextlib.nullcontext(np)


def parse_device(device: str) -> tuple[str, int | None]:
    """Return "auto", "cpu" or "cuda", and the GPU's index if `device` names one."""
    if isinstance(device, str):
        if device in ("auto", "cpu", "cuda"):
            return device, None
        if match := re.fullmatch(r"cuda:(\d+)", device):
            return "cuda", int(match[1])
    raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")


class GpuRegistry:
    """The back end of each GPU, started on first use. A failure is remembered for that GPU only."""

    def __init__(self) -> None:
        self._backends: dict[int, CudaBackend] = {}
        self._start_errors: dict[int | None, str] = {}
        self._is_forked = False

    @functools.cached_property
    def is_installed(self) -> bool:
        """Whether the CUDA extra is installed."""
        return importlib.util.find_spec("cupy") is not None

    @property
    def is_initialized(self) -> bool:
        """Whether the time to start CUDA has been spent already."""
        return bool(self._backends)

    def get_backend(self, index: int | None) -> CudaBackend:
        """Return the back end of GPU `index`, or for None of the current GPU. Raise `DeviceError` if it is unusable."""
        if self._is_forked:
            raise DeviceError("CUDA cannot be used in a process forked after it started. Start workers with 'spawn'.")
        if index is None:
            index = self._call_once(None, self.get_current_index)
        backend = self._backends.get(index)
        if backend is None:
            runtime = self._call_once(index, functools.partial(self.start_runtime, index))
            backend = self._backends.setdefault(index, CudaBackend(runtime))
        backend.runtime.check_usable()
        return backend

    def get_current_index(self) -> int:
        return _import_runtime().get_current_device()

    def start_runtime(self, index: int) -> Any:
        return _import_runtime().CudaRuntime(index)

    def disable_after_fork(self) -> None:
        self._is_forked = self.is_initialized

    def _call_once(self, index: int | None, start: Any) -> Any:
        """Return `start()`. If that fails, raise `DeviceError`, now and for each later call with this `index`."""
        if index in self._start_errors:
            raise DeviceError(self._start_errors[index])
        try:
            return start()
        except Exception as error:  # The CUDA libraries have no common base class for their errors.
            device = "cuda" if index is None else f"cuda:{index}"
            self._start_errors[index] = (
                f"No usable GPU for device={device!r} ({error}). Install the CUDA extra that matches your driver, "
                "skshap[cu13] or skshap[cu12], or use device='cpu'."
            )
            raise DeviceError(self._start_errors[index]) from error


@functools.cache
def _import_runtime() -> Any:
    """Return the module `skshap.backends.cuda.runtime`, which imports CuPy."""
    # Importing CuPy fails if it cannot create its cache in the home directory.
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):
        os.environ["CUPY_CACHE_DIR"] = directory = tempfile.mkdtemp(prefix="skshap-cupy-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    from skshap.backends.cuda import runtime

    return runtime


GPUS = GpuRegistry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=GPUS.disable_after_fork)


def get_gpu_backend(index: int | None) -> CudaBackend:
    """Return the back end of GPU `index`, or for None of the current GPU. Raise `DeviceError` if it is unusable."""
    return GPUS.get_backend(index)


def use_device(index: int | None) -> contextlib.AbstractContextManager[Any]:
    """Return a context that yields NumPy for None, and otherwise CuPy with GPU `index` current."""
    if index is None:
        return _HOST_CONTEXT
    runtime = get_gpu_backend(index).runtime
    return runtime.activate(runtime.get_caller_stream())
