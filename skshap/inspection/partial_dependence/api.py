"""`partial_dependence` and its result."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from sklearn.utils import Bunch

from skshap.adapters.converted_model import convert_model
from skshap.adapters.wrappers.preprocessing import Player
from skshap.engine import Engine
from skshap.engine.engine import check_result_fits
from skshap.explainers.options import check_choice, create_execution_options, is_integer, reject_value
from skshap.explainers.outputs import create_output_layout, get_unit
from skshap.explainers.players import PlayerLookup, check_model_lineage
from skshap.explainers.readers import create_model_reader, get_input_rules
from skshap.explainers.schema import TableColumns
from skshap.inputs import RowReader
from skshap.inspection.partial_dependence.columns import find_categorical_columns, trace_columns
from skshap.inspection.partial_dependence.curves import CurveEvaluator
from skshap.inspection.partial_dependence.grids import FeatureGrid, GridSettings, build_feature_grid
from skshap.inspection.partial_dependence.tables import SourceTable, create_source_table
from skshap.paths import OutputRules
from skshap.utils.arrays import Array

type Kind = Literal["average", "individual", "both"]
type Response = Literal["auto", "raw", "probability", "predict_proba", "predict"]


class PartialDependence(Bunch):
    """The curves of one feature. The first three attributes are also keys, as in scikit-learn.

    Other Parameters
    ----------------
    **kwargs : ndarray or list
        The keys and their values. `partial_dependence` creates the instances.

    Attributes
    ----------
    grid_values : list of one ndarray of shape (n_points,)
        The sorted values of the feature. A missing value is last.
    average : ndarray of shape (n_outputs, n_points)
        The mean output at each value, unless `kind="individual"`.
    individual : ndarray of shape (n_outputs, n_rows, n_points)
        Each row's output at each value, unless `kind="average"`.
    feature_name : str
        The name of the feature.
    is_categorical : bool
        Whether `grid_values` holds labels.
    outputs : tuple
        The class label or the name of each output.
    unit : str
        The unit of the outputs, such as "probability" or "log-odds".

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skshap import partial_dependence
    >>> model = DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"])
    >>> result = partial_dependence(model, [[0], [1]])[0]
    >>> sorted(result), result.outputs, result.unit
    (['average', 'grid_values'], ('yes',), 'probability')
    """

    grid_values: list[Array]
    average: Array
    individual: Array
    feature_name: str
    is_categorical: bool
    outputs: tuple[Hashable, ...]
    unit: str

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)  # A Bunch would discard the attributes that are not keys.


def partial_dependence(
    model: Any,
    X: Any,
    features: Hashable | Iterable[Hashable] | None = None,
    *,
    kind: Kind = "average",
    grid_resolution: int = 100,
    percentiles: tuple[float, float] = (0.05, 0.95),
    categorical_features: Iterable[Hashable] | None = None,
    model_output: Response = "auto",
    device: str = "auto",
    n_jobs: int | None = None,
) -> dict[Any, PartialDependence]:
    """Compute the exact partial dependence and ICE curves of many features in one pass over the trees.

    Each feature's result equals that of `sklearn.inspection.partial_dependence` with `method="brute"`.

    Parameters
    ----------
    model : object
        A fitted model that `TreeShapExplainer` accepts, including a pipeline or a meta-estimator.
    X : array-like, data frame or sparse matrix of shape (n_rows, n_features)
        The rows from which the grids are built, and over which the curves are averaged.
    features : label, int or list of them, optional
        The columns of `X`, by label or else by index. Each gets a result of its own. The default is all columns.
    kind : {"average", "individual", "both"}, default="average"
        Whether to return the mean curve, each row's curve, or both.
    grid_resolution : int, default=100
        The number of evenly spaced grid values. A column with fewer distinct values, or with categories, uses those.
    percentiles : tuple of two floats, default=(0.05, 0.95)
        The ends of an evenly spaced grid, as quantiles of the column. If they are equal, the grid spans the column.
    categorical_features : list of labels, int or bool, optional
        Numeric columns that hold categories. Text, categorical dtypes, the model's own categorical features and the
        inputs of a pipeline's encoders need not be listed.
    model_output : {"auto", "raw", "probability", "predict_proba", "predict"}, default="auto"
        "auto" is a classifier's probability and a regressor's prediction. The mean is taken after
        the link. A binary classifier has one output, for its second class.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N", or "auto" for the one that is estimated to be faster.
    n_jobs : int, optional
        The number of threads. The default follows OpenMP's limits.

    Returns
    -------
    dict of PartialDependence
        The result of each of `features`. By default, the keys are a data frame's labels or an array's indices.

    Raises
    ------
    ValueError
        If an argument is invalid, `X` is empty or does not fit the model, or the model has no such `model_output`.
    TypeError
        If `X` is not a table whose columns can be set to grid values.
    UnsupportedModelError
        If the model is not supported.
    ResultTooLargeError
        If the individual curves exceed the free memory.
    SelfCheckError
        If the curves differ from the model's own prediction at a sample of rows and grid values.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import partial_dependence
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = DecisionTreeRegressor().fit(X, [0, 0, 2, 6])
    >>> results = partial_dependence(model, X)
    >>> results[0]["grid_values"], results[0]["average"]
    ([array([0, 1])], array([[0., 4.]]))
    """
    check_choice("kind", kind, get_args(Kind.__value__))
    check_choice("model_output", model_output, get_args(Response.__value__))
    settings = _create_grid_settings(grid_resolution, percentiles)
    options = create_execution_options(device, n_jobs, False)
    converted = convert_model(model)
    reader = create_model_reader(converted, X, "X", None)
    table = create_source_table(X, reader, converted.list_direct_rules())
    if not reader.row_count:
        raise ValueError("X must have at least one row, but has 0.")

    rules = get_input_rules(converted)
    names = TableColumns(reader.column_count, reader.names or (rules and rules.feature_names) or None).list_names()
    players = [Player(name, (), index) for index, name in enumerate(names)]
    lookup = PlayerLookup(players, reader.labels, converted.paths.inputs.name_matcher.normalize_name)
    column_by_key = _resolve_features(features, lookup, reader)
    categorical_columns = find_categorical_columns(converted, reader.column_count)
    categorical_columns |= _resolve_categorical(categorical_features, lookup)
    check_model_lineage(converted, reader, TableColumns(reader.column_count, tuple(names)))
    usage = trace_columns(converted, reader, names)
    output_rules = converted.paths.output
    engine = Engine(converted.paths, usage.feature_players, None, _resolve_response(model_output, output_rules))
    layout = create_output_layout(engine, None)
    output_indices = layout.table_indices
    classes = output_rules.classes or ()
    outputs = tuple(classes[-len(output_indices) :] or layout.get_names(output_indices))

    grids = {
        column: _build_grid(table, reader, column, column in categorical_columns, settings)
        for column in sorted(set(column_by_key.values()))
    }
    if kind != "average":
        shape = len(outputs), reader.row_count, sum(len(grid.values) for grid in grids.values())
        check_result_fits(shape, "float64", None, "Pass fewer rows or features, or use kind='average'.")
    evaluator = CurveEvaluator(converted, engine, output_indices, reader, table, options, kind != "average")
    curves = evaluator.compute_curves(list(grids.values()), usage)
    unit = get_unit(output_rules, engine.model_output)
    return {
        key: _create_result(grids[column], curves[column], kind, feature_name=names[column], outputs=outputs, unit=unit)
        for key, column in column_by_key.items()
    }


def _create_grid_settings(grid_resolution: Any, percentiles: Any) -> GridSettings:
    if not (is_integer(grid_resolution) and grid_resolution > 1):
        reject_value("grid_resolution", "an integer above 1", grid_resolution)
    ends = tuple(percentiles) if np.iterable(percentiles) else ()
    if not (len(ends) == 2 and all(isinstance(end, Real) for end in ends) and 0 <= ends[0] < ends[1] <= 1):
        reject_value("percentiles", "two increasing numbers from 0 to 1", percentiles)
    return GridSettings(int(grid_resolution), (float(ends[0]), float(ends[1])))


def _resolve_response(model_output: str, rules: OutputRules) -> str:
    """Return the engine's `model_output`."""
    if model_output != "auto":
        return "probability" if model_output == "predict_proba" else model_output
    if rules.has_prediction and rules.gives_probabilities:
        return "probability"
    if rules.has_prediction and rules.classes is None:
        return "predict"
    raise ValueError(
        "model_output='auto' is the probability or the prediction, but this model's is not a known function of its "
        f"trees. Pass model_output='raw' for curves in {get_unit(rules, 'raw')}."
    )


