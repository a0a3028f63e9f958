"""Behavior that requires a real GPU."""

import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from skshap import (
    DeviceError,
    InputRules,
    OutputRules,
    Path,
    ResultTooLargeError,
    SelfCheckError,
    TreePaths,
    TreeShapExplainer,
)
from skshap.backends.devices import GpuRegistry, get_gpu_backend
from skshap.engine import override_execution
from skshap.inputs.categories import CategoryEncoder
from tests.support import oracle
from tests.support.faults import inject_projection_error
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.mark.parametrize("options", [{}, {"data": 9}, {"data": 9, "model_output": "probability"}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_device_input_gives_device_results(cupy, options, order):
    forest = RandomForest(1, width=2, dtype="float32")
    X = forest.make_rows(700)
    data = forest.make_rows(options["data"]) if options else None
    paths = forest.paths(output=OutputRules("logistic"))
    on_gpu = TreeShapExplainer(paths, **{**options, "data": None if data is None else cupy.asarray(data)})
    on_cpu = TreeShapExplainer(paths, **{**options, "data": data}, device="cpu")
    for method in (
        "shap_values",
        "shap_interaction_values",
        "importances",
        "interaction_importances",
        "transform",
        "base_values",
    ):
        with cupy.cuda.Stream(non_blocking=True):
            actual = getattr(on_gpu, method)(cupy.asarray(X, order=order))
            assert isinstance(actual, cupy.ndarray)
            assert_allclose(actual.get(), getattr(on_cpu, method)(X))
    assert_allclose(on_gpu(cupy.asarray(X)).values, on_cpu.shap_values(X))
    assert_allclose(on_gpu.shap_values(cupy.asarray(X[0])).get(), on_cpu.shap_values(X[0]))
    assert on_gpu.shap_values(cupy.asarray(X[:0])).shape == (0, 6, 2)


@pytest.mark.parametrize("missing", [None, 0.0, 0.1])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("input_dtype", ["float32", "float64"])
@pytest.mark.parametrize("model_dtype", ["float32", "float64"])
def test_device_values_are_rounded_as_on_the_host(cupy, model_dtype, input_dtype, order, missing):
    thresholds = [-1e-43, 0.0, 0.1]
    paths = TreePaths(
        left=[1, -1, -1] * 3,
        right=[2, -1, -1] * 3,
        feature=np.repeat([0, 1, 2], 3),
        threshold=np.repeat(thresholds, 3),
        value=[0.0, -1.0, 1.0] * 3,
        cover=[2.0, 1.0, 1.0] * 3,
        missing_left=[False] * 3 + [True] * 6,
        tree_bounds=[0, 3, 6, 9],
        inputs=InputRules(3, dtype=model_dtype, missing_value=missing),
    )
    X = np.array([[x] * 3 for x in (0.0, -0.0, 1e-42, -1e-42, 1e-46, 0.1, 1.0)], input_dtype, order=order)
    rounded = X.astype(model_dtype)
    is_missing = rounded == np.dtype(model_dtype).type(np.nan if missing is None else missing)
    expected = np.where(np.where(is_missing, [False, True, True], rounded <= np.array(thresholds)), -1.0, 1.0)
    assert_allclose(TreeShapExplainer(paths).shap_values(cupy.asarray(X)).get(), expected)
    assert_allclose(TreeShapExplainer(paths, cupy.asarray(X)).shap_values(X), expected - expected.mean(axis=0))


def test_pending_writes_on_the_cupy_stream_are_awaited(cupy):
    forest = RandomForest(4)
    X = forest.make_rows(300)
    explainer = TreeShapExplainer(forest.paths())
    expected = explainer.shap_values(X)
    source = cupy.asarray(X)
    rows = cupy.zeros(X.shape)
    explainer.shap_values(rows)
    with cupy.cuda.Stream(non_blocking=True):
        load = cupy.ones(2**26)
        for _ in range(100):
            load += 1
        rows[...] = source
        assert_allclose(explainer.shap_values(rows).get(), expected)


def test_additivity_check_detects_a_wrong_device_result(cupy, monkeypatch):
    forest = RandomForest(4)
    inject_projection_error(monkeypatch, 1e-3)
    with pytest.raises(SelfCheckError, match=r"row 29[6-9] miss"):
        TreeShapExplainer(forest.paths()).shap_values(cupy.asarray(forest.make_rows(300)))


def test_input_rules_apply_to_device_arrays(cupy):
    forest = RandomForest(2)
    rules = InputRules(
        6,
        allow_inf=False,
        missing_value=0.25,
        zero_threshold=1e-35,
        encoders={0: CategoryEncoder((5, 3, 9))},
        arrays_hold_labels=True,
    )
    explainer = TreeShapExplainer(forest.paths(inputs=rules))
    X = np.nan_to_num(forest.make_rows(50), nan=np.nan, posinf=3, neginf=9)
    assert_allclose(explainer.shap_values(cupy.asarray(X)).get(), explainer.shap_values(X))
    X[7, 4] = np.inf
    with pytest.raises(ValueError, match="infinity .* column 4"):
        explainer.shap_values(cupy.asarray(X))


def test_cuda_array_interface_is_accepted(cupy):
    class ForeignArray:
        def __init__(self, array):
            self.array = array
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    forest = RandomForest(3)
    X = forest.make_rows(40)
    assert_allclose(
        TreeShapExplainer(forest.paths()).shap_values(ForeignArray(cupy.asarray(X)[::2])).get(),
        oracle.compute_values(forest.compute_coalition_values(X[::2])),
    )


def test_device_errors_name_the_device(cupy):
    paths = RandomForest(1).paths()
    with pytest.raises(ValueError, match="X is on cuda:0"):
        TreeShapExplainer(paths, device="cpu").shap_values(cupy.zeros((2, 6)))
    with pytest.raises(DeviceError, match="cuda:99"):
        TreeShapExplainer(paths, device="cuda:99").shap_values(np.zeros((2, 6)))
    with pytest.raises(ResultTooLargeError, match="device memory"):
        TreeShapExplainer(paths).shap_interaction_values(cupy.broadcast_to(cupy.zeros(6), (10**10, 6)))


def test_tiles_shrink_when_device_memory_runs_out(cupy):
    forest = RandomForest(1, n_trees=20)
    pool = cupy.get_default_memory_pool()
    X = np.tile(forest.make_rows(1000), (200, 1))
    explainer = TreeShapExplainer(forest.paths(), device="cuda:0")
    expected = explainer.shap_values(X)
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 2**20)
    try:
        assert np.array_equal(explainer.shap_values(X), expected)
    finally:
        pool.set_limit(size=0)


def test_failed_launch_leaves_the_explainer_usable(monkeypatch):
    forest = RandomForest(1)
    runtime = get_gpu_backend(None).runtime
    X = forest.make_rows(40)
    explainer = TreeShapExplainer(forest.paths(), device="cuda")
    launch = runtime.launch
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="still usable"):
        patch.setattr(runtime, "launch", lambda variant, grid, _, *rest: launch(variant, grid, 2**24, *rest))
        explainer.shap_values(X)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(forest.compute_coalition_values(X)))


