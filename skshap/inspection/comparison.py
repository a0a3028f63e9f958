"""Explains several models on the same rows, in one unit."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skshap.adapters.converted_model import ConvertedModel, convert_model
from skshap.attribution.request import DEFAULT_LINK_RTOL
from skshap.engine import ExecutionOptions
from skshap.explainers.background import read_background
from skshap.explainers.core import ExplainerCore
from skshap.explainers.dask_collections import compute_if_dask, reject_dask
from skshap.explainers.options import ExplainerOptions, LinkMethod, ModelOutput, check_positive_integer, reject_value
from skshap.explainers.outputs import find_output_index, get_unit, squeeze_result
from skshap.explainers.players import find_feature_indices
from skshap.explainers.readers import find_model_columns
from skshap.explainers.tables import Table, create_table
from skshap.inputs import get_column_labels
from skshap.inputs.names import format_label
from skshap.paths import OutputRules
from skshap.utils.arrays import Array, to_host
from skshap.utils.fixes import select_columns
from skshap.utils.plotting import draw_grouped_bars, set_axis_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare_models`.

    Its tables are pandas data frames, or NumPy record arrays if pandas is not installed.

    Parameters
    ----------
    unit : str
        The unit of every value.
    feature_names : list of str
        The names of the F features.
    values : dict of str to ndarray of shape (n, F) or (n, F, K)
        Each model's values. They are zero for a feature that the model does not take.

    Examples
    --------
    >>> import numpy as np
    >>> from skshap import Comparison
    >>> values = np.array([[1.0, -30.0], [-1.0, 30.0]])
    >>> comparison = Comparison("log-odds", ["age", "debt"], {"old": values, "new": values * [-1, 1]})
    >>> comparison.importances.loc["debt"].tolist()
    [30.0, 30.0]
    >>> comparison.agreement.round(3).loc["old"].tolist()
    [1.0, 0.998]
    >>> comparison.feature_agreement
             old vs new
    feature
    debt            1.0
    age            -1.0
    """

    unit: str
    feature_names: list[str]
    values: dict[str, Array]

    def _rank_features(self) -> tuple[Array, Array, dict[str, Array]]:
        """Return the features' indices by decreasing importance, their names, and each model's importances."""
        means = {name: np.abs(np.atleast_3d(values)).mean(axis=(0, 2)) for name, values in self.values.items()}
        order = np.argsort(-np.sum(list(means.values()), axis=0), kind="stable")
        return order, np.array(self.feature_names, object)[order], {name: mean[order] for name, mean in means.items()}

    @property
    def importances(self) -> Table:
        """A table of features by models: the mean absolute value, with the most important feature first."""
        _, feature_names, means = self._rank_features()
        return create_table(means, {"feature": feature_names}, self.unit)

    @property
    def feature_agreement(self) -> Table:
        """A table of features by pairs of models, named "A vs B": the correlation of their values for that feature.

        The features are in the order of `importances`. An entry is NaN if either model's values are constant, as for
        a feature that it does not use.
        """
        order, feature_names, _ = self._rank_features()
        correlations = {
            f"{first} vs {second}": _correlate_features(self.values[first], self.values[second])[order]
            for first, second in itertools.combinations(self.values, 2)
        }
        return create_table(correlations, {"feature": feature_names})

    @property
    def agreement(self) -> Table:
        """A table of models by models: the correlation of their values, pooled over all rows and features.

        The strongest features dominate it, so it can be near 1 while the models disagree on all others.
        `feature_agreement` shows those.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = np.atleast_2d(np.corrcoef([values.ravel() for values in self.values.values()]))
        return create_table(dict(zip(self.values, correlations, strict=True)), {"model": list(self.values)})

    def plot(self, max_display: int = 12, ax: Axes | None = None) -> Axes:
        """Draw the importances as grouped horizontal bars.

        Parameters
        ----------
        max_display : int, default=12
            The maximum number of features to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.

        Raises
        ------
        ImportError
            If matplotlib is not installed.

        Examples
        --------
        >>> import numpy as np
        >>> from skshap import Comparison
        >>> Comparison("log-odds", ["age"], {"forest": np.ones((5, 1))}).plot().get_xlabel()
        'mean |SHAP value| (log-odds)'
        """
        check_positive_integer("max_display", max_display)
        _, feature_names, means = self._rank_features()
        lengths = np.array(list(means.values()))[:, :max_display]
        ax = draw_grouped_bars(ax, feature_names[:max_display], lengths, list(means))
        set_axis_label(ax.xaxis, "mean |SHAP value|", self.unit)
        return ax

    def __repr__(self) -> str:
        text = f"Mean absolute SHAP values ({self.unit})\n{self.importances}"
        if len(self.values) == 1:
            return text
        return f"{text}\n\nCorrelation of the models' values (feature_agreement)\n{self.feature_agreement}"


def _correlate_features(first: Array, second: Array) -> Array:
    """Return the (features,) correlations of two models' values, over the rows and outputs."""
    # After the first entry is subtracted, constant values are exactly zero, and give NaN instead of rounding errors.
    first, second = (values - values[:1, :, :1] for values in map(np.atleast_3d, (first, second)))
    first, second = (values - values.mean(axis=(0, 2), keepdims=True) for values in (first, second))
    sum_products = functools.partial(np.einsum, "rfo,rfo->f")
    with np.errstate(invalid="ignore", divide="ignore"):
        norms = np.sqrt(sum_products(first, first)) * np.sqrt(sum_products(second, second))
        return np.clip(sum_products(first, second) / norms, -1, 1)


