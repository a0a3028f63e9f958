"""The structure of skrub's transformers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from skshap.adapters.wrappers.structure import (
    OUTSIDE_ROW,
    PASSTHROUGH,
    Branch,
    ColumnMap,
    Describe,
    StepStructure,
    create_branches,
    create_chain,
    find_indices,
    repeat_inputs,
)
from skshap.utils.fixes import get_skrub_delegate, get_skrub_join_input, get_skrub_join_keys

# The `transform` of these classes modifies a cache of encoded texts.
_CACHING_CLASSES = ("GapEncoder", "MinHashEncoder")
# These transform one column, row by row. LLMEncoder is not listed, because it pads the texts of a batch together.
_ROW_WISE_COLUMN_CLASSES = (
    *_CACHING_CLASSES,
    "CatEncoder",
    "CleanCategories",
    "CleanNullStrings",
    "DatetimeEncoder",
    "Drop",
    "DropUninformative",
    "DurationToFloat",
    "PassThrough",
    "StringEncoder",
    "ToCategorical",
    "ToDatetime",
    "ToFloat",
    "ToStr",
)


def describe_step(step: Any, class_name: str, describe: Describe) -> StepStructure | None:
    """Return the structure of a `step` of skrub's class `class_name`. `describe` gives that of an inner step."""
    match class_name:
        case "TableVectorizer" | "Cleaner" | "ApplyToCols" | "DropSimilar":
            return describe(get_skrub_delegate(step))
        case "ApplyToEachCol":
            return _describe_each_column(step, describe)
        case "ApplyToSubFrame":
            return _describe_sub_frame(step, describe)
        case "CheckInputDataFrame":
            return replace(PASSTHROUGH, step=step, frame_library=step.module_name_)
        case "SelectCols" | "DropCols":
            names = list(map(str, step.columns_ if class_name == "SelectCols" else step.kept_cols_))
            return ColumnMap(step=step, inputs=names, output_names=names, is_row_wise=True, frame_library="pandas")
        case "SquashingScaler":
            return ColumnMap(step=step, keeps_inputs=True, is_row_wise=True)
        case "SimilarityEncoder":
            inputs = repeat_inputs(range(len(step.categories_)), list(map(len, step.categories_)))
            return ColumnMap(step=step, inputs=inputs, is_row_wise=True, dense_column_count=len(inputs))
        case "MultiAggJoiner":
            return create_chain([describe(joiner) for joiner in step.agg_joiners_], step)
        case "AggJoiner" | "AggTarget" | "Joiner":
            input_check = describe(get_skrub_join_input(step))
            return create_chain([input_check, _describe_join(step, step.all_outputs_[input_check.input_count :])], step)
        case "InterpolationJoiner":
            names = [f"{column}{step.suffix}" for group in step.estimators_ for column in group["columns"]]
            return _describe_join(step, names)
        case "SessionEncoder":
            return ColumnMap(
                step=step,
                keeps_inputs=True,
                inputs=[OUTSIDE_ROW],
                output_names=[step.session_id_column_],
                input_labels=step.all_inputs_,
            )
    return StepStructure(
        step=step, is_row_wise=class_name in _ROW_WISE_COLUMN_CLASSES, is_thread_safe=class_name not in _CACHING_CLASSES
    )


def _describe_each_column(step: Any, describe: Describe) -> StepStructure | None:
    """Each transformed column is replaced by its outputs, or followed by them."""
    branches = []
    output_labels = []
    for index, label in enumerate(step.all_inputs_):
        child = step.transformers_.get(label)
        if child is None or step.keep_original:
            branches.append(Branch(PASSTHROUGH, [index], 1))
            output_labels.append(label)
        if child is not None:
            branches.append(Branch(describe(child), [index], len(step.input_to_outputs_[label])))
            output_labels += step.input_to_outputs_[label]
    return create_branches(step, branches) if output_labels == step.all_outputs_ else None


def _describe_sub_frame(step: Any, describe: Describe) -> StepStructure | None:
    """The outputs of the transformer follow the retained columns."""
    retained_labels = step.all_outputs_[: len(step.all_outputs_) - len(step.created_outputs_)]
    branches = [Branch(PASSTHROUGH, find_indices(step.all_inputs_, retained_labels), len(retained_labels))]
    if step.used_inputs_:
        used_indices = find_indices(step.all_inputs_, step.used_inputs_)
        branches.append(Branch(describe(step.transformer_), used_indices, len(step.created_outputs_)))
    return create_branches(step, branches) if retained_labels + step.created_outputs_ == step.all_outputs_ else None


def _describe_join(step: Any, joined_names: list[str]) -> StepStructure:
    """The joined columns follow the input columns, and are functions of the keys."""
    inputs = [tuple(map(str, get_skrub_join_keys(step)))] * len(joined_names)
    return ColumnMap(step=step, keeps_inputs=True, inputs=inputs, output_names=joined_names, frame_library="pandas")
