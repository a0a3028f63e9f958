import importlib.util
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from skshap.jit.fingerprint import compute_fingerprint

pytestmark = pytest.mark.any_backend

CONSTANTS_SOURCE = """
from typing import NamedTuple
import numpy as np
from skshap.jit import inline_helper

IMPORTED = 2
ATTRIBUTE = 3
NESTED = 4
UNUSED = 5
TABLE = np.arange(2000)

class Pair(NamedTuple):
    first: int
    second: int

@inline_helper
def add_nested(x):
    return x + NESTED
"""
KERNEL_SOURCE = """
import sample_constants
from sample_constants import IMPORTED, TABLE, Pair, add_nested
from skshap.jit import kernel

@kernel
def compute(x):
    return add_nested(x) * IMPORTED - sample_constants.ATTRIBUTE + TABLE[x] + Pair(x, 1).first

def format_result(x):
    return "result"
"""


@pytest.fixture
def get_fingerprint(tmp_path_factory, monkeypatch):
    def import_and_hash(old="", new=""):
        directory = tmp_path_factory.mktemp("modules")
        for name, source in (("sample_constants", CONSTANTS_SOURCE), ("sample_kernel", KERNEL_SOURCE)):
            (directory / f"{name}.py").write_text(source.replace(old, new))
            spec = importlib.util.spec_from_file_location(name, directory / f"{name}.py")
            module = importlib.util.module_from_spec(spec)
            monkeypatch.setitem(sys.modules, name, module)
            spec.loader.exec_module(module)
        return compute_fingerprint(module.compute.py_func, (numba.int64,))

    return import_and_hash


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* IMPORTED", "/ IMPORTED"),
        ("IMPORTED = 2", "IMPORTED = 2.0"),
        ("ATTRIBUTE = 3", "ATTRIBUTE = 4"),
        ("NESTED = 4", "NESTED = 5"),
        ("x + NESTED", "x - NESTED"),
        ("np.arange(2000)", "np.arange(2000) * (np.arange(2000) != 1000)"),
        ("first: int\n    second: int", "second: int\n    first: int"),
    ],
)
def test_fingerprint_changes_with_each_dependency(get_fingerprint, old, new):
    assert get_fingerprint(old, new) != get_fingerprint()


@pytest.mark.parametrize(
    ("old", "new"), [("UNUSED = 5", "UNUSED = 6"), ('"result"', '"value"'), ("@kernel", "# A comment.\n@kernel")]
)
def test_fingerprint_ignores_the_directory_and_unrelated_code(get_fingerprint, old, new):
    assert get_fingerprint(old, new) == get_fingerprint()


def test_fingerprint_distinguishes_argument_types():
    arguments = [
        np.zeros(2),
        np.zeros(2, np.float32),
        np.zeros(4)[::2],
        np.frombuffer(bytes(16)),
        np.zeros(2, [("a", "i4"), ("b", "i4")]),
        np.zeros(2, [("b", "i4"), ("a", "i4")]),
        (1, 2),
        NamedTuple("Pair", [("a", int), ("b", int)])(1, 2),
        NamedTuple("Pair", [("b", int), ("a", int)])(1, 2),
    ]

    def return_argument(x):
        return x

    assert len({compute_fingerprint(return_argument, (numba.typeof(x),)) for x in arguments}) == len(arguments)
