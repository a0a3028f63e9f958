"""A cache of derived arrays with one memory budget.

It takes no lock, so a fork cannot leave one held. Two threads that miss the same key both create the value; the
values are equal, and both threads return the first one stored.
"""

from __future__ import annotations

import functools
import gc
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

# A call uses two scopes, one for the compiled model and one for its request. They stay whatever their size.
_MIN_SCOPE_COUNT = 2
# This bounds the Python objects of small scopes, which the budget does not count.
_MAX_SCOPE_COUNT = 32


class CacheScope:
    """Cached values that are evicted together."""

    def __init__(self) -> None:
        self.last_use = 0
        self._entries: dict[Hashable, tuple[Any, Any]] = {}

    def get_or_create[T](self, key: Hashable, create: Callable[[], T], version: Any = None) -> T:
        """Return the value of `key`. A value that was stored under another `version` is replaced."""
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries.setdefault(key, (version, create()))
        if entry[0] != version:
            entry = self._entries[key] = version, create()
        return entry[1]

    def clear(self) -> None:
        self._entries.clear()


class PlanCache:
    """Scopes of cached values. The least recently used scopes are evicted when their arrays exceed `max_bytes`.

    Args:
        max_bytes: The budget for host and device arrays together.
        excluded: Objects that cached values refer to, but that eviction would not free.
    """

    def __init__(self, max_bytes: int, excluded: Iterable[Any] = ()) -> None:
        self.max_bytes = max_bytes
        self._excluded = tuple(excluded)
        self._scopes: dict[Hashable, CacheScope] = {}
        self._clock = itertools.count(1)

    def __del__(self) -> None:
        # Values refer to their scope, so they would otherwise hold their memory until a garbage collection.
        for scope in self._scopes.values():
            scope.clear()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._scopes

    def get_scope(self, key: Hashable) -> CacheScope:
        """Return the scope of `key`, which is empty at first, and mark it as the most recently used."""
        scope = self._scopes.get(key) or self._scopes.setdefault(key, CacheScope())
        scope.last_use = next(self._clock)
        return scope

    def enforce_budget(self) -> None:
        """Evict scopes until the rest fit the budget. Calls in progress keep the values that they hold."""
        scopes = sorted(self._scopes.copy().items(), key=lambda item: -item[1].last_use)
        if len(scopes) <= _MIN_SCOPE_COUNT:
            return
        visited = {id(value): value for value in self._excluded}
        total_bytes = 0
        for rank, (key, scope) in enumerate(scopes):
            total_bytes += _measure_array_bytes(scope, visited)
            if rank >= _MIN_SCOPE_COUNT and (total_bytes > self.max_bytes or rank >= _MAX_SCOPE_COUNT):
                self._scopes.pop(key, None)
                scope.clear()


def _measure_array_bytes(root: Any, visited: dict[int, Any]) -> int:
    """Return the size of the arrays that `root` refers to and that are not in `visited`, and add them to it."""
    total_bytes = 0
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
            pending.append(value.base)
        elif type(value).__name__ == "ndarray":  # This matches NumPy's and CuPy's.
            total_bytes += value.nbytes
        elif isinstance(value, tuple | list | dict | functools.partial) or type(value).__module__.startswith("skshap."):
            pending += gc.get_referents(value)
    return total_bytes
