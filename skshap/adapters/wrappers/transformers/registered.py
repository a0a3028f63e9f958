"""`register_transformer`: the lineage of a user's own transformer."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from skshap.adapters.wrappers.structure import ColumnInputs, ColumnMap, StepStructure

type InputColumnGetter = Callable[[Any], Iterable[int | str | Iterable[int | str]]]

_getter_by_class: dict[type, InputColumnGetter] = {}


def register_transformer(cls: type, get_input_columns: InputColumnGetter) -> None:
    """Declare the input columns that each output column of a transformer class is computed from.

    Pipelines that contain such a step are then explained in their input columns. The declaration applies to models
    that are converted afterwards, also to subclasses that override only `__init__` and the fitting methods, and it
    takes precedence over skshap's own rules. The first tables with several rows test it: `SelfCheckError` is raised if
    an output changes with another input column.

    Parameters
    ----------
    cls : type
        A class with a `transform` method.
    get_input_columns : callable
        Takes a fitted instance, and returns a list with one entry per output column, in order. An entry is the index
        or the name of a column of the step's input, or a list of them. A column that is computed from several of the
        pipeline's input columns is reported by itself.

    Raises
    ------
    TypeError
        If `cls` is not a class with a `transform` method, or `get_input_columns` is not callable.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.base import BaseEstimator
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import TreeShapExplainer, register_transformer
    >>> class AppendSquares(BaseEstimator):
    ...     def fit(self, X, y=None):
    ...         self.n_features_in_ = X.shape[1]
    ...         return self
    ...
    ...     def transform(self, X):
    ...         return np.hstack([X, X**2])
    >>> register_transformer(AppendSquares, lambda step: 2 * list(range(step.n_features_in_)))
    >>> X = np.array([[-1.0, 5.0], [0.0, 5.0], [1.0, 5.0]])
    >>> pipeline = make_pipeline(AppendSquares(), DecisionTreeRegressor()).fit(X, [3, 0, 3])
    >>> TreeShapExplainer(pipeline).shap_values(X[:2]).round(9).tolist()
    [[1.0, 0.0], [-2.0, 0.0]]
    """
    if not (isinstance(cls, type) and hasattr(cls, "transform")):
        raise TypeError(f"cls must be a class with a transform method, not {reprlib.repr(cls)}.")
    if not callable(get_input_columns):
        raise TypeError(
            f"get_input_columns must be a function of a fitted step, not {reprlib.repr(get_input_columns)}."
        )
    _getter_by_class[cls] = get_input_columns


def is_registered(cls: type) -> bool:
    """Return whether `register_transformer` was called for this very class."""
    return cls in _getter_by_class


def describe_step(step: Any, cls: type) -> StepStructure:
    """Return the structure that is declared for the registered class `cls` of `step`. It may read other rows."""
    entries = _getter_by_class[cls](step)
    if isinstance(entries, str | Mapping | set) or not isinstance(entries, Iterable):
        raise TypeError(
            f"get_input_columns of {cls.__name__} must return a list with one entry per output column, "
            f"not {reprlib.repr(entries)}."
        )
    inputs: list[ColumnInputs] = [
        tuple(_convert_key(key, cls) for key in entry)
        if isinstance(entry, Iterable) and not isinstance(entry, str)
        else _convert_key(entry, cls)
        for entry in entries
    ]
    reads_names = any(isinstance(key, str) for entry in inputs for key in (entry if type(entry) is tuple else [entry]))
    return ColumnMap(step=step, inputs=inputs, is_declared=True, frame_library="pandas" if reads_names else None)


def _convert_key(key: Any, cls: type) -> int | str:
    if isinstance(key, str):
        return str(key)
    if isinstance(key, Integral) and not isinstance(key, bool) and int(key) >= 0:
        return int(key)
    raise ValueError(
        f"get_input_columns of {cls.__name__} must give column names or indices from 0, not {reprlib.repr(key)}."
    )
