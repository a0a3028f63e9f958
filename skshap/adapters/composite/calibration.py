"""The responses of `CalibratedClassifierCV`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from skshap.adapters.composite.expressions import (
    Expression,
    FunctionSource,
    add_expressions,
    concatenate_expressions,
    prepend_complement,
)
from skshap.adapters.composite.functions import (
    Function,
    IsotonicCalibration,
    Logistic,
    LogOddsClip,
    LogProbability,
    Normalization,
    Softmax,
)
from skshap.adapters.composite.responses import Member, Responses, get_max_rounded_zero
from skshap.paths import OutputRules
from skshap.utils.fixes import calibrates_logits

# Before scikit-learn 1.10, temperature scaling adds this to a probability before it takes the logarithm.
_TEMPERATURE_SHIFT = 1e-12


def convert_calibration(member: Member) -> Responses:
    """Return the mean of the calibrated folds. It has a raw output only if its log-odds are a sum of trees."""
    folds = [
        _convert_fold(member, fold, f"calibrated_classifiers_[{index}].estimator")
        for index, fold in enumerate(member.model.calibrated_classifiers_)
    ]
    probabilities = [probability for probability, _ in folds]
    prediction = add_expressions(probabilities, [1 / len(folds)] * len(folds))
    raw = folds[0][1] if len(folds) == 1 else None
    classes = member.classes
    reported = tuple(range(prediction.size))
    if len(member.model.classes_) == 2:
        prediction = prepend_complement(prediction)
        reported = (1,)
    if raw is None or not raw.is_linear:
        return Responses(prediction, reported, None, OutputRules("none", classes=classes), True)
    output = OutputRules("logistic" if raw.size == 1 else "softmax", classes=classes)
    call = _match_call(probabilities[0], Logistic if raw.size == 1 else Softmax)
    if call is None or not call.argument.is_linear:
        output = replace(output, link="none")  # scikit-learn clips the probabilities before it calibrates them.
    return Responses(prediction, reported, raw, output, True)


def _convert_fold(member: Member, fold: Any, attribute: str) -> tuple[Expression, Expression | None]:
    """Return the calibrated probabilities, for two classes only the second, and their unclipped log-odds if known."""
    responses = member.convert_child(fold.estimator, attribute)
    has_probabilities = hasattr(fold.estimator, "predict_proba")
    if hasattr(fold.estimator, "decision_function") and not (calibrates_logits() and has_probabilities):
        scores = member.require_response(responses.decision, attribute, "decision_function")
        if fold.method == "temperature" and scores.size == 1:
            scores = scores.scale(2)  # The logits of the two classes are -d and d.
        return _calibrate_scores(member, fold, scores, scores)
    probabilities = member.require_response(responses.prediction, attribute, "predict_proba")
    if probabilities.size == 2:
        probabilities = probabilities.select([1])
    if fold.method == "isotonic" or (fold.method == "sigmoid" and not calibrates_logits()):
        return _calibrate_scores(member, fold, probabilities, probabilities)
    is_softmax = fold.method == "temperature" and probabilities.size > 1
    call = _match_call(probabilities, Softmax if is_softmax else Logistic)
    logits = None if call is None else call.argument
    epsilon = float(np.finfo(responses.dtype).eps)
    if logits is not None and not is_softmax and calibrates_logits():
        return _calibrate_scores(member, fold, logits.apply(LogOddsClip(epsilon)), logits)
    floor, shift = (epsilon, 0.0) if calibrates_logits() else (0.0, _TEMPERATURE_SHIFT)
    logarithm = LogProbability(floor, shift, get_max_rounded_zero(probabilities))
    scores = probabilities.apply(logarithm)
    if not is_softmax:
        scores = add_expressions([scores, probabilities.scale(-1, 1).apply(logarithm)], [1, -1])
    return _calibrate_scores(member, fold, scores, logits)


def _calibrate_scores(
    member: Member, fold: Any, scores: Expression, unclipped_scores: Expression | None
) -> tuple[Expression, Expression | None]:
    """Apply the calibrators of `fold` to `scores`. The result is as for `_convert_fold`."""
    class_count = len(fold.classes)
    calibrator = fold.calibrators[0]
    if fold.method == "temperature":
        if max(scores.size, 2) != class_count:
            raise member.reject("one of its folds was trained without some of the classes")
        link = Logistic() if scores.size == 1 else Softmax()
        log_odds = unclipped_scores and unclipped_scores.scale(calibrator.beta_)
        return _scale_scores(scores, calibrator.beta_, 0.0).apply(link), log_odds
    if fold.method not in ("sigmoid", "isotonic"):
        raise member.reject(f"it has the unrecognised method {fold.method!r}. A newer skshap may support it")
    if class_count == 2:
        log_odds = None
        if fold.method == "sigmoid" and unclipped_scores is not None:
            log_odds = unclipped_scores.scale(-calibrator.a_, -calibrator.b_)
        return _apply_calibrator(fold.method, calibrator, scores), log_odds
    columns = [Expression.from_constant(0.0)] * class_count
    class_indices = np.searchsorted(fold.classes, fold.estimator.classes_)
    for index, calibrator in enumerate(fold.calibrators):
        columns[class_indices[index]] = _apply_calibrator(fold.method, calibrator, scores.select([index]))
    probabilities = concatenate_expressions(columns)
    return probabilities.apply(Normalization(1 / class_count, get_max_rounded_zero(probabilities))), None


def _apply_calibrator(method: str, calibrator: Any, score: Expression) -> Expression:
    if method == "sigmoid":
        return _scale_scores(score, -calibrator.a_, -calibrator.b_).apply(Logistic())
    knots = np.array(calibrator.X_thresholds_, np.float64)
    values = np.array(calibrator.y_thresholds_, np.float64)
    call = _match_call(score, Logistic)
    return (call.argument if call else score).apply(IsotonicCalibration(knots, values, call is not None))


def _scale_scores(scores: Expression, slope: float, intercept: float) -> Expression:
    """Return `scores.scale(slope, intercept)`. Clipped log-odds are scaled first, which folds it into the trees."""
    call = _match_call(scores, LogOddsClip)
    if call is None:
        return scores.scale(slope, intercept)
    clip = replace(call.function, slope=float(slope), intercept=float(intercept))  # type: ignore[type-var]
    return call.argument.scale(slope, intercept).apply(clip)


def _match_call(expression: Expression, function_class: type[Function]) -> FunctionSource | None:
    """Return the call that `expression` consists of, if its function is an instance of `function_class`."""
    if len(expression.weights) != 1 or expression.offset.any():
        return None
    ((source, matrix),) = expression.weights.items()
    is_call = isinstance(source, FunctionSource) and isinstance(source.function, function_class)
    return source if is_call and np.array_equal(matrix, np.eye(source.size)) else None  # type: ignore[return-value]
