"""The structure of feature-engine's transformers.

Each of them retains some of its input columns in their order, recoded or not, and appends new columns.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from skshap.adapters.wrappers.structure import (
    OUTSIDE_ROW,
    PASSTHROUGH,
    Branch,
    ColumnInputs,
    ColumnMap,
    Describe,
    StepStructure,
    create_branches,
    find_indices,
    repeat_inputs,
)
from skshap.utils.classes import is_instance

# These delete rows, so they need the whole table, and a call in which they delete one raises.
_ROW_FILTER_CLASSES = ("DropMissingData", "OutlierTrimmer")
# Output column j of these classes is a function of input column j alone.
_ONE_TO_ONE_CLASSES = (
    *_ROW_FILTER_CLASSES,
    "ArbitraryDiscretiser",
    "ArbitraryNumberImputer",
    "ArbitraryOutlierCapper",
    "ArcSinhTransformer",
    "ArcsinTransformer",
    "BoxCoxTransformer",
    "CategoricalImputer",
    "CountFrequencyEncoder",
    "DecisionTreeDiscretiser",
    "DecisionTreeEncoder",
    "EndTailImputer",
    "EqualFrequencyDiscretiser",
    "EqualWidthDiscretiser",
    "GeometricWidthDiscretiser",
    "LogCpTransformer",
    "LogTransformer",
    "MatchCategories",
    "MatchVariables",
    "MeanEncoder",
    "MeanMedianImputer",
    "MeanNormalizationScaler",
    "OrdinalEncoder",
    "PowerTransformer",
    "RareLabelEncoder",
    "ReciprocalTransformer",
    "WoEEncoder",
    "YeoJohnsonTransformer",
)
_FORECASTING_CLASSES = ("ExpandingWindowFeatures", "LagFeatures", "WindowFeatures")
# Without a `format`, pandas infers that of dates in text from the first row that it receives.
_DATE_PARSER_CLASSES = ("DatetimeFeatures", "DatetimeOrdinal", "DatetimeSubtraction")


def describe_step(step: Any, class_name: str, describe: Describe) -> StepStructure | None:
    """Return the structure of a `step` of the library's class `class_name`. `describe` gives that of an inner step."""
    if class_name in _ONE_TO_ONE_CLASSES:
        return ColumnMap(
            step=step,
            keeps_inputs=True,
            is_row_wise=class_name not in _ROW_FILTER_CLASSES,
            object_columns=_find_variables(step) if class_name == "CategoricalImputer" else (),
        )
    if class_name == "RandomSampleImputer":
        return _describe_random_imputer(step)
    if hasattr(step, "features_to_drop_") and (
        class_name == "SklearnTransformerWrapper" or is_instance(step, "feature_engine.BaseSelector")
    ):
        return ColumnMap(step=step, inputs=_list_other_columns(step, step.features_to_drop_), is_row_wise=True)
    if class_name == "SklearnTransformerWrapper":
        return _describe_wrapper(step, describe)
    return _describe_appending_step(step, class_name)


def _find_variables(step: Any, labels: Sequence[Hashable] | None = None) -> list[int]:
    """Return the input indices of `labels`, which default to the columns that `step` transforms."""
    return find_indices(step.feature_names_in_, step.variables_ or () if labels is None else labels)


def _list_other_columns(step: Any, labels: Sequence[Hashable]) -> list[int]:
    excluded_labels = set(labels)
    return [index for index, label in enumerate(step.feature_names_in_) if label not in excluded_labels]


def _describe_random_imputer(step: Any) -> StepStructure:
    """A draw depends on the missing values above it, on the columns that seed it, or on a generator's state."""
    seed_inputs = []
    if step.seed == "observation":
        seed_inputs = _find_variables(step, step.random_state)
    elif not isinstance(step.random_state, int):
        seed_inputs = [OUTSIDE_ROW]
    imputed = set(_find_variables(step))
    inputs = [(index, *seed_inputs) if index in imputed else (index,) for index in range(step.n_features_in_)]
    return ColumnMap(step=step, inputs=inputs)


def _describe_wrapper(step: Any, describe: Describe) -> StepStructure:
    """The outputs of the wrapped transformer replace its columns, or follow the others if it creates columns."""
    variables = _find_variables(step)
    others = _list_other_columns(step, step.variables_)
    creates_columns = type(step.transformer_).__name__ in ("OneHotEncoder", "PolynomialFeatures")
    output_count = len(step.transformer_.get_feature_names_out()) if creates_columns else len(variables)
    branches = [Branch(PASSTHROUGH, others, len(others)), Branch(describe(step.transformer_), variables, output_count)]
    output_order = None if creates_columns else np.argsort(others + variables).tolist()
    return create_branches(step, branches, output_order=output_order)


def _describe_appending_step(step: Any, class_name: str) -> StepStructure | None:
    drops_variables = getattr(step, "drop_original", class_name in ("OneHotEncoder", "StringSimilarityEncoder"))
    references = getattr(step, "reference_", None) or getattr(step, "reference", None) or []
    retained = _list_other_columns(step, [*(step.variables_ or ()), *references] if drops_variables else [])
    output_labels = list(step.get_feature_names_out())
    appended = _list_appended_inputs(step, class_name, len(output_labels) - len(retained))
    if appended is None:
        return None
    appended_labels = output_labels[len(output_labels) - len(appended) :]
    # A new column whose label is already in the frame overwrites or duplicates that column.
    if len({*step.feature_names_in_, *appended_labels}) != step.n_features_in_ + len(appended):
        return None
    is_forecasting = class_name in _FORECASTING_CLASSES
    infers_format = class_name in _DATE_PARSER_CLASSES and getattr(step, "format", None) is None
    return ColumnMap(
        step=step,
        inputs=[*retained, *appended],
        output_names=[step.feature_names_in_[index] for index in retained] + appended_labels,
        is_row_wise=not (is_forecasting or infers_format),
        sorts_rows=is_forecasting and step.sort_index,
        dense_column_count=len(retained) + len(appended),
    )


def _list_appended_inputs(step: Any, class_name: str, appended_count: int) -> Sequence[ColumnInputs] | None:
    """Return the inputs of each new column. `appended_count` is their number according to `get_feature_names_out`."""
    variables = _find_variables(step)
    match class_name:
        case "OneHotEncoder" | "StringSimilarityEncoder":
            return repeat_inputs(variables, [len(step.encoder_dict_[label]) for label in step.variables_])
        case "AddMissingIndicator" | "DatetimeOrdinal":
            return variables
        case "Winsorizer":
            return repeat_inputs(variables, (2 if step.tail == "both" else 1) if step.add_indicators else 0)
        case "CyclicalFeatures":
            return repeat_inputs(variables, 2)
        case "TextFeatures":
            return repeat_inputs(variables, len(step.features_))
        case "DatetimeFeatures":
            return repeat_inputs(variables or [OUTSIDE_ROW], len(step.features_to_extract_))
        case "DatetimeSubtraction":
            return [(index, reference) for reference in _find_variables(step, step.reference_) for index in variables]
        case "RelativeFeatures":
            references = _find_variables(step, step.reference)
            return [(index, reference) for _ in step.func for reference in references for index in variables]
        case "DecisionTreeFeatures":
            groups = [group if isinstance(group, list) else [group] for group in step.input_features_]
            return [tuple(_find_variables(step, group)) for group in groups]
        case "MathFeatures" | "GeoDistanceFeatures":
            return [tuple(variables)] * appended_count
    return [(*variables, OUTSIDE_ROW)] * appended_count if class_name in _FORECASTING_CLASSES else None
