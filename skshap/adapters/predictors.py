"""The prediction methods of the user's model, as the self-checks call them."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from typing import Any

from skshap.utils.classes import get_package_name

_LIBRARY_PACKAGES = frozenset(
    [
        "abc",
        "builtins",
        "catboost",
        "causalml",
        "econml",
        "gpboost",
        "imblearn",
        "lightgbm",
        "ngboost",
        "pyod",
        "sklearn",
        "skopt",
        "sksurv",
        "xgboost",
    ]
)
_PREDICTION_NAME = r"(?!set_|fit_).*(predict|decision_function|score_samples|transform).*"

_library_lock = threading.RLock()


def get_library_lock() -> threading.RLock:
    """Return the lock that is held while a self-check calls a model library.

    scikit-learn saves and restores the process's warning filters while it predicts. Two threads that overlap in
    doing so leave the filters changed.
    """
    return _library_lock


def _reset_library_lock() -> None:
    global _library_lock
    _library_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_library_lock)


class ModelProxy:
    """Takes the position of the final `model` inside its wrappers, with `function` as its prediction `method`."""

    def __init__(self, model: Any, method: str, function: Callable[[Any], Any]) -> None:
        self._model = model
        setattr(self, method, function)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    # A pipeline asks its last step for these, which a Booster lacks.

    def fit(self, X: Any, y: Any = None) -> ModelProxy:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.base import BaseEstimator

        return BaseEstimator().__sklearn_tags__()


def overrides_prediction(model: Any, name_pattern: str = _PREDICTION_NAME) -> bool:
    """Return whether `model`, or a class of it from outside the model libraries, defines a prediction method.

    A classifier's own `predict` does not count, since its probabilities are explained and not its decision rule.
    """
    namespaces: list[Any] = [vars(cls) for cls in type(model).__mro__ if get_package_name(cls) not in _LIBRARY_PACKAGES]
    namespaces.append({name: value for name, value in vars(model).items() if callable(value)})
    names = {name for namespace in namespaces for name in namespace if re.fullmatch(name_pattern, name)}
    if "predict" in names and hasattr(model, "predict_proba"):
        names.remove("predict")
    return bool(names)
