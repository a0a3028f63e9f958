"""The structure of scikit-learn's transformers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from skshap.adapters.wrappers.structure import (
    Branch,
    ColumnInputs,
    ColumnMap,
    Describe,
    StepStructure,
    create_branches,
    repeat_inputs,
)
from skshap.utils.fixes import get_one_hot_output_counts, get_transformer_input_indices

# Output column j of these classes is a function of input column j alone.
_ONE_TO_ONE_CLASSES = (
    "Binarizer",
    "MaxAbsScaler",
    "MinMaxScaler",
    "OrdinalEncoder",
    "PowerTransformer",
    "QuantileTransformer",
    "RobustScaler",
    "StandardScaler",
)
# Output row i of these classes is a function of input row i alone. NMF and IterativeImputer are not listed, because
# their iterations depend on the other rows of the batch.
_ROW_WISE_CLASSES = (
    *_ONE_TO_ONE_CLASSES,
    "AdditiveChi2Sampler",
    "CountVectorizer",
    "DictVectorizer",
    "FactorAnalysis",
    "FastICA",
    "FeatureAgglomeration",
    "FeatureHasher",
    "GaussianRandomProjection",
    "HashingVectorizer",
    "IncrementalPCA",
    "KBinsDiscretizer",
    "KMeans",
    "KNNImputer",
    "KernelPCA",
    "LinearDiscriminantAnalysis",
    "MiniBatchKMeans",
    "MissingIndicator",
    "Normalizer",
    "Nystroem",
    "OneHotEncoder",
    "PCA",
    "PolynomialFeatures",
    "RBFSampler",
    "RandomTreesEmbedding",
    "SimpleImputer",
    "SparseRandomProjection",
    "SplineTransformer",
    "TargetEncoder",
    "TfidfTransformer",
    "TfidfVectorizer",
    "TruncatedSVD",
)


def describe_step(step: Any, class_name: str, describe: Describe) -> StepStructure | None:
    """Return the structure of a `step` of scikit-learn's class `class_name`. `describe` gives that of an inner step."""
    match class_name:
        case "FeatureUnion":
            children = [child for _, child in step.transformer_list if child != "drop"]
            return create_branches(step, [Branch(describe(child)) for child in children])
        case "ColumnTransformer":
            spans = step.output_indices_
            branches = [
                Branch(describe(child), get_transformer_input_indices(step, name), spans[name].stop - spans[name].start)
                for name, child, _ in step.transformers_
                if spans[name].stop > spans[name].start
            ]
            return create_branches(step, branches, is_dense=not step.sparse_output_)
        case "FunctionTransformer" if _is_elementwise(step.func):
            return ColumnMap(step=step, keeps_inputs=True, is_row_wise=True)
    if class_name not in _ROW_WISE_CLASSES:
        return None
    properties: dict[str, Any] = {
        "step": step,
        "is_row_wise": True,
        "dense_column_count": _count_dense_columns(step, class_name),
        "object_columns": _list_object_columns(step, class_name),
    }
    if class_name in _ONE_TO_ONE_CLASSES:
        return ColumnMap(keeps_inputs=True, **properties)
    inputs = _list_inputs(step, class_name)
    return StepStructure(**properties) if inputs is None else ColumnMap(inputs=inputs, **properties)


def _is_elementwise(function: Any) -> bool:
    """Return whether `function` is the identity, which is None, or an elementwise NumPy ufunc."""
    return function is None or (isinstance(function, np.ufunc) and function.signature is None)


def _list_inputs(step: Any, class_name: str) -> Sequence[ColumnInputs] | None:
    """Return the inputs of each output column, or None if every output may depend on every input."""
    columns = range(getattr(step, "n_features_in_", 0))
    match class_name:
        case "OneHotEncoder":
            return repeat_inputs(columns, get_one_hot_output_counts(step))
        case "TargetEncoder":
            return repeat_inputs(columns, len(step.encodings_) // len(columns))
        case "KBinsDiscretizer":
            return repeat_inputs(columns, 1 if step.encode == "ordinal" else step.n_bins_)
        case "SplineTransformer":
            return repeat_inputs(columns, int(step.n_features_out_) // len(columns))
        case "MissingIndicator":
            return step.features_.tolist()
        case "SimpleImputer":
            # A column without observed values has the statistic NaN, and is dropped.
            statistics = enumerate(step.statistics_)
            retained = [index for index, value in statistics if step.keep_empty_features or value == value]
            return retained + (step.indicator_.features_.tolist() if step.add_indicator else [])
        case "PolynomialFeatures":
            return [tuple(np.flatnonzero(powers).tolist()) for powers in step.powers_]
    return None


def _count_dense_columns(step: Any, class_name: str) -> int:
    match class_name:
        case "OneHotEncoder" if not step.sparse_output:
            return sum(map(len, step.categories_))
        case "KBinsDiscretizer" if step.encode == "onehot-dense":
            return int(sum(step.n_bins_))
        case "SplineTransformer" if not step.sparse_output:
            return step.n_features_out_
        case "PolynomialFeatures":
            return step.n_output_features_
        case "RBFSampler" | "Nystroem":
            return step.n_components
        case "KernelPCA":
            return step.X_fit_.shape[0]
    return 0


def _list_object_columns(step: Any, class_name: str) -> Sequence[int]:
    match class_name:
        case "OneHotEncoder" | "OrdinalEncoder" | "TargetEncoder":
            return [index for index, labels in enumerate(step.categories_) if labels.dtype == object]
        case "SimpleImputer" if step.statistics_.dtype == object:
            return range(step.n_features_in_)
    return ()
