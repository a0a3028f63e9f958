"""Copies the wrappers around a tree model, so that refitting the user's objects cannot change an explainer."""

from __future__ import annotations

import copy
from typing import Any

from skshap.utils.classes import is_instance


def list_wrappers(model: Any) -> list[Any]:
    """Return the frozen estimators, pipelines and fitted searches around the final model, outermost first."""
    wrappers: list[Any] = []
    while True:
        if is_instance(model, "sklearn.FrozenEstimator"):
            inner = model.estimator
        elif is_instance(model, "sklearn.Pipeline"):
            inner = model.steps[-1][1]
        elif is_instance(model, "sklearn.BaseSearchCV") and hasattr(model, "best_estimator_"):
            inner = model.best_estimator_
        else:
            return wrappers
        wrappers.append(model)
        model = inner


def wrap_final_model(wrappers: list[Any], final_model: Any, *, copy_steps: bool = False) -> Any:
    """Return `final_model` inside shallow copies of `wrappers`. With `copy_steps`, transformers are deep copies."""
    model = final_model
    for wrapper in reversed(wrappers):
        # A FrozenEstimator forwards the methods that `copy.copy` looks for to its estimator.
        duplicate = object.__new__(type(wrapper))
        attributes = vars(duplicate)
        attributes.update(vars(wrapper))
        if is_instance(wrapper, "sklearn.Pipeline"):
            transformers = copy.deepcopy(wrapper.steps[:-1]) if copy_steps else wrapper.steps[:-1]
            attributes["steps"] = [*transformers, (wrapper.steps[-1][0], model)]
        else:
            attributes["estimator" if is_instance(wrapper, "sklearn.FrozenEstimator") else "best_estimator_"] = model
        model = duplicate
    return model
