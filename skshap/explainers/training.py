"""Trains a clone of an unfitted model without modifying the caller's rows."""

from __future__ import annotations

from typing import Any

from skshap.adapters.composite.adapter import CompositeAdapter
from skshap.adapters.converted_model import is_trainable
from skshap.adapters.wrappers.preprocessing import copy_table
from skshap.adapters.wrappers.unwrap import is_search, unwrap_model
from skshap.inputs.missing import fill_masked
from skshap.registry import get_fitted_adapter
from skshap.utils.fixes import clone_model


def check_trainable(model: Any) -> None:
    """Raise `UnsupportedModelError` if training could not make `model` a supported model."""
    if not is_trainable(model):
        get_fitted_adapter(unwrap_model(model)[1])


def train_clone(model: Any, X: Any, y: Any, fit_params: dict[str, Any]) -> Any:
    """Return a clone of `model`, fitted on `X` as the explainer reads it."""
    check_trainable(model)
    steps, final_model = unwrap_model(model)
    # A pipeline's step may modify its input in place, and an unfitted search or meta-estimator may hold a pipeline.
    if steps or is_search(final_model) or CompositeAdapter.accepts(final_model):
        X = copy_table(X)
    return clone_model(model).fit(fill_masked(X), y, **fit_params)