def test_fatal_error_is_reported_and_leaves_the_cpu_usable():
    script = """
import numpy as np, pytest
from skshap import DeviceError, TreeShapExplainer
from skshap.backends.devices import get_gpu_backend
from tests.support.forests import RandomForest
explainer = TreeShapExplainer(RandomForest(1).paths(), device="cuda")
runtime = get_gpu_backend(None).runtime
launch = runtime.launch
runtime.launch = lambda variant, grid, shared, first, *rest: launch(  # The first field becomes an invalid pointer.
    variant, grid, shared, first._replace(data=(8).to_bytes(8, 'little') + first.data[8:]), *rest
)
for _ in range(2):
    with pytest.raises(DeviceError, match="Restart Python"):
        explainer.shap_values(np.zeros((9, 6)))
print(explainer.set_params(device="auto").shap_values(np.zeros((500_000, 6))).shape)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "(500000, 6)\n"


def test_pickle_from_a_gpu_loads_without_one(tmp_path, monkeypatch):
    forest = RandomForest(1)
    X = forest.make_rows(40)
    explainer = TreeShapExplainer(forest.paths(), forest.make_rows(5), device="cuda")
    (tmp_path / "saved").write_bytes(pickle.dumps((explainer, X, explainer.shap_values(X))))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = (
        f"import pickle, sys; explainer, X, expected = pickle.load(open({str(tmp_path / 'saved')!r}, 'rb'));"
        "print('cupy' in sys.modules, abs(explainer.set_params(device='auto').shap_values(X) - expected).max() < 1e-10)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False True\n"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_auto_uses_the_cpu_in_a_forked_child():
    forest = RandomForest(1, n_trees=40)
    X = forest.make_rows(50_000)
    explainer = TreeShapExplainer(forest.paths())
    expected = explainer.shap_values(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_allclose(explainer.shap_values(X), expected)
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_result_can_exceed_2_to_the_32_entries(cupy):
    if cupy.cuda.Device().mem_info[0] < 24 * 2**30:
        pytest.skip("needs 24 GB of device memory")
    paths = TreePaths.from_paths([Path(4.0, [(998, 0.5, None, 0.5), (999, 0.5, None, 0.5)])], n_features=1000)
    X = cupy.zeros((4400, 1000))
    X[-1] = 1
    matrices = TreeShapExplainer(paths, dtype="float32").shap_interaction_values(X)
    assert matrices.size > 2**32
    assert_allclose(matrices[-1, -2:, -2:].get(), [[1.0, 0.5], [0.5, 1.0]])
    assert int(cupy.count_nonzero(matrices[:, :998])) == 0
    assert_allclose(matrices[:-1, -1, -1].get(), np.full(4399, -1.0))
    del matrices
    cupy.get_default_memory_pool().free_all_blocks()


def test_pending_writes_on_a_torch_side_stream_are_awaited(cupy):
    torch = pytest.importorskip("torch")
    forest = RandomForest(4)
    X = forest.make_rows(500)
    explainer = TreeShapExplainer(forest.paths(), device="cuda")
    source = torch.from_numpy(X).cuda()
    load = torch.randn(8192, 8192, device="cuda")
    rows = torch.zeros_like(source)
    explainer.shap_values(rows)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(20):
            torch.matmul(load, load)
        actual = explainer.shap_values(rows.copy_(source))
    assert_allclose(actual.get(), oracle.compute_values(forest.compute_coalition_values(X)))


def test_array_on_another_device_runs_there(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    forest = RandomForest(4)
    X = forest.make_rows(50)
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X)
    actual = TreeShapExplainer(forest.paths()).shap_values(rows)
    assert actual.device.id == 1
    assert_allclose(actual.get(), oracle.compute_values(forest.compute_coalition_values(X)))


def test_kernels_compile_without_a_writable_home_directory(tmp_path):
    (tmp_path / "file").touch()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("XDG_CACHE_HOME", "CUPY_CACHE_DIR")
    }
    script = """
