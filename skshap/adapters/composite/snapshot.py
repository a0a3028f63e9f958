"""Copies the meta-estimators and wrappers around tree models, so that refitting cannot change an explainer."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from skshap.adapters.composite.meta_estimators import find_meta_estimator
from skshap.utils.classes import is_instance

_CONTAINER_CLASSES = (
    "sklearn.BaseSearchCV",
    "sklearn.FrozenEstimator",
    "sklearn.Pipeline",
    "sklearn._CalibratedClassifier",
)
_TRANSFORMER_ATTRIBUTES = ("final_estimator_", "transformer_")


def copy_structure(model: Any, replace: Callable[[Any], Any | None], *, copy_steps: bool = False) -> Any:
    """Return shallow copies of `model` and of the containers in it.

    `replace` returns the substitute for an object, or None to keep it. With `copy_steps`, transformers and final
    estimators are deep copies.
    """
    copies: dict[int, Any] = {}

    def copy_value(value: Any) -> Any:
        if (substitute := replace(value)) is not None:
            return substitute
        if type(value) in (list, tuple):
            return type(value)(map(copy_value, value))
        if is_instance(value, "sklearn.Bunch"):
            return type(value)(**{name: copy_value(item) for name, item in value.items()})
        if not is_instance(value, *_CONTAINER_CLASSES) and find_meta_estimator(value) is None:
            return value
        if id(value) not in copies:
            # A FrozenEstimator forwards the methods that `copy.copy` looks for to its estimator.
            copies[id(value)] = duplicate = object.__new__(type(value))
            vars(duplicate).update({name: copy_attribute(name, item) for name, item in vars(value).items()})
        return copies[id(value)]

    def copy_attribute(name: str, value: Any) -> Any:
        if name == "steps":
            return [*(copy.deepcopy(value[:-1]) if copy_steps else value[:-1]), copy_value(value[-1])]
        if name in _TRANSFORMER_ATTRIBUTES:
            return copy.deepcopy(value) if copy_steps else value
        return copy_value(value)

    return copy_value(model)
