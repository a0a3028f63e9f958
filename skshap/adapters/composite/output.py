"""`ComposedOutputRules`: the meaning of margins whose prediction is not one of the standard links."""

from __future__ import annotations

from dataclasses import dataclass

from skshap.adapters.composite.program import Program
from skshap.paths import OutputRules


@dataclass(frozen=True, kw_only=True)
class ComposedOutputRules(OutputRules):
    """The rules of a meta-estimator. `classes` and `names` label the outputs of `prediction`, not the margins.

    Attributes:
        prediction: Computes the prediction or the probabilities; for two classes, only that of the second.
        raw: Computes the raw output, unless that is the margins themselves or does not exist.
        has_raw_output: Whether `model_output="raw"` is defined.
        is_classifier: Whether `prediction` gives probabilities.
    """

    prediction: Program | None
    raw: Program | None
    has_raw_output: bool
    is_classifier: bool

    @property
    def gives_probabilities(self) -> bool:
        return self.is_classifier

    @property
    def has_prediction(self) -> bool:
        return self.prediction is not None

    @property
    def has_linear_raw_output(self) -> bool:
        return self.has_raw_output and self.raw is None

    def count_outputs(self, margin_count: int) -> int:
        program = self.prediction or self.raw
        return margin_count if program is None else len(program.outputs)
