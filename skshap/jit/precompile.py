"""Finds the specializations that some workloads call, and compiles them in parallel processes."""

from __future__ import annotations

import contextlib
import gc
import inspect
import multiprocessing
import os
import pkgutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any
from unittest import mock

from skshap.jit.cache import KernelCache
from skshap.jit.loader import MissingKernelError, Specialization, require_cache
from skshap.jit.numba_internals import serialize_result
from skshap.jit.target import LEVELS, get_toolchain_name, list_host_levels

type Workload = Callable[[], object]

# Many workloads wait for the same kernel, and each failed run of one takes 10 ms.
_BLOCKED_WORKLOADS_PER_PROCESS = 8


def fill_cache(
    workloads: Sequence[Workload], cache: KernelCache, process_count: int, level: str | None = None
) -> list[Specialization]:
    """Compile what `workloads` call and `cache` lacks, for `level` or else for this processor, and return it.

    This process runs each workload until it reaches a missing kernel, and again once a worker has compiled that.
    So no kernel is compiled twice. Kernels that this process had loaded before are not detected.
    """
    compiled: dict[str, Specialization] = {}
    ready_workloads = deque(workloads)
    blocked_workloads: dict[str, list[Workload]] = {}
    max_blocked_count = _BLOCKED_WORKLOADS_PER_PROCESS * process_count
    pending: dict[Future[bytes], Specialization] = {}
    with _start_workers(process_count, level) as submit, require_cache(cache):
        while True:
            while ready_workloads and sum(map(len, blocked_workloads.values())) < max_blocked_count:
                workload = ready_workloads.popleft()
                try:
                    workload()
                except MissingKernelError as error:
                    name = error.specialization.entry_name
                    if name in compiled:
                        raise OSError(f"The entry {name} cannot be loaded from {cache.directories}.") from error
                    if name not in blocked_workloads:
                        pending[submit(error.specialization)] = error.specialization
                    blocked_workloads.setdefault(name, []).append(workload)
            if not pending:
                return list(compiled.values())
            future = wait(pending, return_when=FIRST_COMPLETED).done.pop()
            specialization = pending.pop(future)
            _store_entry(cache, specialization, future.result())
            compiled[specialization.entry_name] = specialization
            ready_workloads.extendleft(blocked_workloads.pop(specialization.entry_name))


def compile_levels(
    workloads: Sequence[Workload], levels: Sequence[str], output_directory: Path, process_count: int
) -> list[Specialization]:
    """Compile what `workloads` call into `output_directory` for each level, and return it.

    "host" is the highest level of this processor, which has to run only one of `levels`.
    """
    host_levels = list_host_levels()
    levels = [host_levels[0] if level == "host" else level for level in levels]
    if not set(levels) <= set(LEVELS) or not set(levels) & set(host_levels):
        raise ValueError(f"levels must be among {list(LEVELS)} and include one of {host_levels}, not {levels}.")
    caches = {level: KernelCache([output_directory / get_toolchain_name() / level]) for level in levels}
    if any(cache.directories[0].exists() for cache in caches.values()):
        raise ValueError(f"output_directory={str(output_directory)!r} already holds kernels for one of {levels}.")
    first_level = next(level for level in levels if level in host_levels)
    specializations = fill_cache(workloads, caches.pop(first_level), process_count, first_level)
    for level, cache in caches.items():  # Argument types are the same at all levels.
        with _start_workers(process_count, level) as submit:
            futures = [submit(specialization) for specialization in specializations]
            for specialization, future in zip(specializations, futures, strict=True):
                _store_entry(cache, specialization, future.result())
    return specializations


def _store_entry(cache: KernelCache, specialization: Specialization, data: bytes) -> None:
    if not cache.write_entry(specialization.entry_name, data):
        raise OSError(f"None of {[str(path) for path in cache.directories]} is writable. Set NUMBA_CACHE_DIR.")


@contextlib.contextmanager
def _start_workers(process_count: int, level: str | None) -> Iterator[Callable[[Specialization], Future[bytes]]]:
    """Yield a function that submits a specialization to processes that compile for `level`."""
    # Numba reads these variables on import. Without the second, it adds the features of the host to the level's.
    # Its value is an empty list, because Windows drops a variable whose value is empty.
    variables = {} if level is None else {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ","}
    executor = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"))

    def submit_specialization(specialization: Specialization) -> Future[bytes]:
        function, argument_types = specialization
        return executor.submit(_compile_entry, f"{function.__module__}:{function.__qualname__}", argument_types)

    with mock.patch.dict(os.environ, variables):
        try:
            yield submit_specialization
        finally:
            executor.shutdown(cancel_futures=True)


def _compile_entry(kernel_name: str, argument_types: tuple[Any, ...]) -> bytes:
    gc.disable()  # Numba keeps most of its objects, so garbage collection only costs time.
    result = Specialization(inspect.unwrap(pkgutil.resolve_name(kernel_name)), argument_types).compile()
    if result.library.has_dynamic_globals:
        raise TypeError(f"The kernel {kernel_name} refers to a large global array. Pass that as an argument.")
    return serialize_result(result)
