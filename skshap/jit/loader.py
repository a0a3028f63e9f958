"""Loads a kernel's machine code from the cache, or else compiles it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from types import FunctionType
from typing import Any, NamedTuple

from skshap.jit.cache import KernelCache, get_default_cache
from skshap.jit.fingerprint import compute_fingerprint
from skshap.jit.numba_internals import compile_function, deserialize_result, serialize_result

_COMPILE_NOTICE = (
    "skshap is compiling kernels, which takes some seconds. `python -m skshap compile` does so in advance."
)

# A fork waits for this lock, so that the child inherits no lock or incomplete state from Numba.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_required_caches: list[KernelCache] = []


class Specialization(NamedTuple):
    """A kernel's Python function, and a tuple of Numba types for its arguments."""

    function: Any
    argument_types: tuple[Any, ...]

    @property
    def entry_name(self) -> str:
        return f"{self.function.__name__.lstrip('_')}-{compute_fingerprint(*self)}"

    def compile(self) -> Any:
        """Return Numba's `CompileResult`."""
        # Numba names symbols by counters of the compiling process, so code from two processes could share a name.
        function = self.function
        clone = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        clone.__qualname__ = self.entry_name.replace("-", "_")
        return compile_function(clone, self.argument_types)


class MissingKernelError(RuntimeError):
    """A kernel is not in the cache, and compiling is forbidden."""

    specialization: Specialization


@contextlib.contextmanager
def require_cache(cache: KernelCache) -> Iterator[None]:
    """Load kernels only from `cache`, in all threads, and raise `MissingKernelError` for any that it lacks."""
    _required_caches.append(cache)
    try:
        yield
    finally:
        _required_caches.pop()


def load_kernel(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Return the `CompileResult` of `function` for `argument_types`."""
    specialization = Specialization(function, argument_types)
    name = specialization.entry_name
    cache = _required_caches[-1] if _required_caches else get_default_cache()
    for data in cache.iter_entries(name):
        with contextlib.suppress(Exception):  # Unpickling can raise any error, and compiling is the remedy for each.
            return deserialize_result(data)
    if _required_caches or os.environ.get("SKSHAP_REQUIRE_COMPILED") == "1":
        error = MissingKernelError(
            f"SKSHAP_REQUIRE_COMPILED=1 forbids compiling the kernel {function.__module__}.{function.__name__}. "
            f"Run `python -m skshap compile`. The argument types are {argument_types}."
        )
        error.specialization = specialization
        raise error
    _print_compile_notice()
    result = specialization.compile()
    if not result.library.has_dynamic_globals:  # Such code holds addresses of this process.
        cache.write_entry(name, serialize_result(result))
    return result


@functools.cache
def _print_compile_notice() -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # `sys.stderr` may be None or closed.
        if sys.stderr.isatty():
            print(_COMPILE_NOTICE, file=sys.stderr, flush=True)


def run_protected[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, which neither a fork nor a signal handler can interrupt.

    An exception in the middle of Numba's imports or passes would leave it unusable. Signal handlers run only in the
    main thread, so that thread waits for another one: Ctrl-C ends the wait, while `function` runs to its end.
    """
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            with _lock:
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run_function, name="skshap-loader")
    if threading.current_thread() is threading.main_thread():
        with contextlib.suppress(RuntimeError):  # No thread can start at the process's limit, or while it exits.
            thread.start()
    if thread.ident is None:
        run_function()
    else:
        future.exception()
        thread.join()
    return future.result()
