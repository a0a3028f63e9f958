"""Summaries and reason codes against the values that they are computed from."""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks.comparison import create_explainer
from benchmarks.large_jobs import measure_working_megabytes
from benchmarks.models import Case
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_warm
from skshap import top_reasons

_ROW_COUNTS = (1, 100, 10_000, 1_000_000)
_COHORT_COUNT = 12


def run_summaries(max_rows: int) -> None:
    """A prepared explainer's summaries and reason codes, against its `shap_values`."""
    case = Case("XGBoost", "adult")
    explainer = create_explainer(case.model)
    columns = ("shap_values, ms", "summarize, ms", f"by {_COHORT_COUNT} cohorts, ms", "top_reasons, ms")
    print_header("Summaries", "Work", "Rows", *columns, "Working memory by cohort, MB")
    for row_count in sorted({min(row_count, max_rows) for row_count in _ROW_COUNTS}):
        X = case.sample_rows(row_count)
        summarize_cohorts = partial(explainer.summarize, X, by=np.arange(row_count) % _COHORT_COUNT)
        durations = time_warm(
            partial(explainer.shap_values, X),
            partial(explainer.summarize, X),
            summarize_cohorts,
            partial(top_reasons, explainer(X)),
        )
        print_row(case, row_count, *map(format_milliseconds, durations), measure_working_megabytes(summarize_cohorts))
