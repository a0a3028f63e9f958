"""Runs each test on every back end, by overriding what `device="auto"` selects.

With a GPU, all tests run on the CPU and on CUDA. Without one, those marked `kernels` also run on the CUDA back end's
source compiled for the host. Tests marked `any_backend` run once, without an override.
"""

import functools
import os
import shutil

os.environ.setdefault("MPLBACKEND", "Agg")

import pytest

from skshap import DeviceError
from skshap.backends.cpu import CPU
from skshap.backends.cuda.backend import CudaBackend
from skshap.backends.devices import get_gpu_backend
from skshap.engine import override_execution
from tests.support.emulator import HostRuntime


@functools.cache
def has_gpu():
    try:
        return bool(get_gpu_backend(None))
    except DeviceError:
        return False


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail instead of skipping the GPU tests")
    parser.addoption(
        "--address-sanitizer",
        action="store_true",
        help="compile the emulated CUDA kernels with AddressSanitizer; LD_PRELOAD must name its runtime",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: also runs on the emulated CUDA back end")
    config.addinivalue_line("markers", "any_backend: does not depend on the back end")
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    if config.getoption("--require-gpu"):
        get_gpu_backend(None)


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if not marks & {"any_backend", "gpu"}:
        emulated = ["emulated"] if "kernels" in marks and shutil.which("g++") else []
        metafunc.parametrize("backend", ["cpu", *(["cuda"] if has_gpu() else emulated)], indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def emulated_gpu(pytestconfig):
    return CudaBackend(HostRuntime(pytestconfig.cache.mkdir("kernels"), pytestconfig.getoption("--address-sanitizer")))


@pytest.fixture(autouse=True)
def backend(request):
    name = getattr(request, "param", None)
    if name is None:
        yield None
        return
    selected = CPU
    if name == "cuda":
        selected = get_gpu_backend(None)
    elif name == "emulated":
        selected = request.getfixturevalue("emulated_gpu")
    with override_execution(backend=selected):
        yield selected
