"""The outputs of a meta-estimator whose prediction is not a standard link of its margins."""

from __future__ import annotations

from dataclasses import dataclass

from skshap.adapters.composite.output import ComposedOutputRules
from skshap.adapters.composite.program import Program
from skshap.attribution.links import InverseLink, ProbabilityLoss
from skshap.utils.arrays import AnyArray, get_array_module


@dataclass(frozen=True, kw_only=True)
class ComposedLink(InverseLink):
    """The outputs of `program`."""

    program: Program
    mixes_outputs = True

    @property
    def output_count(self) -> int:
        return len(self.program.outputs)

    @property
    def is_complementary(self) -> bool:
        return self.program.is_complementary and not self.requires_labels

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return self.program.evaluate(margins)


class ComposedBinaryProbabilities(ComposedLink):
    """1 - p and p, for the single probability p of `program`."""

    output_count = 2
    is_complementary = True

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return _prepend_complement(self.program.evaluate(margins))


class ComposedSquaredError(ComposedLink):
    requires_labels = True

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return (self.program.evaluate(margins) - labels) ** 2


class ComposedLogLoss(ComposedLink):
    requires_labels = True
    output_count = 1

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        probabilities = self.program.evaluate(margins)
        if len(probabilities) == 1:
            probabilities = _prepend_complement(probabilities)
            labels = _prepend_complement(labels)
        return ProbabilityLoss(len(probabilities)).apply(probabilities, labels)


def _prepend_complement(values: AnyArray) -> AnyArray:
    return get_array_module(values).concatenate([1 - values, values])


def select_composed_link(model_output: str, rules: ComposedOutputRules, margin_count: int) -> InverseLink | None:
    """Return the function from margins to `model_output`, or None if that is the identity."""
    message = f"model_output={model_output!r} is not available for this model"
    if model_output == "raw":
        if not rules.has_raw_output:
            raise ValueError(
                f"{message}: its log-odds are not a sum of trees. Use model_output='probability', with background "
                "rows as data."
            )
        return None if rules.raw is None else ComposedLink(margin_count, program=rules.raw)
    program = rules.prediction
    if program is None:
        raise ValueError(f"{message}: its probabilities are not a known function of its decision function. Use 'raw'.")
    link_class = ComposedLink
    if model_output == "log_loss":
        if rules.is_classifier and rules.classes is None:
            raise ValueError(f"{message}: it has several targets. Use 'probability', or explain one member.")
        link_class = ComposedLogLoss if rules.is_classifier else ComposedSquaredError
    elif model_output == "predict" and rules.is_classifier:
        raise ValueError(f"{message}: a class label is not a sum of contributions. Use 'probability'.")
    elif model_output != "predict" and not rules.is_classifier:
        raise ValueError(f"{message}: it does not predict probabilities. Use 'predict' or 'raw'.")
    elif model_output == "predict_proba" and len(program.outputs) == 1:
        link_class = ComposedBinaryProbabilities
    return link_class(margin_count, program=program)
