"""Finds the tree model inside its wrappers, and the steps that precede it."""

from __future__ import annotations

from typing import Any

from skshap.adapters.wrappers.steps import list_active_steps
from skshap.errors import UnsupportedModelError
from skshap.utils.classes import is_instance


def is_search(model: Any) -> bool:
    """Return whether `model` is a hyperparameter search such as `GridSearchCV`."""
    return is_instance(model, "sklearn.BaseSearchCV")


def unwrap_model(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers in order, and the final model. An unfitted search is itself the final model."""
    steps: list[Any] = []
    while True:
        if is_instance(model, "sklearn.FrozenEstimator"):
            model = model.estimator
        elif is_instance(model, "sklearn.Pipeline"):
            steps += list_active_steps(model, include_final=False)
            model = model.steps[-1][1]
        elif is_search(model) and hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif is_search(model) and hasattr(model, "cv_results_"):
            raise UnsupportedModelError(f"This {type(model).__name__} holds no model to explain, because refit=False.")
        else:
            return steps, model
