"""The cost of the self-checks: the same job with all of them, and with none."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

from benchmarks.comparison import create_explainer
from benchmarks.headline import BOOSTER_CASES, ROW_COUNT
from benchmarks.models import Case
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_warm

_CASES = [
    *BOOSTER_CASES,
    Case("HistGradientBoosting", "california"),
    Case("XGBoost", "adult", categorical=True),
    Case("LightGBM", "adult", categorical=True),
    Case("HistGradientBoosting", "adult", categorical=True),
]
_ROUND_COUNT = 15


@contextlib.contextmanager
def _disable_checks() -> Iterator[None]:
    """Disable the checks that no public option disables."""
    with (
        mock.patch("skshap.adapters.base.check_conversion", lambda *arguments: True),
        mock.patch("skshap.adapters.model_check.ModelCheck.run", lambda _, consume, *arguments: consume(*arguments)),
    ):
        yield


def _run_job(model: Any, X: Any, checked: bool) -> None:
    with contextlib.nullcontext() if checked else _disable_checks():
        create_explainer(model).shap_values(X, check_additivity=checked)


def _explain_rows(explainer: Any, rows: list[Any], checked: bool) -> None:
    with contextlib.nullcontext() if checked else _disable_checks():
        for row in rows:
            explainer.shap_values(row, check_additivity=checked)


def run_checks(max_rows: int) -> None:
    """The time that all self-checks add to construction plus one call, and to repeated single rows."""
    print_header("Self-checks", "Work", "Rows", "Job, ms", "Added to the job", "Single row, ms", "Added to a row")
    for case in _CASES:
        X = case.sample_rows(min(ROW_COUNT, max_rows))
        rows = [X[index : index + 1] for index in range(min(len(X), 100))]
        job = functools.partial(_run_job, case.model, X)
        single_rows = functools.partial(_explain_rows, create_explainer(case.model), rows)
        cells = []
        for function, call_count in ((job, 1), (single_rows, len(rows))):
            calls = [functools.partial(function, checked) for checked in (True, False)]
            checked_seconds, unchecked_seconds = time_warm(*calls, round_count=_ROUND_COUNT)
            cells += [
                format_milliseconds(checked_seconds / call_count),
                f"{checked_seconds / unchecked_seconds - 1:.1%}",
            ]
        print_row(case, len(X), *cells)
