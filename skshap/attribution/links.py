"""Outputs that are non-linear functions of the margin: probabilities, predictions and losses.

For a row with margins a and a background row with margins b, `compute_secant_slopes` returns w such that
output(a) - output(b) = sum over outputs of w * (a - b), exactly. Weighting that pair's values by w
makes them add up to the output. Every slope is written so that it stays accurate as a nears b.

Margins are (outputs, rows, background rows), or broadcast to that; `labels` is (outputs or 1, rows, 1).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from skshap.paths import OutputRules
from skshap.utils.arrays import AnyArray, get_array_module

MODEL_OUTPUTS = ("raw", "probability", "predict_proba", "predict", "log_loss")
_EQUAL_MARGIN_TOLERANCE = 1e-11
_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True)
class InverseLink(ABC):
    """A function from margins to outputs. By default, each output is a function of its own margin."""

    margin_count: int
    scale: float = 1.0
    requires_labels = False

    @abstractmethod
    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        """Return the outputs for `margins`, along the first axis."""

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        """Return the weight w of each margin. `output` selects the output if `mixes_outputs`, and is else unused.

        This default holds for any continuous `apply`. It changes the margins from b to a one at a time.
        """
        xp = get_array_module(a)
        a, b = xp.broadcast_arrays(a, b)
        # Margins that are equal but for rounding get a central difference.
        step = xp.where(abs(a - b) <= _EQUAL_MARGIN_TOLERANCE * (1 + abs(a)), _DIFFERENCE_STEP * (1 + abs(a)), 0.0)
        end, start = a + step, b - step
        if not self.mixes_outputs:
            return (self.apply(end, labels) - self.apply(start, labels)) / (end - start)
        slopes = []
        for index in range(len(a)):
            end_output, start_output = (
                self.apply(xp.concatenate([a[:index], margins[index : index + 1], b[index + 1 :]]), labels)[output]
                for margins in (end, start)
            )
            slopes.append((end_output - start_output) / (end[index] - start[index]))
        return xp.stack(slopes)

    @property
    def output_count(self) -> int:
        return self.margin_count

    @property
    def mixes_outputs(self) -> bool:
        return False

    @property
    def is_complementary(self) -> bool:
        """Whether a link that mixes outputs has the two outputs 1 - p and p."""
        return False

    @property
    def curvature_scale(self) -> float | None:
        """The scale of the slopes' variation per unit of margin; None unless they are smooth in a single margin."""
        return None

    def get_label_range(self, low: float, high: float) -> tuple[float, float]:
        """Return the least and greatest label for a model whose margins lie between `low` and `high`."""
        return 0.0, 1.0


class _SmoothLink(InverseLink):
    @property
    def curvature_scale(self) -> float | None:
        return abs(self.scale)


def _compute_log_mean(log_u: AnyArray, log_v: AnyArray) -> AnyArray:
    """Return the logarithmic mean (u - v) / (log u - log v), from the logarithms."""
    xp = get_array_module(log_u)
    distance = xp.maximum(abs(log_u - log_v), 1e-300)
    return xp.exp(xp.maximum(log_u, log_v)) * xp.expm1(-distance) / -distance


def _compute_softplus(margins: AnyArray) -> AnyArray:
    # NumPy does not vectorize `logaddexp`.
    xp = get_array_module(margins)
    return xp.maximum(margins, 0.0) + xp.log1p(xp.exp(-abs(margins)))


def _compute_softplus_slope(a: AnyArray, b: AnyArray) -> AnyArray:
    xp = get_array_module(a)
    high = xp.maximum(a, b)
    distance = xp.maximum(abs(a - b), 1e-150)
    log_ratio = -xp.log1p(xp.expm1(-xp.minimum(distance, 1.0)) / (1 + xp.exp(xp.minimum(-high, 700.0))))
    return xp.where(distance < 1, log_ratio, abs(_compute_softplus(a) - _compute_softplus(b))) / distance


def _compute_log_softmax(margins: AnyArray) -> AnyArray:
    xp = get_array_module(margins)
    shifted = margins - margins.max(axis=0)
    return shifted - xp.log(xp.exp(shifted).sum(axis=0))


def _select_label_class(values: AnyArray, labels: AnyArray) -> AnyArray:
    """Return each row's value for its own class; `labels` is one-hot."""
    return get_array_module(labels).where(labels != 0, values, 0.0).sum(axis=0, keepdims=True)


class Logistic(_SmoothLink):
    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        xp = get_array_module(margins)
        values = -self.scale * margins
        with np.errstate(over="ignore"):
            xp.exp(values, out=values)
        values += 1
        return xp.divide(1.0, values, out=values)

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        a, b = self.scale * a, self.scale * b
        normalizer = _compute_softplus(a) + _compute_softplus(b)
        return self.scale * _compute_log_mean(a - normalizer, b - normalizer)


class Exponential(_SmoothLink):
    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return get_array_module(margins).exp(self.scale * margins)

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        return self.scale * _compute_log_mean(self.scale * a, self.scale * b)


class ExponentialMinusOne(Exponential):
    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return get_array_module(margins).expm1(self.scale * margins)


class Softplus(_SmoothLink):
    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return _compute_softplus(self.scale * margins)

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        return self.scale * _compute_softplus_slope(self.scale * a, self.scale * b)


