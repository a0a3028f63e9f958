"""Selects the back end for a call. CUDA is started only if the call would gain from it."""

from __future__ import annotations

import math

from skshap.algorithms import cost_model
from skshap.backends.base import Backend, DeviceProfile
from skshap.backends.cpu import CPU
from skshap.backends.devices import GpuRegistry, parse_device
from skshap.engine.options import ExecutionOptions
from skshap.engine.planner import RequestPlanner, SelectionKey
from skshap.errors import DeviceError


def select_backend(
    planner: RequestPlanner, key: SelectionKey, options: ExecutionOptions, input_device: int | None, gpus: GpuRegistry
) -> Backend:
    """Return the back end for a call. `input_device` is the GPU that holds the rows, or None for the host."""
    if input_device is None and (options.device == "cpu" or (options.device == "auto" and not gpus.is_installed)):
        return CPU
    kind, index = parse_device(options.device)
    if input_device is not None:
        if kind == "cpu" or index not in (None, input_device):
            raise ValueError(
                f"X is on cuda:{input_device}, but device={options.device!r}. Move X, or use device='auto'."
            )
        return gpus.get_backend(input_device)
    if kind == "cuda":
        return gpus.get_backend(index)

    cpu_seconds = _estimate_cpu_seconds(planner, key, options)
    if cpu_seconds < 2 * cost_model.GPU_CALL_SECONDS:
        return CPU
    if not gpus.is_initialized:
        first_call_seconds = cost_model.GPU_START_SECONDS + _estimate_seconds(planner, key, cost_model.REFERENCE_GPU)
        if cpu_seconds < first_call_seconds:
            return CPU
    try:
        backend = gpus.get_backend(None)
    except DeviceError:
        return CPU
    gpu_seconds = cost_model.GPU_CALL_SECONDS + _estimate_seconds(planner, key, backend.profile)
    return backend if gpu_seconds < cpu_seconds else CPU


def _estimate_seconds(planner: RequestPlanner, key: SelectionKey, device: DeviceProfile) -> float:
    selection = planner.get_selection(device, key)
    return math.inf if selection is None else selection.estimate.call_seconds


def _estimate_cpu_seconds(planner: RequestPlanner, key: SelectionKey, options: ExecutionOptions) -> float:
    row_count, *_ = key
    seconds = _estimate_seconds(planner, key, CPU.profile)
    thread_count = min(options.get_thread_count(seconds), row_count / cost_model.MIN_ROWS_PER_THREAD)
    if thread_count <= 1:
        return seconds
    # Reading the rows and writing the result are bound by memory, so threads do not shorten them.
    io_seconds = row_count * planner.problem.estimate_io_seconds(cost_model.get_cost_coefficients(CPU.profile))
    return io_seconds + (seconds - io_seconds) / thread_count**cost_model.THREAD_SCALING_EXPONENT
