"""Finds the adapter of a model. A library's adapters are imported when its first object arrives."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

from skshap.errors import UnsupportedModelError
from skshap.utils.classes import get_package_name

# Each module lists its adapter classes in `ADAPTERS`, and readers for the library's own tables in `READERS`.
_MODULE_BY_PACKAGE = {
    "builtins": "skshap.adapters.shap_dict",
    "catboost": "skshap.adapters.catboost",
    "causalml": "skshap.adapters.causalml",
    "econml": "skshap.adapters.econml",
    "gpboost": "skshap.adapters.gpboost",
    "lightgbm": "skshap.adapters.lightgbm",
    "ngboost": "skshap.adapters.ngboost",
    "pyod": "skshap.adapters.pyod",
    "sklearn": "skshap.adapters.sklearn",
    "sksurv": "skshap.adapters.sksurv",
    "treelite": "skshap.adapters.treelite",
    "xgboost": "skshap.adapters.xgboost",
}
_registered_adapters: list[Any] = []


def register_adapter[AdapterClass: type](adapter: AdapterClass) -> AdapterClass:
    """Make an adapter class known to every explainer. Use it as a class decorator.

    A registered adapter takes precedence over the built-in ones and over those registered before it.

    Parameters
    ----------
    adapter : type
        A subclass of `Adapter`.

    Returns
    -------
    type
        `adapter`, unchanged.

    Raises
    ------
    TypeError
        If `adapter` is not an adapter class.

    Examples
    --------
    >>> from skshap import Adapter, Path, TreePaths, register_adapter
    >>> class ConstantModel: ...
    >>> @register_adapter
    ... class ConstantAdapter(Adapter):
    ...     @classmethod
    ...     def accepts(cls, model):
    ...         return isinstance(model, ConstantModel)
    ...
    ...     def convert(self):
    ...         return TreePaths.from_paths([Path(2.0)], n_features=1)
    ...
    ...     def raw_predict(self, X):
    ...         return [2.0] * len(X)
    >>> TreePaths.from_model(ConstantModel()).predict([[0.0]])
    array([2.])
    """
    if not (isinstance(adapter, type) and hasattr(adapter, "accepts")):
        raise TypeError(f"adapter must be a subclass of skshap.Adapter, not {adapter!r}.")
    _registered_adapters.insert(0, adapter)
    return adapter


def import_adapter_module(package: str) -> ModuleType | None:
    """Import and return the built-in adapter module for a top-level `package`, or return None if it has none."""
    return importlib.import_module(_MODULE_BY_PACKAGE[package]) if package in _MODULE_BY_PACKAGE else None


@functools.lru_cache
def _list_packages(cls: type) -> tuple[str, ...]:
    """Return the packages with an adapter module that define `cls` or one of its bases, most derived first."""
    packages = dict.fromkeys(get_package_name(base) for base in cls.__mro__[:-1])
    return tuple(package for package in packages if package in _MODULE_BY_PACKAGE)


def _find_class(value: Any, attribute: str) -> Any:
    """Return the first class that accepts `value` in the `attribute` lists of the adapter modules for its type."""
    for package in _list_packages(type(value)):  # type: ignore[arg-type]
        for cls in getattr(import_adapter_module(package), attribute, ()):
            if cls.accepts(value):
                return cls
    return None


def find_reader_class(table: Any) -> Any:
    """Return the `RowReader` class for a model library's own table type, or None for any other `table`."""
    return _find_class(table, "READERS")


def find_adapter(model: Any) -> Any:
    """Return an `Adapter` around `model`, or None if no adapter accepts it."""
    registered = (adapter for adapter in _registered_adapters if adapter.accepts(model))
    adapter_class = next(registered, None) or _find_class(model, "ADAPTERS")
    return None if adapter_class is None else adapter_class(model)


def get_fitted_adapter(model: Any) -> Any:
    """Return an `Adapter` around `model`, and raise if the model is unsupported or not fitted."""
    adapter = find_adapter(model)
    if adapter is None:
        raise UnsupportedModelError(f"Cannot explain this {type(model).__name__}: {describe_unsupported(model)}.")
    return require_fitted(adapter)


def require_fitted(adapter: Any) -> Any:
    """Return `adapter`, and raise if its model is not fitted."""
    if not adapter.is_fitted():
        from sklearn.exceptions import NotFittedError

        class_name = type(adapter.model).__name__
        raise NotFittedError(f"This {class_name} is not fitted. Fit it first, or call the explainer's fit(X, y).")
    return adapter


def describe_unsupported(model: Any) -> str:
    """Return why `model`, which no adapter accepts, is rejected, and which model inside it could be explained."""
    reason = "it is not a supported tree model of XGBoost, LightGBM, scikit-learn or CatBoost"
    for name, value in getattr(model, "__dict__", {}).items():
        is_list = isinstance(value, list | tuple) and len(value) > 0
        inner = value[0] if is_list else value
        if hasattr(inner, "fit") and (adapter := find_adapter(inner)) is not None and adapter.is_fitted():
            return (
                f"{reason}. The {type(inner).__name__} in its {name}{'[0]' if is_list else ''} can be explained by "
                "itself, which gives the values of that model's own output"
            )
    return f"{reason}. Other models need an adapter; see skshap.register_adapter"