class SignedSquare(InverseLink):
    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return self.scale**2 * margins * abs(margins)

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        xp = get_array_module(a)
        total = abs(a) + abs(b)
        return self.scale**2 * xp.where(a * b < 0, (a * a + b * b) / xp.maximum(total, 1e-300), total)


class Softmax(InverseLink):
    """Margin c reaches class k with the slope -L(p_k q_c, p_c q_k), L being the logarithmic mean."""

    mixes_outputs = True

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        values = self.scale * margins
        values -= values.max(axis=0)
        get_array_module(margins).exp(values, out=values)
        values /= values.sum(axis=0)
        return values

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        p, q = _compute_log_softmax(self.scale * a), _compute_log_softmax(self.scale * b)
        slopes = -self.scale * _compute_log_mean(p[output] + q, p + q[output])
        slopes[output] = 0
        slopes[output] = -slopes.sum(axis=0)
        return slopes


class SquaredError(InverseLink):
    requires_labels = True
    curvature_scale = 0.0

    def get_label_range(self, low: float, high: float) -> tuple[float, float]:
        return low, high

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return (margins - labels) ** 2

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        return a + b - 2 * labels


class LogisticLoss(_SmoothLink):
    requires_labels = True

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        xp = get_array_module(margins)
        margins = self.scale * margins
        return xp.log1p(xp.exp(-abs(margins))) + margins * xp.where(margins > 0, 1 - labels, -labels)

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        return self.scale * (_compute_softplus_slope(self.scale * a, self.scale * b) - labels)


class _ClassLoss(InverseLink):
    """The negative log probability of the row's class. It is one output that depends on every margin."""

    requires_labels = True
    mixes_outputs = True
    output_count = 1


class SoftmaxLoss(_ClassLoss):
    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return -_select_label_class(_compute_log_softmax(self.scale * margins), labels)

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        xp = get_array_module(a)
        p, q = _compute_log_softmax(self.scale * a), _compute_log_softmax(self.scale * b)
        p_label, q_label = _select_label_class(p, labels), _select_label_class(q, labels)
        # This term cancels in the ratio, and keeps small probabilities from underflowing.
        log_scale = xp.maximum(p_label, q_label)
        other_slopes = (
            (1 - labels)
            * _compute_log_mean(p_label + q - log_scale, p + q_label - log_scale)
            / _compute_log_mean(p_label - log_scale, q_label - log_scale)
        )
        return self.scale * (other_slopes - labels * other_slopes.sum(axis=0))


class ProbabilityLoss(_ClassLoss):
    """The log loss of a model whose margins are already probabilities."""

    def _compute_log_probability(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        probability = _select_label_class(margins, labels)
        if probability.min() < 1e-12:
            raise ValueError(
                "The log loss is infinite: the model gives a row's class probability zero, for that row, a "
                "background row or a mixture of the two. Explain model_output='probability' instead. "
                "link_method='rescale' evaluates no mixtures."
            )
        return get_array_module(probability).log(probability)

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return -self._compute_log_probability(margins, labels)

    def compute_secant_slopes(self, a: AnyArray, b: AnyArray, labels: AnyArray, output: int) -> AnyArray:
        return -labels / _compute_log_mean(
            self._compute_log_probability(a, labels), self._compute_log_probability(b, labels)
        )


_INVERSE_LINKS: dict[str, Any] = {
    "logistic": Logistic,
    "softmax": Softmax,
    "exp": Exponential,
    "expm1": ExponentialMinusOne,
    "softplus": Softplus,
    "signed_square": SignedSquare,
}


def select_inverse_link(model_output: str, rules: OutputRules, margin_count: int) -> InverseLink | None:
    """Return the function from margins to `model_output`, or None if that is the identity."""
    if model_output not in MODEL_OUTPUTS:
        raise ValueError(f"model_output must be one of {MODEL_OUTPUTS}, not {model_output!r}.")
    if model_output == "raw":
        return None
    message = f"model_output={model_output!r} is not available for this model"
    if rules.link == "none":
        raise ValueError(f"{message}: its prediction is not a known function of the sum of its trees. Use 'raw'.")
    if model_output == "log_loss":
        return _select_loss(rules, margin_count, message)
    if model_output == "predict" and (rules.classes is not None or rules.unit == "probability"):
        raise ValueError(f"{message}: a class label is not a sum of contributions. Use 'probability'.")
    if model_output != "predict" and not rules.gives_probabilities:
        raise ValueError(f"{message}: it does not predict probabilities. Use 'predict' or 'raw'.")
    return None if rules.link == "identity" else _INVERSE_LINKS[rules.link](margin_count, rules.link_scale)


def _select_loss(rules: OutputRules, margin_count: int, message: str) -> InverseLink:
    if rules.link == "softmax":
        return SoftmaxLoss(margin_count, rules.link_scale)
    if rules.link == "logistic" and (margin_count == 1 or rules.classes is None):
        return LogisticLoss(margin_count, rules.link_scale)
    if rules.link == "identity" and not rules.gives_probabilities:
        return SquaredError(margin_count)
    if rules.link == "identity" and rules.classes is not None and len(rules.classes) == margin_count:
        return ProbabilityLoss(margin_count)
    raise ValueError(f"{message}: it has neither one probability per class that sum to one, nor a squared error.")
