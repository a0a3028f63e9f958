"""Exact SHAP values for tree ensembles, on SIMD CPUs and CUDA GPUs."""

import importlib
from typing import TYPE_CHECKING

from skshap.adapters import Adapter
from skshap.adapters.wrappers.transformers.registered import register_transformer
from skshap.errors import DeviceError, ResultTooLargeError, SelfCheckError, UnsupportedModelError
from skshap.explainers.generic import Explainer
from skshap.explainers.tree_explainer import TreeExplainer
from skshap.inputs import CategoryEncoder, InputRules, NameMatcher
from skshap.inspection.comparison import Comparison, compare_models
from skshap.inspection.reasons import top_reasons
from skshap.paths import Condition, OutputRules, Path, TreePaths
from skshap.registry import register_adapter

# These modules import scikit-learn, which takes longer than all the rest. They are imported at first use.
_MODULE_BY_LAZY_NAME = {
    "TreeShapExplainer": "skshap.explainers.tree_shap_explainer",
    "cross_val_shap": "skshap.inspection.cross_validation",
    "PartialDependence": "skshap.inspection.partial_dependence",
    "partial_dependence": "skshap.inspection.partial_dependence",
}

if TYPE_CHECKING:
    from skshap import plots as plots
    from skshap.explainers.tree_shap_explainer import TreeShapExplainer
    from skshap.inspection.cross_validation import cross_val_shap
    from skshap.inspection.partial_dependence import PartialDependence, partial_dependence
else:  # A type checker that saw `__getattr__` would accept any misspelled name.

    def __getattr__(name: str) -> object:
        if name == "plots":
            return importlib.import_module("skshap.plots")
        if name not in _MODULE_BY_LAZY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_MODULE_BY_LAZY_NAME[name]), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "plots"})


__version__ = "0.1.0"

__all__ = [
    "Adapter",
    "CategoryEncoder",
    "Comparison",
    "Condition",
    "DeviceError",
    "Explainer",
    "InputRules",
    "NameMatcher",
    "OutputRules",
    "PartialDependence",
    "Path",
    "ResultTooLargeError",
    "SelfCheckError",
    "TreeExplainer",
    "TreePaths",
    "TreeShapExplainer",
    "UnsupportedModelError",
    "compare_models",
    "cross_val_shap",
    "partial_dependence",
    "register_adapter",
    "register_transformer",
    "top_reasons",
]
