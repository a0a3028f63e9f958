"""If a test here fails after an upgrade of Numba, adapt `skshap.jit.numba_internals` to that release."""

import inspect
import pickle
import pkgutil
import re
from pathlib import Path

import numba
import numpy as np
import pytest

import skshap
from skshap.backends.cpu.projection import add_absolute_values
from skshap.jit.numba_internals import LazyDispatcher, compile_function, create_inline_dispatcher

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(
    ("name", "expected_parameters"),
    [
        ("dispatcher:Dispatcher._compilation_chain_init_hook", "self"),
        ("dispatcher:Dispatcher._compile_for_args", "self args kws"),
        ("dispatcher:Dispatcher.compile", "self sig"),
        ("dispatcher:Dispatcher.add_overload", "self cres"),
        ("dispatcher:_FunctionCompiler.compile", "self args return_type"),
        ("base:BaseContext.insert_user_function", "self func fndesc libs"),
        ("compiler:CompileResult._reduce", "self"),
        ("codegen:JITCodeLibrary._optimize_final_module", "self"),
        ("codegen:JITCodeLibrary._finalize_final_module", "self"),
        ("codegen:JITCPUCodegen.set_env", "self env_name env"),
    ],
)
def test_private_method_of_numba_is_unchanged(name, expected_parameters):
    parameters = " ".join(inspect.signature(pkgutil.resolve_name(f"numba.core.{name}")).parameters)
    assert parameters == expected_parameters, f"Numba {numba.__version__} changed {name}. {__doc__}"


def test_dispatcher_loads_each_specialization_once_under_protection():
    double = create_inline_dispatcher(lambda x: 2 * x)
    events = []

    def double_first(values):
        return double(values[0])

    def load_result(argument_types):
        events.append(str(argument_types[0].dtype))
        return compile_function(double_first, argument_types)

    def run_protected(function):
        events.append("protected")
        return function()

    dispatcher = LazyDispatcher(double_first, load_result, run_protected)
    assert [dispatcher(np.array([value])) for value in (1, 2, 1.5)] == [2, 4, 3.0]
    assert events == ["protected", "int64", "protected", "float64"], __doc__


def test_kernel_is_pickled_by_reference():
    assert pickle.loads(pickle.dumps(add_absolute_values)) is add_absolute_values


def test_only_one_module_imports_the_private_packages_of_numba():
    pattern = re.compile(r"^\s*(from|import) numba\.(?!extending\b)", re.MULTILINE)
    paths = Path(skshap.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == ["numba_internals.py"]
