"""The supported meta-estimators, and how each combines the responses of its members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.composite.affine import find_affine_map
from skshap.adapters.composite.calibration import convert_calibration
from skshap.adapters.composite.expressions import Expression, add_expressions, concatenate_expressions
from skshap.adapters.composite.functions import InverseTransform, Logistic, Normalization
from skshap.adapters.composite.responses import Member, Responses, get_max_rounded_zero
from skshap.adapters.composite.stacking import convert_stacking
from skshap.adapters.merging import build_class_matrix, list_voting_weights
from skshap.adapters.wrappers.steps import ArrayConversion, ColumnSelection, get_sklearn_class_name
from skshap.paths import OutputRules
from skshap.utils.arrays import compute_offsets
from skshap.utils.classes import is_instance


def _convert_threshold(member: Member) -> Responses:
    """The threshold changes only `predict`, which is not explained."""
    attribute = "estimator_" if hasattr(member.model, "estimator_") else "estimator"
    return member.convert_child(getattr(member.model, attribute), attribute)


def _convert_transformed_target(member: Member) -> Responses:
    transformer = member.model.transformer_
    responses = member.convert_child(member.model.regressor_, "regressor_")
    raw = _require_prediction(member, responses, "regressor_", is_classifier=False)
    if (affine_map := find_affine_map(transformer.inverse_transform, raw.size)) is not None:
        return Responses.from_prediction(raw.transform(*affine_map), None)
    if get_sklearn_class_name(transformer) == "FunctionTransformer" and not transformer.inv_kw_args:
        if transformer.inverse_func is np.exp:
            return Responses.from_raw(raw, OutputRules("exp"), False)
        if transformer.inverse_func is np.expm1:
            return Responses.from_raw(raw, OutputRules("expm1"), False)
    output = OutputRules("none", unit="transformed target")
    return Responses(raw.apply(InverseTransform(transformer)), responses.reported, raw, output, False)


def _convert_multi_output(member: Member) -> Responses:
    """The outputs are those of the members, side by side."""
    is_classifier = is_instance(member.model, "sklearn.MultiOutputClassifier")
    children = _convert_estimators(member)
    predictions = _require_predictions(member, children, is_classifier)
    offsets = compute_offsets([prediction.size for prediction in predictions]).tolist()
    reported = tuple(offsets[target] + index for target, child in enumerate(children) for index in child.reported)
    raw, output = _concatenate_raw_outputs(children)
    if is_classifier:
        names = [
            f"target{target}_{estimator.classes_[index]}"
            for target, (estimator, child) in enumerate(zip(member.model.estimators_, children, strict=True))
            for index in child.reported
        ]
        # A standard link would read the labels of a loss as numbers between 0 and 1.
        has_numeric_labels = all(np.array_equal(each.classes_, [0, 1]) for each in member.model.estimators_)
        link = output.link if has_numeric_labels or output.link == "identity" else "none"
        output = replace(output, link=link, names=tuple(names))
    return Responses(concatenate_expressions(predictions), reported, raw, output, is_classifier)


def _convert_one_vs_rest(member: Member) -> Responses:
    """The raw output is each class's log-odds against the rest."""
    model = member.model
    children = _convert_estimators(member)
    if len(children) == 1:
        return replace(children[0], output=replace(children[0].output, classes=member.classes))
    positives = [prediction.select([1]) for prediction in _require_predictions(member, children, True)]
    prediction = concatenate_expressions(positives)
    raw, output = _concatenate_raw_outputs(
        [replace(child, raw=child.raw and child.raw.select([-1])) for child in children]
    )
    if raw is not None and output.link == "logistic":
        prediction = raw.scale(output.link_scale).apply(Logistic())  # One call is faster than one for each class.
    if model.multilabel_:
        output = replace(output, names=tuple(map(str, model.classes_)))
    else:
        prediction = prediction.apply(Normalization(0.0, get_max_rounded_zero(prediction)))
        # The members' own probabilities would be mistaken for the normalized ones.
        raw = None if output.unit == "probability" else raw
        output = replace(output, link="none", classes=member.classes)
    decisions = [child.decision for child in children if child.decision is not None]
    decision = concatenate_expressions(decisions) if len(decisions) == len(children) else None
    dtype = np.result_type(*(child.dtype for child in children))
    return Responses(prediction, tuple(range(prediction.size)), raw, output, True, decision, dtype)


def _convert_constant(member: Member) -> Responses:
    """`OneVsRestClassifier` uses this member for a label that every training row has, or none."""
    label = Expression.from_constant(member.model.y_)
    prediction = concatenate_expressions([label.scale(-1, 1), label])
    return Responses(prediction, (1,), label, OutputRules("none", unit="constant"), True, label)


