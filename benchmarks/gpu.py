"""The CUDA back end. It is compared only with peers that run on the same GPU."""

from __future__ import annotations

import functools
import subprocess
import sys

import joblib

from benchmarks.comparison import (
    benchmark_function,
    compute_difference,
    print_comparison_header,
    run_comparison,
)
from benchmarks.headline import ROW_COUNT
from benchmarks.models import Case, list_cases
from benchmarks.peers import benchmark_gpu_tree_shap, benchmark_xgboost
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_warm
from skshap import TreeShapExplainer

_DEVICES = ("cpu", "cuda", "auto")
_FIRST_CALL_SCRIPT = """
from benchmarks.models import Case
from benchmarks.timing import time_call
from skshap import TreeShapExplainer
case = Case("XGBoost", "california", "deep")
X = case.sample_rows({row_count})
TreeShapExplainer(case.model, device="cpu").shap_values(X[:8])  # This loads Numba, which both devices need.
print(time_call(lambda: TreeShapExplainer(case.model, device={device!r}).shap_values(X)).seconds)
"""


def run_gpu_prepared(max_rows: int) -> None:
    """Prepared explainers, NumPy in and out, against XGBoost and GPUTreeShap. It needs shap-cuda."""
    workloads = [
        ("GPU values on a prepared explainer", "shap_values", 0),
        ("GPU values with 100 background rows, prepared", "shap_values", 100),
        ("GPU interactions on a prepared explainer", "shap_interaction_values", 0),
    ]
    for title, method, background_row_count in workloads:
        print_comparison_header(title)
        interactions = method != "shap_values"
        for case in list_cases("XGBoost") + list_cases("XGBoost", size="medium"):
            background = case.sample_background(background_row_count) if background_row_count else None
            peers = {"GPUTreeShap": benchmark_gpu_tree_shap(case.model, background, interactions)}
            if background is None:
                peers["XGBoost"] = benchmark_xgboost(case.model, joblib.cpu_count(), "cuda", interactions)
            subject = benchmark_function(getattr(TreeShapExplainer(case.model, background, device="cuda"), method))
            run_comparison(case, subject, peers, case.sample_rows(min(ROW_COUNT, max_rows)))


def run_gpu_streaming(max_rows: int) -> None:
    """10 million rows on a device with 2 GB of free memory."""
    import cupy

    print_header("GPU with 2 GB free", "Work", "Rows", "Input and result, GB", "ms", "Difference from the CPU")
    case = Case("XGBoost", "adult")
    X = case.sample_rows(min(10_000_000, max_rows))
    explainer = TreeShapExplainer(case.model, device="cuda")
    explainer.shap_values(X[:ROW_COUNT])
    cupy.get_default_memory_pool().free_all_blocks()
    reserved_memory = cupy.cuda.Memory(cupy.cuda.Device().mem_info[0] - 2 * 10**9)
    values = explainer.shap_values(X)
    (seconds,) = time_warm(functools.partial(explainer.shap_values, X))
    del reserved_memory
    difference = compute_difference(values[::997], TreeShapExplainer(case.model, device="cpu").shap_values(X[::997]))
    print_row(
        case, len(X), f"{(X.nbytes + values.nbytes) / 1e9:.1f}", format_milliseconds(seconds), f"{difference:.0e}"
    )


def _time_first_call(row_count: int, device: str) -> float:
    command = [sys.executable, "-c", _FIRST_CALL_SCRIPT.format(row_count=row_count, device=device)]
    return min(float(subprocess.check_output(command)) for _ in range(2))


def _print_device_row(label: str, row_count: int, durations: list[float]) -> None:
    cpu_seconds, cuda_seconds, auto_seconds = durations
    overhead = auto_seconds / min(cpu_seconds, cuda_seconds)
    print_row(label, row_count, *map(format_milliseconds, durations), f"{overhead:.2f}")


def run_gpu_auto(max_rows: int) -> None:
    """device="auto" against the faster device, with CUDA initialized and in a new process."""
    print_header("Device selection", "Work", "Rows", "CPU, ms", "GPU, ms", "auto, ms", "auto / faster")
    boosters = list_cases("XGBoost", size="small") + list_cases("XGBoost", size="medium")
    for case in [*boosters, Case("XGBoost", "fashion", "medium"), Case("RandomForest", "adult", "10 trees")]:
        for label, background in (("values", None), ("100 background rows", case.sample_background(100))):
            explainers = [TreeShapExplainer(case.model, background, device=device) for device in _DEVICES]
            for row_count in (100, ROW_COUNT, 300_000) if case in boosters else (100, ROW_COUNT):
                X = case.sample_rows(min(row_count, max_rows))
                durations = time_warm(*(functools.partial(explainer.shap_values, X) for explainer in explainers))
                _print_device_row(f"{case}, {label}", len(X), durations)
    for row_count in (min(count, max_rows) for count in (60_000, 240_000, 960_000)):
        _print_device_row("New process", row_count, [_time_first_call(row_count, device) for device in _DEVICES])
