"""The dependence plot: each row's value of a feature against that feature's contribution."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from skshap.explainers.cohorts import is_column_key
from skshap.explainers.players import find_feature_indices
from skshap.inspection.output_selection import SelectedOutput, select_output
from skshap.plots.columns import Column, read_column
from skshap.utils.arrays import Array
from skshap.utils.plotting import (
    MISSING_COLOR,
    MISSING_LABEL,
    add_legend,
    create_axes,
    set_axis_label,
    set_category_ticks,
)
from skshap.utils.tables import get_column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_AXIS_CATEGORIES = 150
_MAX_COLOR_CATEGORIES = 9
_INCHES_PER_CATEGORY = 0.13
# Vector files hold more points than this as an image.
_MAX_VECTOR_POINTS = 5000


def dependence(
    explanation: Any, feature: Hashable, *, color: Any = None, ax: Axes | None = None, output: Any = None
) -> Axes:
    """Plot each row's contribution of `feature` against its value, which may be a number, a date or a category.

    Categories are ordered by their mean contribution, which a dash marks. Beyond 150 of them, the rarest are merged.
    Rows whose value is missing have their own position on the axis.

    Parameters
    ----------
    explanation : shap.Explanation
        The result of calling an explainer, or a slice of it.
    feature : str or int
        The feature, by name or else by index.
    color : str, int or array-like of shape (n,), optional
        Another feature, or a value for each row, that colors the points.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created, wide enough for the categories.
    output : class label, int or "predicted", optional
        The output to plot, as for `top_reasons`. The default is the only output, or the second of two classes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    TypeError
        If `explanation` lacks `values` or `data`.
    ValueError
        If `feature`, `color` or `output` is invalid, or `explanation` has no rows or holds interactions.
    ImportError
        If matplotlib is not installed.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skshap import TreeShapExplainer, plots
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = DecisionTreeClassifier().fit(X, [0, 0, 0, 1])
    >>> explanation = TreeShapExplainer(model, feature_names=["debt", "age"])(X)
    >>> plots.dependence(explanation, "debt", color="age").get_ylabel()
    'SHAP value (probability)'
    """
    selected = select_output(explanation, output)
    if not len(selected.values):
        raise ValueError("explanation has no rows to plot.")
    (index,) = find_feature_indices(selected.feature_names, [feature], "feature")
    contributions = selected.values[:, index]
    column = read_column(get_column(selected.data, index), selected.feature_names[index], _MAX_AXIS_CATEGORIES)
    color_column = None if color is None else _read_color(selected, color)
    width = max(7, 1 + _INCHES_PER_CATEGORY * len(column.categories))
    ax = create_axes(ax, width + 1.2 * (color is not None), 4.5)
    # The offsets keep the points of one category apart. They are the same in every call.
    jitter = np.random.default_rng(0).uniform(-1, 1, len(contributions))
    if column.categories:
        positions = _draw_category_axis(ax, column, contributions) + 0.3 * jitter
    else:
        positions = _draw_continuous_axis(ax, column, jitter)
    ax.axhline(0, color="0.75", linewidth=0.8, zorder=0)
    _draw_points(ax, positions, contributions, color_column)
    set_axis_label(ax.xaxis, column.name)
    set_axis_label(ax.yaxis, "SHAP value" + _describe_output(selected), selected.unit)
    return ax


def _describe_output(selected: SelectedOutput) -> str:
    if selected.labels is None:
        return ""
    labels = set(selected.labels.tolist())
    return f" for {labels.pop()}" if len(labels) == 1 else " for each row's class"


def _read_color(selected: SelectedOutput, color: Any) -> Column:
    if is_column_key(color):
        (index,) = find_feature_indices(selected.feature_names, [color], "color")
        return read_column(get_column(selected.data, index), selected.feature_names[index], _MAX_COLOR_CATEGORIES)
    name = getattr(color, "name", None)
    if hasattr(color, "base_values"):  # shap's plots take one feature of an explanation, `explanation[:, "age"]`.
        name = color.feature_names
        color = color.data
    cells = np.asarray(color, object if isinstance(color, list) else None)
    if cells.shape != selected.base_values.shape:
        raise ValueError(
            f"color must be a feature or have one value for each of the {len(selected.values)} rows, "
            f"but it has the shape {cells.shape}."
        )
    return read_column(cells, "" if name is None else str(name), _MAX_COLOR_CATEGORIES)


def _draw_category_axis(ax: Axes, column: Column, contributions: Array) -> Array:
    """Draw the labels and the mean of each category, and return the coordinate of each row's category."""
    labels = column.categories + [MISSING_LABEL] * bool(column.is_missing.any())
    codes = np.where(column.is_missing, len(column.categories), column.coordinates).astype(np.intp)
    means = np.bincount(codes, contributions) / np.bincount(codes)
    order = np.lexsort((means, np.arange(len(labels)) < len(column.categories)))
    ticks = np.arange(len(labels))
    ax.hlines(means[order], ticks - 0.4, ticks + 0.4, color="black", linewidth=1.5, zorder=3)
    ax.set_xlim(-0.7, len(labels) - 0.3)
    points_per_label = 72 * ax.bbox.width / ax.figure.dpi / len(labels)
    # A character is about 6.5 points wide at the default size.
    is_crowded = 6.5 * max(map(len, labels)) > points_per_label
    style = {"rotation": 90, "fontsize": min(10, 0.95 * points_per_label)} if is_crowded else {}
    set_category_ticks(ax.xaxis, [labels[index] for index in order], **style)
    return np.argsort(order)[codes]


