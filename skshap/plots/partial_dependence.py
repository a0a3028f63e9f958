"""The plot of one feature's partial dependence and ICE curves."""

from __future__ import annotations

import datetime
import reprlib
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from skshap.explainers.options import is_integer, reject_value
from skshap.explainers.outputs import find_output_index
from skshap.inputs.missing import is_missing
from skshap.utils.arrays import Array
from skshap.utils.plotting import (
    add_legend,
    convert_durations,
    create_axes,
    holds_durations,
    set_axis_label,
    set_category_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from skshap.inspection.partial_dependence import PartialDependence

# Labels are horizontal up to this total length.
_MAX_HORIZONTAL_CHARACTERS = 60
_INCHES_PER_LABEL = 0.14
_MAX_WIDTH_INCHES = 40
# A numeric grid with up to this many values gets a marker at each.
_MAX_MARKED_VALUES = 20


def partial_dependence(
    results: Mapping[Any, PartialDependence] | PartialDependence,
    feature: Hashable = None,
    *,
    output: Hashable = None,
    max_curves: int = 50,
    ax: Axes | None = None,
) -> Axes:
    """Plot a feature's partial dependence, with the ICE curves of some rows if the result has them.

    The axis shows numbers, dates or category labels. The output for a missing number is a dashed horizontal line.

    Parameters
    ----------
    results : dict or PartialDependence
        The result of `skshap.partial_dependence`, or one of its values.
    feature : label or int, optional
        The key of the feature in `results`. It may be omitted if there is only one feature.
    output : label or int, optional
        The class or output to draw, by label or else by index. By default, each is drawn in its own color.
    max_curves : int, default=50
        The number of ICE curves to draw. The rows are a reproducible random sample.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `results` does not come from `skshap.partial_dependence`.
    ValueError
        If `feature` or `output` is not in the result, or `max_curves` is not a non-negative integer.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> import skshap
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> results = skshap.partial_dependence(DecisionTreeRegressor(max_depth=4).fit(X, y), X, kind="both")
    >>> skshap.plots.partial_dependence(results, "bmi").get_ylabel()
    'Partial dependence (prediction)'
    """
    result = _select_result(results, feature)
    if not (is_integer(max_curves) and max_curves >= 0):
        reject_value("max_curves", "a non-negative integer", max_curves)
    output_indices = list(range(len(result.outputs)))
    if output is not None:
        output_indices = [find_output_index(output, result.outputs, len(result.outputs))]
    average = result["average"] if "average" in result else result["individual"].mean(axis=1)
    individual = result.get("individual", average[:, None][:, :0])
    rows = np.random.default_rng(0).choice(individual.shape[1], min(individual.shape[1], max_curves), replace=False)

    (values,) = result["grid_values"]
    has_labels = result.is_categorical
    feature_unit = None
    if has_labels:
        ax = _create_label_axes(ax, values)
        x = np.arange(len(values))
    else:
        ax = create_axes(ax)
        present = values[:-1] if is_missing(values[-1]) else values
        if holds_durations(present):
            present, feature_unit = convert_durations(present)
        x = _format_value_axis(ax, present)
    handles: list[Any] = []
    labels: list[object] = []
    marker = "o" if has_labels or len(x) <= _MAX_MARKED_VALUES else ""
    for color_index, index in enumerate(output_indices):
        color = f"C{color_index}"
        row_lines = ax.plot(x, individual[index, rows, : len(x)].T, color=color, alpha=0.25, linewidth=0.6)
        style = {"linestyle": "" if has_labels else "-", "linewidth": 2.5, "marker": marker, "markersize": 5}
        handles += ax.plot(x, average[index, : len(x)], color=color, zorder=3, **style)
        labels.append(result.outputs[index] if len(result.outputs) > 1 else "Mean")
        if len(x) < len(values):
            missing_line = ax.axhline(average[index, -1], color=color, linestyle="--", linewidth=1)
    if len(rows):
        handles.append(row_lines[0])
        labels.append(f"{len(rows):,} of {individual.shape[1]:,} rows")
    if len(x) < len(values):
        handles.append(missing_line)
        labels.append("Mean if missing")
    if len(handles) > 1 or len(result.outputs) > 1:
        add_legend(ax, handles, labels)
    set_axis_label(ax.xaxis, result.feature_name, feature_unit)
    set_axis_label(ax.yaxis, "Partial dependence", result.unit)
    return ax


def _select_result(results: Any, feature: Hashable) -> Any:
    from skshap.inspection.partial_dependence import PartialDependence

    if isinstance(results, PartialDependence):
        results = {results.feature_name: results}
    if not (isinstance(results, Mapping) and all(isinstance(each, PartialDependence) for each in results.values())):
        raise TypeError(f"results must come from skshap.partial_dependence, but is a {type(results).__name__}.")
    if feature is None and len(results) == 1:
        return next(iter(results.values()))
    if not isinstance(feature, Hashable) or feature not in results:
        reject_value("feature", f"one of {reprlib.repr(list(results))}", feature)
    return results[feature]


def _create_label_axes(ax: Axes | None, values: Array) -> Axes:
    """Return axes with one tick for each of `values`."""
    labels = ["(missing)" if is_missing(value) else str(value) for value in values]
    is_vertical = len(labels) * max(map(len, labels)) > _MAX_HORIZONTAL_CHARACTERS
    ax = create_axes(ax, min(max(7, 2 + _INCHES_PER_LABEL * len(labels)), _MAX_WIDTH_INCHES), 5 if is_vertical else 4)
    set_category_ticks(ax.xaxis, labels, **({"rotation": 90, "fontsize": "small"} if is_vertical else {}))
    ax.set_xlim(-0.5, len(labels) - 0.5)
    return ax


def _format_value_axis(ax: Axes, values: Array) -> Array:
    """Format the x-axis for `values`, which are numbers or dates, and return their coordinates."""
    if values.dtype.kind != "M" and not any(isinstance(value, datetime.date) for value in values):
        return values.astype(np.float64)
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    time_zone = getattr(values[0], "tzinfo", None) if len(values) else None
    locator = AutoDateLocator(time_zone)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, time_zone))
    return values
