"""`Responses`: what a model's prediction methods return, as expressions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skshap.adapters.composite.expressions import Expression, FunctionSource, TreeSource, prepend_complement
from skshap.adapters.composite.functions import FUNCTION_BY_LINK, Logistic, Softmax
from skshap.errors import UnsupportedModelError
from skshap.paths import OutputRules

# A probability that is a sum of trees is zero if it is below this bound on the rounding error of that sum.
_MAX_ROUNDED_ZERO = 1e-11


@dataclass(frozen=True)
class Responses:
    """The outputs of a tree model or of a meta-estimator.

    Attributes:
        prediction: A regressor's `predict`, or all columns of a classifier's `predict_proba`; None if it has neither.
        reported: The entries of `prediction` that are explained. They omit the complement of a single probability.
        raw: The raw output, with one entry for each of `reported`; None if it is not defined.
        output: The unit and the labels of `raw`. Its link gives the reported predictions, unless it is "none".
        is_classifier: Whether the model is a classifier.
        decision: The model's `decision_function`, if it has one.
        dtype: The dtype in which the model returns `prediction`.
    """

    prediction: Expression | None
    reported: tuple[int, ...]
    raw: Expression | None
    output: OutputRules
    is_classifier: bool
    decision: Expression | None = None
    dtype: Any = np.float64

    @classmethod
    def from_raw(cls, raw: Expression, output: OutputRules, is_classifier: bool, **fields: Any) -> Responses:
        """Return the responses of a model whose prediction is the link of `output` applied to `raw`."""
        prediction = raw
        if output.link != "identity":
            prediction = raw.scale(output.link_scale).apply(FUNCTION_BY_LINK[output.link])
        reported = tuple(range(raw.size))
        if is_classifier and len(output.classes or ()) == 2:
            # Both probabilities are written in terms of the second, so that they need only one margin.
            prediction = prepend_complement(prediction.select([-1]))
            reported = (0, 1)[-raw.size :]
        return cls(prediction, reported, raw, output, is_classifier, **fields)

    @classmethod
    def from_prediction(cls, prediction: Expression, classes: tuple[Hashable, ...] | None, **fields: Any) -> Responses:
        """Return the responses of a model whose raw output is its `prediction`. A regressor has no `classes`."""
        if classes is None:
            return cls.from_raw(prediction, OutputRules(), False, **fields)
        if len(classes) == 2 and not prediction.is_linear:
            prediction = prepend_complement(prediction.select([1]))
        return cls.from_raw(prediction, OutputRules(unit="probability", classes=classes), True, **fields)


class Member(ABC):
    """A position in a meta-estimator: a fitted model, and the steps between the user's table and that model."""

    model: Any
    steps: tuple[Any, ...]

    @abstractmethod
    def convert_child(self, model: Any, attribute: str, *steps: Any) -> Responses:
        """Return the responses of `model`, which is this model's `attribute` and reads its input through `steps`."""

    @abstractmethod
    def add_source(self, source: TreeSource) -> Expression:
        """Register trees that stand for a part of this model, and return their raw outputs."""

    @abstractmethod
    def reject(self, reason: str) -> UnsupportedModelError:
        """Return the error that names this model and its position, and gives `reason`."""

    def require_response(self, response: Expression | None, attribute: str, method: str) -> Expression:
        """Return `response`, which is `method` of this model's `attribute`, or reject the model if it is None."""
        if response is None:
            raise self.reject(f"it uses the {method} of its {attribute}, which is not a known function of the trees")
        return response

    @property
    def classes(self) -> tuple[Hashable, ...] | None:
        """The class labels of a single-target classifier."""
        classes = getattr(self.model, "classes_", None)
        return tuple(classes.tolist()) if isinstance(classes, np.ndarray) else None


def get_max_rounded_zero(probabilities: Expression) -> float:
    """Return the largest value that `probabilities` can take where they are zero in exact arithmetic."""
    is_positive = all(
        isinstance(source, FunctionSource) and isinstance(source.function, Logistic | Softmax)
        for source in probabilities.weights
    )
    return 0.0 if is_positive else _MAX_ROUNDED_ZERO
