"""Models and input containers that the kernels were not tuned on, at several row counts."""

from __future__ import annotations

import functools

import pandas as pd
from scipy import sparse

from benchmarks.comparison import create_explainer, print_comparison_header
from benchmarks.models import Case
from benchmarks.peers import compare_on_cpu
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_warm

# For each model, the largest row count that its peer finishes within about 20 seconds.
_MAX_ROW_COUNTS = {
    Case("XGBoost", "fashion", "10 trees"): 10_000,
    Case("XGBoost", "flights", categorical=True): 10_000,
    Case("LightGBM", "flights", categorical=True): 10_000,
    Case("XGBoost", "california_missing"): 10_000,
    Case("XGBoost", "california", "deep"): 1000,
    Case("XGBoost", "adult", "stumps"): 10_000,
    Case("HistGradientBoosting", "california_missing"): 10_000,
    Case("GradientBoosting", "california"): 10_000,
    Case("ExtraTrees", "adult", "10 trees"): 500,
    Case("RandomForest", "fashion", "10 trees"): 2000,
}


def run_models(max_rows: int) -> None:
    """Construction plus one call on wide, deep, categorical and scikit-learn models."""
    print_comparison_header("Other models")
    for case, max_row_count in _MAX_ROW_COUNTS.items():
        for row_count in sorted({min(count, max_rows) for count in (1, 100, max_row_count)}):
            compare_on_cpu(case, row_count)


def run_containers(max_rows: int) -> None:
    """The time of a prepared explainer for each kind of input container."""
    import polars
    import pyarrow

    converters = {
        "NumPy": lambda X: X,
        "NumPy, float32, Fortran order": lambda X: X.astype("float32", order="F"),
        "pandas": pd.DataFrame,
        "pandas, nullable": lambda X: pd.DataFrame(X).astype("Float64"),
        "polars": polars.DataFrame,
        "PyArrow": lambda X: pyarrow.table(pd.DataFrame(X)),
        "CSR": sparse.csr_matrix,
    }
    case = Case("XGBoost", "flights")
    explain = create_explainer(case.model).shap_values
    arrays = [case.sample_rows(min(row_count, max_rows)) for row_count in (1, 100, 10_000)]
    print_header(f"Input containers ({case})", "Input", *(f"{len(X):,} rows, ms" for X in arrays))
    for label, convert in converters.items():
        durations = time_warm(*(functools.partial(explain, convert(X)) for X in arrays))
        print_row(label, *map(format_milliseconds, durations))
