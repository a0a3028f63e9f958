"""The matplotlib helpers that all plots share. They draw the user's text literally, never as a formula."""

from __future__ import annotations

import datetime
import math
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from skshap.utils.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# With these text properties, "$", "\" and "_" have no special meaning.
LITERAL_TEXT = {"parse_math": False, "usetex": False}
MISSING_LABEL = "(missing)"
MISSING_COLOR = "0.65"
_MAX_LEGEND_ROWS = 25
_UNIT_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def create_axes(ax: Axes | None, width: float = 7.0, height: float = 4.0) -> Axes:
    """Return `ax`, or if it is None the axes of a new figure whose size is given in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def holds_durations(values: Array) -> bool:
    """Return whether `values`, none of which is missing, are time spans."""
    return len(values) > 0 and all(isinstance(value, datetime.timedelta | np.timedelta64) for value in values)


def convert_durations(durations: Array) -> tuple[Array, str]:
    """Return time spans as numbers in the largest unit of which the longest has at least two, and that unit."""
    seconds = np.array([np.timedelta64(each, "us") for each in durations]) / np.timedelta64(1, "s")
    unit = next((name for name, size in _UNIT_SECONDS.items() if abs(seconds).max() >= 2 * size), "seconds")
    return seconds / _UNIT_SECONDS[unit], unit


def set_axis_label(axis: Axis, quantity: object, unit: str | None = None) -> None:
    """Label `axis`, such as `ax.xaxis`, with "quantity (unit)"."""
    axis.set_label_text(f"{quantity} ({unit})" if unit else str(quantity), **LITERAL_TEXT)


def set_category_ticks(axis: Axis, labels: Collection[object], **text_properties: Any) -> None:
    """Put `labels` at the coordinates 0, 1, ... of `axis`."""
    axis.set_ticks(range(len(labels)), [str(label) for label in labels], **LITERAL_TEXT, **text_properties)


def add_legend(ax: Axes, handles: Sequence[Any], labels: Iterable[object], title: object = None) -> None:
    """Add a legend to the right of `ax`, where it covers no data."""
    # matplotlib omits an entry whose label starts with "_", so the labels are set afterwards.
    column_count = math.ceil(len(handles) / _MAX_LEGEND_ROWS)
    legend = ax.legend(
        handles, [" "] * len(handles), ncols=column_count, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), **LITERAL_TEXT)
    if title is not None:
        legend.set_title(str(title))
        legend.get_title().set(**LITERAL_TEXT)


def draw_grouped_bars(
    ax: Axes | None,
    feature_names: Array,
    lengths: Array,
    labels: Collection[object] | None,
    *,
    legend_title: str | None = None,
    is_ordered: bool = False,
) -> Axes:
    """Draw the (series, features) `lengths` as one group of horizontal bars per feature.

    `labels` name the series in a legend. With `is_ordered`, their colors go from light to dark.
    """
    from matplotlib import colormaps, rcParams

    series_count = len(lengths)
    group_inches = min(0.2 + 0.09 * series_count, 1.0)
    legend_inches = 0.22 * min(series_count + 1, _MAX_LEGEND_ROWS)
    ax = create_axes(
        ax, 6 + math.ceil(series_count / _MAX_LEGEND_ROWS), 0.8 + max(len(feature_names) * group_inches, legend_inches)
    )
    colors: Any = [f"C{index}" for index in range(series_count)]
    if is_ordered or series_count > len(rcParams["axes.prop_cycle"]):
        colors = colormaps["viridis"](np.linspace(0.9, 0.05, series_count))
    colors = [
        MISSING_COLOR if label == MISSING_LABEL else color
        for label, color in zip(labels or [None], colors, strict=True)
    ]
    bar_height = 0.8 / series_count
    ticks = np.arange(len(feature_names))
    bars = [
        ax.barh(ticks - 0.4 + (index + 0.5) * bar_height, lengths[index], 0.9 * bar_height, color=colors[index])
        for index in range(series_count)
    ]
    ax.axvline(0, color="black", linewidth=0.8)
    set_category_ticks(ax.yaxis, feature_names)
    ax.set_ylim(len(feature_names) - 0.5, -0.5)
    if labels is not None:
        add_legend(ax, bars, labels, legend_title)
    return ax