def compare_models(
    models: Mapping[str, Any],
    X: Any,
    *,
    data: Any = None,
    model_output: ModelOutput | None = None,
    y: Any = None,
    output: Hashable = None,
    link_method: LinkMethod = "auto",
    link_rtol: float = DEFAULT_LINK_RTOL,
) -> Comparison:
    """Explain fitted models on the same rows, in one common unit.

    Parameters
    ----------
    models : dict of str to model
        The fitted models or pipelines, by name.
    X : table of shape (n, n_features)
        The rows to explain. From a data frame, each model takes the columns that it was fitted on, by name. A
        model that stores no names, as in scikit-learn for integer labels, takes all columns by position.
    data : table of shape (n_background, n_features), optional
        The background rows for every model.
    model_output : {"raw", "probability", "predict_proba", "predict", "log_loss"}, optional
        As for `TreeShapExplainer`. The default is the raw output if the models share its unit. Otherwise it is the
        probability for classifiers and the prediction for regressors, which needs `data`.
    y : array-like of shape (n,) or (n, K), optional
        The labels, for `model_output="log_loss"`.
    output : class label or int, optional
        The output to explain: a class label, or else an index. A model that knows its classes only as 0, 1, ...
        takes the labels of the other models. The default is the second class of binary classifiers, else all outputs.
    link_method : {"auto", "exact", "rescale"}, default="auto"
        How to explain a probability or prediction that is nonlinear in a model's trees. See `TreeShapExplainer`.
    link_rtol : float, default=0.02
        The relative RMS error of a row's sampled values.

    Returns
    -------
    Comparison
        Each model's values, of shape (n, F) or (n, F, K), for the features that any of the models takes.

    Raises
    ------
    ValueError
        If the models have no common unit, or differ in their classes or outputs, or report different features that
        are not columns of `X`.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import compare_models
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 4, 5]
    >>> models = {f"depth {depth}": DecisionTreeRegressor(max_depth=depth).fit(X, y) for depth in (1, 2)}
    >>> compare_models(models, X).importances.to_dict("list")
    {'depth 1': [2.0, 0.0], 'depth 2': [2.0, 0.5]}
    """
    if not isinstance(models, Mapping) or not models:
        reject_value("models", "a dict of name: fitted model, with at least one entry", models)
    converted_models = {str(name): convert_model(model) for name, model in models.items()}
    rules = {name: model.paths.output for name, model in converted_models.items()}
    class_labels = _find_class_labels(rules)
    if model_output is None:
        model_output = _select_model_output(rules, data is not None)
    options = ExplainerOptions(model_output, output=output, link_method=link_method, link_rtol=link_rtol)
    units = _get_units(rules, model_output)
    if not _is_common_unit(units):
        raise ValueError(f"The models have no common unit with model_output={model_output!r}: {_format_units(units)}.")
    reject_dask(y=y)
    X = compute_if_dask(X)
    data = compute_if_dask(data)
    values = {}
    feature_names = {}
    for name, model in converted_models.items():
        classes = rules[name].classes or ()
        model_options = options
        if output is not None and class_labels and len(classes) == len(class_labels):
            model_options = replace(options, output=classes[find_output_index(output, class_labels, len(classes))])
        feature_names[name], values[name] = _explain_model(model, X, y, data, model_options)
    first_name, *other_names = values
    for name in other_names:
        if values[name].shape[2] != values[first_name].shape[2]:
            raise ValueError(f"The models {first_name!r} and {name!r} report different outputs.")
    all_names = _merge_feature_names(feature_names, X)
    values = {name: squeeze_result(_align_features(values[name], feature_names[name], all_names)) for name in values}
    return Comparison(units[first_name], all_names, values)


