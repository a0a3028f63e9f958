"""Shapley values of a probability, against shap's explainers for any model."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from benchmarks.comparison import benchmark_construction, create_explainer
from benchmarks.models import Case
from benchmarks.peers import benchmark_shap
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import Call, Timing, time_call, time_interleaved, time_warm

# Each has the model, its peer, and the row counts on the CPU and on a GPU.
_WORKLOADS = [
    (Case("XGBoost", "adult"), "ExactExplainer", 1000, 10_000),
    (Case("XGBoost", "fashion_pooled"), "PermutationExplainer", 300, 500),
]
# These peers take up to seconds per row, and treat each row alone.
_PEER_ROW_COUNT = 20
_REFERENCE_RTOL = 0.005


def _benchmark_agnostic_peer(name: str, model: Any, background: np.ndarray, X: np.ndarray) -> Call:
    import shap

    def explain() -> np.ndarray:
        masker = shap.maskers.Independent(background, max_samples=len(background))
        return getattr(shap, name)(lambda rows: model.predict_proba(rows)[:, 1], masker)(X, silent=True).values

    return explain


def run_probabilities(max_rows: int) -> None:
    """Shapley values of the probability with 100 background rows, and shap's rescaled values."""
    print_header("Probabilities", "Work", "Method", "Rows", "ms per row", "Ratio", "Error")
    for case, peer_name, row_count, _ in _WORKLOADS:
        X, background = case.sample_rows(min(row_count, max_rows)), case.sample_background(100)
        X_peer = X[:_PEER_ROW_COUNT]
        reference = create_explainer(case.model, background, "probability", link_rtol=_REFERENCE_RTOL, random_state=1)
        expected = reference.shap_values(X_peer)
        _benchmark_agnostic_peer(peer_name, case.model, background[:2], X[:1])()  # This compiles shap's kernels.
        benchmark = functools.partial(benchmark_construction, case.model, background, model_output="probability")
        calls = {
            "skshap": benchmark()(X),
            **({"skshap, `link_rtol=0.15`": benchmark(link_rtol=0.15)(X)} if peer_name != "ExactExplainer" else {}),
            "shap's TreeExplainer": benchmark_shap(case.model, background, model_output="probability")(X),
            f"shap's {peer_name}": _benchmark_agnostic_peer(peer_name, case.model, background, X_peer),
        }
        timings = {method: time_call(call) for method, call in calls.items()}
        first_samples = {calls[method]: timing.seconds for method, timing in timings.items()}
        medians = time_interleaved(*calls.values(), first_samples=first_samples)
        timings = {
            method: Timing(median, timings[method].result) for method, median in zip(calls, medians, strict=True)
        }
        skshap_seconds = timings["skshap"].seconds / len(X)
        for method, (seconds, values) in timings.items():
            error = np.linalg.norm(values[: len(X_peer)] - expected) / np.linalg.norm(expected)
            row_seconds = seconds / len(values)
            ratio = f"{row_seconds / skshap_seconds:,.2f}x"
            print_row(case, method, len(values), format_milliseconds(row_seconds), ratio, f"{error:.1%}")


def run_gpu_probabilities(max_rows: int) -> None:
    """Construction plus Shapley values of the probability, on a GPU and on one CPU core."""
    print_header("GPU probabilities", "Work", "Rows", "GPU, ms", "One core, ms", "Ratio")
    for case, _, _, row_count in _WORKLOADS:
        X, background = case.sample_rows(min(row_count, max_rows)), case.sample_background(100)
        benchmark = functools.partial(benchmark_construction, case.model, background, model_output="probability")
        (gpu_seconds,) = time_warm(benchmark(device="cuda")(X))
        benchmark()(X[:40])()
        cpu_seconds = time_call(benchmark()(X)).seconds
        cells = format_milliseconds(gpu_seconds), format_milliseconds(cpu_seconds), f"{cpu_seconds / gpu_seconds:.0f}x"
        print_row(case, len(X), *cells)
