"""What is known about a fitted transformer, from its library or from `register_transformer`."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

from skshap.adapters.wrappers.steps import (
    DerivedColumns,
    is_plain_frozen_estimator,
    is_plain_pipeline,
    is_plain_selector,
    list_active_steps,
)
from skshap.adapters.wrappers.structure import PASSTHROUGH, ColumnMap, StepStructure, create_chain
from skshap.adapters.wrappers.transformers import category_encoders, feature_engine, registered, sklearn, skrub
from skshap.utils.classes import get_package_name

_DESCRIBE_BY_PACKAGE = {
    "category_encoders": category_encoders.describe_step,
    "feature_engine": feature_engine.describe_step,
    "sklearn": sklearn.describe_step,
    "skrub": skrub.describe_step,
}
# A subclass may override these, because `transform` and the lineage both follow from the fitted state.
_FITTING_METHODS = ("__init__", "__sklearn_tags__", "__repr__", "fit", "fit_transform", "partial_fit")


def describe_step(step: Any) -> StepStructure:
    """Return the structure of the fitted `step`, which may also be the string "passthrough"."""
    if isinstance(step, str):
        return PASSTHROUGH
    if is_plain_frozen_estimator(step):
        return describe_step(step.estimator)
    cls = _find_defining_class(step)
    if cls is not None and registered.is_registered(cls):
        return registered.describe_step(step, cls)
    if isinstance(step, DerivedColumns):
        return ColumnMap(step=step, inputs=step.input_indices.tolist(), is_row_wise=True)
    if is_plain_pipeline(step):
        return create_chain([describe_step(child) for child in list_active_steps(step)], step)
    if is_plain_selector(step):
        return ColumnMap(step=step, inputs=step.get_support(indices=True).tolist(), is_row_wise=True)
    structure = None
    if cls is not None:
        # Another release of the library may store its fitted state differently.
        with contextlib.suppress(AttributeError, KeyError):
            structure = _DESCRIBE_BY_PACKAGE[get_package_name(cls)](step, cls.__name__, describe_step)
    return structure or StepStructure(step=step)


def _find_defining_class(step: Any) -> type | None:
    """Return the registered or library class whose `transform` the step runs, or None if a subclass may change it."""
    classes = type(step).__mro__
    for index, cls in enumerate(classes):
        if registered.is_registered(cls) or get_package_name(cls) in _DESCRIBE_BY_PACKAGE:
            namespaces = [getattr(step, "__dict__", {}), *map(vars, classes[:index])]
            is_overridden = any(
                name not in _FITTING_METHODS and inspect.isfunction(inspect.getattr_static(cls, name, None))
                for namespace in namespaces
                for name in namespace
                if callable(namespace[name]) or name == "transform"
            )
            return None if is_overridden else cls
    return None