def _list_keys(keys: Any, lookup: PlayerLookup) -> list[Any]:
    return [keys] if isinstance(keys, str) or not np.iterable(keys) or lookup.is_label(keys) else list(keys)


def _resolve_features(features: Any, lookup: PlayerLookup, reader: RowReader) -> dict[Any, int]:
    """Return the column of each key of the result."""
    if features is None:
        labels = reader.labels or range(reader.column_count)
        if len(set(labels)) < len(labels):
            reject_value("The column labels of X", "distinct", labels)
        return {label: column for column, label in enumerate(labels)}
    keys = _list_keys(features, lookup)
    for key in keys:
        if isinstance(key, list | tuple) and not lookup.is_label(key):
            reject_value("Each of features", "one column, since two-way partial dependence is not supported", key)
    columns = [lookup.find_index(key, "features") for key in keys]
    return dict(zip(keys, columns, strict=True))


def _resolve_categorical(categorical_features: Any, lookup: PlayerLookup) -> set[int]:
    keys = [] if categorical_features is None else _list_keys(categorical_features, lookup)
    if len(keys) == lookup.player_count and all(isinstance(key, bool | np.bool_) for key in keys):
        return set(np.flatnonzero(keys).tolist())
    return {lookup.find_index(key, "categorical_features") for key in keys}


def _build_grid(
    table: SourceTable, reader: RowReader, column: int, is_categorical: bool, settings: GridSettings
) -> FeatureGrid:
    is_categorical = is_categorical or table.has_categorical_dtype(column)
    try:
        return build_feature_grid(column, table.read_column(column), is_categorical, settings)
    except TypeError as error:
        raise TypeError(
            f"The values in {reader.describe_column(column)} cannot be sorted into a grid ({error}). "
            "List the other columns in features."
        ) from error


def _create_result(grid: FeatureGrid, curves: Array, kind: str, **attributes: Any) -> PartialDependence:
    result = PartialDependence(grid_values=[grid.values])
    if kind != "individual":
        result["average"] = curves.mean(axis=0).T
    if kind != "average":
        result["individual"] = curves.transpose(2, 0, 1)
    result.__dict__.update(attributes, is_categorical=grid.is_categorical)
    return result
