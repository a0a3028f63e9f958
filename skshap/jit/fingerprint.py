"""The digest of everything that determines a kernel's machine code, apart from the toolchain and the processor.

Numba compiles the globals that a function names into it: helpers, constants, dtypes and named tuple classes. So the
digest covers the kernel's source and, recursively, the source or value of each of those, whichever module defines it.
An edit elsewhere, even in the same file, leaves the digest unchanged.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import importlib.util
import linecache
import marshal
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba import config
from numba.extending import is_jitted

# These modules generate code through Numba's registries, where no global name leads to it, so they are hashed whole.
_GENERATOR_MODULES = ("simd", "numba_internals")
_CODEGEN_SETTINGS = ("OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "SLP_VECTORIZE")
# The attributes of these packages are identified by name.
_LIBRARY_PACKAGES = ("builtins", "math", "numba", "numpy", "operator")

_source_by_function: dict[Callable[..., Any], list[str]] = {}


def record_source(function: Callable[..., Any]) -> None:
    """Keep the lines of the file that defines `function`, which may be edited before the digest is computed."""
    file_name = function.__code__.co_filename
    linecache.checkcache(file_name)
    _source_by_function[function] = linecache.getlines(file_name, function.__globals__)


def compute_fingerprint(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> str:
    """Return the digest of `function` specialized for a tuple of Numba types."""
    settings = [getattr(config, name) for name in _CODEGEN_SETTINGS]
    parts = [_GENERATOR_DIGEST, _hash_function(function), settings, [_describe_type(item) for item in argument_types]]
    return _hash_text(repr(parts))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@functools.cache
def _hash_function(function: Any) -> str:
    code = function.__code__
    names = sorted(set(_iter_names(code)))
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    values.update(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
    last_line = max(end_line or 0 for _, end_line, _, _ in code.co_positions())
    # Unlike bytecode, the source is the same for all patch releases and optimization levels of Python.
    source = _source_by_function.get(function, [])[code.co_firstlineno - 1 : last_line] or marshal.dumps(code)
    descriptions = {name: _describe_value(value, names) for name, value in values.items()}
    defaults = _describe_value(function.__defaults__, names)
    return _hash_text(repr([function.__module__, source, descriptions, defaults]))


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals and attributes that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _describe_value(value: Any, names: list[str]) -> Any:
    """Return data whose `repr` changes with `value`. Of a module, only the attributes in `names` count."""
    if is_jitted(value):
        return _hash_function(value.py_func)
    if isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] in _LIBRARY_PACKAGES:
            return value.__name__
        return {
            name: _describe_value(vars(value)[name], [other for other in names if other != name])
            for name in names
            if name in vars(value)
        }
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), [_describe_value(item, names) for item in value]
    if isinstance(value, enum.EnumType):
        return value.__members__
    if hasattr(value, "__qualname__"):  # This is a class, an intrinsic or a library's function.
        named_tuple_fields = getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        return getattr(value, "__module__", None), value.__qualname__, named_tuple_fields
    return value


def _describe_type(numba_type: Any) -> Any:
    """Return the type's name with the class and field names of named tuples, which the name omits."""
    tuple_class = getattr(numba_type, "instance_class", None)
    item_types = [_describe_type(item) for item in getattr(numba_type, "types", ())]
    return numba_type.name, _describe_value(tuple_class, []), item_types


def _read_module_source(name: str) -> str | bytes:
    """Return the source of a module in this package, or its bytecode in an application that is frozen without it."""
    spec: Any = importlib.util.find_spec(f"{__package__}.{name}")
    return spec.loader.get_source(spec.name) or marshal.dumps(spec.loader.get_code(spec.name))


_GENERATOR_DIGEST = _hash_text(repr([_read_module_source(name) for name in _GENERATOR_MODULES]))
