"""Each peer's fastest public call. Results are views in skshap's layout, so that no copy is timed."""

from __future__ import annotations

import copy
import functools
import json
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.comparison import (
    BenchmarkFactory,
    benchmark_construction,
    benchmark_function,
    create_explainer,
    run_comparison,
)
from benchmarks.models import Case
from benchmarks.timing import Call

# Woodelf has a fixed cost of about 1 ms per leaf. It cannot be the fastest peer for fewer rows than this, or for the
# forests and CatBoost models, which have 64,000 leaves or more.
_WOODELF_MIN_ROWS = 1000
_WOODELF_FAMILIES = ("XGBoost", "LightGBM", "HistGradientBoosting", "GradientBoosting")


def _drop_base_values(values: Any, interactions: bool = False) -> Any:
    """Convert from the boosters' layout, (rows, [outputs,] features + 1[, features + 1])."""
    values = values[..., :-1, :-1] if interactions else values[..., :-1]
    return np.moveaxis(values, 1, -1) if values.ndim > 2 + interactions else values


def benchmark_xgboost(
    model: Any, thread_count: int = 1, device: str = "cpu", interactions: bool = False, **options: Any
) -> BenchmarkFactory:
    from xgboost import DMatrix

    booster = copy.copy(model.get_booster())
    booster.set_param({"nthread": thread_count, "device": device})
    # Without a usable GPU, XGBoost only warns and then runs on the CPU.
    actual_device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not actual_device.startswith(device):
        raise RuntimeError(f"XGBoost selected the device {actual_device!r} instead of {device!r}.")
    options["pred_interactions" if interactions else "pred_contribs"] = True

    def create_call(X: Any) -> Call:
        matrix = DMatrix(X, enable_categorical=True)
        return lambda: _drop_base_values(booster.predict(matrix, **options), interactions)

    return create_call


def benchmark_lightgbm(model: Any, thread_count: int = 1) -> BenchmarkFactory:
    def explain(X: Any) -> Any:
        values = model.booster_.predict(X, pred_contrib=True, num_threads=thread_count)
        return _drop_base_values(values.reshape(len(X), -1, X.shape[1] + 1))

    return benchmark_function(explain)


def benchmark_catboost(model: Any, thread_count: int = 1) -> BenchmarkFactory:
    from catboost import Pool

    def create_call(X: Any) -> Call:
        pool = Pool(X, cat_features=model.get_cat_feature_indices())
        return lambda: _drop_base_values(model.get_feature_importance(pool, "ShapValues", thread_count=thread_count))

    return create_call


def benchmark_shap(
    model: Any,
    background: Any = None,
    interactions: bool = False,
    prepared: bool = False,
    **options: Any,
) -> BenchmarkFactory:
    """Time shap's own kernels with all of `background`. Construction is timed unless `prepared` is true."""
    import shap

    def create_shap_explainer() -> Any:
        masker = None if background is None else shap.maskers.Independent(background, max_samples=len(background))
        explainer = shap.TreeExplainer(model, masker, enable_experimental=True, **options)
        # For a booster, shap would call that library's implementation, which is a separate peer and often slower.
        explainer.model.model_type = "internal"
        return explainer

    get_explainer = functools.cache(create_shap_explainer) if prepared else create_shap_explainer
    if prepared:
        get_explainer()
    if interactions:
        return benchmark_function(lambda X: get_explainer().shap_interaction_values(X))
    return benchmark_function(lambda X: get_explainer().shap_values(X, check_additivity=False))


def benchmark_woodelf(
    model: Any, background: Any = None, interactions: bool = False, prepared: bool = False
) -> BenchmarkFactory:
    """Time Woodelf. It parses the model in its first call, which is timed unless `prepared` is true."""
    from woodelf import WoodelfExplainer
    from woodelf.core.trees.parse_models import load_decision_tree_ensemble_model

    method = "shap_interaction_values" if interactions else "shap_values"
    background_frame = None if background is None else pd.DataFrame(background)

    def create_call(X: Any) -> Call:
        frame = pd.DataFrame(X)
        trees = load_decision_tree_ensemble_model(model, list(frame.columns)) if prepared else model
        return lambda: getattr(WoodelfExplainer(trees, background_frame), method)(frame, verbose=False)

    return create_call


def benchmark_gpu_tree_shap(model: Any, background: Any = None, interactions: bool = False) -> BenchmarkFactory:
    """Time a prepared `GPUTreeExplainer`, from the shap-cuda package."""
    from shap import GPUTreeExplainer

    explainer = GPUTreeExplainer(model, background)
    if interactions:
        return benchmark_function(explainer.shap_interaction_values)
    return benchmark_function(functools.partial(explainer.shap_values, check_additivity=False))


def select_cpu_peers(
    case: Case, row_count: int, background: Any = None, *, interactions: bool = False, prepared: bool = False
) -> dict[str, BenchmarkFactory]:
    """Return every single-threaded peer that can be the fastest for this work."""
    model = case.model
    peers = {}
    if background is not None and interactions:  # shap returns zeros for these.
        return {"Woodelf": benchmark_woodelf(model, background, interactions, prepared)}
    if background is None and case.family == "XGBoost":
        peers["XGBoost"] = benchmark_xgboost(model, interactions=interactions)
    elif background is None and case.family == "LightGBM" and not interactions:
        peers["LightGBM"] = benchmark_lightgbm(model)
    elif background is None and case.family == "CatBoost" and not interactions:
        peers["CatBoost"] = benchmark_catboost(model)
    # shap's kernels do not read a frame's categories, and its path-dependent one rejects CatBoost's empty leaves.
    if not case.categorical and "CatBoost" not in peers:
        peers["shap"] = benchmark_shap(model, background, interactions, prepared)
    # Woodelf reads only numeric columns, and explains only one class.
    is_supported = not case.categorical and case.dataset != "fashion"
    has_few_leaves = case.family in _WOODELF_FAMILIES and case.size not in ("deep", "large")
    if row_count >= _WOODELF_MIN_ROWS and is_supported and has_few_leaves:
        peers["Woodelf"] = benchmark_woodelf(model, background, interactions, prepared)
    return peers


def compare_on_cpu(
    case: Case,
    row_count: int,
    background_row_count: int = 0,
    *,
    interactions: bool = False,
    prepared: bool = False,
    names_options: bool = False,
) -> None:
    """Print the comparison of skshap with its CPU peers for one model."""
    background = case.sample_background(background_row_count) if background_row_count else None
    method = "shap_interaction_values" if interactions else "shap_values"
    if prepared:
        subject = benchmark_function(getattr(create_explainer(case.model, background), method))
    else:
        subject = benchmark_construction(case.model, background, method)
    peers = select_cpu_peers(case, row_count, background, interactions=interactions, prepared=prepared)
    options = {"background": background_row_count, "interactions": interactions, "prepared": prepared}
    label = ", ".join([str(case), *(name for name, value in options.items() if value and names_options)])
    run_comparison(label, subject, peers, case.sample_rows(row_count))
