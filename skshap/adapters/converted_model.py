"""A private copy of what an explainer needs from a fitted model, which later refits cannot change."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from skshap.adapters.base import Adapter
from skshap.adapters.composite.adapter import CompositeAdapter, is_meta_estimator_fitted
from skshap.adapters.composite.member_inputs import MemberPreprocessing
from skshap.adapters.composite.meta_estimators import has_boosted_classifier
from skshap.adapters.model_check import ModelCheck
from skshap.adapters.wrappers.preprocessing import Preprocessing
from skshap.adapters.wrappers.snapshot import list_wrappers, wrap_final_model
from skshap.adapters.wrappers.unwrap import is_search, unwrap_model
from skshap.errors import UnsupportedModelError
from skshap.inputs import InputRules, RowReader
from skshap.paths import TreePaths
from skshap.registry import find_adapter, get_fitted_adapter, require_fitted


@dataclass(frozen=True, eq=False)
class ConvertedModel:
    """The trees of a model, the steps before them, and the check against the model's own prediction.

    `adapter` and `check` are None for plain trees, which have no prediction of their own.
    """

    paths: TreePaths
    preprocessing: Preprocessing | None = None
    adapter: Adapter | None = None
    check: ModelCheck | None = None

    @cached_property
    def estimator(self) -> Any:
        """The final estimator as it was converted, for `predict` and `score`; None for Boosters and plain trees."""
        return self.adapter.restore_model() if self.adapter and hasattr(self.adapter.model, "fit") else None

    def run_checked[Result](self, consume: Callable[..., Result], reader: RowReader, *arguments: Any) -> Result:
        """Return `consume(reader, *arguments)`, and check the rows that it reads against the user's model."""
        return consume(reader, *arguments) if self.check is None else self.check.run(consume, reader, *arguments)

    @property
    def is_composite(self) -> bool:
        """Whether the model is a meta-estimator that no ordinary adapter converts."""
        return isinstance(self.adapter, CompositeAdapter)

    def transform_table(self, table: Any) -> Any:
        """Return the input of `estimator` for the user's `table`. The model must have preprocessing."""
        if isinstance(self.adapter, CompositeAdapter):
            return self.adapter.transform_table(table)
        return self.preprocessing.transform(table)  # type: ignore[union-attr]

    def list_direct_rules(self) -> list[InputRules]:
        """Return the rules of the tree models that read the user's table without any step."""
        if isinstance(self.preprocessing, MemberPreprocessing):
            return [group.inputs for group in self.preprocessing.groups if group.preprocessing is None]
        return [] if self.preprocessing else [self.paths.inputs]

    def check_tree_argument(self, parameter: str) -> None:
        """Raise if `parameter`, which refers to the trees or the margin of one model, has no meaning for this one."""
        if isinstance(self.adapter, CompositeAdapter) and not self.adapter.is_single_model:
            raise ValueError(
                f"{parameter} has no meaning for a {type(self.adapter.model).__name__}, which transforms or combines "
                f"the outputs of its members. Omit {parameter}, or explain one member."
            )

    def __deepcopy__(self, memo: Any) -> ConvertedModel:
        return self


def is_fitted(model: Any) -> bool:
    """Return whether `model` is, or wraps, a supported model that is fitted."""
    final_model = unwrap_model(model)[1]
    adapter = find_adapter(final_model)
    if adapter is None and CompositeAdapter.accepts(final_model):
        return is_meta_estimator_fitted(final_model)
    return isinstance(final_model, TreePaths) or (adapter is not None and adapter.is_fitted())


def is_trainable(model: Any) -> bool:
    """Return whether training could make `model` a supported model."""
    final_model = unwrap_model(model)[1]
    return is_search(final_model) or CompositeAdapter.accepts(final_model) or find_adapter(final_model) is not None


def convert_model(model: Any, *, follow_shap: bool = False) -> ConvertedModel:
    """Convert a fitted model. With `follow_shap`, the trees that count are those of `shap.TreeExplainer`."""
    final_model = unwrap_model(model)[1]
    if not CompositeAdapter.accepts(final_model):
        return _convert_tree_model(model, final_model, follow_shap)
    if find_adapter(final_model) is not None and not has_boosted_classifier(final_model):
        # Where the members merge into one sum of trees with one set of input rules, an ordinary adapter applies.
        with contextlib.suppress(UnsupportedModelError):
            return _convert_tree_model(model, final_model, follow_shap)
    adapter = require_fitted(CompositeAdapter(model))
    paths = adapter.convert()
    return ConvertedModel(paths, adapter.preprocessing, adapter, adapter.check)


def _convert_tree_model(model: Any, final_model: Any, follow_shap: bool) -> ConvertedModel:
    if isinstance(final_model, TreePaths):
        paths = final_model
        adapter = None
    else:
        adapter = get_fitted_adapter(final_model)
        adapter.follows_shap = follow_shap
        paths = adapter.convert_and_check()
        adapter.detach_model()
    private_wrappers = wrap_final_model(list_wrappers(model), None, copy_steps=True)
    steps = unwrap_model(private_wrappers)[0]
    preprocessing = Preprocessing(steps, paths.inputs) if steps else None
    if adapter is None or not adapter.has_prediction:
        return ConvertedModel(paths, preprocessing)
    return ConvertedModel(paths, preprocessing, adapter, ModelCheck(paths, adapter, list_wrappers(private_wrappers)))
