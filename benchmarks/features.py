"""Each feature beyond plain values, beside `shap_values` of the same model, at 1, 100 and 10,000 rows."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.datasets import load_array, load_frame, sample_rows
from benchmarks.models import Case
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import MAX_REPEATED_SECONDS, Call, time_call, time_interleaved
from skshap import TreeShapExplainer, partial_dependence, top_reasons

_ROW_COUNTS = (1, 100, 10_000)
_BACKGROUND_ROW_COUNT = 100
_TRAINING_ROW_COUNT = 5000
# These limits keep a cell within a few seconds.
_MAX_ENUMERATED_ROWS = {"cpu": 1000, "cuda": 10_000}
_MAX_SAMPLED_ROWS = {"cpu": 100, "cuda": 1000}


class Feature(NamedTuple):
    """`explain(create(), convert(rows))` is timed beside `shap_values(rows)` of a plain explainer of `model`."""

    label: str
    model: Any
    table: Any
    create: Callable[[], Any]
    explain: Callable[[Any, Any], Any] = TreeShapExplainer.shap_values
    convert: Callable[[Any], Any] = lambda rows: rows
    max_rows: int = _ROW_COUNTS[-1]


def _explain_loss(explainer: TreeShapExplainer, X: Any) -> Any:
    return explainer.shap_values(X, np.arange(len(X)) % 2)


def _iter_links(create: Callable[..., Any], device: str) -> Iterator[Feature]:
    X, y = (array[:_TRAINING_ROW_COUNT] for array in load_array("california"))
    adult, wide = Case("XGBoost", "adult"), Case("XGBoost", "fashion_40")
    multiclass_model = adult.create_estimator().set_params(n_jobs=1).fit(X, np.digitize(y, [1.5, 2.5]))
    for label, model, table, model_output in [
        ("Sigmoid, enumerated", adult.model, adult.load_data()[0], "probability"),
        ("Log loss, enumerated", adult.model, adult.load_data()[0], "log_loss"),
        ("Softmax of 3, enumerated", multiclass_model, X, "probability"),
        ("Sigmoid, sampled", wide.model, wide.load_data()[0], "probability"),
    ]:
        background = sample_rows(table, _BACKGROUND_ROW_COUNT, seed=1)
        max_rows = (_MAX_SAMPLED_ROWS if label.endswith("sampled") else _MAX_ENUMERATED_ROWS)[device]
        feature = Feature(label, model, table, partial(create, model, background, model_output), max_rows=max_rows)
        yield feature._replace(explain=_explain_loss) if model_output == "log_loss" else feature


def _iter_estimators(create: Callable[..., Any], device: str) -> Iterator[Feature]:
    """Yield meta-estimators and a pipeline. The plain explainer is that of their first booster."""
    X, y = (array[:_TRAINING_ROW_COUNT] for array in load_array("california"))
    boosters = [(name, Case(name, "california").create_estimator()) for name in ("XGBoost", "LightGBM")]
    stacking = StackingRegressor([(name, each.set_params(n_jobs=1)) for name, each in boosters], cv=2).fit(X, y)
    yield Feature("Stacking of two", stacking.estimators_[0], X, partial(create, stacking))

    classifier = Case("XGBoost", "adult").create_estimator().set_params(n_jobs=1)
    calibrated = CalibratedClassifierCV(classifier, cv=2, ensemble=False).fit(X, y > 2)
    create_calibrated = partial(create, calibrated, X[:_BACKGROUND_ROW_COUNT], "probability")
    member = calibrated.calibrated_classifiers_[0].estimator
    yield Feature("Calibrated probability", member, X, create_calibrated, max_rows=_MAX_ENUMERATED_ROWS[device])

    frame, y = (table[:_TRAINING_ROW_COUNT] for table in load_frame("adult"))
    encoder = OneHotEncoder(sparse_output=False), make_column_selector(dtype_include="category")
    pipeline = make_pipeline(make_column_transformer(encoder, remainder=StandardScaler()), classifier).fit(frame, y)
    table = pipeline[:-1].transform(frame)
    yield Feature(
        "One-hot pipeline", classifier, table, partial(create, pipeline), convert=lambda X: sample_rows(frame, len(X))
    )


def _iter_methods(create: Callable[..., Any], device: str) -> Iterator[Feature]:
    case = Case("XGBoost", "adult", categorical=True)
    create_feature = partial(Feature, model=case.model, table=case.load_data()[0], create=partial(create, case.model))
    yield create_feature("List of dicts", convert=methodcaller("to_dict", "records"))
    yield create_feature("Dict of columns", convert=methodcaller("to_dict", "list"))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "explainer")
        create(case.model).save(path)
        yield create_feature("Loaded", create=lambda: TreeShapExplainer.load(path).set_params(device=device, n_jobs=1))
    yield create_feature("`summarize`", explain=TreeShapExplainer.summarize)
    yield create_feature("`top_interactions`", explain=TreeShapExplainer.top_interactions)
    yield create_feature("`top_reasons`", explain=lambda explainer, X: top_reasons(explainer(X)))
    compute_dependence = partial(partial_dependence, device=device, n_jobs=1)
    yield create_feature("`partial_dependence`", create=lambda: case.model, explain=compute_dependence)


def _iter_ctr_models(create: Callable[..., Any]) -> Iterator[Feature]:
    """Yield a model with CTR splits. The plain explainer is that of a model on the categories' codes."""
    import catboost

    case, plain = Case("CatBoost", "adult", categorical=True), Case("CatBoost", "adult")
    create_feature = partial(Feature, model=plain.model, table=plain.load_data()[0], create=partial(create, case.model))
    create_pool = partial(catboost.Pool, cat_features=case.model.get_cat_feature_indices())
    yield create_feature("CatBoost CTRs", convert=lambda X: case.sample_rows(len(X)))
    yield create_feature("CatBoost CTRs, Pool", convert=lambda X: create_pool(case.sample_rows(len(X))))


