"""The time and the error of a deep forest's values, for each way to sample a large background."""

from __future__ import annotations

import functools

import numpy as np

from benchmarks.comparison import (
    benchmark_construction,
    create_explainer,
)
from benchmarks.models import Case
from benchmarks.peers import benchmark_shap
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_call, time_warm
from skshap import TreeShapExplainer

_SAMPLE_SIZE = 100  # This is shap's default.
_BACKGROUND_ROW_COUNT = 5000
_TIMED_ROW_COUNT = 300
# The error is taken over this many rows and seeds.
_ERROR_ROW_COUNT = 16
_SEED_COUNT = 6
_SMALL_SAMPLE_SIZES = (3, 4, 5, 6, 8, 10, 15, 25, 50, 100)


def _measure_error(
    explainer: TreeShapExplainer, X: np.ndarray, exact: np.ndarray, sampling: str, sample_size: int
) -> float:
    """Return the relative RMS error of the values from a sample of the background."""
    explainer.set_params(background_sampling=sampling, max_background=sample_size)
    errors = [explainer.set_params(random_state=seed).shap_values(X) - exact for seed in range(_SEED_COUNT)]
    return float(np.sqrt(np.mean(np.square(errors)) / np.mean(np.square(exact))))


def run_per_tree(max_rows: int) -> None:
    """All of 5,000 background rows for 100 fully grown trees, and samples of them, against shap's sample."""
    print_header("A deep forest with a large background", "Background rows used", "Rows", "Error", "ms", "Ratio")
    case = Case("RandomForest", "fashion_40")
    X = case.sample_rows(min(_TIMED_ROW_COUNT, max_rows))
    background = case.sample_background(_BACKGROUND_ROW_COUNT)
    explainer = create_explainer(case.model, background)
    error_rows = X[:_ERROR_ROW_COUNT]
    exact = explainer.shap_values(error_rows)
    measure_error = functools.cache(functools.partial(_measure_error, explainer, error_rows, exact))
    shared_error = measure_error("shared", _SAMPLE_SIZE)
    small_size = next(size for size in _SMALL_SAMPLE_SIZES if measure_error("per_tree", size) <= shared_error)
    samples = [("shared", _SAMPLE_SIZE), ("per_tree", _SAMPLE_SIZE), ("per_tree", small_size)]
    calls = [
        benchmark_construction(case.model, background, background_sampling=sampling, max_background=size)(X)
        for sampling, size in samples
    ]
    shap_seconds = time_call(benchmark_shap(case.model, background[:_SAMPLE_SIZE])(X)).seconds

    def print_result(label: str, error: float, seconds: float) -> None:
        print_row(label, len(X), f"{error:.1%}", format_milliseconds(seconds), f"{shap_seconds / seconds:.1f}x")

    print_result("All, the default", 0, time_call(benchmark_construction(case.model, background)(X)).seconds)
    for (sampling, size), seconds in zip(samples, time_warm(*calls), strict=True):
        print_result(f"{size} {sampling.replace('_', ' ')}", measure_error(sampling, size), seconds)
