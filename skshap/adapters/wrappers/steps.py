"""The steps of a pipeline, and the steps that skshap inserts for the members of a meta-estimator."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.utils.arrays import Array
from skshap.utils.classes import get_package_name, is_instance


class DerivedColumns:
    """A row-wise step of skshap's own, whose output column j is a function of the input column `input_indices[j]`."""

    def __init__(self, column_count: int, input_indices: Array) -> None:
        self.n_features_in_ = column_count
        self.input_indices = input_indices

    def get_feature_names_out(self, input_features: Any = None) -> list[str]:
        names = getattr(self, "feature_names_in_", input_features)
        return [f"x{index}" if names is None else names[index] for index in self.input_indices]


class ArrayConversion(DerivedColumns):
    """Converts a table as a bagging ensemble does before it passes columns to its members."""

    def __init__(self, column_count: int, names: Array | None) -> None:
        super().__init__(column_count, np.arange(column_count))
        if names is not None:
            self.feature_names_in_ = names

    def transform(self, X: Any) -> Any:
        from sklearn.utils import check_array

        return check_array(X, accept_sparse=["csr", "csc"], dtype=None, ensure_all_finite=False)


class ColumnSelection(DerivedColumns):
    """Selects the columns of an array that one member of a bagging ensemble reads."""

    def transform(self, X: Any) -> Any:
        return X[:, self.input_indices]


def get_sklearn_class_name(step: Any) -> str | None:
    """Return the name of the class of `step` if scikit-learn defines that very class, else None."""
    return type(step).__name__ if get_package_name(type(step)) == "sklearn" else None


def _inherits_methods(step: Any, *method_names: str) -> bool:
    """Return whether no class outside scikit-learn and imbalanced-learn overrides one of `method_names`."""
    return all(
        get_package_name(base) in ("sklearn", "imblearn") or vars(base).keys().isdisjoint(method_names)
        for base in type(step).__mro__
    )


def is_plain_pipeline(step: Any) -> bool:
    """Return whether `step` is a pipeline whose `transform` only applies its steps in order."""
    return is_instance(step, "sklearn.Pipeline") and _inherits_methods(step, "transform")


def is_plain_frozen_estimator(step: Any) -> bool:
    """Return whether `step` is a `FrozenEstimator` whose `transform` is that of its estimator."""
    return is_instance(step, "sklearn.FrozenEstimator") and _inherits_methods(step, "transform")


def is_plain_selector(step: Any) -> bool:
    """Return whether `step` only selects the columns that its `get_support` marks."""
    return is_instance(step, "sklearn.SelectorMixin") and _inherits_methods(step, "transform", "_transform")


def list_active_steps(pipeline: Any, *, include_final: bool = True) -> list[Any]:
    """Return the steps that `pipeline` applies at prediction time, with nested plain pipelines expanded."""
    # scikit-learn's own pipeline calls `transform` on every step, also on one that has `fit_resample`.
    skips_samplers = is_instance(pipeline, "imblearn.Pipeline")
    active_steps = []
    for _, step in pipeline.steps if include_final else pipeline.steps[:-1]:
        if step is None or isinstance(step, str) or (skips_samplers and hasattr(step, "fit_resample")):
            continue
        while is_plain_frozen_estimator(step):
            step = step.estimator
        active_steps += list_active_steps(step) if is_plain_pipeline(step) else [step]
    return active_steps