from skshap import OutputRules, TreeShapExplainer
from tests.support.forests import RandomForest
forest = RandomForest(1)
explainer = TreeShapExplainer(forest.paths(output=OutputRules("logistic")), forest.make_rows(5), "probability")
print(explainer.set_params(device="cuda").shap_values(forest.make_rows(9)).shape)
"""
    environment["HOME"] = str(tmp_path / "file" / "home")
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert result.stdout == "(9, 6)\n", result.stderr


def test_auto_uses_the_cpu_once_compilation_has_failed(monkeypatch):
    def fail_to_compile(variant, architecture):
        raise RuntimeError("libnvrtc.so is missing")

    monkeypatch.setattr("skshap.backends.cuda.runtime.compile_cubin", fail_to_compile)
    gpus = GpuRegistry()
    gpus.get_backend(None)
    forest = RandomForest(1, n_trees=200)
    X = forest.make_rows(20_000)
    with override_execution(gpus=gpus) as reports:
        values = TreeShapExplainer(forest.paths(), n_jobs=1).shap_values(X)
    assert [report.backend.profile.kind for report in reports] == ["cpu"]
    assert_allclose(values[:5], oracle.compute_values(forest.compute_coalition_values(X[:5])))
    with pytest.raises(DeviceError, match="cannot be compiled .* libnvrtc.so is missing"):
        gpus.get_backend(None)
