"""Thread counts, and a thread pool that lives for one call."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from skshap.utils.fixes import get_openmp_thread_count

# Applies a function to each item, possibly on several threads.
type ForEach = Callable[[Callable[[Any], None], Sequence[Any]], None]

_PENDING_ITEMS_PER_THREAD = 3
_POLL_SECONDS = 0.1


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`. None follows OpenMP, joblib and cgroup limits."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    if n_jobs is None and "sklearn" in sys.modules:
        return get_openmp_thread_count()
    import joblib

    if n_jobs is not None:
        return max(joblib.cpu_count() + 1 + int(n_jobs), 1)
    # Until scikit-learn is imported, only the environment can have set a limit on its OpenMP runtime.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(limit) if limit.isdecimal() and int(limit) else joblib.cpu_count(only_physical_cores=True)


class ThreadPool:
    """An ordered map over threads. No thread outlives the `with` block, so a later fork is safe.

    Args:
        thread_count: The number of threads. With 0, items run in the caller's thread.
        on_wait: Called periodically in the caller's thread while it waits for a result.

    Attributes:
        cancelled: A one-element flag that is set on leaving the `with` block. Long kernels poll it.
    """

    def __init__(self, thread_count: int, on_wait: Callable[[], None] = lambda: None) -> None:
        self.cancelled = np.zeros(1, bool)
        self._thread_count = thread_count
        self._on_wait = on_wait
        self._executor = ThreadPoolExecutor(thread_count, "skshap") if thread_count else None

    def __enter__(self) -> ThreadPool:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self.cancelled[0] = True
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield the results in order. Only a few items per thread are taken from `items` ahead of the results."""
        if self._executor is None:
            yield from map(function, items)
            return
        pending: deque[Future[Any]] = deque()
        for item in items:
            pending.append(self._executor.submit(function, item))
            if len(pending) > _PENDING_ITEMS_PER_THREAD * self._thread_count:
                yield self._wait_for_result(pending.popleft())
        while pending:
            yield self._wait_for_result(pending.popleft())

    def for_each(self, function: Callable[[Any], None], items: Iterable[Any]) -> None:
        deque(self.map(function, items), maxlen=0)

    def _wait_for_result(self, future: Future[Any]) -> Any:
        while not future.done() and not wait([future], timeout=_POLL_SECONDS).done:
            self._on_wait()
        return future.result()


def run_in_threads(n_jobs: int | None, function: Callable[[Any], None], items: Sequence[Any]) -> None:
    """Apply `function` to each item on up to `n_jobs` threads."""
    thread_count = min(resolve_thread_count(n_jobs), len(items)) if len(items) > 1 else 1
    with ThreadPool(thread_count if thread_count > 1 else 0) as pool:
        pool.for_each(function, items)
