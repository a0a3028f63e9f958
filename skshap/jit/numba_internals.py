"""Every use of Numba's private API. `tests/jit/test_numba_internals.py` fails if a release of Numba changes it."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils, serialize
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import _nrt_python
from numba.misc.appdirs import user_cache_dir

__all__ = [
    "LazyDispatcher",
    "cgutils",
    "compile_function",
    "create_inline_dispatcher",
    "deserialize_result",
    "get_host_cpu_features",
    "serialize_result",
    "user_cache_dir",
]

# Kernels allocate nothing, so they need no reference counts (`_nrt`).
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class LazyDispatcher(CPUDispatcher):
    """Calls the machine code for its arguments' types, and gets that code from `load_result` on the first such call.

    Args:
        function: The Python function.
        load_result: Returns the `CompileResult` for a tuple of Numba types.
        run_protected: Calls its argument. All changes to Numba's global state happen within that call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        load_result: Callable[[tuple[Any, ...]], CompileResult],
        run_protected: Callable[[Callable[[], Any]], Any],
    ) -> None:
        super().__init__(function, targetoptions={"nopython": True, **_OPTIONS})
        self._load_result = load_result
        self._run_protected = run_protected

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    def _compilation_chain_init_hook(self) -> None:
        """Skip the search for Numba's extensions, which only `compile_function` needs."""

    def load_entry_point(self, *arguments: Any) -> Any:
        """Return a function that calls the machine code for the types of `arguments`, and checks no types."""
        return self._run_protected(functools.partial(super()._compile_for_args, *arguments))

    _compile_for_args = load_entry_point

    @global_compiler_lock
    def compile(self, argument_types: tuple[Any, ...]) -> Any:
        if argument_types not in self.overloads:
            result = self._load_result(argument_types)
            self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
            self.add_overload(result)
        return self.overloads[argument_types].entry_point


@global_compiler_lock
def compile_function(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> CompileResult:
    """Compile `function` to machine code that Python can call. Its symbols are named by `function.__qualname__`."""
    return numba.njit(**_OPTIONS)(function)._compiler.compile(argument_types, None)


def serialize_result(result: CompileResult) -> bytes:
    return serialize.dumps(result._replace(type_annotation="")._reduce())


@global_compiler_lock
def deserialize_result(data: bytes) -> CompileResult:
    """Load machine code into the process, without the 0.3 s of imports by which Numba prepares for compiling."""
    _register_runtime_symbols()
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(data))


@functools.cache
def _register_runtime_symbols() -> None:
    """Register the C functions of Numba's runtime, which each kernel's error handling refers to."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class _HelperLibrary(JITCodeLibrary):
    """Holds only LLVM IR, since the inlining kernel optimizes it and generates the code. This saves a quarter."""

    # Numba would store the address of a Python object in the library's machine code.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), "inline_helper")


def create_inline_dispatcher(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` in a form that only compiled code can call, and that LLVM always inlines."""
    return numba.njit(forceinline=True, pipeline_class=_HelperCompiler, no_cpython_wrapper=True, **_OPTIONS)(function)
