"""Large jobs: a million rows, working memory, threads and Dask workers."""

from __future__ import annotations

import functools
import tracemalloc

import joblib
import numpy as np

from benchmarks.comparison import benchmark_construction, create_explainer, print_comparison_header, run_comparison
from benchmarks.datasets import sample_rows
from benchmarks.models import Case, list_cases
from benchmarks.peers import benchmark_woodelf
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import Call, time_warm


def run_million(max_rows: int) -> None:
    """Construction plus 1,000,000 rows against Woodelf, which is several times faster there than the boosters."""
    print_comparison_header("Values for a million rows")
    for case in list_cases("XGBoost"):
        peers = {"Woodelf": benchmark_woodelf(case.model)}
        run_comparison(case, benchmark_construction(case.model), peers, case.sample_rows(min(1_000_000, max_rows)))


def measure_working_megabytes(call: Call) -> str:
    """Return the peak of all allocations, minus the result. `tracemalloc` sees all, as the kernels allocate nothing."""
    tracemalloc.start()
    result_bytes = np.asarray(call()).nbytes
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{(peak_bytes - result_bytes) / 1e6:,.0f}"


def run_memory(max_rows: int) -> None:
    """The peak memory of construction plus one call, beyond the input and the result."""
    print_header("Memory", "Work", "Rows", "Working memory, MB")
    adult = Case("XGBoost", "adult")
    fashion = Case("XGBoost", "fashion", "10 trees")
    workloads = [
        (adult, "values", None, "shap_values", (100_000, 1_000_000)),
        (adult, "100 background rows", adult.sample_background(100), "shap_values", (100_000, 1_000_000)),
        (fashion, "interaction_importances", None, "interaction_importances", (10_000,)),
    ]
    for case, label, background, method, row_counts in workloads:
        benchmark = benchmark_construction(case.model, background, method)
        # Compiling a kernel allocates too, so that happens before the measurement.
        benchmark(case.sample_rows(min(row_counts[0], max_rows)))()
        for row_count in row_counts:
            X = case.sample_rows(min(row_count, max_rows))
            print_row(f"{case}, {label}", len(X), measure_working_megabytes(benchmark(X)))


def run_threads(max_rows: int) -> None:
    """The speedup of a prepared explainer from threads."""
    core_count = joblib.cpu_count(only_physical_cores=True)
    print_header(f"Threads on {core_count} physical cores", "Threads", "Rows", "ms", "Speedup")
    case = Case("XGBoost", "adult")
    X = case.sample_rows(min(200_000, max_rows))
    thread_counts = sorted({1, core_count, joblib.cpu_count()})
    explainers = [create_explainer(case.model, n_jobs=thread_count) for thread_count in thread_counts]
    durations = time_warm(*(functools.partial(explainer.shap_values, X) for explainer in explainers))
    for thread_count, seconds in zip(thread_counts, durations, strict=True):
        print_row(thread_count, len(X), format_milliseconds(seconds), f"{durations[0] / seconds:.2f}")


def run_dask(max_rows: int) -> None:
    """The speedup from a second single-threaded Dask worker process."""
    import dask.array
    from distributed import Client

    print_header("Dask", "Workers", "Rows", "ms", "Speedup")
    case = Case("XGBoost", "adult")
    blocks = [sample_rows(case.load_data()[0], max(min(1_000_000, max_rows) // 20, 1), seed) for seed in range(20)]
    durations = []
    for worker_count in (1, 2):
        with Client(n_workers=worker_count, threads_per_worker=1, dashboard_address=None) as client:
            futures = client.scatter(blocks)
            X = dask.array.concatenate([dask.array.from_delayed(future, blocks[0].shape, float) for future in futures])
            durations += time_warm(create_explainer(case.model).shap_values(X).sum().compute)
        print_row(worker_count, X.shape[0], format_milliseconds(durations[-1]), f"{durations[0] / durations[-1]:.2f}")
