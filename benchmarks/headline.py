"""The suites behind the README's CPU figures. All run on one thread."""

from __future__ import annotations

from benchmarks.comparison import print_comparison_header
from benchmarks.models import Case, list_cases
from benchmarks.peers import compare_on_cpu

ROW_COUNT = 10_000
_FAMILIES = "XGBoost", "LightGBM", "CatBoost"
BOOSTER_CASES = list_cases(*_FAMILIES)
FOREST_CASES = list_cases("RandomForest")
# shap takes about 0.1 s per row on a default forest.
FOREST_ROW_COUNT = 150

_FOREST = Case("RandomForest", "fashion_40")
# The case, its rows and its background rows.
_CORNER_WORKLOADS = [
    (_FOREST, 1000, 0),
    (_FOREST, 300, 100),
    (Case("XGBoost", "fashion_40", "200 trees of depth 8"), 300, 100),
    (_FOREST, 1, 0),
    (_FOREST, 1, 100),
    (Case("RandomForest", "fashion_targets", "20 trees"), 1, 0),
    (Case("CatBoost", "fashion_40", "100 trees of depth 10"), 1, 100),
    (Case("XGBoost", "fashion_40"), 1, 0),
]


def run_headline(max_rows: int) -> None:
    """Construction plus one call on default models."""
    row_count = min(ROW_COUNT, max_rows)
    print_comparison_header("Default models")
    for family in _FAMILIES:
        for dataset in ("adult", "fashion_40"):
            compare_on_cpu(Case(family, dataset), row_count)
    compare_on_cpu(Case("CatBoost", "adult", categorical=True), row_count)
    compare_on_cpu(Case("RandomForest", "adult"), min(FOREST_ROW_COUNT, max_rows))
    for family in _FAMILIES:
        compare_on_cpu(Case(family, "adult"), row_count, background_row_count=100, names_options=True)
    for family in ("XGBoost", "LightGBM"):
        compare_on_cpu(Case(family, "adult"), row_count, interactions=True, names_options=True)


def run_corners(max_rows: int) -> None:
    """Calls in which construction or a deep model takes most of the time, and single rows on a prepared explainer."""
    print_comparison_header("Deep models and single rows")
    for case, row_count, background_row_count in _CORNER_WORKLOADS:
        compare_on_cpu(case, min(row_count, max_rows), background_row_count, names_options=True)
    for case in (Case("XGBoost", "fashion_40"), _FOREST):
        compare_on_cpu(case, 1, prepared=True, names_options=True)
