"""The summary plot: a table of `summarize` as bars, with its cohorts side by side."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from skshap.explainers.options import check_choice, check_positive_integer
from skshap.inputs.missing import is_missing
from skshap.utils.classes import is_instance
from skshap.utils.plotting import MISSING_LABEL, draw_grouped_bars, set_axis_label

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_AXIS_LABELS = {"mean_abs": "mean |SHAP value|", "mean": "mean SHAP value", "std": "standard deviation of SHAP values"}


def summary(
    table: pandas.DataFrame,
    *,
    statistic: Literal["mean_abs", "mean", "std"] = "mean_abs",
    max_display: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw a table of `TreeShapExplainer.summarize`: for each feature, one bar per cohort and output.

    Parameters
    ----------
    table : pandas.DataFrame
        The result of `summarize`, or a selection of its rows.
    statistic : {"mean_abs", "mean", "std"}, default="mean_abs"
        The column to draw. "mean" shows the direction of a drift.
    max_display : int, default=10
        The maximum number of features. Those with the largest mean absolute `statistic` are shown.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    TypeError
        If `table` is not a data frame.
    ValueError
        If a parameter is invalid, or `table` lacks rows, the column `statistic` or the index level "feature".
    ImportError
        If matplotlib is not installed.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skshap import TreeShapExplainer, plots
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> explainer = TreeShapExplainer(DecisionTreeClassifier().fit(X, [0, 0, 0, 1]), output=1)
    >>> plots.summary(explainer.summarize(X, by=["east", "east", "west", "west"])).get_xlabel()
    'mean |SHAP value| (probability)'
    """
    if not is_instance(table, "pandas.DataFrame"):
        raise TypeError(f"table must be the data frame that summarize returns, not {type(table).__name__}.")
    check_choice("statistic", statistic, _AXIS_LABELS)
    check_positive_integer("max_display", max_display)
    if not len(table) or statistic not in table or "feature" not in table.index.names or not table.index.is_unique:
        raise ValueError(
            f"table must have the column {statistic!r} and unique rows with the index level 'feature', but it has "
            f"{len(table)} rows, the columns {list(table.columns)} and the levels {list(table.index.names)}."
        )
    feature_indices, feature_names = table.index.get_level_values("feature").factorize()
    series_levels = [name for name in table.index.names if name != "feature"]
    series_indices, series_keys = (
        table.index.droplevel("feature").factorize(use_na_sentinel=False) if series_levels else (0, [statistic])
    )
    lengths = np.full((len(series_keys), len(feature_names)), np.nan)
    lengths[series_indices, feature_indices] = table[statistic]
    order = np.argsort(-np.nanmean(abs(lengths), axis=0), kind="stable")[:max_display]
    ax = draw_grouped_bars(
        ax,
        feature_names[order],
        lengths[:, order],
        [_format_label(key) for key in series_keys] if series_levels else None,
        legend_title=", ".join(map(str, series_levels)),
        is_ordered=len(series_levels) == 1 and series_levels != ["output"] and _is_ordered(series_keys),
    )
    set_axis_label(ax.xaxis, _AXIS_LABELS[statistic], table.attrs.get("unit"))
    return ax


def _is_ordered(labels: Any) -> bool:
    """Return whether the pandas index `labels` has more than two points of a scale, such as months."""
    is_scale = labels.inferred_type not in ("string", "categorical", "mixed") or getattr(labels, "ordered", False)
    return is_scale and len(labels) > 2


def _format_label(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(_format_label, label))
    if is_missing(label):
        return MISSING_LABEL
    is_midnight = isinstance(label, datetime.datetime) and label.time() == datetime.time()
    return str(label.date() if is_midnight else label)