def _draw_continuous_axis(ax: Axes, column: Column, jitter: Array) -> Array:
    """Format the axis of numbers or dates, with a band for missing values, and return each row's coordinate."""
    present = column.coordinates[~column.is_missing]
    low, high = (present.min(), present.max()) if len(present) else (0.0, 0.0)
    span = high - low or (20.0 if column.is_date else max(abs(low), 1.0))
    ax.set_xlim(low - 0.04 * span, high + 0.04 * span)
    column.format_axis(ax.xaxis)
    if not column.is_missing.any():
        return column.coordinates
    # The ticks are fixed before the limits are widened, so that the band has no value on the axis.
    ticks = [tick for tick in ax.get_xticks() if len(present) and abs(tick - (low + high) / 2) <= 0.54 * span]
    center = low - (0.2 if column.is_date else 0.15) * span
    ax.set_xticks(ticks)
    ax.set_xticks([center], [column.missing_label], minor=True)
    ax.set_xlim(left=center - 0.05 * span)
    ax.axvspan(center - 0.05 * span, center + 0.05 * span, color="0.94", zorder=-1)
    return np.where(column.is_missing, center + 0.03 * span * jitter, column.coordinates)


def _draw_points(ax: Axes, positions: Array, contributions: Array, color: Column | None) -> None:
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    is_dense = len(positions) > _MAX_VECTOR_POINTS
    style = {"s": 5 if is_dense else 14, "alpha": 0.5 if is_dense else 0.7, "linewidths": 0, "rasterized": is_dense}
    if color is None:
        ax.scatter(positions, contributions, **style)
        return
    if not color.categories:
        colormap = colormaps["viridis"].with_extremes(bad=MISSING_COLOR)
        points = ax.scatter(positions, contributions, c=color.coordinates, cmap=colormap, plotnonfinite=True, **style)
        colorbar = ax.figure.colorbar(points, ax=ax, aspect=30, pad=0.02)
        colorbar.solids.set_alpha(1)
        color.format_axis(colorbar.ax.yaxis)
        set_axis_label(colorbar.ax.yaxis, color.name, f"gray: {color.missing_label}" * bool(color.is_missing.any()))
        return
    # The gray of this palette is replaced by that of missing values, which comes last.
    palette = np.delete(colormaps["tab10"].colors, 7, axis=0)[: len(color.categories)]
    palette = np.vstack([palette, [float(MISSING_COLOR)] * 3])
    codes = np.where(color.is_missing, len(color.categories), color.coordinates).astype(np.intp)
    ax.scatter(positions, contributions, c=palette[codes], **style)
    labels = color.categories + [MISSING_LABEL] * bool(color.is_missing.any())
    handles = [Line2D([], [], marker="o", linestyle="", color=each) for each in palette[: len(labels)]]
    add_legend(ax, handles, labels, color.name or None)
