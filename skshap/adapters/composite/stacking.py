"""The responses of `StackingRegressor` and `StackingClassifier` with a linear final estimator."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from skshap.adapters.composite.affine import evaluate_function, find_affine_map
from skshap.adapters.composite.expressions import Expression, add_expressions, concatenate_expressions
from skshap.adapters.composite.functions import FUNCTION_PRECISION, Logistic, Normalization, Softmax
from skshap.adapters.composite.linear_terms import convert_linear_terms
from skshap.adapters.composite.responses import Member, Responses
from skshap.paths import OutputRules
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance
from skshap.utils.fixes import is_log_linear_model

_PROBE_ROWS = 32


def convert_stacking(member: Member) -> Responses:
    """Return the responses of a stack. A classifier's raw output is its `decision_function`."""
    model = member.model
    final_estimator = model.final_estimator_
    is_classifier = is_instance(model, "sklearn.StackingClassifier")
    method = "decision_function" if is_classifier else "predict"
    if is_classifier and member.classes is None:
        raise member.reject("it has several targets. Explain the members in its estimators_ one by one")
    affine_map = None
    has_log_link = is_log_linear_model(final_estimator)
    if has_log_link:
        affine_map = np.array(final_estimator.coef_, float)[None], np.array([final_estimator.intercept_], float)
    elif hasattr(final_estimator, method):
        affine_map = find_affine_map(getattr(final_estimator, method), final_estimator.n_features_in_)
    if affine_map is None or (is_classifier and len(affine_map[1]) not in (1, len(model.classes_))):
        raise member.reject(
            f"its final_estimator_, a {type(final_estimator).__name__}, is not linear in the members' predictions. "
            "Use a linear final estimator, or explain the members in its estimators_ one by one"
        )
    matrix, offset = affine_map
    features, dtype = _convert_members(member, is_classifier)
    raw = features.transform(matrix[:, : features.size], offset)
    if model.passthrough:
        magnitudes = [abs(offset).max(), 1.0 if is_classifier or has_log_link else abs(features.sample_values()).max()]
        linear_terms = convert_linear_terms(member, matrix[:, features.size :], float(max(magnitudes)) or 1.0)
        raw = add_expressions([raw, linear_terms], [1, 1])
    if not is_classifier:
        return Responses.from_raw(raw, OutputRules("exp" if has_log_link else "identity"), False)
    dtype = np.result_type(dtype, getattr(final_estimator, "coef_", np.float64))
    return replace(_convert_classifier(member, raw, matrix, offset), decision=raw, dtype=dtype)


def _convert_members(member: Member, is_classifier: bool) -> tuple[Expression, Any]:
    """Return the members' columns in the input of the final estimator, and their dtype."""
    model = member.model
    columns = []
    dtypes = []
    methods = [method for method in model.stack_method_ if method is not None]
    for index, (estimator, method) in enumerate(zip(model.estimators_, methods, strict=True)):
        attribute = f"estimators_[{index}]"
        responses = member.convert_child(estimator, attribute)
        prediction_method = "predict_proba" if responses.is_classifier else "predict"
        response = {prediction_method: responses.prediction, "decision_function": responses.decision}.get(method)
        column = member.require_response(response, attribute, method)
        columns.append(column.select([1]) if method == "predict_proba" and len(model.classes_) == 2 else column)
        dtypes.append(responses.dtype)
    return concatenate_expressions(columns), np.result_type(*dtypes)


def _convert_classifier(member: Member, raw: Expression, matrix: Array, offset: Array) -> Responses:
    """Find the function from the decision function `raw` to the probabilities, by evaluating the final estimator."""
    final_estimator = member.model.final_estimator_
    classes = member.classes
    reported = (1,) if raw.size == 1 else tuple(range(raw.size))
    if hasattr(final_estimator, "predict_proba"):
        # These rows have decision values of order one, where the candidates differ most.
        targets = np.random.default_rng(0).normal(size=(raw.size, _PROBE_ROWS))
        rows = np.linalg.lstsq(matrix, targets - offset[:, None], rcond=1e-6)[0]
        decisions = matrix @ rows + offset[:, None]
        expected = evaluate_function(final_estimator.predict_proba, rows.T).T[list(reported)]
        output = OutputRules("logistic" if raw.size == 1 else "softmax", classes=classes)
        if np.allclose((Logistic() if raw.size == 1 else Softmax())(decisions), expected, 0, FUNCTION_PRECISION):
            return Responses.from_raw(raw, output, True)
        normalization = Normalization(1 / raw.size, 0.0)
        if np.allclose(normalization(Logistic()(decisions)), expected, 0, FUNCTION_PRECISION):
            prediction = raw.apply(Logistic()).apply(normalization)
            return Responses(prediction, reported, raw, replace(output, link="none"), True)
    return Responses(None, reported, raw, OutputRules("none", classes=classes), True)
