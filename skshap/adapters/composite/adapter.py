"""`CompositeAdapter`: converts a meta-estimator, with its wrappers and everything inside it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skshap.adapters.base import Adapter
from skshap.adapters.composite.check import CompositeCheck, MemberProxy, Reference
from skshap.adapters.composite.expressions import Expression, TreeSource
from skshap.adapters.composite.member_inputs import InputLayout
from skshap.adapters.composite.meta_estimators import find_meta_estimator, has_boosted_classifier
from skshap.adapters.composite.output import ComposedOutputRules
from skshap.adapters.composite.program import ProgramCompiler
from skshap.adapters.composite.responses import Member, Responses
from skshap.adapters.composite.snapshot import copy_structure
from skshap.adapters.conversion_check import compute_margin_tolerance
from skshap.adapters.merging import WeightedTrees, merge_members
from skshap.adapters.model_check import ModelCheck
from skshap.adapters.predictors import overrides_prediction
from skshap.adapters.wrappers.preprocessing import Preprocessing, apply_steps, copy_table
from skshap.adapters.wrappers.snapshot import list_wrappers
from skshap.adapters.wrappers.unwrap import unwrap_model
from skshap.errors import UnsupportedModelError
from skshap.paths import OutputRules, TreePaths
from skshap.registry import describe_unsupported, find_adapter, get_fitted_adapter
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance


class CompositeAdapter(Adapter):
    """`model` is the outermost meta-estimator. After `convert` it holds proxies in place of its tree models.

    Attributes:
        preprocessing: What reads the user's table for the converted trees.
        check: The comparison with the user's outermost object.
        is_single_model: Whether the converted trees are those of one member, unchanged.
    """

    preprocessing: Preprocessing | None
    check: CompositeCheck

    def __init__(self, model: Any) -> None:
        """`model` may be inside wrappers."""
        self._outermost = model
        super().__init__(unwrap_model(model)[1])

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return find_meta_estimator(model) is not None

    def is_fitted(self) -> bool:
        return is_meta_estimator_fitted(self.model)

    def raw_predict(self, X: Array) -> None:
        """The members' conversions are checked one by one, and their combination on the user's rows."""

    def convert(self) -> TreePaths:
        outermost = copy_structure(self._outermost, lambda _: None, copy_steps=True)
        conversion = _Conversion(type(self.model).__name__)
        responses = conversion.convert_model(outermost, "", ())
        compiler = ProgramCompiler(conversion.sources)
        output = _compile_output(responses, compiler)
        method = "predict_proba" if responses.is_classifier else "predict"
        if responses.prediction is None:
            method = "decision_function"
        program = compiler.compile_program(responses.prediction or responses.decision)  # type: ignore[arg-type]
        margins = compiler.get_margins()
        layout = InputLayout(conversion.sources)
        paths = self._merge_sources(conversion.sources, margins, layout, output)
        self.preprocessing = layout.create_preprocessing(paths)
        self._outermost = copy_structure(outermost, lambda value: conversion.proxies.get(id(value)))
        self.model = unwrap_model(self._outermost)[1]
        tolerance = np.zeros(margins.size)
        for source in conversion.sources:
            tolerance += abs(margins.weights[source]) @ compute_margin_tolerance(source.paths, source.precision)
        proxies = list(conversion.proxies.values())
        reference = Reference(self._outermost, method, program, tolerance, proxies, conversion.has_custom_prediction)
        self.check = CompositeCheck(paths, self, reference)
        return paths

    def _merge_sources(
        self, sources: list[TreeSource], margins: Expression, layout: InputLayout, output: OutputRules
    ) -> TreePaths:
        first = sources[0]
        is_identity = np.array_equal(margins.weights[first], np.eye(first.size)) and not margins.offset.any()
        self.is_single_model = len(sources) == 1 and is_identity and layout.rules == first.paths.inputs
        self.is_single_model &= np.array_equal(layout.source_features[0], np.arange(first.paths.n_features))
        if self.is_single_model:
            return replace(first.paths, output=output)
        members = [
            WeightedTrees(source.paths, margins.weights[source], features)
            for source, features in zip(sources, layout.source_features, strict=True)
        ]
        return merge_members(members, layout.rules, output, margins.offset)

    def restore_model(self, thread_count: int | None = None) -> Any:
        def restore_member(value: Any) -> Any:
            return value.check.adapter.restore_model(thread_count) if isinstance(value, MemberProxy) else None

        return copy_structure(self.model, restore_member)

    def transform_table(self, table: Any) -> Any:
        """Return the input of `model` for the user's `table`, as a copy that the members' steps may modify."""
        steps = unwrap_model(self._outermost)[0]
        return apply_steps(steps, table) if steps else copy_table(table)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "check"}


def is_meta_estimator_fitted(model: Any) -> bool:
    """Return whether the supported meta-estimator `model` can predict."""
    if hasattr(model, find_meta_estimator(model).fitted_attribute):  # type: ignore[union-attr]
        return True
    if not is_instance(model, "sklearn.FixedThresholdClassifier"):
        return False
    inner = unwrap_model(model.estimator)[1]  # This class also predicts with an estimator that was fitted before.
    if CompositeAdapter.accepts(inner):
        return is_meta_estimator_fitted(inner)
    return (adapter := find_adapter(inner)) is not None and adapter.is_fitted()


def _compile_output(responses: Responses, compiler: ProgramCompiler) -> OutputRules:
    """Return the rules of the merged trees, and add the margins that they need to `compiler`."""
    raw = responses.raw
    output = responses.output
    if raw is not None and raw.is_linear:
        compiler.add_margins(raw)
        if output.link != "none":
            return output
    prediction = responses.prediction and responses.prediction.select(responses.reported)
    return ComposedOutputRules(
        link_scale=output.link_scale,
        link="none",
        unit=output.unit if raw else "probability",
        classes=output.classes,
        names=output.names,
        raw=None if raw is None or raw.is_linear else compiler.compile_program(raw),
        prediction=None if prediction is None else compiler.compile_program(prediction),
        has_raw_output=raw is not None,
        is_classifier=responses.is_classifier,
    )


class _Conversion:
    """Visits the parts of one meta-estimator, whose class is `class_name`, and collects its tree models."""

    def __init__(self, class_name: str) -> None:
        self.class_name = class_name
        self.sources: list[TreeSource] = []
        self.proxies: dict[int, MemberProxy] = {}
        self.has_custom_prediction = False

    def convert_model(self, model: Any, position: str, outer_steps: tuple[Any, ...]) -> Responses:
        """Return the responses of `model`, which is at the attribute path `position` and follows `outer_steps`."""
        steps, final_model = unwrap_model(model)
        self.has_custom_prediction |= any(map(overrides_prediction, list_wrappers(model)))
        member = _Member(self, final_model, position, (*outer_steps, *steps))
        meta_estimator = find_meta_estimator(final_model)
        if meta_estimator is None:
            return self._convert_tree_model(member)
        self.has_custom_prediction |= overrides_prediction(final_model)
        if position and find_adapter(final_model) is not None and not has_boosted_classifier(final_model):
            try:
                return self._convert_tree_model(member)
            except UnsupportedModelError:
                pass  # The members do not merge into one sum of trees with one set of input rules.
        return meta_estimator.convert(member)

    def _convert_tree_model(self, member: _Member) -> Responses:
        model = member.model
        if find_adapter(model) is None:
            raise member.reject(describe_unsupported(model))
        adapter = get_fitted_adapter(model)
        try:
            paths = adapter.convert_and_check()
        except UnsupportedModelError as error:
            raise member.reject(str(error).partition(": ")[2].rstrip(".")) from error
        output = paths.output
        is_classifier = hasattr(model, "predict_proba")
        if output.link == "none" or (is_classifier and not output.gives_probabilities):
            raise member.reject("its prediction is not a known function of the sum of its trees")
        adapter.detach_model()
        check = ModelCheck(paths, adapter, [])
        self.proxies[id(model)] = MemberProxy(check)
        self.has_custom_prediction |= check.checks_every_row
        raw = member.add_source(TreeSource(paths, member.steps, adapter.precision))
        return Responses.from_raw(
            raw,
            output,
            is_classifier,
            decision=raw.scale(adapter.decision_scale) if hasattr(model, "decision_function") else None,
            dtype=np.float32 if is_instance(model, "xgboost.XGBModel") else np.float64,
        )


@dataclass(frozen=True)
class _Member(Member):
    conversion: _Conversion
    model: Any
    position: str
    steps: tuple[Any, ...]

    def convert_child(self, model: Any, attribute: str, *steps: Any) -> Responses:
        position = f"{self.position}.{attribute}" if self.position else attribute
        return self.conversion.convert_model(model, position, (*self.steps, *steps))

    def add_source(self, source: TreeSource) -> Expression:
        self.conversion.sources.append(source)
        return Expression.from_source(source)

    def reject(self, reason: str) -> UnsupportedModelError:
        part = f" because of the {type(self.model).__name__} in its {self.position}" if self.position else ""
        return UnsupportedModelError(f"Cannot explain this {self.conversion.class_name}{part}: {reason}.")
