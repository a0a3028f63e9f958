"""The decorators that compile kernels and their helpers with Numba."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from skshap.jit.fingerprint import record_source
from skshap.jit.loader import load_kernel, run_protected
from skshap.jit.numba_internals import LazyDispatcher, create_inline_dispatcher


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Load or compile `function` on its first call with each combination of argument types. It releases the GIL.

    A kernel checks no bounds and cannot allocate: its caller passes all results and scratch arrays. The wheel holds
    the specializations that the workloads of `skshap.engine.warmup` call.
    """
    record_source(function)
    return LazyDispatcher(function, functools.partial(load_kernel, function), run_protected)


def keyed_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` like `kernel`, for calls of the form `function(type_key, *arguments)`.

    Numba takes several microseconds to find the types of tuples of arrays, which matters for a single row. Here it does
    so once per `type_key`. That key must determine the type of every argument, because later calls are not checked.
    """
    dispatcher: Any = kernel(function)
    overloads: dict[Hashable, Callable[..., Any]] = {}

    @functools.wraps(function)
    def call_overload(type_key: Hashable, *arguments: Any) -> Any:
        overload = overloads.get(type_key)
        if overload is None:
            overload = overloads[type_key] = dispatcher.load_entry_point(*arguments)
        return overload(*arguments)

    return call_overload


def inline_helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` into each kernel that calls it. Constant arguments specialize each call site."""
    record_source(function)
    return create_inline_dispatcher(function)
