"""The manual's figures for a server with 16 cores and a GPU. It needs shap-cuda."""

from __future__ import annotations

import copy

import joblib

from benchmarks.comparison import benchmark_construction, benchmark_function, print_comparison_header, run_comparison
from benchmarks.headline import ROW_COUNT
from benchmarks.models import Case
from benchmarks.peers import benchmark_gpu_tree_shap, benchmark_xgboost
from skshap import TreeShapExplainer

_THREAD_COUNT = 16
_BACKGROUND_ROW_COUNT = 100


def _compare_on_many_threads(max_rows: int) -> None:
    case = Case("XGBoost", "fashion_40", "300 trees of depth 6")
    model = copy.deepcopy(case.model).set_params(n_jobs=_THREAD_COUNT)
    subject = benchmark_construction(model, n_jobs=_THREAD_COUNT)
    peers = {"XGBoost": benchmark_xgboost(model, _THREAD_COUNT)}
    run_comparison(f"{_THREAD_COUNT} threads: {case}", subject, peers, case.sample_rows(min(1000, max_rows)))


def _compare_default_model(max_rows: int) -> None:
    case = Case("XGBoost", "adult")
    for method, suffix, row_counts in [
        ("shap_values", "", (ROW_COUNT, 1_000_000)),
        ("shap_interaction_values", ", interactions", (ROW_COUNT, 200_000)),
    ]:
        subject = benchmark_construction(case.model, method=method, device="cuda", n_jobs=None)
        peers = {"XGBoost": benchmark_xgboost(case.model, joblib.cpu_count(), "cuda", method != "shap_values")}
        for row_count in row_counts:
            run_comparison(f"GPU: {case}{suffix}", subject, peers, case.sample_rows(min(row_count, max_rows)))


def _compare_deep_models(max_rows: int) -> None:
    forests = [Case("RandomForest", dataset) for dataset in ("fashion_40", "adult")]
    for case in (Case("XGBoost", "fashion_60", "100 trees of depth 9"), *forests):
        background = case.sample_background(_BACKGROUND_ROW_COUNT)
        X = case.sample_rows(min(ROW_COUNT, max_rows))
        if case in forests:
            cpu_explainer = TreeShapExplainer(case.model, background, device="cpu")
            name, peer = "skshap's CPU", benchmark_function(cpu_explainer.shap_values)
        else:
            name, peer = "GPUTreeShap", benchmark_gpu_tree_shap(case.model, background)
        peer(X)()  # The first call compiles GPUTreeShap's kernels, or builds skshap's tables.
        subject = benchmark_function(TreeShapExplainer(case.model, background, device="cuda").shap_values)
        run_comparison(f"GPU: {case}, background, prepared", subject, {name: peer}, X)


def run_server(max_rows: int) -> None:
    """A short call on 16 threads, and default and deep models on a GPU."""
    print_comparison_header("16 cores and a GPU")
    _compare_on_many_threads(max_rows)
    _compare_default_model(max_rows)
    _compare_deep_models(max_rows)
