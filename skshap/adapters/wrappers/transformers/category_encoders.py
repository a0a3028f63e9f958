"""The structure of the encoders of category_encoders."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from skshap.adapters.wrappers.structure import ColumnInputs, ColumnMap, Describe, StepStructure, find_indices
from skshap.utils.classes import is_instance

# The label and the inputs of each output column.
type _Outputs = list[tuple[Hashable, ColumnInputs]]


def describe_step(step: Any, class_name: str, describe: Describe) -> StepStructure | None:
    """Return the structure of a `step` of the library's class `class_name`. `describe` gives that of an inner step."""
    if class_name == "NestedCVWrapper":
        return describe(step.feature_encoder)
    if class_name == "PolynomialWrapper":
        return _describe_polynomial_wrapper(step, describe)
    if class_name == "SummaryEncoder":
        outputs = _list_summary_outputs(step)
    elif is_instance(step, "category_encoders.BaseEncoder"):
        outputs = _list_hashed_outputs(step) if class_name == "HashingEncoder" else _list_encoded_outputs(step)
        invariant_labels = set(step.invariant_cols if step.drop_invariant else ())
        outputs = [(label, inputs) for label, inputs in outputs if label not in invariant_labels]
    else:
        return None
    if [label for label, _ in outputs] != list(step.get_feature_names_out()):
        return None
    return ColumnMap(
        step=step,
        inputs=[inputs for _, inputs in outputs],
        # HashingEncoder hashes the text of a number, and an earlier step may give each batch another numeric dtype.
        is_row_wise=class_name != "HashingEncoder",
        dense_column_count=len(outputs),
    )


def _list_columns(step: Any) -> _Outputs:
    """Return the columns that the encoder works on: its input, and then the combinations of `composite_cols`."""
    labels = step.feature_names_in_
    composites = getattr(step, "composite_members_", {})
    members = {label for group in composites.values() for label in group}
    columns: _Outputs = [
        (label, index) for index, label in enumerate(labels) if label not in members or step.keep_components
    ]
    return columns + [(label, tuple(find_indices(labels, group))) for label, group in composites.items()]


def _list_encoded_outputs(step: Any) -> _Outputs:
    """Each encoded column is recoded, or replaced by the columns that `mapping` lists in a frame or in a list."""
    labels_by_column = {}
    if step.encoding_relation.name != "ONE_TO_ONE":
        if isinstance(step.mapping, Mapping):
            labels_by_column = {column: getattr(table, "columns", [column]) for column, table in step.mapping.items()}
        else:
            labels_by_column = {entry["col"]: entry.get("mapping", entry.get("columns")) for entry in step.mapping}
    return [
        (label, inputs) for column, inputs in _list_columns(step) for label in labels_by_column.get(column, [column])
    ]


def _list_hashed_outputs(step: Any) -> _Outputs:
    """All encoded columns are hashed into the same components, which precede the other columns."""
    encoded = tuple(find_indices(step.feature_names_in_, step.cols))
    components: _Outputs = [(f"col_{index}", encoded) for index in range(step.n_components if encoded else 0)]
    return components + [(label, index) for label, index in _list_columns(step) if index not in encoded]


def _list_summary_outputs(step: Any) -> _Outputs:
    """Each encoded column is replaced by one column per quantile."""
    outputs: _Outputs = []
    for label, index in _list_columns(step):
        if label in step.cols:
            quantiles = [encoder.quantile for encoder in step.encoder_list if label not in encoder.invariant_cols]
            outputs += [(f"{label}_{round(100 * quantile)}", index) for quantile in quantiles]
        else:
            outputs.append((label, index))
    return outputs


def _describe_polynomial_wrapper(step: Any, describe: Describe) -> StepStructure | None:
    """The columns that are not encoded come first, and then the encoded columns for one class after another."""
    outputs: _Outputs = []
    for class_label, encoder in step.feature_encoders.items():
        structure = describe(encoder)
        if not (isinstance(structure, ColumnMap) and structure.is_row_wise):
            return None
        inputs_by_label = dict(zip(encoder.get_feature_names_out(), structure.inputs, strict=True))
        outputs += [(f"{label}_{class_label}", inputs_by_label.pop(label)) for label in encoder.cols]
    if not outputs:
        return None
    labels, inputs = zip(*inputs_by_label.items(), *outputs, strict=True)
    return ColumnMap(
        step=step,
        inputs=inputs,
        output_names=labels,
        input_labels=encoder.feature_names_in_,
        is_row_wise=True,
        dense_column_count=len(inputs),
    )
