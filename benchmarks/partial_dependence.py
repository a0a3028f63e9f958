"""The partial dependence of all features, construction included."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd
from sklearn import inspection

import skshap
from benchmarks.models import Case
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_call, time_warm

_FOREST = Case("RandomForest", "california", "10 trees")
# Each has the model, its row count, and whether Woodelf, which takes about 1 ms per leaf, is timed too.
_COMPARISONS = [
    (Case("XGBoost", "adult"), 10_000, True),
    (Case("LightGBM", "adult"), 10_000, True),
    (Case("CatBoost", "california"), 10_000, False),
    (_FOREST, 2000, False),
]
_SCALING_CASES = [Case("XGBoost", "california"), Case("XGBoost", "adult"), _FOREST]
_ROW_COUNTS = (1, 100, 10_000)


def _compute_with_skshap(model: Any, X: Any, device: str = "cpu") -> list[Any]:
    return [result["average"] for result in skshap.partial_dependence(model, X, device=device, n_jobs=1).values()]


def _compute_with_sklearn(model: Any, X: Any) -> list[Any]:
    return [
        inspection.partial_dependence(model, X, [column], method="brute")["average"] for column in range(X.shape[1])
    ]


def run_partial_dependence(max_rows: int) -> None:
    """Partial dependence of all features, against scikit-learn and against Woodelf, which gives only margins."""
    from woodelf.pdp import woodelf_pdp

    columns = "Rows", "skshap, ms", "scikit-learn, ms", "Ratio", "Woodelf, ms", "Ratio to Woodelf"
    print_header("Partial dependence", "Model", *columns)
    for case, row_count, has_woodelf in _COMPARISONS:
        X = case.sample_rows(min(row_count, max_rows))
        (seconds,) = time_warm(functools.partial(_compute_with_skshap, case.model, X))
        sklearn_seconds, expected = time_call(functools.partial(_compute_with_sklearn, case.model, X))
        np.testing.assert_allclose(np.hstack(_compute_with_skshap(case.model, X)), np.hstack(expected), atol=1e-5)
        cells = [format_milliseconds(sklearn_seconds), f"{sklearn_seconds / seconds:.0f}x", "", ""]
        if has_woodelf:
            peer_seconds = time_call(functools.partial(woodelf_pdp, case.model, pd.DataFrame(X), verbose=False)).seconds
            cells[2:] = format_milliseconds(peer_seconds), f"{peer_seconds / seconds:.0f}x"
        print_row(case, len(X), format_milliseconds(seconds), *cells)


def run_gpu_partial_dependence(max_rows: int) -> None:
    """Partial dependence of all features by row count, on a GPU and on one CPU core."""
    print_header("GPU partial dependence", "Model", "Rows", "GPU, ms", "One core, ms")
    for case in _SCALING_CASES:
        for row_count in _ROW_COUNTS:
            X = case.sample_rows(min(row_count, max_rows))
            calls = (functools.partial(_compute_with_skshap, case.model, X, device) for device in ("cuda", "cpu"))
            print_row(case, len(X), *map(format_milliseconds, time_warm(*calls)))
