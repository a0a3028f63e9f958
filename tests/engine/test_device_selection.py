"""What device="auto" selects, with GPUs that are emulated on the host."""

import shutil

import pytest
from sklearn.ensemble import RandomForestRegressor

from skshap import DeviceError, TreeShapExplainer
from skshap.algorithms import cost_model
from skshap.backends.devices import GpuRegistry
from skshap.engine import override_execution
from tests.support.emulator import HostRuntime
from tests.support.models import make_table
from tests.support.oracle import assert_allclose

pytestmark = [pytest.mark.any_backend, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]

_, X, Y = make_table()
FOREST = RandomForestRegressor(100, random_state=0, max_features=1).fit(X, Y)


class EmulatedGpus(GpuRegistry):
    is_installed = True

    def __init__(self, cache_directory):
        super().__init__()
        self.runtime = HostRuntime(cache_directory)
        self.runtime.multiprocessor_count = 132
        self.broken_indices = set()
        self.started_indices = []

    def get_current_index(self):
        return 0

    def start_runtime(self, index):
        self.started_indices.append(index)
        if index in self.broken_indices:
            raise OSError("the driver is too old")
        return self.runtime


@pytest.fixture
def gpus(pytestconfig):
    registry = EmulatedGpus(pytestconfig.cache.mkdir("kernels"))
    with override_execution(gpus=registry):
        yield registry


def get_selected_device(row_count, n_jobs=1):
    explainer = TreeShapExplainer(FOREST, n_jobs=n_jobs)
    with override_execution() as reports:
        values = explainer.shap_values(X[:row_count])
    assert_allclose(values.sum(axis=1) + explainer.expected_value, FOREST.predict(X[:row_count]))
    return reports[-1].backend.profile.kind


@pytest.mark.parametrize(("row_count", "expected"), [(1, "cpu"), (64, "cuda"), (250, "cuda")])
def test_auto_selects_an_initialized_gpu_for_all_but_tiny_calls(gpus, row_count, expected):
    gpus.get_backend(0)
    assert get_selected_device(row_count, n_jobs=64) == expected


def test_auto_starts_cuda_only_if_the_call_pays_for_that(gpus, monkeypatch):
    assert get_selected_device(250) == "cpu"
    assert gpus.started_indices == []
    monkeypatch.setattr(cost_model, "GPU_START_SECONDS", 1e-4)
    assert get_selected_device(250) == "cuda"


def test_auto_selects_the_cpu_over_a_slower_gpu(gpus):
    gpus.runtime.float64_slowdown = 10**5
    gpus.get_backend(0)
    assert get_selected_device(150) == "cpu"


def test_gpu_that_cannot_start_is_tried_once_and_leaves_the_others_usable(gpus, monkeypatch):
    monkeypatch.setattr(cost_model, "GPU_START_SECONDS", 0)
    gpus.broken_indices.add(0)
    assert get_selected_device(250) == get_selected_device(250) == "cpu"
    with pytest.raises(DeviceError, match=r"cuda:0.*the driver is too old"):
        gpus.get_backend(None)
    assert gpus.get_backend(1).runtime is gpus.runtime
    assert gpus.started_indices == [0, 1]


def test_auto_falls_back_to_the_cpu_when_a_kernel_fails(gpus):
    launches = []

    def fail_to_launch(*arguments):
        launches.append(arguments)
        raise DeviceError("Kernels cannot be compiled.")

    gpus.runtime.launch = fail_to_launch
    gpus.get_backend(0)
    assert get_selected_device(250) == "cpu"
    assert launches


def test_gpus_are_unusable_after_a_fork_only_if_cuda_had_started(gpus):
    gpus.disable_after_fork()
    gpus.get_backend(0)
    gpus.disable_after_fork()
    with pytest.raises(DeviceError, match="forked"):
        gpus.get_backend(0)
