"""Calls of other libraries' private APIs. Numba's are in `skshap.jit`."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def get_pandas_column_array(frame: Any, column: int) -> Any:
    """Return the array behind a column. The public route builds a Series, which takes as long as explaining a row."""
    return frame._get_column_array(column)


def select_rows(X: Any, rows: Any) -> Any:
    """Return the `rows`, a slice or an array of indices, of any container that scikit-learn accepts."""
    from sklearn.utils import _safe_indexing

    return _safe_indexing(X, rows)


def select_columns(X: Any, column_indices: list[int]) -> Any:
    """Return some columns of any table that scikit-learn accepts."""
    from sklearn.utils import _safe_indexing

    return _safe_indexing(X, column_indices, axis=1)


def select_fit_params(X: Any, params: dict[str, Any], row_indices: Any) -> dict[str, Any]:
    """Return `params`, with those that have one entry per row of `X` reduced to the rows `row_indices`."""
    from sklearn.utils.validation import _check_method_params

    return _check_method_params(X, params, row_indices)


def replace_explanation_data(explanation: Any, data: Any) -> None:
    """Give a `shap.Explanation` other `data` of the same shape, without the scan of all cells that assignment runs."""
    explanation._s._objects["data"].o = vars(explanation._s)["data"] = data


def get_one_hot_output_counts(encoder: Any) -> list[int]:
    """Return the number of output columns for each input column of a fitted `OneHotEncoder`."""
    return encoder._n_features_outs


def get_transformer_input_indices(column_transformer: Any, name: str) -> list[int]:
    """Return the input columns of the transformer `name` in a fitted `ColumnTransformer`."""
    return column_transformer._transformer_to_input_indices[name]


def get_skrub_delegate(step: Any) -> Any:
    """Return the fitted transformer to which a composite `step` of skrub passes its whole input."""
    attributes = vars(step)
    return attributes[next((name for name in ("_wrapped_transformer", "_dropper") if name in attributes), "_pipeline")]


def get_skrub_join_input(joiner: Any) -> Any:
    """Return the transformer that records and checks the input columns of a fitted joiner of skrub."""
    return joiner._main_check_input


def get_skrub_join_keys(joiner: Any) -> list[str]:
    """Return the input columns on which a fitted joiner of skrub joins."""
    return joiner._main_key


def calibrates_logits() -> bool:
    """Return whether `CalibratedClassifierCV` prefers `predict_proba` and calibrates its logits, as from 1.10 on."""
    import sklearn.calibration

    return hasattr(sklearn.calibration, "_ensure_logits")


def compute_grid_percentiles(numbers: Any, percentiles: tuple[float, float]) -> Any:
    """Return the percentiles by the definition of scikit-learn's `partial_dependence`, which changed in 1.10."""
    import sklearn

    if tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10):
        return np.quantile(numbers, percentiles)
    from scipy.stats.mstats import mquantiles

    return np.asarray(mquantiles(numbers, percentiles))


def is_log_linear_model(model: Any) -> bool:
    """Return whether `model` is a fitted generalized linear model with a log link, such as `PoissonRegressor`."""
    return type(getattr(getattr(model, "_base_loss", None), "link", None)).__name__ == "LogLink"


def enable_set_output[T](transformer_class: type[T]) -> type[T]:
    """Give `set_output` to a class that opted out of scikit-learn's wrappers and calls `wrap_output` itself."""
    transformer_class._sklearn_auto_wrap_output_keys = {"transform"}  # type: ignore[attr-defined]
    return transformer_class


def wrap_output(transformer: Any, table: Any, X: Any, get_column_names: Callable[[], Any]) -> Any:
    """Return `table`, the transform of `X`, in the container that `set_output` or the global configuration selects."""
    from sklearn.utils._set_output import ADAPTERS_MANAGER, _get_output_config

    library = _get_output_config("transform", transformer)["dense"]
    if library == "default":
        return table
    return ADAPTERS_MANAGER.adapters[library].create_container(table, X, columns=get_column_names())


def get_set_output_arguments(transformer: Any) -> dict[str, str]:
    """Return the arguments that have been passed to the `set_output` method of `transformer`."""
    return getattr(transformer, "_sklearn_output_config", {})


def is_called_for_display() -> bool:
    """Return whether scikit-learn called the calling `get_params` in order to print the parameters.

    scikit-learn prints the parameters of a nested estimator itself, as text and as HTML, without calling the
    estimator's `__repr__`. It has no hook for hiding a value.
    """
    frame = sys._getframe(2)
    return frame.f_globals.get("__name__") == "sklearn.utils._pprint" or frame.f_code.co_name == "_get_params_html"


def get_openmp_thread_count() -> int:
    """Return scikit-learn's default number of OpenMP threads, which follows threadpoolctl and cgroup limits."""
    from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

    return int(_openmp_effective_n_threads())


def clone_model(model: Any) -> Any:
    """Return `sklearn.clone` of an unfitted `model`. That raises for CatBoost with a list such as `cat_features`."""
    from sklearn.base import clone

    try:
        return clone(model, safe=False)
    except RuntimeError:
        return copy.deepcopy(model)
