"""CPU suites beyond the headline: prepared explainers, other models, larger inputs and options."""

from __future__ import annotations

import functools

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.comparison import (
    benchmark_construction,
    compute_difference,
    create_explainer,
    print_comparison_header,
    run_comparison,
)
from benchmarks.datasets import load_frame, sample_rows
from benchmarks.headline import BOOSTER_CASES, FOREST_CASES, FOREST_ROW_COUNT, ROW_COUNT
from benchmarks.models import Case, list_cases
from benchmarks.peers import benchmark_shap, compare_on_cpu
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_warm


def run_prepared(max_rows: int) -> None:
    """Values on an explainer that has been called before."""
    print_comparison_header("Values on a prepared explainer")
    for case in BOOSTER_CASES:
        compare_on_cpu(case, min(ROW_COUNT, max_rows), prepared=True)


def run_low_learning_rate(max_rows: int) -> None:
    """Construction plus one call on models trained at learning rate 0.01, whose paths repeat."""
    print_comparison_header("Values at learning rate 0.01")
    for case in list_cases("XGBoost", "LightGBM", size="medium"):
        compare_on_cpu(case, min(ROW_COUNT, max_rows))


def run_backgrounds(max_rows: int) -> None:
    """Construction plus one call with a large background, for interactions, and for probabilities."""
    row_count = min(ROW_COUNT, max_rows)
    cases = list_cases("XGBoost", "LightGBM")
    print_comparison_header("Values with 10,000 background rows")
    for case in cases:
        compare_on_cpu(case, row_count, background_row_count=10_000)

    print_comparison_header("Interactions with 100 background rows")
    for case in cases:
        compare_on_cpu(case, row_count, background_row_count=100, interactions=True)

    print_comparison_header("Rescaled probability values with 100 background rows")
    for case in (case for case in cases if case.dataset == "adult"):
        options = {"background": case.sample_background(100), "model_output": "probability"}
        peers = {"shap": benchmark_shap(case.model, **options)}
        run_comparison(
            case,
            benchmark_construction(case.model, **options, link_method="rescale"),
            peers,
            case.sample_rows(row_count),
        )


def run_float32(max_rows: int) -> None:
    """The error of dtype="float32", relative to the largest value."""
    print_header("float32", "Work", "Rows", "Maximum error")
    for case in BOOSTER_CASES + FOREST_CASES:
        X = case.sample_rows(min(FOREST_ROW_COUNT if case in FOREST_CASES else ROW_COUNT, max_rows))
        actual = create_explainer(case.model, dtype="float32").shap_values(X)
        expected = create_explainer(case.model).shap_values(X)
        print_row(case, len(X), f"{compute_difference(actual, expected):.0e}")


def run_pipeline(max_rows: int) -> None:
    """A one-hot pipeline on Adult, against the sum of its preprocessing and its final model."""
    print_header("Pipelines", "Work", "Rows", "Pipeline, ms", "Preprocessing, ms", "Final model, ms", "Pipeline / sum")
    frame, y = load_frame("adult")
    for family, is_sparse in (("XGBoost", False), ("LightGBM", True)):
        preprocessor = make_column_transformer(
            (OneHotEncoder(sparse_output=is_sparse), make_column_selector(dtype_include="category")),
            remainder=StandardScaler(),
        )
        pipeline = make_pipeline(preprocessor, Case(family, "adult").create_estimator()).fit(frame, y)
        for row_count in (100, ROW_COUNT, 200_000):
            X = sample_rows(frame, min(row_count, max_rows))
            durations = time_warm(
                functools.partial(create_explainer(pipeline).shap_values, X),
                functools.partial(preprocessor.transform, X),
                functools.partial(create_explainer(pipeline[-1]).shap_values, preprocessor.transform(X)),
            )
            label = f"{family}, {'sparse' if is_sparse else 'dense'}"
            print_row(label, len(X), *map(format_milliseconds, durations), f"{durations[0] / sum(durations[1:]):.2f}")
