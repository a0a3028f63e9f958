"""Forces an algorithm or a back end, and reports what ran. Tests and benchmarks use this."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from skshap.algorithms import ALGORITHMS
from skshap.backends.base import Backend
from skshap.backends.devices import GPUS, GpuRegistry

# The name of the traversals in `skshap.algorithms.uncompiled`, which have no plan and so are not in `ALGORITHMS`.
UNCOMPILED = "uncompiled"


class UnsupportedRequestError(ValueError):
    """No algorithm supports a call, or the forced one does not."""


class ExecutionReport(NamedTuple):
    """The selection for one completed call."""

    algorithm: str | None  # None for a model without splits.
    settings: Any
    backend: Backend
    estimated_seconds: float


class ExecutionOverride(NamedTuple):
    """See `override_execution`."""

    algorithm: str | None = None
    settings: Hashable = None
    backend: Backend | None = None
    gpus: GpuRegistry = GPUS
    report_lists: tuple[list[ExecutionReport], ...] = ()


# The last entry is the one in effect.
OVERRIDE_STACK = [ExecutionOverride()]


@contextlib.contextmanager
def override_execution(
    algorithm: str | None = None,
    settings: Hashable = None,
    *,
    backend: Backend | None = None,
    gpus: GpuRegistry | None = None,
) -> Iterator[list[ExecutionReport]]:
    """Override the selection of every engine, in all threads, and yield a list that gets a report for each call.

    An argument that is None keeps its value from the enclosing override, if there is one.

    Args:
        algorithm: A key of `ALGORITHMS`, or `UNCOMPILED`. An unsupported call raises `UnsupportedRequestError`.
        settings: The settings of `algorithm`, such as `TableLimits`.
        backend: The back end for each call whose `device` is not "cpu". Its errors never fall back to the CPU.
        gpus: The GPUs to select from.
    """
    if algorithm not in (None, *ALGORITHMS, UNCOMPILED):
        raise ValueError(f"algorithm must be one of {[*ALGORITHMS, UNCOMPILED]}, not {algorithm!r}.")
    if algorithm is None and settings is not None:
        raise ValueError(f"settings={settings!r} requires an algorithm.")
    outer = OVERRIDE_STACK[-1]
    reports: list[ExecutionReport] = []
    OVERRIDE_STACK.append(
        ExecutionOverride(
            algorithm or outer.algorithm,
            settings if algorithm else outer.settings,
            backend or outer.backend,
            gpus or outer.gpus,
            (*outer.report_lists, reports),
        )
    )
    try:
        yield reports
    finally:
        OVERRIDE_STACK.pop()
