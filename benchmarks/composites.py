"""Meta-estimators against their members explained one by one."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, StackingClassifier, StackingRegressor, VotingClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.comparison import create_explainer
from benchmarks.datasets import load_array, sample_rows
from benchmarks.models import Case
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_warm

_TRAINING_ROW_COUNT = 10_000
_LINEAR_ROW_COUNT = 10_000
_NONLINEAR_ROW_COUNT = 100
_BACKGROUND_ROW_COUNT = 100


class Composite(NamedTuple):
    """A fitted meta-estimator, its members and its rows. Without `model_output`, no background is used."""

    label: str
    model: Any
    members: list[Any]
    X: Any
    model_output: str | None = None


def _create_boosters(dataset: str) -> list[tuple[str, Any]]:
    return [
        (family, Case(family, dataset).create_estimator().set_params(n_jobs=1)) for family in ("XGBoost", "LightGBM")
    ]


def _iter_regressors() -> Iterator[Composite]:
    X, y = (array[:_TRAINING_ROW_COUNT] for array in load_array("california"))
    boosters = _create_boosters("california")
    xgboost = boosters[0][1]
    model = MultiOutputRegressor(xgboost).fit(X, np.column_stack([y, y**2, np.sqrt(y)]))
    yield Composite("Three targets", model, model.estimators_, X)
    model = TransformedTargetRegressor(xgboost, func=np.log, inverse_func=np.exp).fit(X, y)
    yield Composite("Log target", model, [model.regressor_], X)
    model = BaggingRegressor(make_pipeline(StandardScaler(), xgboost), 3, random_state=0).fit(X, y)
    yield Composite("Bagged pipelines", model, model.estimators_, X)
    model = StackingRegressor(boosters, cv=2).fit(X, y)
    yield Composite("Stacking", model, model.estimators_, X)
    model = StackingRegressor(boosters, cv=2, passthrough=True).fit(X, y)
    yield Composite("Stacking with passthrough", model, model.estimators_, X, "raw")
    model = OneVsRestClassifier(_create_boosters("adult")[0][1]).fit(X, np.digitize(y, [1.5, 2.5]))
    yield Composite("One vs rest, three classes", model, model.estimators_, X, "probability")


def _iter_classifiers() -> Iterator[Composite]:
    X, y = (array[:_TRAINING_ROW_COUNT] for array in load_array("adult"))
    boosters = _create_boosters("adult")
    for method, fold_count in (("sigmoid", 1), ("sigmoid", 3), ("isotonic", 3)):
        model = CalibratedClassifierCV(boosters[0][1], method=method, cv=3, ensemble=fold_count > 1).fit(X, y)
        members = [fold.estimator for fold in model.calibrated_classifiers_]
        yield Composite(f"Calibration, {method}, {fold_count} of XGBoost", model, members, X, "probability")
    model = VotingClassifier(boosters, voting="soft").fit(X, y)
    yield Composite("Soft voting", model, model.estimators_, X, "probability")
    model = StackingClassifier(boosters, cv=2).fit(X, y)
    yield Composite("Stacking, logistic", model, model.estimators_, X, "probability")


def _explain_models(models: list[Any], X: Any, options: dict[str, Any]) -> None:
    for model in models:
        create_explainer(model, **options).shap_values(X)


def run_composites(max_rows: int) -> None:
    """Construction plus one call on a meta-estimator, against the same for each of its members."""
    print_header("Meta-estimators", "Work", "Output", "Rows", "Composite, ms", "Members, ms", "Composite / members")
    for iterate in (_iter_regressors, _iter_classifiers):
        for label, model, members, table, model_output in iterate():
            options = {}
            if model_output is not None:
                options = {"data": sample_rows(table, _BACKGROUND_ROW_COUNT, seed=1), "model_output": model_output}
            row_count = _NONLINEAR_ROW_COUNT if model_output == "probability" else _LINEAR_ROW_COUNT
            X = sample_rows(table, min(row_count, max_rows))
            durations = time_warm(
                *(functools.partial(_explain_models, each, X, options) for each in ([model], members))
            )
            ratio = f"{durations[0] / durations[1]:.2f}"
            print_row(label, model_output or "raw", len(X), *map(format_milliseconds, durations), ratio)