def _measure_seconds(call: Call) -> float:
    seconds = time_call(call).seconds
    return seconds if seconds >= MAX_REPEATED_SECONDS else time_interleaved(call, round_count=1)[0]


def _measure_feature(feature: Feature, rows: Any) -> tuple[float, float]:
    """Return the seconds with construction, and on a prepared explainer."""
    X = feature.convert(rows)
    explainer = feature.create()
    feature.explain(explainer, feature.convert(rows[:1]))  # This loads the kernels.
    return (
        _measure_seconds(lambda: feature.explain(feature.create(), X)),
        _measure_seconds(lambda: feature.explain(explainer, X)),
    )


def _run_features(title: str, device: str, max_rows: int) -> None:
    columns = "With construction, ms", "Plain, ms", "Prepared, ms", "Plain prepared, ms"
    print_header(title, "Work", "Rows", *columns)
    create = partial(TreeShapExplainer, device=device, n_jobs=1)
    groups = [_iter_links(create, device), _iter_estimators(create, device), _iter_methods(create, device)]
    # CatBoost evaluates CTR splits on the host.
    groups += [_iter_ctr_models(create)] if device == "cpu" else []
    for feature in (feature for group in groups for feature in group):
        plain = Feature("Plain", feature.model, feature.table, partial(create, feature.model))
        for row_count in sorted({min(row_count, max_rows, feature.max_rows) for row_count in _ROW_COUNTS}):
            rows = sample_rows(feature.table, row_count)
            seconds, prepared_seconds = _measure_feature(feature, rows)
            plain_seconds, plain_prepared_seconds = _measure_feature(plain, rows)
            durations = seconds, plain_seconds, prepared_seconds, plain_prepared_seconds
            print_row(feature.label, row_count, *map(format_milliseconds, durations))


def run_features(max_rows: int) -> None:
    """Links, meta-estimators, containers and summaries beside plain values. Slow cells have fewer rows."""
    _run_features("Features", "cpu", max_rows)


def run_gpu_features(max_rows: int) -> None:
    """The suite `features` on a GPU, without CatBoost."""
    _run_features("GPU features", "cuda", max_rows)