def _explain_model(
    model: ConvertedModel, X: Any, y: Any, data: Any, options: ExplainerOptions
) -> tuple[list[str], Array]:
    """Return the names of the players, and their (rows, players, outputs) values."""
    background = None if data is None else read_background(model, _select_model_columns(model, data), options)
    core = ExplainerCore(model, options, background)
    reader = core.create_reader(_select_model_columns(model, X))
    if not reader.row_count:
        raise ValueError("X has no rows to compare the models on.")
    request = core.create_table_request(reader)
    values = to_host(core.compute_values(reader, request, core.read_context(reader, y), ExecutionOptions()))
    if options.model_output == "raw":
        values *= model.paths.output.link_scale
    return core.list_player_names(reader), values


def _select_model_columns(model: ConvertedModel, table: Any) -> Any:
    column_indices = find_model_columns(model, table)
    if column_indices is None or column_indices == list(range(table.shape[1])):
        return table
    return select_columns(table, column_indices)


def _merge_feature_names(feature_names: Mapping[str, list[str]], X: Any) -> list[str]:
    """Return the features that any model reports. If the models differ in those, they have the order of `X`."""
    first_features = next(iter(feature_names.values()))
    if all(features == first_features for features in feature_names.values()):
        return first_features
    column_names = [format_label(label) for label in get_column_labels(X) or ()]
    for name, features in feature_names.items():
        if unknown_names := sorted(set(features).difference(column_names)):
            raise ValueError(
                f"The models report different features, and the feature {unknown_names[0]!r} of {name!r} is not a "
                "column of X. Pass a data frame with the columns of all models."
            )
    used_names = set().union(*feature_names.values())
    return [name for name in column_names if name in used_names]


def _align_features(values: Array, names: list[str], all_names: list[str]) -> Array:
    """Return (rows, names, outputs) `values` as (rows, all_names, outputs), with zeros for the other features."""
    if names == all_names:
        return values
    aligned = np.zeros((len(values), len(all_names), values.shape[2]), values.dtype)
    aligned[:, find_feature_indices(all_names, names, "X")] = values
    return aligned


def _find_class_labels(rules: Mapping[str, OutputRules]) -> tuple[Hashable, ...] | None:
    """Return the class labels that the models share. XGBoost and native boosters know them only as 0, 1, ..."""
    label_sets = {each.classes for each in rules.values() if each.classes}
    label_sets = {classes for classes in label_sets if classes != tuple(range(len(classes)))}
    if len(label_sets) > 1:
        raise ValueError(f"The models have different classes: {sorted(map(list, label_sets), key=str)}.")
    return next(iter(label_sets), None)


def _select_model_output(rules: Mapping[str, OutputRules], has_background: bool) -> ModelOutput:
    """Return the `model_output` under which all models have the same unit."""
    units = _get_units(rules, "raw")
    if all(each.has_linear_raw_output for each in rules.values()) and _is_common_unit(units):
        return "raw"
    gives_probabilities = {each.gives_probabilities for each in rules.values()}
    if len(gives_probabilities) > 1 or not all(each.has_prediction for each in rules.values()):
        raise ValueError(f"The models have no common unit: {_format_units(units)}.")
    unit = "probability" if gives_probabilities.pop() else "prediction"
    if not has_background:
        raise ValueError(
            f"The models have no common unit without a background ({_format_units(units)}). "
            f"Pass data to compare their {unit}."
        )
    return "probability" if unit == "probability" else "predict"


def _get_units(rules: Mapping[str, OutputRules], model_output: str) -> dict[str, str]:
    # Raw values are multiplied by the link's scale, which removes the divisor from a unit such as "log-odds / 2".
    return {name: get_unit(each, model_output).partition(" / ")[0] for name, each in rules.items()}


def _is_common_unit(units: Mapping[str, str]) -> bool:
    """Return whether `units` are one unit. "margin" stands for an unknown unit, which differs from any other."""
    return len(set(units.values())) == 1 and (len(units) == 1 or "margin" not in units.values())


def _format_units(units: Mapping[str, str]) -> str:
    return ", ".join(f"{name!r} in {unit}" for name, unit in units.items())
