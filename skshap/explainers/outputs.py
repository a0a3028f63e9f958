"""`OutputLayout`: which outputs an explainer reports, their names and unit, and the shapes of results."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from skshap.engine import Engine
from skshap.explainers.options import is_integer
from skshap.paths import OutputRules
from skshap.utils.arrays import AnyArray, Array


@dataclass(frozen=True)
class OutputLayout:
    """The outputs that the `output` parameter selects.

    Attributes:
        indices: The engine's outputs that are reported.
        table_indices: Those in the table of `transform`, which omits the first class of a binary classifier.
        labels: The class label, or else the name, of each of the engine's outputs.
        complement_total: Set if the first class of a binary model with one output is selected. Its output is then
            this total minus the engine's: 1 for a probability, and 0 for a margin.
    """

    indices: tuple[int, ...]
    table_indices: tuple[int, ...]
    labels: tuple[Hashable, ...]
    complement_total: float | None = None

    def get_names(self, indices: Sequence[int]) -> list[str]:
        return [str(self.labels[index]) for index in indices]

    def convert_base_values(self, base_values: Array) -> Array:
        """Return the engine's `base_values` as those of the selected class."""
        return base_values if self.complement_total is None else self.complement_total - base_values


def create_output_layout(engine: Engine, output: Hashable) -> OutputLayout:
    """Resolve the `output` parameter for the outputs of `engine`."""
    rules = engine.paths.output
    output_count = engine.output_count
    labels = rules.names or rules.classes
    if labels is None or len(labels) != output_count:
        labels = tuple(f"Output {index}" for index in range(output_count))
    if output is None:
        indices = tuple(range(output_count))
        is_binary = engine.has_complement_output or len(rules.classes or ()) == output_count == 2
        return OutputLayout(indices, (1,) if is_binary else indices, labels)
    # A loss has no output per class.
    classes = None if engine.requires_labels or output in (rules.names or ()) else rules.classes
    index = find_output_index(output, classes or rules.names or (), len(classes) if classes else output_count)
    if classes is None or len(classes) == output_count:
        return OutputLayout((index,), (index,), labels)
    complement_total = 1.0 if get_unit(rules, engine.model_output) == "probability" else 0.0
    return OutputLayout((0,), (0,), labels, complement_total if index == 0 else None)


def find_output_index(output: Any, labels: Sequence[Hashable], output_count: int) -> int:
    """Return the index of `output` in `labels`, or else `output` itself if it is an index below `output_count`."""
    index = {label: index for index, label in enumerate(labels)}.get(output)
    if index is not None:
        return index
    if is_integer(output) and 0 <= output < output_count:
        return int(output)
    choices = f"one of {list(labels)} or " if labels else ""
    raise ValueError(f"output must be {choices}an index below {output_count}, not {reprlib.repr(output)}.")


def get_unit(rules: OutputRules, model_output: str) -> str:
    """Return the unit of the values of `model_output`."""
    if model_output == "raw":
        return rules.unit
    if model_output == "log_loss":
        return "log loss" if rules.gives_probabilities else "squared error"
    return "probability" if rules.gives_probabilities else "prediction"


def squeeze_result(result: AnyArray, is_single_row: bool = False) -> AnyArray:
    """Remove the last axis of a (rows, ..., outputs) result for one output, and the first axis for a single row."""
    if result.shape[-1] == 1:
        result = result[..., 0]
    return result[0] if is_single_row else result


def flatten_to_table(values: AnyArray) -> AnyArray:
    """Reshape (rows, players, outputs) values to (rows, players * outputs)."""
    return values.reshape(len(values), values.shape[1] * values.shape[2])