def _concatenate_raw_outputs(children: Sequence[Responses]) -> tuple[Expression | None, OutputRules]:
    """Return the raw outputs side by side, and their rules without labels. They must have one unit."""
    outputs = [replace(child.output, classes=None, names=None) for child in children]
    raws = [child.raw for child in children if child.raw is not None]
    varying_outputs = [output for output in outputs if output.unit != "constant"] or outputs
    if len(raws) < len(children) or len({output.unit for output in varying_outputs}) > 1:
        return None, OutputRules("none")
    output = varying_outputs[0]
    has_elementwise_link = len(set(outputs)) == 1 and output.link != "softmax"
    return concatenate_expressions(raws), output if has_elementwise_link else replace(output, link="none")


def _convert_voting(member: Member) -> Responses:
    model = member.model
    if member.classes is not None and model.voting != "soft":
        raise member.reject("hard voting is not a sum of trees. Use voting='soft'")
    children = _convert_estimators(member)
    predictions = _require_predictions(member, children, member.classes is not None)
    dtype = np.result_type(*(child.dtype for child in children)) if model.weights is None else np.float64
    return Responses.from_prediction(
        add_expressions(predictions, list_voting_weights(model)), member.classes, dtype=dtype
    )


def _convert_bagging(member: Member) -> Responses:
    model = member.model
    classes = member.classes
    conversion = ArrayConversion(model.n_features_in_, getattr(model, "feature_names_in_", None))
    children = [
        member.convert_child(
            estimator, f"estimators_[{index}]", conversion, ColumnSelection(model.n_features_in_, columns)
        )
        for index, (estimator, columns) in enumerate(zip(model.estimators_, model.estimators_features_, strict=True))
    ]
    predictions = _require_predictions(member, children, classes is not None)
    if classes is not None:
        predictions = [
            prediction.select(range(len(estimator.classes_))).transform(
                build_class_matrix(len(classes), estimator.classes_)
            )
            for prediction, estimator in zip(predictions, model.estimators_, strict=True)
        ]
    weights = [1 / len(children)] * len(children)
    decisions = [child.decision for child in children if child.decision is not None]
    has_decision = len(decisions) == len(children) and len({decision.size for decision in decisions}) == 1
    decision = add_expressions(decisions, weights) if has_decision else None
    return Responses.from_prediction(add_expressions(predictions, weights), classes, decision=decision)


def _convert_estimators(member: Member) -> list[Responses]:
    return [
        member.convert_child(estimator, f"estimators_[{index}]")
        for index, estimator in enumerate(member.model.estimators_)
    ]


def _require_predictions(member: Member, children: Sequence[Responses], is_classifier: bool) -> list[Expression]:
    return [
        _require_prediction(member, child, f"estimators_[{index}]", is_classifier)
        for index, child in enumerate(children)
    ]


def _require_prediction(member: Member, responses: Responses, attribute: str, is_classifier: bool) -> Expression:
    prediction = responses.prediction if responses.is_classifier == is_classifier else None
    return member.require_response(prediction, attribute, "predict_proba" if is_classifier else "predict")


class MetaEstimator(NamedTuple):
    """A family of meta-estimators: the attribute that `fit` sets, and the function that converts them."""

    fitted_attribute: str
    convert: Callable[[Member], Responses]


_META_ESTIMATORS = {
    "sklearn.BaseThresholdClassifier": MetaEstimator("estimator_", _convert_threshold),
    "sklearn.CalibratedClassifierCV": MetaEstimator("calibrated_classifiers_", convert_calibration),
    "sklearn.TransformedTargetRegressor": MetaEstimator("regressor_", _convert_transformed_target),
    "sklearn.MultiOutputRegressor": MetaEstimator("estimators_", _convert_multi_output),
    "sklearn.MultiOutputClassifier": MetaEstimator("estimators_", _convert_multi_output),
    "sklearn.OneVsRestClassifier": MetaEstimator("estimators_", _convert_one_vs_rest),
    "sklearn._ConstantPredictor": MetaEstimator("y_", _convert_constant),
    "sklearn.VotingRegressor": MetaEstimator("estimators_", _convert_voting),
    "sklearn.VotingClassifier": MetaEstimator("estimators_", _convert_voting),
    "sklearn.BaggingRegressor": MetaEstimator("estimators_", _convert_bagging),
    "sklearn.BaggingClassifier": MetaEstimator("estimators_", _convert_bagging),
    "sklearn.StackingRegressor": MetaEstimator("final_estimator_", convert_stacking),
    "sklearn.StackingClassifier": MetaEstimator("final_estimator_", convert_stacking),
}
_BOOSTED_CLASSIFIERS = (
    "catboost.CatBoostClassifier",
    "lightgbm.LGBMClassifier",
    "sklearn.GradientBoostingClassifier",
    "sklearn.HistGradientBoostingClassifier",
    "xgboost.XGBClassifier",
)


def has_boosted_classifier(model: Any) -> bool:
    """Return whether the ensemble `model` has a member with a link, so that its members cannot merge into one sum."""
    return any(is_instance(member, *_BOOSTED_CLASSIFIERS) for member in getattr(model, "estimators_", ()))


def find_meta_estimator(model: Any) -> MetaEstimator | None:
    """Return the family of `model`, or None if it is not a supported meta-estimator."""
    return next((family for name, family in _META_ESTIMATORS.items() if is_instance(model, name)), None)
