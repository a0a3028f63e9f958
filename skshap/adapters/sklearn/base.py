"""What scikit-learn's adapters share: how its estimators read a table, and how they are called."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import get_tags

from skshap.adapters.base import EstimatorAdapter
from skshap.inputs import CategoryEncoder, InputRules, get_column_names
from skshap.inputs.categories import Labels
from skshap.inputs.missing import is_missing
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance


class SklearnAdapter(EstimatorAdapter):
    fitted_attribute = "estimators_"

    def is_fitted(self) -> bool:
        return hasattr(self.model, self.fitted_attribute)

    @property
    def classes(self) -> Labels | None:
        """The class labels of a single-target classifier."""
        classes = getattr(self.model, "classes_", None)
        return tuple(classes.tolist()) if isinstance(classes, np.ndarray) else None

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None else tuple(map(str, names))

    def build_input_rules(self, **overrides: Any) -> InputRules:
        """Return the rules of scikit-learn's decision trees, with `overrides` in place of some fields."""
        encoders = self.read_encoders()
        fields = {
            "feature_names": self.feature_names,
            "dtype": "float32",
            "allow_inf": False,
            "implicit_value": "rejected" if encoders else "zero",
            "encoders": encoders,
            "arrays_hold_labels": True,
        }
        if "allow_nan" not in overrides:
            fields["allow_nan"] = get_tags(self.model).input_tags.allow_nan
        return InputRules(self.model.n_features_in_, **{**fields, **overrides})

    def read_encoders(self) -> dict[int, CategoryEncoder]:
        """Return the encoder of each column that the model treats as categorical."""
        preprocessor = getattr(self.model, "_preprocessor", None)
        if preprocessor is None:
            return {}
        encoder = next(step for step in preprocessor.named_transformers_.values() if hasattr(step, "categories_"))
        columns = np.flatnonzero(self.model.is_categorical_).tolist()
        return {
            column: _create_encoder(categories) for column, categories in zip(columns, encoder.categories_, strict=True)
        }

    def predict_margins(self, model: Any, table: Any) -> Array:
        prediction = model.predict_proba(table) if is_classifier(model) else model.predict(table)
        return np.hstack(prediction) if isinstance(prediction, list) else prediction

    def prepare_model(self, model: Any, *, has_names: bool) -> Any:
        # Threads and messages would cost more than the few rows do.
        model = copy.copy(model if has_names else _remove_feature_names(model))
        model.n_jobs = None
        model.verbose = 0
        return model

    def can_read(self, table: Any) -> bool:
        if isinstance(table, np.ndarray):
            return table.dtype.kind != "O"
        if is_instance(table, "pandas.DataFrame") and any("Sparse" in dtype.name for dtype in table.dtypes):
            return False
        # PyArrow's conversion of a dictionary column to NumPy replaces each null by a label.
        if is_instance(table, "pyarrow.Table") and any(hasattr(dtype, "index_type") for dtype in table.schema.types):
            return False
        return self.feature_names is not None or get_column_names(table) is None


@dataclass(frozen=True)
class NanosecondEncoder(CategoryEncoder):
    """For labels that are `datetime64[ns]`, which are not equal to the `datetime` objects of a frame."""

    def normalize_label(self, label: Any) -> Any:
        if not isinstance(label, date | np.datetime64) or is_missing(label):
            return label
        return np.datetime64(getattr(label, "asm8", label), "ns")


def _create_encoder(categories: Array) -> CategoryEncoder:
    """Return the encoder for the `categories` of an `OrdinalEncoder`, which lists NaN last if it has seen one."""
    if categories.dtype.kind == "M":
        dates = categories[~np.isnat(categories)]
        return (
            NanosecondEncoder(tuple(dates))
            if dates.dtype == "datetime64[ns]"
            else CategoryEncoder(tuple(dates.tolist()))
        )
    return CategoryEncoder(tuple(label for label in categories.tolist() if label is None or not is_missing(label)))


def _remove_feature_names(value: Any) -> Any:
    """Return a copy of an estimator and of its parts without names, which then reads arrays without a warning."""
    if type(value) in (list, tuple):
        return type(value)(map(_remove_feature_names, value))
    if not (isinstance(value, BaseEstimator) and "feature_names_in_" in vars(value)):
        return value
    estimator = copy.copy(value)
    attributes = vars(estimator)
    del attributes["feature_names_in_"]
    attributes.update({name: _remove_feature_names(item) for name, item in attributes.items()})
    return estimator
