"""Matches classes by name and copies estimators, without importing any optional library."""

from __future__ import annotations

import copy
import functools
from typing import Any


def is_instance(value: Any, *class_names: str) -> bool:
    """Return whether `value` is an instance of a class given as "package.ClassName"."""
    return not list_class_names(type(value)).isdisjoint(class_names)  # type: ignore[arg-type]


@functools.lru_cache
def list_class_names(cls: type) -> frozenset[str]:
    """Return "package.ClassName" for `cls` and each of its base classes."""
    return frozenset(f"{get_package_name(base)}.{base.__name__}" for base in cls.__mro__)


def get_package_name(definition: Any) -> str:
    """Return the top-level package that defines a class or a function."""
    return (getattr(definition, "__module__", None) or "").partition(".")[0]


def copy_estimator(estimator: Any) -> Any:
    """Return a shallow copy with its own lists and dicts, which are all that a later `fit` changes in place."""
    duplicate = copy.copy(estimator)
    attributes = getattr(duplicate, "__dict__", {})
    attributes.update({name: value.copy() for name, value in attributes.items() if type(value) in (list, dict)})
    return duplicate
